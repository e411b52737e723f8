"""The ways into the checker: a module's check, a term's type, and its graph once every size is known."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TypeVar

import attrs

from dia.check import draws, maps
from dia.check.addresses import Address, Application
from dia.check.checker import Input, Use
from dia.check.definitions import Definition, definitions
from dia.check.kinds import as_map
from dia.check.limits import MAX_FRAMES
from dia.check.names import bare_sizes
from dia.check.reads import Signature
from dia.check.recipes import File, Given, Module, Term
from dia.check.signatures import check_one_space, printed
from dia.check.solver import symbols
from dia.check.statements import Elaborator, too_deep
from dia.check.trail import Draw, Drawing
from dia.check.values import Chain, Deferred, Iterated, MapValue
from dia.syntax import tree
from dia_runtime.errors import CheckError, DiaError, InputError, Label, Span, with_hints
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Node
from dia_runtime.ir.pipeline import Stage
from dia_runtime.ir.size import Size, Symbol, space
from dia_runtime.ir.walk import ordered
from dia_runtime.state import Measure

_Result = TypeVar("_Result")
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


@contextmanager
def checking() -> Iterator[None]:
    """All evaluation happens inside this: it makes room for definitions that nest deeply."""
    with _lock:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, MAX_FRAMES))
        try:
            yield
        except RecursionError:
            raise too_deep() from None
        finally:
            sys.setrecursionlimit(limit)


def checked(module: Module, since: int = 0) -> Module:
    """The module with the dims that its values give. The units from `since` on are checked whole."""
    with checking():
        module = with_inferred(module)
        elaborator = Elaborator()
        elaborator.checked = files_of(attrs.evolve(module, units=module.units[since:]))
        elaborator.module(module)
        elaborator.check_draws(module)
    return module


def with_inferred(module: Module) -> Module:
    module = attrs.evolve(module, inferred={})
    if not any(map(_may_leave_unset, definitions(module)[0])):
        return module
    inference = Elaborator(inferring=True)
    inference.forgiving = True
    inference.module(module)
    inferred = {key[1:]: size for key, size in inference.solved_dims().items() if key[0] is module}
    return attrs.evolve(module, inferred=inferred)


def files_of(module: Module) -> set[File]:
    return {file for file, _ in module.statements()}


def _may_leave_unset(definition: Definition) -> bool:
    statement = definition.origin
    if isinstance(statement, tree.Dim):
        return any(default is None for _, default in statement.entries)
    sizes = bare_sizes([statement.type]) if isinstance(statement, tree.Param | tree.Memory) else ()
    return any(size.name not in definition.reads for size in sizes)


def with_sizes(work: Callable[[Elaborator], _Result], memory_widths: Mapping[str, int] | None = None) -> _Result:
    """Does the work once to learn the dims that its own sizes give, and, if there are any such, again with them."""
    with checking():
        inference = Elaborator(memory_widths=memory_widths, inferring=True)
        result = work(inference)
        return work(Elaborator(inference.solved_dims(), memory_widths)) if inference.unset_dims else result


@attrs.frozen(eq=False)
class Elaborated:
    """A map as the factors of its outermost chain, in running order, with the inputs that they may read.

    The graph holds for any values of the params, but for those in `size_keys`. `divisible` is false where other
    sizes may give other factors.
    """

    stages: tuple[Stage, ...]
    signature: Signature
    type: str
    inputs: Mapping[str, Input]
    values: Mapping[str, Given]
    size_keys: frozenset[str]
    divisible: bool
    applications: Mapping[Address, Application]  # empty unless they were asked for
    uses: tuple[Use, ...]


def map_of(elaborator: Elaborator, term: Term) -> MapValue:
    operand = elaborator.term(term)
    elaborator.site = operand.span
    return as_map(elaborator, operand, operand.span.excerpt())


def type_of(term: Term) -> str:
    with checking():
        return type_in(Elaborator(), term)


def type_in(elaborator: Elaborator, term: Term) -> str:
    return printed(elaborator, elaborator.signature(map_of(elaborator, term), elaborator.solver.fresh("d")))


def symbolic(term: Term, addressed: bool = False) -> Elaborated:
    """The map before it has an input, with sizes that may be symbols."""
    with checking():
        elaborator = Elaborator()
        map, width = map_of(elaborator, term), elaborator.solver.fresh("d")
        return elaborated(elaborator, map, width, term.expression.span, addressed)


def concrete(
    term: Term, width: int, memory_widths: Mapping[str, int], watched: frozenset[str] = frozenset()
) -> Elaborated:
    """The map on R^width, ready to run but for its memories, with taps on the `watched` names."""

    def work(elaborator: Elaborator) -> tuple[Elaborator, Elaborated]:
        elaborator.watched, elaborator.address = watched, Address() if watched else None
        map = map_of(elaborator, term)
        try:
            return elaborator, elaborated(elaborator, map, width, term.expression.span)
        except CheckError as error:
            raise on_input(elaborator, map, width, error) from None

    elaborator, result = with_sizes(work, memory_widths)
    check_complete(elaborator, [root for stage in result.stages for root in (stage.result, stage.pace) if root])
    return result


def on_input(elaborator: Elaborator, map: MapValue, width: int, error: CheckError) -> DiaError:
    try:
        source = elaborator.signature(map, elaborator.solver.fresh("d")).source
    except CheckError:
        return error
    if not elaborator.solver.unify(source, width):
        return InputError(f"the map takes points in {space((source,))}, but the context is in R^{width}")
    return with_hints(error, f"the context is in R^{width}")


def elaborated(elaborator: Elaborator, map: MapValue, width: Size, span: Span, addressed: bool = False) -> Elaborated:
    signature = elaborator.signature(map, width)
    addressed = addressed or signature.noise or elaborator.address is not None
    span = map.span if elaborator.is_visible(map.span) else span
    check_one_space(elaborator, signature, span, "run")
    stages: list[Stage] = []
    waiting: list[tuple[MapValue, Span | None, str, Address | None, Node | None]] = [
        (map, None, "", Address() if addressed else None, None)
    ]
    width = signature.source
    while waiting:
        factor, place, part, address, pace = waiting.pop()
        pace = pace or factor.pace
        if isinstance(factor, Deferred):
            waiting.append((maps.opened(elaborator, factor, width)[0], place, part, address, pace))
            continue
        place = place or (factor.span if elaborator.is_visible(factor.span) else span)
        if isinstance(factor, Chain):
            for inner, written, below in maps.factors_of(factor, address):
                where = (written, "") if elaborator.is_visible(written) else (place, written.excerpt())
                waiting.append((inner, *where, below, pace))
            continue
        rows = maps.placeholder(elaborator, width, frozenset()).rows
        with elaborator.addressed(address), elaborator.drawing_as(Drawing(None, None)):
            table = maps.moved_table(elaborator, factor, rows, place)
        label = f"{part} in {place.excerpt()}" if part else place.excerpt()
        stages.append(
            Stage(rows.read(), table, label, place, (len(stages), len(stages) + 1), pace, _layer_label(factor, label))
        )
        width = elaborator.solver.resolve(table.shape[0])
    return Elaborated(
        tuple(stages),
        signature,
        printed(elaborator, signature),
        elaborator.inputs,
        elaborator.values,
        frozenset(elaborator.size_keys),
        not elaborator.forked,
        elaborator.applications,
        tuple(elaborator.uses),
    )


def _layer_label(factor: MapValue, label: str) -> tuple[str, ...]:
    """For a `stack`, the text of a layer, cut where its number stands."""
    if not isinstance(factor, Iterated) or factor.op is not ops.LOOP or factor.written is None:
        return ()
    body, loop = factor.written.body, factor.written.loop
    assert isinstance(loop, tree.OverRange)
    nodes = list(tree.nodes(body))
    keywords = {node.name for node in nodes if isinstance(node, tree.Argument)}
    names = [x.span for x in nodes if isinstance(x, tree.Name) and x.name == loop.variable.name and x not in keywords]
    if not names or body.span.excerpt() != body.span.text:
        return "layer ", f" of {label}"
    ends = [body.span.start, *[end for name in names for end in (name.start, name.end)], body.span.end]
    return tuple(body.span.source.text[start:end] for start, end in zip(ends[::2], ends[1::2], strict=True))


def _symbols_in(nodes: Iterable[Node]) -> set[Symbol]:
    sizes = {size for node in nodes for size in (*node.shape, *[node.attribute] * (node.op is ops.SIZE))}
    return set[Symbol]().union(*map(symbols, sizes))


def uncounted_in(elaborator: Elaborator, roots: Iterable[Node]) -> list[tuple[Node, Span]]:
    """The lists whose length the graph needs and only a run can tell, each by its `count` integral."""
    unknown = _symbols_in(ordered(roots)) if elaborator.uncounted else set()
    return [waiting for size, waiting in elaborator.uncounted.items() if symbols(size) & unknown]


def check_complete(elaborator: Elaborator, roots: Iterable[Node]) -> None:
    """Names the params and dims that the graph needs, and that have no value. Any graph passes here before it runs."""
    elaborator.check_draws()
    nodes = ordered(roots)
    params = {node.attribute for node in nodes if node.op is ops.PARAM and not node.args}.difference(elaborator.values)
    unknown = _symbols_in(nodes)
    if not (params or unknown or elaborator.guessed):
        return
    if not params and (waiting := uncounted_in(elaborator, nodes)):
        raise CheckError(
            "only a run can tell how many rows this array has",
            [Label(waiting[0][1])],
            [
                "here it must list a whole measure whose weights are given; for some of its tokens, use an integral",
                "or keep every row, and choose in the body: [if … then y else 0 for y in μ]",
            ],
        )
    dims = {key[2]: symbol for key, symbol in elaborator.unset_dims.items()}
    unset = [key for key, given in elaborator.inputs.items() if given.node.op is ops.PARAM and not given.node.args]
    unset = [key for key in unset if key not in elaborator.values]
    named = {symbol.name for symbol in unknown}
    missing = [key for key in unset if key in params or key in named] or [name for name in dims if name in named]
    missing = missing or [*dims, *unset]
    if not missing:
        raise CheckError(
            f"nothing decides the size {', '.join(sorted(named))}", hints=["annotate the map with its spaces"]
        )
    labels = [Label(elaborator.inputs[key].span) for key in missing[:5] if key in elaborator.inputs]
    names = [elaborator.inputs[key].name if key in elaborator.inputs else key for key in missing]
    raise InputError(
        f"{', '.join(names)} {'has' if len(names) == 1 else 'have'} no value",
        labels,
        [f"give one with --set {names[0]}=…, with --params FILE, or in Python with bind({names[0]}=…)"],
    )


def draws_of(terms: Sequence[Term]) -> list[Draw]:
    """The draws without a seed that the terms make themselves, once they are known not to share their numbers.

    The terms are the parts of one run, in which μ is a context. Other errors wait until each term is used.
    """
    texts = [term.source.text for term in terms]
    texts += [file.source.text for term in terms if term.module for file in files_of(term.module)]
    if not any(name in text for text in texts for name in draws.NAMES):
        return []
    with checking():
        elaborator = Elaborator(inferring=True)
        for term in terms:
            with suppress(DiaError):
                context = maps.placeholder(elaborator, elaborator.solver.fresh("d"), frozenset())
                scope = {"mu": context, "μ": context, **(elaborator.module(term.module) if term.module else {})}
                if isinstance(value := elaborator.term_among(term, scope).value, MapValue):
                    elaborator.signature(value, elaborator.solver.fresh("d"))
        elaborator.check_draws()
    return [draw for draw in elaborator.draws if any(draw.trail[0] is term.expression for term in terms)]


def measures_read(
    inputs: Mapping[str, Input], values: Mapping[str, Given], roots: Iterable[Node]
) -> dict[str, Measure]:
    """The measures from outside whose points the roots read."""
    measures = {key: value for key, value in values.items() if isinstance(value, Measure)}
    nodes = set(ordered(roots)) if measures else set()
    return {key: measure for key, measure in measures.items() if inputs[key].node in nodes}


def check_memories(inputs: Mapping[str, Input], given: Iterable[str], roots: Iterable[Node]) -> None:
    """`given` are the keys that have a measure, from the model or from the state."""
    needed = {node.attribute for node in ordered(roots) if node.op is ops.MEMORY and not node.args}.difference(given)
    for key, input in inputs.items():
        if key in needed:
            hint = f'give it with --memory {key}=FILE, or in Python with memory={{"{key}": points}}'
            raise InputError(f"the memory {key} has no measure", [Label(input.span)], [hint])
