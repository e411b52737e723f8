"""The VS Code extension's TextMate grammar, held to the parser. Its rules are flat, and read alike in Python's `re`."""

import json
import re
import tomllib

from dia.syntax import grammar
from dia.syntax.parser import parse_program, source_of
from places import ROOT
from programs import OWN_FILES, generated

FOLDER = ROOT / "editors/vscode"
RULES = json.loads((FOLDER / "dia.tmLanguage.json").read_text("utf-8"))["patterns"]
PATTERNS = [re.compile(rule["match"]) for rule in RULES]
KEYWORD_SCOPES = ("keyword.control", "storage.")
SCOPES = {"NAME": ("variable", "entity", "support"), "NUMBER": "constant.numeric", "STRING": "string"}
SCOPES |= dict.fromkeys(grammar.keywords().values(), KEYWORD_SCOPES)
SCOPES |= dict.fromkeys(["OPEN", "CLOSE", "OPEN_SQUARE", "CLOSE_SQUARE", "_COMMA", "_COLON"], "none")

EVERY_TOKEN = """\
import "a#b.dia"  # let "c
dim by = 2, top = 3
param weighted, dim : ℝ^(by × top) = 1. + .5e−3
memory ν : P(R^by)
map f(𝜇, x) : causal R^by → R^by = causal(g) <> h ◇ (z ↦ z) ⋄ (z => z % 2) ◊ map
let g : R −> R = if not top ≤ 1 and by ≥ 2 or top ≠ by then softmax(top) else let memory = 1 in softmax(by)
let h : R ~> R = mean(y for y in μ if y != x top 2 by y[0] weighted w(y)softmax -y @ x / 2 else top)
let k = mean(top for top in μ
    top by
    by -top
    weighted (1 + top)
    softmax sum(
        top - by for i in 0..by))
assert top < format + index - lets
"""


def scopes(text):
    """As TextMate does: in each line the match that starts first wins, and of those the first rule's."""
    found, offset = {}, 0
    for line in text.split("\n"):
        start = 0
        while matches := [
            (match.start(), k, match) for k, each in enumerate(PATTERNS) if (match := each.search(line, start))
        ]:
            _, k, match = min(matches)
            for group, part in RULES[k].get("captures", {0: RULES[k]}).items():
                found[offset + match.start(int(group)), offset + match.end(int(group))] = part["name"]
            start = match.end()
        offset += len(line) + 1
    return found


def parsed(text):
    words = []
    return words, parse_program(source_of(text, ""), words).comments


def test_its_keywords_are_the_grammars():
    rules = [rule for rule in RULES if "captures" in rule and rule["captures"]["1"]["name"].startswith(KEYWORD_SCOPES)]
    words = {word for rule in rules for word in re.search(r"\(([a-z|]+)\)", rule["match"])[1].split("|")}
    assert words == grammar.keywords().keys()


def test_each_token_has_the_scope_of_what_the_parser_takes_it_for():
    terminals = {each.name for each in grammar.parser().terminals} - {"COMMENT", "_BLANK"}
    assert {word.kind for word in parsed(EVERY_TOKEN)[0]} == terminals
    for text in EVERY_TOKEN, *[path.read_text("utf-8") for path in OWN_FILES], *map(generated, range(8)):
        found, (words, comments) = scopes(text), parsed(text)
        expected = [(word.span, SCOPES.get(word.kind, "keyword.operator")) for word in words]
        for span, scope in [*expected, *[(comment.span, "comment") for comment in comments]]:
            assert found.get((span.start, span.end), "none").startswith(scope), (span.text, span.line, text)


def test_the_manifest_names_real_files_and_dias_version():
    manifest = json.loads((FOLDER / "package.json").read_text("utf-8"))
    (language,), (colours,) = manifest["contributes"]["languages"], manifest["contributes"]["grammars"]
    assert all((FOLDER / name).is_file() for name in (manifest["main"], language["configuration"], colours["path"]))
    assert manifest["version"] == tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
