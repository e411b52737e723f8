"""The REPL's answers, piped in as scripts."""

import io
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import dia
from dia.check.statements import Elaborator
from dia.cli import main
from dia.cli.shell import Shell
from dia.interactive.script import entries_in


@pytest.fixture
def pipe(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(script, *arguments, status=0):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(script.encode())))
        found, (out, err) = main(arguments), capsys.readouterr()
        assert found == status, err
        assert "dia itself failed" not in err
        return out + err

    return run


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")


def test_values_and_definitions_are_answered_with_their_types(pipe):
    script = "\ufeff1 + 1\r\nlet a = [1, 2]\r\nmap f = translate(a)\r\nf([0, 1])\n:type f ◇ center\nlet g(u: R) = u"
    assert pipe(script).splitlines() == [
        "2 : R",
        "a : R^2",
        "f : R^2 -> R^2",
        "[1, 3] : R^2",
        "f ◇ center : R^2 ~> R^2",
        "g(u: R)",
    ]


@pytest.mark.parametrize(
    "entries",
    [
        ["let a = 1", "a", "-a"],
        ["let a = 1\n  - 2", "a"],
        ["# about f\nmap f = id\n\n# why\n◇ center", ":type f"],
        ["let a = [1,\n2]", "let b = 1 in\nb"],
        ["map f(μ, x)\n: R^2 ~> R^2\n= x", ":quit"],
        ["  let a = 1", "  a"],
        ["let a = (", ":help"],
    ],
)
def test_a_script_is_cut_into_entries(entries):
    assert [text for _, text in entries_in("\n".join(entries).split("\n"))] == entries


def test_a_script_goes_on_after_an_error_and_exits_1(pipe):
    printed = pipe("let a = 1\n\nlet a = b\na + 1\n:quit\n7", "repl", status=1)
    assert "<stdin>:3:9" in printed
    assert "2 : R" in printed
    assert "7" not in printed


def test_an_assert_is_judged_once(pipe):
    printed = pipe("assert 1 == 2\nassert 2 == 2\nlet a = 1", status=1)
    assert (printed.count("1 == 2"), printed.count("2 == 2")) == (1, 1)
    pipe("assert center ◇ center == center")


def test_redefinition_leaves_earlier_uses_and_set_changes_them(pipe):
    printed = pipe("param a = 1\nlet b = 10 * a\n:set a = 2\nb\nlet a = 3\nb\na")
    assert [line for line in printed.splitlines() if line[0].isdigit()] == ["20 : R", "20 : R", "3 : R"]
    assert "b still uses the earlier a" in printed


def answers(printed):
    return [line.partition(" : ")[0] for line in printed.splitlines() if line[0] in "[0123456789"]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("param b = 1\nf([1])\n:set b = 2\nf([1])\nparam b = 9\nf([1])", ["[1]", "[2]", "[9]"]),
        ("param c, b = 2  let e = b + c\nf([e])", ["[8]"]),
        ("param b = 2 * b\nf([1])\nb", ["[18]", "18"]),
        ("param k = 4\nparam b = 1 / k\nf([1])\nmap f = x => b * x\n:set k = 2\nf([1])", ["[0.25]", "[0.5]"]),
        ("dim d = 2\nlet v = ones(d)\ndim d = 3\nv", ["[1, 1, 1]"]),
        ("memory m : P(R^1) = cloud([1])\nlet c = mean(m)\nmemory m : P(R^1) = cloud([5, 7])\nc", ["[6]"]),
        (":load m.dia\nparam k = 5\na", ["50"]),
    ],
)
def test_declaring_a_param_again_sets_it(pipe, script, expected):
    write("m.dia", "param k = 2\nlet a = 10 * k")
    printed = pipe(f"param b = 9\nmap f = x => b * x\n{script}\n:save s.dia")
    assert answers(printed) == expected
    assert "note" not in printed


def test_a_draw_may_be_entered_again_but_not_meet_another(pipe):
    pipe("let c = gaussian(3, 1)\nlet m = mean(c)\n" * 2 + "m")
    assert "two draws" in pipe("let c = randn(1)\nlet m = c\nlet c = randn(1)\nm - c", status=1)
    start = "param Q = randn(1)\nlet v = 3 * Q\nparam Q = randn(1)\nparam Q = 2 * randn(1)\n"
    assert answers(pipe(f"{start}v / Q\nQ / randn(1, seed=0)")) == ["[3]", "[2]"]
    assert "two draws" in pipe(f"{start}let K = randn(1)", status=1)


def test_a_size_reads_the_latest_value(pipe):
    printed = pipe("param n = 2\n:set n = 3\nlet v = ones(n)\n:set n = 1\nlet w = v + [5]\nw\n:set n = 2", status=1)
    assert ("v : R^3" in printed, "w : R^1" in printed, answers(printed)[0]) == (True, True, "[6]")


def test_what_used_a_param_of_another_shape_is_refused_until_it_is_entered_again(pipe):
    printed = pipe("param b = 9\nlet c = 2 * b\nparam b = [1, 2]\nc\nb\nlet c = 2 * b\nc", status=1)
    assert "c uses an earlier b" in printed
    assert answers(printed) == ["[1, 2]", "[2, 4]"]


def test_a_param_of_two_loaded_files_is_not_set(pipe):
    write("a.dia", "param b = 9  let f = b")
    write("b.dia", "param b = 5  let g = b")
    assert "declared twice" in pipe(":load a.dia\n:load b.dia\n:set b = 1", status=1)
    assert answers(pipe(":load a.dia\n:load a.dia\n:set b = 1\nf")) == ["1"]


def test_another_context_is_the_context_everywhere(pipe):
    write("t.csv", "x\n100\n102\n")
    start = "let context = cloud([0, 2])\nlet middle = mean(context)[0]\n"
    assert answers(pipe(f"{start}:load context t.csv\nmiddle\n:set context = [4, 8]\nmiddle\n:save s.dia")) == [
        "101",
        "6",
    ]
    assert dia.load("s.dia")["middle"] == 6
    assert pipe(f"{start}:plot id, [10, 20], m=middle").split()[-6:-2] == ["0", "15", "1", "15"]


def test_an_entry_that_gives_a_dim_its_value_gives_it_to_earlier_ones(pipe):
    assert answers(pipe("dim d\nlet v = ones(d)\nlet w : R^d = [3, 4]\nv\nassert d == 2")) == ["[1, 1]"]


@pytest.mark.parametrize(
    "entry",
    [
        "let a{i} = a{j} + 1",
        "param a{i} = {i}\nlet b{i} = a{i}\nb{i}\nassert b{i} == {i}\n:type b{i}",
        "param h = {i}\nlet b{i} = h\n:set h = b{i} + 1\nb{i}",
        "map f{i} = translate([{i}, a0])\nlet a0 = {i}",
    ],
)
def test_a_script_costs_in_proportion_to_its_lines(pipe, monkeypatch, entry):
    statement, counted = Elaborator._statement, []
    monkeypatch.setattr(Elaborator, "_statement", lambda *arguments: counted.append(1) or statement(*arguments))

    def cost(count):
        counted.clear()
        pipe("dim d\nlet a0 = 0\n" + "\n".join(entry.format(i=i + 1, j=i) for i in range(count)))
        return len(counted)

    assert cost(40) < 4.3 * cost(10)


def test_a_long_entry_is_not_parsed_again_for_each_line(monkeypatch):
    parsed = []
    monkeypatch.setattr("dia.syntax.parser.is_unfinished", lambda text: parsed.append(text) or text[-1] != "]")
    lines = ["let A = [", *["[1, 2],"] * 500, "[3, 4]]", "A"]
    assert [text.count("\n") for _, text in entries_in(lines)] == [501, 0]
    assert len(parsed) < 30


def test_a_loaded_file_means_what_it_does_alone(pipe):
    write("my models/lib.dia", "param k = 2")
    write("my models/m.dia", 'import "lib.dia"\nlet a = k * relu(-1) + k\nassert a == 0')
    assert pipe("let relu(z) = z\n:load my models/m.dia\na").endswith("2 : R\n")
    assert pipe("a", "repl", "my models/m.dia", "--set", "k=5") == "5 : R\n"


def test_data_is_a_measure_or_a_declared_value(pipe):
    write("t.csv", "x,y\n1,2\n3,6\n")
    assert pipe(":load ν t.csv\nmean(ν)") == "ν : P(R^2)\n[2, 4] : R^2\n"
    assert pipe("param A : R^(2, 2)\nlet v = A @ [1, 1]\n:load A t.csv\nv").endswith("[3, 9] : R^2\n")


def test_reload_reads_the_files_again_and_redoes_the_rest(pipe, capsys):
    shell = Shell()
    write("m.dia", "param k = 0\nlet a = 1 + k")
    write("t.csv", "x\n10\n")
    for entry in ":load m.dia", ":load ν t.csv", ":set k = 100", "let b = a + mean(ν)[0]":
        assert shell.answer(entry)
    write("m.dia", "param k = 0\nlet a = 2 + k")
    write("t.csv", "x\n20\n")
    assert shell.answer(":reload")
    assert shell.session.model["b"] == 122
    write("m.dia", "let a = ")
    assert not shell.answer(":reload")
    assert shell.session.model["b"] == 122


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("let a = 1\nlet b = a\nlet a = a + 10\nlet a_1 = 5\nlet a = 2 * a\nlet r = a + b + a_1", 28),
        ("let a = 1\nlet f(u) = a + (let a = 5 in a) + sum(a for a in 0..3) + a * u\nlet a = 0\nlet r = f(7)", 16),
        ("dim d = 2, e = d + 1\nparam p, q = e\ndim d = 9\n:set q = 0.5\nparam e = 0\nlet r = p + q + d + e", 19.5),
        (":load m.dia\n:set k = 3\n:load m.dia\nlet r = a", 2 + 1 + 2),
        (":load m.dia\n:set k = 3\nlet b = a\n:load m.dia\nlet r = a + b", 5 + 6),
        ("let relu(z) = 7\nlet len = 8\nlet mean = 0\ndim n = 4\n:load m.dia\nlet r = a + relu(0) + len", 20),
        ('import "m.dia"\nlet k = a\nlet r = k', 5),
        (":load ν t.csv\nlet a = mean(ν)[0]\n:load ν t.csv\nlet r = a + mean(t for (y, t) in ν)", 0.1 * 0.75 + 4.25),
        ("dim d\nparam v : R^d\n:set v = [1, 2, 3]\nlet r = d + sum(v)", 9),
        ("memory m : P(R^1)\n:load m t.csv\nlet r = mean(m)[0]", 0.075),
    ],
)
def test_a_saved_session_is_a_file_that_means_the_same(pipe, script, expected):
    write("lib.dia", "let size(v: R^n) = n")
    write("m.dia", 'import "lib.dia"\nparam k = 2\nlet a = k + relu(mean(i for i in 0..3)) + size([0, 0]) * len([0])')
    write("t.csv", "x,weight,position\n0,1,2\n0.1,3,5\n")
    Path("elsewhere").mkdir()
    assert pipe(f"{script}\nr\n:save elsewhere/s.dia").count(f"\n{expected:g} : R\n") == 1
    assert dia.load("elsewhere/s.dia")["r"] == pytest.approx(expected, rel=1e-15)


def test_save_keeps_comments_and_replaces_only_when_told(pipe):
    write("s.dia", "# mine")
    assert "exists already" in pipe("let a = 1\n:save s.dia", status=1)
    assert Path("s.dia").read_text() == "# mine"
    pipe("let a = 0\n# The unit.\nlet a = 1\n:save s.dia !\n:save s.dia")
    assert Path("s.dia").read_text() == "# The unit.\nlet a = 1\n"


def test_a_second_save_keeps_edits(pipe):
    shell = Shell()
    assert shell.answer("let a = 1") and shell.answer(":save s.dia")
    write("s.dia", "let a = 1  # mine")
    assert not shell.answer(":save s.dia")
    assert Path("s.dia").read_text() == "let a = 1  # mine"
    assert shell.answer(":save s.dia !") and shell.answer(":save s.dia")


def test_asserts_are_saved_with_the_meaning_that_they_had(pipe):
    write("m.dia", "dim d = 2\n# Why.\nassert ones(d) == [1, 1]\nassert d > 1")
    pipe(":load m.dia\nlet a = 1\nassert a == 1\nassert a > 0\nlet a = 2\nassert a > 0\n:save s.dia")
    assert "# Why.\nassert ones(d)" in Path("s.dia").read_text()
    verdicts = [(verdict.text, verdict.holds) for verdict in dia.load("s.dia").check()]
    assert verdicts == [("ones(d) == [1, 1]", True), ("d > 1", True), ("a_1 == 1", True), ("a > 0", True)]
    assert "saved as a comment" in pipe(":load m.dia\n:set d = 3\n:save t.dia")
    assert [verdict.text for verdict in dia.load("t.dia").check()] == ["d > 1"]


def test_large_data_is_saved_as_a_declaration(pipe):
    np.save("big.npy", np.ones((60_000, 2)))
    assert "--set context=FILE" in pipe(":load context big.npy\nmap main = center\n:save s.dia")
    assert "60,000 points" in pipe("", "run", "s.dia", "--set", "context=big.npy")


def test_help_gives_the_signature_the_comment_and_the_source(pipe):
    printed = pipe("# Moves by a.\nmap move(a: R^2)(μ, x) =\n  x + a\n:help move")
    assert printed.endswith("move(a: R^2)\nMoves by a.\n\nmap move(a: R^2)(μ, x) =\n  x + a\n")
    assert "mean(V @ y for y in μ softmax" in pipe(":help attn")
    assert ":reload" in pipe(":help")


def test_plot_draws_a_run_or_a_measure(pipe):
    write("plot-1.png", "mine")
    printed = pipe(
        "let context = cloud([[0, 0], [2, 4]])\n:plot context\n"
        ':plot flow(attract, 0.5, 2), context, [1, 1], top=max(y[1] for y in μ) "my run.gif"'
    )
    assert printed.partition("top\n")[2].split()[:9] == ["0", "-", "4", "1", "0.5", "3", "2", "1", "2.5"]
    assert (Path("plot-1.png").read_text(), Image.open("plot-2.png").format) == ("mine", "PNG")
    with Image.open("my run.gif") as image:
        assert image.n_frames == 3


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (":lod m.dia", "did you mean :load"),
        (":load", "write :load FILE"),
        (":load t.csv", "data needs a name"),
        (":load missing.dia", "no such file"),
        (":set a", "NAME = VALUE"),
        (":save s.txt", ".dia"),
        (":help centre", "did you mean center"),
        (":plot center", "no context"),
        (":plot", "no map main"),
        (":show", "no map main"),
        ("quit", ":quit"),
    ],
)
def test_a_wrong_command_says_what_to_write(pipe, entry, cause):
    assert cause in pipe(entry, status=1)
