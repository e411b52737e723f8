"""What programs mean, against values worked out by hand or in plain NumPy."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

import dia
from dia.interactive.stages import stage_rows

POINTS = np.random.default_rng(0).normal(size=(5, 3))


def pushed(source, points=POINTS, **values):
    return dia.loads(source, **values).main.push(points).points


def attention(queries, tokens):
    shares = np.exp(queries @ tokens.T / np.sqrt(tokens.shape[1]))
    return shares / shares.sum(1, keepdims=True) @ tokens


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2^3^2", 512),
        ("-2^2", -4),
        ("2^-1", 0.5),
        ("-7 % 3", 2),
        ("8 / 2 / 2 - 1 - 1", 0),
        ("1 < 2 <= 2 != 3", True),
        ("not 1 == 1 or 2 > 3", False),
        ("[1, 2, 3, 4][-1]", 4),
        ("[1, 2, 3, 4][::2]", [1, 3]),
        ("[1, 2, 3, 4][::-1]", [4, 3, 2, 1]),
        ("[1, 2, 3, 4][2:0:-1]", [3, 2]),
        ("[1, 2, 3, 4][-3:-1]", [2, 3]),
        ("[[1, 2, 3], [4, 5, 6]][:, 1:]", [[2, 3], [5, 6]]),
        ("[[1, 2, 3], [4, 5, 6]][:, 1]", [2, 5]),
        ("[[1, 2, 3], [4, 5, 6]][1, ::2]", [4, 6]),
        ("[1, 2] @ [[1, 2], [3, 4]]", [7, 10]),
        ("[concat([1, 2][:i], 0, [1, 2][i:]) for i in 0..3]", [[0, 1, 2], [1, 0, 2], [1, 2, 0]]),
        ("zeros(0.1 * 30)", [0, 0, 0]),
        ("reshape(linspace(0, 5, 6), 2, 3)", [[0, 1, 2], [3, 4, 5]]),
        ("diag(diag([[1, 2], [3, 4]]))", [[1, 0], [0, 4]]),
        ("solve([[2, 0], [1, 1]], [2, 3])", [1, 2]),
        ("expm([[0, 1], [-1, 0]])", linalg.expm([[0, 1], [-1, 0]])),
        ("atan2(1, -1)", 3 * math.pi / 4),
        ("norm([[3], [4]]) + norm(-2) + len([[3], [4]])", 9),
        ("max([1, 5, 2]) - min([1, 5], 3)", [4, 2]),
        ("sum(i for i in 3..3)", 0),
        ("sum([i, 1] for i in 5..3)", [0, 0]),
        ("sum(i^2 for i in 0..20001)", 20000 * 20001 * 40001 / 6),
        ("mean(i for i in 1..1001)", 500.5),
        ("sum(sum(j for j in 0..i) for i in 0..300)", math.comb(300, 3)),
        ("let f(a, b = a + 1)(c) = a * b + c in f(2)(1) + f(b=1, a=1)(0)", 8),
        ("let twice(f) = x => f(f(x)) in twice(x => 2 * x)(3)", 12),
        ("let n(a: R^(2 * k), b: R^k) = k in n(ones(6), ones(3))", 3),
        ("let n(a: R^(m * k), b: R^(m, k)) = m - k in n(ones(6), ones(3, 2))", 1),
        ("let f(a) : R^n = a / n in f([2, 4])", [1, 2]),
        ("if len([1]) > 1 then [1][1] else 7", 7),
        ("randn(2, 3, seed=4)", np.random.default_rng(4).standard_normal((2, 3))),
        ("mean(uniform(4, 2, seed=1))", np.random.default_rng(1).random((4, 2)).mean(0)),
        ("mean(t * y for (y, t) in cloud([1, 2], weights=[1, 3], positions=[5, 7]))", [(5 + 3 * 14) / 4]),
        ("max(y for y in cloud([1, 9, 2], weights=[1, 0, 1]))", [2]),
        ("mean(y for y in cloud([1, 2]) if y[0] > 5 else -1)", [-1]),
        ("mean(y for y in cloud([1, 2]) softmax if y[0] > 1 then log(0) else 0)", [1]),
    ],
)
def test_an_expression_has_its_value(text, expected):
    assert_allclose(dia.expr(text), expected, rtol=1e-12)


def test_draws_are_numpys():
    draws = np.random.default_rng(3).standard_normal((6, 2))
    assert np.array_equal(dia.expr("gaussian(6, 2, seed=3)").points, draws)
    assert_allclose(dia.expr("sphere(6, 2, seed=3)").points, draws / np.linalg.norm(draws, axis=1, keepdims=True))


@pytest.mark.parametrize(
    ("source", "type"),
    [
        ("map main = id", "R^d -> R^d"),
        ("map main = concat(id, center, 1)", "R^d ~> R^(2*d + 1)"),
        ("dim d\nmap main = x => zeros(d)", "R^e -> R^d"),
        ("dim d, H\nmap main : R^d -> R^(d / H) = x => x[:d / H]", "R^d -> R^(d / H)"),
        ("param k : R\nmap main = x => x[:k]", "R^d -> R^k"),
        ("map main : R^n -> R^n = x => concat(x[::2], x[1::2])", "R^d -> R^d"),
        ("map main = x => concat(x[::2], x + [1, 2, 3])", "R^3 -> R^5"),
        ("map main = causal(tanh)", "R^d -> R^d"),
        ("map main = (x => [1]) ◇ center", "R^d -> R^1"),
        ("map main = causal(flow(causal(attract), 0.5, 2))", "causal R^d ~> R^d"),
        ("map main(μ, x, s) = flow(causal(attract), 0.5, 2)(μ, 2 * x, s)", "causal R^d ~> R^d"),
        ("map main(μ, x) = x + mean(push(causal(center), μ))", "R^d ~> R^d"),
        ("map main(μ, x, s) = mean(y for (y, t) in μ if t <= s)", "R^d ~> R^d with position"),
        ("map main(μ, x, s) = cross(causal(center), μ)(μ, x, s)", "causal R^d ~> R^d"),
        (
            "map main(μ, x, s) = causal((ν, z) => mean(push(translate(mean(μ)), ν)))(μ, x, s)",
            "R^d ~> R^d with position",
        ),
        (
            "memory b : P(R^2)\nmemory a : P(R^2)\nmap main(μ, x, s) = s * mean(a) + mean(b)",
            "R^d -> R^2 with position, b, a",
        ),
        ("map main = ode(causal(t * attract) for t in 0..1)", "causal R^d ~> R^d"),
        ("map twice(v: R^3 ~> R^3) = v ◇ v\nmap main = twice(center)", "R^3 ~> R^3"),
    ],
)
def test_a_map_has_its_type(source, type):
    assert str(dia.loads(source).main.type) == type


def test_a_map_applied_away_from_its_tokens_sees_the_moved_context():
    tokens, queries = POINTS, 2 * POINTS
    for _ in range(3):
        tokens, queries = tokens + 0.2 * attention(tokens, tokens), queries + 0.2 * attention(queries, tokens)
    assert_allclose(pushed("let I = eye(3)\nmap main(μ, x) = flow(attn(I, I, I), 0.2, 3)(μ, 2 * x)"), queries)


def test_a_push_may_depend_on_the_query_if_it_ignores_the_context():
    moved = POINTS[None] + 0.1 * (POINTS[None] + POINTS[:, None])
    moved = moved + 0.1 * (moved + POINTS[:, None])
    assert_allclose(pushed("map main(μ, x) = mean(push(flow(translate(x), 0.1, 2), μ))"), moved.mean(1))


def test_a_stack_may_choose_its_layer_and_draw_its_matrix():
    expected = POINTS
    for l in range(4):
        matrix = np.random.default_rng(l).standard_normal((3, 3))
        expected = np.tanh(expected @ matrix.T) if l % 2 else expected - expected.mean(0)
    source = "map main = stack(if l % 2 == 0 then center else tanh ◇ linear(randn(3, 3, seed=l)) for l in 0..4)"
    assert_allclose(pushed(source), expected)


def test_a_slice_may_move():
    source = "map main(μ, x, s) = [1, 2, 3, 4, 5, 6][s:s + 2]"
    assert pushed(source).tolist() == [[k + 1, k + 2] for k in range(5)]


def test_a_generic_map_serves_in_every_space():
    model = dia.loads("map scaled(v: R^d ~> R^d) = v / d\nmap main = scaled(center)")
    for points in POINTS, POINTS[:, :2]:
        assert_allclose(model.main.push(points).points, (points - points.mean(0)) / points.shape[1])


def test_a_dim_comes_from_the_input():
    source = "dim d\nmap main : R^d -> R^d = x => [if i > 0 then x[i - 1] else d for i in 0..d]"
    assert pushed(source, [[1, 2, 3]]).tolist() == [[3, 1, 2]]


def test_a_condition_on_the_input_size_looks_at_one_branch():
    main = dia.loads("dim d\nmap main : R^d -> R^1 = if d > 2 then x => [x[2]] else (x => x[:1]) ◇ -id").main
    assert main.push([[1, 2, 3]]).points.tolist() == [[3]]
    assert main.push([[1, 2]]).points.tolist() == [[-1]]


def test_later_defaults_follow_a_value_from_outside():
    model = dia.loads("dim d = 2, e = 2 * d\nparam a = 1\nparam b : R^e = a * ones(e)")
    assert model.bind(d=1, a=5)["b"].tolist() == [5, 5]


def test_dims_come_from_shapes_in_any_order():
    model = dia.loads("dim H, r\nparam O : R^(H * r)\nparam Q : R^(H, 1)", O=np.ones(6), Q=np.ones((2, 1)))
    assert (model["H"], model["r"]) == (2, 3)


def test_shadowing_leaves_the_prelude_as_it_was():
    assert_allclose(
        pushed("map id = x => 0 * x\nlet mean(a) = 7\nmap main = residual(center)"), 2 * POINTS - POINTS.mean(0)
    )


def test_imports_are_relative_and_may_be_shadowed(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/base.dia").write_text("param h = 2\nparam c = 1\nmap scale = x => h * x + c")
    (tmp_path / "parts/layers.dia").write_text('import "base.dia"\nmap twice = scale^2')
    (tmp_path / "main.dia").write_text(
        'import "parts/layers.dia"\nimport "parts/base.dia"\nparam h = 3\nmap main = h * twice'
    )
    model = dia.load(tmp_path / "main.dia", h=10, c=0)
    assert model.main.push([1.0]).points.item() == 40


def test_an_import_cycle_is_named(tmp_path):
    (tmp_path / "a.dia").write_text('import "b.dia"')
    (tmp_path / "b.dia").write_text('import "a.dia"')
    with pytest.raises(dia.CheckError, match="a.dia → b.dia → a.dia"):
        dia.load(tmp_path / "a.dia")


def test_an_error_in_an_imported_definition_is_reported_at_the_call(tmp_path):
    (tmp_path / "a.dia").write_text("let f(a) = a + [1, 2]")
    (tmp_path / "b.dia").write_text('import "a.dia"\n\nlet b = f([1, 2, 3])')
    with pytest.raises(dia.CheckError) as caught:
        dia.load(tmp_path / "b.dia")
    assert caught.value.line == 3


def test_the_prelude_checks_as_a_users_file_would():
    from importlib import resources

    private = "let _diffusion(σ) = σ * (x => noise(len(x)))  let _velocity(v) = v\n"
    model = dia.loads(private + resources.files("dia").joinpath("prelude.dia").read_text("utf-8"))
    assert str(model["center"].type) == "R^d ~> R^d"


def test_a_square_under_a_comparison_is_rounded_as_written():
    points = np.array([[1.0, 1.0]])
    as_written = float(np.sqrt(2.0) ** 2 <= 2)
    assert pushed("map main = x => [if norm(x)^2 <= 2 then 1 else 0]", points).item() == as_written == 0


def test_softmax_of_one_score_is_refused_for_the_clause():
    with pytest.raises(dia.CheckError, match=r"(?s)several numbers.*μ softmax dot"):
        dia.loads("map main(μ, x) = mean(softmax(dot(x, y)) * y for y in μ)")
    assert dia.expr("softmax([3])").tolist() == [1]
    assert dia.loads("let softmax(z) = 2 * z  let a = softmax(3)")["a"] == 6


@pytest.mark.parametrize(
    ("text", "state"), [("(μ, x, s) => x + mean(μ) + s", "with positions:"), ("causal(center)", "causal:")]
)
def test_only_a_causal_map_is_shown_as_causal(text, state):
    assert dict(stage_rows(dia.expr(text)))["state"].startswith(state)


def test_a_seed_is_never_rounded():
    assert dia.expr("randn(1, seed=k)", k=2**53 - 1) == np.random.default_rng(2**53 - 1).standard_normal(1)
    with pytest.raises(dia.CheckError, match="seed must be below"):
        dia.expr("randn(1, seed=k)", k=2**53 + 1)


@pytest.mark.parametrize(
    ("text", "spelling"),
    [("rand(3)", "uniform("), ("arctan(1)", "atan(x)"), ("eye(2)^T", "transpose("), ("e^2", "exp(x)")],
)
def test_a_name_from_a_paper_gets_its_spelling_and_no_other_function(text, spelling):
    with pytest.raises(dia.CheckError) as caught:
        dia.expr(text)
    assert spelling in str(caught.value) and "did you mean" not in str(caught.value)


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("map main(μ, x) = mean(y for y in μ softmax <x, y>)", "dot(x, y)"),
        ("map main(mu, x) = x - mean(μ)", "μ and mu are two names"),
    ],
)
def test_a_formula_typed_from_a_paper_gets_advice_that_mends_it(source, advice):
    with pytest.raises(dia.DiaError) as caught:
        pushed(source)
    assert advice in str(caught.value)


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("mean", ["mean(μ)", "mean(max(x, y) for y in μ)"])
def test_a_mean_of_the_largest_numbers_does_not_overflow(mean, backend):
    f = dia.expr(f"(μ, x) => 1e38 / {mean}").using(backend=backend)
    assert_allclose(f.push(np.full(9, 3e38, np.float32)).points, 1 / 3, rtol=1e-5)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sum(k^2 for k in [1, 2, 3])", 14),
        ("[2 * i for i in [1, 2] + 1]", [4, 6]),
        ("max(-k for k in [1, 2, 3])", -1),
        ("mean(row for row in [[1, 2], [3, 6]])", [2, 4]),
    ],
)
def test_a_for_over_an_array_is_told_to_take_a_range_and_an_index(text, expected):
    with pytest.raises(dia.CheckError, match="over a range") as caught:
        dia.expr(text)
    assert_allclose(dia.expr(str(caught.value).partition("by its index: ")[2].splitlines()[0]), expected)
