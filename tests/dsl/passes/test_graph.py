"""The graph is well formed after each pass, and what can be shared is."""

import json
from collections import Counter

import pytest

import dia
from dia.check import elaborate
from dia.passes import sequence
from dia.passes.sequence import lowered, passes_for, pipelines
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.block import block_of, is_pairwise
from dia_runtime.ir.node import CONTEXT, Kind, Reduction, make
from dia_runtime.ir.verifier import MalformedGraph, verify
from dia_runtime.ir.walk import ordered
from places import CONFORMANCE

CASES = [case for name in ("values", "flows") for case in json.loads((CONFORMANCE / f"{name}.json").read_text("utf-8"))]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_each_pass_keeps_the_graph_well_formed(case):
    widths = {name: len(memory["points"][0]) for name, memory in case.get("memory", {}).items()}
    term = dia.loads(case["source"], **case.get("bind", {})).main._term
    stages = elaborate.concrete(term, len(case["context"]["points"][0]), widths).stages
    for _, pipeline in pipelines(stages, passes_for(simplify=True), {}):
        for before, stage in zip((None, *pipeline.stages), pipeline.stages, strict=False):
            verify(stage.result)
            assert stage.result.kind is Kind.TABLE
            assert stage.result.free <= {CONTEXT, stage.incoming}
            assert all(type(size) is int and size > 0 for node in ordered([stage.result]) for size in node.shape)
            assert stage.incoming is build.incoming((before.result if before else stages[0].incoming).shape[0])


ROW, OTHER = build.token(CONTEXT), build.token(CONTEXT, 1)
X, Y = build.at(build.incoming(2), ROW), build.at(build.incoming(3), OTHER)


@pytest.mark.parametrize(
    ("node", "flaw"),
    [
        (make(ops.ADD, (X, Y), (2,)), "entrywise on the shapes"),
        (make(ops.SUM, (X,), (2,)), "wrong shape"),
        (make(ops.EXP, (X, X), (2,)), "2 operands"),
        (make(ops.EXP, (build.incoming(2),), (2,)), "no array"),
        (make(ops.TABLE, (OTHER, Y), (3,), kind=Kind.TABLE), "least free level"),
        (build.integral(Reduction.MEAN, OTHER, Y, score=X), "clause that is no number"),
        (build.integral(Reduction.MEAN, OTHER, Y, condition=build.apply(ops.SUM, X)), "no truth value"),
    ],
)
def test_the_verifier_names_a_flaw(node, flaw):
    with pytest.raises(MalformedGraph, match=flaw):
        verify(node)


def test_every_test_has_each_pass_verified(monkeypatch):
    wrong = sequence.Pass("wrong", lambda node, notes: build.table(ROW, build.apply(ops.CONCAT, X, X)))
    monkeypatch.setattr(sequence, "LOWERING", (wrong,))
    with pytest.raises(MalformedGraph, match="has become"):
        dia.expr("tanh").push([[1, 2]])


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
