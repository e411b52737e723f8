"""How kernels live in a process: when they are compiled and freed, threads, fork, Ctrl-C, and what is reported."""

import gc
import multiprocessing
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
import weakref
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.special import softmax
from threadpoolctl import threadpool_info

import dia
from dia_runtime import progress
from dia_runtime.backends import choice
from dia_runtime.backends.native import evaluator
from dia_runtime.backends.native.report import kernels
from dia_runtime.ir.pipeline import Settings
from dia_runtime.kernels.cpu import cache, cores

PULL = "param β : R = 2\nparam k : R = 3\nmap pull(μ, x) = mean(y for y in μ softmax β * dot(x, y))\n"
FLOW = PULL + "map main = (normalize ◇ residual(pull, 0.1))^k"


def points(count, width=3):
    return np.random.default_rng(count).standard_normal((count, width))


def flow(backend="native", threads=None, **values):
    return dia.loads(FLOW, **values).main.using(backend=backend, threads=threads)


def flowed(x, beta=2, steps=3):
    for _ in range(steps):
        x = x + 0.1 * softmax(beta * x @ x.T, 1) @ x
        x = x / np.linalg.norm(x, axis=1, keepdims=True)
    return x


def test_new_values_and_counts_compile_nothing():
    flow().push(points(5))
    before = cache.compilations
    for count, beta, steps in (1, 3, 1), (70, 0.5, 9), (300, -1, 2):
        moved = flow(β=beta, k=steps).push(points(count))
        np.testing.assert_allclose(moved.points, flowed(points(count), beta, steps), atol=1e-13)
    assert cache.compilations == before


def test_the_kernel_used_longest_ago_is_freed(monkeypatch):
    monkeypatch.setattr(cache, "_kernels", OrderedDict())
    monkeypatch.setattr(cache, "CAPACITY", 1)
    dia.expr("(x => x / 3)^2").using(backend="native", simplify=False).push([1.0])
    (first,) = map(weakref.ref, cache._kernels.values())
    engine = first()._engine
    dia.expr("(x => x / 7)^2").using(backend="native", simplify=False).push([1.0])
    gc.collect()
    assert first() is None
    assert engine.closed


def test_auto_waits_for_work_before_it_imports_llvm():
    script = f"""
import sys, dia, numpy
f = dia.loads({FLOW!r}).main
f.push(numpy.eye(3))
dia.expr("(tanh ◇ center)^100").push([1, 2])
print("llvmlite" in sys.modules)
for _ in range(40):
    f.push(numpy.eye(3))
print("llvmlite" in sys.modules)
"""
    printed = subprocess.run([sys.executable, "-X", "utf8", "-c", script], capture_output=True, text=True, check=True)
    assert printed.stdout.split() == ["False", "True"]


def test_auto_compiles_at_once_for_much_work(monkeypatch):
    monkeypatch.setattr(cache, "_kernels", OrderedDict())
    flow("auto", k=10).push(points(2000))
    assert len(cache._kernels) == 1


def test_without_llvmlite_auto_runs_on_arrays_and_native_says_why_not(monkeypatch):
    monkeypatch.setattr(choice, "has_llvm", lambda: False)
    monkeypatch.setattr(cache, "found", lambda key: pytest.fail("a kernel was looked for"))
    np.testing.assert_allclose(flow("auto").push(points(9)).points, flowed(points(9)))
    with pytest.raises(dia.InputError, match="needs llvmlite"):
        flow("native").push(points(9))


def test_auto_counts_the_work_of_all_the_heads_that_share_a_kernel(monkeypatch):
    monkeypatch.setattr(cache, "_kernels", OrderedDict())
    monkeypatch.setattr(cache, "_waited", {})
    Q = points(64 * 3, 5).reshape(64, 3, 5)
    dia.expr("multihead(Q, Q, Q, eye(192))", Q=Q).push(points(400, 5))
    assert cache._kernels


@pytest.mark.skipif(sys.platform != "linux", reason="PR_SET_MDWE is Linux's")
def test_where_executable_memory_is_forbidden_auto_runs_on_arrays():
    script = f"""
import ctypes, sys, dia, numpy
f, x = dia.loads({FLOW!r}, k=10).main, numpy.random.default_rng(0).normal(size=(1500, 3))
expected = f.using(backend="numpy").push(x).points
if ctypes.CDLL(None).prctl(65, 1, 0, 0, 0):  # refuses this process any new executable memory
    sys.exit(77)
print(numpy.allclose(f.push(x).points, expected), "llvmlite" in sys.modules)
try:
    f.using(backend="native").push(x)
except dia.InputError as error:
    print(error.message)
"""
    printed = subprocess.run([sys.executable, "-X", "utf8", "-c", script], capture_output=True, text=True)
    if printed.returncode == 77:
        pytest.skip("this kernel has no PR_SET_MDWE")
    assert printed.stdout == "True True\nthe native back end needs executable memory, which this system forbids\n"


def test_a_system_that_forbids_machine_code_gets_none(monkeypatch):
    monkeypatch.setattr(cache, "_kernels", OrderedDict())
    monkeypatch.setattr(evaluator, "may_run_machine_code", lambda: False)
    np.testing.assert_allclose(flow("auto", k=10).push(points(700)).points, flowed(points(700), steps=10), atol=1e-12)
    assert not cache._kernels


@pytest.mark.parametrize(
    ("variable", "quota", "wanted", "expected"),
    [("", 8, None, 8), ("", 3, None, 3), ("1", 8, None, 1), ("4,2", 8, None, 4), ("1", 8, 5, 5), ("x", 8, 99, 8)],
)
def test_the_default_of_threads(monkeypatch, variable, quota, wanted, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(cores, "_quota", lambda: quota)
    assert cores.available(wanted) == expected


def test_many_faults_in_an_untaken_branch_hide_no_sound_row(monkeypatch):
    monkeypatch.setattr(evaluator, "_SAMPLED_PAIRS", 100)
    x = np.float32(np.r_[-np.ones(30), 3e5 + np.arange(30)])  # a kernel leaves such sines to arrays
    f = dia.expr("(μ, x) => if x[0] > 0 then mean(sin(x - y) * log(x * abs(y)) for y in μ) else x")
    wide = x.astype(float)
    expected = (np.sin(wide[30:, None] - wide) * np.log(wide[30:, None] * abs(wide))).mean(1)
    np.testing.assert_allclose(f.using(backend="native").push(x).points[:, 0], np.r_[x[:30], expected], atol=1e-4)


def test_the_number_of_threads_changes_nothing(monkeypatch):
    monkeypatch.setattr(cores, "available", lambda wanted: wanted)  # more threads than cores, too
    alone, *others = (flow(threads=threads, k=20).push(points(700)).points for threads in (1, 2, 7))
    np.testing.assert_allclose(alone, flowed(points(700), steps=20), atol=1e-12)
    for other in others:
        np.testing.assert_array_equal(other, alone)


def test_several_python_threads_call_at_once():
    mapping, counts = flow(), [8, 500, 33, 900] * 4
    with ThreadPoolExecutor(6) as pool:
        for count, moved in zip(counts, pool.map(lambda count: mapping.push(points(count)), counts), strict=True):
            np.testing.assert_allclose(moved.points, flowed(points(count)), atol=1e-12)


@pytest.mark.skipif(sys.platform != "linux", reason="forking is safe only on Linux")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_has_threads_of_its_own():
    mapping = flow(k=30)
    expected = mapping.push(points(1500)).points
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_array_equal(mapping.push(points(1500)).points, expected), daemon=True
    )
    child.start()
    child.join(30)
    assert child.exitcode == 0


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_ctrl_c_stops_a_kernel_that_reports_its_progress():
    endless = flow(k=1e15)
    with progress.watching() as tasks:

        def interrupt():
            deadline = time.monotonic() + 30
            while not (tasks and tasks[0].done) and time.monotonic() < deadline:
                time.sleep(0.01)
            steps.append(tasks[0].done if tasks else 0)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

        steps = []
        threading.Thread(target=interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            endless.push(points(400))
    assert steps[0] > 0
    # Long work takes the same threads again, so this ends only if they were let go.
    np.testing.assert_allclose(np.linalg.norm(flow(k=30).push(points(1500)).points, axis=1), 1)


def test_denormal_numbers_work_after_an_error_and_cause_none():
    with pytest.raises(dia.RunError):
        flow().push(np.zeros((2, 3)))
    assert (np.array([1e-300]) * 1e-20)[0] > 0
    ratio = "(μ, x) => exp(x) / mean(exp(x * y) for y in μ)"
    moved = dia.expr(ratio).using(backend="native", simplify=False)([1.0], [-720.0])
    np.testing.assert_allclose(moved, 1, rtol=1e-9)


def test_blas_gets_its_threads_back():
    A, x = points(300, 300), points(200, 300)
    before = [library["num_threads"] for library in threadpool_info()]
    np.testing.assert_allclose(dia.expr("linear(A)", A=A).using(backend="native").push(x).points, x @ A.T, atol=1e-11)
    assert [library["num_threads"] for library in threadpool_info()] == before


def test_memory_is_linear_in_the_count():
    mapping, x = flow(k=1), points(10_000)
    mapping.push(x[:2])
    tracemalloc.start()
    mapping.push(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * x.nbytes


def reported(text, backend="auto"):
    _, pipeline = dia.loads(f"dim d\nparam A : R^(d, d)\n{PULL}map main = {text}").main._symbolic
    return [line for stage in pipeline.stages for line in kernels(stage, Settings(backend))]


def test_the_report_names_each_kernel_or_the_obstacle_before_sizes_are_known():
    before, skips = cache.compilations, "which can skip pairs by its score and mask in up to 12 dimensions"
    assert reported("causal(attn(A, A, A))^k") == [
        "native kernel for a whole loop",
        f"native kernel for a pairwise mean in R^d (causal, softmax), {skips}",
    ]
    assert reported("center") == []
    assert reported("attn(A, A, A)", "numpy")[0].endswith("runs on arrays: the back end is numpy")
    assert "arrays: it has three bodies" in reported("(μ, x) => mean(mean(tanh(x + y * z) for z in μ) for y in μ)")[0]
    assert "arrays: it holds expm" in reported("(μ, x) => mean(expm(outer(x, y)) for y in μ) @ x")[0]
    loop, integral = reported("stack(linear(randn(d, d, seed=l)) ◇ attn(A, A, A) for l in 0..k)")
    assert loop.endswith("it holds a random draw")
    assert integral.startswith("native kernel")
    assert cache.compilations == before


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize(
    "text",
    [
        "push((μ, x) => mean(y for y in μ softmax dot(x, y)), ν)",
        "push((μ, x) => mean(tanh(x - y) / (1 + norm(x - y)) for y in μ), ν)",
        "push(flow((μ, x) => mean(sin(x * y) for y in μ), 0.1, 1e9), gaussian(200, 3))",
    ],
    ids=["integral", "symmetric force", "loop in a value"],
)
@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_work_outside_a_stages_loop_reports_its_progress_too(text, backend):
    from dia.api.evaluation import evaluated, term_of
    from dia_runtime.ir.pipeline import Settings

    def interrupt():
        deadline = time.monotonic() + 60
        while not (seen or time.monotonic() > deadline):
            seen.extend(task.done / task.total for task in list(tasks) if task.done and task.total)
            time.sleep(0.01)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    seen, term = [], term_of(text, None, {"ν": dia.Measure(points(400_000))})
    with progress.watching() as tasks:
        threading.Thread(target=interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            evaluated(term, Settings(backend))
    assert seen and all(0 < share < 1 for share in seen)
