"""Constructors of nodes, and substitution. They trust their callers on shapes, and fold constants."""

from __future__ import annotations

from collections.abc import Callable, Generator, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias

import numpy as np

from dia_runtime.ir import operations as ops
from dia_runtime.ir.exactness import is_exact
from dia_runtime.ir.node import (
    CONTEXT,
    Integral,
    Joint,
    Kind,
    Loop,
    Node,
    Precision,
    Reduction,
    bound,
    carrier_of,
    level,
    make,
    number_of,
    tokens,
    value_of,
)
from dia_runtime.ir.size import Shape, Size, entries
from dia_runtime.ir.traits import Operation, Primitive
from dia_runtime.ir.walk import ordered

_FOLDED_ENTRIES = 4096  # larger arrays are made when they are needed, if ever
_LITERAL_ENTRIES = 2**20
_exactly = ContextVar("exactly", default=False)


@contextmanager
def exactly() -> Iterator[None]:
    """Within, no constant is folded that might be rounded. A verdict needs to know that 1.2e-16 came from sin(pi)."""
    reset = _exactly.set(True)
    try:
        yield
    finally:
        _exactly.reset(reset)


def constant(value: object) -> Node:
    array = np.asarray(value, np.float64)
    return make(ops.CONSTANT, (), array.shape, array.tobytes())


def truth(value: bool) -> Node:
    return make(ops.CONSTANT, (), (), np.float64(value).tobytes(), Kind.TRUTH)


def size(value: Size) -> Node:
    """A size as a number."""
    return constant(value) if isinstance(value, int) else make(ops.SIZE, attribute=value)


def apply(op: Primitive, *args: Node, shape: Shape | None = None, attribute: Hashable = None) -> Node:
    """A primitive on its operands. Those without a shape rule need `shape`."""
    if shape is None:
        assert op.shape is not None, op
        shape = op.shape([argument.shape for argument in args], attribute)
    kind = args[1].kind if op is ops.SELECT else op.kind
    if op is ops.SELECT and (condition := number_of(args[0])) in (0, 1):
        return filled(args[1 if condition else 2], shape)
    node = make(op, args, shape, attribute, kind)
    if op.folds and all(argument.op is ops.CONSTANT for argument in args):
        count = entries(shape)
        if isinstance(count, int) and count <= (_LITERAL_ENTRIES if op is ops.ARRAY else _FOLDED_ENTRIES):
            operands, underflows = [value_of(argument)[None] for argument in args], list[object]()
            with np.errstate(all="ignore", under="call", call=lambda *error: underflows.append(error)):
                value = op.array(np, node, *operands)
                if _exactly.get() and (underflows or not is_exact(op, operands, value)):
                    return node
            if np.isfinite(value).all():  # a fault keeps its operation, for the message to name
                return make(ops.CONSTANT, (), shape, np.asarray(value, np.float64).tobytes(), kind)
    return node


def read(op: Primitive, *args: Node, attribute: Hashable = None) -> Node:
    """As `apply`, but `A[0]` or `sum(A)` stays a node: an `if` on a folded number is decided when it is checked."""
    rule = op.shape
    assert rule is not None, op
    if any(argument.shape for argument in args) and not rule([argument.shape for argument in args], attribute):
        return make(op, args, (), attribute)
    return apply(op, *args, attribute=attribute)


def filled(node: Node, shape: Shape) -> Node:
    """A number repeated to a shape; an array as it is."""
    return apply(ops.FILL, node, shape=shape) if shape and not node.shape else node


def rows(array: Node, start: Size, stop: Size) -> Node:
    """array[start:stop], which must lie inside it."""
    if stop - start == array.shape[0]:
        return array
    return apply(ops.SLICE, array, size(start), shape=(stop - start, *array.shape[1:]), attribute=(0, 1))


def incoming(width: Size, carrier: Node = CONTEXT) -> Node:
    return make(ops.INCOMING, (carrier,), (width,), kind=Kind.TABLE)


def token(carrier: Node, level: int = 0) -> Node:
    return make(ops.TOKEN, (carrier,), attribute=level, kind=Kind.TOKEN)


def position(token: Node) -> Node:
    return make(ops.POSITION, (token,))


def at(table: Node, token: Node) -> Node:
    """A token's row. A table is read in place for its own token, and when it differs from query to query."""
    if table.op is ops.TABLE and (table.args[0] is token or table.depth):
        return substitute(table.args[1], {table.args[0]: token})
    return make(ops.AT, (table, token), table.shape)


def table(token: Node, body: Node) -> Node:
    if body.op is ops.AT and body.args[1] is token and token not in body.args[0].free:
        return body.args[0]
    return _closed(make(ops.TABLE, (token, body), body.shape, kind=Kind.TABLE))


def table_like(node: Node, row: Callable[[Node], Node]) -> Node:
    """The table on the node's carrier that has `row(token)` for each token."""
    own = token(carrier_of(node), node.depth)
    return table(own, row(own))


def each_row(table: Node, change: Callable[[Node], Node]) -> Node:
    """The table with `change` applied to each row. The change must not read another token."""
    return table_like(table, lambda token: change(at(table, token)))


def integral(reduction: Reduction, *parts: Node, shape: Shape | None = None, **clauses: Node) -> Node:
    """From the fields of an `Integral`, by place or by name. Only a list needs a `shape`: the rest have the body's."""
    whole = Integral(*parts, **clauses)
    return _closed(make(ops.INTEGRAL, tuple(whole), whole.body.shape if shape is None else shape, reduction))


def joint(reduction: Reduction, parts: Joint) -> Node:
    args = (*parts.tokens, *parts.horizons, *parts.parts[1:])
    return _closed(make(ops.JOINT, args, parts.parts.body.shape, reduction))


def with_parts(node: Node, parts: Integral) -> Node:
    """An integral or a joint one, with another body or other clauses."""
    return rebuild(node, (*node.args[: 1 - len(parts)], *parts[1:]))


def step(level: int) -> Node:
    return make(ops.STEP, attribute=level)


def state(level: int, slot: int, like: Node, precision: Precision = Precision.RUN) -> Node:
    """The variable for a state that starts as `like`."""
    return make(
        ops.STATE,
        (carrier_of(like),) if like.kind is Kind.TABLE else (),
        like.shape,
        (level, slot, int(precision)),
        like.kind,
    )


def loop(op: Operation, parts: Loop) -> Node:
    """A `loop` or an `ode`. A point that moves comes to vary over every token that the loop does."""
    last = parts.states[-1]
    args = (parts.step, *parts.states, parts.start, parts.stop, *parts.initial, *parts.updates)
    if last.kind is not Kind.TABLE:
        varied = frozenset().union(*map(tokens, args))
        widened = make(ops.STATE, tuple(sorted(varied, key=level)), last.shape, last.attribute)
        args = tuple(substitute(argument, {last: widened}) for argument in args)
    return _closed(make(op, args, last.shape, len(parts.states), last.kind))


def symbolic_range(reduction: str, step: Node, start: Node, stop: Node, body: Node, shape: Shape) -> Node:
    return _closed(make(ops.RANGE, (step, start, stop, body), shape, reduction))


def rebuild(node: Node, args: Sequence[Node], shape: Shape | None = None) -> Node:
    """The same operation on other arguments."""
    args, shape = tuple(args), node.shape if shape is None else shape
    if args == node.args and shape == node.shape:
        return node
    if isinstance(node.op, Primitive):
        return apply(node.op, *args, shape=shape, attribute=node.attribute)
    if node.op is ops.AT:
        return at(*args)
    if node.op is ops.TABLE:
        return table(*args)
    made = make(node.op, args, shape, node.attribute, node.kind)
    return loop(node.op, Loop.of(made)) if node.op in (ops.LOOP, ops.ODE) else _closed(made)


def rewrite(roots: Sequence[Node], rule: Callable[[Node], Node]) -> list[Node]:
    """Applies the rule once to every node, from the leaves up. It may bring in no new free variable."""
    done: dict[Node, Node] = {}
    for node in ordered(roots):
        done[node] = rule(rebuild(node, [done[argument] for argument in node.args]))
    return [done[root] for root in roots]


_Bindings: TypeAlias = frozenset[tuple[Node, Node]]


def substitute(root: Node, values: Mapping[Node, Node]) -> Node:
    """Replaces free variables, and renumbers the binders on the way so that none captures a replacement."""
    bindings = frozenset(pair for pair in values.items() if pair[0] in root.free and pair[0] is not pair[1])
    if not bindings:
        return root
    done: dict[tuple[Node, _Bindings], Node] = {}
    stack = [((root, bindings), _substitution(root, bindings))]
    result: Node | None = None
    while stack:
        task, work = stack[-1]
        try:
            node, bindings = work.send(result)  # type: ignore[arg-type]
        except StopIteration as finished:
            result = done[task] = finished.value
            stack.pop()
            continue
        bindings = frozenset(pair for pair in bindings if pair[0] in node.free)
        result = done.get((node, bindings)) if bindings else node
        if result is None:
            stack.append(((node, bindings), _substitution(node, bindings)))
    assert result is not None
    return result


def _substitution(node: Node, bindings: _Bindings) -> Generator[tuple[Node, _Bindings], Node, Node]:
    """Yields each part that it needs substituted, and is sent the answer."""
    values = dict(bindings)
    if node in values:
        return values[node]
    if variables := bound(node):
        free = frozenset().union(
            *[values[variable].free if variable in values else {variable} for variable in node.free]
        )
        for variable, least in zip(variables, proper_levels(variables, free), strict=True):
            args = []
            for argument in variable.args:
                args.append((yield argument, bindings))
            values[variable] = _at_level(variable, args, least)
        bindings = frozenset(pair for pair in values.items() if pair[0] is not pair[1])
    args = [values[variable] for variable in variables]
    for argument in node.args[len(variables) :]:
        args.append((yield argument, bindings))
    return rebuild(node, args)


def proper_levels(variables: Sequence[Node], free: frozenset[Node]) -> list[int]:
    """For the variables of a binder in which these are free. A step shares its level with its states."""
    are_tokens = variables[0].op is ops.TOKEN
    family = (ops.TOKEN,) if are_tokens else (ops.STEP, ops.STATE)
    least = max([level(other) + 1 for other in free if other.op in family], default=0)
    return [least + k * are_tokens for k in range(len(variables))]


def _at_level(variable: Node, args: Sequence[Node], level: int) -> Node:
    attribute = (level, *variable.attribute[1:]) if variable.op is ops.STATE else level
    return make(variable.op, tuple(args), variable.shape, attribute, variable.kind)


def _closed(node: Node) -> Node:
    """The binder with its variables at their proper level."""
    variables = bound(node)
    if not variables or [*map(level, variables)] == (levels := proper_levels(variables, node.free)):
        return node
    renamed = {x: _at_level(x, x.args, least) for x, least in zip(variables, levels, strict=True)}
    args = tuple(substitute(argument, renamed) for argument in node.args)
    return make(node.op, args, node.shape, node.attribute, node.kind)
