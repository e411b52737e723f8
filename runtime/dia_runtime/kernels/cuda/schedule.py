"""What the host needs to know to run a region on a card. Regions of one signature share it, so it holds no nodes.

A kernel's arguments are 64-bit words, each an address or a whole number, and each has a name:

    table3, table3.stride   where an array is, and the bytes from one member of the batch to the next
    count0                  how many tokens a carrier has
    rows                    how many rows the region has
    first, items            which items this launch takes; an item is a tile of one member's rows
    span0, parts0           the tokens of a phase's first integral are cut into parts of this span
    sums0                   the running sums that each part leaves for each item
    done0                   the steps that a loop has taken
    frame                   how often the stage's loop has been observed
    faults                  for each member: 0, the step of the stage's loop that faulted (from 1), or −1
    private                 memory for each thread's large arrays

The tables are numbered: the inputs, each carrier's weights and positions, the outputs, and then the scratch.
"""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

import attrs

THREADS = 128  # in a block
WARP = 32
BLOCK = 128  # tokens, after which sums restart
SPAN = 32  # each part starts at a multiple of this many tokens
ALIGNMENT = 16  # the bytes of the widest load
MOST_WORDS = 512  # that a launch can pass


class Input(NamedTuple):
    table: int


End: TypeAlias = Input | float
"""A loop's first or last step, which is given from outside or written in the source."""


class Variant(NamedTuple):
    """What else the kernels are made for: float32, equal weights, whether several threads share a query's tokens,
    and whether each member's rows start at a multiple of `ALIGNMENT`."""

    single: bool
    even: bool
    split: bool
    aligned: bool


@attrs.frozen(eq=False)
class Kernel:
    """LLVM's text, its `words` with whether each is an address, and the `private` bytes that a thread needs."""

    text: str
    words: dict[str, bool]
    private: int


class Work(NamedTuple):
    """Operations for one row, inside loops with these ends, and for each token of these carriers."""

    operations: int
    loops: tuple[tuple[End, End], ...] = ()
    carriers: tuple[int, ...] = ()


class Partial(NamedTuple):
    """The kernel that sums a part of a carrier's tokens. It leaves `entries` numbers for each lane."""

    kernel: Kernel
    carrier: int
    entries: int
    work: tuple[Work, ...]


class Phase(NamedTuple):
    """The `partials`, then the kernel that joins their sums and does the rest. Without rows, a member is one item."""

    has_rows: bool
    lanes: int
    partials: tuple[Partial, ...]
    kernel: Kernel
    work: tuple[Work, ...]


@attrs.frozen
class Repeat:
    """A loop that moves a table. A step reads the first of the `tables` and writes the second, and then they swap."""

    number: int
    ends: tuple[End, End]
    tables: tuple[int, int]
    step: tuple[Phase | Repeat, ...]
    observing: tuple[Phase | Repeat, ...] | None  # None unless it is the stage's loop


class Scratch(NamedTuple):
    has_rows: bool
    size: int  # in bytes, for one row


@attrs.frozen
class Schedule:
    steps: tuple[Phase | Repeat, ...]
    scratch: tuple[Scratch, ...]
