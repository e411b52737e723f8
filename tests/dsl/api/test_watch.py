"""`watch` records the applications of named definitions."""

import pickle
import re

import numpy as np
import pytest
from small_transformer import MODEL, OTHER, POINTS, assert_close, forward

import dia

RESULT, HEADS = forward(POINTS)


def labels(records):
    return [record.label for record in records]


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_record_has_the_input_the_shares_and_the_output(backend):
    records = MODEL.main.using(backend=backend).watch(POINTS, "head", "main")
    assert labels(records["head"]) == [f"head({l}, {h})" for l, h in HEADS]
    for record, expected in zip(records["head"], HEADS.values(), strict=True):
        assert record.positions.tolist() == [0, 1, 2, 3, 4]
        for ours, theirs in zip((record.input, record.shares, record.output), expected, strict=True):
            assert_close(ours, theirs)
    (whole,) = records["main"]
    assert_close(whole.input, POINTS)
    assert_close(whole.output, RESULT)


def test_patterns():
    expected = {
        "head(1, 0)": ["head(1, 0)"],
        "head(2, j)": ["head(2, 0)", "head(2, 1)"],
        "head(h=1, l=_)": ["head(0, 1)", "head(1, 1)", "head(2, 1)"],
        "head(i, i)": ["head(0, 0)", "head(1, 1)"],
        "head(3 - 1, 0)": ["head(2, 0)"],
        "block(l)": ["block(0)", "block(1)", "block(2)"],
        "feedforward(1)": ["feedforward(1)"],
        "activation": ["activation(z)"] * 3,
        "finish": ["finish"],
    }
    assert {text: labels(records) for text, records in MODEL.main.watch(POINTS, *expected).items()} == expected


@pytest.mark.parametrize(
    ("main", "inputs"),
    [
        ("f ◇ f", [0, 1]),
        ("f^3", [0, 1, 2]),
        ("f ◇ (f^2 ◇ (x => 10 * x))^2", [0, 1, 20, 21, 22]),
        ("f + f ◇ (x => x + 5)", [0, 5]),
        ("id + attn([[1]], [[1]], [[1]]) ◇ f^2", [0, 1]),
        ("center ◇ f + 0", [0]),
        ("stack((if l == 1 then f else x => x + 10) for l in 0..3)", [10]),
        ("(μ, x) => f(μ, 2 * x + 3)", [3]),
        ("(μ, x) => x + mean(push(f, μ))", [0]),
        ("f ◇ id^0 ◇ f^0", [0]),
    ],
)
def test_each_application_is_recorded_once_in_running_order(main, inputs):
    records = dia.loads(f"map f = x => x + 1\nmap main = {main}").main.watch([0.0, 7.0], "f")["f"]
    assert [record.input[0, 0] for record in records] == inputs
    for record in records:
        assert_close(record.output, record.input + 1)


def test_shares_have_the_weights_and_the_masks():
    model = dia.loads("map near(μ, x, s) = mean(y for (y, t) in μ if abs(t - s) == 1 weighted y[0] else 0)")
    (record,) = model["near"].watch(dia.Measure([1, 2, 3, 4], [1, 1, 2, 1], [0, 1, 2, 9]), "near")["near"]
    assert_close(record.shares, [[0, 1, 0, 0], [1 / 7, 0, 6 / 7, 0], [0, 1, 0, 0], [0, 0, 0, 0]])
    assert record.positions.tolist() == [0, 1, 2, 9]


def test_a_memory_has_its_own_records_and_shares():
    model = dia.loads("memory ν : P(R^1)\nmap f = x => 2 * x\nmap look = cross(attn([[1]], [[1]], [[1]]), push(f, ν))")
    records = model["look"].watch([0.0, 1.0], "f", "look", memory={"ν": np.log([1, 2, 3]) / 2})
    assert_close(records["f"][0].output[:, 0], np.log([1, 2, 3]))
    assert_close(records["look"][0].shares, np.array([[2, 2, 2], [1, 2, 3]]) / 6)


def test_a_list_equals_the_loop():
    contexts = [dia.Measure(POINTS), dia.Measure(OTHER[:2]), dia.Measure(OTHER[:4])]
    for context, records in zip(contexts, MODEL.main.watch(contexts, "head(2, 1)"), strict=True):
        (record,), (input, shares, output) = records["head(2, 1)"], forward(context.points)[1][2, 1]
        assert_close(record.input, input)
        assert_close(record.shares, shares)
        assert_close(record.output, output)


def test_a_record_is_a_map_of_positions_and_pickles():
    (record,) = pickle.loads(pickle.dumps(MODEL.main.watch(POINTS, "head(1, 1)")))["head(1, 1)"]
    assert_close(record.shares, HEADS[1, 1][1])
    f = dia.expr("z", z=record)
    assert_close(f(OTHER, OTHER[:2], positions=[4, 1]), HEADS[1, 1][2][[4, 1]])
    with pytest.raises(dia.RunError, match="query 0"):
        f(OTHER, OTHER[0], positions=[5])


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: MODEL.main.watch(POINTS), "watch needs a pattern"),
        (lambda: MODEL.main.watch(POINTS, "head(3, 0)"), "the pattern head(3, 0) matches nothing"),
        (lambda: MODEL.main.watch(POINTS, "haed"), "did you mean head"),
        (lambda: MODEL.main.watch(POINTS, "head(1)"), "head still needs h"),
        (lambda: MODEL.main.watch(POINTS, "head + 1"), "a pattern is a name, or a call of one"),
        (lambda: MODEL["finish"].watch(POINTS, "head"), "this map never applies head"),
        (lambda: MODEL.main.watch(POINTS, "attention")["attention"][0].shares, "several pairwise means"),
        (lambda: MODEL.main.watch(POINTS, "finish")["finish"][0].shares, "finish has no shares"),
        (lambda: MODEL.eval("evolve(attention(0), 1)").watch(POINTS, "head"), "inside an ode"),
    ],
)
def test_refusals(attempt, words):
    with pytest.raises(dia.InputError, match=re.escape(words)):
        attempt()


def test_frames_say_which_layer_they_are():
    frames = list(MODEL.eval("finish^2 ◇ stack(block(l) for l in 1..3)").trace(POINTS))
    assert [(frame.label, frame.layer) for frame in frames] == [
        ("start", None),
        ("block(1)", 1),
        ("block(2)", 2),
        ("finish^2", 0),
        ("finish^2", 1),
    ]
