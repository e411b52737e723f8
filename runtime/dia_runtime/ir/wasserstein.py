"""The orders p that `wasserstein` takes. The checker refuses a known one, and a run any other."""

from __future__ import annotations

MAX_ORDER = 100  # the higher p is, the more scales the costs have, and each takes a plan


def bad_order(p: object) -> str:
    found = f"{p:g}" if isinstance(p, float) else repr(p)
    return f"the p of wasserstein must be a number from 1 to {MAX_ORDER}, but is {found}"
