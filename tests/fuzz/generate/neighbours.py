"""Integrals in which far tokens don't count, on clouds that try the edge of what does."""

import numpy as np

from fuzz.generate.cases import Case, Tokens

HEAD = """param r : R
param id : R^1024
let wrap(z) = z - 4 * floor(z / 4 + 0.5)
"""
OFFSETS = ["(x - y)", "(y - x)", "wrap(x - y)", "((y - x + 2) % 4 - 2)", "min(abs(x - y), 4 - abs(x - y))"]
OFFSETS += ["(x - y)[:1]", "(x + y)", "sin(x - y)", "(x - tanh(y) - y)", "(if x[0] < y[0] then y - x else 2 * (x - y))"]
LENGTHS = ["norm(Z)", "norm(Z)", "max(abs(Z))", "sum(abs(Z))", "sqrt(sum(Z^2))", "sqrt(dot(Z, Z))", "abs(Z[0])"]
CONDITIONS = ["D <= r", "D <= r", "D < r", "not (D > r)", "D^2 <= r^2", "r >= D and D > 0", "D <= r or t < 2"]
CONDITIONS += ["t != s and D <= r", "abs(t - s) <= 8 * r", "t > s - 8 * r", "id[abs(t)] == id[abs(s)]", "D > 9 * r"]
CONDITIONS += ["floor(t / 16) == floor(s / 16)", "log(D + y[0] + 3) < r", "D <= r * (1 + y[0]^2)", "1 / D >= 1 / r"]
WEIGHTS = ["max(0, 1 - D / r)", "max(0, r - D)^2", "exp(-(3 * D / r)^2)", "(if D <= r then 1 + y[0]^2 else 0)"]
WEIGHTS += ["1 - tanh(9 * D / r)", "sigmoid(40 * (1 - D / r))", "1e30 * exp(-20 * D / r)", "max(y[0] + 3 - 4, r - D)"]
SCORES = ["-(3 * D / r)^2", "-20 * D / r", "dot(x, y) - 2 * abs(s - t)", "30 * dot(x, y)", "log(max(0, r - D) + 1e-30)"]
BODIES = ["y", "y - x", "Z", "[1, D]", "y * exp(6 * y[0])", "[1 / (y[0] - 1.25), 1]", "log(y + 3)", "outer(x, y) @ x"]


def some_local(random, clouds=4):
    """Cases of one program. The last half of its result is the size by which the first half is rounded."""
    offset = random.choice(OFFSETS)

    def one(texts):
        return random.choice(texts).replace("D", random.choice(LENGTHS)).replace("Z", offset)

    kind = random.choice(["condition", "condition", "weight", "score", "body", "top", "max", "min", "logmeanexp"])
    clauses = f" if {one(CONDITIONS)}" * (kind == "condition" or random.random() < 0.25)
    clauses += " if t != s" * (not clauses and random.random() < 0.3)
    if kind == "top":
        clauses += f" top {random.choice([1, 3, 8, 20])} by {one(['-D', '-D^2', 'dot(x, y)', '-abs(t - s)'])}"
    clauses += f" weighted {one(WEIGHTS)}" * (kind == "weight" or random.random() < 0.12)
    clauses += f" softmax {one(SCORES)}" * (kind == "score" or random.random() < 0.12)
    clauses += " else 7" * (random.random() < 0.8 and bool(clauses))
    source = random.choice(["μ", "μ", "μ", "ν"])
    over = f"for (y, t) in {source}{clauses}"
    if kind in ("max", "min", "logmeanexp"):
        body = one(["[D, D + y[0]]"] if kind == "min" else ["[-(3 * D / r)^2]", "[-20 * D / r, y[0] - 9 * D / r]"])
        value = f"{kind}({body} {over})"
        result = f"concat({value}, abs({value}) + {int(kind == 'logmeanexp')})"
    else:
        body = f"({one(BODIES)})" + f" * ({one(WEIGHTS)})" * (kind == "body")
        result = f"concat(mean({body} {over}), mean(abs({body}) {over}))"
    main = f"(μ, x, s) => {result}"
    d, dtype = random.choice([1, 2, 2, 3]), random.choice([np.float64, np.float64, np.float32])
    text = HEAD + f"memory ν : P(R^{d})\n" * (source == "ν") + f"map main = {random.choice(['', '', 'causal'])}({main})"
    draws, is_even = np.random.default_rng(random.getrandbits(32)), random.random() < 0.5
    return [some_state(text, draws, d, dtype, is_even) for _ in range(clouds)]


def some_state(text, draws, d, dtype, is_even):
    context = some_cloud(draws, d, dtype, is_even)
    queries = some_cloud(draws, d, dtype, True).points[: draws.choice([0, 0, 1, 50])]
    memories = {"ν": some_cloud(draws, d, dtype, is_even)} if "memory" in text else {}
    values = {"r": draws.choice([0.125, 0.25, 0.625, 1]), "id": np.sort(draws.integers(9, size=1024))}
    return Case(text, values, context, queries, draws.integers(400, size=len(queries)) * 1.0, memories)


def some_cloud(draws, d, dtype, is_even):
    """On a grid of eighths, many pairs lie exactly on a radius: 3² + 4² = 5²."""
    count = draws.choice([1, 17, 33, 100, 257, 400, 700])
    points = draws.uniform(-2, 2, (count, d))
    if draws.random() < 0.3:
        points = points[draws.integers(min(count, 9), size=count)] + 0.1 * draws.standard_normal((count, d))
    if draws.random() < 0.6:
        points = np.round(points * 8) / 8
    if draws.random() < 0.3:
        points[draws.integers(count, size=count // 2)] = points[draws.integers(count, size=count // 2)]
    if draws.random() < 0.3:
        points[draws.integers(count, size=2)] *= draws.choice([3, 100, 1e9])
    weights = None
    if not is_even:
        weights = draws.choice([0, 1, 1, 3, 10.0 ** -draws.integers(12)], count)
        weights[0] = 2
        if draws.random() < 0.3:
            points[weights == 0] = 1e30
    positions = [None, draws.permutation(count) * 1.0, draws.integers(count, size=count) * 1.0][draws.integers(3)]
    return Tokens(points.astype(dtype), weights, positions)
