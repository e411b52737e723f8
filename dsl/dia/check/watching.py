"""Puts a tap on each application of a watched definition. Its mark says which call it is, and in what order it runs."""

from __future__ import annotations

from functools import partial, reduce
from typing import NamedTuple

import attrs

from dia.check.addresses import Address
from dia.check.checker import Checker
from dia.check.kinds import as_map, is_array
from dia.check.maps import apply, own_position
from dia.check.names import number_in
from dia.check.patterns import amended, parameters_of
from dia.check.values import Formula, MapValue, MeasureValue, Operand, Scope, Value, free_in, takes_one
from dia.syntax import tree
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.block import is_pairwise
from dia_runtime.ir.node import ABSENT, CONTEXT, Integral, Node, Reduction, carrier_of, make, tokens
from dia_runtime.ir.walk import ordered


@attrs.frozen(cache_hash=True)
class Mark:
    """`numbered` are the parameters whose arguments are numbers, and `means` counts the map's pairwise means.

    `order` has a rank for each link of the address, or None for a loop's step.
    """

    name: str
    lists: tuple[tuple[tree.Parameter, ...], ...]
    numbered: tuple[str, ...]
    order: tuple[int | None, ...]
    means: int

    def label(self, numbers: dict[str, float]) -> str:
        """The call, as in `head(5, 5)`. It leaves out the last arguments, if they are the defaults."""
        text = self.name
        for parameters in map(list, self.lists):
            while parameters and (default := (last := parameters[-1]).default):
                if number_in(default) not in (None, numbers.get(last.name.name)):
                    break
                parameters.pop()
            names = [parameter.name.name for parameter in parameters]
            text += f"({', '.join(f'{numbers[name]:.12g}' if name in numbers else name for name in names)})"
        return text


class Tapped(NamedTuple):
    """The first arguments of a watched tap. If the map has one pairwise mean, that follows.

    `numbers` are whether its branch is taken, the `numbered` arguments, and the steps of the loops around it.
    """

    carrier: Node
    output: Node
    input: Node
    position: Node
    numbers: Node

    @staticmethod
    def of(tap: Node) -> Tapped:
        return Tapped._make(tap.args[: len(Tapped._fields)])


def watched(checker: Checker, name: tree.Name, value: Value) -> Value:
    """The value of a definition, with taps if it is watched."""
    if name.name not in checker.watched:
        return value
    lists = tuple(map(tuple, parameters_of(value)))
    return amended(value, partial(_tapped, checker, name, lists))


def _tapped(
    checker: Checker, name: tree.Name, lists: tuple[tuple[tree.Parameter, ...], ...], scope: Scope, value: Value
) -> Value:
    arguments = {each.name.name: scope[each.name.name] for parameters in lists for each in parameters}
    arrays = {key: node for key, node in arguments.items() if isinstance(node, Node) and is_array(node)}
    call = _Call(checker, name, lists, {key: x for key, x in arrays.items() if not x.shape and not tokens(x)})
    if isinstance(value, Node) and is_array(value):
        point = next((node for node in arrays.values() if tokens(node)), None)
        return value if point is None else call.tap(None, point, own_position(point, None), value)
    if not (isinstance(value, MapValue) or takes_one(value)):
        return value
    map = as_map(checker, Operand(value, name.span), name.name)

    def value_at(measure: MeasureValue, point: Node, position: Node) -> Node:
        return call.tap(measure, point, own_position(point, position), apply(checker, map, measure, point, position))

    return Formula(map.span, map.free | free_in(call.numbers.values()), value_at)


@attrs.frozen
class _Call:
    checker: Checker
    name: tree.Name
    lists: tuple[tuple[tree.Parameter, ...], ...]
    numbers: dict[str, Node]

    def tap(self, measure: MeasureValue | None, point: Node, position: Node | None, result: Node) -> Node:
        address = self.checker.address
        if address is None or position is None:  # it is only tried, or isn't applied to a token
            return result
        steps = [step for step, *_ in address.ranges]
        taken = reduce(partial(build.apply, ops.AND), address.conditions, build.truth(True))
        flag = build.apply(ops.SELECT, taken, build.constant(1), build.constant(0))
        numbers = build.apply(ops.ARRAY, flag, *self.numbers.values(), *steps)
        free = result.free | point.free | position.free | numbers.free
        varied = {variable for variable in free if variable.op is ops.TOKEN}
        if not varied or any(map(_is_differentiated, free)):
            return result
        if len(varied) > 1:
            message = f"{self.name.name} is applied to pairs of tokens, so it can't be watched"
            hints = ["a record has a row for each token; that of the map around it has the pairs' .shares"]
            raise self.checker.error(message, self.name.span, hints=hints)
        (token,) = varied
        means = _means(result, point, measure)
        mark = Mark(self.name.name, self.lists, tuple(self.numbers), self._order(address), len(means))
        mean = [_unreduced(means[0], token)] if len(means) == 1 else []
        return make(ops.TAP, (*Tapped(carrier_of(token), result, point, position, numbers), *mean), result.shape, mark)

    def _order(self, address: Address) -> tuple[int | None, ...]:
        ranks, path = self.checker.ranks, address.path
        return tuple(
            None if _is_step(link) else ranks.setdefault(path[: k + 1], len(ranks)) for k, link in enumerate(path)
        )


def _is_step(link: object) -> bool:
    return isinstance(link, Node) and link.op is ops.STEP


def _is_differentiated(variable: Node) -> bool:
    """Whether it stands for the argument of a derivative, or for a context that isn't the run's."""
    return variable.op is ops.HOLE or (variable.op is ops.CONTEXT and variable is not CONTEXT)


def _means(result: Node, point: Node, measure: MeasureValue | None) -> list[Node]:
    """The pairwise means between a map's arguments and its result. One that a loop repeats counts twice."""
    given = {point, measure and measure.rows.table}

    def below(node: Node) -> tuple[Node, ...]:
        if node in given or not node.free:
            return ()
        return node.args[1:2] if node.op is ops.TAP else node.args

    inside = [node for node in ordered([result], below) if below(node)]
    looped = set(ordered([node for node in inside if node.op in (ops.LOOP, ops.ODE)], below))
    means = [node for node in inside if is_pairwise(node) and node.attribute is Reduction.MEAN]
    return means + [node for node in means if node in looped or not tokens(node) <= tokens(result)]


def _unreduced(mean: Node, query: Node) -> Node:
    """The mean with a body that no pass can take apart or merge, so that its clauses are lowered as the mean's are."""
    parts = Integral.of(mean)
    body = make(ops.TAP, (carrier_of(query), mean, build.position(query), build.position(parts.token)), (1, 1))
    otherwise = ABSENT if parts.otherwise is ABSENT else build.constant(0)
    return build.integral(Reduction.MEAN, *parts._replace(body=body, otherwise=otherwise))
