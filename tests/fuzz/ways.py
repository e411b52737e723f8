"""The ways in which dia can run a map on a state. Each gives the moved tokens and the moved queries."""

import contextlib
import functools
import random

import numpy as np

import dia
import mock_card
from dia.api.model import names_of
from dia_runtime.kernels.target import always_skipping, portable


def state_of(case):
    def measure(tokens):
        return dia.Measure(tokens.points, tokens.weights, tokens.positions)

    queries = (case.queries, case.query_positions) if len(case.queries) else (None, None)
    return dia.State(measure(case.context), *queries, {name: measure(ν) for name, ν in case.memories.items()})


def lifted(f, state):
    after = f.lift(state)
    return after.context.points, after.query


def called(f, state):
    """The queries by themselves, which spares the context its last move."""
    return None if state.query is None else f(state.context, state.query, state.query_positions, state.memory)


def by_call(f, state):
    return f.push(state.context, state.memory).points, called(f, state)


def in_a_list(f, state):
    """Beside a longer context, so that this one is padded."""
    context = state.context
    parts = context.points, context.weights, context.positions
    longer = dia.Measure(*[np.concatenate([part, np.zeros_like(part[:2])]) for part in parts])
    return f.push([longer, context], state.memory)[1].points, called(f, state)


def by_watching(f, state):
    """With a tap on each definition that is applied, and with `main` replaced by itself at one position."""
    model = dia.Model(f._term.module)
    for name in list(names_of(model))[-3:]:
        with contextlib.suppress(dia.InputError, dia.CheckError):
            f.watch(state.context, name, memory=state.memory)
    replaced = model.replace("main", "1 * main", at=state.context.positions[0]).main
    g = replaced.using(f._settings.backend, f._settings.simplify, noise_seed=f._settings.noise_seed)
    return g.watch(state.context, "main", memory=state.memory)["main"][-1].output, called(g, state)


def on_portable_kernels(f, state):
    with portable():
        return lifted(f, state)


def skipping_pairs(f, state):
    with always_skipping():
        return lifted(f, state)


def skipping_on_portable_kernels(f, state):
    with portable():
        return skipping_pairs(f, state)


def by_stages(f, state):
    for stage in f.pipeline:
        state = stage(state)
    return state.context.points, state.query


def by_trace(f, state):
    *_, last = f.trace(state)
    return last.state.context.points, last.state.query


def by_stream(f, state):
    """In order of position, cut at random places. A stream takes no queries, and only some maps have one."""
    if " ~> " in str(f.type) and not str(f.type).startswith("causal"):
        return lifted(f, state)
    try:
        stream, context = f.stream(memory=state.memory), state.context
    except dia.InputError as error:
        assert "with an ode" in error.message
        return lifted(f, state)
    order, draws = np.argsort(context.positions, kind="stable"), random.Random(context.points.tobytes())
    rises = (np.flatnonzero(np.diff(context.positions[order])) + 1).tolist()
    cuts = [cut for k in range(len(rises)) if draws.random() < 3 / (len(rises) + 1) for cut in rises[k : k + 2]]
    parts = []
    for rows in np.split(order, sorted(set(cuts))):
        stream = stream.copy() if draws.random() < 0.3 else stream
        parts.append(stream.append(context.points[rows], context.weights[rows], context.positions[rows]))
    return np.concatenate(parts)[np.argsort(order)], None if state.query is None else f.lift(state).query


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


def on_card(f, state, assembles=True):
    with mock_card.mock_card(assembles):
        return lifted(f.using(device="cuda"), state)


def on_card_in_parts(f, state):
    with mock_card.in_parts():
        return on_card(f, state, assembles=False)


def on_torch_card(f, state):
    with mock_card.tensors_on_card(), mock_card.in_parts():
        return on_torch(f, state)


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
    "call": (by_call, "numpy", True),
    "native call": (by_call, "native", False),
    "list": (in_a_list, "auto", True),
    "watch": (by_watching, "auto", True),
    "skipping": (skipping_pairs, "native", True),
    "portable skipping as written": (skipping_on_portable_kernels, "native", False),
    "stream": (by_stream, "numpy", True),
    "native stream": (by_stream, "native", True),
    "stream as written": (by_stream, "auto", False),
    "torch": (on_torch, "numpy", True),
    "torch as written": (on_torch, "numpy", False),
}
if mock_card.IS_POSSIBLE:
    WAYS |= {
        "card": (on_card, "native", True),
        "card in parts": (on_card_in_parts, "native", True),
        "card as written": (on_card_in_parts, "native", False),
        "torch card": (on_torch_card, "native", True),
    }
