"""What to say about text that doesn't parse."""

from __future__ import annotations

import re
import unicodedata

from dia.syntax.builder import plain
from dia.syntax.grammar import STRAY
from dia.syntax.reading import END, Stuck
from dia.syntax.words import RESERVED, STATEMENTS
from dia_runtime.errors import Label, ParseError, Span

_CLOSING = {"(": ")", "[": "]"}
_PUNCTUATION = {
    "_COMMA": ",",
    "_COLON": ":",
    "CLOSE": ")",
    "CLOSE_SQUARE": "]",
    "_EQUALS": "=",
    "_MAPS_TO": "=>",
    "_DOTS": "..",
    "_IN": "in",
    "_BY": "by",
    "_THEN": "then",
    "_ELSE": "else",
}

_POWER = "write a power with `^`, as in `x^2`"
_PRODUCT = "write a product with `*`, a matrix product with `@`, and an inner product as `dot(x, y)`"
_FUNCTION = "write a function as `x => 2 * x`, and a map as `(μ, x) => x - mean(μ)`"

# Each pattern is tried on the text from the place of the fault.
_HINTS_AT = (
    (
        r"[∘◦○]",
        "write `f ◇ g` to compose in context, or `frozen(f, g)` if f should read the context as it was before g",
    ),
    (r"[♢♦◆⬦⬥⟡]", "composition is `◇`, or `<>` in ASCII"),
    (r"[²³¹⁰⁴-⁹⁺⁻]", _POWER),
    (r"[₀-₉]", "write `x1` or `x_1` for a name, and `x[1]` for an entry"),
    (r"[·⋅∙•∗×⟨⟩]", _PRODUCT),
    (r"<[^<>,\n]+,[^<>,\n]+>", "write an inner product as `dot(x, y)`"),
    (r"÷", "write `/` to divide"),
    (r"[‐‑‒–—―]", "write `-` for minus"),
    (r"[“”„‘’'`]", 'only an import takes quotes, and they are straight and double: import "layers.dia"'),
    (r'"[^"\n]*(\n|$)', 'this `"` has no partner on its line'),
    (r";", "statements need no separator: each starts with a keyword; a matrix is `[[1, 0], [0, 1]]`"),
    (r"&|∧", "write `and`"),
    (r"\|\||∨", "write `or`; a length is `norm(x)`"),
    (r"[|‖∥]", "write `abs(x)` or `norm(x)`"),
    (r"[!¬]", "write `not`, or `!=` for a difference"),
    (r"[{}]", "group with `(` and `)`"),
    (r"√", "write `sqrt(x)`"),
    (r"[∑∫]", "write `mean(… for y in μ)` for an integral, and `sum(… for i in 0..n)` for a sum"),
    (r"∈", "write `for y in μ` in an integral, and `x : R^d` for a type"),
    (r"\\", "a statement may run over several lines as it is; type a LaTeX symbol as its character, such as μ"),
    (r"\.T\b|[⊤†]", "write `transpose(A)`"),
    (r"\.\.\.|…", "a range has two dots: `0..n`"),
    (r"\.[^\W\d]", "there are no attributes or modules: write `exp(x)`, `mean(x)`, `len(x)`"),
    (r"⇒|⟼", _FUNCTION),
    (r"def\b|fn\b|function\b", "define a function as `let f(x) = …`, and a map as `map f(μ, x) = …`"),
)

# Each pattern is tried on the previous token, any blank as one space, and the token that was found.
_HINTS_ACROSS = (
    (r"\*\*", _POWER),
    (r"//", "`#` starts a comment; `floor(a / b)` divides and rounds down"),
    (r"(lambda|λ) \w+|\) ?=>", _FUNCTION),
    (r"[\d.]+[eE]|[\d.]+_\w*|[\d.]+\.\d+", "numbers look like 2, 0.5 and 1e-3"),
    (r"\.?\d[\d.]*[^\W\d]\w*", "a product needs its `*`, as in `2 * x`"),
    (r":=", "write `=`"),
    (r"\w+['’′]", "a name takes no prime: write `x2` or `x_next`, and `transpose(A)` for a matrix"),
)


def explain(stuck: Stuck) -> ParseError:
    found, opening = stuck.found, _open_bracket(stuck.waiting)
    word = plain(found.text[:100])
    if stuck.kind == STRAY:
        return ParseError(f"unexpected character {_character(found.text)}", [Label(found)], _hints(stuck))
    if "NAME" in stuck.expected and word in RESERVED and _stands_as_name(stuck):
        return ParseError(f"`{word}` is a reserved word", [Label(found)], [f"choose another name, such as `{word}_`"])
    if not opening and word in _CLOSING.values():
        return ParseError(f"this `{word}` closes nothing", [Label(found)])
    message = f"expected {_wanted(stuck)}, found {'the end of the text' if stuck.kind == END else _quoted(found)}"
    if opening and (stuck.kind == END or word in STATEMENTS) and {"CLOSE", "CLOSE_SQUARE"} & stuck.expected:
        return ParseError(f"this `{opening.text}` is never closed", [Label(opening), Label(found, message)])
    labels = [Label(found)]
    if opening and word in _CLOSING.values() and word != _CLOSING[opening.text]:
        labels.append(Label(opening, f"this `{opening.text}` is still open"))
    return ParseError(message, labels, _hints(stuck))


def _quoted(span: Span) -> str:
    return f"`{span.text if len(span.text) <= 40 else span.text[:39] + '…'}`"


def _character(character: str) -> str:
    if character.isascii() and character.isprintable():
        return f"`{character}`"
    code = f"U+{ord(character):04X} {unicodedata.name(character, '').lower()}".rstrip()
    return f"`{character}` ({code})" if character.isprintable() else code


def _open_bracket(tokens: list[Span]) -> Span | None:
    brackets = []
    for token in tokens:
        if token.text in _CLOSING:
            brackets.append(token)
        elif token.text in _CLOSING.values():
            brackets.pop()
    return brackets[-1] if brackets else None


def _after(span: Span) -> str:
    return span.source.text[span.end : span.end + 80].lstrip()


def _starts_line(span: Span) -> bool:
    return not span.source.text[: span.start].rpartition("\n")[2].strip()


def _stands_as_name(stuck: Stuck) -> bool:
    """Whether a keyword was meant as a name, rather than coming too early."""
    if "NUMBER" in stuck.expected:
        return _after(stuck.found)[:1] in {"", *"=,)]"}
    return not _starts_line(stuck.found)


def _wanted(stuck: Stuck) -> str:
    """The tokens that could come next, in words, without those that only carry an expression further."""
    expected = stuck.expected
    if "NUMBER" in expected:
        return "an expression" if "MINUS" in expected else "a size"
    if "NAME" in expected:
        return "a type" if "CAUSAL" in expected or stuck.previous.text in {"->", "~>", "→", "causal"} else "a name"
    if "STRING" in expected:
        return "a path in double quotes"
    words = ["an operator"] if "PLUS" in expected else []
    shown = expected - {"_MAPS_TO", "_EQUALS"} if words else expected
    words += [f"`{text}`" for kind, text in _PUNCTUATION.items() if kind in shown]
    if "ARROW" in expected:
        words += ["`->`", "`~>`"]
    if "MAP" in expected:
        words.append("a new statement" if stuck.previous.text else "a statement")
    *others, last = words or ["the end of the text"]
    return f"{', '.join(others)} or {last}" if others else last


def _hints(stuck: Stuck) -> list[str]:
    found, previous, kind, expected = stuck.found, stuck.previous, stuck.kind, stuck.expected
    ahead = found.source.text[found.start : found.start + 1000]
    across = previous.text[:100] + " " * (previous.end < found.start) + found.text[:100]
    hints = [hint for pattern, hint in _HINTS_ACROSS if re.fullmatch(pattern, across)]
    hints += [hint for pattern, hint in _HINTS_AT if re.match(pattern, ahead)]
    if hints or kind == END:
        return hints[:1]
    if previous.text in STATEMENTS and "PLUS" in expected and _starts_line(previous) and previous.start:
        return [f"the statement before this one is unfinished, so `{previous.text}` was read as a name in it"]
    if kind == "NAME" and "MAP" in expected and _starts_line(found):
        return [f"a statement starts with one of {', '.join(STATEMENTS)}"]
    if kind == "_EQUALS" and "COMPARISON" in expected:
        return ["compare with `==`; a definition starts with `let`"]
    if kind == "ARROW" and "PLUS" in expected:
        return [_FUNCTION]
    if kind in {"IF", "LET", "NOT"} and "NUMBER" in expected:
        if kind == "LET" and _starts_line(found):
            return ["the statement before this one is unfinished"]
        return [f"put this `{found.text}` and what follows it in parentheses"]
    if "_BY" in expected:
        return ["`top` needs a count and a key, as in `mean(y for y in μ top 3 by dot(x, y))`"]
    if kind == "IF" or found.text in {"top", "weighted", "softmax"}:
        if stuck.is_in_loop:
            return ["the clauses of an integral go in the order if, top, weighted, softmax, else; a range takes none"]
        return ["write `if condition then a else b`"] if kind == "IF" else []
    if kind == "FOR" and "NUMBER" not in expected:
        if stuck.is_in_loop:
            return ["each `for` over a measure comes before the clauses; a range stands alone, so nest its brackets"]
        return ["a `for` follows the one expression in its brackets, as in `mean(f(y) for y in μ)`"]
    if kind == "CLOSE" and previous.text == "(" and "NUMBER" not in expected:
        return ["a definition without parameters needs no parentheses"]
    return []
