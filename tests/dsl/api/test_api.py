"""The Python objects: models, maps, pipelines and traces."""

import copy
import functools
import multiprocessing
import operator
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dia
from dia.prelude import attn, attract, causal, center, cov, cross, flow, linear, push, relu, residual, tanh, translate

RANDOM = np.random.default_rng(1)
POINTS, QUERIES, (Q, K, V) = RANDOM.normal(size=(7, 3)), RANDOM.normal(size=(2, 3)), RANDOM.normal(size=(3, 3, 3))


def attention(queries, tokens):
    shares = np.exp(queries @ Q.T @ K @ tokens.T / np.sqrt(3))
    return shares / shares.sum(1, keepdims=True) @ tokens @ V.T


def test_text_and_objects_make_the_same_map():
    tokens, queries = POINTS, QUERIES
    for _ in range(10):
        tokens, queries = tokens + 0.1 * attention(tokens, tokens), queries + 0.1 * attention(queries, tokens)
    text = dia.expr("center ◇ flow(attn(Q, K, V), h, 10)", Q=Q, K=K, V=V, h=0.1)
    for f in text, center @ flow(attn(Q, K, V), 0.1, 10):
        assert_allclose(f(POINTS, QUERIES), queries - tokens.mean(0))
        assert_allclose(f(POINTS, QUERIES[0]), queries[0] - tokens.mean(0))
        assert_allclose(f.push(POINTS).points, tokens - tokens.mean(0))


def test_operators():
    centered, a = POINTS - POINTS.mean(0), np.array([1.0, 2, 3])
    cases = [
        (center + tanh, centered + np.tanh(POINTS)),
        (a - center, a - centered),
        (np.float32(2) * center / 4, centered / 2),
        (-center, -centered),
        (Q @ center, centered @ Q.T),
        (translate(a) ** 3, POINTS + 3 * a),
        (relu @ center, np.maximum(centered, 0)),
    ]
    for f, expected in cases:
        assert_allclose(f.push(POINTS).points, expected)


def test_a_function_of_one_parameter_is_a_map_too():
    for f in dia.expr("x => max(x, 0)"), pickle.loads(pickle.dumps(relu)):
        assert isinstance(f, dia.Map)
        assert f(-1) == 0
        assert_allclose(f(POINTS, QUERIES), np.maximum(QUERIES, 0))
        assert_allclose(f.push(POINTS).points, np.maximum(POINTS, 0))
    assert not isinstance(cov, dia.Map)


def test_operators_are_checked_at_once():
    with pytest.raises(dia.CheckError, match="don't compose"):
        translate([1, 2]) @ linear(Q)
    with pytest.raises(dia.CheckError, match="whole"):
        center**0.5


def test_a_matrix_on_the_right_of_a_map_is_refused():
    # As a product of values it would be the transpose, applied after the map and not before it.
    with pytest.raises(dia.InputError, match=r"f @ linear\(A\)"):
        center @ Q @ relu
    assert_allclose((relu @ linear(Q)).push(POINTS).points, np.maximum(POINTS @ Q.T, 0))


def test_a_long_chain_is_built_by_one_operator_at_a_time():
    chain = functools.reduce(operator.matmul, [translate([k]) for k in range(50)])
    assert chain.push([0]).points.item() == 49 * 50 / 2
    with pytest.raises(dia.CheckError, match="don't compose"):
        chain @ translate([1, 2])


def test_values_with_one_name_stay_apart():
    model = dia.loads("param a : R^1\nmap main = translate(a)")
    f = model.bind(a=[1]).main @ dia.expr("a * id", a=10) @ model.bind(a=[2]).main
    assert f.push([0]).points.item() == 21


def test_an_array_will_do_for_a_measure():
    assert_allclose(cov(POINTS), np.cov(POINTS.T, bias=True))
    assert_allclose(push(center, POINTS).points, POINTS - POINTS.mean(0))
    f = cross(attn(Q, K, V), QUERIES)
    assert str(f.type) == "R^3 -> R^3"
    assert_allclose(f.push(POINTS).points, attention(POINTS, QUERIES))


def test_the_mean_of_points_is_their_mean_point_or_is_refused():
    assert_allclose(dia.expr("mean(μ)", μ=POINTS), POINTS.mean(0))
    for text in "mean(X)", "mean(y - mean(X) for y in X)", "let average(a) = mean(a) in average(X)":
        with pytest.raises(dia.CheckError, match=r"dia\.Measure\(X\)"):
            dia.expr(text, X=POINTS)
    with pytest.raises(dia.CheckError, match=r"dia\.Measure"):
        dia.prelude.mean(POINTS)
    assert_allclose(dia.expr("mean(cloud(X))", X=POINTS), POINTS.mean(0))
    assert_allclose(dia.expr(f"mean(reshape(X, {POINTS.size}))", X=POINTS), POINTS.mean())
    assert_allclose(dia.expr("mean(v)", v=POINTS[0]), POINTS[0].mean())


def test_a_model_gives_each_kind_of_value():
    model = dia.loads(
        "let a = 2\nlet b = [a]\nlet ν = cloud(b)\nlet f(u, v=1) = u + v\nmap g(h) = h * id\nmap main = tanh"
    )
    assert (model["a"], model["b"].tolist(), model["ν"].points.tolist()) == (2.0, [2], [[2]])
    assert model["f"](1, v=5) == model.eval("f(k, 1)", k=5) == 6
    assert (model["g"](3) @ model.main).push([1.0]).points.item() == pytest.approx(3 * np.tanh(1))
    assert "a" in model
    assert "z" not in model


def test_changing_an_array_changes_no_map():
    a = np.ones(3)
    maps = [translate(a), dia.loads("param a : R^3\nmap main = translate(a)", a=a).main]
    a += 1
    for f in maps:
        assert_allclose(f.push(POINTS).points, POINTS + 1)


@pytest.mark.parametrize(("given", "kept"), [("f4", "f4"), ("f8", "f8"), ("i4", "f8"), ("f2", "f8")])
def test_the_context_decides_the_dtype(given, kept):
    f = attn(Q, K, V)
    assert f.push(POINTS.astype(given)).points.dtype == f(POINTS.astype(given), QUERIES).dtype == kept


def test_a_memory_comes_from_the_state_the_model_or_its_default():
    model = dia.loads("dim d\nmemory m : P(R^d) = cloud([[1]])\nmap main(μ, x) = x + mean(m)")
    assert model.main.push([0]).points.item() == 1
    assert model.bind(m=[5]).main.push([0]).points.item() == 5
    assert model.bind(m=[5]).main.push([0], memory={"m": [7, 9]}).points.item() == 8
    with pytest.raises(dia.InputError, match="no memory n"):
        model.main.push([0], memory={"n": [7]})


def test_a_stage_needs_only_its_state():
    main = dia.loads(
        "dim d\nmap main : R^d ~> R^d = (x => x[:d] * d) ◇ tanh ◇ (x => concat(x, 1)) ◇ causal(center)"
    ).main
    state = dia.State(POINTS)
    for stage in main.pipeline:
        state = stage(state)
    assert_allclose(
        state.context.points, 3 * np.tanh(POINTS - np.cumsum(POINTS, 0) / np.arange(1, 8)[:, None]), atol=1e-14
    )
    assert "causal(center)" in str(main.pipeline[0])


def test_a_trace_has_a_frame_for_each_factor_and_iteration():
    f = dia.loads("map first = tanh ◇ id\nmap main = center ◇ flow(attract, 0.5, 4) ◇ first").main
    frames = list(f.trace(POINTS))
    assert [frame.label for frame in frames] == ["start", "id", "tanh", *["flow(attract, 0.5, 4)"] * 4, "center"]
    start = np.tanh(POINTS)
    for k in range(5):
        assert_allclose(frames[2 + k].state.context.points, start.mean(0) + 0.5**k * (start - start.mean(0)))
    assert [frame.step for frame in f.trace(POINTS, every=3)] == [0, 3, 6, 7]
    assert [frame.step for frame in flow(attract, 0.5, 5).trace(POINTS, every=2)] == [0, 2, 4, 5]


def test_models_and_maps_pickle_with_their_imports(tmp_path):
    (tmp_path / "a.dia").write_text("param a : R^3\nmap f = translate(a)")
    (tmp_path / "b.dia").write_text('import "a.dia"\nmap main = f ◇ f')
    model = dia.load(tmp_path / "b.dia", a=[1, 2, 3])
    f = (model.main @ center).using(backend="native")
    f.push(POINTS)
    stored = pickle.dumps((model, f, residual))
    (tmp_path / "a.dia").unlink()
    model, f, function = pickle.loads(stored)
    assert_allclose(model.bind(a=[1, 1, 1]).main.push(POINTS).points, POINTS + 2)
    assert_allclose(copy.deepcopy(f).push(POINTS).points, POINTS - POINTS.mean(0) + [2, 4, 6])
    assert_allclose(function(center).push(POINTS).points, 2 * POINTS - POINTS.mean(0))


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_one_map_serves_several_threads(backend):
    f = attn(Q, K, V).using(backend=backend)
    clouds = [RANDOM.normal(size=(n, 3)) for n in range(200, 216)]
    with ThreadPoolExecutor(4) as pool:
        for cloud, moved in zip(clouds, pool.map(f.push, clouds), strict=True):
            assert_allclose(moved.points, attention(cloud, cloud), atol=1e-12)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_map_works_after_fork():
    f, cloud = attn(Q, K, V).using(backend="native"), RANDOM.normal(size=(1500, 3))
    f.push(cloud)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        moved = pool.apply_async(f.push, [cloud]).get(60)
    assert_allclose(moved.points, attention(cloud, cloud), atol=1e-12)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: dia.load("no such file.dia"),
        lambda: dia.expr("f", f=np.tanh),
        lambda: dia.expr("a", a=[]),
        lambda: dia.expr("a", **{"a b": 1}),
        lambda: dia.loads("")["a"],
        lambda: dia.loads("").main,
        lambda: center.push("points"),
        lambda: center.push([[1, 2], [3]]),
        lambda: center(POINTS, None),
        lambda: center(POINTS, [1, 2]),
        lambda: center + "a",
        lambda: center.using(threads=0),
        lambda: center.using(rtol=0),
        lambda: center.trace(POINTS, every=0),
        lambda: causal(center)(POINTS, QUERIES),
    ],
)
def test_a_wrong_input_is_an_input_error(mistake):
    with pytest.raises(dia.InputError):
        mistake()


WRONG_TYPES = """
import dia
from dia.prelude import center

for mistake in [
    lambda: dia.load(3),
    lambda: dia.loads(b"let a = 1"),
    lambda: dia.expr(None),
    lambda: dia.loads("")[0],
    lambda: center.using(backend="gpu"),
    lambda: center.using(simplify=1),
    lambda: center.using(threads=1.5),
]:
    try:
        mistake()
    except dia.InputError as error:
        print(error.message)
"""


def test_a_wrong_type_is_an_input_error(snapshot):
    # In a process of its own, since under pytest typeguard would refuse these calls before dia could.
    snapshot(subprocess.run([sys.executable, "-c", WRONG_TYPES], capture_output=True, text=True, check=True).stdout)


def test_the_first_frames_of_an_endless_loop_come_at_once():
    frames = dia.expr("(x => x + 1)^1e15").trace([0.0])
    assert [next(frames).state.context.points[0, 0] for _ in range(3)] == [0, 1, 2]
