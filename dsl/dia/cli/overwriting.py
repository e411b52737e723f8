"""What a command writes over only with `--force`: its own inputs, a finished sweep, and half of an earlier result."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dia import files
from dia.api.model import Model
from dia.check.elaborate import files_of
from dia.cli import options
from dia.files.replace import free_name
from dia.files.write import check_no_sweep, result_files, stale_files
from dia_runtime.errors import InputError
from dia_runtime.state import State

_FLAGS = {"points": "--context", "query": "--query", "query_positions": "--query-positions"}
_HINT = "choose another name, or give --force to replace it"
# A table of nothing but numbers, under a header that says no more than a result's does.
_BARE_TABLE = re.compile(rb'(?i)(?:\xef\xbb\xbf)?(?:[xyz]\d*|weights?|positions?|[\s",;])*+[-+\d.e\s",;]*')


class Input(NamedTuple):
    """`flag` gave it, or else it is source. `text` is its name as it was typed, with any choice of columns."""

    flag: str
    text: str
    path: Path


def inputs_of(
    model: Model, params: list[str] | None, values: Mapping[str, str | None], named: Mapping[str, list[str] | None]
) -> list[Input]:
    """The files that a command reads. `values` are by flag, and `named` are the flags that take NAME=VALUE."""
    texts = [(flag, text) for flag, text in values.items() if text is not None]
    texts += [(flag, text) for flag, pairs in named.items() for _, text in options.assignments(flag, pairs)]
    texts += [("--params", text) for text in params or ()]
    inputs = [Input("", file.source.name, Path(file.source.name)) for file in files_of(model._module)]
    return inputs + [Input(flag, text, files.Selection.of(text).path) for flag, text in texts if files.names_file(text)]


def _is_same(first: str | Path, second: str | Path) -> bool:
    try:
        return os.path.samefile(os.path.expanduser(first), os.path.expanduser(second))
    except OSError:
        return False


def check_unread(path: str | Path | None, inputs: list[Input]) -> None:
    for input in inputs:
        if path is not None and _is_same(path, input.path):
            role = f"{input.flag} {input.text}" if input.flag else f"the model's file {input.text}"
            raise InputError(f"writing {path} would replace an input, {role}", hints=[_HINT])


def check_result(out: str | None, start: State, inputs: list[Input]) -> None:
    """For `dia run`, which may continue from its own result: that is, move a state in its own files."""
    if out is None:
        return
    targets, given = result_files(out, start), {input.flag: input for input in inputs}
    check_no_sweep(Path(out).expanduser())
    if "--context" in given and _is_same(out, given["--context"].path):
        for name, target in targets.items():
            own = given.get(_FLAGS[name])
            if own is not None and _is_same(target, own.path):
                _check_nothing_more(own, start)
                inputs = [input for input in inputs if input is not own]
    for target in targets.values():
        check_unread(target, inputs)
    for stale in stale_files(out, start):
        part = "queries' positions" if start.query is not None else "queries"
        raise InputError(
            f"this run has no {part}, and {stale} would pass for part of its result",
            hints=[f"choose another name than {out}, delete {stale}, or give --force to set it aside"],
        )


def _check_nothing_more(own: Input, start: State) -> None:
    """Refuses a file that holds something which the result would lack."""
    path, suffix = own.path.expanduser(), own.path.suffix.lower()
    lost = ["the columns that weren't chosen"] * (files.Selection.of(own.text) != files.Selection(own.path))
    if suffix == ".npz" and not lost:
        held, notices = files.read_state(path)
        lost += ["the arrays that weren't read"] * bool(notices)
        for name in "query", "query_positions":
            if getattr(held, name) is not None and not np.array_equal(getattr(held, name), getattr(start, name)):
                lost.append(f"its {name.replace('_', ' ')}")
    elif suffix != ".npy" and not lost:
        read = files.read_state if own.flag == "--context" else files.read_query
        if not _BARE_TABLE.fullmatch(path.read_bytes()) or read(path)[1]:
            lost.append("its names, labels or remarks")
    if lost:
        raise InputError(f"writing over {own.flag} {own.text} would lose {lost[0]}", hints=[_HINT])


def set_aside(out: str, start: State) -> list[str]:
    """Renames what would pass for part of the result, and returns notices."""
    return [f"renamed {stale} to {stale.rename(free_name(stale, 'old'))}" for stale in stale_files(out, start)]
