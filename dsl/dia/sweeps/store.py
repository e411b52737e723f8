"""A sweep's files: the result, and beside it the sums so far. docs/sweeps.md describes both."""

from __future__ import annotations

import json
import os
import time
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from dia.files.archives import read_npz
from dia.files.replace import check_writable, replacing
from dia.sweeps import release
from dia.sweeps.identity import fingerprint
from dia.sweeps.plan import Plan
from dia.sweeps.result import Failure, Sweep
from dia.sweeps.tally import Tally, result_of
from dia_runtime.errors import InputError
from dia_runtime.ir.array_forms import Array

VERSION = 1

_HEADER = "dia.sweep"
_SECONDS_BETWEEN_SAVES = 2.0
_WORK_PER_SAVE = 20  # a large tally is saved less often, so that saving stays a small share of the time
_UNREADABLE = (InputError, OSError, KeyError, TypeError, ValueError)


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
        beside = [path for path in self.path.parent.glob("*.partial") if path != self.partial]
        return sorted(path for path in beside if path.name.rsplit(".", 2)[0] == self.path.name)

    def finished(self) -> Sweep | None:
        """The result in the file, if it is this very sweep's. Any other file is replaced in the end."""
        try:
            header, arrays = self._read(self.path)
            values = self._each(arrays, "", required=True)
            means, counts = self._each(arrays, "dia.survivors."), self._each(arrays, "dia.counts.")
            survivors = {name: (means[name], counts[name]) for name in means}
            result = result_of(self.plan, values, survivors, int(header["failed"]), _failures(header))
            self.releases = _releases(header)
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
            sums, missing = self._each(arrays, "dia.sums.", required=True), self._each(arrays, "dia.missing.")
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
        return Tally(Plan(self.plan.study, groups), sums, missing, _failures(header), counts[0], counts[1], counts[2])

    def _read(self, path: Path) -> tuple[dict[str, Any], dict[str, Array]]:
        arrays = read_npz(path)
        header = json.loads(arrays[_HEADER].item())
        if (header["version"], header["fingerprint"]) != (VERSION, self.fingerprint):
            raise ValueError("another sweep's")
        return header, arrays

    def _each(self, arrays: Mapping[str, Array], prefix: str, required: bool = False) -> dict[str, Array]:
        shapes = self.plan.shapes
        found = {name: arrays[prefix + name] for name in shapes if required or prefix + name in arrays}
        if any(array.shape != shapes[name] for name, array in found.items()):
            raise ValueError("of another shape")
        return found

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
        _write(self.partial, header | {"tiles": [group.tile for group in tally.plan.groups]}, arrays)
        now = time.monotonic()
        self._saved_blocks, self._due = tally.blocks, now + max(_SECONDS_BETWEEN_SAVES, _WORK_PER_SAVE * (now - began))

    def finish(self, result: Sweep) -> None:
        arrays = {**result._values, **result.axes, **result.averaged, "dia.last_step": result.last_step}
        if result.times is not None:
            arrays["dia.times"] = result.times
        for name, (means, counts) in result._survivors.items():
            arrays |= {f"dia.survivors.{name}": means, f"dia.counts.{name}": counts}
        _write(self.path, self._header(result), arrays)
        self.partial.unlink(missing_ok=True)

    def _header(self, outcome: Tally | Sweep) -> dict[str, Any]:
        study = self.plan.study
        return {
            "version": VERSION,
            "fingerprint": self.fingerprint,
            "releases": list(dict.fromkeys([*self.releases, release.version()])),
            "observables": dict(study.observables),
            "axes": [axis.name for axis in study.axes if not axis.averaged] + [study.frame_axis],
            "averaged": [axis.name for axis in study.axes if axis.averaged],
            "runs": study.runs,
            "failed": outcome.failed,
            "failures": [{"values": failure.values, "message": failure.message} for failure in outcome.failures],
        }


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
