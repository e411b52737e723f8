"""Has Lark build the parser's tables with the package, since that takes too long to do at each start."""

import json
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from lark import Lark
from lark.grammar import Rule
from lark.parsers.lalr_analysis import Shift


def renames(rule: Rule) -> bool:
    """Whether a rule passes on the value of its one symbol."""
    return rule.options.expand1 and not rule.alias and len(rule.expansion) == 1


def reduction(rule: Rule) -> tuple[Any, ...]:
    """A rule as the fields of `dia.syntax.automaton._Rule`."""
    symbols = iter(enumerate(rule.expansion))
    parts = []
    for absent in rule.options.empty_indices or [False] * len(rule.expansion):
        if absent:
            parts.append((None, False))
            continue
        index, symbol = next(symbols)
        if not symbol.is_term:
            parts.append((index, symbol.name.startswith("_")))
        elif rule.options.keep_all_tokens or not symbol.filter_out:
            parts.append((index, False))
    name = rule.origin.name
    method = None if name.startswith("_") or renames(rule) else rule.alias or name
    return name, len(rule.expansion), parts, method


def tables(grammar: str) -> dict[str, Any]:
    """The LALR automaton as plain data. An action is the state to shift to, or ~n to reduce by rule n."""
    lark = Lark(grammar, parser="lalr", lexer="basic", start=["file", "expression"])
    table = lark.parse_interactive(start="file").parser_state.parse_conf.parse_table
    keywords = {t.pattern.value: t.name for t in lark.terminals if t.pattern.value.isalpha()}
    return {
        "keywords": keywords,
        "patterns": {t.name: t.pattern.to_regexp() for t in lark.terminals if t.name not in keywords.values()},
        "rules": [reduction(rule) for rule in lark.rules],
        "renames": [rule.origin.name if renames(rule) else None for rule in lark.rules],
        "actions": [
            {symbol: to if action is Shift else ~lark.rules.index(to) for symbol, (action, to) in row.items()}
            for _, row in sorted(table.states.items())
        ],
        "starts": table.start_states,
        "ends": table.end_states,
    }


class TablesHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        grammar = Path(self.root, "grammar", "dia.lark").read_text(encoding="utf-8")
        self.folder = tempfile.TemporaryDirectory()
        files = {
            "__init__.py": '"""The grammar of dia, and the tables built from it."""\n',
            "tables.json": json.dumps(tables(grammar), separators=(",", ":")),
        }
        for name, text in files.items():
            path = Path(self.folder.name, name)
            path.write_text(text, encoding="utf-8")
            build_data["force_include"][str(path)] = f"dia_grammar/{name}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.folder.cleanup()
