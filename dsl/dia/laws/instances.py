"""Chooses values for the dims and params that have none, such that the claim makes sense."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping

import attrs
import numpy as np

from dia.check.statements import DimKey, Elaborator
from dia.check.values import Value
from dia.laws.claims import Claim, ClaimElaborator, TooCostly
from dia_runtime.arrays import Floats
from dia_runtime.errors import CheckError, InputError
from dia_runtime.ir import operations as ops
from dia_runtime.ir.size import known

ROUNDS = 12
MOST_ENTRIES = 2_500_000  # in an array whose size a landmark chose
_MORE_STEPS = 10_000  # of the checker, for such sizes
_MOST_ALONE = 4
_FIRST_ATTEMPTS, _LATER_ATTEMPTS = 300, 12


@attrs.frozen(eq=False)
class Instance:
    """The claim for one choice. `fixed` has the keys of the drawn `params` that its graph holds only for."""

    elaborator: ClaimElaborator
    claim: Value
    dims: Mapping[DimKey, int]
    params: Mapping[str, Floats]
    fixed: frozenset[str]


def some_size(random: np.random.Generator, round: int, attempt: int) -> int:
    """The first rounds are the smallest, so that a counterexample is. Failed attempts widen the choice."""
    if round < 3 and attempt < 6:
        return round + 1 + attempt
    reach = (17 if round == ROUNDS - 1 else 5) + attempt // 3 + int(1.03**attempt) // 8
    return int(random.integers(1, reach + 1))


def some_array(random: np.random.Generator, shape: tuple[int, ...]) -> Floats:
    """Of few digits, none of its entries zero. A matrix keeps the size of a vector about as it is."""
    array = np.round(random.standard_normal(shape) / (shape[-1] ** 0.5 if len(shape) > 1 else 1), 3)
    return np.where(array == 0, 0.001, array)


def unset_params(elaborator: Elaborator) -> list[str]:
    given = elaborator.inputs.items()
    return [key for key, it in given if it.node.op is ops.PARAM and not it.node.args and key not in elaborator.values]


def is_past_a_limit(error: CheckError | InputError) -> bool:
    """Whether the claim makes sense at these sizes, and only the checker can't hold it."""
    return "the limit" in error.message


class Instances:
    """`symbolic` has checked the claim with nothing chosen."""

    def __init__(self, claim: Claim, symbolic: ClaimElaborator, random: np.random.Generator) -> None:
        self.claim, self.random, self.dims = claim, random, list(symbolic.unset_dims)
        unset = unset_params(symbolic)
        self.numbers = [key for key in unset if not symbolic.inputs[key].node.shape]
        self.whole = set(self.numbers)  # until a fraction is seen to do
        self.most_steps = 4 * symbolic.all_steps + _MORE_STEPS
        self.error: CheckError | InputError | None = None

    def __iter__(self) -> Iterator[tuple[int, Instance]]:
        """One for each round. If no choice makes sense, the error of the first is raised."""
        first = self._found(0, _FIRST_ATTEMPTS if self.dims or self.numbers else 1)
        if first is None:
            assert self.error is not None
            raise self.error
        numbers = {key: first.params[key] for key in self.numbers}
        self.whole = {
            key for key in numbers if not self._made(first.dims, {**numbers, key: np.asarray(numbers[key] + 0.37)})
        }
        if not self.dims and not self.numbers:
            yield from enumerate([first] * ROUNDS)
            return
        for round in range(ROUNDS):
            instance = self._found(round, _LATER_ATTEMPTS) or first
            yield round, attrs.evolve(instance, fixed=instance.fixed | self.whole)

    def past(self, number: float, first: Instance) -> Iterator[Instance]:
        """With the dims, and the params that the graph depends on, past the number and at it: all, and each alone."""
        if number == 0:
            yield from self._negative(first)
            return
        keys: list[DimKey | str] = [key for key in first.params if key in first.fixed]
        is_whole = self.whole.issuperset(keys)
        keys += self.dims * (number > 2)
        if not keys or (is_whole and number < 2):
            return
        alone = [[key] for key in keys[:_MOST_ALONE]] * (len(keys) > 1)
        targets = [(keys, number, 1), (keys, number, 0), *[(chosen, number, 1) for chosen in alone]]
        targets += [([key], -number, -1) for key in keys[:_MOST_ALONE] if key in first.params]
        for chosen, start, direction in targets:
            attempts = (
                self._moved(first, chosen, start, direction, k) for k in range(_LATER_ATTEMPTS if direction else 1)
            )
            if instance := next(filter(None, attempts), None):
                yield attrs.evolve(instance, fixed=instance.fixed | self.whole)

    def _negative(self, first: Instance) -> Iterator[Instance]:
        """Negative values of the whole params. −1 may not do: in f^(3 + h / 2), the first that does is h = −2."""
        for key in sorted(self.whole)[:_MOST_ALONE]:
            attempts = (self._moved(first, [key], -k, 0, 0) for k in range(1, _LATER_ATTEMPTS + 1))
            for instance in itertools.islice(filter(None, attempts), 2):
                yield attrs.evolve(instance, fixed=instance.fixed | self.whole)

    def _moved(
        self, first: Instance, chosen: Collection[DimKey | str], start: float, direction: int, attempt: int
    ) -> Instance | None:
        def whole(before: float) -> int:
            unit = max(round(abs(before)), 1) if attempt == 1 else 1  # a multiple of a valid size is often valid
            return (math.trunc(start) // unit + direction * max(attempt, 1)) * unit

        real = start + direction * min(abs(start), 1) / 2
        dims = {key: whole(size) if key in chosen else size for key, size in first.dims.items()}
        numbers = {key: first.params[key] for key in self.numbers}
        for key in numbers.keys() & chosen:
            numbers[key] = np.array(float(whole(float(numbers[key])) if key in self.whole else real))

        def array(key: str, shape: tuple[int, ...]) -> Floats:
            if math.prod(shape) > MOST_ENTRIES:
                raise TooCostly
            return np.full(shape, real) if key in chosen else some_array(self.random, shape)

        self.error = None
        instance = self._made(dims, numbers, array, self.most_steps)
        if self.error and is_past_a_limit(self.error):
            raise TooCostly
        return instance

    def _found(self, round: int, attempts: int) -> Instance | None:
        for attempt in range(attempts):
            dims = {key: some_size(self.random, round, attempt) for key in self.dims}
            instance = self._made(dims, {key: self._number(key, round, attempt) for key in self.numbers})
            if instance is not None:
                return instance
        return None

    def _number(self, key: str, round: int, attempt: int) -> Floats:
        if key not in self.whole:
            number = some_array(self.random, ())
            return np.asarray(np.abs(number)) if attempt % 2 else number
        # A count may be 0, and an index below it: first all of them at once, then some.
        if round in (3, 4) and self.random.random() < 0.8**attempt:
            return np.array(3.0 - round)
        return np.array(float(some_size(self.random, round, attempt) - (round > 4 and self.random.random() < 0.5)))

    def _made(
        self,
        dims: Mapping[DimKey, int],
        numbers: Mapping[str, Floats],
        array: Callable[[str, tuple[int, ...]], Floats] | None = None,
        most_steps: float = math.inf,
    ) -> Instance | None:
        params = dict(numbers)
        try:
            elaborator, claim = self.claim.elaborated(dims, params, most_steps)
            for key in unset_params(elaborator):
                shape = known(elaborator.solver.shape(elaborator.inputs[key].node))
                params[key] = array(key, shape) if array else some_array(self.random, shape)
            if len(params) > len(numbers):  # an entry may decide a condition
                elaborator, claim = self.claim.elaborated(dims, params, most_steps)
        except (CheckError, InputError) as error:
            self.error = self.error or error
            return None
        return Instance(elaborator, claim, dims, params, frozenset(elaborator.size_keys))
