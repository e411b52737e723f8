"""Colours for dia source, for Pygments."""

from __future__ import annotations

from pygments.lexer import RegexLexer, bygroups
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Text, Whitespace

from dia.syntax.words import RESERVED

_LETTER = r"[\w\u0300-\u036f\u20d0-\u20ef]"  # with accents, as in x̂
_END = f"(?!{_LETTER})"
_NAME = rf"(?!\d){_LETTER}+"
_RESERVED = f"(?:{'|'.join(sorted(RESERVED))}){_END}"
_NOT_RESERVED = f"(?!{_RESERVED})"
_AFTER_A_VALUE = r"(?<=[\w)\].])(\s+)"


class DiaLexer(RegexLexer):
    """Highlights any text, finished or not. A keyword that may be a name is told by its neighbours."""

    name = "dia"
    aliases = ["dia"]  # noqa: RUF012
    filenames = ["*.dia"]  # noqa: RUF012

    tokens = {  # noqa: RUF012
        "root": [
            (rf"{_AFTER_A_VALUE}(top|by|weighted|softmax){_END}", bygroups(Whitespace, Keyword)),
            (r"[\s\u200b\u2060\ufeff]+", Whitespace),
            (r"#.*", Comment.Single),
            (r'"[^"\n]*"?', String.Double),
            (rf"(let|map)(\s+){_NOT_RESERVED}({_NAME})", bygroups(Keyword.Declaration, Whitespace, Name.Function)),
            (rf"(?:dim|param|memory)(?=\s+{_NOT_RESERVED}{_NAME})", Keyword.Declaration),
            (r'import(?=\s*")', Keyword.Namespace),
            (rf"(?:assert{_END}|causal(?=\s+[Rℝ]{_END}))", Keyword),
            # The blank after a reserved word goes with it, so that `in softmax(z)` is a call.
            (rf"({_RESERVED})(\s*)", bygroups(Keyword, Whitespace)),
            (rf"[Rℝ]{_END}|P(?=\(\s*[Rℝ]{_END})", Keyword.Type),
            (r"(?:[0-9]+(?:\.(?!\.)[0-9]*)?|\.[0-9]+)(?:[eE][-+−]?[0-9]+)?", Number),
            (r"\.\.|<>|[-~=]>|[=!<>]=|[-+*/%@^<>=◇⋄◊→↦≤≥≠−×]", Operator),
            (r"[()\[\],:]", Punctuation),
            (_NAME, Name),
            (r".", Text),
        ]
    }
