"""The laws, on seeded random maps and states. What is expected comes from the definitions, in NumPy."""

import numpy as np
import pytest

import dia
from dia.laws import claims, judge
from dia.prelude import attn, attract, center, flow, frozen, translate
from places import EXAMPLES
from random_maps import assert_close, random_map, random_state, rows

seeded = pytest.mark.parametrize("seed", range(3))


def drawn(seed, count, affine=0.4):
    random = np.random.default_rng(seed)
    maps = [dia.expr(f"id ◇ {random_map(random, 1, affine)}").using(backend="numpy") for _ in range(count)]
    return random_state(random), *maps


def mean_of(state):
    return state.context.weights @ state.context.points


@seeded
def test_l1_the_lift_of_a_composition_is_the_composition_of_the_lifts(seed):
    state, f, g = drawn(seed, 2)
    assert_close(rows((f @ g).lift(state)), rows(f.lift(g.lift(state))))
    assert_close((f @ g).push(state.context).points, f.push(g.push(state.context)).points)


@seeded
def test_l2_composition_is_associative_with_an_identity(seed):
    state, f, g, h = drawn(seed, 3)
    # Inside a sum a composition is one stage, so the two groupings are lowered differently.
    left, right = ((f @ g) + 0) @ h, f @ ((g @ h) + 0)
    assert_close(rows(left.lift(state)), rows(right.lift(state)))
    for side in (dia.prelude.id @ f, f @ dia.prelude.id):
        assert_close(rows(side.lift(state)), rows(f.lift(state)))
    assert dia.equal((f @ g) @ h, f @ (g @ h)).status == "proved"


@seeded
def test_l3_maps_that_ignore_the_context_compose_as_functions(seed):
    random = np.random.default_rng(seed)
    state, A, b = random_state(random), random.standard_normal((2, 2)), random.standard_normal(2)
    functions = {
        "tanh": np.tanh,
        "affine(A, b)": lambda x: x @ A.T + b,
        "normalize": lambda x: x / np.linalg.norm(x, axis=1, keepdims=True),
        "(x => x * x + 1)": lambda x: x * x + 1,
    }
    chosen, expected = random.choice(list(functions), 4), rows(state)
    for name in reversed(chosen):
        expected = functions[name](expected)
    assert_close(rows(dia.expr(" ◇ ".join(chosen), A=A, b=b).lift(state)), expected)


@seeded
@pytest.mark.parametrize("simplify", [True, False])
def test_l4_l5_centering(seed, simplify):
    (state,), a = drawn(seed, 0), np.array([seed, -2.5])
    centred = rows(state) - mean_of(state)
    for f, expected in [
        (center @ center, centred),
        (frozen(center, center), centred - mean_of(state)),
        (center @ translate(a), centred),
        (translate(a) @ center, centred + a),
    ]:
        assert_close(rows(f.using(simplify=simplify).lift(state)), expected)


@seeded
def test_l6_centering_is_a_bijection_whose_lift_is_not(seed):
    (state,) = drawn(seed, 0)
    assert_close(center(state.context, state.query) + mean_of(state), state.query)
    shifted = dia.State(dia.Measure(state.context.points + 3, state.context.weights), state.query + 3)
    assert_close(rows(center.lift(shifted)), rows(center.lift(state)))


@seeded
def test_l7_attention_layers_compose_on_the_array_of_tokens(seed):
    random = np.random.default_rng(seed)
    X, (Q, K), V = random.standard_normal((7, 3)), random.standard_normal((2, 2, 3)), random.standard_normal((3, 3))

    def layer(X):
        shares = np.exp(X @ Q.T @ K @ X.T / np.sqrt(2))
        return shares / shares.sum(1, keepdims=True) @ X @ V.T

    assert_close((attn(Q, K, V) @ attn(Q, K, V)).push(X).points, layer(layer(X)))


@seeded
def test_l8_reordering_and_splitting_change_nothing(seed):
    state, f, g = drawn(seed, 2, affine=0.2)
    context, order = state.context, np.random.default_rng(seed).permutation([0, 0, 1, 2, 3, 4, 5])
    weights = context.weights[order]
    weights[order == 0] *= [0.3, 0.7]
    split = dia.Measure(context.points[order], weights, context.positions[order])
    before, after = ((f @ g).lift(dia.State(each, state.query, state.query_positions)) for each in (context, split))
    assert_close(rows(after), np.concatenate([before.context.points[order], before.query]))


@seeded
@pytest.mark.parametrize("simplify", [True, False])
def test_l9_steps_of_attraction(seed, simplify):
    (state,), h, k = drawn(seed, 0), 0.3 * seed - 0.2, 2 * seed + 1
    after, m = flow(attract, h, k).using(simplify=simplify).lift(state), mean_of(state)
    assert_close(rows(after), m + (1 - h) ** k * (rows(state) - m))
    assert_close(after.context.cov(), (1 - h) ** (2 * k) * state.context.cov())


def test_l9_for_a_billion_steps():
    points = np.random.default_rng(0).standard_normal((100_000, 3))
    m = points.mean(0)
    assert_close(flow(attract, 1e-9, 1e9).push(points).points, m + np.exp(1e9 * np.log1p(-1e-9)) * (points - m), 1e-12)


@seeded
def test_l12_one_measure_from_two_maps(seed):
    half = np.random.default_rng(seed).standard_normal((4, 2))
    cloud, negation = np.concatenate([half, -half]), dia.expr("-id")
    assert sorted(negation.push(cloud).points.tolist()) == sorted(cloud.tolist())
    assert negation(cloud, [1, 2]).tolist() == [-1, -2]
    assert dia.equal(negation, dia.prelude.id).status == "refuted"


def test_the_example_states_every_law():
    """tests/test_examples.py has each of them judged."""
    text = (EXAMPLES / "laws.dia").read_text("utf-8")
    assert all(f"# L{number}. " in text for number in range(1, 13))


def respelt(random, f, g):
    """Two maps that are equal by some law, or that a plausible mistake takes to be."""
    pairs = [
        (f"{f} ◇ {g}", f"{g} ◇ {f}"),
        (f"{f} ◇ {g}", f"frozen({f}, {g})"),
        (f"({f} + {g}) ◇ {f}", f"{f} ◇ {f} + {g} ◇ {f}"),
        (f"{f} ◇ ({f} + {g})", f"{f} ◇ {f} + {f} ◇ {g}"),
        (f"{f} ◇ (2 * {g})", f"2 * ({f} ◇ {g})"),
        (f"({f} + 0)^3", f"{f} ◇ {f} ◇ {f}"),
        (f"({f} + 0)^10", f"{f} ◇ ({f} + 0)^9"),
        (f"{f} ◇ center ◇ translate([1, 2])", f"{f} ◇ center"),
        (f"center ◇ {f} ◇ translate([1, 2])", f"center ◇ {f}"),
        (f"center ◇ ({f} + {g})", f"center ◇ {f} + center ◇ {g}"),
        (f"causal(center) ◇ center ◇ {f}", f"causal(center) ◇ {f}"),
        (f"causal(center) ◇ causal(center) ◇ {f}", f"causal(center) ◇ {f}"),
    ]
    return pairs[random.integers(len(pairs))]


@pytest.mark.parametrize("seed", range(3))
def test_what_is_proved_does_not_differ(seed):
    random, proved = np.random.default_rng(seed), 0
    for _ in range(6):
        sides = respelt(random, *[random_map(random, random.integers(2), affine=0.7) for _ in range(2)])
        if is_proved(*sides):
            f, g = (dia.expr(side).using(backend="numpy", simplify=False) for side in sides)
            proved += 1
            state = random_state(random)
            assert_close(rows(f.lift(state)), rows(g.lift(state)), 1e-8)
    assert proved


def is_proved(left, right):
    """Without the trials that a verdict would go on to."""
    ((_, claim),) = claims.asserts_in(dia.loads(f"assert {left} == {right}")._module)
    return judge._is_proved(*claim.elaborated({}, {}))
