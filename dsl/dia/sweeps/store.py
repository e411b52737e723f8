"""A sweep's files: the result, and beside it the sums so far. docs/stored-sweeps.md describes both."""

from __future__ import annotations

import json
import os
import time
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from dia.api.arguments import expect
from dia.files.archives import read_npz
from dia.files.replace import check_writable, replacing
from dia.sweeps import release
from dia.sweeps.identity import fingerprint
from dia.sweeps.plan import Plan
from dia.sweeps.result import Failure, Sweep
from dia.sweeps.spread import Spread
from dia.sweeps.study import Study
from dia.sweeps.tally import Tally
from dia_runtime.errors import InputError
from dia_runtime.ir.array_forms import Array

VERSION = 2

_HEADER = "dia.sweep"
_SECONDS_BETWEEN_SAVES = 2.0
_WORK_PER_SAVE = 20  # a large tally is saved less often, so that saving stays a small share of the time
_DAMAGED = (KeyError, IndexError, TypeError, ValueError)
_UNREADABLE = (InputError, OSError, *_DAMAGED)


def checked_path(out: object) -> Path:
    if not isinstance(out, str | os.PathLike):
        raise InputError(f"out must be a file's name, not a {type(out).__name__}")
    path = Path(os.path.expanduser(out))
    if path.suffix.lower() != ".npz":
        raise InputError(f"can't write {path}: a sweep's name must end in .npz")
    check_writable(path)
    return path


class Store:
    """`releases` are the versions of dia whose runs are in what was read."""

    def __init__(self, path: Path, plan: Plan) -> None:
        self.releases: list[str] = []
        self.path, self.plan, self.fingerprint = path, plan, fingerprint(plan.study)
        # Named for its sweep, so that starting another under the same name loses nothing.
        self.partial = path.with_name(f"{path.name}.{self.fingerprint[:8]}.partial")
        check_writable(self.partial)
        self._saved_blocks, self._due = 0, time.monotonic() + _SECONDS_BETWEEN_SAVES

    def strangers(self) -> list[Path]:
        """What other sweeps with this result's name left when they were interrupted."""
        return [path for path in _partials(self.path) if path != self.partial]

    def finished(self) -> Sweep | None:
        """The result in the file, if it is this very sweep's. Any other file is replaced in the end."""
        try:
            header, arrays = self._read(self.path)
            result, self.releases = _result(header, arrays), _releases(header)
        except _UNREADABLE:
            return None
        return result

    def resumed(self, force: bool) -> Tally | None:
        """With `force`, only this release's own runs are kept: doing those again would give the same digits."""
        if not self.partial.exists():
            return None
        try:
            header, arrays = self._read(self.partial)
            # The blocks stay as they were cut, on however many cores the sweep began.
            tiles = zip(self.plan.groups, header["tiles"], strict=True)
            groups = tuple(attrs.evolve(group, tile=tuple(map(int, tile))) for group, tile in tiles)
            shapes, cells = self.plan.shapes, self.plan.study.cells
            sums, missing = _each(arrays, "dia.sums.", shapes, required=True), _each(arrays, "dia.missing.", shapes)
            stacks = {name: (len(Spread._fields), *shape) for name, shape in shapes.items()}
            spreads = _each(arrays, "dia.spread.", stacks)
            added = arrays["dia.added"].reshape(cells) if spreads else np.zeros(cells, int)
            counts = [int(header[name]) for name in ("failed", "blocks", "done")]
            releases = _releases(header)
        except _UNREADABLE:
            if force:
                return None
            hints = ["delete it to start again"]
            raise InputError(f"can't resume from {self.partial}: it is damaged or unreadable", hints=hints) from None
        if force and releases != [release.version()]:
            return None
        self._saved_blocks, self.releases = counts[1], releases
        plan = Plan(self.plan.study, groups)
        return Tally(plan, sums, spreads, added, missing, _failures(header), counts[0], counts[1], counts[2])

    def _read(self, path: Path) -> tuple[dict[str, Any], dict[str, Array]]:
        arrays = read_npz(path)
        header = json.loads(arrays[_HEADER].item())
        if header["version"] > VERSION or header["fingerprint"] != self.fingerprint:
            raise ValueError("another sweep's")
        return header, arrays

    def save_if_due(self, tally: Tally) -> None:
        if time.monotonic() >= self._due and tally.runs < self.plan.study.runs:
            self.save(tally)

    def save(self, tally: Tally) -> None:
        if not tally.whole or tally.blocks == self._saved_blocks:
            return
        began = time.monotonic()
        header = self._header(tally) | {"done": tally.runs, "blocks": tally.blocks}
        arrays = {f"dia.sums.{name}": sums for name, sums in tally.sums.items()}
        arrays |= {f"dia.missing.{name}": missing for name, missing in tally.missing.items()}
        if tally.spreads:
            arrays |= {f"dia.spread.{name}": stack for name, stack in tally.spreads.items()} | {
                "dia.added": tally.added
            }
        _write(self.partial, header | {"tiles": [group.tile for group in tally.plan.groups]}, arrays)
        now = time.monotonic()
        self._saved_blocks, self._due = tally.blocks, now + max(_SECONDS_BETWEEN_SAVES, _WORK_PER_SAVE * (now - began))

    def finish(self, result: Sweep) -> None:
        arrays = {**result._values, **result.axes, **result.averaged, "dia.last_step": result.last_step}
        times = {"dia.times": result.times, "dia.cell_times": result.cell_times}
        arrays |= {name: array for name, array in times.items() if array is not None}
        for name, (means, counts) in result._survivors.items():
            arrays |= {f"dia.survivors.{name}": means, f"dia.counts.{name}": counts}
        for name, (deviation, error) in result._deviations.items():
            arrays |= {f"dia.std.{name}": deviation, f"dia.error.{name}": error}
        _write(self.path, self._header(result), arrays)
        self.partial.unlink(missing_ok=True)

    def _header(self, outcome: Tally | Sweep) -> dict[str, Any]:
        study = self.plan.study
        return {
            "version": VERSION,
            "fingerprint": self.fingerprint,
            "releases": list(dict.fromkeys([*self.releases, release.version()])),
            "observables": dict(study.observables),
            "axes": list(self.plan.axes()),
            "averaged": study.averaged,
            "noise_seed": study.settings.noise_seed,
            "runs": study.runs,
            "failed": outcome.failed,
            "failures": [{"values": failure.values, "message": failure.message} for failure in outcome.failures],
        }


def load_sweep(path: str | os.PathLike[str]) -> Sweep:
    """The finished sweep that `out` stored in this file, with this release of dia or an earlier one."""
    expect(path, str | os.PathLike, "path", "a file's name")
    file = Path(os.path.expanduser(path))
    try:
        arrays = read_npz(file)
    except OSError as error:
        hints = [f"{other} is from an interrupted sweep, which its command resumes" for other in _partials(file)]
        raise InputError(f"can't read {file}: {error.strerror}", hints=hints) from None
    if _HEADER not in arrays:
        raise InputError(f"{file} holds no sweep", hints=["dia sweep --out FILE.npz writes one"])
    try:
        header = json.loads(arrays[_HEADER].item())
        if header["version"] > VERSION:
            raise InputError(f"{file} is from a later release of dia, {_releases(header)[-1]}", hints=["upgrade dia"])
        if "done" in header:
            cause = f"{file} holds an interrupted sweep, with {header['done']:,} of {header['runs']:,} runs"
            raise InputError(cause, hints=["the command that began it resumes it"])
        return _result(header, arrays)
    except _DAMAGED:
        raise InputError(f"{file} is damaged: its arrays aren't those that its entry {_HEADER} describes") from None


def stored_seed(path: Path, study: Study, force: bool) -> int | None:
    """The noise's seed in a file that holds this study with some seed: the result, or else the latest partial file."""
    partials = sorted(_partials(path), key=lambda partial: -partial.stat().st_mtime)
    for file in partials if force else [path, *partials]:
        with suppress(*_UNREADABLE):
            header = json.loads(read_npz(file)[_HEADER].item())
            if header["fingerprint"] == fingerprint(study.seeded(int(header["noise_seed"]))):
                return int(header["noise_seed"])
    return None


def _partials(path: Path) -> list[Path]:
    return sorted(other for other in path.parent.glob("*.partial") if other.name.rsplit(".", 2)[0] == path.name)


def _each(
    arrays: Mapping[str, Array], prefix: str, shapes: Mapping[str, tuple[int, ...]], required: bool = False
) -> dict[str, Array]:
    found = {name: arrays[prefix + name] for name in shapes if required or prefix + name in arrays}
    if any(array.shape != shapes[name] or array.dtype.kind not in "fi" for name, array in found.items()):
        raise ValueError("of another shape")
    return found


def _result(header: Mapping[str, Any], arrays: Mapping[str, Array]) -> Sweep:
    axes, averaged = ({name: arrays[name] for name in header[key]} for key in ("axes", "averaged"))
    lead, last_step = tuple(map(len, axes.values())), arrays["dia.last_step"]
    times, cell_times = (
        _each(arrays, "dia.", {name: shape}).get(name) for name, shape in (("times", lead[-1:]), ("cell_times", lead))
    )
    shapes = {name: (*lead, *arrays[name].shape[len(lead) :]) for name in header["observables"]}
    if last_step.shape not in (lead, lead[:-1]):
        raise ValueError("of another shape")

    def pairs(*prefixes: str) -> dict[str, tuple[Array, Array]]:
        first, second = (_each(arrays, prefix, shapes) for prefix in prefixes)
        return {name: (first[name], second[name]) for name in first}

    values = _each(arrays, "", shapes, required=True)
    survivors, deviations = pairs("dia.survivors.", "dia.counts."), pairs("dia.std.", "dia.error.")
    counts = int(header["runs"]), int(header["failed"]), tuple(_failures(header)), header.get("noise_seed")
    return Sweep(values, survivors, deviations, axes, averaged, last_step, times, cell_times, *counts)


def _releases(header: Mapping[str, Any]) -> list[str]:
    return list(map(str, header.get("releases", ["0.1.0"])))  # the one release that doesn't name itself


def _failures(header: Mapping[str, Any]) -> list[Failure]:
    return [Failure(dict(failure["values"]), str(failure["message"])) for failure in header["failures"]]


def _write(path: Path, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
    # Not numpy.savez, whose own keywords (file, allow_pickle) may be the names of observables.
    with replacing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, array in {**arrays, _HEADER: np.array(json.dumps(header))}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
