"""Times other integrands than those of compare.py, beside PyTorch and JAX. dia has to be ahead of both.

python integrands.py [WORKLOAD ...] [--peers-only] [--goal RATIO]
"""

import numpy as np
import torch
from compare import Workload, load_jax, main, normal, sdpa

N = 4096


def workload(source, points, formula, weights=None, fused=None, tolerance=1e-4):
    """`formula(xp, softmax, x, w)` is the map on arrays; `fused(x, w)` is a form of it for PyTorch's attention."""
    jax, jnp = load_jax()
    w = np.full(len(points), 1, points.dtype) if weights is None else weights.astype(points.dtype)
    tensors, arrays = [torch.from_numpy(a) for a in (points, w)], [jnp.asarray(a) for a in (points, w)]

    def eager(x, w):
        return formula(torch, lambda scores: scores.softmax(-1), x, w)

    torch.compiler.reset()
    compiled = torch.compile(eager, dynamic=False)
    jitted = jax.jit(lambda x, w: formula(jnp, jax.nn.softmax, x, w))
    peers = {
        "torch": lambda: (fused or eager)(*tensors),
        "torch.compile": lambda: compiled(*tensors),
        "jax": lambda: jitted(*arrays).block_until_ready(),
    }

    def prepare(dia):
        mapping, measure = dia.loads(source).main, dia.Measure(points, weights)
        return lambda: mapping.push(measure).points

    return Workload(peers, prepare, tolerance)


def squared_distances(x):
    return sum((x[:, None, k] - x[None, :, k]) ** 2 for k in range(x.shape[1]))


def attention(d):
    return workload(
        f"map main(μ, x) = mean(y for y in μ softmax dot(x, y) / sqrt({d}))",
        normal(N, d, dtype=np.float32),
        lambda xp, softmax, x, w: softmax(x @ x.T * d**-0.5) @ x,
        fused=lambda x, w: sdpa(x, x, x),
    )


def soft_capped():
    return workload(
        "map main(μ, x) = mean(y for y in μ softmax 5 * tanh(dot(x, y) / 20))",
        normal(N, 16, dtype=np.float32),
        lambda xp, softmax, x, w: softmax(5 * xp.tanh(x @ x.T / 20)) @ x,
    )


def laplace():
    return workload(
        "map main(μ, x) = mean(y for y in μ softmax -norm(x - y) / 0.5)",
        normal(N, 3, dtype=np.float32),
        lambda xp, softmax, x, w: softmax(-xp.sqrt(squared_distances(x)) / 0.5) @ x,
    )


def kuramoto():
    return workload(
        "map main(μ, x) = mean(sin(y - x) for y in μ)",
        3 * normal(N, 1),
        lambda xp, softmax, x, w: xp.sin(x.T - x).mean(1)[:, None],
        tolerance=1e-11,
    )


def weighted():
    return workload(
        "map main(μ, x) = mean(y for y in μ softmax dot(x, y))",
        normal(N, 3, dtype=np.float32),
        lambda xp, softmax, x, w: softmax(x @ x.T + xp.log(w)) @ x,
        weights=np.exp(2 * normal(N, seed=1)),
        fused=lambda x, w: sdpa(x, x, x, attn_mask=w.log()[None], scale=1.0),
    )


def narrow_mean_shift(width=0.05):
    def as_attention(x, w):
        q = torch.cat([x, w[:, None]], 1) / width**2
        k = torch.cat([x, -0.5 * (x * x).sum(1, keepdim=True)], 1)
        return sdpa(q, k, k, scale=1.0)[:, :2]

    return workload(
        f"map main(μ, x) = mean(y for y in μ softmax -norm(x - y)^2 / (2 * {width}^2))",
        normal(N, 2, dtype=np.float32),
        lambda xp, softmax, x, w: softmax(-squared_distances(x) / (2 * width**2)) @ x,
        fused=as_attention,
        tolerance=1e-3,
    )


WORKLOADS = {
    "soft-capped": (1.0, soft_capped),
    "laplace": (1.0, laplace),
    "kuramoto": (1.0, kuramoto),
    "weighted": (1.0, weighted),
    **{f"attention-{d}": (1.0, lambda d=d: attention(d)) for d in (2, 5, 16, 100)},
    "mean-shift-0.05": (1.0, narrow_mean_shift),
}

if __name__ == "__main__":
    main(WORKLOADS, __doc__)
