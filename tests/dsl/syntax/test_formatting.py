"""The style, and that nothing but blanks changes."""

import random

import attrs
import pytest

from dia.syntax import grammar
from dia.syntax.formatting import WIDTH, formatted
from dia.syntax.limits import MAX_SOURCE_BYTES
from dia.syntax.parser import parse_program, source_of
from dia_runtime.errors import ParseError, Span
from places import ROOT
from programs import OWN_FILES, generated

STYLE = {
    "operators": ("let a=-1+2 *-b ^ - 2/ ( c%3 )", "let a = -1 + 2 * -b^-2 / (c % 3)"),
    "a map": (
        "map  f (h:R=1) ( μ,x ):causal R ^ d~>R^( d+1 )=mean (y for(y,t)in μ if not t>1 softmax-h else-x)",
        "map f(h: R = 1)(μ, x) : causal R^d ~> R^(d + 1) = mean(y for (y, t) in μ if not t > 1 softmax -h else -x)",
    ),
    "arguments and slices": ("let a = f(A [ : , 1 : n+1 : 2 ], by = - 1,)", "let a = f(A[:, 1:n + 1:2], by=-1,)"),
    "a type inside an array": ("let a = [let b:R=1 in b]", "let a = [let b : R = 1 in b]"),
    "ranges": (
        "let a = [i for i in 0 .. 3] + [i for i in 1. .. .5]",
        "let a = [i for i in 0..3] + [i for i in 1. .. .5]",
    ),
    "spellings stay": ("map f:ℝ^2→ℝ^2=g<>h◇((𝜇,x)↦x−1.0e0)", "map f : ℝ^2 → ℝ^2 = g <> h ◇ ((𝜇, x) ↦ x − 1.0e0)"),
    "keywords as names": ("let a = map (top -1) + softmax (by)", "let a = map(top - 1) + softmax(by)"),
    "a statement on each line": (
        '  import"a.dia" dim d,r=2 param a,b:R',
        'import "a.dia"\ndim d, r = 2\nparam a, b : R',
    ),
    "comments and blank lines": (
        "\n\n  #a  \n\n\n\tlet a = 1 # b\n   \n # c\nlet b = [ # d\n1,\n\n # e\n]\n# f\n\n",
        "#a\n\n\nlet a = 1  # b\n\n# c\nlet b = [  # d\n    1,\n\n    # e\n]\n# f",
    ),
    "a # in a path": ('import  "a#b.dia"#c', 'import "a#b.dia"  #c'),
    "an operator starts its line": ("map f = a ◇\nb\n        ◇ c", "map f = a\n    ◇ b\n    ◇ c"),
    "=, a comma and in end theirs": (
        "let f(x)\n= let a = [1\n, 2]\nin a",
        "let f(x) =\n    let a = [1,\n        2] in\n    a",
    ),
    "other breaks close": ("let\nf\n(x) = x\n^\n2", "let f(x) = x^2"),
    "branches": (
        "let f(x) =\nif x > 0 then\n1\nelse if x < 0 then\n-1\nelse\n0",
        "let f(x) =\n    if x > 0 then\n        1\n    else if x < 0 then\n        -1\n    else\n        0",
    ),
    "a long line breaks at its loosest place": (
        f"map f(μ, x) = mean({'y + ' * 15}y for y in μ softmax {'x[0] * ' * 8}1)",
        f"map f(μ, x) =\n    mean({'y + ' * 15}y for y in μ\n        softmax {'x[0] * ' * 8}1)",
    ),
}
GAPS = [" ", " ", " ", " ", "  ", "\t", "\n", "\n      ", "\n\n", " # a, (b\n", "\n# let c\n", "\u00a0"]


def bare(node):
    """A tree without its spans."""
    if isinstance(node, tuple):
        return tuple(map(bare, node))
    if not attrs.has(type(node)):
        return node
    return type(node), *[bare(part) for part in attrs.astuple(node, recurse=False) if not isinstance(part, Span)]


def tokens(text):
    return [match[0].rstrip() for match in grammar.scanner().finditer(text) if match.lastgroup != "_BLANK"]


def scattered(text, seed):
    choose = random.Random(seed).choice
    return "".join(token + ("\n" if token[0] == "#" else choose(GAPS)) for token in tokens(text))


def assert_kept(text):
    result = formatted(text)
    before, after = (parse_program(source_of(each, "")) for each in (text, result))
    assert bare(after.statements) == bare(before.statements)
    assert tokens(result) == tokens(text)  # each comment is one, so it is also between the same words
    assert formatted(result) == result


@pytest.mark.parametrize(("text", "expected"), STYLE.values(), ids=STYLE)
def test_the_style(text, expected):
    assert formatted(text) == expected + "\n"
    assert_kept(text)


@pytest.mark.parametrize("path", OWN_FILES, ids=lambda path: path.name)
def test_the_examples_and_the_prelude_are_formatted(path):
    text = path.read_text("utf-8")
    assert formatted(text) == text
    assert_kept(scattered(text, 0))


def test_the_models_of_an_earlier_release_keep_their_trees():
    paths = sorted((ROOT / "tests/data").rglob("*.dia"))
    assert paths
    for path in paths:
        assert_kept(path.read_text("utf-8"))


@pytest.mark.parametrize("first", range(0, 96, 24))
def test_generated_programs_keep_their_trees_and_comments(first):
    for seed in range(first, first + 24):
        assert_kept(generated(seed))
        assert_kept(scattered(generated(seed), seed))


@pytest.mark.parametrize("bom", ["", "\ufeff"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_the_bom_and_the_line_ends_stay(bom, end):
    assert formatted(f"{bom}#é{end}{end}let a=1") == f"{bom}#é{end}{end}let a = 1{end}"


def test_mixed_line_ends_become_the_commonest():
    assert formatted("# a\n# b\r\n# c\r\n") == "# a\r\n# b\r\n# c\r\n"


def test_a_text_without_statements():
    assert [formatted(text) for text in ("", " \n\n", " # a")] == ["", "", "# a\n"]


def test_a_large_array_fills_its_lines():
    text = f"let a = {list(range(3000))}"
    assert all(WIDTH - 10 < len(line) <= WIDTH for line in formatted(text).splitlines()[1:-1])
    assert_kept(text)


def test_a_text_that_would_grow_past_the_limit_is_refused():
    with pytest.raises(ParseError, match="larger than 4 MB"):
        formatted("let a=1#".ljust(MAX_SOURCE_BYTES, "."))
