"""How a space is laid on the page: the line, the plane, the sphere, a box in R^3, or principal components."""

from __future__ import annotations

from collections.abc import Callable
from itertools import product

import attrs
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Circle, Polygon
from matplotlib.ticker import MaxNLocator

from dia.pictures.canvas import FAINT, GRID, INK, style
from dia_runtime.state import Floats

_PAPER = "#f4f6fa"


@attrs.frozen
class View:
    """`project` takes points (…, d) to (…, 2), or (…, 1) on the line; `light` is below 1 where they are hidden."""

    project: Callable[[Floats], Floats]
    light: Callable[[Floats], Floats] = lambda points: np.ones(points.shape[:-1])


def set_up(axes: Axes, context: Floats, others: Floats, depth_name: str) -> View:
    """Draw the backdrop for a context (frames, n, d), and other points (m, d) that must be in sight."""
    width = context.shape[-1]
    points = np.concatenate([context.reshape(-1, width), others])
    if width == 1:
        style(axes, depth_name, "x")
        return View(lambda rows: rows)
    radius = _radius(context) if width <= 3 else None
    if width == 3:
        axes.set_axis_off()
        axes.set_aspect("equal")
        return _box(axes, points) if radius is None else _sphere(axes, radius, context[-1])
    axes.set_aspect("equal", adjustable="datalim")
    if width > 3:
        return _components(axes, context.reshape(-1, width))
    style(axes, "x₀", "x₁")
    if radius is not None:
        axes.add_patch(Circle((0, 0), radius, fill=False, color=GRID, zorder=0))
    return View(lambda rows: rows)


def _radius(context: Floats) -> float | None:
    """The radius of the sphere on which the tokens stay, though they may start off it."""
    norms = np.linalg.norm(context[len(context) > 2 :], axis=-1)
    radius = float(norms.mean())
    enough = context.shape[1] > 2 or abs(radius - 1) < 0.01
    spread = np.ptp(context[0], axis=0).max() > 0.2 * radius or abs(radius - 1) < 0.01
    return radius if enough and spread and np.ptp(norms) < 0.02 * radius else None


def _camera(azimuth: float, elevation: float) -> Floats:
    """Columns: rightwards, upwards, and towards the eye."""
    eye = np.array([np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)])
    right = np.array([-np.sin(azimuth), np.cos(azimuth), 0])
    return np.stack([right, np.cross(eye, right), eye], axis=1)


def _sphere(axes: Axes, radius: float, last: Floats) -> View:
    # Face the side where most tokens end.
    cameras = [
        _camera(azimuth, elevation)
        for elevation in (0.4, -0.4, 0.9, -0.9)
        for azimuth in np.arange(0.3, 6.5, np.pi / 6)
    ]
    camera = max(cameras, key=lambda camera: float(np.clip(last @ camera[:, 2] / radius, 0, 0.75).sum()))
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
    axes.margins(0.02)
    return View(
        lambda rows: rows @ camera[:, :2], lambda rows: np.interp(rows @ camera[:, 2] / radius, [-0.15, 0.15], [0.3, 1])
    )


def _box(axes: Axes, points: Floats) -> View:
    low, high = points.min(axis=0), points.max(axis=0)
    middle, side = (low + high) / 2, max(float((high - low).max()), 1e-9 * float(np.abs(points).max())) or 1.0
    half = 0.54 * np.maximum(high - low, side / 2)
    low, high, camera = middle - half, middle + half, _camera(0.6, 0.38)[:, :2]

    def project(rows: Floats) -> Floats:
        places: Floats = (rows - middle) / side @ camera
        return places

    for axis in range(3):
        wall = np.array([corner for corner in product(*zip(low, high, strict=True)) if corner[axis] == low[axis]])
        axes.add_patch(Polygon(project(wall[[0, 1, 3, 2]]), facecolor=_PAPER, edgecolor=GRID, zorder=0))
    # For each axis: the corner of its labelled edge, and the way out of the box from there.
    edges = ([0, 1, 0], [0, 1, 0]), ([1, 0, 0], [1, 0, 0]), ([1, 0, 0], [0, -1, 0])
    for axis, (corner, outward) in enumerate(edges):
        along, away = np.arange(3) == axis, np.array(outward) @ camera
        edge, away = np.where(corner, high, low), away / np.linalg.norm(away)
        ticks = [tick for tick in MaxNLocator(4).tick_values(low[axis], high[axis]) if low[axis] <= tick <= high[axis]]
        for tick in ticks:
            start = np.where(along, tick, low)
            ends = [np.where(np.arange(3) == other, high, start) for other in range(3) if other != axis]
            axes.add_collection(
                LineCollection([project(np.array([ends[0], start, ends[1]]))], colors=GRID, linewidths=0.6, zorder=0.5)
            )
        marks = [
            (tick, f"{round(tick, 2 - int(np.log10(side)) + 2) + 0:.10g}".replace("-", "−"), 15, FAINT, 8.5)
            for tick in ticks
        ]
        for place, text, distance, colour, size in [*marks, (middle[axis], "x" + "₀₁₂"[axis], 42, INK, 10)]:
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
            )
    axes.margins(0.04)
    return View(project)


def _components(axes: Axes, points: Floats) -> View:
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
    style(axes, *(f"component {index} ({share:.0%} of variance)" for index, share in enumerate(shares, 1)))
    return View(lambda rows: (rows - middle) @ basis)
