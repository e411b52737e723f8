"""Time and memory of a forward and a backward pass through `Map.to_torch`, beside hand-written PyTorch.

python benchmarks/training.py [time | memory]
"""

import resource
import subprocess
import sys
import time
from functools import partial

import torch
from torch.nn.functional import gelu, layer_norm, linear, scaled_dot_product_attention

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


def race(name, shape, ours, theirs):
    best = {}
    for _ in range(15):
        for run in ours, theirs:
            start = time.process_time()
            run()
            best[run] = min(best.get(run, 1e9), time.process_time() - start)
    print(f"{name:18} {shape!s:14} {1e3 * best[ours]:7.1f} ms, {best[ours] / best[theirs]:.2f} of the peer's time")


def both_passes(function, *arguments):
    function(*arguments).square().sum().backward()


def times():
    for name, (text, peer, shape) in TIMED.items():
        module, x = module_of(text, shape[-1]), torch.randn(shape, requires_grad=True)
        torch.testing.assert_close(module(x), peer(x, module.A), rtol=1e-3, atol=1e-4)
        race(name, shape, partial(both_passes, module, x), partial(both_passes, peer, x, module.A))
    steps()


TRANSFORMER = """dim L = 2, H = 4, d = 64, r = 16
param Q, K, V : R^(L, H, r, d)  param O : R^(L, d, d)  param gain, bias : R^(L, 2, d)
param W1 : R^(L, 4 * d, d)  param b1 : R^(L, 4 * d)  param W2 : R^(L, d, 4 * d)  param b2 : R^(L, d)
map mixing(l) = causal(multihead(Q[l], K[l], V[l], O[l])) ◇ layernorm(gain[l, 0], bias[l, 0])
map feeding(l) = mlp(W1[l], b1[l], W2[l], b2[l], gelu) ◇ layernorm(gain[l, 1], bias[l, 1])
map main = stack(residual(feeding(l)) ◇ residual(mixing(l)) for l in 0..L)"""


def transformer(x, p):
    for layer in range(2):
        z = layer_norm(x, (64,), p.gain[layer, 0], p.bias[layer, 0])
        q, k, v = (linear(z, A[layer].flatten(0, 1)).unflatten(-1, (4, 16)).transpose(1, 2) for A in (p.Q, p.K, p.V))
        heads = scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        x = x + linear(heads, p.O[layer])
        z = layer_norm(x, (64,), p.gain[layer, 1], p.bias[layer, 1])
        x = x + linear(gelu(linear(z, p.W1[layer], p.b1[layer])), p.W2[layer], p.b2[layer])
    return x


def steps():
    """A step of Adam on a transformer of 2 layers, with 4 heads in R^64."""
    shapes = dict.fromkeys("QKV", (4, 16, 64)) | dict.fromkeys(["gain", "bias"], (2, 64))
    shapes |= {"O": (64, 64), "W1": (256, 64), "b1": (256,), "W2": (64, 256), "b2": (64,)}
    model = dia.loads(TRANSFORMER, **{name: torch.randn(2, *shape) / 8 for name, shape in shapes.items()})
    module = model.main.to_torch()
    optimizer = torch.optim.Adam(module.parameters(), 1e-4)

    def step(function, *arguments):
        optimizer.zero_grad()
        function(*arguments).square().mean().backward()
        optimizer.step()

    for shape in (32, 128, 64), (16, 64, 64), (4, 16, 64):
        x = torch.randn(shape)
        torch.testing.assert_close(module(x), transformer(x, module), rtol=1e-3, atol=1e-4)
        race("transformer", shape, partial(step, module, x), partial(step, transformer, x, module))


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
        for n in 20_000, 100_000:
            subprocess.run([sys.executable, __file__, "peak", name, str(n)], check=True)
        print()


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    match sys.argv[1:]:
        case ["peak", name, n]:
            peak(name, int(n))
        case chosen:
            for part in chosen or ["memory", "time"]:  # a child starts with its parent's peak
                {"time": times, "memory": memory}[part]()
