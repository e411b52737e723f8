"""The seed of a run's noise, and the keys that it gives to the members of a batch."""

from __future__ import annotations

import secrets

import numpy as np

from dia_runtime.ir import philox
from dia_runtime.ir.array_forms import Array

KEY = " noise"  # among an executor's inputs; no name of a user's has a space


def fresh_seed() -> int:
    """Short enough to type again, and long enough that millions of calls get no two alike."""
    return secrets.randbits(48)


def keys_for(seed: int, members: Array) -> Array:
    """The input `KEY` for the members of a batch that have these numbers. A run by itself is member 0."""
    root = int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]) >> 11
    if len(members) == 1:
        return np.array([philox.derived(root, int(members[0]))], float)
    return philox.derived(root, np.asarray(members, np.int64)).astype(float)
