"""Pictures put each particle where it is, keep users' text as text, and refuse what they can't draw."""

import os
import subprocess
import sys

import matplotlib
import numpy as np
import pytest
from matplotlib.collections import LineCollection, PathCollection, QuadMesh
from matplotlib.patches import Circle
from PIL import Image
from scipy.spatial.distance import pdist

from dia.pictures import plot, plot_sweep
from dia_runtime.errors import InputError
from dia_runtime.run.frame import Frame
from dia_runtime.state import Measure, State

RNG = np.random.default_rng(0)
PLANE = RNG.normal(size=(6, 2))


def frames_of(*clouds, weights=None, query=None, memory=None, times=None):
    return [
        Frame(step, "f", times and times[step], State(Measure(cloud, weights), query, None, memory))
        for step, cloud in enumerate(clouds)
    ]


def dots(figure, layer):
    """Starts are in layer 2, memories in 2.5, tokens in 3 and queries in 4."""
    (found,) = (c for c in figure.axes[0].collections if isinstance(c, PathCollection) and c.zorder == layer)
    return found


def notes(figure):
    return figure.get_supxlabel()


def test_the_plane_shows_trails_weights_queries_and_memories():
    frames = frames_of(PLANE, PLANE / 2, PLANE / 4, weights=[1, 2, 3, 4, 5, 0], query=[3, 4], memory={"m": [[7, 8]]})
    figure = plot(frames)
    assert np.allclose(dots(figure, 2).get_offsets()[:5], PLANE[:5])
    assert np.allclose(dots(figure, 3).get_offsets(), PLANE[:5] / 4)  # padding isn't drawn
    sizes = dots(figure, 3).get_sizes()
    assert np.allclose(sizes / sizes[0], [1, 2, 3, 4, 5])
    assert dots(figure, 4).get_offsets().tolist() == [[3, 4]]
    assert dots(figure, 2.5).get_offsets().tolist() == [[7, 8]]
    first, second = (c for c in figure.axes[0].collections if isinstance(c, LineCollection))
    assert np.allclose(first.get_segments()[0], [PLANE[0], PLANE[0] / 2])
    assert np.allclose(second.get_segments()[0], [PLANE[0] / 2, PLANE[0] / 4])


def test_the_line_is_drawn_against_depth():
    figure = plot(frames_of([1, 5], [2, 4], [3, 3.5], times=[None, 0.25, 0.5]))
    assert dots(figure, 3).get_offsets().tolist() == [[0.5, 3], [0.5, 3.5]]
    assert figure.axes[0].get_xlabel() == "time"


def test_points_on_the_sphere_are_drawn_on_one():
    points = RNG.normal(size=(40, 3))
    unit = points / np.linalg.norm(points, axis=1, keepdims=True)
    figure = plot(frames_of(unit, -unit))
    assert [patch.radius for patch in figure.axes[0].patches if isinstance(patch, Circle)] == [pytest.approx(1)]
    assert np.linalg.norm(dots(figure, 3).get_offsets(), axis=1).max() <= 1
    assert not any(isinstance(patch, Circle) for patch in plot(points).axes[0].patches)


@pytest.mark.parametrize("width", [5, 300])
def test_principal_components_keep_the_distances_in_a_plane(width):
    basis = np.linalg.qr(RNG.normal(size=(width, 2)))[0]
    figure = plot(frames_of(PLANE @ basis.T + 9, 2 * PLANE @ basis.T + 9))
    assert np.allclose(pdist(dots(figure, 3).get_offsets()), 2 * pdist(PLANE))


def test_positions_are_colours_in_a_causal_state():
    measure = Measure(PLANE, positions=[0, 0, 1, 2, 3, 0])
    colours = [tuple(colour) for colour in dots(plot(measure, causal=True), 3).get_facecolors()]
    assert colours[0] == colours[1] == colours[5]
    assert len(set(colours)) == 4


def test_observed_values_are_drawn_against_depth():
    figure = plot(frames_of(PLANE, PLANE / 2), observe={"spread": [4, 1]})
    (axes,) = (axes for axes in figure.axes if axes.get_ylabel() == "spread")
    assert axes.lines[0].get_xydata().tolist() == [[0, 4], [1, 1]]


def test_a_long_trace_of_many_tokens_is_thinned_and_says_so():
    points = RNG.normal(size=(2000, 2))
    figure = plot(iter(frames_of(*[points + step for step in range(500)])))
    assert notes(figure) == "1,500 of 2,000 tokens drawn; 251 of 500 frames drawn"
    assert dots(figure, 3).get_offsets().mean() == pytest.approx(499, abs=0.1)


@pytest.mark.parametrize(
    "clouds", [[[[0.0]]], [np.zeros((1, 3))] * 2, [np.ones((3, 7))] * 2, [PLANE, np.ones((6, 5)), PLANE[:, 0]]]
)
def test_degenerate_clouds_and_changes_of_space_are_drawn(tmp_path, clouds, recwarn):
    plot(frames_of(*clouds), path=tmp_path / "a.png")
    assert np.asarray(Image.open(tmp_path / "a.png").convert("L")).min() < 100
    assert not recwarn.list


@pytest.mark.parametrize(("suffix", "start"), [("svg", b"<?xml"), ("PDF", b"%PDF")])
def test_users_text_is_not_markup(tmp_path, suffix, start):
    text, path = r"$\frac{$ <b>&", tmp_path / f"a.{suffix}"
    frames = frames_of(PLANE, PLANE / 2, memory={text: PLANE})
    figure = plot(frames, path=path, title=text, labels=[text] * 6, observe={text: [[1, 2], [3, 4]]})
    assert path.read_bytes().startswith(start)
    assert figure.get_suptitle() == text


def test_a_gif_has_a_picture_for_each_frame(tmp_path):
    plot(frames_of(PLANE, PLANE / 2, PLANE / 4), path=tmp_path / "a.gif")
    with Image.open(tmp_path / "a.gif") as image:
        assert image.n_frames == 3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"path": "a.jpeg"}, "must end in"),
        ({"labels": ["a"]}, "6 tokens came with 1 labels"),
        ({"observe": {"v": [1, 2, 3]}}, "each of the 2 frames"),
        ({"context": PLANE}, "only a map"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(InputError, match=cause):
        plot(frames_of(PLANE, PLANE), **options)


def test_a_sweep_over_one_axis_gives_curves():
    figure = plot_sweep({"c": [[5, 6, 7], [1, 2, 3]]}, {"β": [2, 1], "step": [0, 1, 2]})
    assert [line.get_ydata().tolist() for line in figure.axes[0].lines] == [[1, 2, 3], [5, 6, 7]]
    assert [text.get_text() for text in figure.axes[0].get_legend().get_texts()] == ["β = 1", "β = 2"]


def test_a_sweep_over_two_axes_gives_a_heat_map_of_the_last_frame():
    values = RNG.normal(size=(3, 4, 2))
    figure = plot_sweep({"c": values}, {"a": [1, 2, 3], "b": [1, 2, 3, 4], "step": [0, 9]})
    (mesh,) = (c for c in figure.axes[0].collections if isinstance(c, QuadMesh))
    assert np.array_equal(mesh.get_array(), values[..., -1].T)
    assert (figure.axes[0].get_xlabel(), figure.axes[0].get_ylabel(), notes(figure)) == ("a", "b", "at step = 9")


@pytest.mark.parametrize("name", ["p.png", "p.gif", "sweep.png"])
def test_the_users_settings_change_no_picture_and_stay_as_they_were(name, tmp_path):
    def drawn():
        if name == "sweep.png":
            figure = plot_sweep({"v": np.eye(9)}, {"a": range(9), "b": range(9)}, path=tmp_path / name)
        else:
            figure = plot(frames_of(PLANE, PLANE / 2), observe={"v": [1e-9, 2e-9]}, path=tmp_path / name)
        return figure, (tmp_path / name).read_bytes(), figure._repr_png_()

    settings = {
        "text.usetex": True,
        "text.latex.preamble": r"\usepackage{missing}",
        "image.cmap": "missing",
        "axes.prop_cycle": matplotlib.cycler(linestyle=[":"]),
        "figure.autolayout": True,
        "font.size": 500,
        "savefig.bbox": "tight",
    }
    _, *expected = drawn()
    with matplotlib.rc_context(settings):
        figure, *pictures = drawn()
        assert pictures == expected
        figure.savefig(tmp_path / "again.pdf")
        assert matplotlib.rcParams["text.usetex"]


@pytest.mark.parametrize(("backend", "kept"), [("missing", None), ("svg", "svg")])
def test_a_picture_needs_none_of_the_users_back_ends(backend, kept, tmp_path):
    (tmp_path / "matplotlibrc").write_text("text.usetex: True\nsvg.fonttype: none")
    script = f"""
import os, dia
dia.plot([[0, 0], [1, 2]], path="p.svg", title="two points")
import matplotlib
assert os.environ["MPLBACKEND"] == {backend!r}
assert {kept!r} in (None, dict.get(matplotlib.rcParams, "backend"))
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | {"MPLBACKEND": backend}, check=True)
    assert ">two points</text>" in (tmp_path / "p.svg").read_text()
