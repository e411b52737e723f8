"""Time and memory of a forward and a backward pass through `Map.to_torch`, beside hand-written PyTorch.

python benchmarks/training.py [time | memory]
"""

import resource
import subprocess
import sys
import time

import torch
from torch.nn.functional import scaled_dot_product_attention

import dia


def attention(x, A, causal=False):
    q, k, v = (x @ matrix.T for matrix in A)
    return scaled_dot_product_attention(q[:, None], k[:, None], v[:, None], is_causal=causal)[:, 0]


def mean_shift(x, A):
    y = x @ A[0].T
    return (-(y[:, :, None] - y[:, None]).square().sum(-1)).softmax(-1) @ x


def kuramoto(x, A):
    y = x @ A[0].T
    return (y[:, None] - y[:, :, None]).sin().mean(2)


ATTENTION = "attn(A[0], A[1], A[2])"
MEAN_SHIFT = "(μ, x) => mean(y for y in μ softmax -norm(A[0] @ x - A[0] @ y)^2)"
KURAMOTO = "(μ, x) => mean(sin(A[0] @ y - A[0] @ x) for y in μ)"

# The map, its peer, and the points' shape.
TIMED = {
    "attention": (ATTENTION, attention, (8, 512, 64)),
    "causal attention": (f"causal({ATTENTION})", lambda x, A: attention(x, A, causal=True), (8, 512, 64)),
    "small attention": (ATTENTION, attention, (32, 16, 8)),
    "mean shift": (MEAN_SHIFT, mean_shift, (1, 2048, 3)),
    "Kuramoto": (KURAMOTO, kuramoto, (1, 2048, 3)),
}
# The map, and whether the tokens come with shuffled positions. All have weights with gradients, and padding.
MEASURED = {
    "causal attention": (f"causal({ATTENTION})", False),
    "causal attention, shuffled": (f"causal({ATTENTION})", True),
    "mean shift": (MEAN_SHIFT, False),
}


def module_of(text, width):
    return dia.expr(text, A=torch.randn(3, width, width) / width**0.5).to_torch()


def times():
    for name, (text, peer, shape) in TIMED.items():
        module, x = module_of(text, shape[-1]), torch.randn(shape, requires_grad=True)
        torch.testing.assert_close(module(x), peer(x, module.A), rtol=1e-3, atol=1e-4)
        best = {}
        for _ in range(7):
            for who, function, arguments in ("dia", module, (x,)), ("peer", peer, (x, module.A)):
                start = time.process_time()
                function(*arguments).square().sum().backward()
                best[who] = min(best.get(who, 1e9), time.process_time() - start)
        print(
            f"{name:18} {shape!s:14} {1e3 * best['dia']:7.1f} ms, {best['dia'] / best['peer']:.2f} of the peer's time"
        )


def peak(name, n):
    """Prints how far one pass raises this process's peak memory, in MB."""
    (text, shuffled), peaks = MEASURED[name], []
    module = module_of(text, 3)
    for count in 16, n:
        points, weights = torch.randn(count, 3, requires_grad=True), torch.rand(count)
        weights[::7] = 0
        positions = torch.randperm(count) if shuffled else None
        module(points, weights=weights.requires_grad_(), positions=positions).square().sum().backward()
        peaks.append(
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        )
    print(f"n = {n:6}: {peaks[1] - peaks[0]:4.0f} MB", end="   ")


def memory():
    for name in MEASURED:
        print(f"{name:28}", end="", flush=True)
        for n in 2000, 20000:
            subprocess.run([sys.executable, __file__, "peak", name, str(n)], check=True)
        print()


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    match sys.argv[1:]:
        case ["peak", name, n]:
            peak(name, int(n))
        case chosen:
            for part in chosen or ["time", "memory"]:
                {"time": times, "memory": memory}[part]()
