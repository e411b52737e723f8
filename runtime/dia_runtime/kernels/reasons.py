"""Which parts of an integrand may rule out far tokens, and in which coordinates "far" is meant.

It only looks at the graph, whose sizes may be symbols. Whether the data bears it out is for a kernel to find.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple, TypeAlias

from dia_runtime.ir import build, intervals
from dia_runtime.ir import operations as ops
from dia_runtime.ir.cost import entry_count
from dia_runtime.ir.node import ABSENT, Kind, Node, Reduction, number_of
from dia_runtime.ir.plan import Plan
from dia_runtime.ir.traits import Linearity, Primitive
from dia_runtime.ir.walk import ordered
from dia_runtime.kernels.support import UNROLLED

_LARGEST = 200  # operations in one part. Its bounds take several times as many

Entries: TypeAlias = frozenset[int] | None
"""Some entries of an array, or None for all."""


class Role(Enum):
    """When a part leaves a token out."""

    CONDITION = auto()  # where it is false
    FACTOR = auto()  # where it is 0, or nothing beside the others
    EXPONENT = auto()  # where it is far below the others
    RANK = auto()  # where it is below a few others


class Meeting(NamedTuple):
    """An operation takes one array of the token's and one of the query's. These are the coordinates of the two."""

    of_token: Node
    of_query: Node
    entries: Entries


class Reason(NamedTuple):
    name: str
    role: Role
    node: Node
    meetings: tuple[Meeting, ...]


def has_rule(plan: Plan, node: Node) -> bool:
    """Whether it is computed for each pair, and its bounds follow from those of its operands."""
    op = node.op
    if not plan.is_paired(node) or not isinstance(op, Primitive) or op.bounds is None:
        return False
    return not op.moves or not any(op.operand(k).selects and plan.varies(x) for k, x in enumerate(node.args))


def reasons_of(plan: Plan) -> list[Reason]:
    """A causal mask is among them only beside another, since every kernel knows that one."""
    if plan.is_separable:
        return []
    reasons = [Reason(name, role, node, _meetings(plan, node)) for name, role, node in _candidates(plan)]
    reasons = [reason for reason in reasons if reason.meetings]
    if reasons and plan.parts.horizon.depth:
        position, horizon = build.position(plan.token), plan.parts.horizon
        mask = build.apply(ops.LESS_EQUAL, position, horizon)
        reasons.append(Reason("mask", Role.CONDITION, mask, (Meeting(position, horizon, None),)))
    return reasons


def can_drop(plan: Plan) -> bool:
    """Whether bounds can show that tokens which do count change nothing."""
    parts = plan.parts
    is_counted = plan.reduction is Reduction.COUNT or parts.key is not ABSENT
    return not is_counted and _is_bounded(plan, [*parts.weighing, parts.body])


def _candidates(plan: Plan) -> Iterator[tuple[str, Role, Node]]:
    parts, reduction = plan.parts, plan.reduction
    for term in ordered([parts.condition], lambda node: node.args * (node.op is ops.AND)):
        if term.op is not ops.AND and _is_bounded(plan, [term]) and not _seldom_fails(term):
            yield "condition", Role.CONDITION, term
    if parts.key is not ABSENT:  # a token of no weight still takes a place
        if _is_bounded(plan, [parts.key, parts.condition]):
            yield "key", Role.RANK, parts.key
        return
    if _is_bounded(plan, [parts.weight]) and _can_vanish(plan, parts.weight):
        yield "weight", Role.FACTOR, parts.weight
    if not can_drop(plan):
        return
    if reduction in (Reduction.MAX, Reduction.MIN):
        yield "body", Role.RANK, parts.body
    elif parts.score is not ABSENT:
        yield "score", Role.EXPONENT, parts.score
    elif parts.weight is ABSENT:  # so the mass of what is skipped is known
        if reduction is Reduction.LOGMEANEXP:
            yield "body", Role.EXPONENT, parts.body
        elif all(_can_vanish(plan, piece.whole) for piece in plan.pieces):
            yield "body", Role.FACTOR, parts.body


def _seldom_fails(term: Node) -> bool:
    return term.op is ops.NOT_EQUAL or (term.op is ops.NOT and term.args[0].op is ops.EQUAL)


def _paired(plan: Plan, roots: Sequence[Node]) -> list[Node]:
    return [*filter(plan.is_paired, ordered(roots, lambda node: node.args * has_rule(plan, node)))]


def _is_bounded(plan: Plan, roots: Sequence[Node]) -> bool:
    """A branch needs no bounds, as long as it isn't taken."""

    def needed(node: Node) -> Sequence[Node]:
        return () if not has_rule(plan, node) else node.args[:1] if node.op is ops.SELECT else node.args

    has_rules = all(has_rule(plan, node) for node in ordered(roots, needed) if plan.is_paired(node))
    return has_rules and all(len(_paired(plan, [root])) <= _LARGEST for root in roots)


def _can_vanish(plan: Plan, root: Node) -> bool:
    """Whether it may be flat, to all its digits, over a whole region: max(0, 1 − r) and exp(−r) may, 1 / r² may not."""
    flat: set[Node] = set()
    for node in _paired(plan, [root]):
        op = node.op
        if not isinstance(op, Primitive):
            continue
        are_flat = [operand in flat or not plan.varies(operand) for operand in node.args]
        if op in (ops.MAXIMUM, ops.MINIMUM, ops.SELECT):
            is_flat = any(are_flat[-2:]) and (op is not ops.SELECT or node.args[0] in flat or all(are_flat[1:]))
        elif op in (ops.FLOOR, ops.SIGN) or node.kind is Kind.TRUTH:
            is_flat = not _seldom_fails(node)
        elif op.operand(0).linearity is Linearity.ALONE:  # a product is 0 where one factor is
            is_flat = not flat.isdisjoint(node.args)
        else:
            is_flat = all(are_flat) or intervals.levels_off(op) or (op is ops.POWER and are_flat[0])
        if is_flat:
            flat.add(node)
    return root in flat


def _meetings(plan: Plan, root: Node) -> tuple[Meeting, ...]:
    """Only the entries that the root reads are coordinates, and only if they are few: boxes are no use in R^64."""
    read: dict[Node, Entries] = {root: None}
    meetings = []
    for node in reversed(_paired(plan, [root])):
        if not has_rule(plan, node):
            continue
        for operand in node.args:
            old, new = read.get(operand, frozenset()), _read_through(node, operand, read[node])
            read[operand] = None if old is None or new is None else old | new
        of_tokens = [x for x in node.args if plan.varies(x) and plan.is_own(x)]
        of_queries = [x for x in node.args if x.depth and not plan.varies(x)]
        for of_token, of_query in zip(of_tokens, of_queries, strict=False):
            entries = _read_through(node, of_token, read[node]) if of_token.shape == of_query.shape else None
            count = max(entry_count(of_token.shape), entry_count(of_query.shape)) if entries is None else len(entries)
            meetings += [Meeting(of_token, of_query, entries)] * (0 < count <= UNROLLED)
    return tuple(meetings)


def _read_through(node: Node, operand: Node, entries: Entries) -> Entries:
    """The entries of an operand that these entries of the node are made of."""
    assert isinstance(node.op, Primitive)
    if node.op.entrywise:
        return entries if operand.shape == node.shape else None
    if node.op not in (ops.INDEX, ops.SLICE) or len(operand.shape) != 1:
        return None
    size, start, stride = operand.shape[0], number_of(node.args[1]), node.attribute[1] if node.shape else 1
    if not isinstance(size, int) or start is None or not abs(start) <= size:
        return None
    places = range(entry_count(node.shape)) if entries is None else entries
    return frozenset((round(start) + stride * place) % size for place in places)
