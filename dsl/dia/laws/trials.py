"""Tries a claim on seeded samples, and shrinks the first on which it fails."""

from __future__ import annotations

import time
from collections.abc import Iterator

import attrs
import numpy as np

from dia.check.statements import Elaborator
from dia.check.values import Connective, Equality, MapValue, Value
from dia.laws.claims import Claim
from dia.laws.comparisons import Comparison, Outcome, applied, node_of
from dia.laws.instances import Instance, Instances, some_array, some_size
from dia.laws.samples import Cloud, Sample, Style, simpler, some_cloud, some_points, some_state, styles
from dia_runtime.errors import CheckError
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Node
from dia_runtime.ir.size import known
from dia_runtime.state import Floats

_SECONDS = 5  # a slow claim has fewer rounds, and its counterexample is shrunk less
_LEAST_ROUNDS = 4
_WIDTH_ATTEMPTS = 300


@attrs.frozen(eq=False)
class Failure:
    """`comparison` is None for a claim that is no single comparison."""

    instance: Instance
    comparison: Comparison | None
    sample: Sample
    outcome: Outcome


def unwrapped(value: Value) -> tuple[Value, bool]:
    """An equality and whether it is denied; any other claim as it is."""
    inner, denied = value, False
    while isinstance(inner, Connective) and inner.operator == "not":
        inner, denied = inner.parts[0], not denied
    return (inner, denied) if isinstance(inner, Equality) else (value, False)


def is_on_maps(value: Value) -> bool:
    return isinstance(value, Equality) and isinstance(value.left, MapValue)


class Trials:
    """`denied` says that the claim is `!=`; then it is the equality that is tried."""

    def __init__(self, claim: Claim, symbolic: Elaborator, denied: bool) -> None:
        self.random, self.denied = np.random.default_rng(0), denied
        self.instances = Instances(claim, symbolic, self.random)
        self.end = time.thread_time() + _SECONDS
        self.error: CheckError | None = None
        self._comparisons: dict[tuple[Instance, Value, int], Comparison] = {}

    def failure(self) -> Failure | None:
        """By choice one where the values differ. If no sample decided anything, it is one whose outcome is unknown."""
        firsts: dict[Outcome, Failure] = {}
        for found, ordinary in self._tried():
            if found.outcome is Outcome.DIFFERENT:
                return self._shrunk(found)
            is_telling = ordinary or found.outcome is not Outcome.ONE_FAULT
            firsts.setdefault(found.outcome if is_telling else Outcome.UNKNOWN, found)
        if not firsts:
            assert self.error is not None
            raise self.error
        if Outcome.ONE_FAULT in firsts:
            return self._shrunk(firsts[Outcome.ONE_FAULT])
        return None if Outcome.SAME in firsts else self._shrunk(firsts[Outcome.UNKNOWN])

    def _tried(self) -> Iterator[tuple[Failure, bool]]:
        for round, instance in self.instances:
            if round >= _LEAST_ROUNDS and time.thread_time() > self.end:
                return
            value = self._asked(instance)
            comparison = self._comparison(instance, value, round)
            if is_on_maps(value) and comparison is None:
                continue
            for style, sample in self._samples(instance, comparison, round):
                if isinstance(value, Equality) and comparison is not None:
                    outcome = comparison.outcome(sample)
                else:
                    outcome = self._outcome(instance, value, sample, round)
                yield Failure(instance, comparison, sample, outcome), style.ordinary
                if not sample and not instance.dims and not isinstance(value, Connective):
                    return

    def _asked(self, instance: Instance) -> Value:
        """The claim, or what it denies."""
        claim = instance.claim
        assert isinstance(claim, Node | Equality | Connective)
        value = Connective("not", (claim,), claim.free) if self.denied else claim
        inner, is_denied = unwrapped(value)
        return value if is_denied else inner

    def _comparison(self, instance: Instance, value: Value, round: int) -> Comparison | None:
        """The two sides, if it has two. Maps are taken on some width that both accept."""
        if is_on_maps(value):
            assert isinstance(value, Equality)
            return self._on_some_width(instance, value, round)
        if isinstance(value, Equality):
            nodes = [node_of(value.left), node_of(value.right)]
        elif isinstance(value, Node) and value.op in (ops.LESS, ops.LESS_EQUAL):
            nodes = list(value.args)
        else:
            return None
        if (instance, value, 0) not in self._comparisons:
            self._comparisons[instance, value, 0] = Comparison(instance, nodes)
        return self._comparisons[instance, value, 0]

    def _on_some_width(self, instance: Instance, equality: Equality, round: int) -> Comparison | None:
        elaborator, sides = instance.elaborator, (equality.left, equality.right)
        try:
            with elaborator.tentatively(keep=False):
                needed = applied(elaborator, sides, elaborator.solver.fresh("d"))[1].query.shape[0]
                needed = elaborator.solver.resolve(needed)
        except CheckError as error:
            self.error = error
            return None
        for attempt in range(1 if isinstance(needed, int) else _WIDTH_ATTEMPTS):
            width = needed if isinstance(needed, int) else some_size(self.random, round, attempt)
            try:
                if (instance, equality, width) not in self._comparisons:
                    comparison = Comparison(instance, *applied(elaborator, sides, width))
                    self._comparisons[instance, equality, width] = comparison
                return self._comparisons[instance, equality, width]
            except CheckError as error:
                self.error = self.error or error
        return None

    def _samples(self, instance: Instance, comparison: Comparison | None, round: int) -> Iterator[tuple[Style, Sample]]:
        elaborator, random = instance.elaborator, self.random
        memories = {
            key: known(elaborator.solver.shape(given.node))[0]
            for key, given in elaborator.inputs.items()
            if given.keyword == "memory" and len(given.node.args) == 1 and key not in elaborator.values
        }
        arguments = comparison and comparison.arguments
        widths = known((*arguments.table.shape, *arguments.query.shape)) if arguments else ()
        for style in styles(round, max([1, *widths, *memories.values()]), bool(comparison and comparison.has_ode)):
            sample: dict[str, Floats | Cloud] = {
                key: some_cloud(random, style, width) for key, width in memories.items()
            }
            for key, value in instance.params.items():
                if key in instance.fixed:
                    sample[key] = value
                elif style.whole or style.positive or not arguments:
                    sample[key] = some_points(random, style, value.shape)
                else:
                    sample[key] = some_array(random, value.shape)
            yield style, {**sample, **(some_state(random, style, *widths) if widths else {})}

    def _outcome(self, instance: Instance, value: Value, sample: Sample, round: int) -> Outcome:
        truth = self._truth(instance, value, sample, round)
        return Outcome.UNKNOWN if truth is None else Outcome.SAME if truth else Outcome.DIFFERENT

    def _truth(self, instance: Instance, value: Value, sample: Sample, round: int) -> bool | None:
        """At these params and memories; None where that isn't known."""
        if isinstance(value, Connective):
            deciding, unknown = value.operator == "or", False
            for part in value.parts:
                truth = self._truth(instance, part, sample, round)
                if value.operator == "not":
                    return None if truth is None else not truth
                if truth is deciding:
                    return deciding
                unknown = unknown or truth is None
            return None if unknown else not deciding
        comparison = self._comparison(instance, value, round)
        if is_on_maps(value):
            return None if comparison is None else self._on_some_states(instance, comparison, sample, round)
        if isinstance(value, Equality) and comparison is not None:
            return {Outcome.SAME: True, Outcome.DIFFERENT: False}.get(comparison.outcome(sample))
        assert isinstance(value, Node)
        # The sides of < are computed apart, so that they are simplified as they would be by themselves.
        a, b = (comparison or Comparison(instance, [build.constant(0), value])).results(sample)
        if not isinstance(a, np.ndarray) or not isinstance(b, np.ndarray):
            return None
        return bool(a <= b if value.op is ops.LESS_EQUAL else a < b)

    def _on_some_states(self, instance: Instance, comparison: Comparison, sample: Sample, round: int) -> bool | None:
        truth = None
        for style, state in self._samples(instance, comparison, round):
            outcome = comparison.outcome({**state, **sample})
            if outcome is Outcome.DIFFERENT or (outcome is Outcome.ONE_FAULT and style.ordinary):
                return False
            truth = truth or outcome is Outcome.SAME or None
        return truth

    def _shrunk(self, failure: Failure) -> Failure:
        instance, comparison, sample = failure.instance, failure.comparison, failure.sample
        value = self._asked(instance)
        end = time.thread_time() + _SECONDS / 2

        def fails(candidate: Sample) -> bool:
            if isinstance(value, Equality) and comparison is not None:
                return comparison.outcome(candidate) is failure.outcome
            return self._outcome(instance, value, candidate, 0) is failure.outcome

        before = None
        while sample is not before and failure.outcome is not Outcome.UNKNOWN:
            before = sample
            for key in [key for key in reversed(list(sample)) if key not in instance.fixed]:
                candidates = ({**sample, key: other} for other in simpler(sample[key]) if time.thread_time() < end)
                sample = next(filter(fails, candidates), sample)
        return attrs.evolve(failure, sample=sample)
