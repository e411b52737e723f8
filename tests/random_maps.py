"""Seeded random maps on R^2, as source, and states to try them on."""

import numpy as np

import dia

WIDTH = 2


def number(random):
    return f"{random.choice([-1.5, -0.5, 0.25, 0.3, 0.75, 2])}"


def vector(random):
    return f"[{number(random)}, {number(random)}]"


def matrix(random):
    return f"({np.round(random.standard_normal((WIDTH, WIDTH)), 1).tolist()} / 2)"


def affine_leaf(random):
    return random.choice(
        [
            "id",
            "center",
            "attract",
            f"translate({vector(random)})",
            f"linear({matrix(random)})",
            f"affine({matrix(random)}, {vector(random)})",
            f"(x => {vector(random)} * x - {number(random)})",
            "(x => [x[1], -x[0]])",
            "(x => x - mean(x))",
            f"(x => dot(x, {vector(random)}) * {vector(random)})",
            "(x => concat(x[1:], 1))",
            f"((μ, x) => mean((y - x) @ {matrix(random)} for y in μ) / {number(random)})",
            "((μ, x) => mean(μ))",
            "frozen(center, center)",
        ]
    )


def other_leaf(random):
    return random.choice(
        [
            "(x => tanh(x))",
            "(x => max(x, 0))",
            "(x => x * sin(x))",
            "causal(center)",
            f"attn({matrix(random)}, {matrix(random)}, {matrix(random)})",
            f"causal(attn({matrix(random)}, eye(2), eye(2)))",
            "((μ, x) => mean(dot(tanh(x), y) * tanh(y) for y in μ))",
            "((μ, x) => mean(exp(-norm(x - y)^2) * y for y in μ) / mean(exp(-norm(x - y)^2) for y in μ))",
            "((μ, x) => x - mean(y for y in μ weighted 1 + y[0]^2))",
            "((μ, x) => max(y for y in μ) - x)",
            "((μ, x, s) => x + s / 10)",
        ]
    )


def random_map(random, depth=2, affine=0.6):
    """`affine` is the share of the leaves that are."""
    if not depth or random.random() < 0.15:
        return affine_leaf(random) if random.random() < affine else other_leaf(random)
    f, g = (random_map(random, depth - 1, affine) for _ in range(2))
    return random.choice(
        [
            f"({f} ◇ {g})",
            f"({f} ◇ {g})",
            f"({f} + {g})",
            f"({f} - {number(random)} * {g})",
            f"(({f})^{random.integers(0, 4)})",
            f"flow({f}, {number(random)} / 4, {random.integers(2, 11)})",
        ]
    )


def random_state(random, count=6, width=WIDTH):
    """Weighted, with tied and unsorted positions; each query sees some token."""
    positions = random.integers(0, 4, count).astype(float)
    context = dia.Measure(random.standard_normal((count, width)), random.uniform(0.2, 1, count), positions)
    return dia.State(context, random.standard_normal((2, width)), positions[:2] + np.array([0, 0.5]))


def rows(state):
    return np.concatenate([state.context.points, state.query])


def assert_close(found, expected, tolerance=1e-9):
    assert np.abs(found - expected).max() <= tolerance * max(1, np.abs(expected).max())
