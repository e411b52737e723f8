"""Each operation's traits are true of it, and a function's one entry serves every part of dia."""

import itertools
import math

import attrs
import numpy as np
import pytest
import torch

import dia
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import value_of
from dia_runtime.ir.traits import Function, Linearity, Operand, Operation, Parity, Primitive
from dia_runtime.kernels.emit import elementary, entrywise, primitives

functions = pytest.mark.parametrize("op", ops.FUNCTIONS, ids=str)
POINTS = np.array([[0.1, 0.9], [0.35, 0.5], [0.7, 0.02]])


def in_python(op):
    return np.vectorize(abs if op is ops.ABS else getattr(math, op.name))


@pytest.mark.parametrize("entry", [ops.AT, ops.MATMUL, ops.TAN, ops.INDEX.operands[1]], ids=lambda x: type(x).__name__)
def test_no_trait_can_be_left_out(entry):
    assert type(entry) in (Operation, Primitive, Function, Operand)
    traits = {field.name: getattr(entry, field.name) for field in attrs.fields(type(entry)) if field.init}
    for name in traits:
        with pytest.raises(TypeError, match=name):
            type(entry)(**{other: value for other, value in traits.items() if other != name})


def test_the_native_primitives_are_those_with_a_vector_form():
    for op in ops.PRIMITIVES:
        has_form = op in entrywise._FORMS or hasattr(elementary if op.entrywise else primitives, op.name)
        assert has_form == op.native, op


@pytest.mark.parametrize("op", [op for op in ops.PRIMITIVES if op.shape and op.folds and op is not ops.INDEX], ids=str)
def test_linearity_parity_and_commuting_are_as_described(op):
    random = np.random.default_rng(0)
    shape = (3, 3) if op in (ops.TRANSPOSE, ops.SOLVE, ops.INV, ops.ROOT_CHANGE) else (3,)
    first, second = random.uniform(0.1, 0.9, (2, len(op.operands), *shape))
    first[0] = 1 if op is ops.SELECT else first[0] @ first[0].T if op is ops.ROOT_CHANGE else first[0]

    def value(*operands):
        return value_of(build.apply(op, *map(build.constant, operands)))

    def changed(k, operand):
        return value(*first[:k], operand, *first[k + 1 :])

    for k, operand in enumerate(op.operands):
        if operand.linearity is Linearity.ALONE:
            assert np.allclose(changed(k, 2 * first[k] + second[k]), 2 * value(*first) + changed(k, second[k]))
        if operand.linearity is Linearity.JOINT:
            assert np.allclose(value(*2 * first + second), 2 * value(*first) + value(*second))
        if operand.parity is not Parity.NONE:
            assert np.allclose(changed(k, -first[k]), value(*first) * (-1 if operand.parity is Parity.ODD else 1))
    if op.commutes:
        assert np.array_equal(value(*first), value(*first[::-1]))


@functions
def test_a_function_and_its_derivative_are_monotone_between_the_turns(op):
    low, high = max(op.domain.low, -5), min(op.domain.high, 5)
    cuts = {low, high}
    for first, period in filter(None, (op.turns, op.poles)):
        cuts |= {first, *[first + k * period for k in range(-4, 5) if k]}
    for start, stop in itertools.pairwise(sorted(cut for cut in cuts if low <= cut <= high)):
        x, h = np.linspace(start, stop, 50)[1:-1], 1e-6
        slopes = op.derivative(np, x)
        assert np.allclose(slopes, (in_python(op)(x + h) - in_python(op)(x - h)) / (2 * h), rtol=1e-6, atol=1e-8)
        for values in in_python(op)(x), slopes:
            assert (np.diff(values) >= 0).all() or (np.diff(values) <= 0).all()


@functions
def test_a_function_runs_on_every_back_end(op):
    f = dia.expr(f"(μ, x) => mean({op}(x * y) for y in μ)")
    expected = in_python(op)(POINTS[:, None] * POINTS).mean(1)
    for backend in "numpy", "native":
        np.testing.assert_allclose(f.using(backend=backend).push(POINTS).points, expected, rtol=1e-14)
    np.testing.assert_allclose(f.to_torch()(torch.tensor(POINTS)), expected, rtol=1e-14)
    assert torch.autograd.gradcheck(f.to_torch(), torch.tensor(POINTS, requires_grad=True))
    assert op.name in f._repr_latex_() or op in (ops.ABS, ops.EXP)


@functions
def test_stability_has_a_functions_steepest_slope(op):
    steepest = np.abs(np.diff(in_python(op)(np.linspace(0.1, 0.9, 10001)))).max() / 0.8e-4
    bound = dia.stability(dia.expr(f"x => {op}(x + 0.5)"), radius=0.4, dimension=1)
    assert steepest - 1e-9 <= bound.lipschitz <= 1.01 * steepest  # the difference quotient is rounded


def test_stability_sees_a_pole():
    assert dia.stability(dia.expr("x => tan(x)"), radius=1.6, dimension=1).lipschitz == math.inf


@pytest.mark.parametrize(
    ("claim", "holds"),
    [
        ("tan(a) * cos(a) == sin(a)", True),
        ("asin(tanh(a)) == atan(sinh(a))", True),
        ("cosh(tanh(a)) + sinh(tanh(a)) == expm1(tanh(a)) + 1", True),
        ("log1p(a^2) == log(1 + a^2)", True),
        ("atan(a) == tanh(a)", False),
        ("asin(a) - asin(a) == 0 * log1p(a^2) + 1", False),
    ],
)
def test_verdicts_on_the_functions(claim, holds):
    (verdict,) = dia.loads(f"param a : R\nassert {claim}").check()
    assert bool(verdict) == holds


@pytest.mark.parametrize(
    ("text", "cause"),
    [("asin(x + 1e-9)", r"asin\(1.000000001"), ("log1p(-x)", r"log1p\(-1\)"), ("cosh(800 * x)", "cosh overflows")],
)
def test_a_fault_names_the_function(text, cause):
    with pytest.raises(dia.RunError, match=cause):
        dia.expr(f"x => {text}").push([1.0])
