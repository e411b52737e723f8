"""The pass that runs heads' projections as one matrix product."""

import numpy as np
import pytest

import dia
from dia.api.compiled import compiled_for
from dia_runtime.ir import operations as ops
from dia_runtime.ir.walk import ordered

RANDOM = np.random.default_rng(0)
Q, K, V = RANDOM.standard_normal((3, 4, 40, 256)) / 16
A = Q.reshape(160, 256)
POINTS = RANDOM.standard_normal((9, 256))


def product_heights(map):
    """The number of rows of each matrix that multiplies a vector."""
    stages = compiled_for(map, dia.State(POINTS)).program.pipeline.stages
    nodes = ordered([stage.result for stage in stages])
    return sorted(node.shape[0] for node in nodes if node.op is ops.MATMUL and node.shape)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_attention_takes_three_products_however_many_heads(backend):
    map = dia.expr("concat(attn(Q[h], K[h], V[h]) for h in 0..4)", Q=Q, K=K, V=V).using(backend=backend)
    queries, keys, values = (np.einsum("hrd,nd->hnr", matrices, POINTS) for matrices in (Q, K, V))
    weights = np.exp(queries @ keys.swapaxes(1, 2) / np.sqrt(40))
    expected = np.hstack(weights / weights.sum(-1, keepdims=True) @ values)
    np.testing.assert_allclose(map.push(POINTS).points, expected, atol=1e-12)
    assert product_heights(map) == [160, 160, 160]


@pytest.mark.parametrize(
    ("parts", "matrices", "heights"),
    [
        ("Q[-1] @ x, Q[2] @ x", [Q[3], Q[2]], [80]),
        ("Q[0] @ x, Q[1] @ x, Q[3] @ x", [Q[0], Q[1], Q[3]], [40, 80]),
        ("A[10:60] @ x, A[60:150] @ x", [A[10:60], A[60:150]], [140]),
        ("A[0:80] @ x, A[40:120] @ x", [A[:80], A[40:120]], [80, 80]),
        ("A[0:80:2] @ x, A[40:80] @ x", [A[:80:2], A[40:80]], [40, 40]),
        ("Q[:, 0] @ x, Q[:, 1] @ x", [Q[:, 0], Q[:, 1]], [4, 4]),
        ("Q[0] @ x, Q[1] @ (2 * x)", [Q[0], 2 * Q[1]], [40, 40]),
    ],
)
def test_only_neighbouring_rows_on_one_vector_are_joined(parts, matrices, heights):
    map = dia.expr(f"(μ, x) => tanh(concat({parts}))", Q=Q, A=A).using(simplify=False)
    np.testing.assert_allclose(map.push(POINTS).points, np.tanh(POINTS @ np.vstack(matrices).T), atol=1e-12)
    assert product_heights(map) == heights


def test_nothing_is_joined_where_a_last_digit_decides():
    assert product_heights(dia.expr("(μ, x) => floor(concat(Q[h] @ x for h in 0..4))", Q=Q)) == [40] * 4
