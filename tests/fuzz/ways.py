"""The ways in which dia can run a map on a state. Each gives the moved tokens and the moved queries."""

import functools

import dia
from dia_runtime.kernels.target import portable


def state_of(case):
    def measure(tokens):
        return dia.Measure(tokens.points, tokens.weights, tokens.positions)

    queries = (case.queries, case.query_positions) if len(case.queries) else (None, None)
    return dia.State(measure(case.context), *queries, {name: measure(ν) for name, ν in case.memories.items()})


def lifted(f, state):
    after = f.lift(state)
    return after.context.points, after.query


def on_portable_kernels(f, state):
    with portable():
        return lifted(f, state)


def by_stages(f, state):
    for stage in f.pipeline:
        state = stage(state)
    return state.context.points, state.query


def by_trace(f, state):
    *_, last = f.trace(state)
    return last.state.context.points, last.state.query


def on_torch(f, state):
    import torch

    module, context = f.to_torch(), state.context
    points, weights, positions = map(torch.tensor, (context.points, context.weights, context.positions))
    run = functools.partial(module, points, weights=weights, positions=positions, memory=dict(state.memory))
    with torch.no_grad():
        if state.query is None:
            return run().numpy(), None
        return run().numpy(), run(
            torch.tensor(state.query), query_positions=torch.tensor(state.query_positions)
        ).numpy()


# How each runs a map, on which back end, and whether simplified.
WAYS = {
    "numpy": (lifted, "numpy", True),
    "numpy as written": (lifted, "numpy", False),
    "pipeline": (by_stages, "numpy", True),
    "trace": (by_trace, "numpy", True),
    "native": (lifted, "native", True),
    "native as written": (lifted, "native", False),
    "portable": (on_portable_kernels, "native", True),
    "portable as written": (on_portable_kernels, "native", False),
    "torch": (on_torch, "numpy", True),
    "torch as written": (on_torch, "numpy", False),
}
