"""`Stream`: a causal map that takes its tokens as they come."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from dia.api.arguments import within_memory
from dia.api.compiled import Compilable, Compiled, compiled_for
from dia.api.contexts import expecting_points
from dia.check import elaborate
from dia.check.reads import Reading
from dia_runtime.arrays import Floats, real_array
from dia_runtime.errors import InputError, Label
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import CONTEXT
from dia_runtime.ir.size import Size
from dia_runtime.ir.walk import ordered
from dia_runtime.noise import fresh_seed
from dia_runtime.run.stream import StreamedRun
from dia_runtime.state import Measure, State, as_memories, matched, tokens_of


def streamable_width(map: Compilable, type: str) -> Size:
    """The width of the map's input, once it is known that a stream can run it."""
    elaborated = elaborate.symbolic(map._term)
    if elaborated.signature.reading is Reading.EVERYTHING:
        raise InputError(
            f"only a causal map has a stream, and this one is {type}",
            [Label(map._term.expression.span)],
            [
                "a later token would move the earlier ones",
                "annotate it as causal, and the error points at the layer that sees the future",
            ],
        )
    for stage in elaborated.stages:
        if any(node.op is ops.ODE and CONTEXT in node.free for node in ordered([stage.result])):
            raise InputError(
                "a map with an ode has no stream",
                [Label(stage.span)] if stage.span else [],
                ["an ode chooses its steps from all the tokens; flow(v, h, k) and rk4(v, h, k) take fixed ones"],
            )
    return elaborated.signature.source


class Stream:
    """The tokens that a causal map has moved so far. `f.stream` makes one, and `len` counts them."""

    def __init__(self, map: Compilable, width: Size, memory: object) -> None:
        self._map, self._width, self._seed = map, width, fresh_seed()
        self._memory: Mapping[str, Measure] = as_memories(memory)
        self._compiled: Compiled | None = None
        self._run: StreamedRun | None = None
        self._first: Measure | None = None  # the tokens that settled the width, the precision and the columns' names
        self._last = -1.0

    def append(self, points: object, weights: object = None, positions: object = None) -> Floats:
        """The new tokens' points, moved as `push` of all the tokens so far would move them.

        A weight is 1 unless it is given, and the positions go on from the last. One point (d,) keeps its form.
        """
        with expecting_points(self._map._term, points):
            return self._appended(points, weights, positions)

    def _appended(self, points: object, weights: object, positions: object) -> Floats:
        is_one = self._is_one(points)
        if is_one:
            points = real_array(points, "the point")[None]
            weights, positions = (x if x is None else np.atleast_1d(x) for x in (weights, positions))  # type: ignore[call-overload]
        tokens, masses = tokens_of(points, weights, positions)
        places = self._places(tokens, is_given=positions is not None)
        with within_memory():
            compiled, run = (self._compiled, self._run) if self._compiled and self._run else self._started(tokens)
            compiled.check_positions(places, self._memory, is_whole=False)
            moved = run.append(self._conformed(tokens), masses, places)
        self._run, self._first, self._last = run, self._first or tokens, float(places.max())
        self._compiled, self._width = compiled, tokens.points.shape[1]
        return moved[0] if is_one else moved

    def copy(self) -> Stream:
        """A stream with the same past, which goes on by itself."""
        other = object.__new__(Stream)
        vars(other).update(vars(self), _run=self._run and self._run.copy())
        return other

    def _is_one(self, points: object) -> bool:
        shape = (
            real_array(points, "the points").shape if isinstance(points, list | tuple) else getattr(points, "shape", ())
        )
        return self._width != 1 and tuple(shape) == (self._width,)

    def _started(self, tokens: Measure) -> tuple[Compiled, StreamedRun]:
        state = State(tokens, None, None, self._memory)
        compiled = compiled_for(self._map, state)
        memories = {name: state.memory[name] for name in compiled.memories}
        return compiled, StreamedRun(compiled.program, tokens.points.dtype, memories, self._seed)

    def _conformed(self, tokens: Measure) -> Floats:
        """The points in the order of coordinates and the precision of the first."""
        if self._first is None:
            return tokens.points
        width, dtype = tokens.points.shape[1], self._first.points.dtype
        if width != self._width:
            raise InputError(f"the stream's tokens are in R^{self._width}, but the new ones are in R^{width}")
        points = matched(tokens, self._first, "the new tokens").points
        if points.dtype == dtype:
            return points
        with np.errstate(over="ignore"):
            return real_array(points.astype(dtype), f"the points, in {dtype},")

    def _places(self, tokens: Measure, is_given: bool) -> Floats:
        places = tokens.positions
        if not is_given and np.array_equal(places, np.arange(len(places))):
            places = self._last + 1 + places
            if places[0] == self._last or not np.diff(places).all():
                hints = ["give the positions, or count them from a nearer start"]
                raise InputError(f"float64 can't count on from the position {self._last:g}", hints=hints)
        if self._run is not None and places.min() <= self._last:
            raise InputError(
                f"positions must rise, but a new one is {places.min():.17g} and the stream is at {self._last:.17g}",
                hints=["an earlier token would see it; append tokens that share a position together"],
            )
        return places

    def __len__(self) -> int:
        return 0 if self._run is None else self._run.past.count

    def __copy__(self) -> Stream:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Stream:
        return self.copy()

    def __reduce__(self) -> tuple[object, ...]:
        raise InputError("a stream can't be pickled", hints=["pickle the map and the tokens, and append them anew"])

    def __repr__(self) -> str:
        return f"<Stream of {len(self)} token{'s' * (len(self) != 1)}>"
