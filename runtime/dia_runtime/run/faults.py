"""Says why a point came out NaN or infinite, by following it back to the operation that made it so."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import TypeAlias

import numpy as np

from dia_runtime.arrays import Floats
from dia_runtime.backends.numpy.evaluator import Evaluator
from dia_runtime.backends.numpy.integrals import counting
from dia_runtime.errors import out_of_range
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.array_forms import is_whole
from dia_runtime.ir.block import block_of, has_block, is_pairwise, needs
from dia_runtime.ir.linear_algebra import is_symmetric
from dia_runtime.ir.node import (
    ABSENT,
    CONTEXT,
    Integral,
    Joint,
    Kind,
    Loop,
    Node,
    Reduction,
    bound,
    carrier_of,
    level,
    tokens,
)
from dia_runtime.ir.traits import Function, Operation
from dia_runtime.ir.walk import ordered
from dia_runtime.ir.wasserstein import MAX_ORDER, bad_order
from dia_runtime.values import Scope, cut

BAD_CLOUD = "a cloud has a negative weight, no positive one, or a position that isn't finite"
_NO_TOKEN = "no token counts in an integral for it, and the integral has no else"

_Place: TypeAlias = tuple[int, ...]
"""A row for each token level; for a table, its own row comes last."""


def explain(evaluator: Evaluator, root: Node, scope: Scope, row: int) -> str:
    """The cause, for one row of a table (or for an array, whatever `row` is) and the first of the batch."""
    return traced(evaluator, root, scope, row)[0]


def traced(evaluator: Evaluator, root: Node, scope: Scope, row: int) -> tuple[str, int]:
    """The cause, and the row of the context that it arose in: a mean takes one token's fault to all the others."""
    rows = [row]
    return _Search(evaluator, scope, rows).cause(root, (row,)), rows[-1]


class _Search:
    def __init__(self, evaluator: Evaluator, scope: Scope, rows: list[int]) -> None:
        self.evaluator, self.rows = evaluator, rows
        self.scope = dict(scope)

    def cause(self, node: Node, place: _Place) -> str:
        found: tuple[Node, _Place] | str = node, place
        while not isinstance(found, str):
            self._compute([found[0]])
            found = self._behind(*found)
        return found

    def _compute(self, roots: Iterable[Node]) -> None:
        for node in ordered(roots, lambda node: () if node in self.scope else needs(node)):
            if node not in self.scope:
                self.scope[node] = self.evaluator.compute(node, self.scope)

    def _value(self, node: Node, place: _Place) -> Floats:
        self._compute([node])
        value = self.scope[node][0]
        for row in (*place, *[0] * node.depth)[: node.depth] + place[-1:] * (node.kind is Kind.TABLE):
            value = value[row if len(value) > 1 else 0]
        return np.asarray(value)

    def _faulty(self, nodes: Iterable[Node], place: _Place) -> Node | None:
        arrays = (node for node in nodes if node.kind in (Kind.ARRAY, Kind.TRUTH) and node is not ABSENT)
        return next((node for node in arrays if not np.isfinite(self._value(node, place)).all()), None)

    def _behind(self, node: Node, place: _Place) -> tuple[Node, _Place] | str:
        args = node.args
        if place and node.depth == 1 and set(map(carrier_of, tokens(node))) == {CONTEXT}:
            self.rows.append(place[0])
        match node.op:
            case ops.TABLE:
                return args[1], place[-1:]
            case ops.AT:
                return args[0], place[: level(args[1]) + 1]
            case ops.POINTS if len(args) > 1:
                return args[1], place
            case ops.SELECT:
                condition = self._value(args[0], place)
                if condition.shape:  # one for each entry: take that of a faulty one
                    condition = np.asarray(condition.flat[np.isfinite(self._value(node, place)).argmin()])
                return args[0 if np.isnan(condition) else 1 if condition else 2], place
            case ops.INTEGRAL:
                return self._in_integral(node, place)
            case ops.JOINT:
                return self._in_joint(node, place)
            case ops.ROWS if args[1].kind is Kind.TABLE:
                return args[1], place
            case ops.WASSERSTEIN | ops.CLUSTERS:
                return self._in_clouds(node)
            case ops.LOOP | ops.ODE:
                return self._in_loop(node, place)
            case ops.PARAM | ops.POINTS | ops.INCOMING if not args or node.op is not ops.PARAM:
                return f"an input is too large for {np.dtype(self.evaluator.dtype)}"
        operand = self._faulty(args, place)
        if operand is not None and operand.op is not ops.CONSTANT:
            return operand, place
        return _origin(
            node, [self._value(argument, place) for argument in args if argument.kind in (Kind.ARRAY, Kind.TRUTH)]
        )

    def _in_integral(self, node: Node, place: _Place) -> tuple[Node, _Place] | str:
        parts = Integral.of(node)
        place = (*place, *[0] * node.depth)[: level(parts.token)]
        self._compute(needs(node))
        if found := self._in_arguments(parts, place):
            return found
        if is_pairwise(node):
            # From here on the scope is for this one query, so what was known for all of them is forgotten.
            inner = {capture: self.scope[capture] for capture in block_of(node).captures}
            for axis, row in enumerate(place):
                inner = {capture: cut(value, capture, axis, row, row + 1) for capture, value in inner.items()}
            inner[parts.token] = inner[carrier_of(parts.token)]
            for step in block_of(node).inner:
                inner[step] = self.evaluator.compute(step, inner)
        else:
            inner = self.scope
        counts, faulty = (mask[0].reshape(-1) for mask in counting(self.evaluator.clauses(node, inner)))
        if np.isnan(inner[parts.token].weights).any():
            return BAD_CLOUD
        if node.attribute is Reduction.LIST and not faulty.any() and counts.sum() != node.shape[0]:
            return f"an array was made for {node.shape[0]} tokens of positive weight, but there are {counts.sum()}"
        if not counts.any():
            if parts.otherwise is not ABSENT:
                return parts.otherwise, place
            return _NO_TOKEN
        suspects = np.flatnonzero(faulty if faulty.any() else counts)
        local = _Search(self.evaluator, inner, self.rows)
        for token in map(int, suspects):
            if (
                faulty.any()
                and parts.weight is not ABSENT
                and (weight := local._value(parts.weight, (*place, token))) < 0
            ):
                return f"weighted gives token {token} the negative weight {weight:g}"
            clauses = [parts.horizon, parts.condition, parts.key, parts.weight, parts.score]
            part = local._faulty(clauses if faulty.any() else [parts.body], (*place, token))
            if part is not None:
                return self._through(local, node, part, (*place, token))
        return "an integral overflows"

    def _in_arguments(self, parts: Integral, place: _Place) -> tuple[Node, _Place] | str | None:
        """What is wrong with the count after `top`, or with the fraction of a quantile."""
        if faulty := self._faulty([parts.top, parts.fraction], place):
            return faulty, place
        if parts.top is not ABSENT and not (is_whole(np, top := self._value(parts.top, place)) and top > 0.5):
            return f"the count after top is {top:.12g}, which is not a whole number of at least 1"
        if parts.fraction is not ABSENT and not 0 <= (fraction := self._value(parts.fraction, place)) <= 1:
            return f"the fraction of a quantile is {fraction:.12g}, which is not from 0 to 1"
        return None

    def _in_joint(self, node: Node, place: _Place) -> tuple[Node, _Place] | str:
        """Nested integrals have the same faults, and can be followed."""
        variables, horizons, parts = Joint.of(node)
        if found := self._in_arguments(parts, place):
            return found
        for value in filter(lambda value: value is not ABSENT, (parts.key, parts.body)):
            weighing: tuple[Node, ...] = (parts.condition,) if value is parts.key else parts.weighing
            for token, horizon in zip(variables[::-1], horizons[::-1], strict=True):
                value = build.integral(Reduction.MAX, token, value, horizon, *weighing, otherwise=build.constant(0))
                weighing = ()
            if self._faulty([value], place):
                return value, place
        return _NO_TOKEN if parts.otherwise is ABSENT else (parts.otherwise, place)

    def _in_clouds(self, node: Node) -> tuple[Node, _Place] | str:
        for carrier, table in zip(node.args[::2], node.args[1::2], strict=False):
            weights = self.scope[carrier].weights[0]
            if np.isnan(weights).any():
                return BAD_CLOUD
            faulty = ~np.isfinite(self.scope[table][0, : len(weights)]).all(-1) & (weights > 0)
            if faulty.any():
                return table, (int(faulty.argmax()),)
        if node.op is ops.WASSERSTEIN:
            p = float(self._value(node.args[4], ()))
            return (
                (node.args[4], ()) if np.isnan(p) else "the distance overflows" if 1 <= p <= MAX_ORDER else bad_order(p)
            )
        reach = self._value(node.args[2], ())
        return f"clusters is given the negative distance {reach:g}" if reach < 0 else (node.args[2], ())

    def _through(self, local: _Search, binder: Node, part: Node, place: _Place) -> tuple[Node, _Place] | str:
        """Follows a fault inside a block until it comes from outside, if it does."""
        inside = set(block_of(binder).inner) if has_block(binder) else set()
        variables = set(bound(binder)) if has_block(binder) else set()

        def is_inside(node: Node) -> bool:  # the search makes nodes of its own for a joint integral
            return node in inside or (not node.op.variable and not variables.isdisjoint(node.free))

        found: tuple[Node, _Place] | str = part, place
        while not isinstance(found, str) and is_inside(found[0]):
            found = local._behind(*found)
        return found

    def _in_loop(self, node: Node, place: _Place) -> tuple[Node, _Place] | str:
        parts = Loop.of(node)
        self._compute(needs(node))
        if not np.isfinite(self._value(parts.initial[-1], place)).all():
            return parts.initial[-1], place
        if node.op is ops.ODE:
            from dia_runtime.ode.failures import cause  # which imports SciPy

            return cause(self.evaluator, node, self.scope, place[0] if place else 0, partial(explain, self.evaluator))
        ends = np.array([self._value(end, place) for end in (parts.start, parts.stop)])
        if not is_whole(np, ends).all():
            return f"a loop runs over {ends[0]:g}..{ends[1]:g}, whose ends are not whole numbers"
        # A fault may have come into a state at an earlier step, in another row.
        found: tuple[Node, _Place] | str = parts.states[-1], place
        while not isinstance(found, str) and found[0] in parts.states:
            found = self._in_state(node, range(round(ends[0]), round(ends[1])), *found)
        return found

    def _in_state(self, node: Node, steps: range, state: Node, place: _Place) -> tuple[Node, _Place] | str:
        """What is behind the first value of a loop's state, at that place, that isn't finite."""
        parts = Loop.of(node)
        slot = parts.states.index(state)
        if not np.isfinite(self._value(parts.initial[slot], place)).all():
            return parts.initial[slot], place
        states = self.evaluator.started(node, self.scope)
        for step in steps:
            inner = {capture: self.scope[capture] for capture in block_of(node).captures}
            inner.update(zip((parts.step, *parts.states), (np.array([float(step)]), *states), strict=True))
            local = _Search(self.evaluator, inner, self.rows)
            if not np.isfinite(local._value(parts.updates[slot], place)).all():
                return self._through(local, node, parts.updates[slot], place)
            states = self.evaluator.updates(node, self.scope, np.array([float(step)]), states)
        return "a loop inside it overflows"


_SYMBOLS: dict[Operation, str] = {
    ops.ADD: "+",
    ops.SUBTRACT: "-",
    ops.MULTIPLY: "*",
    ops.DIVIDE: "/",
    ops.REMAINDER: "%",
    ops.POWER: "^",
}

# With the function that the program names.
_OF_SYMMETRIC: dict[Operation, Operation] = {op: op for op in (ops.SQRTM, ops.CHOLESKY, ops.LOGDET, ops.EIGVALSH)}
_OF_SYMMETRIC |= {ops.ROOT_CHANGE: ops.SQRTM, ops.EIGENVECTORS: ops.EIGVALSH}


def _unfit(function: Operation, matrix: Floats) -> str | None:
    """What the matrix should have been. None means an overflow, or a constant that isn't finite."""
    if not np.isfinite(matrix).all():
        return None
    if not is_symmetric(np, matrix):
        return "symmetric"
    least = np.linalg.eigvalsh(matrix)[0]
    if function is ops.EIGVALSH or (function is ops.SQRTM and least >= 0):
        return None
    found = f"it has the eigenvalue {least:.3g}" if least <= 0 else "it is singular up to rounding"
    return f"{'semi' * (function is ops.SQRTM)}definite: {found}"


def _origin(node: Node, operands: list[Floats]) -> str:
    """Names the operation that took finite operands to a value that isn't."""
    match node.op:
        case ops.INDEX | ops.SLICE | ops.RANDOM if not is_whole(np, operands[-1]):
            what = "a seed" if node.op is ops.RANDOM else "an index"
            return f"{what} is {operands[-1]:.12g}, which is not a whole number"
        case ops.INDEX:
            return out_of_range(float(operands[1]), operands[0].shape[node.attribute])
        case ops.SLICE:
            axis, start = node.attribute[0], operands[1]
            size = operands[0].shape[axis]
            return f"a slice of {node.shape[axis]} entries from {start:.12g} is out of range for an axis of size {size}"
        case ops.RANDOM:
            return f"a seed is {operands[0]:g}, which is negative"
        case ops.SOLVE | ops.INV:
            return f"{node.op} is given a singular matrix"
        case op if op in _OF_SYMMETRIC and (reason := _unfit(_OF_SYMMETRIC[op], operands[0])):
            return f"{_OF_SYMMETRIC[op]} is given a matrix that isn't {reason}"
        case ops.DIVIDE | ops.REMAINDER if (operands[1] == 0).any():
            return "it divides by zero"
        case Function(domain=(low, high, closed)) if (outside := _outside(operands[0], low, high, closed)).size:
            worst = outside[np.abs(outside).argmax()]
            is_clear = worst in (low, high) or not low <= float(f"{worst:g}") <= high
            return f"it takes {node.op}({worst:{'g' if is_clear else '.17g'}})"
        case ops.POWER if (operands[0] < 0).any() and not is_whole(np, operands[1]).all():
            return "it takes a fractional power of a negative number"
        case ops.POWER if (operands[0] == 0).any() and (operands[1] < 0).any():
            return "it takes a negative power of zero"
    if node.op is ops.CONSTANT or any(not np.isfinite(operand).all() for operand in operands):
        return "a constant in it isn't finite: look for a division by zero, or a log or root of a negative number"
    largest = max((float(np.abs(operand).max()) for operand in operands), default=0.0)
    return f"{_SYMBOLS.get(node.op, node.op)} overflows, on a value of size {largest:.3g}"


def _outside(values: Floats, low: float, high: float, closed: bool) -> Floats:
    beyond = (values < low) | (values > high) if closed else (values <= low) | (values >= high)
    outside: Floats = values[beyond & np.isfinite(values)]
    return outside
