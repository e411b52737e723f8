"""The graph is well formed after each pass, and what can be shared is."""

import json
from collections import Counter

import pytest

import dia
from dia.check import elaborate
from dia.passes.lower import lowered
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.block import block_of, is_pairwise
from dia_runtime.ir.node import CONTEXT, Kind, Loop, bound, carrier_of, level
from dia_runtime.ir.walk import ordered
from places import CONFORMANCE

FOLDER = CONFORMANCE
CASES = [case for name in ("values", "flows") for case in json.loads((FOLDER / f"{name}.json").read_text("utf-8"))]


def verify(stage):
    assert stage.result.kind is Kind.TABLE
    assert stage.result.free <= {CONTEXT, stage.incoming}
    for node in ordered([stage.result]):
        assert all(type(size) is int and size > 0 for size in node.shape), node
        primitive = node.op if node.op in ops.PRIMITIVES else None
        if primitive and primitive.shape:
            assert node.shape == primitive.shape([argument.shape for argument in node.args], node.attribute), node
        if primitive and primitive.entrywise:
            assert {argument.shape for argument in node.args} <= {(), node.shape}, node
        if node.op is ops.AT:
            assert carrier_of(node.args[0]) is carrier_of(node.args[1])
        if node.op in (ops.LOOP, ops.ODE):
            loop = Loop.of(node)
            for parts in zip(loop.states, loop.initial, loop.updates, strict=True):
                assert len({(part.shape, part.kind) for part in parts}) == 1
        for variable in bound(node):
            family = (ops.TOKEN,) if variable.op is ops.TOKEN else (ops.STEP, ops.STATE)
            assert level(variable) == max([level(free) + 1 for free in node.free if free.op in family], default=0)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_each_pass_keeps_the_graph_well_formed(case):
    widths = {name: len(memory["points"][0]) for name, memory in case.get("memory", {}).items()}
    term = dia.loads(case["source"], **case.get("bind", {})).main._term
    stages = elaborate.concrete(term, len(case["context"]["points"][0]), widths).stages
    for pipeline in stages, lowered(stages, False).stages, lowered(stages, True).stages:
        for before, stage in zip((None, *pipeline), pipeline, strict=False):
            verify(stage)
            assert stage.incoming is build.incoming((before.result if before else stages[0].incoming).shape[0])


def pairwise(text):
    source = f"param Q, K, V : R^(3, 3) = randn(3, 3, seed=0)\nmap a = attn(Q, K, V)\nmap main = {text}"
    stages = lowered(elaborate.concrete(dia.loads(source).main._term, 3, {}).stages, False).stages
    return [node for node in ordered(stage.result for stage in stages) if is_pairwise(node)]


def test_runge_kutta_evaluates_its_velocity_four_times():
    assert len(pairwise("rk4(a, 0.1, 5)")) == 4


def test_projections_are_not_computed_for_each_pair():
    (integral,) = pairwise("a")
    assert Counter(node.op.name for node in block_of(integral).inner) == {"at": 2, "matmul": 1, "multiply": 1}


def test_integrals_with_the_same_clauses_share_a_pass():
    assert len(pairwise("(μ, x) => mean(tanh(x - y) for y in μ) / mean(norm(x - y) for y in μ)")) == 1
