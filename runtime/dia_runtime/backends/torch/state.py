"""The arguments of a call as tensors with a batch axis. Whatever is wrong with them is an `InputError`."""

from __future__ import annotations

import math
from collections.abc import Mapping

import attrs
import numpy as np
import torch
from torch import Tensor

from dia_runtime.arrays import Floats, real_array
from dia_runtime.backends.torch.gradients import is_finite, kept
from dia_runtime.backends.torch.modes import may_look
from dia_runtime.backends.torch.task import batch_of
from dia_runtime.columns import Names
from dia_runtime.dataframes import by_label, columns_of
from dia_runtime.errors import InputError, RunError
from dia_runtime.positions import EXACT_BELOW, Residues, check_apart, residues_of
from dia_runtime.state import Measure, all_matched, matched_query
from dia_runtime.values import Carrier

_HALVES = (torch.float16, torch.bfloat16)


@attrs.frozen(eq=False)
class Usual(Carrier):
    """A carrier that says, with no look at its tensors, whether its weights are equal and its positions rise."""

    is_even: bool
    is_in_order: bool


@attrs.frozen(eq=False)
class TensorState:
    """`table` is (batch, rows, d) in the run's dtype, with the queries under the tokens and zeros for padding.

    `form` is the shape of the result but for its last axis, and `dtype` its dtype.
    """

    table: Tensor
    carrier: Usual
    memory: Mapping[str, tuple[Carrier, Tensor]]
    has_query: bool
    form: tuple[int, ...]
    dtype: torch.dtype
    names: Names | None

    def result(self, table: Tensor) -> Tensor:
        """From the last table, which may have the queries alone."""
        rows = table[:, table.shape[1] - (self.carrier.rows - self.carrier.count) :] if self.has_query else table
        result = rows.reshape(*self.form, table.shape[-1]).to(self.dtype, copy=True)
        if self.dtype in _HALVES and may_look() and not is_finite(result):
            raise RunError(f"a moved point is too large for {self.dtype}", hints=["give the points in float32"])
        return result


def tensor_state(
    points: object,
    query: object,
    weights: object,
    positions: object,
    query_positions: object,
    memory: object,
    device: torch.device,
) -> TensorState:
    """What isn't a tensor is put on `device`; a tensor must be there."""
    reader = _Reader(device)
    carrier, table = reader.measure(points, weights, positions, "")
    context = reader.named.get("the points")
    dtype = table.dtype
    table = table.float() if dtype in _HALVES else table
    form: tuple[int, ...] = (carrier.count,)
    if query is not None:
        query_positions = by_label(query_positions, query, "the query positions")
        query = query if context is None else matched_query(query, context)
        queries, places, form = reader.queries(query, query_positions, table)
    elif query_positions is not None:
        raise InputError("there are query positions, but no query")
    memories = reader.memories(memory)
    batch = reader.batch()
    reader.check_positions(batch)
    table = table if batch is None or table.shape[0] == batch else table.expand(batch, -1, -1)
    if query is not None:
        table = torch.cat([table, queries.expand(table.shape[0], -1, -1)], 1)
        both = carrier.positions, places
        carrier = attrs.evolve(carrier, positions=torch.cat([at.expand(batch_of(both), -1) for at in both], 1))
    return TensorState(
        table,
        carrier,
        memories,
        query is not None,
        form if batch is None else (batch, *form),
        dtype,
        context._names if context else None,
    )


class _Reader:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.batches: dict[str, int] = {}
        self.named: dict[str, Measure] = {}  # what came as a Measure or a frame, and so may have names for its columns
        self.large: list[tuple[Floats, Residues]] = []  # the positions that may have been rounded

    def batch(self) -> int | None:
        """None where nothing had a batch axis."""
        sizes = {what: size for what, size in self.batches.items() if size != 1}
        batch = next(iter(sizes.values()), 1)
        if batch == 0 or any(size != batch for size in sizes.values()):
            found = ", ".join(f"{size} for {what}" for what, size in sizes.items())
            raise InputError(f"the batch must have one size, at least 1, but it is {found}")
        return batch if self.batches else None

    def batched(self, value: Tensor, rank: int, what: str) -> Tensor:
        if value.ndim == rank:
            return value[None]
        self.batches[what] = value.shape[0]
        return value

    def tensor(self, value: object, what: str) -> Tensor:
        if isinstance(value, list | tuple) and value and all(isinstance(part, Tensor) for part in value):
            if any(part.shape != value[0].shape for part in value):
                raise InputError(f"{what} are tensors of several shapes", hints=["pad them, and give zero weights"])
            value = torch.stack([self.tensor(part, what) for part in value])
        if type(value) is np.ndarray and value.dtype in (np.float32, np.float64):  # its padding may be NaN
            return torch.tensor(value.copy(), device=self.device)
        if not isinstance(value, Tensor):
            return torch.tensor(real_array(value, what), device=self.device)
        if value.is_complex() or value.is_nested or value.layout != torch.strided:
            raise InputError(f"{what} must be a dense tensor of real numbers")
        if value.device != self.device:
            hints = ["move the module and every tensor to one device, with .to(device)"]
            raise InputError(f"the map runs on {self.device}, but found {what} on {value.device}", hints=hints)
        return value if value.dtype in (torch.float32, *_HALVES) else value.double()

    def measure(self, points: object, weights: object, positions: object, whose: str) -> tuple[Usual, Tensor]:
        what = f"the points{whose}"
        weights, positions = by_label(weights, points, "the weights"), by_label(positions, points, "the positions")
        if columns_of(points, what) is not None:
            points, weights, positions = Measure(points, weights, positions), None, None
        if isinstance(points, Measure):
            self.named = all_matched({**self.named, what: points})
            points = self.named[what]
            weights = points.weights if weights is None else weights
            positions = points if positions is None else positions
            points = points.points
        table = self.tensor(points, what)
        if table.ndim not in (1, 2, 3) or not table.numel():
            raise InputError(f"{what} must be (n, d) or (batch, n, d) with no size 0, not {tuple(table.shape)}")
        table = self.batched(table[:, None] if table.ndim == 1 else table, 2, what)
        count = table.shape[1]
        masses = torch.ones(1, count, dtype=torch.float64, device=self.device) / count
        places = torch.arange(count, dtype=torch.float64, device=self.device)[None]
        if weights is not None:
            masses = _normalised(self.numbers(weights, count, f"the weights{whose}"), f"the weights{whose}")
        if positions is not None:
            places = self.positions(positions, count, f"the positions{whose}")
        self.batch()
        if positions is not None and not is_finite(places):
            places = _finite(kept((masses != 0) | places.isfinite(), places), f"the positions{whose}")
            masses = masses if may_look() else kept(places.isfinite().all(-1), masses, math.nan)
        table = table if weights is None else kept(masses != 0, table)
        is_even = weights is None and (positions is None or may_look())
        return Usual(masses, places, is_even, positions is None), _finite(table, what)

    def numbers(self, value: object, count: int, what: str) -> Tensor:
        """One for each of `count` points, as (batch, count) in float64."""
        numbers = self.tensor(value, what).double()
        shape = tuple(numbers.shape)
        if len(shape) > 2 or (shape or (1,))[-1] != count:
            hints = [f"give one for each point: ({count},), or (batch, {count})"]
            raise InputError(f"{what} have shape {shape}, for {count} point{'s' * (count != 1)}", hints=hints)
        return self.batched(numbers.reshape(shape or (1,)), 1, what)

    def positions(self, value: object, count: int, what: str) -> Tensor:
        places = self.numbers(value.positions if isinstance(value, Measure) else value, count, what)
        if may_look() and (places.abs() >= EXACT_BELOW).any():
            rounded = places.detach().nan_to_num(0, 0, 0).cpu().numpy()
            residues = value._residues if isinstance(value, Measure) else residues_of(_plain(value), rounded)
            self.large.append((rounded, None if residues is None else residues.reshape(rounded.shape)))
        return places

    def check_positions(self, batch: int | None) -> None:
        for member in range((batch or 1) if self.large else 0):
            rows = [
                (near[member % len(near)], None if lost is None else lost[member % len(near)])
                for near, lost in self.large
            ]
            check_apart("the positions", *rows)

    def queries(self, query: object, positions: object, table: Tensor) -> tuple[Tensor, Tensor, tuple[int, ...]]:
        queries, width = self.tensor(query, "the query"), table.shape[-1]
        shape = tuple(queries.shape)
        if len(shape) not in (1, 2, 3) or shape[-1] != width:
            hints = [f"a query is ({width},), m of them are (m, {width}), and a batch is (batch, m, {width})"]
            raise InputError(f"the context is in R^{width}, but the query has shape {shape}", hints=hints)
        queries = self.batched(queries[None] if len(shape) == 1 else queries, 2, "the query").to(table.dtype)
        places = queries.new_zeros((1, queries.shape[1]), dtype=torch.float64)  # then no result reads them
        if positions is not None:
            places = _finite(self.positions(positions, queries.shape[1], "the query positions"), "the query positions")
        return _finite(queries, "the query"), places, shape[-2:-1]

    def memories(self, memory: object) -> dict[str, tuple[Carrier, Tensor]]:
        if memory is None:
            return {}
        if not isinstance(memory, Mapping) or not all(isinstance(name, str) for name in memory):
            raise InputError(
                f"memory must map names to measures, not be a {type(memory).__name__}",
                hints=['write memory={"source": points}, or with weights memory={"source": (points, weights)}'],
            )
        return {name: self.measure(*_parts(value), f" of the memory {name}") for name, value in memory.items()}


def _plain(value: object) -> object:
    """With lists in place of tensors, in which whole numbers keep their digits."""
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value.tolist() if isinstance(value, Tensor) else value


def _parts(memory: object) -> tuple[object, object, object]:
    """A tuple of points, weights and maybe positions is told from a tuple of points by its first entry."""
    if isinstance(memory, tuple) and len(memory) in (2, 3) and _rank(memory[0]) > 1:
        return memory[0], memory[1], memory[2] if len(memory) == 3 else None
    return memory, None, None


def _rank(value: object) -> int:
    if isinstance(value, list | tuple):
        return 1 + (_rank(value[0]) if value else 0)
    return 2 if isinstance(value, Measure) else len(getattr(value, "shape", ()))


def _finite(value: Tensor, what: str) -> Tensor:
    if may_look() and not is_finite(value):
        member, *place = (~value.isfinite()).nonzero()[0].tolist()
        entry = value[(member, *place)].item()
        raise InputError(f"{what} must be finite, but entry {place}{of_member(member, value)} is {entry}")
    return value


def _normalised(weights: Tensor, what: str) -> Tensor:
    """Without a look, weights that are no measure become NaN."""
    if may_look() and (_finite(weights, what) < 0).any():
        member, token = (weights < 0).nonzero()[0].tolist()
        weight = weights[member, token].item()
        raise InputError(f"{what} can't be negative, but token {token}{of_member(member, weights)} has {weight:g}")
    largest = weights.detach().amax(-1, keepdim=True)
    if may_look() and not largest.all():
        hints = ["a measure needs one token of positive weight"]
        raise InputError(f"{what}{of_member(int(largest.argmin()), weights)} are all zero", hints=hints)
    weights = kept(weights >= 0, kept(weights != 0, weights), math.nan) / largest  # the sum can't overflow
    return weights / weights.sum(-1, keepdim=True)


def of_member(member: int, value: Tensor) -> str:
    return f" in member {member} of the batch" if len(value) > 1 else ""
