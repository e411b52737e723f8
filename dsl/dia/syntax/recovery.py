"""Reads on past a syntax error, from the next line that starts a statement."""

from __future__ import annotations

import re
from collections.abc import Iterator

from dia.syntax import grammar, tree
from dia.syntax.builder import plain
from dia.syntax.limits import MAX_ERRORS
from dia.syntax.mistakes import explain
from dia.syntax.reading import ENDS_A_VALUE, PastLimit, Stuck, Word, read
from dia.syntax.words import RESERVED, STATEMENTS
from dia_runtime.errors import DiaError, ParseError, Source, Span

_KEYWORDS = {word.upper() for word in STATEMENTS}
_STATEMENT_LINE = re.compile(rf"^([^\S\n]*)({'|'.join(STATEMENTS)})\b(?![^\S\n]*[=,)\]])", re.MULTILINE)
_WITHOUT_KEYWORD = re.compile(r"\w+(\([^()\n]*\))* *(:|= )")


def recovered(source: Source) -> tuple[tree.Statement, ...]:
    """The statements, with a `Broken` one for each stretch that doesn't parse."""
    statements, start, size = list[tree.Statement](), 0, len(source.text)
    try:
        for _ in range(MAX_ERRORS):
            good, broken = _up_to_error(Span(source, start, size))
            if broken is None:
                return *statements, *good
            if _is_rest_of_let(broken) and not good and statements and isinstance(last := statements[-1], tree.Broken):
                statements.pop()
                broken = _broken(Span(source, last.span.start, broken.span.end), last.error)
            statements += [*good, broken]
            start = broken.span.end
        rest = ParseError(f"{source.name} has too many syntax errors to read on")
        return *statements, tree.Broken(Span(source, start, size), rest, (), True)
    except PastLimit as error:
        return (tree.Broken(Span(source, 0, size), error, (), True),)


def _up_to_error(part: Span) -> tuple[tuple[tree.Statement, ...], tree.Broken | None]:
    source, taken = part.source, list[Word]()
    try:
        return read(source, "file", taken, part)[0], None
    except PastLimit:
        raise
    except Stuck as stuck:
        error, found, is_new = explain(stuck), stuck.found, _starts_anew(stuck)
    except ParseError as refused:
        error, found, is_new = refused, refused._labels[0].span, False
    if is_new:
        try:
            good, start = read(source, "file", None, Span(source, part.start, found.start))[0], found.start
        except PastLimit:
            raise
        except ParseError:  # a type is judged only once it has ended
            return _up_to_error(Span(source, part.start, found.start))
    else:
        start = max(_statement_starts(taken), default=found.start)
        good = read(source, "file", None, Span(source, part.start, start))[0]
    # After an unfinished statement, the keyword of the next may have been read as a name.
    earliest = taken[-1].span.start if taken and taken[-1].kind == "NAME" else found.start
    return good, _broken(Span(source, start, _next_statement(source, start, max(earliest, start + 1))), error)


def _starts_anew(stuck: Stuck) -> bool:
    """Whether it stopped at a word, such as a misspelt keyword, that starts a line after a whole statement."""
    is_whole = "MAP" in stuck.expected and stuck.previous.text not in STATEMENTS
    return is_whole and stuck.kind == "NAME" and stuck.found.column == 1


def _statement_starts(words: list[Word]) -> Iterator[int]:
    for k, word in enumerate(words):
        if word.kind in _KEYWORDS and (k == 0 or words[k - 1].kind in (*ENDS_A_VALUE, "STRING")):
            yield word.span.start


def _next_statement(source: Source, start: int, earliest: int) -> int:
    """Where the next begins. A `let` that is indented further than the broken statement is a part of it."""
    text = source.text
    line = text[text.rfind("\n", 0, start) + 1 : start]
    indent = len(line) - len(line.lstrip())
    for match in _STATEMENT_LINE.finditer(text, text.rfind("\n", 0, earliest) + 1):
        if match.start(2) >= earliest and (match[2] != "let" or len(match[1]) <= indent):
            return match.start(2)
    return len(text)


def _is_rest_of_let(broken: tree.Broken) -> bool:
    """`let a = 1 in …` is no statement, but a good line in the middle of one."""
    return broken.span.text.startswith("let") and broken.error._labels[0].span.text == "in"


def _broken(span: Span, error: DiaError) -> tree.Broken:
    """Its names are the words that stand where a statement's own would: first, or before `=` or `:` in no bracket."""
    names, depth, is_heading, is_import, keyword = dict[str, tree.Name](), 0, True, False, ""
    for match in grammar.scanner().finditer(span.source.text, span.start, span.end):
        kind, word, place = match.lastgroup, plain(match[0][:1000]), Span(span.source, *match.span())
        if kind == "NAME" and word in STATEMENTS and (word != "let" or place.column == 1):
            depth, is_heading, keyword = 0, word != "assert", word
        elif (
            kind == "NAME"
            and word not in RESERVED
            and ((is_heading and not depth) or (not names and keyword != "assert"))
        ):
            names.setdefault(word, tree.Name(place, word))
        elif kind in ("_EQUALS", "_COLON", "_COMMA") and not depth:
            is_heading = kind == "_COMMA" and keyword != "assert"
        elif kind == "_BLANK" and "\n" in word and not depth:
            is_heading |= word.endswith("\n") or bool(_WITHOUT_KEYWORD.match(span.source.text, match.end()))
        depth += (kind in ("OPEN", "OPEN_SQUARE")) - (kind in ("CLOSE", "CLOSE_SQUARE") and depth > 0)
        is_import |= word == "import" or (kind == "STRING" and is_heading)
    return tree.Broken(span, error, tuple(names.values()), is_import)
