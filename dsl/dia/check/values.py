"""What an expression evaluates to. An array or a truth value is a node of the graph; the rest are here.

Every value has `free`, the variables that it may vary over. A binder takes a level above all of those, so
evaluation depends on nothing but its operands, and its results can be kept.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypeAlias

import attrs

from dia.syntax import tree
from dia_runtime.errors import Span
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import ABSENT, Integral, Kind, Node, carrier_of, level, make
from dia_runtime.ir.size import Size
from dia_runtime.ir.traits import Operation
from dia_runtime.ir.weights import as_softmax

Variables: TypeAlias = frozenset[Node]


@attrs.define(eq=False)
class Rows:
    """A table that is worked out when it is first read: a context that nothing reads needn't be moved.

    `weighing` has the clauses of `cloud(… for y in μ …)`, for a token of its own. They act on the carrier's weights.
    """

    carrier: Node
    free: Variables
    table: Node | None = None
    before: Rows | None = None
    work: Callable[[], Node] | None = None
    weighing: Integral | None = None

    @staticmethod
    def of(table: Node, weighing: Integral | None = None) -> Rows:
        free = table.free if weighing is None else table.free | free_in(weighing.weighing) - {weighing.token}
        return Rows(carrier_of(table), free, table, weighing=weighing)

    def read(self) -> Node:
        waiting, rows = [], self
        while rows.table is None and rows.before is not None:
            waiting.append(rows)
            rows = rows.before
        for rows in reversed(waiting):
            assert rows.work is not None
            rows.table = rows.work()
        assert self.table is not None
        return self.table


@attrs.frozen
class MeasureValue:
    """The tokens up to `horizon`. The spans are those of the `causal` and the `cross` that it came through."""

    rows: Rows
    horizon: Node = ABSENT
    masked_by: Span | None = None
    fixed_by: Span | None = None

    @property
    def free(self) -> Variables:
        return self.rows.free | self.horizon.free

    def over(self, token: Node) -> Integral:
        """An integral over the measure, with all but a body."""
        own = self.rows.weighing
        clauses = [] if own is None else [build.substitute(clause, {own.token: token}) for clause in own.weighing]
        return Integral(token, ABSENT, self.horizon, *clauses)

    def settled(self) -> Rows:
        """Its rows on a carrier that has its weights, for what reads a measure other than by an integral."""
        if self.rows.weighing is None:
            return self.rows
        parts = self.over(fresh_token(self.rows.carrier, self.free))
        table, parts, (zero, one) = self.rows.read(), as_softmax(parts), map(build.constant, (0, 1))
        weight = one if parts.weight is ABSENT else parts.weight
        weight = weight if parts.condition is ABSENT else build.apply(ops.SELECT, parts.condition, weight, zero)
        tables = [build.table(parts.token, part) for part in (weight, zero if parts.score is ABSENT else parts.score)]
        carrier = make(ops.WEIGHED, (self.rows.carrier, *tables), kind=Kind.CARRIER)
        return Rows.of(make(ops.ROWS, (carrier, table), table.shape, kind=Kind.TABLE))


@attrs.frozen(eq=False)
class MapValue:
    """`span` is where the user made it, or where a library did if no user was calling.

    `pace` is the time from one of its frames to the next, which `timed` gives.
    """

    span: Span
    free: Variables
    pace: Node | None = attrs.field(default=None, kw_only=True)


@attrs.frozen(eq=False)
class Formula(MapValue):
    """A map given by its value at a context, a point and a position."""

    value_at: Callable[[MeasureValue, Node, Node], Node]


@attrs.frozen(eq=False)
class Iterated(Formula):
    """A `loop` or an `ode`. It keeps its parts, so that a diagram can show them."""

    op: Operation
    layer_at: Callable[[Node], MapValue]
    start: Node
    stop: Node
    written: tree.Comprehension | None = None


@attrs.frozen(eq=False)
class Combined(Formula):
    """Arithmetic on maps, such as `id + h * v`. It keeps its text and its operands, so that a diagram can name it."""

    written: Span
    operands: tuple[tuple[Value, Span], ...]


@attrs.frozen(eq=False)
class Chain(MapValue):
    """A composition, in running order. `length` counts its factors with all inner chains opened."""

    factors: tuple[tuple[MapValue, Span], ...]
    length: int


@attrs.frozen(eq=False)
class Deferred(MapValue):
    """A map that is made, or checked against an annotation, once the size of its input is known.

    `at_width` also gives the size of the output, if an annotation states it.
    """

    at_width: Callable[[Size], tuple[MapValue, Size | None]]


@attrs.frozen(eq=False)
class Closure:
    """A definition or a lambda, with the lists of parameters that it still awaits.

    `own` is a map's own (μ, x, s). `pending` are parameters whose annotations wait for a generic size.
    """

    name: str
    keyword: str  # let, map, or nothing for a lambda
    span: Span
    lists: tuple[tuple[tree.Parameter, ...], ...]
    own: tuple[tree.Parameter, ...]
    type: tree.Type | None
    body: tree.Expression
    scope: Scope
    free: Variables
    pending: tuple[tuple[tree.Parameter, Span], ...] = ()
    amendment: Amendment | None = None


@attrs.frozen(eq=False)
class Builtin:
    """`parameters` are spelt as in a signature: `seed=0` has a default, and `…` takes any number more."""

    name: str
    parameters: tuple[str, ...]
    meaning: str
    function: Callable[..., Value]
    free: Variables = frozenset()

    @property
    def signature(self) -> str:
        return f"{self.name}({', '.join(self.parameters)})"


@attrs.frozen(eq=False)
class Equality:
    """`left == right`, undecided: a condition takes it exactly, and an assert up to rounding."""

    span: Span
    left: Value
    right: Value

    @property
    def free(self) -> Variables:
        return self.left.free | self.right.free


@attrs.frozen(eq=False)
class Connective:
    """`and`, `or` or `not` over claims; `a != b` is `not a == b`."""

    operator: str
    parts: tuple[Claim, ...]
    free: Variables


@attrs.frozen(eq=False)
class Unknown:
    """The value of a name whose definition failed, or of a parameter that no call gives. Only a survey has any."""

    free: Variables = frozenset()


UNKNOWN = Unknown()


class Unchecked(Exception):
    """An expression read an unknown value, so nothing can be said of it."""


Claim: TypeAlias = Node | Equality | Connective
Function: TypeAlias = Closure | Builtin
Value: TypeAlias = Node | MeasureValue | MapValue | Closure | Builtin | Equality | Connective | Unknown
Scope: TypeAlias = Mapping[str, Value]
Amendment: TypeAlias = Callable[[Scope, Value], Value]
"""What a replaced or watched definition gives, from its arguments and the value of its body."""


# Not a class, whose annotations would be strings that typeguard can't resolve in other modules.
Operand = NamedTuple("Operand", [("value", Value), ("span", Span)])  # noqa: UP014


def free_in(values: Iterable[Value]) -> Variables:
    free: Variables = frozenset()
    for value in values:
        free |= value.free
    return free


def tokens_in(free: Variables) -> list[Node]:
    return sorted((variable for variable in free if variable.op is ops.TOKEN), key=level)


def fresh_token(carrier: Node, free: Variables) -> Node:
    return build.token(carrier, max([level(token) + 1 for token in tokens_in(free)], default=0))


def fresh_step(free: Variables) -> Node:
    levels = [level(variable) + 1 for variable in free if variable.op in (ops.STEP, ops.STATE)]
    return build.step(max(levels, default=0))


def takes_one(value: Value) -> bool:
    """Whether it is a function of exactly one parameter, which serves as a map."""
    if isinstance(value, Closure):
        return [len(parameters) for parameters in value.lists] == [1] and not value.own
    return isinstance(value, Builtin) and len(value.parameters) == 1


def is_map(value: Value) -> bool:
    """Whether an operator must take it as a map; a function that can't be one then says why."""
    return isinstance(value, MapValue | Closure | Builtin)
