"""The node: immutable and interned, so equal subexpressions are one object.

A measure is a *carrier* (which tokens there are, with their weights and positions; no map changes it)
and a *table* (a point for each token). The queries are further rows of the context's carrier, which no
integral counts. So a stage is a table computed from the table before it, and ◇ is substitution.

    op         arguments                       attribute        is
    constant                                   bytes            an array of float64
    size                                       Polynomial       a size without a value, as a number (never runs)
    param      [default]                       name             an array given from outside
    absent                                                      a clause that isn't there
    context                                    number           variable: the context's carrier (0 in a stage)
    incoming   carrier                                          variable: the table that a stage starts from
    seed                                                        variable: the key of the run's noise
    hole                                       name             variable: a number that nobody gave (never runs)
    memory     [default carrier]               name             the carrier of a measure given from outside
    points     carrier [default table]         name             its table
    cloud      weights positions                                a carrier; the weights aren't normalised yet
    weighed    carrier weight score                             its tokens, with the shares that two tables give
    rows       carrier matrix                                   a matrix, or another carrier's table, as a table
    token      carrier                         level            variable: one token of the carrier
    at         table token                                      the token's row
    position   token                                            its position
    row        token                                            its number, from 0; the queries follow the tokens
    table      token | body                                     the body, for every token
    integral   token | see `Integral`          `Reduction`      over the tokens of positive weight
    joint      tokens | see `Joint`            `Reduction`      over their tuples, where nested integrals won't do
    step                                       level            variable: a loop's counter, an ode's depth
    state      carrier, or tokens varied over  level, slot, …   variable: a table or a point that a loop moves
    loop, ode  step states | see `Loop`        state count      the last state, at the end
    range      step | start stop body          sum, concat, …   a range whose ends have no value (never runs)
    wasserstein  carrier table carrier table p                  Wₚ between two measures (never in a stage)
    clusters   carrier table ε                                  how many groups its tokens form (never in a stage)
    tap        carrier value …                 its purpose      the value, by way of the run's listener

Every other op is in `operations.py`. The arguments before `|` are the variables that the node binds. A
bound variable's level is the least above those of its family (tokens; steps and states) that are free in
its binder. So binders that differ only in names are one node, the rows of a stage are token 0, and an
integral is pairwise exactly when its token's level is above 0.

A fault is a NaN. Truth values are 1, 0 or NaN, so no comparison can hide one; only the untaken branch of a
`select`, a decided `and` or `or`, and a token that doesn't count drop it.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Hashable
from enum import StrEnum
from typing import Any, NamedTuple

import attrs
import numpy as np

from dia_runtime.arrays import Floats
from dia_runtime.ir import operations as ops
from dia_runtime.ir.size import Shape, known
from dia_runtime.ir.traits import Kind as Kind
from dia_runtime.ir.traits import Operation
from dia_runtime.ir.traits import Precision as Precision


class Reduction(StrEnum):
    """What an integral makes of its body."""

    MEAN = "mean"
    LOGMEANEXP = "logmeanexp"
    MAX = "max"
    MIN = "min"
    QUANTILE = "quantile"
    COUNT = "count"  # of the tokens that count, whatever the body is
    LIST = "list"  # the body for each of those, as the rows of an array


@attrs.define(eq=False, repr=False)
class Node:
    """Made only by `make`, and never changed. `free` holds the variables that it varies over."""

    op: Operation
    args: tuple[Node, ...]
    shape: Shape
    attribute: Any
    kind: Kind
    precision: Precision
    free: frozenset[Node]
    depth: int  # one more than the highest level of a free token

    def __repr__(self) -> str:
        return f"<{self.op} {self.kind.value} {self.shape}>"


ABSENT = Node(ops.ABSENT, (), (), None, Kind.ARRAY, Precision.CONSTANT, frozenset(), 0)


class Integral(NamedTuple):
    """The arguments of an integral. Only tokens whose position is at most `horizon` count.

    Of those that meet the condition, it keeps the ones whose `key` is at least the `top`-th highest; the weight and the
    score come after that. A quantile has a `fraction`, and sorts each entry by that of `order`, or else by itself.
    """

    token: Node
    body: Node
    horizon: Node = ABSENT
    condition: Node = ABSENT
    weight: Node = ABSENT
    score: Node = ABSENT
    otherwise: Node = ABSENT
    top: Node = ABSENT
    key: Node = ABSENT
    fraction: Node = ABSENT
    order: Node = ABSENT

    @staticmethod
    def of(node: Node) -> Integral:
        return Joint.of(node).parts if node.op is ops.JOINT else Integral._make(node.args)

    @property
    def weighing(self) -> tuple[Node, Node, Node]:
        """The clauses that give each token its share."""
        return self.condition, self.weight, self.score

    @property
    def clauses(self) -> tuple[Node, ...]:
        """All but the token and the body."""
        return self[2:]

    @property
    def is_plain(self) -> bool:
        return all(clause is ABSENT for clause in self.clauses)


class Joint(NamedTuple):
    """The arguments of one integral over several tokens, each with its horizon: `parts` has none.

    Several `for` are nested integrals, but for `top`, a quantile or a count, which look at all the tuples at once.
    """

    tokens: tuple[Node, ...]
    horizons: tuple[Node, ...]
    parts: Integral

    @staticmethod
    def of(node: Node) -> Joint:
        args, count = node.args, (len(node.args) + 1 - len(Integral._fields)) // 2
        return Joint(args[:count], args[count : 2 * count], Integral(args[count - 1], *args[2 * count :]))


class Loop(NamedTuple):
    """The arguments of a `loop` (each update is the next state) or an `ode` (each is a velocity).

    There is one state, or a table and then a point that is none of its rows.
    """

    step: Node
    states: tuple[Node, ...]
    start: Node
    stop: Node
    initial: tuple[Node, ...]
    updates: tuple[Node, ...]

    @staticmethod
    def of(node: Node) -> Loop:
        count, args = node.attribute, node.args
        return Loop(
            args[0], args[1 : count + 1], args[count + 1], args[count + 2], args[count + 3 : -count], args[-count:]
        )


_interned: weakref.WeakValueDictionary[Hashable, Node] = weakref.WeakValueDictionary()
_interned[ops.ABSENT, (), (), None, Kind.ARRAY] = ABSENT
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


def make(
    op: Operation, args: tuple[Node, ...] = (), shape: Shape = (), attribute: Hashable = None, kind: Kind = Kind.ARRAY
) -> Node:
    key = (op, tuple(map(id, args)), shape, attribute, kind)
    with _lock:
        node = _interned.get(key)
        if node is None:
            free: frozenset[Node] = frozenset()
            for argument in args:
                free = argument.free if free <= argument.free else free | argument.free
            node = Node(op, args, shape, attribute, kind, _precision(op, args, shape, attribute), free, 0)
            if op.variable:
                node.free = free | {node}
            elif variables := bound(node):
                node.free = free.difference(variables)
            node.depth = max([variable.attribute + 1 for variable in node.free if variable.op is ops.TOKEN], default=0)
            _interned[key] = node
        return node


def _precision(op: Operation, args: tuple[Node, ...], shape: Shape, attribute: Any) -> Precision:
    match op:
        case ops.INCOMING | ops.POINTS:
            return Precision.RUN
        case ops.POSITION:
            return Precision.POSITION
        case ops.CONTEXT | ops.MEMORY | ops.CLOUD | ops.WEIGHED | ops.TOKEN:
            return Precision.CONSTANT
        case ops.PARAM:  # numbers and vectors may be counts or positions, and cost little to convert
            return Precision.RUN if len(shape) > 1 else Precision.CONSTANT
        case ops.STATE:
            return Precision(attribute[2])
        case ops.TAP:
            return args[1].precision
        case ops.INTEGRAL | ops.JOINT:  # a mask on positions doesn't make the rest exact, nor a mask on points inexact
            parts = Integral(args[0], *args[1 - len(Integral._fields) :])
            valued = parts.body, parts.weight, parts.score, parts.otherwise
            return max(value.precision for value in valued) or max(parts.condition.precision, parts.key.precision)
    values = [argument.precision for k, argument in enumerate(args) if not op.operand(k).selects]
    return max(values, default=Precision.CONSTANT) or max([x.precision for x in args], default=Precision.CONSTANT)


def bound(node: Node) -> tuple[Node, ...]:
    """The variables that the node binds."""
    if node.op in (ops.TABLE, ops.INTEGRAL, ops.RANGE):
        return node.args[:1]
    if node.op is ops.JOINT:
        return Joint.of(node).tokens
    return node.args[: node.attribute + 1] if node.op in (ops.LOOP, ops.ODE) else ()


def level(variable: Node) -> int:
    return int(variable.attribute[0] if variable.op is ops.STATE else variable.attribute)


def tokens(node: Node) -> frozenset[Node]:
    """The tokens that the node varies over."""
    return frozenset(variable for variable in node.free if variable.op is ops.TOKEN)


def carrier_of(node: Node) -> Node:
    """The carrier of a table or a token, or the one that an integral runs over."""
    while node.kind is not Kind.CARRIER:
        node = Loop.of(node).states[-1] if node.op in (ops.LOOP, ops.ODE) else node.args[0]
    return node


def value_of(constant: Node) -> Floats:
    return np.frombuffer(constant.attribute).reshape(known(constant.shape))


def number_of(node: Node) -> float | None:
    """The value of a constant number, and None for any other node."""
    return float(value_of(node)) if node.op is ops.CONSTANT and not node.shape else None


CONTEXT = make(ops.CONTEXT, attribute=0, kind=Kind.CARRIER)
# Only what is evaluated at a frame reads these: the frame's depth, which no loop binds, and points apart from μ's.
DEPTH = make(ops.STEP, attribute=-1)
SITES = make(ops.CONTEXT, attribute=1, kind=Kind.CARRIER)
# The tokens that the integrals run over, where `CONTEXT` has only the rows that move: a stream's new ones, or queries.
SEEN = make(ops.CONTEXT, attribute=-1, kind=Kind.CARRIER)
SEED = make(ops.SEED)
