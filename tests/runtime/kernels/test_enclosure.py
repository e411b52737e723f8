"""Each operation's bounds hold its values, on arrays: at the ends of a box, inside it, and at awkward numbers."""

import numpy as np
import pytest

import dia
from dia_runtime.backends.numpy.evaluator import Evaluator
from dia_runtime.ir import intervals
from dia_runtime.ir import operations as ops
from dia_runtime.ir.block import is_pairwise
from dia_runtime.ir.node import Precision
from dia_runtime.ir.pipeline import Settings
from dia_runtime.ir.plan import plan_of
from dia_runtime.ir.walk import ordered
from dia_runtime.kernels.enclosure import Enclosure
from dia_runtime.kernels.reasons import has_rule

# a and b are numbers, and z is a vector, for each pair.
FORMULAS = [f"{op.name}(a)" for op in ops.FUNCTIONS] + [
    *["a + b", "a - b", "-a", "a * b", "a * a", "a / b", "a / x[0]", "a % 1.5", "a % x[0]", "a % b", "sign(a)"],
    *["a^2", "a^3", "a^-1", "a^-2", "a^0.5", "a^-1.5", "2^a", "a^b", "a^x[0]", "max(a, b)", "min(a, x[1])"],
    *["floor(a)", "abs(a - floor(a + 0.5))", "norm(z - floor(z + 0.5))", "(z % 2 - 1)[0]^2", "1 - tanh(a)"],
    *[f"if {truth} then 1 else 0" for truth in ("a < b", "a <= x[0]", "a == b", "a != 1", "not a < 0")],
    *[f"if log(a) < 0 {word} sqrt(b) < 1 then 1 else 0" for word in ("and", "or")],
    *["if a < 0 then -a else log(a)", "if a < 1 then 0 else atan2(a, b)", "exp(a - b) * 0", "1 / (1 + exp(a))"],
    *["sum(z)", "max(z)", "min(z)", "norm(z)", "dot(z, z)", "dot(z, x)", "dot(z, y)", "dot(x, y)", "cumsum(z)"],
    *[
        "outer(z, y) @ x",
        "transpose(outer(x, z))",
        "diag(z)",
        "concat(z, a)",
        "[a, b, 1]",
        "z[::-1]",
        "grad(v => a * sum(v))(x)",
    ],
    *["reshape(z, 1, 2)", "if a < 0 then z else 0"],
]
AWKWARD = [0, 0, 0.5, -0.5, 1, -1, 1.5, 2, 3, np.pi / 2, np.pi, 1e-200, 1e-30, 1e30, 1e200, -1e200, np.inf, -np.inf]
BOXES, POINTS = 1500, 12


def integrand(formula):
    text = f"""dim d = 2
        let f(x, y, z, a, b) = {formula}
        map main(μ, x : R^d) = x * sum(max(f(x, y, y - x, y[0] - x[0], y[1] * x[1]) for y in μ))"""
    _, pipeline = dia.loads(text).main.using(simplify=False)._symbolic
    (node,) = filter(is_pairwise, ordered([pipeline.stages[0].result]))
    return plan_of(node)


def tried(plan, dtype, numbers, widths):
    """The lows, the values at some points of each box, and the highs."""
    draws, body = np.random.default_rng(0), plan.parts.body
    enclosure, evaluator = Enclosure(plan, [body], dtype is np.float32), Evaluator(np.dtype(dtype), {}, Settings())
    values, ends = {}, {}
    for node, exact in enclosure.exact.items():
        own = dtype if node.precision is Precision.RUN else float
        values[node] = ends[exact] = numbers(draws, (BOXES, *[1] * node.depth, *node.shape)).astype(own)
    for node, (low, high) in enclosure.boxed.items():
        shape = (BOXES, 1, POINTS, *node.shape)
        points = numbers(draws, (BOXES, 1, 1, *node.shape)) + widths(draws, shape) * draws.random(shape)
        values[node] = points = points.astype(dtype)
        ends[low], ends[high] = points.min(2, keepdims=True), points.max(2, keepdims=True)
    ends |= {end: np.full((1, 1, 1, *end.shape), np.nan, dtype) for end in enclosure.unknown}
    values |= {end.args[0]: ends[end] for end in enclosure.unknown}  # for all we know, they are faults
    ends |= {known: np.zeros((1, 1, 1), dtype) for known in enclosure.labels.values()}
    low, high = evaluator.evaluate(enclosure[body], ends)
    return np.broadcast_arrays(low, evaluator.evaluate([body], values)[0], high)


def awkward(draws, shape):
    return np.where(draws.random(shape) < 0.4, draws.choice(AWKWARD, shape), 3 * draws.standard_normal(shape))


def any_widths(draws, shape):
    scales = draws.choice([0, 1e-15, 1e-6, 0.1, 1, 1, 10, 1e300], (shape[0], 1, 1, *shape[3:]))
    return scales * draws.choice([0, 1, 1, -1], shape)


def assert_holds(plan, dtype):
    with np.errstate(all="ignore"):
        low, values, high = tried(plan, dtype, awkward, any_widths)
    says_nothing = np.isnan(low) & np.isnan(high)
    assert (says_nothing | ((low <= values) & (values <= high))).all()


@pytest.mark.parametrize("formula", FORMULAS)
def test_bounds_hold_every_value_and_hide_no_fault(formula):
    plan = integrand(formula)
    for dtype in np.float64, np.float32:
        assert_holds(plan, dtype)


@pytest.mark.parametrize("formula", [formula for formula in FORMULAS if formula != "a % b"])
def test_a_small_box_has_narrow_bounds(formula):
    with np.errstate(all="ignore"):
        low, values, high = tried(
            integrand(formula), float, lambda draws, shape: draws.uniform(0, 2, shape), lambda *_: 1e-9
        )
    is_sound = np.isfinite(values)
    assert (high - low <= 1e-5 * (1 + abs(values)))[is_sound].mean() > 0.95


def test_every_rule_is_tried():
    plans = [*map(integrand, FORMULAS)]
    used = {node.op for plan in plans for node in ordered([plan.parts.body]) if has_rule(plan, node)}
    assert [op for op in ops.PRIMITIVES if op.bounds and op not in used] == []


def test_a_function_whose_turns_are_forgotten_is_caught(monkeypatch):
    monkeypatch.setattr(intervals, "_extremes", lambda op: [])
    with pytest.raises(AssertionError):
        assert_holds(integrand("sin(a)"), np.float64)
