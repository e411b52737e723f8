"""Drawing a map's wiring as a string diagram. It runs from left to right, and all lengths are in inches."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.patches import Circle, FancyArrowPatch, FancyBboxPatch, Polygon, Rectangle

from dia.check.reads import Reading
from dia.pictures import canvas
from dia.pictures.wiring import Box, Loop, Part, Wiring, boxes_in

_CONTEXT, _QUERY = 0.85, 0.0  # the heights of the two wires
_BLUE, _ORANGE, _GREEN = "#0072b2", "#d55e00", "#007a5a"  # of the context, the query and a memory
_LETTER, _LINE = 0.0753, 0.16  # of the labels' font
_COLUMNS, _LINES = 24, 4  # of a box's label
_NODE, _GAP, _PAD = 0.15, 0.3, 0.16
_MARGIN, _KEY_LINE, _KEY_WIDTH = 0.2, 0.34, 6.9


def draw_diagram(wiring: Wiring, title: str, path: Path | None) -> Figure:
    figure = canvas.new_picture(1, 1, None, ())
    figure.set_layout_engine("none")
    _Diagram(figure, wiring).draw(title)
    if path is not None:
        canvas.save(figure, path)
    return figure


def _wrapped(label: str, columns: int, most: int) -> list[str]:
    """A label that is too long loses its calls' arguments first, the innermost ones before the others."""
    label = canvas.shown(label, 1000)
    for pattern in r"\[[^\[\]]+\]", r"(?<=\w)\([^()]+\)", r"(?<=\w)\((?:[^()]|\(…\))+\)":
        if len(textwrap.wrap(label, columns)) > most:
            label = re.sub(pattern, lambda match: "…".join(match[0][:: len(match[0]) - 1]), label)
    # A long word is broken after a bracket, if it has one.
    words = [part for word in re.findall(r"\S+ *", label) for part in _pieces(word, columns)]
    lines = [""]
    for word in words:
        if lines[-1] and len((lines[-1] + word).rstrip()) > columns:
            lines.append("")
        lines[-1] += word
    lines[most - 1 :] = ["".join(lines[most - 1 :])] * (len(lines) >= most)
    return [canvas.shown(line.rstrip(), columns) for line in lines]


def _pieces(word: str, columns: int) -> list[str]:
    if len(word.rstrip()) <= columns:
        return [word]
    cut = word.find("(", 0, columns) + 1 or columns
    return [word[:cut], *_pieces(word[cut:], columns)]


def _memories(box: Box) -> list[str]:
    names = [canvas.shown(name, _COLUMNS) for name in box.measures]
    return names if len(names) <= 3 else [*names[:2], f"and {len(names) - 2} more"]


def _width(box: Box) -> float:
    label, memories = max(map(len, _wrapped(box.label, _COLUMNS, _LINES))), max(map(len, _memories(box)), default=0)
    return max(1.3 if box.reading else 0.8, _LETTER * label + 0.24, _LETTER * memories + 0.6 * bool(box.reading))


def _depth(parts: Sequence[Part]) -> int:
    return max((1 + _depth(part.parts) for part in parts if isinstance(part, Loop)), default=0)


def _loops_in(parts: Sequence[Part]) -> list[Loop]:
    return [loop for part in parts if isinstance(part, Loop) for loop in (part, *_loops_in(part.parts))]


class _Diagram:
    def __init__(self, figure: Figure, wiring: Wiring) -> None:
        self.figure, self.wiring, self.axes = figure, wiring, figure.add_axes((0, 0, 1, 1))
        self.boxes, self.space = list(boxes_in(wiring.parts)), wiring.space
        lines = max(len(_wrapped(box.label, _COLUMNS, _LINES)) for box in self.boxes)
        self.top, self.bottom = _CONTEXT + 0.34 + lines * _LINE, _QUERY - 0.32  # of every box
        self.floor = self._frame_edges(_depth(wiring.parts))[0]

    def _frame_edges(self, depth: int) -> tuple[float, float]:
        return self.bottom - depth * 0.12, self.top + depth * 0.52

    def draw(self, title: str) -> None:
        boxes, start = self.boxes, _MARGIN + max(1.05, _LETTER * (len(self.space) + 5))
        self._end(start - 0.12, "right", "context μ", "query x", self.space)
        end = self._parts(self.wiring.parts, start + 0.1, "f") + 0.15
        for height, colour, width in (_CONTEXT, _BLUE, 4), (_QUERY, _ORANGE, 1.6):
            self.axes.plot([start, end - 0.1], [height] * 2, color=colour, linewidth=width, zorder=2, gid="wire")
            self._arrow((end - 0.15, height), (end + 0.04, height), colour, size=12 + 2.5 * width)
        self._end(end + 0.1, "left", "moved μ", "moved x", boxes[-1].space)
        memories = max(len(_memories(box)) for box in boxes)
        height = self._key(self.floor - (0.62 + memories * _LINE if memories else 0.42))
        right = max(end + 0.1 + max(0.85, _LETTER * (len(boxes[-1].space) + 4)), _KEY_WIDTH) + _MARGIN
        top = self._frame_edges(_depth(self.wiring.parts))[1] + 0.2
        heading = _wrapped(title, int((right - 2 * _MARGIN) / (1.2 * _LETTER)), 2)
        self._text(_MARGIN, top, "\n".join(heading), size=10.8, ha="left", va="bottom", weight="bold")
        top += 1.25 * _LINE * len(heading) + _MARGIN
        self.axes.set(xlim=(0, right), ylim=(height, top))
        self.axes.set_axis_off()
        self.figure.set_size_inches(right, top - height)

    def _text(self, x: float, y: float, text: str, colour: str = canvas.INK, **look: Any) -> None:
        usual: dict[str, Any] = {"size": 9, "family": "DejaVu Sans Mono", "ha": "center", "va": "center", "zorder": 6}
        self.axes.text(x, y, text, color=colour, **(usual | look), **canvas.VERBATIM)

    def _words(self, x: float, y: float, text: str, colour: str = canvas.INK, **look: Any) -> None:
        self._text(x, y, text, colour, **{"family": "DejaVu Sans", **look})

    def _arrow(
        self, start: tuple[float, float], end: tuple[float, float], colour: str, size: float = 10, **look: Any
    ) -> None:
        look = {"shrinkA": 0, "shrinkB": 0, "linewidth": 1.5, "zorder": 3} | look
        self.axes.add_patch(FancyArrowPatch(start, end, arrowstyle="-|>", mutation_scale=size, color=colour, **look))

    def _end(self, x: float, side: str, context: str, query: str, space: str) -> None:
        for y, name, colour, type in (_CONTEXT, context, _BLUE, f"P({space})"), (_QUERY, query, _ORANGE, space):
            self._words(x, y, name, colour, ha=side, size=10, weight="bold")
            self._text(x, y - 0.2, type, canvas.FAINT, ha=side, size=8)

    def _parts(self, parts: Sequence[Part], x: float, letter: str) -> float:
        """Draws them from x on, and gives the place for what follows."""
        for part in parts:
            if isinstance(part, Loop):
                x = self._frame(part, x + _GAP / 2) + _GAP / 2
                continue
            x = self._box(part, x + _GAP / 2, letter) + _GAP / 2
            if part.space != self.space and part is not self.boxes[-1]:
                room = 0.9 * _LETTER * len(part.space)
                self._text(x + room / 2 - 0.05, _QUERY + 0.13, part.space, canvas.FAINT, size=8)
                x += room - 0.1
            self.space = part.space
        return x

    def _frame(self, loop: Loop, left: float) -> float:
        bottom, top = self._frame_edges(1 + _depth(loop.parts))
        heading = f"{'∫' if loop.is_ode else '↻'} {loop.extent}"
        least = 2 * _PAD + max(0.085 * len(heading), 0.84 * _LETTER * min(len(loop.label) + 1, 2 * _COLUMNS))
        spare = max(0, least - _PAD - sum(_width(box) + _GAP for box in boxes_in(loop.parts)))
        right = self._parts(loop.parts, left + (_PAD + spare) / 2, "v" if loop.is_ode else "f") + (_PAD + spare) / 2
        look: dict[str, Any] = {"edgecolor": canvas.INK, "linewidth": 1.1, "linestyle": (0, (5, 2.5)), "gid": "frame"}
        self.axes.add_patch(Rectangle((left, bottom), right - left, top - bottom, fill=False, zorder=1, **look))
        self._words(left + _PAD, top - 0.16, heading, ha="left", weight="bold")
        (label,) = _wrapped(loop.label, int((right - left - 2 * _PAD) / (0.84 * _LETTER)), 1)
        self._text(left + _PAD, top - 0.35, label, canvas.FAINT, ha="left", size=7.5)
        return right

    def _box(self, box: Box, left: float, letter: str) -> float:
        lines, names, width = _wrapped(box.label, _COLUMNS, _LINES), _memories(box), _width(box)
        look: dict[str, Any] = {"facecolor": "white" if box.folded else "#f1f3f7", "edgecolor": canvas.FAINT}
        shape = FancyBboxPatch((left, self.bottom), width, self.top - self.bottom, "round,pad=0,rounding_size=0.08")
        shape.set(**look, linestyle=":" if box.folded else "-", zorder=1.5, gid="box")
        self.axes.add_patch(shape)
        self._text(left + width / 2, (self.top + _CONTEXT + 0.25) / 2, "\n".join(lines), gid="label")
        x = left + width / 2 + (0.28 if box.reading else 0)
        self._node(x, _CONTEXT, "…" if box.folded else letter.replace("f", "f♯"), _BLUE)
        self._node(x, _QUERY, "…" if box.folded else letter, _ORANGE)
        if box.reading:
            self._reading((x - 0.68, _CONTEXT), (x - 0.095, _QUERY + 0.12), box.reading is Reading.CAUSAL)
        if box.is_noisy:
            self._words(x + _NODE + 0.1, _QUERY + 0.24, "ξ", size=11, gid="noise")
        if names:
            self._arrow((x, self.floor - 0.3), (x, _QUERY - _NODE), _GREEN, linewidth=2.2, gid="memory")
            self._text(x, self.floor - 0.34, "\n".join(names), _GREEN, va="top", weight="bold")
        return left + width

    def _node(self, x: float, y: float, text: str, colour: str) -> None:
        self.axes.add_patch(Circle((x, y), _NODE, facecolor="white", edgecolor=colour, linewidth=1.5, zorder=4))
        self._words(x, y, text, size=9.5)

    def _reading(self, start: tuple[float, float], end: tuple[float, float], is_masked: bool) -> None:
        self.axes.add_patch(Circle(start, 0.06, color=_BLUE, zorder=4))
        self._arrow(start, end, _BLUE, gid="reading")
        if is_masked:
            self._mask(0.55 * start[0] + 0.45 * end[0], 0.55 * start[1] + 0.45 * end[1], "mask")

    def _mask(self, x: float, y: float, gid: str | None = None) -> None:
        """A lower triangular matrix."""
        a = 0.11
        self.axes.add_patch(Rectangle((x - a, y - a), 2 * a, 2 * a, fc="white", ec=canvas.INK, zorder=5, gid=gid))
        self.axes.add_patch(Polygon([(x - a, y + a), (x - a, y - a), (x + a, y - a)], color=canvas.INK, zorder=5))

    def _key(self, y: float) -> float:
        """Explains the marks that are used, from the height y down, and gives the height at which it ends."""
        boxes, loops, x = self.boxes, _loops_in(self.wiring.parts), _MARGIN + 0.25
        chains = [self.wiring.parts, *[loop.parts for loop in loops if not loop.is_ode]]
        has_steps = any(isinstance(part, Box) for parts in chains for part in parts)
        rows: list[tuple[bool, Any, str]] = [
            (
                has_steps,
                lambda y: self._node(x, y, "f", _ORANGE),
                "The box's map f moves the query: x becomes f(μ, x).",
            ),
            (
                has_steps,
                lambda y: self._node(x, y, "f♯", _BLUE),
                "It moves every token y of the context likewise, to f(μ, y). The next box sees the moved context.",
            ),
            (
                any(loop.is_ode for loop in loops),
                lambda y: self._node(x, y, "v", _ORANGE),
                "The box's map v is a velocity: the query and all tokens of μ follow dx/dt = v(μ, x) together.",
            ),
            (
                any(box.reading for box in boxes),
                lambda y: self._arrow((x - 0.15, y + 0.09), (x + 0.15, y - 0.09), _BLUE),
                "The map reads the context, as it is before the box. Without this arrow, it moves each point alone.",
            ),
            (
                any(box.reading is Reading.CAUSAL for box in boxes),
                lambda y: self._mask(x, y),
                "A causal mask: each point reads only the tokens up to its own position.",
            ),
            (
                any(box.measures for box in boxes),
                lambda y: self._arrow((x, y - 0.13), (x, y + 0.13), _GREEN, linewidth=2.2),
                "A memory: a measure that the query and all tokens read, and that no box moves.",
            ),
            (any(box.is_noisy for box in boxes), lambda y: self._words(x, y, "ξ", size=11), "The map draws noise."),
        ]
        for is_used, mark, meaning in rows:
            if is_used:
                mark(y)
                self._words(x + 0.3, y, meaning, ha="left", size=8.3)
                y -= _KEY_LINE
        return y + _KEY_LINE / 2 - _MARGIN
