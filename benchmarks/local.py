"""The workloads of further.py in which few pairs count. The peers are told which; dia has only the formula."""

import numba
import numpy as np
import torch
from compare import Workload, normal, pushing, sdpa
from scipy.spatial import cKDTree
from torch.nn.functional import scaled_dot_product_attention


@numba.njit(parallel=True, fastmath=True, error_model="numpy")
def cell_list(x, reach, width, periodic):
    """In the unit square, the mean of y − x within `reach`; weighted by a Gaussian if it has a width."""
    n, g = len(x), int(1 / reach)
    cell = np.minimum((x[:, 0] * g).astype(np.int64), g - 1) * g + np.minimum((x[:, 1] * g).astype(np.int64), g - 1)
    start = np.zeros(g * g + 1, np.int64)
    for i in range(n):
        start[cell[i] + 1] += 1
    start = np.cumsum(start)
    free, order = start[:-1].copy(), np.empty(n, np.int64)
    for i in range(n):
        order[free[cell[i]]] = i
        free[cell[i]] += 1
    a, b, out = x[:, 0][order], x[:, 1][order], np.empty_like(x)
    for i in numba.prange(n):
        row, column = cell[order[i]] // g, cell[order[i]] % g
        mass = u = v = 0.0
        for p in range(row - 1, row + 2):
            for q in range(column - 1, column + 2):
                if periodic or (0 <= p < g and 0 <= q < g):
                    k, a0, b0 = p % g * g + q % g, a[i] - p // g, b[i] - q // g
                    for j in range(start[k], start[k + 1]):
                        square = (a[j] - a0) ** 2 + (b[j] - b0) ** 2
                        w = np.exp(-square / (2 * width**2)) if width else 1.0 * (square <= reach**2)
                        mass, u, v = mass + w, u + w * (a[j] - a0), v + w * (b[j] - b0)
        out[order[i], 0], out[order[i], 1] = u / mass, v / mass
    return out


def local(body, reach, width=0.0, periodic=False, n=100_000):
    x = np.random.default_rng(0).random((n, 2))
    source = "param r, σ : R\nlet wrap(z) = z - floor(z + 0.5)\nmap main(μ, x) = " + body
    return Workload(
        {"numba": lambda: cell_list(x, reach, width, periodic)}, pushing(source, x, r=reach, σ=width), 1e-11
    )


def nearest(n=100_000):
    x = normal(n, 3)
    peers = {"scipy": lambda: x[cKDTree(x).query(x, 8, workers=-1)[1]].mean(1)}
    return Workload(peers, pushing("map main(μ, x) = mean(y for y in μ top 8 by -norm(x - y))", x), 1e-11)


def window(n=32768, w=256):
    x = normal(n, 64, dtype=np.float32)
    i, j = torch.arange(w)[:, None] + w, torch.arange(2 * w)
    mask = ((j <= i) & (j > i - w)).expand(n // w, 1, w, 2 * w).clone()
    mask[0, :, :, :w] = False

    def chunks():
        X = torch.from_numpy(x)
        k = torch.cat([torch.zeros(w, 64), X]).unfold(0, 2 * w, w).mT[:, None].contiguous()
        return scaled_dot_product_attention(X.view(-1, 1, w, 64), k, k, attn_mask=mask).reshape(n, 64)

    source = "param w : R\nmap main = causal((μ, x, s) => mean(y for (y, t) in μ if t > s - w softmax dot(x, y) / 8))"
    return Workload({"torch": chunks}, pushing(source, x, w=w), 1e-4)


def documents(n=32768):
    x, lengths = normal(n, 64, dtype=np.float32), np.diff(np.r_[0, np.sort(np.random.default_rng(0).choice(n, 63)), n])
    source = f"""param id : R^{n}
        map main = causal((μ, x, s) => mean(y for (y, t) in μ if id[t] == id[s] softmax dot(x, y) / 8))"""
    peers = {
        "torch": lambda: torch.cat([sdpa(X, X, X, is_causal=True) for X in torch.from_numpy(x).split(lengths.tolist())])
    }
    return Workload(peers, pushing(source, x, id=np.repeat(np.arange(64), lengths)), 1e-4)


def radius():
    return local("mean(y - x for y in μ if norm(x - y) <= r)", 0.01)


def periodic():
    return local("mean(wrap(y - x) for y in μ if norm(wrap(y - x)) <= r)", 0.01, periodic=True)


def narrow_gaussian():
    return local("mean(y - x for y in μ softmax -norm(x - y)^2 / (2 * σ^2))", 0.026, 0.003)


WORKLOADS = {
    "radius": (1.1, radius),
    "periodic": (0.8, periodic),
    "narrow-gaussian": (3.0, narrow_gaussian),
    "nearest": (1.0, nearest),
    "window": (2.0, window),
    "documents": (1.2, documents),
}
