"""The one style of dia source. Only the blanks between tokens change, so the meaning can't."""

from __future__ import annotations

import re
from collections import Counter
from itertools import pairwise

import attrs

from dia.syntax import grammar, tree
from dia.syntax.parser import parse_program, source_of
from dia.syntax.reading import ENDS_A_VALUE, Word
from dia_runtime.errors import Source

WIDTH = 120
_INDENT = 4
_SHORTEST = 30  # a long line isn't broken so early that less than this is left of it, except after `=`

_OPENING, _CLOSING = {"OPEN", "OPEN_SQUARE"}, {"CLOSE", "CLOSE_SQUARE"}
_TIGHT = {"CARET", "_DOTS", "slice", "named"}

# A line breaks before the first kind and after the second. A long one breaks at the least number.
_STARTS_A_LINE = {"FOR": 1, "clause": 1, "_TOP": 1, "_WEIGHTED": 1, "_SOFTMAX": 1, "_ELSE": 2, "_THEN": 3}
_STARTS_A_LINE |= {"OR": 5, "AND": 6, "COMPARISON": 7, "PLUS": 8, "MINUS": 8, "DIAMOND": 9, "TIMES": 10}
_ENDS_A_LINE = {"_COMMA": 0, "_EQUALS": 0, "let in": 1, "let =": 4, "_MAPS_TO": 4}


@attrs.define
class _Token:
    """`role` is the terminal or, where that has several uses, the use. The rest is about what comes before it."""

    text: str
    role: str
    depth: int = 0  # of brackets
    anchor: int | None = None  # the token from whose line this one's is indented; none if it starts a statement
    is_spaced: bool = False
    breaks: bool = False
    remark: str = ""  # the comment at the end of the line before
    above: list[str] = attrs.Factory(list)  # whole lines, each a comment or blank


def formatted(text: str, name: str = "<text>") -> str:
    """The text in the style, with its own BOM and line ends. Raises a `ParseError` if it isn't dia."""
    source, words = source_of(text, name), list[Word]()
    program = parse_program(source, words)
    tokens = _tokens(words, program)
    _read_gaps(source, words, tokens)
    ends = Counter(re.findall("\r\n?|\n", text)).most_common(1)
    end = ends[0][0] if ends else "\n"
    result = "\ufeff" * text.startswith("\ufeff") + "".join(line + end for line in _lines(tokens))
    source_of(result, f"formatted, {name}")  # it may have grown past the limit
    return result


def _tokens(words: list[Word], program: tree.Program) -> list[_Token]:
    """One for each word, and an empty one at the end, to have the last comments."""
    tokens = [_Token(word.span.text, word.kind) for word in words]
    first = {word.span.start: k for k, word in enumerate(words)}
    last = {word.span.end: k for k, word in enumerate(words)}
    blocks = {first[each.span.start]: last[each.span.end] for each in program.statements}  # what is indented
    for before, token in pairwise(tokens):
        if before.role in ENDS_A_VALUE:
            token.role = {"IF": "clause"}.get(token.role, token.role)
        elif token.role == "MINUS":
            token.role = "sign"
        token.role = {"_COLON": "slice"}.get(token.role, token.role)
    for node in tree.nodes(program.statements):
        match node:
            case tree.Argument(name=tree.Name() as name):
                tokens[last[name.span.end] + 1].role = "named"
            case tree.Let():
                blocks[first[node.span.start]] = last[node.binding.span.end]
                tokens[first[node.binding.body.span.start] - 1].role = "let ="
                tokens[first[node.body.span.start] - 1].role = "let in"
            case tree.Lambda():
                blocks[first[node.body.span.start] - 1] = last[node.span.end]
            case tree.If():
                for branch in node.then, node.otherwise:
                    if branch is node.then or not isinstance(branch, tree.If):  # `else if` goes no deeper
                        blocks[first[branch.span.start] - 1] = last[branch.span.end]
            case tree.Binding() | tree.Param() | tree.Memory() | tree.Parameter() if node.type:
                tokens[first[node.type.span.start] - 1].role = "own type" if type(node) is tree.Parameter else "type"
    _nest(tokens, blocks)
    for before, token in pairwise(tokens):
        token.is_spaced = _is_spaced(before, token)
    return [*tokens, _Token("", "")]


def _nest(tokens: list[_Token], blocks: dict[int, int]) -> None:
    """`blocks` has the last token of each part that is indented, by the token that starts it. Brackets are such too."""
    around, depth = list[int](), 0
    for k, token in enumerate(tokens):
        while around and blocks.get(around[-1], k) < k:
            around.pop()
        token.anchor, token.depth = around[-1] if around else None, depth
        if token.role in _CLOSING:
            around.pop()
        elif token.role in _OPENING or k in blocks:
            around.append(k)
        depth += (token.role in _OPENING) - (token.role in _CLOSING)


def _is_spaced(before: _Token, token: _Token) -> bool:
    if token.role in (*_CLOSING, "_COMMA", "own type") or before.role in (*_OPENING, "sign"):
        return False
    if token.role in _OPENING and before.role in ENDS_A_VALUE:
        return False
    if "_DOTS" in (before.role, token.role):  # `1. .. .5` can't be closed up
        match = grammar.scanner().match(before.text + token.text)
        return match is None or match[0] != before.text
    return before.role == "_COMMA" or _TIGHT.isdisjoint((before.role, token.role))


def _read_gaps(source: Source, words: list[Word], tokens: list[_Token]) -> None:
    """Notes the comments, the blank lines and the writer's own breaks, each on the right side of its operator."""
    ends = [0, *[word.span.end for word in words]]
    starts = [*[word.span.start for word in words], len(source.text)]
    for k, token in enumerate(tokens):
        gap = "\n" * (k == 0) + source.text[ends[k] : starts[k]] + "\n" * (k == len(words))
        token.breaks |= token.anchor is None
        if "\n" not in gap:
            continue
        token.remark, *token.above, _ = ["".join(line.partition("#")[1:]).rstrip() for line in gap.split("\n")]
        if token.breaks or token.remark or token.above or _may_break(tokens[k - 1], token):
            token.breaks = True
        elif tokens[k - 1].role in _STARTS_A_LINE:
            tokens[k - 1].breaks = True
        elif token.role in _ENDS_A_LINE:
            tokens[k + 1].breaks = True


def _may_break(before: _Token, token: _Token) -> bool:
    may_start, may_end = (*_STARTS_A_LINE, *_CLOSING, "type"), (*_ENDS_A_LINE, *_OPENING, "_THEN", "_ELSE")
    return token.role in may_start or before.role in may_end


def _lines(tokens: list[_Token]) -> list[str]:
    lines, indents, start = list[str](), list[int](), 0
    while start < len(tokens):
        token = tokens[start]
        inner = 0 if token.anchor is None else indents[token.anchor] + _INDENT
        indent = inner - _INDENT * (token.role in _CLOSING)
        if token.remark:
            lines[-1] += f"  {token.remark}"
        lines += [comment and " " * inner + comment for comment in token.above]
        stop = _end_of_line(tokens, start, indent)
        rest = "".join(" " * each.is_spaced + each.text for each in tokens[start + 1 : stop])
        lines.append(" " * indent + token.text + rest)
        indents += [indent] * (stop - start)
        start = stop
    text = "\n".join(lines).strip("\n")
    return text.split("\n") if text else []


def _end_of_line(tokens: list[_Token], start: int, indent: int) -> int:
    """The token that starts the next line. A line that is too long ends at its loosest operator."""
    width, places = indent + len(tokens[start].text), list[tuple[int, int, int]]()
    for k in range(start + 1, len(tokens)):
        before, token = tokens[k - 1], tokens[k]
        if token.breaks:
            return k
        rank = _ENDS_A_LINE.get(before.role, _STARTS_A_LINE.get(token.role))
        is_defining = before.role == "_EQUALS" and not token.depth
        if rank is not None and token.role not in _CLOSING and (is_defining or width - indent >= _SHORTEST):
            places.append((token.depth, rank, -k))
        width += token.is_spaced + len(token.text)
        if width > WIDTH and places:
            return -min(places)[2]
    return len(tokens)
