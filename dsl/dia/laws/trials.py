"""Tries a claim on seeded samples, and shrinks the first on which it fails."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Iterator

import attrs
import numpy as np

from dia.check.values import Connective, Equality, Value
from dia.laws.claims import Claim, ClaimElaborator, TooCostly
from dia.laws.comparisons import Comparison, Outcome
from dia.laws.instances import Instance, Instances
from dia.laws.rounds import FEW_TOKENS, Round, Sampler, is_on_maps
from dia.laws.samples import Sample, simpler
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Node
from dia_runtime.ir.plan import sees_tokens
from dia_runtime.ir.walk import ordered

_SECONDS = 5  # a slow claim has fewer rounds, and its counterexample is shrunk less
_LEAST_ROUNDS = 4
_MOST_TOKENS = 200  # where nothing in the claim counts them
_MOST_COUNTED = 2000


@attrs.frozen(eq=False)
class Failure:
    """`comparison` is None for a claim that is no single comparison."""

    round: Round
    comparison: Comparison | None
    sample: Sample
    outcome: Outcome


def unwrapped(value: Value) -> tuple[Value, bool]:
    """An equality and whether it is denied; any other claim as it is."""
    inner, denied = value, False
    while isinstance(inner, Connective) and inner.operator == "not":
        inner, denied = inner.parts[0], not denied
    return (inner, denied) if isinstance(inner, Equality) else (value, False)


class Trials:
    """`denied` says that the claim is `!=`; then it is the equality that is tried.

    `unreached` collects the landmarks that were too costly to reach past.
    """

    def __init__(self, claim: Claim, symbolic: ClaimElaborator, denied: bool) -> None:
        self.instances, self.denied = Instances(claim, symbolic, np.random.default_rng(0)), denied
        self.sampler = Sampler(symbolic, self.instances)
        self.unreached: set[float] = set()

    @property
    def untried_bounds(self) -> set[float]:
        """The unreached numbers that the claim holds a size against, so that no sample tried it on the other side."""
        if not self.unreached:
            return set()
        sides = [node for comparison in self.sampler.comparisons.values() for node in comparison.written]
        return self.unreached & self.sampler.landmarks.bounds_on_sizes(self.instances.whole, sides)

    def failure(self) -> Failure | None:
        """By choice one where the values differ. If no sample decided anything, it is one whose outcome is unknown."""
        firsts: dict[Outcome, Failure] = {}
        for found, ordinary in self._trials():
            if found.outcome is Outcome.DIFFERENT:
                return self._shrunk(found)
            is_telling = ordinary or found.outcome is not Outcome.ONE_FAULT
            firsts.setdefault(found.outcome if is_telling else Outcome.UNKNOWN, found)
        if not firsts:
            assert self.sampler.error is not None
            raise self.sampler.error
        if Outcome.ONE_FAULT in firsts:
            return self._shrunk(firsts[Outcome.ONE_FAULT])
        return None if Outcome.SAME in firsts else self._shrunk(firsts[Outcome.UNKNOWN])

    def _trials(self) -> Iterator[tuple[Failure, bool]]:
        """The ordinary rounds, and then those for the landmarks."""
        rounds, end = list[Round](), time.thread_time() + _SECONDS
        for number, instance in self.instances:
            if number >= _LEAST_ROUNDS and time.thread_time() > end:
                break
            rounds.append(Round(number, instance))
            yield from self._tried(rounds[-1])
            if self._is_closed(instance):
                return
        yield from self._past_landmarks(rounds)

    def _past_landmarks(self, rounds: list[Round]) -> Iterator[tuple[Failure, bool]]:
        """A claim with an ode is slow, so it has only the landmarks that are far from its ordinary samples."""
        landmarks, end = self.sampler.landmarks, time.thread_time() + _SECONDS
        if any(comparison.has_ode for comparison in self.sampler.comparisons.values()):
            small, numbers = rounds[1:2], [number for number in landmarks.numbers if not 0.1 <= number <= 2]
        else:
            small, numbers = [rounds[0], rounds[2]], [0.0, *landmarks.numbers, *landmarks.beyond]
        largest = max(landmarks.numbers, default=0)
        for landmark in numbers:
            if time.thread_time() > end and landmark != largest:
                continue
            for group in [attrs.evolve(round, landmark=landmark) for round in small], *self._large(rounds[2], landmark):
                try:
                    for round in group:
                        yield from self._tried(round)
                except TooCostly:
                    if 2 < landmark <= largest:
                        self.unreached.add(landmark)

    def _large(self, ordinary: Round, landmark: float) -> Iterator[Iterable[Round]]:
        """Dims and counts past the landmark; the width of the points; the number of tokens."""
        large, size = attrs.evolve(ordinary, landmark=landmark, large=True), math.floor(landmark) + 1
        yield (attrs.evolve(large, instance=it) for it in self.instances.past(landmark, ordinary.instance))
        if self.sampler.has_free_width and landmark > 2:
            yield [attrs.evolve(large, least_width=width) for width in (size, size - 1)]
        if self.sampler.has_clouds and landmark > FEW_TOKENS:
            nodes = ordered(node for comparison in self.sampler.comparisons.values() for node in comparison.nodes)
            is_counted = any(node.op is ops.CLUSTERS or sees_tokens(node) for node in nodes)
            if size <= (_MOST_COUNTED if is_counted else _MOST_TOKENS):
                yield [attrs.evolve(large, tokens=size + size // 2 + 4)]  # some have no weight
            elif is_counted and landmark in self.sampler.landmarks.numbers:
                self.unreached.add(landmark)

    def _is_closed(self, instance: Instance) -> bool:
        """Whether there is nothing to draw."""
        return not (self.sampler.has_drawn or instance.dims or self.sampler.error)

    def _tried(self, round: Round) -> Iterator[tuple[Failure, bool]]:
        value = self._asked(round.instance)
        comparison = self.sampler.comparison(round, value)
        if is_on_maps(value) and comparison is None:
            return
        for style, sample in self.sampler.samples(round, comparison, [round]):
            outcome, ordinary = self.sampler.outcome(round, value, comparison, sample), style.ordinary
            if outcome is Outcome.ONE_FAULT and ordinary and style.change and comparison:
                ordinary = not comparison.is_lossy(sample)
            yield Failure(round, comparison, sample, outcome), ordinary
            if (not sample and not isinstance(value, Connective)) or self._is_closed(round.instance):
                return

    def _asked(self, instance: Instance) -> Value:
        """The claim, or what it denies."""
        claim = instance.claim
        assert isinstance(claim, Node | Equality | Connective)
        value = Connective("not", (claim,), claim.free) if self.denied else claim
        inner, is_denied = unwrapped(value)
        return value if is_denied else inner

    def _shrunk(self, failure: Failure) -> Failure:
        round, comparison, sample = failure.round, failure.comparison, failure.sample
        value = self._asked(round.instance)
        end = time.thread_time() + _SECONDS / 2

        def fails(candidate: Sample) -> bool:
            try:
                return self.sampler.outcome(round, value, comparison, candidate) is failure.outcome
            except TooCostly:
                return False

        before = None
        while sample is not before and failure.outcome is not Outcome.UNKNOWN:
            before = sample
            for key in [key for key in reversed(list(sample)) if key not in round.instance.fixed]:
                candidates = ({**sample, key: other} for other in simpler(sample[key]) if time.thread_time() < end)
                sample = next(filter(fails, candidates), sample)
        return attrs.evolve(failure, sample=sample)
