"""Runs the LALR tables that Lark made from the grammar when the package was built.

Lark's own loop would take several times as long on a large literal, and a tenth of a second to start.
"""

from __future__ import annotations

import functools
import json
import pkgutil
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from dia.syntax.builder import Builder, plain
from dia.syntax.limits import MAX_NAME_LENGTH, MAX_NESTING, MAX_TOKENS, SIZE_HINT
from dia_runtime.errors import Label, ParseError, Source, Span

RESERVED = frozenset({"let", "in", "for", "if", "then", "else", "and", "or", "not"})
END = "$END"
STRAY = "STRAY"  # a character that starts no token

_MAX_STACK = 25 * MAX_NESTING  # no level of the tree waits on 25 symbols


class Stuck(Exception):
    """The token `found`, of terminal `kind`, can't come next. `waiting` holds the tokens of the unfinished rules."""

    def __init__(self, found: Span, kind: str, previous: Span, expected: frozenset[str], waiting: list[Span]) -> None:
        self.found, self.kind, self.previous, self.expected, self.waiting = found, kind, previous, expected, waiting


class _Rule(NamedTuple):
    name: str
    size: int
    parts: list[Any]  # (index of a symbol, or None for an absent option; whether it is a list to splice)
    build: Callable[[list[Any]], Any] | None  # None for a repetition, which stays a list, and for a renaming


class _Tables:
    def __init__(self) -> None:
        data = json.loads(pkgutil.get_data("dia_grammar", "tables.json") or b"")
        builder = Builder()
        self.keywords: dict[str, str] = data["keywords"]
        self.actions: list[dict[str, int]] = data["actions"]
        self.starts: dict[str, int] = data["starts"]
        self.ends: dict[str, int] = data["ends"]
        self.rules = [
            _Rule(name, size, parts, getattr(builder, method) if method else None)
            for name, size, parts, method in data["rules"]
        ]
        # Most reductions only rename a symbol, as a product with one factor is a sum; they leave its value alone.
        self.renames: list[str | None] = data["renames"]
        patterns = {**data["patterns"], STRAY: "."}
        self.scanner = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in patterns.items()))

    def accepts(self, states: list[int], kind: str) -> bool:
        """Whether a token could come next. An entry in the state's row is no proof, as LALR merges states."""
        states = states.copy()
        while (action := self.actions[states[-1]].get(kind)) is not None and action < 0:
            rule = self.rules[~action]
            del states[len(states) - rule.size :]
            states.append(self.actions[states[-1]][rule.name])
        return action is not None


_tables = functools.cache(_Tables)


def parse(source: Source, start: str) -> Any:
    """The tree of the grammar's rule `start`. Raises `Stuck`, or a `ParseError` that needs no explaining."""
    run = _Run(source, start)
    count = 0
    for match in run.tables.scanner.finditer(source.text):
        kind = match.lastgroup or STRAY
        if kind == "_BLANK":
            continue
        token = Span(source, *match.span())
        count += 1
        if count > MAX_TOKENS:
            raise ParseError(
                f"the text has over {MAX_TOKENS:,} names, numbers and symbols", [Label(token)], [SIZE_HINT]
            )
        run.feed(token, run.kind_of_word(token) if kind == "NAME" else kind)
    run.feed(Span(source, run.previous.end, run.previous.end), END)
    return run.values[-1]


class _Run:
    """One parse: a stack of states, and beside it the value of each symbol and the depth of that value."""

    def __init__(self, source: Source, start: str) -> None:
        self.tables = _tables()
        self.end = self.tables.ends[start]
        self.states = [self.tables.starts[start]]
        self.values: list[Any] = []
        self.depths: list[int] = []
        self.previous = Span(source, 0, 0)

    def kind_of_word(self, token: Span) -> str:
        word = token.text
        if len(word) > MAX_NAME_LENGTH:
            raise ParseError(f"this name is longer than {MAX_NAME_LENGTH} characters", [Label(token)])
        if not word.isidentifier():
            bad = next(i for i, letter in enumerate(word) if not ("_" * (i > 0) + letter).isidentifier())
            raise self._stuck(Span(token.source, token.start + bad, token.start + bad + 1), STRAY)
        word = plain(word)
        keyword = self.tables.keywords.get(word)
        return keyword if keyword and (word in RESERVED or keyword in self.tables.actions[self.states[-1]]) else "NAME"

    def feed(self, token: Span, kind: str) -> None:
        states, actions, renames = self.states, self.tables.actions, self.tables.renames
        state = states[-1]
        while (action := actions[state].get(kind)) is not None and action < 0:
            if name := renames[~action]:
                state = states[-1] = actions[states[-2]][name]
            else:
                self._reduce(self.tables.rules[~action])
                state = states[-1]
            if kind is END and state == self.end:
                return
        if action is None:
            raise self._stuck(token, kind)
        if len(states) > _MAX_STACK:
            raise _too_deep(token)
        states.append(action)
        self.values.append(token)
        self.depths.append(0)
        self.previous = token

    def _reduce(self, rule: _Rule) -> None:
        states, values, depths = self.states, self.values, self.depths
        base = len(values) - rule.size
        parts: list[Any] = []
        for index, spliced in rule.parts:
            if not spliced:
                parts.append(None if index is None else values[base + index])
            elif parts:
                parts += values[base + index]
            else:
                parts = values[base + index]  # a copy would make a long repetition quadratic
        value = rule.build(parts) if rule.build else parts
        depth = max(depths[base:]) if rule.size else 0
        if hasattr(value, "span"):
            depth += 1
            if depth > MAX_NESTING:
                raise _too_deep(value.span)
        del states[base + 1 :]
        states.append(self.tables.actions[states[-1]][rule.name])
        values[base:] = (value,)
        depths[base:] = (depth,)

    def _stuck(self, token: Span, kind: str) -> Stuck:
        terminals = (symbol for symbol in self.tables.actions[self.states[-1]] if symbol.isupper() and symbol != END)
        expected = frozenset(terminal for terminal in terminals if self.tables.accepts(self.states, terminal))
        return Stuck(token, kind, self.previous, expected, [value for value in self.values if isinstance(value, Span)])


def _too_deep(span: Span) -> ParseError:
    hint = "name the inner parts with `let` statements"
    return ParseError(f"this is nested more than {MAX_NESTING} levels deep", [Label(span)], [hint])
