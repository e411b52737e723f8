"""Measures what dia costs by itself: compiling, a small call, growth with n, the floor, and a busy machine.

python costs.py [compile] [call] [growth] [neighbours] [floor] [busy [WORKLOAD ...]]
"""

import ctypes
import json
import multiprocessing
import resource
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

ATTENTION = "dim d\nparam Q, K, V : R^(d, d)\nmap main = attn(Q, K, V)"
FLOW = "dim d\nparam Q, K, V : R^(d, d)\nparam h : R = 0.1\nmap main = flow(attn(Q, K, V), h, 10)"


def attention(n, d, dtype=np.float64, source=ATTENTION, backend="native"):
    """The call to time."""
    import dia

    random = np.random.default_rng(0)
    Q, K, V = (random.standard_normal((3, d, d)) / np.sqrt(d)).astype(dtype)
    mapping = dia.loads(source, Q=Q, K=K, V=V).main.using(backend=backend)
    measure = dia.Measure(random.standard_normal((n, d)).astype(dtype))
    return lambda: mapping.push(measure)


def once(run):
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def median(run, seconds=0.5):
    run()
    times = [once(run)]
    while sum(times) < seconds:
        times.append(once(run))
    return np.median(times)


def fresh(*arguments):
    """What `child` gives in a new process."""
    command = [sys.executable, __file__, "child", json.dumps(arguments)]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def child(n, d, source, calls):
    run = attention(n, d, source=source)
    times = [once(run) for _ in range(calls)]
    print(json.dumps([times[-1], peak_bytes()]))


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def compiling():
    for name, d, source in ("attention flow", 3, FLOW), ("attention flow", 64, FLOW), ("attention", 3, ATTENTION):
        seconds = np.median([fresh(64, d, source, 1)[0] for _ in range(3)])
        print(f"first call of {name}, d = {d}, with lowering and the import of LLVM: {seconds:.2f} s")


def small_call():
    for backend in "auto", "native", "numpy":
        print(f"a warm call on 8 points, {backend}: {median(attention(8, 3, backend=backend), 1) * 1e6:.0f} µs")


def growth():
    for n, calls in (20_000, 2), (200_000, 1):
        seconds, peak = fresh(n, 3, ATTENTION, calls)
        print(f"attention on {n} points in R^3: {seconds:.2f} s, {peak / 1e6:.0f} MB for the whole process")


def neighbours():
    """At one density, so that each point has about 30 neighbours. The two sizes take turns."""
    import dia

    f = dia.expr("(μ, x) => mean(y - x for y in μ if norm(x - y) <= 0.01)")
    clouds = [np.random.default_rng(0).random((n, 2)) * (n / 100_000) ** 0.5 for n in (100_000, 1_000_000)]
    few, many = np.median([[median(partial(f.push, x)) for x in clouds] for _ in range(5)], axis=0)
    print(f"a ball on 100,000 points: {few * 1e3:.0f} ms, and on a million: {many * 1e3:.0f} ms")
    print(f"{many / few:.1f} times as long, and {peak_bytes() / 1e6:.0f} MB for the whole process")


def ceiling(dtype, step, chains=12, rounds=100_000):
    """Gives a call that applies `step` to independent vectors on all cores, and how many numbers that is."""
    from dia_runtime.kernels import target
    from dia_runtime.kernels.cpu import compiler, cores, function, kernel
    from dia_runtime.kernels.emit import code
    from dia_runtime.kernels.emit.elements import FLOAT32, FLOAT64

    host, threads = compiler.host(False), cores.available(None)
    writing = function.KernelFunction(target.Vectors.of(host))
    lanes = writing.vectors.bits // 8 // np.dtype(dtype).itemsize
    array = writing.shared.of(FLOAT32 if dtype is np.float32 else FLOAT64)
    values = [code.Variable((array + k * lanes).load(lanes)) for k in range(chains)]
    with writing.loop(rounds):
        for value in values:
            value.set(step(value.get()))
    for k, value in enumerate(values):
        (array + k * lanes).store(value.get())
    compiled = compiler.Compiled(kernel.Written(writing.finished()), host)
    pool = ThreadPoolExecutor(threads)

    def one(_):
        memory = np.full(chains * lanes, -0.5, dtype)
        compiled.function(None, memory.ctypes.data_as(ctypes.c_void_p), None)

    return lambda: list(pool.map(one, range(threads))), threads * rounds * chains * lanes


def floor():
    """The floor of attention is 2d multiply-adds and one exponential for each pair, each at its peak rate."""
    from dia_runtime.kernels.emit.elementary import decay

    for dtype in np.float32, np.float64:
        adds, add_count = ceiling(dtype, lambda x: x.fma(0.5, 0.25), rounds=1_000_000)
        exponentials, exponential_count = ceiling(dtype, lambda x: -decay(x))
        for n, d in (16384, 3), (4096, 64):
            runs = adds, exponentials, attention(n, d, dtype)
            add, exponential, ours = np.median([[median(run, 0.1) for run in runs] for _ in range(5)], axis=0)
            least = n * n * (2 * d * add / add_count + exponential / exponential_count)
            print(
                f"n = {n}, d = {d}, {dtype.__name__}: {ours * 1e3:.0f} ms, {ours / least:.2f} times the floor"
                f" ({2e-9 * add_count / add:.0f} GFLOP/s, {1e-9 * exponential_count / exponential:.1f} G exp/s)"
            )


def spin(awake):
    while awake.wait():
        sum(range(100_000))


def busy(*names):
    from compare import WORKLOADS

    import dia

    context = multiprocessing.get_context("spawn")
    awake = context.Event()
    context.Process(target=spin, args=(awake,), daemon=True).start()
    for name in names or WORKLOADS:
        run, ratios = WORKLOADS[name][1]().ours(dia), []
        for _ in range(3):
            alone = median(run, 0.3)
            awake.set()
            ratios.append(median(run, 0.3) / alone)
            awake.clear()
        print(f"{name} beside a busy process: {np.median(ratios):.2f} times its usual time", flush=True)


if __name__ == "__main__":
    measurements = {
        "compile": compiling,
        "call": small_call,
        "growth": growth,
        "neighbours": neighbours,
        "floor": floor,
        "busy": busy,
    }
    match sys.argv[1:]:
        case ["child", arguments]:
            child(*json.loads(arguments))
        case ["busy", *names]:
            busy(*names)
        case names:
            for name in names or measurements:
                measurements[name]()
