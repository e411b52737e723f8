"""What the host asks of the driver: launches, copies, contexts and memory. And what it says when that fails."""

import gc
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import dia
import mock_card
from dia.api.map import changed
from dia.cli import main
from dia_runtime.backends.cuda import launch
from dia_runtime.ir.pipeline import Settings
from places import ROOT

STEP = "((μ, x) => x + h * mean(y - x for y in μ softmax -norm(x - y)^2))"
FLOW = f"param h = 0.1\nparam k = 3\nparam seed = 0\nlet context = gaussian(5, 2, seed=seed)\nmap main = {STEP}^k"
POINTS = np.random.default_rng(0).standard_normal((203, 2))


def flow(steps):
    return dia.loads(FLOW, k=steps).main.using(device="cuda")


def by_hand(points, steps):
    for _ in range(steps):
        shares = np.exp(-np.square(points[:, None] - points).sum(-1))
        points = 0.9 * points + 0.1 * shares @ points / shares.sum(1, keepdims=True)
    return points


@pytest.mark.parametrize(("count", "launches"), [(100, 1), (203, 2)])
def test_a_step_is_a_few_launches_and_nothing_else(count, launches):
    calls = []
    for steps in 3, 43:
        with mock_card.mock_card() as mock:
            np.testing.assert_allclose(flow(steps).push(POINTS[:count]).points, by_hand(POINTS[:count], steps))
        calls.append(mock.calls)
        assert not mock.allocations and not mock.contexts
    assert calls[1] - calls[0] == {"cuLaunchKernel": 40 * launches}


def test_a_sweeps_runs_are_one_batch():
    launches = []
    for runs in 2, 1500:
        with mock_card.mock_card() as mock:
            dia.sweep(dia.loads(FLOW), {"h": np.linspace(0, 1, runs)}, {"mean": "mean(μ)"}, device="cuda")
        launches.append(len(mock.launches))
    assert launches[0] == launches[1] > 0


@pytest.mark.parametrize(("limit", "value"), [("PIECE", 10_000), ("PIECE_BYTES", 10_000)])
def test_long_or_large_work_is_launched_in_pieces(mock, monkeypatch, limit, value):
    flow(2).push(POINTS)
    launches, peak, mock.peak = len(mock.launches), mock.peak, 0
    monkeypatch.setattr(launch, limit, value)
    np.testing.assert_allclose(flow(2).push(POINTS).points, by_hand(POINTS, 2))
    assert len(mock.launches) > 2 * launches and mock.peak < peak


def test_ctrl_c_leaves_nothing_behind(mock):
    def interrupt():
        if len(mock.launches) == 2000:
            raise KeyboardInterrupt

    mock.before_launch = interrupt
    with pytest.raises(KeyboardInterrupt):
        flow(10**12).push(POINTS[:3])
    assert not mock.allocations and not mock.contexts
    assert 3 < mock.calls["cuStreamSynchronize"] < 10  # so only a bounded queue is ever waited for
    mock.before_launch = lambda: None
    np.testing.assert_allclose(flow(2).push(POINTS[:3]).points, by_hand(POINTS[:3], 2))


def test_a_fault_ends_a_long_flow_and_is_named(card):
    f = dia.expr("((μ, x) => x - 1 + 0 * mean(sqrt(x + y) for y in μ))^1000000000").using(device="cuda")
    with pytest.raises(dia.RunError, match=r"(?s)token 1 has no finite value: it takes sqrt\(-1\).*at step 4 of"):
        f.push([[9.0], [2.5]])


def test_a_thread_that_could_not_be_stopped_is_not_launched(mock, monkeypatch):
    monkeypatch.setattr(launch, "LONGEST_THREAD", 1000)
    f = dia.expr("(μ, x) => mean(((z => cos(z))^2000)(x * y) for y in μ)").using(device="cuda")
    assert f.push([[1.0], [2.0]]).points == pytest.approx(0.7390851332151607)
    assert not mock.launches


def test_another_thread_makes_the_context_current_for_itself(mock):
    results = []
    thread = threading.Thread(target=lambda: results.append(flow(2).push(POINTS[:9]).points))
    thread.start()
    thread.join()
    np.testing.assert_allclose(results[0], by_hand(POINTS[:9], 2))


def test_kernels_that_are_let_go_are_unloaded(mock):
    flow(2).push(POINTS[:9])
    assert mock.modules
    launch._schedules.clear()
    gc.collect()
    assert not mock.modules


def test_running_out_of_memory_is_no_fault_of_a_run():
    with mock_card.mock_card(memory=8000) as mock:
        with pytest.raises(dia.InputError, match="the card is out of memory"):
            flow(2).push(POINTS)
        with pytest.raises(dia.InputError, match="the card is out of memory"):
            dia.sweep(dia.loads(FLOW), {"seed": range(500)}, {"mean": "mean(μ)"}, device="cuda")
    assert not mock.allocations and not mock.contexts


def test_wrong_settings():
    with pytest.raises(dia.InputError, match="device must be .cpu. or .cuda., not 'gpu'"):
        changed(Settings(), {"device": "gpu"})
    with pytest.raises(dia.InputError, match="the back end numpy can't run on the device cuda"):
        flow(1).using(backend="numpy").push(POINTS)


COMMANDS = {
    "run": ["flow.dia"],
    "sweep": ["flow.dia", "--over", "h=[0.1, 0.2]", "--observe", "mean(μ)"],
    "eval": ["push(main, context)", "--file", "flow.dia"],
}


@pytest.fixture(params=COMMANDS)
def command(request, tmp_path, monkeypatch):
    (tmp_path / "flow.dia").write_text(FLOW, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    return [request.param, *COMMANDS[request.param], "--device", "cuda"]


def test_the_flag(mock, command):
    assert main(command) == 0 and mock.launches


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"cards": 0}, "needs an NVIDIA card, and the driver finds none"),
        ({"started": mock_card.Result.CUDA_ERROR_STUB_LIBRARY}, "needs NVIDIA's driver, which isn't installed"),
        ({"started": mock_card.Result.CUDA_ERROR_NOT_INITIALIZED}, "doesn't start: CUDA_ERROR_NOT_INITIALIZED"),
        ({"capability": (7, 0)}, "compute capability 7.0"),
    ],
)
def test_what_is_missing_is_named(command, capsys, options, words):
    with mock_card.mock_card(**options):
        assert main(command) == 1
    assert words in capsys.readouterr().err


def test_a_missing_extra_is_named(command, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", None)
    mock_card.driver.card_at.cache_clear()
    assert main(command) == 1
    assert 'pip install ".[cuda]"' in capsys.readouterr().err


@pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="there is a driver")
def test_a_missing_driver_is_named(command, capsys):
    pytest.importorskip("cuda.bindings.driver")
    assert main(command) == 1
    assert "needs NVIDIA's driver, which isn't installed" in capsys.readouterr().err


def test_an_ode_and_a_stream_send_their_integrals_to_the_card(mock):
    # Two points draw together about their mean, and their gap g has g' = −tanh(g).
    f = dia.expr("evolve((μ, x) => mean(tanh(y - x) for y in μ), 1)").using(device="cuda")
    assert f.push([[-1.0], [1.0]]).points[1, 0] == pytest.approx(np.arcsinh(np.sinh(2) / np.e) / 2)
    launches = len(mock.launches)
    stream = dia.expr("causal((μ, x) => max(x * y for y in μ))").using(device="cuda").stream()
    assert stream.append([[2.0], [5.0], [3.0]]).tolist() == [[4], [25], [15]]
    assert 0 < launches < len(mock.launches)


@pytest.mark.gpu
@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="it builds a library")
def test_the_calls_get_through_cuda_bindings(tmp_path):
    pytest.importorskip("cuda.bindings.driver")
    paths = os.pathsep.join([str(ROOT / "tests"), os.environ.get("PYTHONPATH", "")])
    script = [sys.executable, Path(__file__).with_name("through_bindings.py"), tmp_path]
    done = subprocess.run(script, env=os.environ | {"PYTHONPATH": paths}, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
