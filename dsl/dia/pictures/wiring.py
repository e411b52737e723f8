"""A map as the boxes and frames of a string diagram: its factors in running order, and what each reads."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import attrs

from dia.api.map import Map
from dia.check import elaborate, maps
from dia.check.reads import Reading
from dia.check.statements import Elaborator
from dia.check.statics import value_if_known
from dia.check.trail import Drawing
from dia.check.values import Chain, Combined, Deferred, Iterated, MapValue, MeasureValue, Value, fresh_step
from dia_runtime.errors import Span
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Node, carrier_of, number_of
from dia_runtime.ir.size import Size, space
from dia_runtime.ir.walk import ordered

_MOST_BOXES = 7  # side by side
_MOST_FRAMES = 3  # inside each other
_LETTERS = 200  # of a label, which is cut again where it is drawn


@attrs.frozen
class Box:
    """One factor, or `folded` of them. `measures` are those that it reads besides the context."""

    label: str
    reading: Reading
    measures: tuple[str, ...]
    is_noisy: bool
    space: str  # of its result
    folded: int = 0


@attrs.frozen
class Loop:
    """`extent` says how often, or for an `ode`, whose `parts` give the velocity, over which times."""

    label: str
    extent: str
    is_ode: bool
    parts: tuple[Part, ...]


Part: TypeAlias = Box | Loop


@attrs.frozen
class Wiring:
    space: str
    parts: tuple[Part, ...]


def wiring_of(map: Map) -> Wiring:
    with elaborate.checking():
        elaborator = Elaborator()
        value = elaborate.map_of(elaborator, map._term)
        width = elaborator.signature(value, elaborator.solver.fresh("d")).source
        scope = elaborator.module(map._term.module) if map._term.module else {}
        tables = {v.rows.table: name for name, v in reversed([*scope.items()]) if isinstance(v, MeasureValue)}
        walk = _Walk(elaborator, tables, width)
        parts = walk.parts(value, map._term.expression.span, 0)
        return Wiring(space((elaborator.solver.resolve(width),)), _folded(parts, _MOST_BOXES))


def boxes_in(parts: Sequence[Part]) -> Iterator[Box]:
    for part in parts:
        yield from [part] if isinstance(part, Box) else boxes_in(part.parts)


@attrs.define
class _Walk:
    """`names` has the model's measures by their tables, and `width` is that of the points so far."""

    checker: Elaborator
    names: dict[Node | None, str]
    width: Size

    def parts(self, map: MapValue, place: Span, frames: int) -> list[Part]:
        """`place` is where the user wrote the map, or the call that led to it."""
        parts: list[Part] = []
        waiting: list[tuple[MapValue, Span | None, Span]] = [(map, None, place)]
        while waiting:
            factor, written, place = waiting.pop()
            with self.checker.at(place):
                if isinstance(factor, Deferred):
                    waiting.append((maps.opened(self.checker, factor, self.width)[0], written or factor.span, place))
                elif isinstance(factor, Chain):
                    place = self.checker.visible(factor.span)
                    for inner, span in reversed(factor.factors):
                        waiting.append((inner, span, span if self.checker.is_visible(span) else place))
                elif isinstance(factor, Iterated) and frames < _MOST_FRAMES and not self._is_once(factor):
                    parts.append(self._loop(factor, written, place, frames))
                else:
                    parts.append(self._box(factor, written, place))
        return parts

    def _is_once(self, map: Iterated) -> bool:
        return map.op is ops.LOOP and (number_of(map.start), number_of(map.stop)) == (0, 1)

    def _loop(self, map: Iterated, written: Span | None, place: Span, frames: int) -> Loop:
        is_own = self.checker.is_visible(map.span) and (written is None or self.checker.is_visible(written))
        place, is_ode = map.span if is_own else place, map.op is ops.ODE
        start, stop = (self._spelt(end) for end in (map.start, map.stop))
        if start is None or stop is None:
            extent = "a flow" if is_ode else "repeated"
        elif is_ode:
            extent = f"from time {start} to {stop}"
        else:
            extent = f"{stop} time{'s' * (stop != '1')}" if start == "0" else f"for the steps {start}..{stop}"
        width, parts = self.width, self.parts(map.layer_at(fresh_step(map.free)), place, frames + 1)
        self.width = width
        return Loop((place if is_own or written is None else written).excerpt(_LETTERS), extent, is_ode, tuple(parts))

    def _spelt(self, number: Node) -> str | None:
        """Its value or, if it has none yet, its name."""
        if (value := value_if_known(self.checker, number)) is not None:
            return f"{float(value):,.6g}"
        number = number.args[2] if number.op is ops.SELECT else number  # past the guard against a negative count
        if number.op is ops.SIZE:
            return str(self.checker.solver.resolve(number.attribute))
        return self.checker.inputs[number.attribute].name if number.op is ops.PARAM else None

    def _box(self, map: MapValue, written: Span | None, place: Span) -> Box:
        checker = self.checker
        signature = checker.signature(map, self.width)
        rows = maps.placeholder(checker, self.width, frozenset()).rows
        with checker.drawing_as(Drawing(None, None)):
            table = maps.moved_table(checker, map, rows, place)
        self.width = checker.solver.resolve(signature.target)
        label = self._text(map, written, place)
        return Box(label, signature.reading, self._measures(table), signature.noise, space((self.width,)))

    def _text(self, value: Value, written: Span | None, whole: Span) -> str:
        """As the user wrote it. What the prelude wrote for the call `whole`, as `id + h * v`, gets its arguments."""
        checker = self.checker
        if written is not None and checker.is_visible(written):
            return written.excerpt(_LETTERS)
        if isinstance(value, Node) and (number := number_of(value)) is not None:
            return f"{number:.3g}"
        if isinstance(value, Node) and value.op is ops.PARAM:
            return checker.inputs[value.attribute].name
        if (
            isinstance(value, Combined)
            and value.span in (whole, value.written)
            and not checker.is_visible(value.written)
        ):
            return self._filled(value, whole)
        if isinstance(value, MapValue) and (written is None or written.text.isidentifier()):
            is_given = value.span != whole and (checker.is_visible(value.span) or value.span.text.isidentifier())
            written = value.span if is_given or written is None else written
        return (written or whole).excerpt(_LETTERS).lstrip("_")

    def _filled(self, map: Combined, whole: Span) -> str:
        text, done, pieces = map.written.source.text, map.written.start, []
        for value, span in map.operands:
            if not span.lies_in(map.written) or span.start < done:  # the terms of a range, which share one place
                return map.written.excerpt(_LETTERS)
            own, between = self._text(value, span, whole), text[done : span.start]
            is_product = "*" in between or "/" in between + text[span.end : map.written.end][:2]
            is_loose = is_product and not _is_call(own)
            pieces += [between, f"({own})" if is_loose else own]
            done = span.end
        return " ".join("".join([*pieces, text[done : map.written.end]]).split())

    def _measures(self, table: Node) -> tuple[str, ...]:
        nodes = ordered([table], lambda node: () if node in self.names else node.args)
        named = [node for node in nodes if node in self.names]
        known = {carrier_of(table), *map(carrier_of, named)}
        others = any(node.op is ops.INTEGRAL and carrier_of(node) not in known for node in nodes)
        return (*[self.names[node] for node in named], *["a fixed measure"] * others)


def _is_call(text: str) -> bool:
    """Whether there is no operator outside brackets."""
    while (bare := re.sub(r"\([^()]*\)|\[[^\[\]]*\]", "", text)) != text:
        text = bare
    return re.fullmatch(r"[\w.]*", text) is not None


def _folded(parts: Sequence[Part], room: int) -> tuple[Part, ...]:
    """At most `room` boxes: the middle of a long chain becomes one, and its loops share what is left."""
    if len(parts) > room:
        first = room // 2
        last = len(parts) - (room - 1 - first)
        boxes = list(boxes_in(parts[first:last]))
        measures = tuple(dict.fromkeys(name for box in boxes for name in box.measures))
        reading, is_noisy = max(box.reading for box in boxes), any(box.is_noisy for box in boxes)
        fold = Box(f"… {last - first:,} factors …", reading, measures, is_noisy, boxes[-1].space, last - first)
        parts = [*parts[:first], fold, *parts[last:]]
    spare, kept = room - len(parts), list(parts)
    loops = sorted((len(list(boxes_in([part]))), index) for index, part in enumerate(parts) if isinstance(part, Loop))
    for done, (wanted, index) in enumerate(loops):  # the small ones first, which leave more for the others
        loop, more = kept[index], min(wanted - 1, spare // (len(loops) - done))
        assert isinstance(loop, Loop)
        kept[index], spare = attrs.evolve(loop, parts=_folded(loop.parts, 1 + more)), spare - more
    return tuple(kept)
