"""What is measured on whole clouds: the Wₚ distance and the number of clusters, as ops of the graph."""

from __future__ import annotations

import numpy as np

from dia_runtime.distances.clusters import cluster_counts
from dia_runtime.distances.transport import transport_cost
from dia_runtime.ir import operations as ops
from dia_runtime.ir.array_forms import Array
from dia_runtime.ir.node import Node
from dia_runtime.ir.wasserstein import MAX_ORDER
from dia_runtime.values import Carrier, Scope


def measured(node: Node, scope: Scope) -> Array:
    """The value (batch,) of a `wasserstein` or a `clusters` node, in float64."""
    values = [scope[argument] for argument in node.args]
    if node.op is ops.CLUSTERS:
        *cloud, reach = _batched(*_tokens(*values[:2]), values[2].astype(np.float64))
        sound = _is_sound(*cloud) & (reach >= 0)
        result = np.full(len(sound), np.nan)
        result[sound] = cluster_counts(cloud[0][sound], cloud[1][sound] > 0, reach[sound])
        return result
    clouds = _batched(*_tokens(*values[:2]), *_tokens(*values[2:4]), values[4].astype(np.float64))
    sound = _is_sound(*clouds[:2]) & _is_sound(*clouds[2:4]) & (clouds[4] >= 1) & (clouds[4] <= MAX_ORDER)
    return np.array([transport_cost(*member) if ok else np.nan for ok, *member in zip(sound, *clouds, strict=True)])


def _tokens(carrier: Carrier, table: Array) -> tuple[Array, Array]:
    """The points and the weights, without the queries, and with the padding at the origin."""
    return np.where(carrier.weights[..., None] == 0, 0, table[:, : carrier.count]).astype(np.float64), carrier.weights


def _batched(*arrays: Array) -> list[Array]:
    batch = max(map(len, arrays))
    return [np.broadcast_to(array, (batch, *array.shape[1:])) for array in arrays]


def _is_sound(points: Array, weights: Array) -> Array:
    return np.isfinite(points).all((1, 2)) & np.isfinite(weights).all(1)
