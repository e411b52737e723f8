"""How a space is laid on the page: the plane, the sphere, a box in R^3, or principal components."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product

import attrs
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Circle, Polygon
from matplotlib.ticker import MaxNLocator

from dia.pictures.canvas import FAINT, GRID, INK, VERBATIM, shown, style
from dia_runtime.arrays import Floats

_PAPER = "#f4f6fa"
_SLIVER = 6  # a cloud that is longer than it is wide by more than this gets a scale for each axis
_FLATTEST = 0.6  # a panel's height over its width


@attrs.frozen
class Projection:
    """`project` takes points (…, d) to (…, 2); `light` is below 1 where they are hidden.

    `window` has the lower left and the upper right corner of what is in sight, and `shape` is its height over its width
    on the page.
    """

    project: Callable[[Floats], Floats]
    backdrop: Callable[[Axes], None]
    window: Floats
    shape: float
    light: Callable[[Floats], Floats] = lambda points: np.ones(points.shape[:-1])

    def set_up(self, axes: Axes) -> None:
        self.backdrop(axes)
        axes.set(xlim=self.window[:, 0], ylim=self.window[:, 1], box_aspect=self.shape)


def projection_of(context: Floats, others: Floats, names: Sequence[str], margin: float) -> Projection:
    """For a context (frames, n, d) with d above 1, and other points (m, d) that must be in sight. NaNs don't count."""
    width = context.shape[-1]
    tokens = finite(context)
    points = np.concatenate([tokens, finite(others)])
    radius = _radius(context) if width <= 3 else None
    if width == 3:
        return _box(points, names) if radius is None else _sphere(radius, finite(context[-1]), points, margin)
    if width > 3:
        return _components(tokens, points, margin)

    def backdrop(axes: Axes) -> None:
        style(axes, *names)
        if radius is not None:
            axes.add_patch(Circle((0, 0), radius, fill=False, color=GRID, zorder=0))

    corners = [] if radius is None else [[-radius] * 2, [radius] * 2]
    return Projection(lambda rows: rows, backdrop, *_window(np.array([*corners, *_ends(points)]), margin, True))


def finite(rows: Floats) -> Floats:
    """The points (…, d) that have a place, as rows."""
    points: Floats = rows[np.isfinite(rows).all(axis=-1)]
    return points


def _ends(points: Floats) -> Floats:
    return np.array([points.min(axis=0), points.max(axis=0)])


def _spans(points: Floats, may_differ: bool) -> tuple[Floats, Floats, bool]:
    """The middle, each coordinate's extent, and whether the cloud is a sliver. An extent of mere rounding is 0."""
    low, high = _ends(points)
    spans = np.where(high - low > 1e-9 * np.maximum(np.abs(low), np.abs(high)), high - low, 0)
    spans = np.where(spans > 1e-12 * spans.max(), spans, 0)
    if not spans.any():
        spans += float(np.abs(points).max()) / 10 or 1.0
    return (low + high) / 2, spans, may_differ and bool(spans.max() > _SLIVER * spans[spans > 0].min())


def _window(places: Floats, margin: float, may_differ: bool = False) -> tuple[Floats, float]:
    middle, spans, is_sliver = _spans(places, may_differ)
    shape = (
        0.75 if is_sliver else float(np.clip(spans[1], _FLATTEST * spans[0], spans[0]) / spans[0]) if spans[0] else 1
    )
    if not is_sliver:
        spans = max(spans[0], spans[1] / shape) * np.array([1, shape])
    return middle + np.outer([-1, 1], (0.5 + margin) * spans), shape


def _radius(context: Floats) -> float | None:
    """The radius of the sphere on which the tokens stay, though they may start off it."""
    norms = np.linalg.norm(finite(context[len(context) > 2 :]), axis=-1)
    radius = float(norms.mean())
    enough = context.shape[1] > 2 or abs(radius - 1) < 0.01
    spread = np.ptp(finite(context[0]), axis=0).max() > 0.2 * radius or abs(radius - 1) < 0.01
    return radius if enough and spread and np.ptp(norms) < 0.02 * radius else None


def _camera(azimuth: float, elevation: float) -> Floats:
    """Columns: rightwards, upwards, and towards the eye."""
    eye = np.array([np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)])
    right = np.array([-np.sin(azimuth), np.cos(azimuth), 0])
    return np.stack([right, np.cross(eye, right), eye], axis=1)


def _sphere(radius: float, last: Floats, points: Floats, margin: float) -> Projection:
    # Face the side where most tokens end.
    cameras = [
        _camera(azimuth, elevation)
        for elevation in (0.4, -0.4, 0.9, -0.9)
        for azimuth in np.arange(0.3, 6.5, np.pi / 6)
    ]
    camera = max(cameras, key=lambda camera: float(np.clip(last @ camera[:, 2] / radius, 0, 0.75).sum()))
    return Projection(
        lambda rows: rows @ camera[:, :2],
        partial(_globe, radius=radius, camera=camera),
        *_window(np.array([[-radius] * 2, [radius] * 2, *_ends(points @ camera[:, :2])]), margin - 0.03),
        lambda rows: np.interp(np.nan_to_num(rows) @ camera[:, 2] / radius, [-0.15, 0.15], [0.3, 1]),
    )


def _globe(axes: Axes, radius: float, camera: Floats) -> None:
    axes.set_axis_off()
    axes.add_patch(Circle((0, 0), radius, facecolor=_PAPER, edgecolor="#aab1bf", zorder=0))
    turn = np.linspace(0, 2 * np.pi, 181)
    circles = [(turn, np.full_like(turn, latitude)) for latitude in np.radians([-60, -30, 0, 30, 60])]
    circles += [(np.full_like(turn, longitude), turn) for longitude in np.radians(np.arange(0, 180, 30))]
    for longitude, latitude in circles:
        ring = (
            np.stack([np.cos(longitude) * np.cos(latitude), np.sin(longitude) * np.cos(latitude), np.sin(latitude)], 1)
            @ camera
            * radius
        )
        axes.plot(ring[:, 0], np.where(ring[:, 2] >= 0, ring[:, 1], np.nan), color=GRID, linewidth=0.7, zorder=0.5)


def _box(points: Floats, names: Sequence[str]) -> Projection:
    middle, spans, is_sliver = _spans(points, True)
    units = np.where(is_sliver & (spans > 0), spans, spans.max())
    half, camera = 0.54 * np.maximum(spans, units / 2), _camera(0.6, 0.38)[:, :2]

    def project(rows: Floats) -> Floats:
        places: Floats = (rows - middle) / units @ camera
        return places

    low, high = middle - half, middle + half
    window = _window(project(np.array(list(product(*zip(low, high, strict=True))))), 0.04)
    return Projection(project, partial(_walls, low=low, high=high, project=project, names=names), *window)


def _walls(axes: Axes, low: Floats, high: Floats, project: Callable[[Floats], Floats], names: Sequence[str]) -> None:
    axes.set_axis_off()
    middle = (low + high) / 2
    for axis in range(3):
        wall = np.array([corner for corner in product(*zip(low, high, strict=True)) if corner[axis] == low[axis]])
        axes.add_patch(Polygon(project(wall[[0, 1, 3, 2]]), facecolor=_PAPER, edgecolor=GRID, zorder=0))
    # For each axis: the corner of its labelled edge, and the way out of the box from there.
    edges = ([0, 1, 0], [0, 1, 0]), ([1, 0, 0], [1, 0, 0]), ([1, 0, 0], [0, -1, 0])
    for axis, (corner, outward) in enumerate(edges):
        along, away = np.arange(3) == axis, project(middle + (high - low) * outward)
        edge, away = np.where(corner, high, low), away / np.linalg.norm(away)
        ticks = [tick for tick in MaxNLocator(4).tick_values(low[axis], high[axis]) if low[axis] <= tick <= high[axis]]
        for tick in ticks:
            start = np.where(along, tick, low)
            ends = [np.where(np.arange(3) == other, high, start) for other in range(3) if other != axis]
            axes.add_collection(
                LineCollection([project(np.array([ends[0], start, ends[1]]))], colors=GRID, linewidths=0.6, zorder=0.5)
            )
        marks = [
            (
                tick,
                f"{round(tick, 2 - int(np.log10(high[axis] - low[axis])) + 2) + 0:.10g}".replace("-", "−"),
                15,
                FAINT,
                8.5,
            )
            for tick in ticks
        ]
        for place, text, distance, colour, size in [*marks, (middle[axis], shown(names[axis], 20), 42, INK, 10)]:
            x, y = project(np.where(along, place, edge))
            axes.annotate(
                text,
                (x, y),
                tuple(distance * away),
                textcoords="offset points",
                ha="center",
                va="center",
                color=colour,
                fontsize=size,
                annotation_clip=False,
                **VERBATIM,
            )


def _components(points: Floats, in_sight: Floats, margin: float) -> Projection:
    """One pair of principal components for all frames, so that a trail is a true projection."""
    middle = points.mean(axis=0)
    sample = points[np.random.default_rng(0).permutation(len(points))[:800]] - middle
    sample /= np.abs(sample).max() or 1.0
    wide = sample.shape[1] > len(sample) > 1
    vectors = (
        np.linalg.eigh(sample @ sample.T if wide else sample.T @ sample)[1][:, :-3:-1]
        if len(sample) > 1
        else np.eye(len(middle), 2)
    )
    basis = np.linalg.qr(sample.T @ vectors)[0] if wide else vectors
    basis = basis * np.sign(basis[np.abs(basis).argmax(axis=0), [0, 1]])
    shares = ((sample @ basis) ** 2).sum(axis=0) / ((sample**2).sum() or 1.0)
    names = [f"component {index} ({share:.0%} of variance)" for index, share in enumerate(shares, 1)]
    window = _window((in_sight - middle) @ basis, margin)
    return Projection(lambda rows: (rows - middle) @ basis, lambda axes: style(axes, *names), *window)
