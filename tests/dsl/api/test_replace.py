"""`replace` gives what a hook on the same model in NumPy does."""

import pickle
import re

import numpy as np
import pytest
from small_transformer import MODEL, OTHER, POINTS, assert_close, forward

import dia

MASK = np.array([[1, 0], [0.5, 1], [0, 2]])
MASKED = MODEL.replace("head(l, h)", "mask[l, h] * head(l, h)", mask=MASK)
UNREAD = "a record is read at a position that it lacks"
(RECORD,) = MODEL.main.watch(OTHER, "head(1, 0)")["head(1, 0)"]
ROWS = np.arange(5)[:, None]


def patch(l, h, output):
    return np.where((l, h) == (1, 0) and np.isin(ROWS, [1, 3]), forward(OTHER)[1][1, 0][2], output)


@pytest.mark.parametrize(
    ("pattern", "expression", "options", "hook"),
    [
        ("head(1, 0)", "0", {}, lambda l, h, z: z * ((l, h) != (1, 0))),
        ("head(1, j)", "(j + 2) * head(1, j)", {}, lambda l, h, z: z * (h + 2 if l == 1 else 1)),
        ("head", "-head", {}, lambda l, h, z: -z),
        ("head(l, 1)", "head(l, 1) + v", {"v": [1, 2], "at": 2}, lambda l, h, z: z + h * (ROWS == 2) * [1, 2]),
        ("head(k, 0)", "v", {"k": 2, "v": [1, 2]}, lambda l, h, z: 0 * z + [1, 2] if (l, h) == (2, 0) else z),
        ("head(l, h)", "f ◇ head(l, h)", {"f": dia.expr("sin")}, lambda l, h, z: np.sin(z)),
        ("head(1, 0)", "z", {"z": RECORD, "at": [1, 3]}, patch),
        ("head(1, 0)", "z", {"z": RECORD}, lambda l, h, z: forward(OTHER)[1][1, 0][2] if (l, h) == (1, 0) else z),
    ],
)
def test_a_replacement_equals_a_hook(pattern, expression, options, hook):
    assert_close(MODEL.replace(pattern, expression, **options).main.push(POINTS).points, forward(POINTS, hook)[0])


def test_a_patch_holds_in_every_way_of_running():
    f, expected = MODEL.replace("head(1, 0)", "z", z=RECORD, at=[1, 3]).main, forward(POINTS, patch)[0]
    stream = f.stream()
    assert_close([stream.append(point) for point in POINTS], expected)
    assert_close(f.using(backend="native").push(POINTS).points, expected)
    assert_close(list(f.trace(POINTS))[-1].state.context.points, expected)
    assert_close(f(POINTS, POINTS[3], positions=3), expected[3])
    assert_close(f.push([dia.Measure(POINTS[:4]), dia.Measure(POINTS)])[0].points, expected[:4])
    assert_close(pickle.loads(pickle.dumps(f)).push(POINTS).points, expected)
    (record,) = f.watch(POINTS, "head(1, 0)")["head(1, 0)"]
    assert_close(record.output, forward(POINTS, patch)[1][1, 0][2])
    assert_close(MODEL.main.push(POINTS).points, forward(POINTS)[0])


def test_a_function_can_be_replaced():
    assert_close(MODEL.replace("activation", "sin").main.push(POINTS).points, forward(POINTS, activation=np.sin)[0])
    doubled = MODEL.replace("activation(u)", "activation(2 * u)").main
    assert_close(doubled.push(POINTS).points, forward(POINTS, activation=lambda z: np.tanh(2 * z))[0])


def test_replacements_add_up_and_bind_changes_their_values():
    model = MASKED.replace("head(2, h)", "head(2, h) + 1").bind(mask=1 - MASK)
    expected, _ = forward(POINTS, lambda l, h, z: (1 - MASK[l, h]) * z + (l == 2))
    assert_close(model.main.push(POINTS).points, expected)
    (own,) = MODEL.main.watch(POINTS, "head(1, 0)")["head(1, 0)"]
    assert_close(MODEL.replace("head(1, 0)", "z", z=RECORD).bind(z=own).main.push(POINTS).points, forward(POINTS)[0])


def test_the_values_train():
    torch = pytest.importorskip("torch")
    module = MASKED.main.to_torch(["mask"])
    module(torch.tensor(POINTS)).sum().backward()

    def total(mask):
        return forward(POINTS, lambda l, h, z: mask[l, h] * z)[0].sum()

    slopes = [(total(MASK + step) - total(MASK - step)) / 2e-6 for step in 1e-6 * np.eye(6).reshape(6, 3, 2)]
    np.testing.assert_allclose(module.mask.grad.ravel(), slopes, atol=1e-6)
    with pytest.raises(dia.InputError, match="that the run lacks: 5"):
        MODEL.replace("head(1, 0)", "0", at=5).main.to_torch()(torch.tensor(POINTS))


def test_a_scaled_head_is_computed_once_and_keeps_its_shares():
    (record,) = MODEL.replace("head(1, 0)", "2 * head(1, 0)").main.watch(POINTS, "head(1, 0)")["head(1, 0)"]
    _, shares, output = forward(POINTS)[1][1, 0]
    assert_close(record.shares, shares)
    assert_close(record.output, 2 * output)


def test_asserts_sweeps_and_formulas_see_the_replacement():
    model = dia.loads("map v = x => x\nassert v == 2 * id\nmap main = id + v").replace("v", "a * v", a=2)
    assert [model.bind(a=a).check()[0].holds for a in (2, 3)] == [True, False]
    assert dia.equal(model.main, model.eval("3 * id")).holds
    result = dia.sweep(model, {"a": [0, 4]}, {"m": "mean(μ)[0]"}, context=[1, 3])
    assert result["m"][:, -1].tolist() == [2, 10]
    assert r"v &\leftarrow a" in model.main._repr_latex_()


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: MODEL.replace("head(3, 0)", "0"), "the pattern head(3, 0) matches nothing"),
        (lambda: MODEL.replace("head(0, 2)", "0"), "the pattern head(0, 2) matches nothing"),
        (lambda: MODEL.replace("head(k, 0)", "0", k=1).bind(k=7), "matches nothing"),
        (lambda: MODEL.replace("haed", "0"), "did you mean head"),
        (lambda: MODEL.replace("W", "0"), "model.bind(W=…) changes it"),
        (lambda: MODEL.replace("head", "W", W=1), "the model has its own W"),
        (lambda: MODEL.replace("head", "0", v=1), "v is given, but"),
        (lambda: MODEL.replace("head(1, 0)", "[1, 2, 3]"), "needs the original's shape"),
        (lambda: MODEL.replace("head(1, 0)", "z", z=RECORD, at=[5]), "that the record z lacks: 5"),
        (lambda: MODEL.replace("head(1, 0)", "0", at=[5]).main.push(POINTS), "that the run lacks: 5"),
        (lambda: MODEL.replace("head(1, 0)", "z", z=RECORD).main.push(np.ones((6, 4))), "the record z lacks: 5"),
        (lambda: dia.expr("z", z=RECORD).push(np.ones((6, 4), np.float32)), f"token 5 has no finite value: {UNREAD}"),
        (lambda: dia.expr("(μ, x) => z(μ, x, 7)", z=RECORD).push(POINTS), UNREAD),
        (lambda: MODEL.replace("head(l, 0)", "if l > 1 then z else 0", z=RECORD).main.push(np.ones((6, 4))), UNREAD),
        (lambda: MODEL.replace("head(1, 0)", "0", at=[True, False]), "not truth values"),
    ],
)
def test_refusals(attempt, words):
    with pytest.raises(dia.DiaError, match=re.escape(words)):
        attempt()
