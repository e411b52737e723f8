"""Chooses values for the dims and params that have none, such that the claim makes sense."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import attrs
import numpy as np

from dia.check.statements import DimKey, Elaborator
from dia.check.values import Value
from dia.laws.claims import Claim
from dia_runtime.errors import CheckError, InputError
from dia_runtime.ir import operations as ops
from dia_runtime.ir.size import known
from dia_runtime.state import Floats

ROUNDS = 12
_FIRST_ATTEMPTS, _LATER_ATTEMPTS = 300, 12


@attrs.frozen(eq=False)
class Instance:
    """The claim for one choice. `fixed` has the keys of the drawn `params` that its graph holds only for."""

    elaborator: Elaborator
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


class Instances:
    """`symbolic` has checked the claim with nothing chosen."""

    def __init__(self, claim: Claim, symbolic: Elaborator, random: np.random.Generator) -> None:
        self.claim, self.random, self.dims = claim, random, list(symbolic.unset_dims)
        unset = unset_params(symbolic)
        self.numbers = [key for key in unset if not symbolic.inputs[key].node.shape]
        self.whole = set(self.numbers)  # until a fraction is seen to do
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

    def _made(self, dims: Mapping[DimKey, int], numbers: Mapping[str, Floats]) -> Instance | None:
        params = dict(numbers)
        try:
            elaborator, claim = self.claim.elaborated(dims, params)
            for key in unset_params(elaborator):
                params[key] = some_array(self.random, known(elaborator.solver.shape(elaborator.inputs[key].node)))
            if len(params) > len(numbers):  # an entry may decide a condition
                elaborator, claim = self.claim.elaborated(dims, params)
        except (CheckError, InputError) as error:
            self.error = self.error or error
            return None
        return Instance(elaborator, claim, dims, params, frozenset(elaborator.size_keys))
