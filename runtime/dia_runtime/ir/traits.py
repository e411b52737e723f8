"""What must be said of an operation. No trait has a default, so a new operation can't be half described.

Passes and back ends ask these traits, and keep no lists of operations of their own. `operations.py` has the entries.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from enum import Enum, IntEnum, auto
from typing import Any, NamedTuple, TypeAlias

import attrs

from dia_runtime.ir.array_forms import Array, Namespace
from dia_runtime.ir.pullbacks import Pullback
from dia_runtime.ir.size import Shape

ShapeRule: TypeAlias = Callable[[list[Shape], Any], Shape]
"""From the operands' shapes and the node's attribute."""

Bounds: TypeAlias = Callable[..., list[Any]]
"""A rule of `intervals.py`."""


class Kind(Enum):
    ARRAY = "array"
    TRUTH = "truth"
    TABLE = "table"  # its shape is that of one row
    CARRIER = "carrier"
    TOKEN = "token"


class Precision(IntEnum):
    """An operation has the highest precision among its operands. Only RUN is ever float32."""

    CONSTANT = 0
    POSITION = 1
    RUN = 2


class Linearity(Enum):
    NONE = auto()
    ALONE = auto()  # while the other operands are held fixed, as a · b is in a
    JOINT = auto()  # in all the operands at once, as a + b is


class Parity(Enum):
    """What the result does when this operand alone changes sign."""

    NONE = auto()
    ODD = auto()
    EVEN = auto()


class Jump(Enum):
    """Whether the last digit of the operand can change the result by much."""

    NEVER = auto()
    ORDER = auto()  # where it passes another number, as in a < b: among points, a tie there is an accident
    EXACT = auto()  # at values that programs hit on purpose, as in floor(log(16) / log(2))


@attrs.frozen(kw_only=True)
class Operand:
    """One that `selects` (an index, a seed, a condition) keeps its own precision, and doesn't raise the result's."""

    linearity: Linearity
    parity: Parity
    jump: Jump
    selects: bool


GENERAL = Operand(linearity=Linearity.NONE, parity=Parity.NONE, jump=Jump.NEVER, selects=False)


@attrs.frozen(eq=False, repr=False, kw_only=True)
class Operation:
    """A `total` one has a value wherever its operands do, overflow aside. A `variable` stands for what is bound."""

    name: str
    total: bool
    variable: bool

    def operand(self, place: int) -> Operand:
        return GENERAL

    def __repr__(self) -> str:
        return self.name


@attrs.frozen(eq=False, repr=False, kw_only=True)
class Primitive(Operation):
    """An operation from arrays to an array.

    `array` takes a namespace (NumPy's or one like it), the node and its operands. All operands have the same number of
    leading axes (a batch, then tokens), which broadcast, before the axes of their shape.

    If it is `native`, it has a vector form of its own name in `kernels/emit`: in `primitives.py` or, if it is
    entrywise, in `entrywise.py` or `elementary.py`. Whatever holds a primitive without one runs on arrays.
    """

    variable: bool = attrs.field(default=False, init=False)
    operands: tuple[Operand, ...]  # the last stands for any further ones
    shape: ShapeRule | None  # None where the caller gives the shape
    array: Callable[..., Array]
    pullback: Pullback  # its derivative: see `pullbacks.py`
    bounds: Bounds | None  # without them, its value can rule out no pair of an integral
    kind: Kind
    entrywise: bool  # on equal shapes, or on a number and an array
    commutes: bool
    drops_faults: bool  # an operand that is NaN throughout may leave some of the result sound
    scales_gradient: bool  # its derivative depends on the operands' values, so a fault there can spoil a gradient
    rounds: bool  # its result may be off in the last digit; one that only picks, compares or arranges is exact
    folds: bool  # on constants, it is computed when the node is made
    native: bool
    library: str | None  # the C function that it equals, if it is costly; kernels call that where a last digit matters

    def operand(self, place: int) -> Operand:
        return self.operands[min(place, len(self.operands) - 1)]

    @property
    def moves(self) -> bool:
        """Whether it only picks and arranges entries."""
        return not (self.rounds or self.entrywise) and self.operands[0].linearity is not Linearity.NONE

    @property
    def jumps(self) -> bool:
        return any(operand.jump is not Jump.NEVER for operand in self.operands)


class Domain(NamedTuple):
    """The arguments from `low` to `high`. If it is `closed`, the function is finite at a finite end."""

    low: float
    high: float
    closed: bool


REALS = Domain(-math.inf, math.inf, closed=False)


class Points(NamedTuple):
    """`first`, and every `period` from there in both directions; an infinite period leaves the one point."""

    first: float
    period: float = math.inf


@attrs.frozen(eq=False, repr=False, kw_only=True)
class Function(Primitive):
    """A continuous function of one number, which programs call by its name.

    Between its `turns` and `poles`, both it and its `derivative` are monotone: that is all that its bounds need.
    The derivative is NaN at a kink.
    """

    value: Callable[[Namespace, Array], Array]
    derivative: Callable[[Namespace, Array], Array]
    domain: Domain
    turns: Points | None
    poles: Points | None

    @property
    def has_poles(self) -> bool:
        """Whether it is infinite at some finite argument."""
        return self.poles is not None or (self.domain != REALS and not self.domain.closed)
