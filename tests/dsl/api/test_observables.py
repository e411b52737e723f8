"""What is observed is right at each frame, and what doesn't change between frames is worked out once."""

import numpy as np
import pytest

import dia
from dia.check.statements import Elaborator
from dia.interactive.experiment import experiment
from dia.pictures.design import design_of
from dia_runtime.backends.numpy.evaluator import Evaluator
from dia_runtime.ir import operations as ops

HALVING = """
param h = 0.5
let context = cloud([[0, 0], [4, 8]], weights=[3, 1])
let target = mean(tanh(y) for y in context)
"""


def observed(source, observe, state=None, backend="numpy"):
    model = dia.loads(source)
    start, design = state or dia.State(model["context"]), design_of(model._module, observe=observe)
    return experiment(model, model.main.using(backend), start, design)[0].observed


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_numbers_arrays_and_truths_follow_the_frames_through_a_change_of_width(backend):
    source = HALVING + "map main = (x => [sum(x)]) ◇ (x => h * x)^2"
    observe = {"m": "mean(μ)", "t": "target[0]", "small": "mean(mu)[0] < 0.6", "s": "mean(t for (y, t) in μ)"}
    state = dia.State(dia.loads(source)["context"], [100, 100])
    values = observed(source, observe, state, backend)
    assert [mean.tolist() for mean in values["m"]] == [[1, 2], [0.5, 1], [0.25, 0.5], [0.75]]
    assert values["t"] == pytest.approx([np.tanh(4) / 4] * 4, rel=1e-14)
    assert [(type(value), value) for value in values["small"]] == [(bool, truth) for truth in (0, 1, 1, 0)]
    assert values["s"] == [0.25] * 4


def test_a_fault_names_its_cause_and_its_step():
    with pytest.raises(dia.RunError, match=r"(?s)log.*at step 2"):
        observed(HALVING + "map main = translate([-0.6, 0])^3", {"l": "log(mean(μ)[0])"})


@pytest.fixture
def computed(monkeypatch):
    nodes, compute = [], Evaluator.compute
    monkeypatch.setattr(
        Evaluator, "compute", lambda self, node, *rest: nodes.append(node) or compute(self, node, *rest)
    )
    return nodes


@pytest.mark.parametrize("main", ["(x => h * sin(x))^20", "evolve(x => -h * x, 1)"])
def test_the_models_constants_are_computed_once_in_a_run_and_in_a_sweep(computed, main):
    source, observe = f"{HALVING}map main = {main}", {"d": "norm(mean(μ) - target)"}
    observed(source, observe)
    assert sum(node.op is ops.TANH for node in computed) == 1
    dia.sweep(dia.loads(source), {"h": [0.5, 0.6]}, observe, backend="numpy")
    assert sum(node.op is ops.TANH for node in computed) == 2


def test_the_model_is_not_checked_again_at_each_frame(monkeypatch):
    statement, counted = Elaborator._statement, []
    monkeypatch.setattr(Elaborator, "_statement", lambda *arguments: counted.append(1) or statement(*arguments))

    def cost(count):
        counted.clear()
        observed(HALVING + f"map main = {' ◇ '.join(['tanh'] * count)}", {"m": "mean(μ)"})
        return len(counted)

    assert cost(30) == cost(2)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_depth_is_the_time_or_else_the_step(backend):
    observe = {"d": "depth", "gap": "wasserstein(μ, push(evolve(x => -x, depth), context))"}
    values = observed(HALVING + "map main = evolve(x => -x, 2)", observe, backend=backend)
    assert values["d"] == pytest.approx(np.linspace(0, 2, 101))
    assert max(values["gap"]) < 1e-6
    looped = {"m": "mean(push((x => x + depth)^2, μ))[0]"}
    assert observed(HALVING + "map main = id^2", looped, backend=backend)["m"] == [1, 3, 5]


def test_a_models_own_depth_hides_the_frames():
    assert observed(HALVING + "param depth = 2\nmap main = id^depth", {"d": "depth"})["d"] == [2, 2, 2]


def test_an_observable_starts_once_the_map_has_added_its_coordinate():
    source = HALVING + "map main = (x => h * x)^2 ◇ (x => concat(x, 8))"
    assert observed(source, {"z": "mean(μ)[2]"})["z"] == [None, 8, 4, 2]
    with pytest.raises(dia.CheckError, match="axis of size 3"):
        observed(source, {"z": "mean(μ)[3]"})


def test_an_observable_reads_the_states_memory():
    source = HALVING + "memory goal : P(R^2)\nmap main = (x => x + mean(goal))^2"
    state = dia.State([[0, 0]], memory={"goal": [[3, 4]]})
    assert observed(source, {"far": "wasserstein(μ, goal)"}, state)["far"] == pytest.approx([5, 0, 5])


@pytest.mark.parametrize(
    ("text", "every", "times"),
    [
        ("flow(attract, 0.25, 3)", 1, [0.25, 0.5, 0.75]),
        ("rk4(attract, 0.1, 5)", 2, [0.2, 0.4, 0.5]),
        ("flow(attract, 0.5, 1) ◇ center ◇ flow(attract, 0.1, 2)", 1, [0.1, 0.2, None, 0.7]),
        ("flow(causal(attract), -0.5, 2)", 1, [-0.5, -1]),
        ("timed((normalize ◇ residual(attract, 0.3))^2, 0.3)", 1, [0.3, 0.6]),
        ("flow(attract, 1, 1) ◇ evolve(attract, 2)", 100, [2, 3]),
        ("residual(attract, 0.3)^2", 1, [None, None]),
    ],
)
def test_the_frames_of_a_flow_have_a_time(text, every, times):
    frames = list(dia.expr(text).trace(np.float32([[1, 2], [3, 5]]), every))
    assert [frame.time for frame in frames] == pytest.approx([None, *times], abs=1e-14)


def test_the_time_follows_a_param_through_an_annotation():
    model = dia.loads(HALVING + "map main : R^2 ~> R^2 = flow(attract, h, 2)").bind(h=0.125)
    assert [frame.depth for frame in model.main.trace(model["context"])] == [0, 0.125, 0.25]


def test_a_list_over_the_tokens_may_change_its_length():
    source, observe = HALVING + "map main = translate([-3, 0])^2", {"all": "[y[0] for y in μ]"}
    observe["right"] = "svdvals([y for y in cloud(z for z in μ if z[0] > -4)])[0]"
    values = observed(source, observe)
    assert np.array(values["all"]).tolist() == [[0, 4], [-3, 1], [-6, -2]]
    rows = [[0, 0], [4, 8]], [[-3, 0], [1, 8]], [[-2, 8]]
    assert values["right"] == pytest.approx([np.linalg.norm(each, 2) for each in rows])
