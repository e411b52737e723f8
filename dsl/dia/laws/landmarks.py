"""The numbers in a claim, and the samples that reach past them: `min(x, 5000)` differs from x only out there."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TypeAlias

import attrs
import numpy as np

from dia.laws.claims import ClaimElaborator
from dia.laws.samples import POSITION, Cloud, Sample, Style
from dia.passes.sequence import lowered_node
from dia.passes.simplify.repetition import counts_in
from dia_runtime.arrays import Floats
from dia_runtime.backends.choice import evaluator_for
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Integral, Kind, Node, Reduction
from dia_runtime.ir.pipeline import Settings
from dia_runtime.ir.plan import sees_tokens
from dia_runtime.ir.traits import Primitive
from dia_runtime.ir.walk import ordered
from dia_runtime.run.program import batched

_MOST_WRITTEN, _MOST_COMPUTED = 12, 6
_SHORT_ARRAY = 4  # of a longer one, only the largest entry is a landmark
_LARGEST = 1e300

_Draw: TypeAlias = Callable[[np.random.Generator, float, tuple[int, ...]], Floats]


class Landmarks:
    """`numbers` are magnitudes, the farthest from 1 first. Of many, it keeps some from all over their range.

    They are the literals of the claim and of the definitions that it uses, and all that is computed from those alone.
    """

    def __init__(self, symbolic: ClaimElaborator) -> None:
        self._met = list(symbolic.met)
        self._sizes = {node: _magnitudes(value) for node, value in _values(symbolic).items()}
        written = {size for node, sizes in self._sizes.items() if symbolic.met[node] for size in sizes}
        computed = {size for sizes in self._sizes.values() for size in sizes} - written
        chosen = [*_thinned(written, _MOST_WRITTEN), *_thinned(computed, _MOST_COMPUTED)]
        self.numbers = sorted(chosen, key=lambda number: (-abs(math.log(number)), number))

    @property
    def beyond(self) -> list[float]:
        """At most one number, past the products and quotients of any two, as `min(x / 1000, 50)` needs."""
        far = max(self.numbers[0], 1 / self.numbers[0]) if self.numbers else 0
        return [float(math.ceil(3 * far * far))] if 2 < far < 1e100 else []

    def bounds_on_sizes(self, counts: Collection[str], sides: Iterable[Node]) -> set[float]:
        """The numbers that the claim holds against a size, a count of tokens or clusters, or a param in `counts`."""
        sized, nodes = set[Node](), ordered([*self._met, *sides])
        tops = [Integral.of(node).top for node in nodes if sees_tokens(node)]
        for node in nodes:
            is_count = node.op in (ops.SIZE, ops.CLUSTERS) or (node.op is ops.PARAM and node.attribute in counts)
            is_count |= sees_tokens(node) and node.attribute is Reduction.COUNT
            unknown = [part for part in node.args if part not in self._sizes and part.op is not ops.CONSTANT]
            if is_count or (isinstance(node.op, Primitive) and not node.shape and unknown and sized >= set(unknown)):
                sized.add(node)
        choices = [node for node in sized if isinstance(node.op, Primitive) and (node.op.jumps or not node.op.rounds)]
        return {size for node in ordered(choices + tops) if not node.shape for size in self._sizes.get(node, ())}

    def styles(self, number: float, tokens: int, is_slow: bool) -> list[Style]:
        """Points and params at the number, beside it and past it; then positions and weights that far apart.

        Those for 0, which every claim has, are the arrays whose entries are all 0, or all another small whole number.
        """
        if number == 0:
            levels = [_everywhere(_at, level) for level in (0.0, 1.0, -1.0, 2.0, -2.0)]
            return [Style(2, change=change) for change in (*levels, *[_zeroed] * 3)]
        if is_slow:
            changes = [_everywhere(draw, number) for draw in (_past, _negated(_past), _scattered)]
            return [Style(4, change=change) for change in (*changes, _placed(number, 1, 2 * number + 1))]
        past = [_everywhere(draw, number) for draw in (_past, _negated(_past))]
        changes = [_everywhere(draw, number) for draw in _DRAWS[2:]]
        changes += [_here_and_there([number, number, *self.numbers])] * 4
        changes += [_placed(number, 1, query) for query in (number, 2 * number + 1)]
        changes += [_placed(number, -1, 0), _placed(number, -1, -2 * number - 1), _weighed(number)]
        return [
            *[Style(tokens, change=change, ordinary=True) for change in past],
            *[Style(8, change=change) for change in changes],
        ]


def _values(symbolic: ClaimElaborator) -> dict[Node, Floats]:
    """Of the arrays that the checker met, those that need no sample. Numbers only, where a measure must be read."""
    static: dict[Node, bool] = {}
    for node in ordered(symbolic.met):
        is_input = node.op in (ops.PARAM, ops.MEMORY)
        is_unset = node.op is ops.SIZE or (is_input and not node.args and node.attribute not in symbolic.values)
        if not is_unset and all(isinstance(size, int) for size in node.shape) and static.keys() >= set(node.args):
            is_plain = isinstance(node.op, Primitive) or node.op in (ops.CONSTANT, ops.PARAM)
            static[node] = is_plain and all(static[argument] for argument in node.args)
    known = [node for node in symbolic.met if node in static and node.kind is Kind.ARRAY]
    arrays = [node for node in known if static[node]]
    numbers = [node for node in known if not static[node] and not node.shape]
    roots = [lowered_node(build.apply(ops.ARRAY, *numbers), True, counts_in(symbolic))] if numbers else []
    evaluator = evaluator_for(np.dtype(np.float64), batched(symbolic.values), Settings("auto" if roots else "numpy"))
    with np.errstate(all="ignore"):
        values = [value[0] for value in evaluator.evaluate([*arrays, *roots])]
    found = [*values[:-1], *values[-1]] if roots else values
    return dict(zip([*arrays, *numbers], map(np.asarray, found), strict=True))


def _magnitudes(value: Floats) -> set[float]:
    """Without 0, 1 and 2, which every claim is tried at."""
    sizes = np.abs(np.ravel(value))
    sizes = sizes[(sizes > 1 / _LARGEST) & (sizes < _LARGEST)]
    return set(sizes.tolist() if sizes.size <= _SHORT_ARRAY else [float(sizes.max())]) - {1.0, 2.0}


def _thinned(numbers: Iterable[float], most: int) -> list[float]:
    ranked = sorted(numbers)
    return [ranked[k] for k in sorted(set(np.linspace(0, len(ranked) - 1, min(most, len(ranked))).round().astype(int)))]


def _with_few_digits(values: Floats) -> Floats:
    """So that a counterexample reads well."""
    exponents = np.floor(np.log10(np.abs(values))) - 3
    up, down = 10.0 ** np.maximum(exponents, 0), 10.0 ** np.maximum(-exponents, 0)
    return np.asarray(np.round(values * down / up) * up / down)


def _at(random: np.random.Generator, number: float, shape: tuple[int, ...]) -> Floats:
    return np.full(shape, number)


def _just_past(random: np.random.Generator, number: float, shape: tuple[int, ...]) -> Floats:
    return np.asarray(number + min(number, 1) * random.choice([1 / 64, 1 / 16, 1 / 4, 1 / 2], shape))


def _past(random: np.random.Generator, number: float, shape: tuple[int, ...]) -> Floats:
    return _with_few_digits(np.asarray(number * random.uniform(1.1, 3, shape)))


def _within(random: np.random.Generator, number: float, shape: tuple[int, ...]) -> Floats:
    return np.asarray(_with_few_digits(np.asarray(number * random.uniform(0.01, 0.3, shape))) * _signs(random, shape))


def _scattered(random: np.random.Generator, number: float, shape: tuple[int, ...]) -> Floats:
    return np.asarray(_past(random, number, shape) * _signs(random, shape))


def _signs(random: np.random.Generator, shape: tuple[int, ...]) -> Floats:
    return np.asarray(random.choice([-1.0, 1.0], shape))


def _negated(draw: _Draw) -> _Draw:
    return lambda random, number, shape: np.asarray(-draw(random, number, shape))


_DRAWS = (_past, _negated(_past), _at, _negated(_at), _just_past, _negated(_just_past), _within, _scattered)
_Change: TypeAlias = Callable[[np.random.Generator, Sample], Sample]


def _with_points(sample: Sample, points: Callable[[Floats], Floats]) -> Sample:
    return {
        key: attrs.evolve(value, points=points(value.points)) if isinstance(value, Cloud) else points(value)
        for key, value in sample.items()
        if key != POSITION
    }


def _everywhere(draw: _Draw, number: float) -> _Change:
    return lambda random, sample: _with_points(sample, lambda old: draw(random, number, old.shape))


def _here_and_there(numbers: Sequence[float]) -> _Change:
    """Each array has a landmark of its own, in all its entries, in some, or in none."""

    def points(random: np.random.Generator, old: Floats) -> Floats:
        new = _DRAWS[random.integers(len(_DRAWS))](random, random.choice(numbers), old.shape)
        return np.where(random.random(old.shape) < random.choice([0, 0.5, 1, 1]), new, old)

    return lambda random, sample: _with_points(sample, functools.partial(points, random))


def _zeroed(random: np.random.Generator, sample: Sample) -> Sample:
    return _with_points(sample, lambda old: np.zeros_like(old) if random.random() < 0.5 else old)


def _placed(number: float, sign: int, query: float) -> _Change:
    """Tokens just inside, on and outside the edge of a window of that length."""
    marks = sign * np.array([0, number, 2 * number + 1, number + 1, 1, number - 1, number + 0.5, number / 2]) + 0.0

    def change(random: np.random.Generator, sample: Sample) -> Sample:
        clouds = {
            key: Cloud(value.points, None, np.resize(marks, len(value.points)))
            for key, value in sample.items()
            if isinstance(value, Cloud)
        }
        return {**clouds, POSITION: np.array(float(query))} if POSITION in sample else clouds

    return change


def _weighed(number: float) -> _Change:
    """One token outweighs each other by more than the number, or its reciprocal."""
    heavy = float(math.ceil(10 * max(number, 1 / number)))
    return lambda random, sample: {
        key: attrs.evolve(value, weights=random.permutation([heavy, *[1.0] * (len(value.points) - 1)]))
        for key, value in sample.items()
        if isinstance(value, Cloud)
    }
