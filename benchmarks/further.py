"""Times local interactions, gradients and noise beside their peers, as compare.py does for plain runs.

    python further.py [WORKLOAD ...] [--peers-only] [--goal RATIO]

Needs torch, jax and numba. Exits 1 where best peer / dia is under the workload's goal.
"""

import local
import numpy as np
import torch
from compare import Workload, load_jax, main, normal, pushing, sdpa, unit

import dia


def gradient(body, layer, in_jax, n=8192):
    """The gradient of a loss in the points and in a matrix."""
    jax, _ = load_jax()
    x, A = normal(n, 3, dtype=np.float32), np.eye(3, dtype=np.float32)
    X, matrix, compiled = (
        torch.from_numpy(x).requires_grad_(),
        torch.from_numpy(A).requires_grad_(),
        torch.compile(layer),
    )
    jitted = jax.jit(jax.grad(lambda x, A: (in_jax(x, A) ** 2).sum(), (0, 1)))

    @torch.enable_grad()
    def of(result, A):
        return torch.autograd.grad(result().square().sum(), (X, A))[0]

    def prepare(dia):
        module = dia.loads("param A : R^(3, 3)\nmap main(μ, x) = " + body, A=A).main.to_torch()
        return lambda: of(lambda: module(X), module.A)

    peers = {
        "torch.compile": lambda: of(lambda: compiled(X, matrix), matrix),
        "jax": lambda: jax.block_until_ready(jitted(x, A))[0],
    }
    return Workload(peers, prepare, 1e-3)


def student(x, A):
    w = 1 / (1 + (((x @ A.T)[:, None] - x) ** 2).sum(-1))
    return w @ x / w.sum(1)[:, None]


def noisy(runs=1024, n=32, steps=300):
    """The mean over runs of |mean(μ)| for a noisy transformer on the sphere; the draws differ, so this is loose."""
    jax, jnp = load_jax()
    starts = np.array([unit(normal(n, 3, seed=seed)) for seed in range(runs)])

    def step(z, key):
        z = z + 0.05 * jax.nn.softmax(2 * z @ z.mT) @ z + 0.3 * 0.05**0.5 * jax.random.normal(key, z.shape)
        return z / jnp.linalg.norm(z, axis=-1, keepdims=True), None

    scan = jax.jit(
        lambda z: jnp.linalg.norm(
            jax.lax.scan(step, z, jax.random.split(jax.random.key(0), steps))[0].mean(1), axis=-1
        ).mean()
    )

    def prepare(dia):
        model = dia.loads(f"""param seed : R = 0  let context = sphere({n}, 3, seed=seed)
            map pull(μ, x) = mean(y for y in μ softmax 2 * dot(x, y))
            map main = (normalize ◇ sde(pull, 0.3, 0.05, 1))^{steps}""")
        return lambda: dia.sweep(model, {"seed": range(runs)}, {"r": "norm(mean(μ))"}, ["seed"], every=steps)["r"][-1]

    return Workload({"jax": lambda: scan(starts).block_until_ready()}, prepare, 0.01)


def student_gradient():
    return gradient("mean(y for y in μ weighted 1 / (1 + norm(A @ x - y)^2))", student, student)


def attention_gradient():
    return gradient(
        "mean(y for y in μ softmax dot(A @ x, y))",
        lambda x, A: sdpa(x @ A.T, x, x, scale=1.0),
        lambda x, A: load_jax()[0].nn.softmax(x @ A.T @ x.T) @ x,
    )


def energy_flow(n=2048):
    """The peer is dia too, with the velocity worked out by hand."""
    x = unit(normal(n, 3))
    by_hand = dia.expr("flow((μ, x) => -mean(exp(2 * dot(x, y)) * y for y in μ), 0.01, 50)")
    source = """let E(μ) = mean(exp(2 * dot(y, z)) for y in μ for z in μ) / 4
        map main = flow(-wgrad(E), 0.01, 50)"""
    return Workload({"by hand": lambda: by_hand.push(x).points}, pushing(source, x), 1e-11)


WORKLOADS = local.WORKLOADS | {
    "gradient-student": (8.0, student_gradient),
    "gradient-attention": (3.5, attention_gradient),
    "energy-flow": (1 / 1.3, energy_flow),
    "noisy-sweep": (6.0, noisy),
}

if __name__ == "__main__":
    main(WORKLOADS, __doc__)
