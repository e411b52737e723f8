"""What the simplifier saves: each map with and without it, and how the time of what separates grows with n.

python benchmarks/simplifier.py
"""

import time

import numpy as np

import dia

SIZES = (10_000, 100_000)

SEPARABLE = {
    "linear attention": ("(μ, x) => mean(dot(x, y) * y for y in μ)", 16),
    "consensus": ("(μ, x) => mean(y - x for y in μ)", 3),
    "causal mean": ("causal(center)", 3),
    "causal linear attention": ("causal((μ, x) => mean(dot(x, y) * y for y in μ))", 16),
    "covariance": ("(μ, x) => cov(μ) @ x", 64),
}
CLOSED = ("flow(attract, 0.1, 2)", "flow(attract, 0.1, 10)", "flow(attract, 0.001, 1000)", "evolve(attract, 1)")


def seconds(f, count, width):
    """The least of five calls, after the calls that compile."""
    context = dia.Measure(np.random.default_rng(0).standard_normal((count, width)))
    times = []
    for _ in range(7):
        start = time.perf_counter()
        f.push(context)
        times.append(time.perf_counter() - start)
    return min(times[2:])


def main():
    print(f"{'ms':26}{'d':>4}" + "".join(f"{f'n = {count:,}':>14}" for count in SIZES) + f"{'growth':>9}")
    for name, (text, width) in SEPARABLE.items():
        small, large = (seconds(dia.expr(text), count, width) for count in SIZES)
        print(f"{name:26}{width:4}{small * 1e3:14.2f}{large * 1e3:14.2f}{large / small:9.1f}")

    print(f"\n{f'ms, n = {SIZES[1]:,}, d = 3':30}{'simplified':>14}{'as written':>14}{'ratio':>9}")
    for text in CLOSED:
        f = dia.expr(text).using(backend="native")
        simplified, written = (seconds(f.using(simplify=on), SIZES[1], 3) for on in (True, False))
        print(f"{text:30}{simplified * 1e3:14.2f}{written * 1e3:14.2f}{written / simplified:9.1f}")
    text = "flow(attract, 1e-9, 1e9)"
    print(f"{text:30}{seconds(dia.expr(text), SIZES[1], 3) * 1e3:14.2f}")


if __name__ == "__main__":
    main()
