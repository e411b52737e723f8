"""Applying maps and moving measures: the meaning of ◇, `push`, `causal` and `cross`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import attrs

from dia.check.addresses import Address, Application, Site
from dia.check.checker import Checker
from dia.check.kinds import as_map, as_point
from dia.check.limits import MAX_FACTORS
from dia.check.reads import Reading, Signature
from dia.check.trail import Drawing, Repeated
from dia.check.values import (
    Chain,
    Combined,
    Deferred,
    Formula,
    MapValue,
    MeasureValue,
    Operand,
    Rows,
    Value,
    Variables,
    free_in,
    fresh_token,
    is_map,
    tokens_in,
)
from dia_runtime.errors import CheckError, Label, Span
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import ABSENT, Kind, Node, make
from dia_runtime.ir.size import Size, space

Factor = tuple[MapValue, Span]


def apply(
    checker: Checker, map: MapValue, measure: MeasureValue, point: Node, position: Node, span: Span | None = None
) -> Node:
    """f(μ, x, s). `span` is where f is named, for a map that has no place of its own in the user's source."""
    key = (map, measure, point, position, checker.whereabouts)
    result: Node | None = checker.results.get(key)
    if result is not None:
        return result
    site, trail = checker.site, checker.trail
    checker.site, checker.trail = site_of(checker, map, span), (*trail, Repeated.MAP)
    checker.applying += 1
    try:
        checker.spend(map.span)
        if isinstance(map, Formula):
            result = map.value_at(measure, point, position)
        elif isinstance(map, Deferred):
            result = apply(checker, opened(checker, map, point.shape[0])[0], measure, point, position)
        else:
            assert isinstance(map, Chain)
            result = _through(checker, map, measure, point, position)
    finally:
        checker.site, checker.trail = site, trail
        checker.applying -= 1
    checker.results[key] = result
    if checker.address is not None:
        checker.applications[checker.address] = Application(measure, point, position, result)
    return result


def site_of(checker: Checker, map: MapValue, span: Span | None) -> Span | None:
    return map.span if checker.is_visible(map.span) else span if span and checker.is_visible(span) else checker.site


def opened(checker: Checker, map: Deferred, width: Size) -> tuple[MapValue, Size | None]:
    key = (map, checker.solver.resolve(width))
    result: tuple[MapValue, Size | None] | None = checker.results.get(key)
    if result is None:
        with checker.at(site_of(checker, map, None)), checker.drawing_as(Drawing()):  # every use shares the result
            result = map.at_width(key[1])
        checker.results[key] = result
    return result


def factors_of(chain: Chain, address: Address | None) -> list[tuple[MapValue, Span, Address | None]]:
    """With their addresses, and the first to act last, as on a stack."""
    return [(*factor, address and address / Site(factor[1], k)) for k, factor in enumerate(chain.factors)][::-1]


def _through(checker: Checker, chain: Chain, measure: MeasureValue, point: Node, position: Node) -> Node:
    waiting, before, address_before = factors_of(chain, checker.address), None, None
    while waiting:
        factor, span, address = waiting.pop()
        if isinstance(factor, Chain):
            # An error in a library's chain is shown where the user named that chain.
            inner = factors_of(factor, address)
            waiting += [(part, place if checker.is_visible(place) else span, at) for part, place, at in inner]
            continue
        if before is not None:
            with checker.addressed(address_before):
                measure = pushed(checker, before[0], measure, before[1])
        try:
            with checker.addressed(address):
                point = apply(checker, factor, measure, point, position, span)
        except CheckError as error:
            raise not_composed(checker, (factor, span), before, point.shape[0], error) from None
        before, address_before = (factor, span), address
    return point


def not_composed(checker: Checker, later: Factor, earlier: Factor | None, width: Size, error: CheckError) -> CheckError:
    """The error for a factor that failed on this width: that it takes another, if that is the cause."""
    if earlier is None:
        return error
    try:
        with checker.tentatively(keep=False):
            wanted = checker.signature(later[0], checker.solver.fresh("d"))
            if checker.solver.unify(wanted.source, width):
                return error
    except CheckError:
        return error
    gives = Label(earlier[1], f"gives {space((checker.solver.resolve(width),))}")
    takes = Label(later[1], f"takes {space((wanted.source,))}{_because(checker, wanted)}")
    return checker.error("these maps don't compose", takes, gives, hints=["in f ◇ g, g acts first"])


def _because(checker: Checker, signature: Signature) -> str:
    for node in signature.witnesses:
        if node.op is ops.PARAM and (given := checker.inputs[node.attribute]).keyword:
            return f", from {given.name} : {checker.space(node)} on line {given.span.line}"
    return ""


def composed(checker: Checker, factors: Sequence[Operand], span: Span) -> Chain:
    """The factors are as written: the last acts first."""
    maps = tuple([(as_map(checker, factor, "each side of ◇"), factor.span) for factor in reversed(factors)])
    length = sum(map.length if isinstance(map, Chain) else 1 for map, _ in maps)
    if length > MAX_FACTORS:
        raise checker.error(
            f"this composes {length:,} maps once its names are inlined, and the limit is {MAX_FACTORS:,}",
            span,
            hints=["f^k and stack(…) repeat a map without copying it"],
        )
    return Chain(checker.visible(span), free_in(map for map, _ in maps), maps, length)


def pushed(checker: Checker, map: MapValue, measure: MeasureValue, span: Span) -> MeasureValue:
    """The pushforward. A mask commutes with a map that is causal or ignores the context, and with no other."""
    rows, site, address, drawing = measure.rows, checker.site, checker.address, checker.drawing

    def work() -> Node:
        with checker.at(site), checker.addressed(address), checker.drawing_as(drawing):
            return _moved(checker, map, measure, span)

    key = (map, measure, checker.whereabouts)
    if key not in checker.results:
        moved = Rows(rows.carrier, rows.free | map.free, None, rows, work, rows.weighing)
        checker.results[key] = attrs.evolve(measure, rows=moved)
    result: MeasureValue = checker.results[key]
    return result


def _moved(checker: Checker, map: MapValue, measure: MeasureValue, span: Span) -> Node:
    before = measure.rows.read()
    try:
        table = moved_table(checker, map, measure.rows, span)
    except CheckError:
        if measure.fixed_by is None:
            raise
        table = None
    if table is None or (measure.fixed_by is not None and table is not before):
        raise moves_memory(checker, measure, span)
    if measure.masked_by is not None or table.depth:
        reading = checker.signature(map, before.shape[0]).reading
        if measure.masked_by is not None and reading is Reading.EVERYTHING:
            raise masks_the_whole(checker, measure, span)
        if table.depth and reading > Reading.NOTHING:
            raise per_query(checker, span)
    return table


def moved_table(checker: Checker, map: MapValue, rows: Rows, span: Span | None = None) -> Node:
    token = fresh_token(rows.carrier, rows.free | map.free)
    point = build.at(rows.read(), token)
    with checker.drawing_as(checker.drawing._replace(row=token)):
        return build.table(token, apply(checker, map, MeasureValue(rows), point, build.position(token), span))


def _with_cause(checker: Checker, span: Span | None, cause: Span, text: str) -> list[Label]:
    assert span is not None
    return [Label(span)] + [Label(cause, text)] * (checker.is_visible(cause) and not cause.lies_in(span))


def masks_the_whole(checker: Checker, measure: MeasureValue, span: Span) -> CheckError:
    return checker.error(
        "causal can't mask a map that reads a context after a non-causal map has moved it",
        *_with_cause(checker, measure.masked_by, span, "moves the context"),
        hints=[
            "mask each layer, which differs from masking the whole: flow(causal(v), h, k), or causal(f) ◇ causal(g)"
        ],
    )


def moves_memory(checker: Checker, measure: MeasureValue, span: Span) -> CheckError:
    return checker.error(
        "cross keeps its measure fixed, but this map moves its context before reading it",
        *_with_cause(checker, measure.fixed_by, span, "moves the context"),
        hints=[
            "put cross around the map that reads: cross(attn(…), ν) ◇ layernorm()",
            "to move a copy of ν on purpose, apply the map: f(ν, x)",
        ],
    )


def per_query(checker: Checker, span: Span) -> CheckError:
    return checker.error(
        "this needs a separate pushforward for every query",
        Label(span, "reads the context and moves it, in a way that depends on the query"),
        hints=["move the measure first, and bring the query in afterwards"],
    )


def causal(checker: Checker, map: MapValue, span: Span) -> MapValue:
    place = checker.visible(span)

    def value_at(measure: MeasureValue, point: Node, position: Node) -> Node:
        horizon = measure.horizon
        horizon = position if horizon in (ABSENT, position) else build.apply(ops.MINIMUM, horizon, position)
        return apply(checker, map, attrs.evolve(measure, horizon=horizon, masked_by=place), point, position)

    return Formula(place, map.free, value_at)


def cross(checker: Checker, map: MapValue, memory: MeasureValue, span: Span) -> MapValue:
    place = checker.visible(span)
    fixed = attrs.evolve(memory, fixed_by=place)
    return Formula(
        place, map.free | memory.free, lambda _, point, position: apply(checker, map, fixed, point, position)
    )


def lifted(
    checker: Checker,
    operands: Sequence[Operand],
    combine: Callable[[list[Operand]], Node],
    span: Span,
    free: Variables = frozenset(),
) -> Value:
    """`combine` on the operands' values. If any is a map, so is the result: all start from the same state."""
    if not any(is_map(value) for value, _ in operands):
        return combine(list(operands))
    parts = [
        Operand(as_map(checker, part, "this") if is_map(part.value) else part.value, part.span) for part in operands
    ]

    def value_at(measure: MeasureValue, point: Node, position: Node) -> Node:
        values = []
        for k, (value, place) in enumerate(parts):
            if isinstance(value, MapValue):
                with checker.addressed(checker.below(Site(place, k))):
                    value = apply(checker, value, measure, point, position, place)
            values.append(Operand(value, place))
        return as_point(checker, Operand(combine(values), span))

    return Combined(checker.visible(span), free | free_in(value for value, _ in parts), value_at, span, tuple(parts))


def placeholder(checker: Checker, width: Size, free: Variables) -> MeasureValue:
    """A context about which nothing is known, and which is none of those in `free`."""
    number = max([variable.attribute + 1 for variable in free if variable.op is ops.CONTEXT], default=0)
    key = (make(ops.CONTEXT, attribute=number, kind=Kind.CARRIER), width)
    if key not in checker.placeholders:
        checker.placeholders[key] = MeasureValue(Rows.of(build.incoming(width, key[0])))
    return checker.placeholders[key]


def own_position(point: Node, position: Node | None) -> Node | None:
    """That of the token at which something is applied. A function is given none, and neither is f in `f(x)`."""
    if position is not None and not any(variable.op is ops.HOLE for variable in position.free):
        return position
    varied = tokens_in(point.free)
    return build.position(varied[-1]) if varied else None


def hole(name: str | range, free: Variables, shape: tuple[Size, ...] = ()) -> Node:
    """A value that nobody gave, and which is none of those in `free`."""
    number = max([variable.attribute[1] + 1 for variable in free if variable.op is ops.HOLE], default=0)
    return make(ops.HOLE, (), shape, (name, number))
