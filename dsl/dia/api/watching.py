"""`f.watch`: a run with a tap on each watched definition, and the records that it leaves."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from dia.api.arguments import expect, within_memory
from dia.api.compiled import Compilable, compiled_for
from dia.api.contexts import lifted
from dia.api.records import Record
from dia.check import elaborate
from dia.check.definitions import definitions
from dia.check.kinds import as_number
from dia.check.names import number_in, suggestion
from dia.check.patterns import Pattern, free_name
from dia.check.recipes import Term, prelude
from dia.check.statements import Elaborator
from dia.check.statics import value_if_known
from dia.check.watching import Mark, Tapped
from dia.syntax import tree
from dia.syntax.parser import source_of
from dia_runtime.arrays import Floats
from dia_runtime.errors import InputError
from dia_runtime.ir import operations as ops
from dia_runtime.ir.array_forms import Array
from dia_runtime.ir.block import block_of
from dia_runtime.ir.node import CONTEXT, Node, carrier_of
from dia_runtime.ir.walk import ordered
from dia_runtime.run.shares import shares
from dia_runtime.state import State
from dia_runtime.values import Scope, converted, deepened

Records: TypeAlias = dict[str, list[Record]]
_Test: TypeAlias = Callable[[dict[str, float]], bool]


def patterns_of(texts: Sequence[object]) -> dict[str, Pattern]:
    if not texts:
        raise InputError("watch needs a pattern", hints=['as in: f.watch(context, "head(5, 5)", "feedforward")'])
    for text in texts:
        expect(text, str, "a pattern", "text")
    return {str(text): Pattern.of(source_of(str(text), "<pattern>")) for text in texts}


def records_of(map: Compilable, states: Sequence[State], patterns: dict[str, Pattern], is_list: bool) -> list[Records]:
    """For each state, and in it for each pattern. The map has taps on the patterns' names."""
    tests = _tests(map, states[0], patterns)
    heard: dict[int, _Listener] = {}

    def listen(members: Sequence[int]) -> _Listener:
        heard.update(dict.fromkeys(members, listener := _Listener(tests, {k: states[k] for k in members})))
        return listener

    if is_list:
        lifted(map, states, listen)
    else:
        map._lift(states[0], None, listener=listen([0]))
    results = [heard[k].records(k) for k in range(len(states))]
    for text, pattern in patterns.items():
        if not any(text in records for records in results):
            labels = list(heard[0].labels.get(pattern.name, ()))
            shown = labels if len(labels) < 5 else [*labels[:2], "…", labels[-1]]
            raise pattern.matches_nothing(f"this run applies {', '.join(shown) or f'no {pattern.name}'}")
    return [{text: records.get(text, []) for text in patterns} for records in results]


def _tests(map: Compilable, state: State, patterns: dict[str, Pattern]) -> Callable[[Mark], dict[str, _Test]]:
    """For a mark, the patterns of its name, each with the test of a call's numbers."""
    nodes = ordered(stage.result for stage in compiled_for(map, state).program.pipeline.stages)
    for node in nodes:
        for inner in block_of(node).inner if node.op is ops.ODE else ():
            if inner.op is ops.TAP:
                hints = ["its solver applies the velocity at depths of its own choice; watch a flow(v, h, k) instead"]
                raise InputError(f"{inner.attribute.mark.name} can't be watched inside an ode", hints=hints)
    marks = {(mark.name, mark.lists): mark for node in nodes if node.op is ops.TAP for mark in [node.attribute.mark]}
    known = definitions(map._term.module)[1] if map._term.module else {}
    tests: dict[Hashable, dict[str, _Test]] = {key: {} for key in marks}
    for text, pattern in patterns.items():
        own = [mark for mark in marks.values() if mark.name == pattern.name]
        if not own and (pattern.name in known or pattern.name in prelude()):
            raise pattern.matches_nothing(f"this map never applies {pattern.name} to a token")
        if not own:
            hints = suggestion(pattern.name, [*known, *prelude()])
            raise pattern.matches_nothing(*hints or [f"nothing defines {pattern.name} with map or let"])
        for mark in own:
            tests[mark.name, mark.lists][text] = _test(map._term, pattern, mark, set(known))
    return lambda mark: tests.get((mark.name, mark.lists), {})


def _test(term: Term, pattern: Pattern, mark: Mark, known: set[str]) -> _Test:
    wanted: dict[str, float] = {}
    alike: dict[str, list[str]] = {}
    for parameter, argument in pattern.arguments(mark.lists).items():
        if (name := free_name(argument, parameter, known)) is None:
            wanted[parameter] = _number(term, pattern, argument)
        elif name != "_":
            alike.setdefault(name, []).append(parameter)

    def test(numbers: dict[str, float]) -> bool:
        are_alike = all(len({numbers.get(name, name) for name in names}) == 1 for names in alike.values())
        return are_alike and all(numbers.get(name) == value for name, value in wanted.items())

    return test


def _number(term: Term, pattern: Pattern, argument: tree.Expression) -> float:
    if (literal := number_in(argument)) is not None:
        return literal
    with elaborate.checking():
        elaborator = Elaborator()
        operand = elaborator.term(Term(source_of(argument.span.text, "<pattern>"), term.module))
        value = value_if_known(elaborator, as_number(elaborator, operand, "an argument in a pattern"))
    if value is None:
        raise pattern.error(f"{argument.span.excerpt()} has no value yet")
    return float(value)


class _Listener:
    """Keeps what the taps of one run give, if a pattern wants it. A tap may be asked twice: the last time counts."""

    def __init__(self, tests: Callable[[Mark], dict[str, _Test]], states: dict[int, State]) -> None:
        self.tests, self.states, self.members = tests, states, {k: place for place, k in enumerate(states)}
        self.heard: dict[tuple[Node, bytes], Scope] = {}
        self.labels: dict[str, dict[str, None]] = {}

    def __call__(self, tap: Node, scope: Scope) -> Array:
        parts, mark = Tapped.of(tap), tap.attribute.mark
        numbers = scope[parts.numbers]
        for row in {tuple(row) for row in numbers.tolist() if row[0] == 1}:
            arguments = dict(zip(mark.numbered, row[1:], strict=False))
            if any(test(arguments) for test in self.tests(mark).values()):
                self.heard[tap, numbers.tobytes()] = {node: scope[node] for node in tap.args}
            self.labels.setdefault(mark.name, {})[mark.label(arguments)] = None
        return deepened(scope[parts.output], parts.output, tap.depth)

    def records(self, number: int) -> Records:
        state, member = self.states[number], self.members[number]
        found: dict[str, dict[tuple[float, ...], list[Record]]] = {}
        for (tap, _), batch in self.heard.items():
            values = {node: _of_member(value, member) for node, value in batch.items()}
            mark, (is_taken, *numbers) = tap.attribute.mark, values[Tapped.of(tap).numbers][0].tolist()
            arguments, steps = dict(zip(mark.numbered, numbers, strict=False)), iter(numbers[len(mark.numbered) :])
            texts = [text for text, test in self.tests(mark).items() if is_taken == 1 and test(arguments)]
            if texts:
                record = _record(mark.label(arguments), tap, values, state)
                order = tuple(next(steps) if rank is None else rank for rank in mark.order)
                for text in texts:
                    # One application may be computed twice: for the queries, and where it moves their context.
                    same = found.setdefault(text, {}).setdefault(order, [])
                    same += [record] * (not any(_repeats(record, other) for other in same))
        return {text: [each for order in sorted(records) for each in records[order]] for text, records in found.items()}


def _of_member(value: Any, member: int) -> Any:
    return value if value is None else converted(value, lambda x: x[member : member + 1] if len(x) > 1 else x)


def _repeats(record: Record, other: Record) -> bool:
    is_alike = record.label == other.label and record.input.shape == other.input.shape
    close = 1e3 * np.finfo(record.input.dtype).eps * np.abs(record.input).max()
    return is_alike and np.allclose(record.input, other.input, rtol=0, atol=close, equal_nan=True)


def _record(label: str, tap: Node, values: Scope, state: State) -> Record:
    parts, (mark, mean) = Tapped.of(tap), tap.attribute
    dtype, padded = state.context.points.dtype, values[parts.carrier].rows

    def count(carrier: Node) -> int | None:
        """Of its tokens, without those that pad it in a batch."""
        measure = state.context if carrier is CONTEXT else state.memory.get(carrier.attribute)
        return None if measure is None else len(measure.points)

    def rows(node: Node, dtype: Any) -> Floats:
        value = values[node].reshape(-1, *node.shape)
        return np.asarray(np.broadcast_to(value, (padded, *value.shape[1:]))[: count(parts.carrier)], dtype)

    def computed(mean: Node, captures: Scope) -> Floats:
        with within_memory():
            return shares(mean, captures, padded, dtype)[: count(parts.carrier), : count(carrier_of(mean))]

    lazy = mean and functools.partial(computed, mean, values)
    positions = rows(parts.position, np.float64)
    return Record(label, positions, rows(parts.input, dtype), rows(parts.output, dtype), lazy or mark.means)
