"""Cuts a failing case down while it still fails in the same way."""

import contextlib
import time

import attrs
import numpy as np

from dia.syntax import tree
from fuzz.judge import Disagreement, with_first
from fuzz.oracle.evaluator import parsed


def reduced(case, failure, seconds, judged_by):
    """A smaller case and its failure, within `seconds` of processor time. `judged_by` makes the trial of a case."""
    deadline, skipped = time.process_time() + seconds, 0
    while time.process_time() < deadline:
        candidates = list(_smaller(case))
        for number in range(len(candidates)):
            candidate = candidates[(skipped + number) % len(candidates)]
            if (again := _failure(judged_by, candidate, failure.way)) and again.kind == failure.kind:
                case, failure, skipped = candidate, again, skipped + number
                break
            if time.process_time() > deadline:
                break
        else:
            break
    return case, failure


def _failure(judged_by, case, way):
    with contextlib.suppress(Exception):  # most cuts are ill-typed, which the oracle doesn't survive
        try:
            judged_by(case).run(way)
        except Disagreement as failure:
            return failure
    return None


def _smaller(case):
    count = len(case.context.points)
    if len(case.queries):
        yield attrs.evolve(case, queries=case.queries[:0], query_positions=case.query_positions[:0])
    yield from (with_first(case, fewer) for fewer in sorted({1, 2, 3, count // 2}) if 0 < fewer < count)
    for part in "weights", "positions":
        if getattr(case.context, part) is not None:
            yield attrs.evolve(case, context=attrs.evolve(case.context, **{part: None}))
    statements = parsed(case.text)
    for statement in statements[:-1]:
        text = _replaced(case.text, statement.span, "").replace("\n\n", "\n").strip()
        values = {name: value for name, value in case.values.items() if f"param {name} " in text}
        memories = {name: value for name, value in case.memories.items() if f"memory {name} " in text}
        yield attrs.evolve(case, text=text, values=values, memories=memories)
    for node in expressions(statements):
        inner = [f"({part.span.text})" for part in expressions(node)][:12]
        inner = [text[1:-1] if text[1:-1].isalnum() or text[1] == "(" else text for text in inner]
        for text in dict.fromkeys(["id", "1", *inner]):
            if len(text) < len(node.span.text):
                yield attrs.evolve(case, text=_replaced(case.text, node.span, text))


def _replaced(text, span, new):
    return text[: span.start] + new + text[span.end :]


def expressions(node):
    """Those under a node, the outermost first."""
    queue = [node]
    for parent in queue:
        for child in parent if isinstance(parent, tuple) else attrs.astuple(parent, recurse=False):
            if isinstance(child, tuple) or type(child).__module__ == tree.__name__:
                queue.append(child)
                if isinstance(child, tree.Expression):
                    yield child


def described(case):
    with np.printoptions(threshold=24, linewidth=120, floatmode="unique"):
        parts = [f"{name} = {value!r}" for name, value in (case.values | case.memories).items()]
        parts.append(repr(case.context))
        parts += [f"queries {case.queries!r} at {case.query_positions}"] * bool(len(case.queries))
    return "\n".join([case.text, *parts])
