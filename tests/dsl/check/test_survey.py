"""All of a file's errors at once. In these programs, ⚠ marks each line that has one, once for each."""

import random
import re
from pathlib import Path
from unittest import mock

import pytest

import dia
from dia.check.recipes import Module
from dia.check.survey import ForgivingLoader, Survey
from dia.cli import main
from dia.syntax import tree
from dia.syntax.parser import parse_file, source_of
from programs import OWN_FILES, generated

BAD = "([1, 2] + [1, 2, 3])"

MARKED = {
    "one after another": f"let a = {BAD} ⚠\nlet b = 1\nmap f = centre ⚠\nassert b ⚠\nparam h ⚠",
    "uses of what failed": f"let a = {BAD} ⚠\nlet b = a + 1\nmap f = translate(b) ◇ center\nassert f == f",
    "a use with an error of its own": f"let a = {BAD} ⚠\nlet b = a + {BAD} ⚠",
    "what failed still shadows": "let center = 1 + nothing ⚠\nlet a = [center, 1]",
    "a dim that failed": "dim d = 1.5, r = 2 ⚠\nparam W : R^(d, d)\nlet a = W @ [1, 2]\nlet b = ones(r)[2] ⚠",
    "several in a statement": f"let a = concat(\n    {BAD}, ⚠\n    foo, bar, ⚠⚠\n    eye(2)[5], ⚠\n)",
    "several in a map": "map f(μ, x) =\n let a = x + μ in ⚠\n let b = sum(y for y in μ) in ⚠\n a + b",
    "a function that fails at any call": f"let f(a) = a + {BAD} ⚠\nlet g(a) = f(a)\nlet b = f(1)\nlet c = g([1])",
    "a function that fails at some": "let f(a) = a + [1, 2] ⚠\nlet b = f([1, 2, 3])\nlet c = f(ones(3))\nlet e = f(1)",
    "a map that failed, used twice": "map f(μ, x) = norm(x) ⚠\nmap g = f ◇ f\nmap h = g^2",
    "both branches": f"let f(x) = if x > 0\n then {BAD} ⚠\n else x + eye(2) @ ones(3) ⚠",
    "a function that isn't called": "let f(μ) = mean(y for y in μ)[0]\nassert 1 < 2 * f ⚠",
    "twins": "let a = 1\nlet a = [1, 2] ⚠\nlet b = a + [1, 2, 3]\ndim b = 2 ⚠",
    "an order": "let a = b ⚠\nlet b = 1\nmap f = f ◇ center ⚠\nmap g = f",
    "draws": "let a = randn(2)\nlet b = randn(2) ⚠\nlet c = foo ⚠\nlet e = randn(3) ⚠",
    "syntax and types": f"let a = (1 + ) ⚠\nparam h : R\nlet b = 2 ** 3 ⚠\nlet c = a + b\nlet e = {BAD} ⚠",
    "an open bracket": "let a = [1, 2 ⚠\nlet b = a\nlet c = foo ⚠",
    "a misspelt keyword": f"let a = {BAD} ⚠\nlett b = 1 ⚠\nc = 2\nlet e = b + c",
    "a mark before the name": "let : a = 1 ⚠\nparam ( b : R ⚠\nlet c = a + b",
    "a broken assert defines nothing": "assert center ◇ center = center ⚠\nmap f : R^2 -> R^2 = center ⚠",
    "a path outside an import": 'let a = "points.csv" ⚠\nlet b = foo ⚠',
    "a misspelt import": 'include "a.dia" ⚠\nlet b = its',
    "no keyword": "let a = 1\n  f(x) = x ⚠\nlet b = f(a)",
    "a broken declaration": "dim d = , r = 2 ⚠\nparam A, B : R^(d ⚠\nlet a = A @ B @ ones(r)",
    "a broken let in a map": "map f(μ, x) =\n    let a = x + * in ⚠\n    let b = a in\n    b\nmap g = f ◇ foo ⚠",
    "the same, not indented": "map f(μ, x) =\nlet a = x + * in ⚠\nlet b = a in\nlet c = b in c\nmap g = f ◇ foo ⚠",
    "a keyword read as a name": "let a =\nmap f = foo ⚠⚠\nmap g = f ◇ translate(a)",
    "a wrong type and a large number": "param a : Q ⚠\nlet b = 1e999 ⚠\nparam c : Z ⚠\nlet e = a + b + c + foo ⚠",
    "a missing import": f'import "missing.dia" ⚠\nparam W : R^(d, e)\nmap f = its ◇ linear(W)\nlet a = {BAD} ⚠',
    "a broken import": 'import "a.dia ⚠\nmap f = its',
}

UNUSED = {
    "let f(x) = [1, 2] + [1, 2, 3] + x": "equal shapes",
    "let f(x) = [1, 2] + x + [1, 2, 3]": "equal shapes",
    "let f(x) = x * [1, 2] + [1, 2, 3]": "equal shapes",
    "let f(x) = 2 * (x + [1, 2] + [1, 2, 3]) / ones(4)": "not R^2 and R^3",
    "let f(x) = 2 * (x + [1, 2]) / (x - ones(4))": "not R^2 and R^4",
    "let f(x) = x * (eye(2) @ [1, 2, 3])": "can't multiply",
    "let f(x) = eye(2) @ [1, 2, 3] @ x": "can't multiply",
    "param W : R^(2, 3)\nlet k(x) = W @ [1, 2] + x\nlet e(μ) = mean(k(y) for y in μ)": "can't multiply",
    "param W : R^(2, 3)\nlet f = x => W @ [1, 2] + x": "can't multiply",
    "let f(x: R^2, c) = c * (x + [1, 2, 3])": "equal shapes",
    "let f(x) = [[1, 2], x, [3]]": "shape",
    "let f(x) = dot(x, x, 2)": "takes 2 arguments",
    "let f(v) = flow(v, 0.1)": "still needs k",
    "let f(g) = layernorm(gian=g)": "no parameter gian",
    "let f(Q) = attn(Q, ones(2, 3), ones(2, 4))": "V must be in",
    "let f(x) : R^2 = [1, 2, 3]": "must be in R^2",
    f"let f(x, by = {BAD}) = x": "equal shapes",
    f"let a = let g(z) = z + {BAD} in 1": "equal shapes",
    "let f(x) = let a = [1, 2] in x + mean(i * (a + ones(3)) for i in 0..2)": "equal shapes",
    "let f(μ) = sum(y for y in μ)": "can't run over a measure",
    "let f(μ, a) = mean(a * y for y in μ softmax y)": "must be a number",
    "map f(g) = g ◇ translate([1, 2]) ◇ translate([1, 2, 3])": "don't compose",
    "map f(β)(μ, x) = mean(β * y for y in μ softmax x * y)": "must be a number",
    "map f(β)(μ, x) = norm(x)": "must return a vector",
    "map f(β)(μ, x) : R^2 -> R^2 = β * (x + [1, 2, 3])": "equal shapes",
    f"map f(β)(μ, x) = if x[0] > 0 then β * x else {BAD}": "equal shapes",
}

VALID = [
    "let f(x) = x + [1, 2]\nlet g(x) = x @ x\nlet h(f, μ, x) = f(μ, x) + tanh(μ, x)",
    "let f(a: R^m, b: R^n, c) = a + b + c",
    "let f(k) = if k == 0 then [1, 2] else [1, 2, 3]",
    "let f(k) = if k > 2 then [1, 2][2] else 0",
    f"let f(k) = if k == 0 then 1 else {BAD}",
    "let f(k: R, x) = x + (if k == 0 then eye(2) else [1, 2])[0] + [1, 2]",
    "dim d = 2\nlet f(x) = x + (if d > 2 then ones(d)[2] else 0)",
    "dim d = 2\nlet f(x) = if x > 0 and d > 2 and ones(d)[2] > 0 then 1 else 0",
    "dim d = 2\nlet third(z) = z * ones(d)[2]\nlet via(z) = third(z)\nlet a = if d > 2 then via(1) else 0",
    "dim d = 2\nlet f(x) = let third(z) = z * ones(d)[2] in if d > 2 then third(x) else 0",
    "dim d = 2\nlet pick(k, f, g) = if k > 2 then f else g\nmap main = pick(d, x => ones(d)[2] * x, id)",
    "dim d = 2\nlet f(x) = sum(x * ones(d)[2] for i in 2..d)",
    "let f(x) = x + sum((eye(2) - 1)^2) + mean(exp(eye(2)))",
    "let f(x) = concat(ones(i + 1) * x for i in 0..3) + ones(6)",
    "map f(v) = let σ = (μ, x) => norm(x) in sde(v, σ, 0.1, 2) ◇ sde(v, (μ, x) => cov(μ), 0.1, 2)",
    "map f(σ)(μ, x) = x + σ * noise(len(x))",
    "map f(A)(μ, x) = [1, 2] + x + A @ mean(y + [1, 2, 3] for y in μ)",
    "map f(v: R^2 ~> R^2, h) = causal(v ◇ v) + h",
    "let f(x) = x + randn(2)\nlet a = randn(2)",
    "let f(x) = x[:2] @ eye(2) @ [1, 2]\nlet g(x) = x * [1, 2] @ ones(2, 3) * [1, 2, 3]",
    "dim d\nparam a : R^d\nlet f(x) = x + a + [1, 2]\nlet g(x) = x + a + [1, 2, 3]",
]


def errors_in(text, path=Path("model.dia")):
    return Survey(
        Module((ForgivingLoader().file(source_of(text, str(path)), path),)), path.name == "prelude.dia"
    ).errors


@pytest.mark.parametrize("text", MARKED.values(), ids=MARKED)
def test_each_error_is_found_once_and_in_order(text):
    lines = [number for number, line in enumerate(text.split("\n"), 1) for _ in range(line.count("⚠"))]
    errors = errors_in(text.replace("⚠", ""))
    assert [error.line for error in errors] == lines, "\n".join(map(str, errors))


@pytest.mark.parametrize(("text", "message"), UNUSED.items())
def test_a_definition_that_nothing_uses_is_checked(text, message):
    (error,) = errors_in(text)
    assert message in error.message
    dia.loads(text)  # a run doesn't look


@pytest.mark.parametrize("text", VALID)
def test_what_some_call_could_use_is_not_refused(text):
    dia.loads(text)
    assert errors_in(text) == []


def test_the_examples_and_the_prelude_have_no_errors():
    for path in OWN_FILES:
        assert errors_in(path.read_text("utf-8"), path) == []


def unused(text, choose):
    """The program with copies of its definitions that nothing calls, in which some names are parameters."""
    statements = parse_file(source_of(text, ""))
    for number, statement in enumerate(each for each in statements if isinstance(each, tree.Definition)):
        binding = statement.binding
        names = sorted({each.name for each in tree.nodes(binding.body) if isinstance(each, tree.Name)})
        own = {each.name.name for parameters in binding.lists for each in parameters}
        free = [name for name in names if name not in own | {"μ", "mu"} and choose([0, 0, 0, 1])]
        rest = text[binding.name.span.end : binding.span.end]
        text += f"\n{statement.keyword} copy{number}({', '.join(['extra', *free])}){rest}"
    return text


@pytest.mark.parametrize("first", range(0, 48, 16))
def test_no_valid_definition_is_refused_for_not_being_called(first):
    for seed in range(first, first + 16):
        if not errors_in(text := generated(seed)):
            assert errors_in(unused(text, random.Random(seed).choice)) == [], seed
        else:
            with pytest.raises(dia.DiaError):
                dia.loads(text)


def test_a_text_cut_or_damaged_anywhere_has_errors_just_when_it_is_refused():
    draw = random.Random(0)
    for path in OWN_FILES[:-1:2]:
        text = re.sub("import .*", "", path.read_text("utf-8"))
        for _ in range(2):
            start = draw.randrange(text.index("\n\n"), len(text))
            damaged = text[:start] + draw.choice(["", "(", "let ", "\n"]) + text[start + draw.choice([1, 3, 9, 999]) :]
            errors = errors_in(damaged)
            try:
                dia.loads(damaged)
            except dia.DiaError:
                assert errors, damaged
            else:
                assert not any(isinstance(error, dia.ParseError) for error in errors), damaged


HEADS = "dim H = {}\nparam Q : R^(H, 2, 2)\nmap head(h) = attn(Q[h], Q[floor(h / 2)], Q[-h])\n"
RANGES = {
    "map f : R^2 ~> R^12 = concat(head(h) for h in 0..H)": None,
    "map f : R^2 ~> R^2 = sum(mean(head(h) * i for i in 0..3) for h in 0..H)": None,
    "map f : R^2 ~> R^10 = concat(head(h) for h in 0..H)": "doesn't give R^10",
    "map f = concat(head(h) for h in 0..H + 1)": "index 6 is out of range",
    "map f = concat(head(h * (5 - h)) for h in 0..H)": "index 6 is out of range",
    "map f = concat(sum(head(h + i) for i in 0..3) for h in 0..5)": "index 6 is out of range",
    "map f = concat(head(h / 5) for h in 0..H)": "whole number, not 0.2",
    "map f(μ, x) = sum(Q[2 * h] @ x for h in 0..4)": "index 6 is out of range",
    "map f : R^2 -> R^4 = concat((x => x[:1 + h % 2]) for h in 0..3)": None,
    "map f : R^2 -> R^2 = sum((if h < 9 then id else center) for h in 0..H)": None,
    "map f : R^2 -> R^2 = sum((if h != 3 then id else center) for h in 0..H)": "reads the context",
    "map f = sum((x => if h == 3 then Q[9] @ x else x) for h in 0..H)": "index 9 is out of range",
    "let a : R^3 = ones(sum(i for i in 0..3))": None,
    "let a : R^3 = ones(sum((x => [i]) for i in 0..3)([0])[0])": None,
    "map f : R^2 -> R^2 = grad(x => sum(dot(x, Q[h] @ x) for h in 0..H))": None,
    "map f = sum(id^(h - 1) for h in 0..H)": "at least 0",
}


@pytest.mark.parametrize(("text", "message"), RANGES.items())
def test_a_range_has_the_errors_of_all_its_terms(text, message):
    errors = errors_in(text := HEADS.format(6) + text)
    if message is None:
        dia.loads(text)
        assert errors == []
    else:
        with pytest.raises(dia.CheckError, match=re.escape(message)) as refused:
            dia.loads(text)
        assert [error.message for error in errors] == [refused.value.message]


def test_more_heads_take_no_more_steps():
    def steps(heads):
        text = HEADS.format(heads) + "map f = concat(head(h) for h in 0..H)"
        with mock.patch.object(Survey, "spend") as spend:
            assert errors_in(text) == []
        return spend.call_count

    assert steps(4) == steps(64)


def test_the_command_prints_an_imports_errors_first_and_judges_nothing(tmp_path, monkeypatch, capsys, snapshot):
    monkeypatch.chdir(tmp_path)
    Path("layers.dia").write_text("let good = [1, 2]\nlet bad = (1\n", encoding="utf-8")
    Path("m.dia").write_text('import "layers.dia"\nlet a = good + [1, 2, 3]\nlet b = bad\nassert 1 == 2\n')
    assert main(["check", "m.dia"]) == 1
    printed = capsys.readouterr()
    assert printed.out == ""
    snapshot(printed.err)


@pytest.mark.parametrize(
    ("text", "flag", "places"),
    [
        ("dim d = 2\nlet a = ones(d)[2]\nlet b = foo", "d=3", ["3"]),
        ("dim d = 3\nlet a = ones(d)[2]\nlet b = foo", "d=2", ["2", "3"]),
        ("param h : R =\nparam k = 1\nlet b = foo", "h=1", ["2", "3"]),
        ("dim a = 3\nparam a : R^2\nlet b = foo", "a=[1, 2]", ["2", "3"]),
        ("param h = 1\nlet a = foo\nlet b = bar", "h=2*h", ["2", "3"]),
    ],
)
def test_the_errors_are_those_of_the_values_that_are_set(text, flag, places, tmp_path, capsys):
    (tmp_path / "m.dia").write_text(text)
    assert main(["check", str(tmp_path / "m.dia"), "--set", flag]) == 1
    assert re.findall(r"m\.dia:(\d+)", capsys.readouterr().err) == places


@pytest.mark.parametrize("line", ["let a{} = foo", "let a{} = ) 1"])
def test_it_stops_at_a_hundred_errors(line):
    errors = errors_in("\n".join(map(line.format, range(2000))))
    assert [error.line for error in errors] == list(range(1, 101))
