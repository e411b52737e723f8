"""A program with a state to run it on."""

import re

import attrs
import numpy as np

from fuzz.generate import algebra, maps
from fuzz.generate.place import Draft, Place

# Around the widths of vectors, of register blocks and of tiles.
COUNTS = [7, 8, 9, 15, 16, 17, 31, 32, 33, 47, 63, 64, 65, 127, 128, 129, 255, 257, 513, 1025]


@attrs.frozen(eq=False)
class Tokens:
    """A measure. It may hold many copies of a few tokens, which is the same measure and cheap for the oracle."""

    points: np.ndarray
    weights: np.ndarray | None
    positions: np.ndarray | None

    def first(self, count):
        parts = [None if part is None else part[:count] for part in attrs.astuple(self, recurse=False)]
        return Tokens(parts[0], parts[1] if parts[1] is not None and parts[1].any() else None, parts[2])


@attrs.frozen(eq=False)
class Case:
    text: str
    values: dict
    context: Tokens
    queries: np.ndarray
    query_positions: np.ndarray
    memories: dict
    reads_positions: bool = True
    has_ode: bool = False

    @property
    def sees_tokens(self):
        """Whether copies of a token are more to it than one token with their weight."""
        return bool(re.search(r"\b(top|count)\b", self.text))


def some_case(random, is_causal=False):
    draft = Draft(random)
    place = Place(draft, 0)
    d, is_short = place.size(), place.chance(0.12) and not is_causal
    text = source(place, d, short_map(place, d) if is_short else long_map(place, d, is_causal))
    dtype = place.one(np.float64, np.float64, np.float32)
    context = some_tokens(place, d, dtype, place.one(1, 2, 3, 3, 4, 5, 6, 9, 17, 35), is_large=is_short)
    queries = some_points(place, place.one(0, 0, 1, 2, 3), d, dtype, context.points)
    positions = np.arange(len(context.points)) if context.positions is None else context.positions
    at = [place.one(*positions[:9]) + place.one(0, 0, 0.5, 1, 100, -0.25 * place.chance(0.3)) for _ in queries]
    memories = {name: some_tokens(place, c, dtype, place.one(1, 2, 3, 4)) for name, c in draft.memories.items()}
    notes = draft.reads_positions, draft.has_ode
    return Case(text, draft.values, context, queries, np.array(at, float), memories, *notes)


def long_map(place, d, is_causal=False):
    place = place.but(depth=place.one(1, 2, 2, 3, 3, 4, 4, 5))
    e = d if place.chance(0.8) else place.size()
    kind = place.one("any", "any", "any", "any", "causal", "causal", "point")
    return maps.some_map(place, d, e, "causal" if is_causal else kind)


def short_map(place, d):
    """One layer, for a large state: some of the compiler's routes are taken only there."""
    layer = algebra.patterned(place, d) if place.chance(0.7) else maps.flat(place, d, d, d)
    if place.chance(0.4):
        place.draft.reads_positions, layer = True, f"causal({layer})"
    return place.one(layer, f"flow({layer}, 0.1, 2)")


def source(place, d, main):
    statements = place.draft.statements
    if place.chance(0.3):  # the width becomes a dim, which the values or the input may have to decide
        statements = [line if "=" in line else line.replace(f"({d})", "(width)") for line in statements]
        statements.insert(0, place.one("dim width", f"dim width = {d}"))
    return "\n".join([*statements, f"map main = {main}"])


def some_points(place, count, width, dtype, near=None):
    draws = place.draft.numpy_random()
    points = draws.standard_normal((count, width))
    if near is not None:
        return (near[draws.integers(len(near), size=count)] + points * place.one(1, 1, 0)).astype(dtype)
    if not place.draft.has_ode:
        match place.weighted(
            {"plain": 12, "lattice": 2, "far": 2, "large": 1, "small": 1, "mixed": 3, "duplicates": 2}
        ):
            case "lattice":
                points = np.round(points) + 0.0
            case "far":
                points += 1e6 if dtype is np.float64 else 1e2
            case "large":
                points *= 20
            case "small":
                points *= 1e-4
            case "mixed":
                shape = place.one((), (count, 1), (width,), (count, width))
                points *= 10 ** draws.uniform(place.one(-30, -10), place.one(0, 0, 5, 30), shape)
            case "duplicates":
                points = points[draws.integers(count, size=count)]
    return points.astype(dtype)


def some_tokens(place, width, dtype, count, is_large=False):
    draft, draws = place.draft, place.draft.numpy_random()
    count = min(count, 3) if draft.has_ode else count
    points, weights = some_points(place, count, width, dtype), draws.random(count) + 0.05
    match place.one("equal", "equal", "uneven", "uneven", "zero", "tiny"):
        case "equal":
            weights = None
        case "zero":
            padding = draws.permutation(count)[: count // 2]
            weights[padding], points[padding] = 0, place.one(0, 1e30, -1)
        case "tiny":
            weights[draws.permutation(count)[: count // 2]] *= place.one(1e-12, 1e-30, 1e-60, 1e-250)
    positions = place.one(
        None,
        None,
        draws.permutation(count) * 1.0,
        draws.integers(3, size=count) * 1.0,
        np.sort(draws.integers(4, size=count)) * 1.0,
        draws.standard_normal(count) * 2,
        np.arange(count) + 2.0**27,
    )
    if draft.has_ode or draft.sees_tokens or place.chance(0.2 if is_large else 0.5):
        return Tokens(points, weights, positions)
    most = ([1025, 1025, 65, 17] if is_large or place.chance(0.2) else [65, 65, 33, 9])[min(draft.nesting, 3)]
    total = max(count, place.one(*[n for n in COUNTS if n <= most and n * n * width < 10**7][-12:]))
    # A few tokens get most of the copies, so that others occur once, and one that is skipped is missed.
    copies = np.concatenate(
        [np.arange(count), draws.integers(place.one(1, (count + 1) // 2, count), size=total - count)]
    )
    copies = np.sort(copies) if place.chance(0.5) else draws.permutation(copies)
    if positions is None and draft.reads_positions:
        positions = np.arange(count) * 1.0
    weights = None if weights is None else weights[copies] * (draws.random(total) + 0.1)
    return Tokens(points[copies], weights, None if positions is None else positions[copies])
