"""Each primitive's rule agrees with differences of its array form: in reverse, forward, and to second order."""

import numpy as np
import pytest

from dia_runtime.derivatives import NoDerivative, forward, reverse
from dia_runtime.ir import build, pullbacks
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import make
from dia_runtime.ir.static import static_value
from dia_runtime.ir.verifier import verify

V, M = (3,), (3, 3)
SYMMETRIC = "symmetric"
# The operands, each a shape or a constant, then any settings. An operation that isn't here takes vectors.
USES = {
    "add": [[V, V], [(), M]],
    "multiply": [[V, V], [(), V], [M, ()]],
    "divide": [[V, ()], [(), V]],
    "power": [[V, V], [V, 2.0], [V, -1.5], [V, 0.5], [(), 0.0], [(), V]],
    "maximum": [[V, V], [V, ()], [V, 0.0]],
    "select": [[[1.0, 0, 1], V, ()]],
    "surer": [[V, V, [1.0, -1, 0]]],
    "norm": [[V], [M]],
    "matmul": [[V, V], [(2, 3), V], [V, (3, 2)], [(2, 3), (3, 4)]],
    "outer": [[V, (2,)]],
    "solve": [[M, V], [M, (3, 2)]],
    "svdvals": [[(2, 3), {"shape": (2,)}], [(3, 2), {"shape": (2,)}]],
    "linspace": [[(), (), {"shape": (4,)}]],
    "transpose": [[(2, 3)]],
    "diag": [[V], [M]],
    "reshape": [[(2, 3), {"shape": (3, 2)}]],
    "fill": [[(), {"shape": M}]],
    "concat": [[V, (), (2,)]],
    "array": [[V, V], [(), ()]],
    "index": [[(2, 3, 4), -2.0, {"attribute": axis}] for axis in range(3)] + [[(4, 3), "i", {"attribute": 0}]],
    "slice": [
        [(5,), 1.0, {"shape": V, "attribute": (0, 1)}],
        [(2, 5, 2), 4.0, {"shape": (2, 3, 2), "attribute": (1, -2)}],
        [(2, 5), "i", {"shape": (2, 3), "attribute": (1, 1)}],
    ],
    "singular_vectors": [[(2, 3), {"shape": (5, 2)}], [(3, 2), {"shape": (5, 2)}]],
    "root_change": [[SYMMETRIC, M]],
    **{name: [[M, M]] for name in ("exponential_change", "cofactor_change")},
    **{name: [[M]] for name in ("inv", "expm", "det", "cofactors")},
    **{name: [[SYMMETRIC]] for name in ("sqrtm", "logdet", "cholesky", "eigvalsh", "eigenvectors")},
}
CASES = [
    (op, use)
    for op in ops.PRIMITIVES
    if op.pullback not in (pullbacks.flat, pullbacks.refused) and op is not ops.TIES  # which has a rule, yet is 0
    for use in USES.get(op.name, [[V] * len(op.operands)])
]


def param(name, shape=()):
    return make(ops.PARAM, (), shape, name)


def difference(node, values, directions, h=1e-5):
    moved = [{**values, **{x.attribute: values[x.attribute] + t * v for x, v in directions.items()}} for t in (h, -h)]
    return (static_value(node, moved[0]) - static_value(node, moved[1])) / (2 * h)


def check(root, inputs, values, random):
    """Gives one of the derivatives."""
    directions, g = {x: random.normal(size=x.shape) for x in inputs}, random.normal(size=root.shape)
    expected = difference(root, values, directions)
    tangent = forward(root, {x: build.constant(v) for x, v in directions.items()})
    cotangents = reverse(root, build.constant(g), inputs)
    for node, like in zip([tangent, *cotangents], [root, *inputs], strict=True):
        verify(node, before=make(ops.PARAM, (), like.shape, "any"))
    np.testing.assert_allclose(static_value(tangent, values), expected, rtol=2e-5, atol=1e-7)
    found = sum(np.vdot(static_value(c, values), directions[x]) for x, c in zip(inputs, cotangents, strict=True))
    np.testing.assert_allclose(found, np.vdot(g, expected), rtol=2e-5, atol=1e-7)
    return cotangents[0]


@pytest.mark.parametrize(("op", "use"), CASES, ids=lambda x: getattr(x, "name", ""))
def test_a_rule_agrees_with_differences(op, use):
    random, inputs, values, operands = np.random.default_rng(1), [], {"i": 1.0}, []
    for k, spec in enumerate(x for x in use if not isinstance(x, dict)):
        if isinstance(spec, tuple) or spec is SYMMETRIC:
            inputs.append(x := param(f"a{k}", M if spec is SYMMETRIC else spec))
            values[x.attribute] = random.uniform(0.2, 0.9, x.shape) + (
                np.eye(3) if x.shape == M and not op.entrywise else 0
            )
            operands.append(build.apply(ops.MATMUL, x, build.apply(ops.TRANSPOSE, x)) if spec is SYMMETRIC else x)
        else:
            operands.append(param("i") if spec == "i" else build.constant(spec))
    root = build.apply(op, *operands, **(use[-1] if isinstance(use[-1], dict) else {}))
    check(check(build.apply(ops.SIN, root), inputs, values, random), inputs, values, random)


def test_only_what_passes_make_has_no_rule():
    refused = {op.name for op in ops.PRIMITIVES if op.pullback is pullbacks.refused}
    assert "repetition" in refused
    a = param("a", M)
    with pytest.raises(NoDerivative, match="exponential_mean"):
        reverse(build.apply(ops.EXPONENTIAL_MEAN, a), a, [a])
