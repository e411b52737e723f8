"""From offsets in a `Source` to the lines and columns of the editor's text, and back.

The editor's text may have a BOM and CRLF, it counts columns in UTF-8 or UTF-16, and only CR and LF end its lines.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate

from lsprotocol import types
from pygls.workspace import PositionCodec

from dia_runtime.errors import Span


class Positions:
    def __init__(self, text: str, codec: PositionCodec) -> None:
        self._codec, self._lines = codec, re.split("\r\n?|\n", text)
        lengths = [len(line) + 1 for line in self._lines[:-1]]
        self._starts = list(accumulate(lengths, initial=-text.startswith("\ufeff")))

    def offset(self, position: types.Position) -> int:
        """A position past the end of its line, or of the text, is at that end."""
        if position.line >= len(self._lines):
            return self._starts[-1] + len(self._lines[-1])
        line = self._lines[position.line]
        units = types.Position(0, min(position.character, self._codec.client_num_units(line)))
        return max(0, self._starts[position.line] + self._codec.position_from_client_units([line], units).character)

    def range(self, span: Span) -> types.Range:
        return types.Range(*self.ascending([span.start, span.end]))

    def whole(self) -> types.Range:
        end = types.Position(len(self._lines) - 1, self._codec.client_num_units(self._lines[-1]))
        return types.Range(types.Position(0, 0), end)

    def ascending(self, offsets: Iterable[int]) -> Iterator[types.Position]:
        """Each is counted on from the one before, since a line may be long and have many."""
        line, column, units = 0, 0, 0
        for offset in offsets:
            if (now := bisect_right(self._starts, offset) - 1) != line:
                line, column, units = now, 0, 0
            before, column = column, offset - self._starts[line]
            units += self._codec.client_num_units(self._lines[line][before:column])
            yield types.Position(line, units)
