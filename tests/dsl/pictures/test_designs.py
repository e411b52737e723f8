"""Views, colours, fields, snapshots and scales: each artist holds the numbers that the mathematics gives."""

import json
import re
from itertools import combinations

import numpy as np
import pytest
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.colors import to_hex
from matplotlib.quiver import Quiver
from PIL import Image

import dia
from dia.cli import main
from dia.cli.shell import Shell
from dia.pictures import canvas

POINTS = np.array([[0.0, 0, 1, 0], [4, 0, 2, 1], [2, 6, 3, 1], [2, 2, 4, 2]])
PLANE = POINTS[:, :2]
HALVING = dia.expr("flow(x => -x, h, 2)", h=0.5)
LIFTED = dia.expr("flow(x => -x, 0.5, 2) ◇ (x => concat(x, 8))")


def dots(axes, layer=3):
    """Starts are in layer 2, memories in 2.5, tokens in 3 and queries in 4."""
    return [c for c in axes.collections if isinstance(c, PathCollection) and c.zorder == layer]


def places(axes, layer=3):
    return np.asarray(dots(axes, layer)[0].get_offsets())


def segments(axes):
    return [piece for c in axes.collections if isinstance(c, LineCollection) for piece in c.get_segments()]


def named(figure, label):
    (axes,) = (axes for axes in figure.axes if axes.get_ylabel() == label)
    return axes


def images(figure):
    return [np.asarray(image.get_array()) for axes in figure.axes for image in axes.images]


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_view_moves_what_is_drawn_and_not_the_run(backend):
    state = dia.State(POINTS, query=[8, 8, 8, 8])
    view = "(μ, x) => x[2:] - mean(y[2:] for y in μ softmax 0 * dot(x, y)) + depth"
    axes = dia.plot(HALVING.using(backend), state, view=view).axes[0]
    centred = POINTS[:, 2:] - [2.5, 1]
    assert np.allclose(places(axes, 2)[:4], centred)
    assert np.allclose(places(axes), centred / 4 + 1)
    assert np.allclose(places(axes, 4), np.array([[5.5, 7]]) / 4 + 1)


@pytest.mark.parametrize("view", ["x[2:]", "x => x[2:]", "push(x => x[2:], μ)", dia.expr("x => x[2:]")])
def test_a_coordinate_keeps_its_name_through_any_form_of_view(view):
    axes = dia.plot(HALVING, POINTS, view=view).axes[0]
    assert np.allclose(places(axes), POINTS[:, 2:] / 4)
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("x₂", "x₃")


def test_a_view_may_pick_a_species_or_move_masses():
    species = dia.plot(POINTS, view="cloud(y[:2] for y in μ if y[3] == 1)", color="x[2] / 2").axes[0]
    assert places(species).tolist() == [[4, 0], [2, 6]]
    sizes = dots(dia.plot(HALVING, POINTS, view="cloud(y[:2] for y in μ softmax y[2])").axes[0])[0].get_sizes()
    assert np.allclose(sizes / sizes[0], np.exp(np.arange(4) / 4))


@pytest.mark.parametrize(("view", "expected"), [("x => x[:2]", [[7, 9]]), ("x => x[2:]", None)])
def test_a_memory_is_drawn_only_through_a_view_that_fits_it(view, expected):
    figure = dia.plot(dia.State(POINTS, memory={"goal": [[7, 9]]}), view=view)
    assert [mark.get_offsets().tolist() for mark in dots(figure.axes[0], 2.5)] == [expected] * bool(expected)
    assert ("goal doesn't fit" in figure.get_supxlabel()) == (expected is None)


def test_a_few_whole_values_get_a_legend_and_others_a_bar():
    figure = dia.plot(POINTS, view="x[:2]", color="x[3]")
    legend, colours = figure.axes[0].get_legend(), [to_hex(c) for c in dots(figure.axes[0])[0].get_facecolors()]
    key = {text.get_text(): to_hex(mark.get_color()) for text, mark in zip(legend.texts, legend.legend_handles)}  # noqa: B905
    assert colours == [key[value] for value in "0112"]
    assert (len(figure.axes), len(set(colours)), legend.get_title().get_text()) == (1, 3, "x[3]")

    figure = dia.plot(PLANE, color="s / 2 + mean(μ)[0]")
    bar = named(figure, "s / 2 + mean(μ)[0]")
    assert bar.get_ylim() == (2, 3.5)
    assert np.allclose(dots(figure.axes[0])[0].get_facecolors(), bar._colorbar.cmap(np.arange(4) / 3))


def test_the_colours_of_angles_go_round():
    angles = np.linspace(-np.pi, np.pi, 9)
    colours = dots(dia.plot(np.stack([angles, angles], 1), color="x[0]").axes[0])[0].get_facecolors()
    assert np.allclose(colours[0], colours[-1])
    assert len({to_hex(colour) for colour in colours}) == 8


@pytest.mark.parametrize(("text", "count"), [("causal(center)", 4), ("(μ, x, s) => x + s", 1)])
def test_colour_follows_position_only_for_a_causal_map(text, count):
    assert len({to_hex(c) for c in dots(dia.plot(dia.expr(text), PLANE).axes[0])[0].get_facecolors()}) == count


def test_a_number_is_the_background_and_reads_the_whole_context():
    axes = dia.plot(HALVING, POINTS, view="x[:2]", field="x[0] + 10 * x[1] + mean(μ)[2]").axes[0]
    (image,) = axes.images
    left, right, bottom, top = image.get_extent()
    rows, columns = image.get_array().shape
    x = left + (np.arange(columns) + 0.5) * (right - left) / columns
    y = bottom + (np.arange(rows) + 0.5) * (top - bottom) / rows
    assert image.origin == "lower"
    assert np.allclose(image.get_array(), x + 10 * y[:, None] + 2.5 / 4)
    assert (axes.get_xlim(), axes.get_ylim()) == ((left, right), (bottom, top))


def test_a_map_is_a_field_of_arrows_at_each_snapshot():
    figure = dia.plot(HALVING, PLANE, field="attract", at=[0, 1])
    for axes, mean in zip(figure.axes, [2, 0.5], strict=True):
        (arrows,) = (c for c in axes.collections if isinstance(c, Quiver))
        assert np.allclose(np.stack([arrows.U, arrows.V], 1), mean - arrows.XY)


def test_a_field_is_blank_where_it_has_no_value():
    (image,) = dia.plot([[-1, 0], [1, 1]], field="sqrt(x[0])").axes[0].images
    assert image.get_array().mask.mean() == 0.5


def test_snapshots_of_an_ode_are_exact_and_share_their_limits():
    figure = dia.plot(dia.expr("evolve(x => -x, T)", T=2), PLANE, at="0, 0.123, T")
    for axes, time in zip(figure.axes, [0, 0.123, 2], strict=True):
        assert np.allclose(places(axes), np.exp(-time) * PLANE)
        assert axes.get_title() == f"time {time}"
        assert not segments(axes)
    assert len({(axes.get_xlim(), axes.get_ylim()) for axes in figure.axes}) == 1


def test_a_snapshot_between_steps_is_the_nearest_and_says_so():
    axes = dia.plot(HALVING, PLANE, at=0.4).axes[0]
    assert (axes.get_title(), places(axes).tolist()) == ("time 0.5", (PLANE / 2).tolist())


def test_snapshots_on_the_line_are_histograms_of_all_the_mass():
    points, weights = np.linspace(0, 1, 4001), np.linspace(0, 1, 4001)
    first, last = dia.plot(HALVING, dia.Measure(points, weights), at=[0, 0.5]).axes
    for axes, end in (first, 1), (last, 0.5):
        middles, heights = np.array([(bar.get_center()[0], bar.get_height()) for bar in axes.patches]).T
        assert np.allclose(heights, np.where(middles < end, 2 * middles / end**2, 0), atol=0.09)
    assert first.get_ylim() == last.get_ylim()


@pytest.mark.parametrize("times", [None, "logspace(-2, 3, 6)"])
def test_logarithmic_axes_show_a_power_law_at_all_scales(times):
    f = dia.expr("evolve(x => -x^2, 1000)")
    figure = dia.plot(f, [1.0], observe={"size": "mean(μ)[0]"}, times=times, log=["depth", "size"])
    axes = named(figure, "size")
    time, size = axes.lines[0].get_data()
    assert (axes.get_xscale(), axes.get_yscale(), figure.axes[0].get_xscale()) == ("log",) * 3
    assert np.allclose(time, np.geomspace(0.01, 1000, 6) if times else np.geomspace(0.1, 1000, 201))
    assert np.allclose(size, 1 / (1 + time), rtol=1e-6)


def test_a_matrix_is_an_image_at_each_snapshot_or_at_three_depths():
    observe = {"G": "[[dot(y, z) for z in μ] for y in μ]"}
    gram = PLANE @ PLANE.T
    assert np.allclose(images(dia.plot(HALVING, PLANE, observe=observe)), [gram, gram / 4, gram / 16])
    figure = dia.plot(HALVING, PLANE, observe=observe, at=[1, 0])
    assert np.allclose(images(figure), [gram / 16, gram])
    assert len({image.get_clim() for axes in figure.axes for image in axes.images}) == 1


def test_what_needs_an_added_coordinate_starts_later():
    figure = dia.plot(LIFTED, PLANE, view="x[1:3]", color="x[2]", observe={"z": "mean(μ)[2]"})
    assert np.array_equal(named(figure, "z").lines[0].get_xydata(), [[0, np.nan], [0, 8], [0.5, 4], [1, 2]], True)
    assert np.allclose(places(figure.axes[0]), np.c_[PLANE[:, 1], [8] * 4] / 4)


@pytest.mark.parametrize(("step", "view"), [(0.07, None), (0.3, None), (0.07, "x[0]")])
def test_a_trail_breaks_where_it_wraps(step, view):
    f = dia.expr("(x => x + [a, 0] - floor(x + [a, 0]))^20", a=step)
    pieces = segments(dia.plot(f, [[0.11, 0.2], [0.52, 0.8]], view=view).axes[0])
    moves = np.concatenate([np.diff(piece[:, bool(view) * 1]) for piece in pieces])
    assert np.allclose(moves, step)
    assert len(moves) == 40 - int(0.11 + 20 * step) - int(0.52 + 20 * step)


@pytest.mark.parametrize("text", ["(x => -x)^6", "(x => -2 * x)^6", "flow(x => [50, 0] - x, 0.9, 6)"])
def test_a_long_move_is_no_wrap(text):
    assert sum(len(piece) - 1 for piece in segments(dia.plot(dia.expr(text), PLANE).axes[0])) == 24


@pytest.mark.parametrize(("stretch", "is_equal"), [(1, True), (0.5, True), (1e-4, False), (1e4, False)])
def test_the_scales_differ_only_where_the_cloud_would_be_a_sliver(stretch, is_equal):
    axes = dia.plot(PLANE * [1, stretch]).axes[0]
    width, height = np.ptp(axes.get_xlim()), np.ptp(axes.get_ylim())
    assert (height / width == pytest.approx(axes.get_box_aspect())) == is_equal
    assert min(4 / width, 6 * stretch / height) > 0.5


@pytest.fixture
def saved(monkeypatch, tmp_path):
    """The figures that are saved, in a folder with a model."""
    figures = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(canvas, "save", lambda figure, path: figures.append(figure))
    (tmp_path / "m.dia").write_text(
        f"param T = 2\nmap main = evolve(x => -x, T)\nlet context = cloud({POINTS.tolist()})"
    )
    return figures


def test_the_command_and_the_repl_draw_the_same(saved, capsys):
    flags = ["--view", "x => x[:2]", "--color", "x[2] > 2", "--field", "norm(x)", "--at", "1, T", "--times", "[0.5]"]
    assert main(["run", "m.dia", "--plot", "p.png", *flags, "--observe", "m=mean(μ)[0]", "--log", "m"]) == 0
    shell = Shell()
    assert shell.answer(":load m.dia")
    assert shell.answer(
        ":plot view=x => x[:2], color=x[2] > 2, field=norm(x), at=[1, T], times=[0.5], m=mean(μ)[0], log=[m]"
    )
    assert len(saved) == 2
    for figure in saved:
        assert np.allclose(places(figure.axes[1]), np.exp(-2) * PLANE)
        assert len(images(figure)) == 2
        assert named(figure, "m").get_yscale() == "log"
        assert named(figure, "m").lines[0].get_xdata().tolist() == [0, 0.5, 1, 2]
    assert main(["run", "m.dia", "--view", "x[:2]"]) != 0
    assert "without --plot" in capsys.readouterr().err


def test_an_animation_shows_each_snapshot_with_its_own_field_and_matrix(tmp_path, monkeypatch):
    seen, animate = [], canvas.animate

    def watching(figure, path, draw, count):
        animate(figure, path, lambda still: (draw(still), seen.append((places(figure.axes[0]), images(figure)))), count)

    monkeypatch.setattr(canvas, "animate", watching)
    dia.plot(HALVING, PLANE, field="x[0] * 0 + depth", observe={"C": "cov(μ)"}, at=[0, 1], path=tmp_path / "a.gif")
    for (points, (field, matrix)), time in zip(seen, [1, 0], strict=False):
        assert np.allclose(points, PLANE / 4**time)
        assert np.allclose(field, time)
        assert np.allclose(matrix, np.cov(points.T, bias=True))
    with Image.open(tmp_path / "a.gif") as image:
        assert image.n_frames == 2


@pytest.mark.parametrize("at", [None, [0, 0.5, 1]])
def test_no_text_is_cut_or_lies_on_another(at):
    state = dia.State(POINTS * [1, 0.4, 1, 1], query=[1, 1, 1, 1])
    options = {"view": "x[:2]", "color": "x[2] > 1", "field": "norm(x)", "observe": {"m": "mean(μ)[0]"}}
    figure = dia.plot(HALVING, state, at=at, title="A title", **options)
    figure.draw_without_rendering()
    texts = [*figure.texts, *[text for a in figure.axes for text in (a.title, a.xaxis.label, a.yaxis.label)]]
    legends = [child for axes in figure.axes for child in axes.get_children() if hasattr(child, "legend_handles")]
    boxes = [each.get_window_extent() for each in (*[text for text in texts if text.get_text()], *legends)]
    assert all(figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max) for box in boxes)
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"view": "x => x[7]"}, r"(?s)index 7 is out of range.*<view>"),
        ({"view": "mean(μ)"}, "a view must be a map, or a measure"),
        ({"view": lambda x: x}, "must be the text of an expression"),
        ({"color": "x"}, r"(?s)a colour must be a number.*is in R\^4"),
        ({"color": "nrm(x)"}, "did you mean norm"),
        ({"color": "log(x[0] - 3 * depth + 1)"}, r"(?s)token 0.*log.*at step 1"),
        ({"color": "s", "view": "cloud([mean(μ)])"}, "the view has 1"),
        ({"field": "norm(x)"}, r"over the plane, but the picture is of R\^4"),
        ({"view": "x[:2]", "field": "concat(x, 1)"}, r"a number or a vector in R\^2"),
        ({"view": "x[:2]", "field": "log(-1 - norm(x))"}, "log"),
        ({"view": "x[:2]", "field": "s * x"}, "can't read a position"),
        ({"at": [0, 2]}, "no snapshot at 2: the run's times are 0..1"),
        ({"at": "linspace(0, 1, 17)"}, "the limit is 16"),
        ({"at": "center"}, "at must be numbers"),
        ({"times": [0.5]}, "inside of an ode"),
        ({"log": "dept"}, "did you mean depth"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(dia.DiaError, match=cause):
        dia.plot(HALVING, POINTS, **options)


def test_a_noisy_run_tells_the_seed_that_draws_it_again(saved, capsys):
    command = ["run", "m.dia", "--map", "sde(attract, 1, 0.25, 2)", "--view", "x[:2]", "--at", "0.5", "--plot", "p.png"]
    assert main(command) == 0
    (seed,) = re.findall(r"--noise-seed (\d+)", capsys.readouterr().out)
    assert main([*command, "--noise-seed", seed, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["noise_seed"] == int(seed)
    for figure in saved:
        assert np.array_equal(places(figure.axes[0]), np.array(result["points"])[:, :2])
