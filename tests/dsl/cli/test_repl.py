"""The REPL's answers, piped in as scripts."""

import io
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import dia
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
    printed = pipe("param a = 1\nlet b = 10 * a\n:set a = 2\nb\nparam a = 3\nb\na")
    assert [line for line in printed.splitlines() if line[0].isdigit()] == ["20 : R", "20 : R", "3 : R"]
    assert "b still uses the earlier a" in printed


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
        ("dim d = 2, e = d + 1\nparam p, q = e\ndim d = 9\n:set q = 0.5\nparam e = 0\nlet r = p + q + d + e", 12.5),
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
    assert printed.partition("top\n")[2].split()[:6] == ["0", "4", "1", "3", "2", "2.5"]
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
