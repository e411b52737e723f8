"""A sweep's block on a Dask worker."""

from __future__ import annotations

import functools
import io
import pickle
import weakref
from collections.abc import Callable, Mapping

from dia.sweeps.blocks import Block, Part, run_block
from dia.sweeps.sized import Sized, sized_at
from dia.sweeps.study import Study

# What has been compiled for each pickled study, for as long as Dask keeps that study on this worker.
_COMPILED = weakref.WeakKeyDictionary[io.BytesIO, Callable[..., Sized]]()


def part_of(study: io.BytesIO, point: Mapping[int, int], block: Block) -> Part:
    if study not in _COMPILED:
        _COMPILED[study] = functools.lru_cache(4)(functools.partial(_sized_at, pickle.loads(study.getvalue())))
    return run_block(_COMPILED[study](tuple(point.items())), block)


def _sized_at(study: Study, point: tuple[tuple[int, int], ...]) -> Sized:
    return sized_at(study, dict(point))
