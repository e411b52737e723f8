"""A batch of runs gives what each run gives by the formulas, on either executor."""

import numpy as np
import pytest
from scipy.special import softmax

import dia
from dia.api.compiled import compiled_for
from dia_runtime.backends.native.launch import Launch
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import CONTEXT, Reduction
from dia_runtime.ir.pipeline import Settings
from dia_runtime.run.batch import Watch, run_batch
from dia_runtime.values import Carrier

SOURCE = """
param β : R = 1
param k : R = 6
param fuse : R = 100
map pull(μ, x) = mean(y for y in μ softmax β * dot(x, y))
map main = (x => sqrt(x^2 + β)) ◇ stack(tanh ◇ (id + log(fuse - l) / 9 * pull) for l in 0..k)
"""
COUNT, WIDTH = 37, 2
STARTS = np.random.default_rng(0).standard_normal((5, COUNT, WIDTH))
CARRIER = Carrier(np.full((1, COUNT), 1 / COUNT), np.arange(float(COUNT))[None])
backends = pytest.mark.parametrize("backend", ["numpy", "native"])


def observables():
    """The mean point, and the mean over pairs of tanh⟨y, z⟩."""
    table, y, z = build.incoming(WIDTH), build.token(CONTEXT), build.token(CONTEXT, 1)
    closeness = build.apply(ops.TANH, build.apply(ops.MATMUL, build.at(table, y), build.at(table, z)))
    return build.integral(Reduction.MEAN, y, build.at(table, y)), build.integral(
        Reduction.MEAN, y, build.integral(Reduction.MEAN, z, closeness)
    )


def observed(x):
    return x.mean(0), np.tanh(x @ x.T).mean()


def frames(x, beta, steps, fuse=100):
    tables = [x]
    for step in range(steps):
        tables.append(x := np.tanh(x + np.log(fuse - step) / 9 * softmax(beta * x @ x.T, 1) @ x))
    return tables


def outcome(backend, watches, **values):
    program = compiled_for(dia.loads(SOURCE).main.using(simplify=False), dia.State(STARTS[0])).program
    inputs = program.inputs | {name: np.array(value, float) for name, value in values.items()}
    return run_batch(program.pipeline, inputs, CARRIER, STARTS, Settings(backend), watches)


@backends
def test_runs_with_their_own_values_and_lengths_are_observed_at_each_frame(backend):
    betas, lengths, iterations = [0.5, 1, 2, 3, 4], [6, 6, 3, 0, 6], [0, 1, 4, 5]
    watches = [Watch(0, observables()), Watch(0, observables(), iterations), Watch(2, observables())]
    result = outcome(backend, watches, β=betas, k=lengths)
    assert not result.faults
    for run, (beta, length) in enumerate(zip(betas, lengths, strict=True)):
        tables = frames(STARTS[run], beta, length)
        last = np.sqrt(tables[-1] ** 2 + beta)
        np.testing.assert_allclose(result.table[run], last)
        watched = [tables[0]], [tables[min(done, length)] for done in iterations], [last]
        for values, expected in zip(result.values, watched, strict=True):
            for k in range(2):
                np.testing.assert_allclose(values[k][run], [observed(table)[k] for table in expected])


@backends
def test_a_run_that_fails_keeps_its_earlier_frames_and_loses_no_other(backend):
    watches = [Watch(0, observables(), range(1, 7)), Watch(2, observables())]
    result = outcome(backend, watches, β=[1, 1, 1, -9, 1], fuse=[100, 2.5, 100, 100, 100])
    assert sorted(result.faults) == [1, 3]
    assert "log(-0.5)" in str(result.faults[1])
    assert "step 4 of 6" in str(result.faults[1])
    assert "stage 2 of 2" in str(result.faults[3])
    closeness = result.values[0][1]
    np.testing.assert_allclose(closeness[1], [observed(x)[1] for x in frames(STARTS[1], 1, 3, 2.5)[1:]] + [np.nan] * 3)
    np.testing.assert_allclose(closeness[3], [observed(x)[1] for x in frames(STARTS[3], -9, 6)[1:]])
    np.testing.assert_array_equal(np.isnan(result.values[1][1][:, 0]), [False, True, False, True, False])
    np.testing.assert_allclose(result.table[4], np.sqrt(frames(STARTS[4], 1, 6)[-1] ** 2 + 1))


def test_a_loop_with_its_observables_is_one_native_call(monkeypatch):
    batches, run = [], Launch.run
    monkeypatch.setattr(Launch, "run", lambda self, *options: batches.append(self.batch) or run(self, *options))
    result = outcome("native", [Watch(0, observables(), range(1, 91))], k=[90])
    assert batches == [5]
    np.testing.assert_allclose(result.values[0][1][:, -1], [observed(frames(x, 1, 90)[-1])[1] for x in STARTS])
