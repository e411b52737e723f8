"""What one round of samples says of a claim: it draws them, and follows the connectives down to the comparisons."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator, Sequence

import attrs
import numpy as np

from dia.check.values import Connective, Equality, MapValue, Value
from dia.laws.claims import ClaimElaborator, TooCostly
from dia.laws.comparisons import Comparison, Outcome, applied, node_of
from dia.laws.instances import MOST_ENTRIES, Instance, Instances, is_past_a_limit, some_array, some_size
from dia.laws.landmarks import Landmarks
from dia.laws.samples import Cloud, Sample, Style, enough_tokens, some_cloud, some_points, some_state, styles
from dia_runtime.arrays import Floats
from dia_runtime.errors import CheckError
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Node
from dia_runtime.ir.size import known

_WIDTH_ATTEMPTS = 300
FEW_TOKENS = 8
_TRUTHS = {Outcome.SAME: True, Outcome.DIFFERENT: False}


@attrs.frozen(eq=False)
class Round:
    """Some samples of one instance. The first rounds are the smallest.

    Those that reach past a `landmark` do so with their points, or else with their sizes: then they are `large`.
    """

    number: int
    instance: Instance
    landmark: float | None = None
    large: bool = False
    least_width: int = 0
    tokens: int = FEW_TOKENS


def is_on_maps(value: Value) -> bool:
    return isinstance(value, Equality) and isinstance(value.left, MapValue)


def _opened(value: Value) -> Value:
    """Turns a node of `and`, `or`, `not` or `!=` back into a claim, so that its comparisons allow for rounding."""
    if not isinstance(value, Node):
        return value
    if value.op in (ops.AND, ops.OR, ops.NOT):
        return Connective(value.op.name, value.args, value.free)
    if value.op is ops.NOT_EQUAL:
        return Connective("not", (build.apply(ops.EQUAL, *value.args),), value.free)
    return value


class Sampler:
    """It keeps each comparison that it makes, and notes what kinds of value the claim lets it choose."""

    def __init__(self, symbolic: ClaimElaborator, instances: Instances) -> None:
        self.symbolic, self.instances, self.random = symbolic, instances, instances.random
        self.comparisons: dict[tuple[Instance, Value, int], Comparison] = {}
        self.error: CheckError | None = None  # why maps took no width
        self.has_drawn = self.has_clouds = self.has_free_width = False

    @functools.cached_property
    def landmarks(self) -> Landmarks:
        return Landmarks(self.symbolic)

    def comparison(self, round: Round, value: Value, flipped: bool = False) -> Comparison | None:
        """The two sides, if it has two. Maps are taken on some width that both accept."""
        if is_on_maps(value):
            assert isinstance(value, Equality)
            comparison = self._on_some_width(round, value)
        elif isinstance(value, Equality):
            comparison = self._of(round.instance, value, [node_of(value.left), node_of(value.right)])
        elif isinstance(value, Node) and value.op in (ops.LESS, ops.LESS_EQUAL, ops.EQUAL):
            comparison = self._of(round.instance, value, list(value.args[:: -1 if flipped else 1]), flipped)
        else:
            return None
        if comparison is not None:
            comparison.frugal = round.landmark is not None
            if round.large:
                comparison.check_affordable(round.tokens)
        return comparison

    def _of(self, instance: Instance, value: Value, nodes: list[Node], variant: int = 0) -> Comparison:
        if (instance, value, variant) not in self.comparisons:
            self.comparisons[instance, value, variant] = Comparison(instance, nodes)
        return self.comparisons[instance, value, variant]

    def _on_some_width(self, round: Round, equality: Equality) -> Comparison | None:
        instance, sides = round.instance, (equality.left, equality.right)
        elaborator = instance.elaborator
        elaborator.most_steps = elaborator.all_steps + self.instances.most_steps if round.large else math.inf
        try:
            with elaborator.tentatively(keep=False):
                needed = applied(elaborator, sides, elaborator.solver.fresh("d"))[1].query.shape[0]
                needed = elaborator.solver.resolve(needed)
        except CheckError as error:
            self.error = error
            return None
        self.has_free_width |= not isinstance(needed, int)
        widths: Iterable[int] = (some_size(self.random, round.number, k) for k in range(_WIDTH_ATTEMPTS))
        if isinstance(needed, int):
            widths = [needed]
        elif round.least_width:
            if round.least_width > MOST_ENTRIES // round.tokens:
                raise TooCostly
            widths = range(round.least_width, round.least_width + _WIDTH_ATTEMPTS)
        for width in widths:
            try:
                if (instance, equality, width) not in self.comparisons:
                    comparison = Comparison(instance, *applied(elaborator, sides, width))
                    self.comparisons[instance, equality, width] = comparison
                return self.comparisons[instance, equality, width]
            except CheckError as error:
                if round.large and is_past_a_limit(error):
                    raise TooCostly from None
                self.error = self.error or error
        return None

    def _styles(self, round: Round, width: int, is_slow: bool) -> list[Style]:
        if round.large:
            wide = [Style(round.tokens, scale=max(1, round.tokens - FEW_TOKENS)), Style(round.tokens, positive=True)]
            return wide[is_slow:]
        if round.landmark is not None:
            return self.landmarks.styles(round.landmark, enough_tokens(width), is_slow)
        return styles(round.number, width, is_slow)

    def samples(
        self, round: Round, comparison: Comparison | None, like: Sequence[Round]
    ) -> Iterator[tuple[Style, Sample]]:
        """In the styles of the rounds `like`."""
        instance, random = round.instance, self.random
        elaborator = instance.elaborator
        memories = {
            key: known(elaborator.solver.shape(given.node))[0]
            for key, given in elaborator.inputs.items()
            if given.keyword == "memory" and len(given.node.args) == 1 and key not in elaborator.values
        }
        arguments = comparison and comparison.arguments
        widths = known((*arguments.table.shape, *arguments.query.shape)) if arguments else ()
        widest, is_slow = max([1, *widths, *memories.values()]), bool(comparison and comparison.has_ode)
        self.has_clouds |= bool(memories or widths)
        self.has_drawn |= bool(memories or widths or instance.params)
        if round.large and (memories or widths) and round.tokens * widest > MOST_ENTRIES:
            raise TooCostly
        for style in [style for other in like for style in self._styles(other, widest, is_slow)]:
            sample: dict[str, Floats | Cloud] = {
                key: some_cloud(random, style, width) for key, width in memories.items()
            }
            for key, value in instance.params.items():
                is_plain = style.whole or style.positive or not arguments
                sample[key] = some_points(random, style, value.shape) if is_plain else some_array(random, value.shape)
            sample |= some_state(random, style, *widths) if widths else {}
            sample |= style.change(random, sample) if style.change else {}
            yield style, sample | {key: value for key, value in instance.params.items() if key in instance.fixed}

    def outcome(self, round: Round, value: Value, comparison: Comparison | None, sample: Sample) -> Outcome:
        if isinstance(value, Equality) and comparison is not None:
            return comparison.outcome(sample)
        truth = self._truth(round, value, sample)
        return Outcome.UNKNOWN if truth is None else Outcome.SAME if truth else Outcome.DIFFERENT

    def _truth(self, round: Round, value: Value, sample: Sample, negated: bool = False) -> bool | None:
        """Of the value or its negation, at these params and memories; None where that isn't known.

        A negation is carried down to the comparisons, since `not a < b` allows a tie and `not a <= b` doesn't.
        """
        value = _opened(value)
        if isinstance(value, Connective) and value.operator == "not":
            return self._truth(round, value.parts[0], sample, not negated)
        if isinstance(value, Connective):
            deciding, unknown = (value.operator == "or") != negated, False
            for part in value.parts:
                truth = self._truth(round, part, sample, negated)
                if truth is deciding:
                    return deciding
                unknown = unknown or truth is None
            return None if unknown else not deciding
        if isinstance(value, Node) and value.op is ops.SELECT:
            taken = self._exact_truth(round.instance, value.args[0], sample)
            return None if taken is None else self._truth(round, value.args[1 if taken else 2], sample, negated)
        if isinstance(value, Node) and value.op in (ops.LESS, ops.LESS_EQUAL):
            comparison = self.comparison(round, value, flipped=negated)
            assert comparison is not None
            return _TRUTHS.get(comparison.order(sample, is_strict=(value.op is ops.LESS) != negated))
        comparison = self.comparison(round, value)
        if is_on_maps(value):
            truth = None if comparison is None else self._on_some_states(round, comparison, sample, negated)
        elif comparison is not None:
            truth = _TRUTHS.get(comparison.outcome(sample))
        else:
            assert isinstance(value, Node)
            truth = self._exact_truth(round.instance, value, sample)
        return None if truth is None else truth != negated

    def _exact_truth(self, instance: Instance, condition: Node, sample: Sample) -> bool | None:
        (result,) = self._of(instance, condition, [condition], variant=2).results(sample)
        return bool(result) if isinstance(result, np.ndarray) else None

    def _on_some_states(self, round: Round, comparison: Comparison, sample: Sample, negated: bool) -> bool | None:
        """Whether two maps agree. Where that would refute the claim, the states reach past every landmark first."""
        truth, like = None, [round]
        like += [attrs.evolve(round, landmark=None)] * (round.landmark is not None and not round.large)
        like += [attrs.evolve(round, landmark=number, large=False) for number in self.landmarks.numbers * negated]
        for style, state in self.samples(round, comparison, like):
            outcome = comparison.outcome({**state, **sample})
            if outcome is Outcome.DIFFERENT or (outcome is Outcome.ONE_FAULT and style.ordinary and not style.change):
                return False
            truth = truth or outcome is Outcome.SAME or None
        return truth
