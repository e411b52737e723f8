"""What a sweep's picture holds: the data of its artists."""

import numpy as np
from matplotlib.colors import LogNorm
from scipy.stats import sem
from test_sweeps import CONSENSUS, close, spread, sweep

SPREAD = {"s": "spread(μ)"}


def band(collection):
    """Its lower and upper edge, from left to right."""
    x, y = collection.get_paths()[0].vertices.T
    return np.array([[y[x == at].min(), y[x == at].max()] for at in np.unique(x)]).T


def legend(axes):
    return [text.get_text() for text in axes.get_legend().get_texts()]


def test_maps_are_labelled_curves_with_bands():
    maps = ["(id + 2 * h * attract)^5", "(id + 3 * h * attract)^5 # $ and a remark that needs a second line"]
    figure = sweep(CONSENSUS, {"seed": range(4)}, SPREAD, "seed", map=maps).plot()
    (axes,) = figure.axes
    for line, area, h in zip(axes.lines, axes.collections, [0.2, 0.3], strict=True):
        runs = np.array([spread(h, range(6), seed=seed) for seed in range(4)])
        close(line.get_ydata(), runs.mean(0))
        close(band(area), runs.mean(0) + np.outer([-1, 1], sem(runs)))
    assert [label.replace("\n", " ") for label in legend(axes)] == maps
    figure.canvas.draw()
    box = axes.get_legend().get_window_extent()
    assert axes.bbox.x1 <= box.x0 and box.x1 <= figure.bbox.x1


def test_a_power_law_on_logarithmic_axes_shows_its_slope():
    result = sweep(CONSENSUS, {"h": [0, 1, 2, 3, 4]}, {"v": "3 / sqrt(h + 1e-300)", "w": "exp(h^2)"}, "step", map="id")
    power, other = result.plot(log=["h", "v", "w"]).axes
    assert (power.get_xscale(), power.get_yscale(), legend(power)) == ("log", "log", ["fitted slope −0.50"])
    close(power.lines[0].get_xydata(), np.array([[h, 3 / h**0.5] for h in (1, 2, 3, 4)]))
    assert other.get_legend() is None


def test_a_logarithmic_scale_leaves_out_what_is_not_positive():
    figure = sweep(CONSENSUS, {}, {"v": "spread(μ) - 0.5"}, map="(id + attract / 4)^5").plot(log=["depth", "v"])
    values = spread(0.25, range(1, 6)) - 0.5
    close(figure.axes[0].lines[0].get_xydata(), np.column_stack([range(1, 6), np.where(values > 0, values, np.nan)]))
    assert values.min() < 0 < values.max() and "≤ 0" in figure.get_supxlabel()


def test_maps_alone_are_dots_with_error_bars():
    result = sweep(CONSENSUS, {"seed": range(4)}, SPREAD, ["seed", "step"], map=["id^5", "main"], from_step=5)
    (axes,) = result.plot().axes
    runs = np.array([spread(np.array([0, 0.1]), 5, seed=seed) for seed in range(4)])
    close(np.array(axes.lines[0].get_xdata(), float), runs.mean(0))
    close(np.array(axes.collections[0].get_segments())[..., 0], runs.mean(0)[:, None] + np.outer(sem(runs), [-1, 1]))
    assert [label.get_text() for label in axes.get_yticklabels()] == ["id^5", "main"]


def test_maps_and_one_name_give_curves_and_with_two_a_heat_map_each():
    h, maps = np.array([0.1, 0.2, 0.3]), ["main", "flow(attract, 2 * h, k)"]
    (axes,) = sweep(CONSENSUS, {"h": h}, SPREAD, map=maps).plot().axes
    close(np.array([line.get_ydata() for line in axes.lines]), spread(np.outer([1, 2], h), 5))
    figure = sweep(CONSENSUS, {"h": h, "seed": [0, 1]}, SPREAD, map=maps).plot(log="s")
    panels = [axes for axes in figure.axes if axes.get_title()]
    assert [axes.get_title() for axes in panels] == maps and isinstance(panels[1].collections[0].norm, LogNorm)
    close(np.array(panels[1].collections[0].get_array()), np.array([spread(2 * h, 5, seed=seed) for seed in (0, 1)]))
