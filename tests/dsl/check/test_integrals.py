"""Several `for`, `top`, quantiles, `count`, clouds and lists, against loops in plain NumPy."""

import itertools
import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist
from scipy.stats import wasserstein_distance

import dia
from dia_runtime.backends.numpy import joint, narrowing

random = np.random.default_rng(7)
POINTS = np.round(random.standard_normal((9, 2)), 2)
POINTS[6] = POINTS[1]  # a tie under any key
WEIGHTS = np.array([0, 2, 1, 3, 0, 1, 2, 4, 1.0])
POSITIONS = np.array([0, 1, 5, 2, 3, 3, 7, 4, 6.0])
QUERIES, QUERY_POSITIONS = np.array([[0.3, -1.1], [2, 0.5]]), np.array([3.5, 9])
MEASURE = dia.Measure(POINTS, WEIGHTS, POSITIONS)
TOKENS = [token for token in zip(POINTS, POSITIONS, WEIGHTS, strict=True) if token[2]]
norm = np.linalg.norm


def top(items, k, key):
    keys = [key(*item) for item in items]
    return [item for item, each in zip(items, keys, strict=True) if sum(other > each for other in keys) < k]


def pairs(tokens):
    return [(y, z, t, u, v * w) for (y, t, v), (z, u, w) in itertools.product(tokens, tokens)]


def mean(terms, otherwise=None):
    terms = [(value, weight) for value, weight in terms if weight]
    return np.average([value for value, _ in terms], 0, [weight for _, weight in terms]) if terms else otherwise


def quantile(terms, q):
    """For whole weights, which are repeats."""
    values = [value for value, weight in terms for _ in range(round(weight))]
    return np.quantile(values, q, axis=0, method="averaged_inverted_cdf")


def softly_moved(tokens):
    return [(mean((z, v * np.exp(y @ z)) for z, _, v in tokens), t, w) for y, t, w in tokens]


# The body of a map of (μ, x, s), and the same in Python, of the tokens that it sees.
MAPS = {
    "mean(y * z[0] + x for y in μ for z in μ)": lambda μ, x, s: mean((y * z[0] + x, w) for y, z, _, _, w in pairs(μ)),
    "mean(y - z for (y, t) in μ for (z, u) in μ if t < u weighted 1 + z[0]^2 softmax dot(x, y + z) else 7)": (
        lambda μ, x, s: mean(
            [(y - z, w * (t < u) * (1 + z[0] ** 2) * np.exp(x @ (y + z))) for y, z, t, u, w in pairs(μ)], [7, 7]
        )
    ),
    "mean(y for y in μ for z in μ weighted exp(-2000 - norm(y - z)))": (
        lambda μ, x, s: mean((y, w * np.exp(-norm(y - z))) for y, z, _, _, w in pairs(μ))
    ),
    "logmeanexp(y * z for y in μ for z in μ weighted relu(dot(y, z)))": (
        lambda μ, x, s: np.log(mean((np.exp(y * z), w * max(y @ z, 0)) for y, z, _, _, w in pairs(μ)))
    ),
    "max(y - z for y in μ for z in μ if y[0] < z[0] else -9)": (
        lambda μ, x, s: np.max([y - z for y, z, *_ in pairs(μ) if y[0] < z[0]] or [[-9, -9]], axis=0)
    ),
    "mean(a * b * c for a in μ for b in μ for c in μ softmax dot(a, c))": lambda μ, x, s: mean(
        (a * b * c, w * v * np.exp(a @ c)) for a, b, _, _, w in pairs(μ) for c, _, v in μ
    ),
    "mean(y + t for (y, t) in μ top 1 by dot(x, y))": (
        lambda μ, x, s: mean((y + t, w) for y, t, w in top(μ, 1, lambda y, t, w: x @ y))
    ),
    "mean(y for (y, t) in μ if t != s top 3 by -norm(x - y) weighted relu(y[0]) softmax y[1] else x)": (
        lambda μ, x, s: mean(
            [
                (y, w * max(y[0], 0) * np.exp(y[1]))
                for y, _, w in top([each for each in μ if each[1] != s], 3, lambda y, t, w: -norm(x - y))
            ],
            x,
        )
    ),
    "mean(y for y in μ top 2 by -y[0] softmax log(relu(y[1])) else 5)": (
        lambda μ, x, s: mean([(y, w * max(y[1], 0)) for y, _, w in top(μ, 2, lambda y, t, w: -y[0])], [5, 5])
    ),
    "mean(outer(y, y) for y in μ top 4 by y[1]) @ x": (
        lambda μ, x, s: mean((np.outer(y, y), w) for y, _, w in top(μ, 4, lambda y, t, w: y[1])) @ x
    ),
    "max(y for (y, t) in μ top 2 by t)": lambda μ, x, s: np.max([y for y, *_ in top(μ, 2, lambda y, t, w: t)], axis=0),
    "mean(y - x for y in μ for z in μ top 5 by dot(y - z, x))": (
        lambda μ, x, s: mean((y - x, w) for y, *_, w in top(pairs(μ), 5, lambda y, z, *_: (y - z) @ x))
    ),
    "median(y * x for y in μ)": lambda μ, x, s: quantile([(y * x, w) for y, _, w in μ], 0.5),
    "quantile(y for (y, t) in μ top 4 by norm(y) weighted t, 0.25)": (
        lambda μ, x, s: quantile([(y, w * t) for y, t, w in top(μ, 4, lambda y, t, w: norm(y))], 0.25)
    ),
    "quantile(y for y in μ, 0) + 2 * quantile(y for y in μ, q=1)": (
        lambda μ, x, s: np.min([y for y, *_ in μ], axis=0) + 2 * np.max([y for y, *_ in μ], axis=0)
    ),
    "quantile(abs(y - z) * x for y in μ for z in μ, 0.75)": (
        lambda μ, x, s: quantile([(abs(y - z) * x, w) for y, z, _, _, w in pairs(μ)], 0.75)
    ),
    "[count(μ), count(y for y in μ if norm(x - y) < 1.3)]": (
        lambda μ, x, s: [len(μ), sum(norm(x - y) < 1.3 for y, *_ in μ)]
    ),
    "[count(y for (y, t) in μ for (z, u) in μ if t < u), count(cloud(y for y in μ weighted relu(y[0])))]": (
        lambda μ, x, s: [sum(t < u for _, _, t, u, _ in pairs(μ)), sum(y[0] > 0 for y, *_ in μ)]
    ),
    "mean(y for y in cloud(log(y) for y in μ if min(y) > 0 softmax y[0]) weighted 2 + y[0]^2 else 3)": (
        lambda μ, x, s: mean(
            [(np.log(y), w * np.exp(y[0]) * (2 + np.log(y[0]) ** 2)) for y, _, w in μ if min(y) > 0], [3, 3]
        )
    ),
    "mean(cloud(y - mean(μ) for y in μ top 2 by y[0]))": (
        lambda μ, x, s: mean((y, w) for y, _, w in top(μ, 2, lambda y, t, w: y[0])) - mean((y, w) for y, _, w in μ)
    ),
}


def moved(f, dtype=np.float64):
    state = dia.State(
        dia.Measure(POINTS.astype(dtype), WEIGHTS, POSITIONS), QUERIES.astype(dtype), query_positions=QUERY_POSITIONS
    )
    result = f.lift(state)
    return np.concatenate([result.context.points[WEIGHTS > 0], result.query])


def by_loops(reference, is_causal=False):
    rows = [(y, t) for y, t, _ in TOKENS] + list(zip(QUERIES, QUERY_POSITIONS, strict=True))
    return np.array([reference([y for y in TOKENS if y[1] <= s or not is_causal], x, s) for x, s in rows], float)


@pytest.mark.parametrize("body", MAPS)
@pytest.mark.parametrize("is_causal", [False, True], ids=["whole", "causal"])
def test_values(body, is_causal):
    f, expected = dia.expr(f"{'causal' * is_causal}((μ, x, s) => {body})"), by_loops(MAPS[body], is_causal)
    assert str(f.type).startswith("causal") == is_causal
    np.testing.assert_allclose(moved(f.using(backend="numpy", simplify=False)), expected, atol=1e-11)
    np.testing.assert_allclose(moved(f.using(backend="numpy"), np.float32), expected, atol=3e-4)
    np.testing.assert_allclose(moved(f.using(backend="native")), expected, atol=1e-11)


@pytest.mark.parametrize("body", MAPS)
def test_pytorch_has_the_values_and_their_slopes(body):
    torch = pytest.importorskip("torch")
    module = dia.expr(f"(μ, x, s) => {body}").to_torch()
    given = {"weights": torch.tensor(WEIGHTS), "positions": torch.tensor(POSITIONS)}
    np.testing.assert_allclose(
        module(torch.tensor(POINTS), **given)[WEIGHTS > 0], by_loops(MAPS[body])[:-2], atol=1e-11
    )
    points, direction, read = torch.tensor(np.random.default_rng(0).standard_normal((3, *POINTS.shape)))  # no ties

    def loss(points):
        return (module(points, **given) * read)[WEIGHTS > 0].sum() + 0 * points.sum()

    (gradient,) = torch.autograd.grad(loss(points.requires_grad_()), points)
    with torch.no_grad():
        slope = (loss(points + 1e-6 * direction) - loss(points - 1e-6 * direction)) / 2e-6
    assert float((gradient * direction).sum()) == pytest.approx(float(slope), abs=1e-6)


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("width", [2, 20])
def test_top_with_a_count_that_is_a_param(backend, width):
    """Each point comes twice, and the twins must tie wherever they lie in a tile."""
    points = np.tile(np.random.default_rng(1).standard_normal((151, width)), (2, 1))
    model = dia.loads("param k = 1  map main(μ, x) = mean([t] for (y, t) in μ top k by dot(x, y))")
    keys = np.tile(points @ points[:151].T, 2)
    for k in 1, 4, 13, 280, 302, 10**12:
        kept = keys >= np.sort(keys)[:, -min(k, 302), None]
        result = model.bind(k=k).main.using(backend=backend).push(points).points[:, 0]
        np.testing.assert_allclose(result, kept @ np.arange(302) / kept.sum(1))


def test_no_query_loses_its_own_token_to_rounding():
    points = dia.expr("sphere(200, 7)").points.astype(np.float32)
    f = dia.expr("((μ, x) => mean(y for y in μ top 1 by exp(3 * dot(x, y)) softmax dot(x, y)))^3")
    np.testing.assert_allclose(f.using(backend="native").push(points).points, points, atol=1e-6)


def test_a_sweep_over_the_count_and_the_fraction():
    model = dia.loads("""
        param k = 1  param q = 0.5
        map main = ((μ, x) => mean(y for y in μ top k by -norm(x - y)))^1
        let context = cloud(y for y in cloud([0, 1, 3, 7, 50]) if y[0] < 9)
    """)
    observed = {"quantile": "quantile(y[0] for y in μ, q)", "rows": "[y[0] for y in μ]"}
    with pytest.raises(dia.CheckError, match="only a run can tell how many rows"):
        dia.sweep(model, over={"k": [1]}, observe=observed)
    result = dia.sweep(model, context="cloud([0, 1, 3, 7])", over={"k": [1, 2, 9], "q": [0, 0.5]}, observe=observed)
    np.testing.assert_allclose(result["rows"][:, 0, -1], [[0, 1, 3, 7], [0.5, 0.5, 2, 5], [2.75] * 4])
    np.testing.assert_allclose(result["quantile"][..., -1], [[0, 2], [0.5, 1.25], [2.75, 2.75]])
    result = dia.sweep(model, over={"k": [1, 2]}, observe={"mean": "mean(μ)[0]"})
    np.testing.assert_allclose(result["mean"][..., -1], [2.75, 2])


@pytest.mark.parametrize("clauses", ["", "weighted 1 + (t + u) % 3", "softmax log(1 + (t + u) % 3) - 900"])
@pytest.mark.parametrize("digits", [0, 12], ids=["with many ties", "all different"])
def test_a_quantile_of_more_pairs_than_are_kept(monkeypatch, clauses, digits):
    for module in joint, narrowing:
        monkeypatch.setattr(module, "MOST_KEPT", 20)
    monkeypatch.setattr(joint, "_TILE_ENTRIES", 300)
    points = np.round(np.random.default_rng(2).standard_normal(24), digits)
    terms = [(points[t] - points[u], 1 + (t + u) % 3 * bool(clauses)) for t in range(24) for u in range(t + 1, 24)]
    text = f"quantile(y[0] - z[0] for (y, t) in μ for (z, u) in μ if t < u {clauses}, q)"
    for q in 0, 0.5, 0.77, 1:
        assert dia.expr(text, μ=points, q=q) == pytest.approx(quantile(terms, q))


def test_pairs_take_less_memory_than_their_matrix(monkeypatch):
    for module in joint, narrowing:
        monkeypatch.setattr(module, "MOST_KEPT", 2**16)
    monkeypatch.setattr(joint, "_TILE_ENTRIES", 2**14)
    points, pair = np.random.default_rng(3).standard_normal((1000, 1)), "for (y, t) in μ for (z, u) in μ if t < u"
    tracemalloc.start()
    found = dia.expr(f"[median(norm(y - z) {pair}), mean(norm(y - z) {pair} top 5 by -norm(y - z))]", μ=points)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(found, [np.median(pdist(points)), np.sort(pdist(points))[:5].mean()])
    assert peak < 8 * 1000**2


def test_shares_that_add_up_to_the_fraction_but_for_rounding():
    assert dia.expr("median(y[0] for y in cloud([1, 2, 5], weights=[0.1, 0.2, 0.3]))") == 3.5
    assert dia.expr("quantile(y[0] for y in cloud([1, 2, 5], weights=[1, 1, 1e-30]), 1)") == 5
    assert dia.expr("median(1 / y[0] for y in cloud([0, 2, 4]))") == 0.5


def test_everything_sees_the_weights_of_a_cloud():
    model = dia.loads("""
        let tilted(μ) = cloud(y[0] for y in μ if y[1] > -0.9 softmax y[1])
        map pull(μ, x) = mean(y for y in μ softmax dot(x, y))
        map main(μ, x) = cross(pull, push(pull^2, tilted(μ)))(x[:1])
    """)
    tokens = [(y[:1], t, w * np.exp(y[1])) for y, t, w in TOKENS if y[1] > -0.9]
    points, weights = np.array([y[0] for y, *_ in tokens]), np.array([w for *_, w in tokens])
    cloud = model.eval("tilted(μ)", μ=MEASURE)
    np.testing.assert_allclose(cloud.weights[cloud.weights > 0], weights / weights.sum())
    np.testing.assert_array_equal(cloud.positions, POSITIONS)
    assert len(tokens) < len(TOKENS) and model.eval("count(tilted(μ))", μ=MEASURE) == len(tokens)
    assert model.eval("cov(tilted(μ))[0, 0]", μ=MEASURE) == pytest.approx(np.cov(points, aweights=weights, bias=True))
    distance = model.eval("wasserstein(tilted(μ), cloud([0, 1]))", μ=MEASURE)
    assert distance == pytest.approx(wasserstein_distance(points, [0, 1], weights))
    np.testing.assert_array_equal(model.eval("[y[0] for y in tilted(μ)]", μ=MEASURE), points)
    after = softly_moved(softly_moved(tokens))
    expected = by_loops(lambda μ, x, s: mean((y, w * np.exp(x[0] * y[0])) for y, _, w in after))
    np.testing.assert_allclose(moved(model.main), expected)


def test_a_cloud_as_a_memory():
    model = dia.loads("""
        memory ν : P(R^1) = cloud(y for y in cloud([1, 2, 6]) weighted y[0])
        map main(μ, x) = mean(y - z for y in ν for z in μ) + count(ν)
    """)
    assert model.main([10, 20], [0]) == pytest.approx(41 / 9 - 15 + 3)
    assert model.main([10, 20], [0], memory={"ν": [4]}) == pytest.approx(4 - 15 + 1)


def test_a_list_has_a_row_for_each_token_that_counts():
    points = POINTS[WEIGHTS > 0]
    np.testing.assert_array_equal(dia.expr("[y for y in μ]", μ=MEASURE), points)
    np.testing.assert_allclose(dia.expr("[[norm(x - y) for y in μ] for x in μ]", μ=MEASURE), cdist(points, points))
    attention = np.exp(points @ points.T)
    found = dia.expr("[softmax([dot(x, y) for y in μ]) for x in μ]", μ=MEASURE)
    np.testing.assert_allclose(found, attention / attention.sum(1, keepdims=True))
    assert dia.expr("[t for (y, t) in μ top 2 by t]", μ=MEASURE).tolist() == [7, 6]
    assert dia.expr("[[y[0], 1] for y in cloud([5, 6, 7], weights=[1, 0, 2])]").tolist() == [[5, 1], [7, 1]]


REFUSED = {
    "mean(y for y in μ top 0 by y[0])": "must be at least 1",
    "mean(y for y in μ top 1.5 by y[0])": "must be a whole number",
    "mean(y for y in μ top x[0] by y[0])": "can't depend on a token",
    "mean(y for y in μ top 1 by y)": "the key after by must be a number",
    "quantile(y for y in μ)": "needs the fraction",
    "quantile(y for y in μ, 50)": "from 0 to 1, not 50",
    "median(y for y in μ, 0.3)": "takes nothing after its for",
    "mean(y for y in μ for y in μ)": "named by two for",
    "x * count(y[0] > 0 for y in μ)": "count(y for y in μ if …)",
    "x * count(x)": "len(a)",
    "mean(cloud(y - x for y in μ))": "not the query",
    "mean(cloud(y for y in μ softmax dot(x, y)))": "not the query",
    "mean(cloud(y for y in μ for z in μ))": "takes one for",
    "[y for y in μ][0]": "can't be used inside a map",
    "sum(y for y in μ)": "count(μ)",
    "x * len(μ)": "count(μ)",
    "logsumexp(y for y in μ)": "log(count(μ))",
}
FAULTS = {
    "mean(y for y in μ top 1 by log(y[0] * x[0]))": "it takes log(",
    "mean(y for y in μ if y[0] > 9 top 1 by dot(x, y))": "no token counts",
    "median(sqrt(y) for y in μ)": "it takes sqrt(",
    "quantile(y for y in μ, x[0])": "the fraction of a quantile is",
    "median(sqrt(y - z) for y in μ for z in μ)": "it takes sqrt(",
    "median(y for y in μ for z in μ if z[0] > 9)": "no token counts",
    "mean(y for y in μ for z in μ weighted z[0])": "negative weight",
    "mean(y for y in cloud(y for y in μ weighted y[0]) weighted y[0])": "negative weight",
    "stack((μ, x) => mean(y for y in μ top k by dot(x, y)) for k in 0..2)(μ, x)": "the count after top is 0",
}


@pytest.mark.parametrize("body", [*REFUSED, *FAULTS])
def test_errors(body):
    with pytest.raises(dia.CheckError if body in REFUSED else dia.RunError) as caught:
        dia.expr(f"(μ, x) => {body}").using(backend="native").push(MEASURE)
    assert (REFUSED | FAULTS)[body] in str(caught.value)


@pytest.mark.parametrize(
    ("claim", "status"),
    [
        ("((μ, x) => mean(y for y in μ top 1 by 0)) == ((μ, x) => mean(μ))", "tested"),
        ("((μ, x) => mean(y for y in μ top 41 by y[0])) == ((μ, x) => mean(μ))", "refuted"),
        ("((μ, x) => mean(y for y in μ top 100000 by y[0])) == ((μ, x) => mean(μ))", "undecided"),
        ("((μ, x) => x * min(count(μ), 1e6)) == ((μ, x) => x * count(μ))", "undecided"),
        ("((μ, x) => mean(y for y in μ top 1 by y[0])[:1]) == ((μ, x) => max(y[:1] for y in μ))", "tested"),
        (
            "((μ, x) => mean(2 * y for y in μ top 2 by y[0])) == ((μ, x) => 2 * mean(y for y in μ top 2 by y[0]))",
            "proved",
        ),
        ("((μ, x) => mean(y for y in μ top 2 by y[0])) == ((μ, x) => mean(y for y in μ top 3 by y[0]))", "refuted"),
        ("((μ, x) => median(y for y in μ for z in μ)) == ((μ, x) => -median(-y for y in μ))", "tested"),
        ("((μ, x) => mean(y - z for y in μ for z in μ)) == ((μ, x) => 0 * x)", "proved"),
        ("count(cloud([1, 1])) == count(cloud([1]))", "refuted"),
        ("cloud(y for y in cloud([1, 2]) weighted y[0]) == cloud([1, 2, 2])", "tested"),
        ("cloud(y for y in cloud([1, 2]) weighted y[0]) == cloud([1, 2])", "refuted"),
    ],
)
def test_verdicts(claim, status):
    (verdict,) = dia.loads(f"assert {claim}").check()
    assert verdict.status == status


@pytest.mark.parametrize(
    "body",
    [
        "x / count(μ)",
        "mean(y for y in μ top 2 by y[0])",
        "median(y for y in μ)",
        "median(y + z for y in μ for z in μ)",
        "x * count(1 for y in μ for z in μ)",
    ],
)
def test_no_bound_in_terms_of_the_distance_of_measures(body):
    assert dia.stability(dia.expr(f"(μ, x) => {body}"), 1, dimension=2).lmu == np.inf


def test_a_median_over_a_memory_is_as_stable_as_its_body():
    assert dia.stability(dia.expr("x => median(2 * x + y for y in cloud([1, 5]))"), 1).lx == pytest.approx(2)


def test_an_ode_steps_over_no_brief_change_of_the_top():
    """The second token is on top for 0.002 of the way."""
    velocity = "x => mean(y for y in cloud([0, 1]) top 1 by y[0] * (1e-6 - (t - 6.3)^2))"
    assert dia.expr(f"ode({velocity} for t in 0..10)").push([0]).points[0, 0] == pytest.approx(0.002, rel=1e-3)


@pytest.mark.parametrize("reduction", ["mean", "max", "logmeanexp"])
def test_a_product_with_an_empty_causal_measure_is_a_fault(reduction):
    text = f"causal((μ, x) => [{reduction}(y[0] for y in cloud([1, 2]) for z in μ softmax dot(y, z))])"
    with pytest.raises(dia.RunError, match="no token"):
        dia.expr(text)([[1], [2]], [0], positions=-1)
