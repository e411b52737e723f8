import ast
import math
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import attrs
import lark
import pytest
from pygments.lexers import get_lexer_by_name, get_lexer_for_filename
from pygments.token import Comment, Keyword, Name, Number, Operator

import dia
from dia.syntax import grammar, reading, tree
from dia.syntax.limits import MAX_SOURCE_BYTES
from dia.syntax.parser import (
    is_unfinished,
    parse_entry,
    parse_expression,
    parse_file,
    parse_program,
    read_source,
    source_of,
)
from dia.syntax.words import RESERVED
from dia_runtime.errors import InputError, ParseError, Span
from places import ROOT

GRAMMAR = (ROOT / "grammar/dia.lark").read_text(encoding="utf-8")
PROGRAM = """\
import "layers.dia"
dim d, r = 2  # sizes
param Q, K : R^(r, 2 * d)
param β = 4
memory source : P(R^d) = sphere(8, d, seed=1)
map pull(h: R = .5)(μ, x, s) = mean(y for (y, t) in μ if t <= s and not t < 0 weighted 2 softmax -β else 0)
map main : causal R^d ~> R^d = (normalize ◇ stack(pull(l) for l in 0..3))^200
let f : R^2 -> R^2 = x => let a = [x[1], -x[0]] in if a[0] != 1 or 1 > 2 then a[::2] else Q[:, 1:2] @ a
assert ((μ, x) => x % 2) == id / [i for i in 1..2.]
"""


def file(text):
    return parse_file(source_of(text, "model.dia"))


def expression(text):
    return parse_expression(source_of(text, "model.dia"))


def shape(node):
    """A tree without its spans, as text."""
    match node:
        case tree.Name():
            return node.name
        case tree.Number():
            return f"{node.value:g}"
        case tree.Argument(name=None):
            return shape(node.value)
        case tuple():
            return f"[{' '.join(map(shape, node))}]"
        case None:
            return "_"
        case str() | bool():
            return str(node)
    fields = [value for value in attrs.astuple(node, recurse=False) if not isinstance(value, Span)]
    return f"{type(node).__name__}({' '.join(map(shape, fields))})"


def test_the_grammar_has_no_conflicts():
    assert lark.Lark(GRAMMAR, parser="lalr", start=["file", "expression"], strict=True).parse(PROGRAM, start="file")


def test_no_state_takes_both_a_name_and_a_keyword_that_could_be_one():
    states = grammar.parser().parse_interactive(start="file").parser_state.parse_conf.states
    soft = {kind for word, kind in grammar.keywords().items() if word not in RESERVED} - {"CAUSAL"}
    assert len(soft) == 10
    assert not [row for row in states.values() if "NAME" in row and soft & row.keys()]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a + b ◇ c * d", "Operation([+] [a Operation([◇] [b Operation([*] [c d])])])"),
        ("a < t <= s", "Operation([< <=] [a t s])"),
        ("2^-x^2", "Operation([^] [2 Unary(- Operation([^] [x 2]))])"),
        (
            "[-1, −2, -3^2, -4 * a]",
            "Array([Unary(- 1) Unary(- 2) Unary(- Operation([^] [3 2])) Operation([*] [Unary(- 4) a])])",
        ),
        ("x<-1", "Operation([<] [x Unary(- 1)])"),
        ("f(a, k=1,)()", "Call(Call(f [a Argument(k 1)]) [])"),
        ("f(k == 1)", "Call(f [Operation([==] [k 1])])"),
        (
            "A[i, :, 1:, :2, ::3, 4:5:6]",
            "Index(A [i Slice(_ _ _) Slice(1 _ _) Slice(_ 2 _) Slice(_ _ 3) Slice(4 5 6)])",
        ),
        ("[[1,], [2],]", "Array([Array([1]) Array([2])])"),
        ("[2., .5, 1e-3, 1E+2, 1.e1, 1e−2]", "Array([2 0.5 0.001 100 10 0.01])"),
        ("[i for i in 0..L]", "Comprehension(_ i OverRange(i 0 L) _)"),
        ("ode(t for t in 1..2.)", "Comprehension(ode t OverRange(t 1 2) _)"),
        ("ode(t for t in .5..1.5)", "Comprehension(ode t OverRange(t 0.5 1.5) _)"),
        (
            "max(y for y in μ softmax softmax(y))",
            "Comprehension(max y OverMeasure([Binder(y _ μ)] _ _ _ _ Call(softmax [y]) _) _)",
        ),
        (
            "mean(y for (y, t) in μ if c weighted w else e)",
            "Comprehension(mean y OverMeasure([Binder(y t μ)] c _ _ w _ e) _)",
        ),
        (
            "quantile(top for y in μ for z in by top top by by else e, q)",
            "Comprehension(quantile top OverMeasure([Binder(y _ μ) Binder(z _ by)] _ top by _ _ e) q)",
        ),
        ("x => y => x", "Lambda([x] Lambda([y] x))"),
        ("(m, x, s) => (s)", "Lambda([m x s] Parenthesised(s))"),
        ("let a = 1 in if a then b else c + 1", "Let(Binding(a [] _ 1) If(a b Operation([+] [c 1])))"),
        ("map(memory, dim, R, P, causal, letx, inner)", "Call(map [memory dim R P causal letx inner])"),
    ],
)
def test_expressions(text, expected):
    assert shape(expression(text)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("  # nothing", ""),
        ('import "a #1.dia" assert a', "Import(a #1.dia) Assert(a)"),
        ("dim d, r = 2", "Dim([[d _] [r 2]])"),
        ("param Q, K : R^(r, d + 1)", "Param([Q K] Space([r Operation([+] [d 1])]) _)"),
        ("param map param dim : R = map", "Param([map] _ _) Param([dim] Space([]) map)"),
        ("memory memory : P(R^2)", "Memory(memory MeasureType(Space([2])) _)"),
        ("map f : causal R^d ~> R^e = g", "Definition(map Binding(f [] MapType(True Space([d]) ~> Space([e])) g))"),
        ("let f(a: R = 1,)(b) = a", "Definition(let Binding(f [[Parameter(a Space([]) 1)] [Parameter(b _ _)]] _ a))"),
    ],
)
def test_statements(text, expected):
    assert shape(file(text)) == f"[{expected}]"


def test_precedence_is_pythons():
    def value(node):
        match node:
            case tree.Number():
                return repr(node.value)
            case tree.Unary():
                return f"({node.operator} {value(node.operand)})"
        rest = zip(node.operators, node.operands[1:], strict=True)
        return f"({value(node.operands[0])} {' '.join(f'{sign} {value(operand)}' for sign, operand in rest)})"

    def python(text):
        return ast.dump(ast.parse(text.replace("^", "**")))

    rng = random.Random(0)
    signs = ["+", "-", "*", "/", "%", "@", "^", "<", ">=", "==", "and", "or", "* -", "^ -", "and not"]
    for _ in range(200):
        text = "- 1.0 " + " ".join(f"{rng.choice(signs)} {i}.0" for i in range(6))
        assert python(value(expression(text))) == python(text)


def test_spans():
    statements = file(PROGRAM)
    assert [statement.span.text for statement in statements] == PROGRAM.replace("  # sizes", "").splitlines()
    call = expression(" f(x[1:], - a^2) ")
    index, negated = (argument.value for argument in call.arguments)
    assert [node.span.text for node in (call, index, *index.indices, negated)] == [
        "f(x[1:], - a^2)",
        "x[1:]",
        "1:",
        "- a^2",
    ]


@pytest.mark.parametrize(
    "changes",
    [
        {"\n": "\r\n", "import": "\ufeffimport"},
        {"\n": "\r"},
        {"\n": "\u2028"},
        *({" ": space} for space in "\t\xa0\u2009\u202f\u3000\u200b\f"),
        *({"◇": diamond} for diamond in ["<>", "⋄", "◊"]),
        {"->": "→", "=>": "↦", "<=": "≤", "!=": "≠", "-": "−", "(r, 2": "(r×2"},
        {"μ": "µ", "R": "ℝ", "x": "𝑥", "softma𝑥": "𝑠𝑜𝑓𝑡𝑚𝑎𝑥", "β": "𝛽", "let": "𝐥𝐞𝐭", "P(": "ℙ("},
    ],
)
def test_text_as_it_is_saved_or_pasted(changes, tmp_path):
    text = PROGRAM
    for old, new in changes.items():
        text = text.replace(old, new)
    path = tmp_path / "model.dia"
    path.write_bytes(text.encode())
    statements = parse_file(read_source(path))
    assert shape(statements) == shape(file(PROGRAM))
    assert [statement.span.line for statement in statements] == list(range(1, 10))


def test_names_with_accents_and_ligatures():
    assert shape(expression("ﬂow(x\u0302, e\u0301)")) == "Call(flow [x\u0302 \xe9])"


def test_entries():
    for text in ["let a = 1 in a", "map ◇ f", "map", "dim - 1", "1"]:
        assert not isinstance(parse_entry(source_of(text, "")), tuple)
    for text, count in [("let a = 1", 1), ("map f = g dim d", 2), ("assert (a)", 1), ("", 0)]:
        assert len(parse_entry(source_of(text, ""))) == count


def test_an_entry_is_blamed_where_its_best_reading_stops():
    for text, column in [("let a = 1 in a b", 16), ("map f = 1 1", 11), ("1 + * 2", 5)]:
        with pytest.raises(ParseError) as caught:
            parse_entry(source_of(text, ""))
        assert caught.value.column == column


def test_unfinished_input():
    for text in ["f(1,", "[[1],\n[2]", "let a =", "let a = 1 in", "map f", "1 + # more", "if a then b", "x =>"]:
        assert is_unfinished(text)
    for text in ["", "# (", "let a = 1", "f(1]", "f(1))", "f(1 ∘", "dim d", 'import "a', "(1e999 +"]:
        assert not is_unfinished(text)


MISTAKES = {
    "ring": "map main = center ∘ center",
    "ring without spaces": "map main = f∘g",
    "stars": "map main(μ, x) = x ** 2",
    "superscript": "let a = x² + 1",
    "subscript": "let x₁ = 1",
    "prime": "let x' = 1",
    "single equals": "assert f ◇ g = g",
    "double equals": "let a == 1",
    "no times": "let a = 2x",
    "exponent": "let a = 1e + 2",
    "underscore": "let a = 1_000",
    "overflow": "let a = 1e999",
    "lambda": "let f = lambda x: x",
    "thin arrow": "let f = x -> x",
    "bracketed parameter": "let f = (x) => x",
    "def": "def f(x): return x",
    "reserved definition": "let in = 1",
    "reserved argument": "let a = f(in, 2)",
    "smart quotes": "import “layers.dia”",
    "no quotes": "import layers",
    "open quote": 'import "layers.dia',
    "semicolon": "let a = 1; let b = 2",
    "ampersands": "assert a && b",
    "bars": "let a = |x|",
    "dash": "let a = 1 – 2",
    "three dots": "let a = ode(v for t in 0...5)",
    "transpose": "let a = Q.T @ K",
    "slashes": "let a = 1 // one",
    "control character": "let a = 1\x1b[31m",
    "wrong bracket": "let a = 1\nmap main = translate([1, 2)",
    "open at the end": "let a = f(g(1),\n  2\n\n",
    "open before a statement": "let a = [1, 2\nmap f = id",
    "extra bracket": "let a = f(1))",
    "no comma": "let a = [1 2]",
    "no operand": "let a = 1 +",
    "unfinished before map": "let a = 1 +\nmap f = id",
    "no keyword": "let a = 1\nb = 2",
    "no first keyword": "b = 2",
    "no else": "let a = if b then 1\nlet c = 2",
    "python conditional": "let a = 1 if b else 2",
    "inner if": "let a = 1 + if b then 1 else 2",
    "clause order": "let a = mean(y for y in μ softmax s weighted w)",
    "two loops": "let a = sum(i for i in 0..2 for j in 0..2)",
    "a for after a clause": "let a = mean(y for y in μ if c for z in μ)",
    "top without by": "let a = mean(y for y in μ top 3 softmax s)",
    "no parameters": "let f() = 1",
    "unknown type": "param a : Real",
    "no type": "param a : 3",
    "negative size": "param a : R^-1",
    "no arrow": "map f : causal R^2 = g",
}


@pytest.mark.parametrize("name", MISTAKES)
def test_mistakes(name, snapshot):
    with pytest.raises(ParseError) as caught:
        file(MISTAKES[name])
    snapshot(caught.value)


def test_mutated_programs_are_taken_exactly_when_lark_takes_them():
    peer = lark.Lark(GRAMMAR, parser="lalr", lexer="basic", start="file")
    lines = [[str(token) for token in peer.lex(line)] for line in PROGRAM.splitlines()]
    # Lark's plain lexer reserves every keyword, and the grammar alone takes any name as a type.
    soft = grammar.keywords().keys() - RESERVED
    pool = [token for line in lines for token in line if token not in soft]
    rng, taken = random.Random(0), 0
    for _ in range(600):
        tokens = rng.choice(lines[:3] + lines[-2:]).copy()
        at = rng.randrange(1, len(tokens))
        tokens[at : at + rng.randrange(3)] = rng.choices(pool, k=rng.randrange(2))
        text = " ".join(tokens)
        try:
            file(text)
        except ParseError as error:
            if "in this type" not in error.message:
                with pytest.raises(lark.UnexpectedInput):
                    peer.parse(text)
        else:
            taken += bool(peer.parse(text))
    assert taken > 50


def test_damaged_text_gives_a_tree_or_a_parse_error():
    rng = random.Random(1)
    for _ in range(400):
        line = rng.choice(PROGRAM.splitlines())
        at = rng.randrange(len(line))
        text = line[:at] + rng.choice([*'()[]",.\0²\u0302\udcff∘\n', ""]) + rng.choice(["", line[at:]])
        try:
            assert shape(parse_entry(source_of(text, "")))
        except ParseError as error:
            assert str(error).startswith("error: ") and error.line >= 1


def test_files_that_cannot_be_read(tmp_path):
    with pytest.raises(InputError, match="missing.dia: no such file"):
        read_source(tmp_path / "missing.dia")
    with pytest.raises(InputError, match="is a directory"):
        read_source(tmp_path)
    with pytest.raises(InputError, match="null"):
        read_source(Path("a\0"))
    path = tmp_path / "model.dia"
    for encoding, line in [("latin-1", 2), ("utf-16", 1)]:
        path.write_text("dim d\nparam µ", encoding=encoding)
        with pytest.raises(ParseError, match="not UTF-8") as caught:
            read_source(path)
        assert caught.value.line == line


def test_the_limits_on_size(tmp_path, monkeypatch):
    path = tmp_path / "model.dia"
    path.write_bytes(b"#" * MAX_SOURCE_BYTES)
    assert parse_file(read_source(path)) == ()
    path.write_bytes(b"#" * (MAX_SOURCE_BYTES + 1))
    with pytest.raises(InputError, match="larger than 4 MB"):
        read_source(path)
    with pytest.raises(ParseError, match="larger than 4 MB"):
        source_of("μ" * (MAX_SOURCE_BYTES // 2 + 1), "text")
    with pytest.raises(ParseError, match="longer than 1000 characters"):
        expression("a" + "\u0301\u0316" * 500)
    monkeypatch.setattr(reading, "MAX_TOKENS", 5)
    assert shape(expression("[1, 2]")) == "Array([1 2])"
    with pytest.raises(ParseError, match="over 5 names"):
        expression("[1, 2,]")


@pytest.mark.parametrize(
    ("before", "after"), [("(", ")"), ("[", "]"), ("f(", ")"), ("x[", "]"), ("1 + 2 * -sin(", ")")]
)
def test_the_limit_on_brackets(before, after):
    def nested(levels):
        return "let a = " + before * levels + "x" + after * levels

    assert file(nested(200))[0].span.text == nested(200)
    for levels in (201, 100_000):
        with pytest.raises(ParseError, match="brackets are nested more than 200 deep") as caught:
            file(nested(levels))
        assert caught.value.column == len("let a = " + before * 201)


@pytest.mark.parametrize(
    ("before", "after"),
    [("-", ""), ("x^", ""), ("", "()"), ("", "[0]"), ("x => ", ""), ("if a then b else ", ""), ("let a = 1 in ", "")],
)
def test_the_limit_on_depth(before, after):
    def nested(levels):
        return before * levels + "x" + after * levels

    assert expression(nested(800)).span.text == file("let a = " + nested(800))[0].binding.body.span.text == nested(800)
    for levels in (801, 5000):
        with pytest.raises(ParseError, match="nested more than 800 levels deep"):
            file("let a = " + nested(levels))


def test_an_expression_at_both_limits_is_checked_run_and_typeset():
    body, expected = "1 + 0.5 * -sin(" * 200 + "x" + ")" * 200, 2.0
    for _ in range(200):
        expected = 1 - 0.5 * math.sin(expected)
    main = dia.loads(f"map main(μ, x) = {body}").main
    assert main.push([[2.0]]).points[0, 0] == pytest.approx(expected)
    assert main._repr_latex_().count("sin") == 200


def test_comments_are_kept_with_their_spans():
    text = '# title\nimport "a #1.dia"  # one # two\nlet a = [1,  #μ\n  2]\n#'
    program = parse_program(source_of(text.replace("\n", "\r\n"), "model.dia"))
    assert [(comment.span.text, comment.span.line, comment.span.column) for comment in program.comments] == [
        ("# title", 1, 1),
        ("# one # two", 2, 20),
        ("#μ", 3, 14),
        ("#", 5, 1),
    ]
    assert shape(program.statements) == "[Import(a #1.dia) Definition(let Binding(a [] _ Array([1 2])))]"


@pytest.mark.parametrize("word", ["let", "in", "for", "if", "then", "else", "and", "or", "not"])
def test_reserved_words_are_no_names(word):
    for text in [f"let {word} = 1", f"param {word}", f"let f({word}) = 1", f"let a = f({word})"]:
        with pytest.raises(ParseError):
            file(text)


def test_long_input_stays_flat():
    assert len(expression(" ◇ ".join(["f"] * 5000)).operands) == 5000
    assert len(file("\n".join(f"let a{i} = {i}" for i in range(2000)))) == 2000
    assert [entry.value for entry in expression(str(list(range(3000)))).entries] == list(range(3000))


def test_threads():
    def parsed(i):
        source = source_of(PROGRAM + f"let last = {i}", str(i))
        body = parse_file(source)[-1].binding.body
        return body.value, body.span.source.name

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(parsed, range(32))) == [(i, str(i)) for i in range(32)]


def test_highlighting():
    lexer = get_lexer_by_name("dia")
    assert type(get_lexer_for_filename("model.dia")) is type(lexer)

    def kinds(text, word):
        return [kind for kind, value in lexer.get_tokens(text) if value == word]

    for text in (PROGRAM, 'let ∘ ² "open\n'):
        assert "".join(value for _, value in lexer.get_tokens(text)) == text
    assert kinds("map f = map ◇ map(g)", "map") == [Keyword.Declaration, Name, Name]
    assert kinds("mean(softmax(y) for y in softmax(z) softmax s)", "softmax") == [Name, Name, Keyword]
    assert kinds("map f : causal R ~> R = causal(g)", "causal") == [Keyword, Name]
    assert kinds("let inner = 1 # in", "inner") == [Name.Function]
    assert kinds("1 # in", "# in") == [Comment.Single]
    assert list(lexer.get_tokens("0..L"))[:3] == [(Number, "0"), (Operator, ".."), (Name, "L")]
