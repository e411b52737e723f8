"""`dia show --plot`: what the boxes say, and that nothing is drawn over anything else."""

import itertools

import pytest

import dia
from dia.check.reads import Reading
from dia.cli import main
from dia.pictures.diagram import draw_diagram
from dia.pictures.wiring import Box, boxes_in, wiring_of
from places import DATA, EXAMPLES

MODEL = """
param h : R = 0.1
param k : R
memory ν : P(R^2)
let goal = push(tanh, ν)
map pull(μ, x) = mean(y for y in μ softmax dot(x, y))
"""


def wiring(text):
    return wiring_of(dia.loads(f"{MODEL}map main = {text}").main)


def outline(parts):
    return [part.label if isinstance(part, Box) else {part.extent: outline(part.parts)} for part in parts]


@pytest.mark.parametrize(
    "text, expected",
    [
        ("center ◇ translate([1, 2])", ["translate([1, 2])", "center"]),
        ("(normalize ◇ residual(pull, h))^k", [{"k times": ["residual(pull, h)", "normalize"]}]),
        ("flow(attract, h, 3)", [{"3 times": ["id + h * attract"]}]),
        ("flow(pull - id, 0.5, 1000)", [{"1,000 times": ["id + 0.5 * (pull - id)"]}]),
        ("tanh ◇ evolve(tangent(pull), 2)", [{"from time 0 to 2": ["tangent(pull)"]}, "tanh"]),
        (
            "stack(center^2 ◇ (l * pull) for l in 1..4)",
            [{"for the steps 1..4": ["(l * pull)", {"2 times": ["center"]}]}],
        ),
        ("tanh ◇ sde(pull, 1, h, 1)", ["sde(pull, 1, h, 1)", "tanh"]),
    ],
)
def test_factors_are_boxes_in_running_order_and_loops_are_frames(text, expected):
    assert outline(wiring(text).parts) == expected


def test_a_box_says_what_it_reads():
    factors = [
        "tanh",
        "pull",
        "causal(pull)",
        "cross(pull, goal)",
        "cross(pull, cloud(eye(2)))",
        "x => x[:1] + noise()",
    ]
    boxes = wiring(" ◇ ".join(f"({factor})" for factor in reversed(factors))).parts
    assert [box.reading.name for box in boxes[:4]] == ["NOTHING", "EVERYTHING", "CAUSAL", "NOTHING"]
    assert [box.measures for box in boxes] == [(), (), (), ("goal",), ("a fixed measure",), ()]
    assert [(box.is_noisy, box.space) for box in boxes[-2:]] == [(False, "R^2"), (True, "R^1")]


def test_a_long_chain_is_folded_and_keeps_its_marks():
    factors = ["tanh"] * 200 + ["causal(pull)", "cross(pull, ν)"] + ["tanh"] * 200
    boxes = wiring(" ◇ ".join(factors)).parts
    assert len(boxes) == 7 and (boxes[3].folded, boxes[3].reading, boxes[3].measures) == (396, Reading.CAUSAL, ("ν",))
    nested = list(boxes_in(wiring(" ◇ ".join(["(tanh ◇ pull ◇ tanh ◇ center)^2"] * 3)).parts))
    assert len(nested) == 7 and sum(box.folded or 1 for box in nested) == 12


@pytest.mark.parametrize(
    "path, marks",
    [
        (DATA / "0.1.0/models/t5/model.dia", {"box": 4, "frame": 1, "reading": 1, "mask": 1, "memory": 1, "noise": 0}),
        (EXAMPLES / "consensus_optimisation.dia", {"box": 1, "frame": 1, "reading": 1, "mask": 0, "noise": 1}),
    ],
)
def test_the_marks_are_drawn_and_no_text_is_cut_or_covered(path, marks):
    figure = draw_diagram(wiring_of(dia.load(path).main), "a $title$", None)
    figure.canvas.draw()
    (axes,) = figure.axes

    def extents(gid):
        return [artist.get_window_extent() for artist in axes.get_children() if artist.get_gid() == gid]

    def is_inside(inner, outer):
        return all(outer.contains(*corner) for corner in inner.corners())

    assert {gid: len(extents(gid)) for gid in marks} == marks and len(extents("wire")) == 2
    assert all(map(is_inside, extents("label"), extents("box"))) and is_inside(extents("box")[0], extents("frame")[0])
    texts = [text.get_window_extent() for text in axes.texts]
    assert all(is_inside(text, figure.bbox) for text in texts)
    assert not any(first.overlaps(second) for first, second in itertools.combinations(texts, 2))


def test_the_command_draws(tmp_path, capsys):
    line = ["show", str(EXAMPLES / "centering.dia"), "--plot"]
    assert main([*line, str(tmp_path / "d.gif")]) == 1 and not capsys.readouterr().out
    assert main([*line, str(tmp_path / "d.svg")]) == 0
    assert (tmp_path / "d.svg").read_text("utf-8").count("<!-- center -->") == 2
