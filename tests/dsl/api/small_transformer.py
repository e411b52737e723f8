"""A hand-written transformer, and the same in NumPy with a hook on each head."""

import numpy as np
from scipy.special import softmax

import dia

DRAWS = np.random.default_rng(0)
Q, K, V = DRAWS.normal(size=(3, 3, 2, 2, 4))
W = DRAWS.normal(size=(3, 4, 4)) / 2
POINTS, OTHER = DRAWS.normal(size=(2, 5, 4))
SOURCE = """
param Q, K, V : R^(3, 2, 2, 4)
param W : R^(3, 4, 4)
let activation(z) = tanh(z)
map head(l: R, h: R) = causal(attn(Q[l, h], K[l, h], V[l, h], scale=1))
map attention(l: R) = concat(head(l, h) for h in 0..2)
map feedforward(l: R)(μ, x) = activation(W[l] @ x)
map block(l: R, step: R = 1) = residual(feedforward(l), step) ◇ residual(attention(l), step)
map finish = normalize
map main = finish ◇ stack(block(l) for l in 0..3)
"""
MODEL = dia.loads(SOURCE, Q=Q, K=K, V=V, W=W)


def forward(x, hook=lambda l, h, output: output, activation=np.tanh):
    """The result, and for each head its input, shares and output."""
    heads = {}
    for l in range(3):
        outputs = []
        for h in range(2):
            shares = softmax(np.where(np.tri(len(x)), x @ Q[l, h].T @ K[l, h] @ x.T, -np.inf), axis=1)
            outputs.append(hook(l, h, shares @ x @ V[l, h].T))
            heads[l, h] = x, shares, outputs[-1]
        x = x + np.hstack(outputs)
        x = x + activation(x @ W[l].T)
    return x / np.linalg.norm(x, axis=1, keepdims=True), heads


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-10)
