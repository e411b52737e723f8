"""What is observed is right at each frame, and what doesn't change between frames is worked out once."""

import numpy as np
import pytest

import dia
from dia.check.statements import Elaborator
from dia.interactive.experiment import experiment
from dia_runtime.backends.numpy.evaluator import Evaluator
from dia_runtime.ir import operations as ops

HALVING = """
param h = 0.5
let context = cloud([[0, 0], [4, 8]], weights=[3, 1])
let target = mean(tanh(y) for y in context)
"""


def observed(source, observe, state=None, backend="numpy"):
    model = dia.loads(source)
    return experiment(model, model.main.using(backend), state or dia.State(model["context"]), observe).observed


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
