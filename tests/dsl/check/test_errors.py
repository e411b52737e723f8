"""Whole messages, for mistakes that users make."""

import numpy as np
import pytest

import dia

ATTENTION = "let I = eye(3)\nmap a = attn(I, I, I)\n"

REFUSED = {
    "composition": "param Q, K : R^(2, 3)\nparam W : R^(5, 3)\nmap main = attn(Q, K, Q) ◇ linear(W)",
    "causal leak": ATTENTION + "map main : causal R^3 ~> R^3 = causal(a) ◇ residual(center) ◇ causal(a)",
    "context under an arrow": "map main : R^3 -> R^3 = tanh ◇ center",
    "wrong source": "map main : R^3 -> R^2 = translate([1, 2])",
    "wrong target": "map main : R^3 -> R^2 = tanh",
    "masking the whole": ATTENTION + "map main = causal(flow(a, 0.1, 2))",
    "masking a chain": ATTENTION + "map g = a ◇ center\nmap main = causal(g)",
    "moving the memory": ATTENTION + "memory m : P(R^3)\nmap main = cross(a ◇ layernorm(), m)",
    "a push for each query": "map main(μ, x) = mean(push(center ◇ translate(x), μ))",
    "two spaces": "map h = attn(ones(2, 3), ones(2, 5), ones(3, 5))\nmap main = center ◇ h",
    "argument's shape": "map main = attn(ones(4, 3), ones(5, 3), eye(3))",
    "fractional count": "map main = flow(attract, 0.1, 2.5)",
    "negative count": "map main = center^-1",
    "count from a token": "map main(μ, x) = (center^x[0])(μ, x)",
    "power changes dimension": "map main = linear(ones(2, 3))^2",
    "uncalled": "map main = layernorm ◇ center",
    "missing argument": "map main = flow(attract, 0.1)",
    "misspelt argument": "map main = layernorm(esp=1e-12)",
    "function of a map": "map main = tanh(center)",
    "prelude function of a map": "map main = relu(center)",
    "map applied to a map": "map main = center(center)",
    "at between maps": "map main = center @ center",
    "product beside a diamond": "map main = center ◇ tanh * id",
    "squared relu": "map main = relu^2",
    "other names for the context": "map f(ν, y) = y - mean(ν)\nmap main = f",
    "no position": "map main(μ, x) = causal(center)(μ, x)",
    "no context": "map main(μ, x) = center(x)",
    "a number is no vector": "map main(μ, x) = norm(x)",
    "no broadcasting": "let a = [1] + [1, 2]",
    "inside a function": "let f(a) = a + [1, 2]\n\nlet b = f([1, 2, 3])",
    "generic sizes differ": "let f(a: R^m, b: R^n) = a + b",
    "index": "map f(μ, x) = [x[5]]\nmap main = f ◇ translate([1, 2, 3])",
    "index before the size is known": "map main(μ, x) = x[5] * x + [1, 2, 3]",
    "argument that isn't causal": "map deep(v: causal R^d ~> R^d) = flow(v, 0.1, 9)\nmap main = deep(attract)",
    "slice": "let a = [1, 2, 3][1:5]",
    "slice of moving length": "map main(μ, x, s) = x[:s]",
    "ragged": "let a = [[1, 2], [3]]",
    "empty mean": "let a = mean(i for i in 2..2)",
    "sum over a measure": "map main(μ, x) = sum(y for y in μ)",
    "length of a measure": "map main(μ, x) = x / len(μ)",
    "vector score": "map main(μ, x) = mean(y for y in μ softmax x * y)",
    "number as a condition": "map main(μ, x) = if x[0] then x else -x",
    "arrays in a condition": "map main(μ, x) = mean(y for y in μ if y != x)",
    "distance inside a map": "map main(μ, x) = x * wasserstein(μ, μ)",
    "misspelt": "map main = centre",
    "misspelt where unused": "let f(scale) = 2 * scael",
    "Greek letter": "param beta = 1\nmap main = β * id",
    "arguments left out": "map main = x - mean(μ)",
    "recursion": "map f = f ◇ center",
    "used early": "let a = b\nlet b = 1",
    "twice": "let a = 1\nparam a = 1",
    "param without a type": "param a",
    "assert of a number": "assert 1 + 1",
    "missing import": 'import "nowhere.dia"',
}


@pytest.mark.parametrize("name", REFUSED)
def test_refused(name, snapshot):
    with pytest.raises(dia.CheckError) as caught:
        dia.loads(REFUSED[name])
    snapshot(caught.value)


AT_THE_CALL = {
    "unset param": (dia.InputError, "param h, k : R\nmap main = flow(attract, h, k)"),
    "unset dim": (dia.InputError, "dim d\nmap main(μ, x) = x / d"),
    "other space": (dia.InputError, "map main = translate([1, 2])"),
    "index past the input": (dia.CheckError, "map main(μ, x) = [x[5]]"),
    "missing memory": (dia.InputError, "memory source : P(R^3)\nmap main = cross(center, source)"),
    "two spaces": (dia.CheckError, "map main = attn(ones(2, 3), ones(2, 5), ones(3, 5))"),
    "blow-up": (dia.RunError, "map main = center ◇ flow(x => x^2, 1, 50)"),
    "division by zero": (dia.RunError, "map main(μ, x) = mean((x - y) / norm(x - y) for y in μ)"),
    "constant fault": (dia.RunError, "map main = x => x + log(-1)"),
    "no token counts": (dia.RunError, "map main(μ, x, s) = mean(y for (y, t) in μ if t < s)"),
    "negative weight": (dia.RunError, "map main(μ, x) = mean(y for y in μ weighted -1)"),
    "computed index": (dia.RunError, "map main(μ, x, s) = eye(3)[s + 1]"),
}


@pytest.mark.parametrize("name", AT_THE_CALL)
def test_at_the_call(name, snapshot):
    kind, source = AT_THE_CALL[name]
    main = dia.loads(source).main
    with pytest.raises(kind) as caught:
        main.push(2 * np.eye(3))
    snapshot(caught.value)


@pytest.mark.parametrize(
    "values",
    [{"bta": 1}, {"c": 1}, {"d": 2.5}, {"a": [1, 2], "b": [1, 2, 3]}, {"beta": [1]}, {"beta": "1"}, {"beta": np.nan}],
    ids=["misspelt", "definition", "fractional dim", "shapes differ", "array for a number", "text", "nan"],
)
def test_values_from_outside(values, snapshot):
    with pytest.raises(dia.InputError) as caught:
        dia.loads("dim d\nparam a, b : R^d\nparam beta = 1\nlet c = 1", **values)
    snapshot(caught.value)
