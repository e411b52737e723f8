"""What a result depends on: its own point, its position, memories, and how much of the context."""

from __future__ import annotations

from enum import IntEnum
from typing import TypeAlias

import attrs

from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import ABSENT, SEED, Integral, Joint, Kind, Loop, Node, carrier_of
from dia_runtime.ir.size import Size
from dia_runtime.ir.walk import ordered


class Reading(IntEnum):
    NOTHING = 0
    CAUSAL = 1
    EVERYTHING = 2


@attrs.frozen
class Signature:
    """A map's type. `context` is the size of a context that lives in another space than the query."""

    source: Size
    target: Size
    reading: Reading
    point: bool
    position: bool
    memories: frozenset[str]
    context: Size | None = None
    witnesses: tuple[Node, ...] = ()  # the arrays that decided `source`
    noise: bool = False

    def then(self, later: Signature) -> Signature:
        """The type of later ◇ self."""
        used = later.point or later.reading > Reading.NOTHING
        return Signature(
            self.source,
            later.target,
            max(later.reading, self.reading) if used else later.reading,
            later.point and self.point,
            later.position or (later.point and self.position),
            later.memories | self.memories if used else later.memories,
            witnesses=self.witnesses or later.witnesses,
            noise=later.noise or self.noise,
        )


_Fact: TypeAlias = tuple[str, frozenset[Node]]
"""A kind and some tokens: the `point` or the `position` of one; a `memory`, by its node; or the context `up to`
the position of whichever comes first, which is all of it if there are none. In a table, `_OWN` is each row's token."""

_OWN = ABSENT


class Reads:
    """The facts about nodes, where the context is `carrier`."""

    def __init__(self, carrier: Node) -> None:
        self.carrier = carrier
        self.facts: dict[Node, frozenset[_Fact]] = {}

    def signature(self, result: Node, token: Node, source: Size, target: Size) -> Signature:
        facts = self.of(result)
        readings = [
            Reading.CAUSAL if token in tokens else Reading.EVERYTHING for kind, tokens in facts if kind == "up to"
        ]
        return Signature(
            source,
            target,
            max(readings, default=Reading.NOTHING),
            ("point", frozenset({token})) in facts,
            ("position", frozenset({token})) in facts,
            frozenset(node.attribute for kind, nodes in facts if kind == "memory" for node in nodes),
            noise=SEED in result.free,
        )

    def culprit(self, result: Node, allowed: Reading) -> Node | None:
        """The first integral that reads more than is allowed."""
        for node in ordered([result]):
            for token, horizon in _integrated(node):
                if carrier_of(token) is self.carrier and (allowed is Reading.NOTHING or not _bounds(horizon)):
                    return node
        return None

    def of(self, root: Node) -> frozenset[_Fact]:
        for node in ordered([root], lambda node: () if node in self.facts else node.args):
            if node not in self.facts:
                self.facts[node] = self._derived(node)
        return self.facts[root]

    def _derived(self, node: Node) -> frozenset[_Fact]:
        facts: frozenset[_Fact] = frozenset()
        for argument in node.args:
            facts = self.facts[argument] if facts <= self.facts[argument] else facts | self.facts[argument]
        match node.op:
            case ops.INCOMING:
                return frozenset({("point", frozenset({_OWN}))})
            case ops.MEMORY:
                return facts | {("memory", frozenset({node}))}
            case ops.POSITION:
                return facts | {("position", frozenset(node.args))}
            case ops.AT:
                return _renamed(facts, _OWN, node.args[1])
            case ops.TABLE:
                return _renamed(facts, node.args[0], _OWN)
            case ops.INTEGRAL | ops.JOINT:
                for token, horizon in reversed(_integrated(node)):
                    if carrier_of(token) is self.carrier:
                        facts = frozenset(x for x in facts if token not in x[1]) | {("up to", _bounds(horizon))}
                    else:
                        facts = _forgotten(facts, token)
            case ops.LOOP | ops.ODE if node.kind is not Kind.TABLE and node.attribute > 1:
                # The point reads the table only through integrals, which have bounds of their own.
                if carrier_of(Loop.of(node).states[0]) is self.carrier:
                    return frozenset(fact for fact in facts if _OWN not in fact[1])
                return _forgotten(facts, _OWN)
        return facts


def _integrated(node: Node) -> list[tuple[Node, Node]]:
    """The tokens that the node integrates over, each with its horizon."""
    if node.op is ops.JOINT:
        return list(zip(Joint.of(node).tokens, Joint.of(node).horizons, strict=True))
    return [(Integral.of(node).token, Integral.of(node).horizon)] if node.op is ops.INTEGRAL else []


def _bounds(horizon: Node) -> frozenset[Node]:
    """The tokens whose position the horizon is at most."""
    parts = ordered([horizon], lambda node: node.args if node.op is ops.MINIMUM else ())
    return frozenset(part.args[0] for part in parts if part.op is ops.POSITION)


def _renamed(facts: frozenset[_Fact], old: Node, new: Node) -> frozenset[_Fact]:
    return frozenset((kind, tokens - {old} | {new} if old in tokens else tokens) for kind, tokens in facts)


def _forgotten(facts: frozenset[_Fact], token: Node) -> frozenset[_Fact]:
    """The facts once a token of another measure has run over all its values."""
    return frozenset((kind, tokens - {token}) for kind, tokens in facts if kind == "up to" or token not in tokens)
