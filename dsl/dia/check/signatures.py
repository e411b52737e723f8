"""The type of a map, from applying it to a state about which nothing is known."""

from __future__ import annotations

from itertools import count, islice

import attrs

from dia.check.checker import Checker
from dia.check.maps import apply, hole, not_composed, opened, placeholder, site_of
from dia.check.reads import Reading, Reads, Signature
from dia.check.solver import bare, symbols
from dia.check.statics import unnamed
from dia.check.trail import Drawing
from dia.check.values import Chain, Deferred, MapValue, MeasureValue, Rows, fresh_token
from dia.syntax import tree
from dia_runtime.errors import CheckError, Label, Span
from dia_runtime.ir import build
from dia_runtime.ir.node import Node
from dia_runtime.ir.size import Polynomial, Size, Symbol, space, substituted


def signature(checker: Checker, map: MapValue, width: Size) -> Signature:
    """Kept for each width, and once for all free widths, so that a long file is checked in linear time."""
    solver = checker.solver
    width = solver.resolve(width)
    symbol = bare(width)
    if symbol is None or not symbol.flexible:
        if (map, width) not in checker.signatures:
            found = _derived(checker, map, width)
            checker.signatures[map, width] = found
        return _resolved(checker, checker.signatures[map, width])
    if (map, None) not in checker.signatures:
        scheme = _scheme(checker, map)
        checker.signatures[map, None] = scheme
    general, own = checker.signatures[map, None]
    renamed = {old: width if old == bare(general.source) else solver.fresh(old.name) for old in own}
    source, target = (substituted(size, renamed.get) for size in (general.source, general.target))
    solver.unify(width, source, general.witnesses)
    if isinstance(solver.resolve(width), int):  # what was let pass while the size was free can now be decided
        return attrs.evolve(signature(checker, map, width), witnesses=general.witnesses)
    return _resolved(checker, attrs.evolve(general, source=source, target=target))


def _scheme(checker: Checker, map: MapValue) -> tuple[Signature, set[Symbol]]:
    """The signature for a free width, and the symbols in it that each use has anew."""
    solver, before = checker.solver, checker.solver.serial
    # Definitions that build on each other find each other's results only if they are tried on the same symbol.
    width = (None if map.free else checker.spare_width) or solver.fresh("d")
    if not map.free:
        checker.spare_width = None
    solved = len(solver.solved)
    general = _resolved(checker, _derived(checker, map, width))
    if (
        not map.free
        and all(symbol.serial > before for symbol in islice(reversed(solver.solved), len(solver.solved) - solved))
        and general.source == width
    ):
        checker.spare_width = width
    used = symbols(general.source) | symbols(general.target)
    own = {symbol for symbol in used if symbol.flexible and (symbol.serial > before or symbol == width.symbol)}
    return attrs.evolve(general, witnesses=solver.witnesses.get(width.symbol, ()) if width.symbol else ()), own


def _resolved(checker: Checker, found: Signature) -> Signature:
    source, target = checker.solver.resolve(found.source), checker.solver.resolve(found.target)
    return (
        found if (source, target) == (found.source, found.target) else attrs.evolve(found, source=source, target=target)
    )


def _derived(checker: Checker, map: MapValue, width: Size) -> Signature:
    with checker.at(site_of(checker, map, None)):
        checker.spend(map.span)
        if isinstance(map, Deferred):
            inner, target = opened(checker, map, width)
            found = signature(checker, inner, width)
            return found if target is None else attrs.evolve(found, target=target)
        return _of_chain(checker, map, width) if isinstance(map, Chain) else _probed(checker, map, width)


def _of_chain(checker: Checker, chain: Chain, width: Size) -> Signature:
    whole, before, site = Signature(width, width, Reading.NOTHING, True, False, frozenset()), None, checker.site
    for factor, span in chain.factors:
        checker.site = span if checker.is_visible(span) else site
        try:
            part = signature(checker, factor, whole.target)
        except CheckError as error:
            raise not_composed(checker, (factor, span), before, whole.target, error) from None
        check_one_space(checker, part, span, "composed")
        whole, before = whole.then(part), (factor, span)
    return whole


def check_one_space(checker: Checker, found: Signature, span: Span, use: str) -> None:
    if found.context is not None:
        raise checker.error(
            f"this map can't be {use}: its context lives in another space than its query",
            Label(span, f"takes a context in {space((found.context,))} and a query in {space((found.source,))}"),
            hints=["give it a measure of its own: cross(f, ν), or f(ν, x)"],
        )


def _probed(checker: Checker, map: MapValue, width: Size) -> Signature:
    try:
        with checker.tentatively():
            return _on(checker, map, placeholder(checker, width, map.free), None)[0]
    except CheckError as error:
        context, point = checker.solver.fresh("c"), hole("query", map.free, (width,))
        try:
            with checker.tentatively():
                found, result = _on(checker, map, placeholder(checker, context, map.free), point)
        except CheckError:
            raise error from None
        with checker.tentatively(keep=False):
            if checker.solver.unify(context, width):  # then two spaces were not the cause
                raise error from None
        return attrs.evolve(found, source=width, point=point in result.free, context=checker.solver.resolve(context))


def _on(checker: Checker, map: MapValue, measure: MeasureValue, point: Node | None) -> tuple[Signature, Node]:
    """Applies the map to a token of the measure, or to a point in its position."""
    table, carrier = measure.rows.read(), measure.rows.carrier
    token = fresh_token(carrier, map.free)
    with checker.drawing_as(Drawing(token, None)):
        result = apply(checker, map, measure, point or build.at(table, token), build.position(token))
    if carrier not in checker.reads:
        checker.reads[carrier] = Reads(carrier)
    return checker.reads[carrier].signature(result, token, table.shape[0], result.shape[0]), result


def check_annotation(
    checker: Checker, map: MapValue, type: tree.MapType, source: Size, target: Size, span: Span
) -> None:
    """`span` is where the map stands, and `source` and `target` are the annotation's sizes."""
    solver = checker.solver
    promise = [Label(type.span, "is promised here")] if checker.is_visible(type.span) else []
    try:
        found = checker.signature(map, source)
    except CheckError as error:
        try:
            with checker.tentatively(keep=False):
                found = checker.signature(map, solver.fresh("d"))
                if solver.unify(found.source, source):
                    raise error
        except CheckError:
            raise error from None
        label = Label(span, f"takes {space((found.source,))}")
        raise checker.error(f"this map doesn't take {space((solver.resolve(source),))}", label, *promise) from None
    if not solver.unify(found.target, target):
        label = Label(span, f"gives {space((found.target,))}")
        raise checker.error(f"this map doesn't give {space((solver.resolve(target),))}", label, *promise)
    allowed = Reading.NOTHING if type.arrow == "->" else Reading.CAUSAL if type.causal else Reading.EVERYTHING
    if found.reading > allowed:
        with checker.at(checker.visible(span)):
            place = _culprit(checker, map, found, allowed) or checker.visible(span)
        if allowed is Reading.NOTHING:
            message, hint = f"{place.excerpt(40)} reads the context", "-> is for maps that ignore the context; write ~>"
        else:
            message = f"{place.excerpt(40)} may see tokens later than the query, so this map is not causal"
            hint = "wrap each layer that reads the context in causal(…), and apply it at the query's own position"
        raise checker.error(message, Label(place, "reads the whole context" if allowed else ""), *promise, hints=[hint])


def _culprit(checker: Checker, map: MapValue, found: Signature, allowed: Reading) -> Span | None:
    if found.context is not None:
        return None
    # A measure of its own, so that each integral is made again, and says where.
    measure = MeasureValue(Rows.of(placeholder(checker, found.source, map.free).rows.read()))
    checker.places.clear()
    checker.results.clear()
    _, result = _on(checker, map, measure, None)
    integral = checker.reads[measure.rows.carrier].culprit(result, allowed)
    return None if integral is None else checker.places.get(integral)


def printed(checker: Checker, found: Signature) -> str:
    sizes = (found.source, found.target)
    ordered = [symbol for size in sizes for symbol in sorted(symbols(size), key=lambda symbol: symbol.serial)]
    taken = {symbol.name for symbol in ordered if not unnamed(symbol)}
    letters = (name for k in count() if (name := "defghk"[k] if k < 6 else f"d{k}") not in taken)
    free = [symbol for symbol in dict.fromkeys(ordered) if unnamed(symbol)]
    names = {symbol: Polynomial.of(Symbol(next(letters), symbol.serial)) for symbol in free}
    source, target = (space((substituted(size, names.get),)) for size in sizes)
    text = f"{source} {'~>' if found.reading else '->'} {target}"
    extras = ["position"] * (found.position and found.reading is not Reading.CAUSAL)
    extras += [
        given.name for key, given in checker.inputs.items() if given.keyword == "memory" and key in found.memories
    ]
    extras += ["noise"] * found.noise
    return "causal " * (found.reading is Reading.CAUSAL) + text + (" with " + ", ".join(extras) if extras else "")
