"""How many groups a cloud forms, when points within a reach of each other are linked."""

from __future__ import annotations

import numpy as np

from dia_runtime.ir.array_forms import Array

_FEW_POINTS = 64  # up to here all pairs are cheaper than a tree, and a whole batch goes at once
_TILE_ENTRIES = 2**20
_NEIGHBOURS = 12


def cluster_counts(points: Array, counted: Array, reach: Array) -> Array:
    """For each member of a batch: finite `points` (batch, n, d), which of them count (batch, n), and its reach."""
    points, reach = _in_units_of_reach(points, reach)
    batch, count, width = points.shape
    if count > _FEW_POINTS:
        return np.array([_among_many(points[k, counted[k]], float(reach[k])) for k in range(batch)])
    counts, members = np.zeros(batch), max(1, _TILE_ENTRIES // (count * count * width))
    for start in range(0, batch, members):
        tile = slice(start, start + members)
        counts[tile] = _among_few(points[tile], counted[tile], reach[tile])
    return counts


def _in_units_of_reach(points: Array, reach: Array) -> tuple[Array, Array]:
    """The same links with a reach near 1, so that no square that decides one overflows or underflows."""
    exponents = np.where(reach == 0, -1200, np.frexp(np.minimum(reach, np.finfo(float).max))[1])
    with np.errstate(over="ignore", under="ignore"):
        scaled = np.ldexp(points, -exponents[:, None, None])  # by a power of two, which is exact
    # Out there, coordinates within reach of each other are equal, so each value may be replaced by its rank.
    far = np.abs(scaled) > 2.0**60
    scaled[far] = 2.0**61 * (1 + np.unique(points[far], return_inverse=True)[1])
    return scaled, np.ldexp(reach, -exponents)


def _among_few(points: Array, counted: Array, reach: Array) -> Array:
    gaps = points[:, :, None] - points[:, None]
    linked = np.sqrt(np.einsum("...i,...i->...", gaps, gaps)) <= reach[:, None, None]
    paths = (linked & counted[:, :, None] & counted[:, None]).astype(np.float32)
    for _ in range((points.shape[1] - 1).bit_length()):  # each round doubles the length of the paths
        paths = np.minimum(paths @ paths, 1)
    is_first = paths.argmax(-1) == np.arange(points.shape[1])
    return (is_first & counted).sum(-1)


def _among_many(points: Array, reach: float) -> int:
    """Never lists all linked pairs, of which a collapsed cloud has n².

    Each point is linked to a few nearest neighbours. A link that this misses joins two crowded points, and their
    groups' numbers differ in some bit. So for each bit, the crowded points that have it look for the nearest that
    hasn't, until no group grows.
    """
    points = np.unique(points, axis=0)  # a tree can't split copies of a point
    if reach == 0:
        return len(points)
    near, links = _links(points, points, reach, _NEIGHBOURS)
    count, groups = joined(len(points), links)
    crowded = near[:, -1]
    points, groups = points[crowded], groups[crowded]
    while True:
        names, groups = np.unique(groups, return_inverse=True)
        found = [np.zeros((2, 0), int)]
        for bit in range(max(len(names) - 1, 0).bit_length()):
            has_bit = (groups >> bit) % 2 == 1
            _, (seekers, sought) = _links(points[has_bit], points[~has_bit], reach, 1)
            found.append(np.stack([groups[has_bit][seekers], groups[~has_bit][sought]]))
        links = np.concatenate(found, axis=1)
        if not links.size:
            return count
        left, merged = joined(len(names), links)
        count, groups = count - (len(names) - left), merged[groups]


def _links(seekers: Array, sought: Array, reach: float, neighbours: int) -> tuple[Array, Array]:
    """Which of each seeker's nearest neighbours are within reach, and those pairs as indices (2, links)."""
    from scipy.spatial import KDTree

    ranks = list(range(1, neighbours + 1))
    distances, indices = KDTree(sought).query(seekers, ranks, distance_upper_bound=reach * (1 + 1e-9))
    near = (distances <= reach) & (indices < len(sought))
    return near, np.stack([np.nonzero(near)[0], np.asarray(indices)[near]])


def joined(count: int, links: Array) -> tuple[int, Array]:
    """How many groups the links (2, links) make of `count` points, and each point's group."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(links.shape[1], bool), (links[0], links[1])), shape=(count, count))
    components, labels = connected_components(graph, directed=False)
    return int(components), labels
