"""Source as a paper would write it, in TeX. Names hold no character that TeX obeys, but for `_`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum, auto

from dia.formulas.symbols import GREEK
from dia.syntax import tree

_LETTERS = {letter: name for name, letter in GREEK.items()}
_CONTEXT_NAMES = ("μ", "mu")
_MOST_TERMS = 12


class _Level(IntEnum):
    """How tightly a piece of a formula holds together."""

    OPEN = auto()  # it runs on to the right, as x ↦ … does
    OR = auto()
    AND = auto()
    COMPARISON = auto()
    SUM = auto()
    CHAIN = auto()
    INTEGRAL = auto()
    PRODUCT = auto()
    POWER = auto()
    ATOM = auto()


Piece = tuple[str, _Level]

_OPERATORS = {
    "or": (r"\lor", _Level.OR),
    "and": (r"\land", _Level.AND),
    "==": ("=", _Level.COMPARISON),
    "!=": (r"\neq", _Level.COMPARISON),
    "<": (r"\lt", _Level.COMPARISON),
    "<=": (r"\leq", _Level.COMPARISON),
    ">": (r"\gt", _Level.COMPARISON),
    ">=": (r"\geq", _Level.COMPARISON),
    "+": ("+", _Level.SUM),
    "-": ("-", _Level.SUM),
    "◇": (r"\diamond", _Level.CHAIN),
}
_NOTATIONS = {
    ("dot", 2): r"\left\langle {}, {} \right\rangle",
    ("norm", 1): r"\left\| {} \right\|",
    ("abs", 1): r"\left| {} \right|",
    ("floor", 1): r"\left\lfloor {} \right\rfloor",
    ("det", 1): r"\det\left( {} \right)",
    ("logdet", 1): r"\log \det\left( {} \right)",
    ("trace", 1): r"\operatorname{{tr}}\left( {} \right)",
    ("wasserstein", 2): r"W_1\left( {}, {} \right)",
    ("wasserstein", 3): r"W_{{{2}}}\left( {0}, {1} \right)",
    ("sqrt", 1): r"\sqrt{{{}}}",
}


def name_tex(name: str) -> str:
    if indexed := re.fullmatch(r"([^\W\d_])_?(\d+)|([^\W\d_])_([^\W_]+)", name):
        return f"{name_tex(indexed[1] or indexed[3])}_{{{indexed[2] or name_tex(indexed[4])}}}"
    if name in _LETTERS or name in GREEK:
        return "\\" + _LETTERS.get(name, name)
    return name if len(name) == 1 and name != "_" else r"\mathrm{" + name.replace("_", r"\_") + "}"


def type_tex(printed: str) -> str:
    arrow, _, reads = printed.partition(" with ")
    source, kind, target = re.split(" (->|~>) ", arrow.removeprefix("causal "))

    def space(text: str) -> str:
        size = text.removeprefix("R^").removeprefix("(").removesuffix(")") if text.endswith(")") else text[2:]
        return r"\mathbb{R}^{" + re.sub(r"[^\W\d]\w*", lambda name: name_tex(name[0]), size) + "}"

    words = r"\ \text{with}\ " + r",\ ".join(map(name_tex, reads.split(", "))) if reads else ""
    causal = r"\text{causal}\ " * arrow.startswith("causal ")
    return causal + space(source) + (r" \to " if kind == "->" else r" \rightsquigarrow ") + space(target) + words


class Formula:
    """`defined` are the user's names, which keep no built-in notation. `parts` are written in place of their names."""

    def __init__(
        self, defined: Iterable[str] = (), measures: Iterable[str] = (), parts: Mapping[str, Piece] | None = None
    ) -> None:
        self._defined, self._measures, self._parts = frozenset(defined), frozenset(measures), parts or {}

    def _inside(self, names: Sequence[str], measures: Sequence[str] = ()) -> Formula:
        parts = {name: part for name, part in self._parts.items() if name not in names}
        return Formula(self._defined.union(names), self._measures.difference(names).union(measures), parts)

    def equation(self, binding: tree.Binding) -> tuple[str, str]:
        """The two sides of a definition."""
        lists = [[parameter.name.name for parameter in parameters] for parameters in binding.lists]
        names = [name for names in lists for name in names]
        left = name_tex(binding.name.name) + "".join(f"({', '.join(map(name_tex, names))})" for names in lists)
        return left, self._inside(names, [name for name in names if name in _CONTEXT_NAMES]).tex(binding.body)

    def tex(self, node: tree.Expression, least: int = _Level.OPEN) -> str:
        return _bracketed(self.piece(node), least)

    def piece(self, node: tree.Expression) -> Piece:
        match node:
            case tree.Number(value=value):
                digits, _, exponent = f"{value:.15g}".partition("e")
                if not exponent:
                    return digits, _Level.ATOM
                power = f"10^{{{int(exponent)}}}"
                return (power, _Level.POWER) if digits == "1" else (rf"{digits} \cdot {power}", _Level.PRODUCT)
            case tree.Name(name=name):
                return self._parts.get(name) or (name_tex(name), _Level.ATOM)
            case tree.Parenthesised(inner=inner):
                return self.piece(inner)
            case tree.Unary(operator="-", operand=operand):
                return "-" + self.tex(operand, _Level.INTEGRAL), _Level.SUM
            case tree.Unary(operand=operand):
                return r"\neg " + self.tex(operand, _Level.ATOM), _Level.COMPARISON
            case tree.Operation():
                return self._operation(node)
            case tree.If(condition=condition, then=then, otherwise=otherwise):
                cases = rf"{self.tex(then)} & \text{{if }} {self.tex(condition)} \\ {self.tex(otherwise)}"
                return rf"\begin{{cases}} {cases} & \text{{otherwise}} \end{{cases}}", _Level.SUM
            case tree.Let(binding=binding, body=body):
                left, right = self.equation(binding)
                rest = self._inside([binding.name.name]).tex(body)
                return rf"\text{{let }} {left} = {right} \text{{ in }} {rest}", _Level.OPEN
            case tree.Lambda(parameters=parameters, body=body):
                names = [parameter.name for parameter in parameters]
                head = ", ".join(map(name_tex, names))
                scope = self._inside(names, names[:1] if len(names) > 1 else [])
                return rf"{f'({head})' if len(names) > 1 else head} \mapsto {scope.tex(body)}", _Level.OPEN
            case tree.Call():
                return self._call(node)
            case tree.Index(array=array, indices=indices):
                return f"{{{self.tex(array, _Level.ATOM)}}}_{{{', '.join(map(self._index, indices))}}}", _Level.ATOM
            case tree.Array(entries=entries):
                return rf"\left[ {self._listed(entries)} \right]", _Level.ATOM
            case tree.Comprehension(loop=tree.OverRange() as loop):
                return self._over_range(node, loop)
            case tree.Comprehension(loop=tree.OverMeasure() as loop):
                return self._over_measure(node, loop)
        raise AssertionError(node)

    def _listed(self, entries: Sequence[tree.Expression]) -> str:
        return r",\ ".join([*map(self.tex, entries[:_MOST_TERMS])] + [r"\dots"] * (len(entries) > _MOST_TERMS))

    def _index(self, index: tree.Expression | tree.Slice) -> str:
        if not isinstance(index, tree.Slice):
            return self.tex(index)
        parts = [index.start, index.stop] + [index.stride] * (index.stride is not None)
        return "{:}".join("" if part is None else self.tex(part) for part in parts)

    def _operation(self, node: tree.Operation) -> Piece:
        first, *rest = node.operands
        if node.operators == ("^",):
            return f"{{{self.tex(first, _Level.ATOM)}}}^{{{self.tex(rest[0])}}}", _Level.POWER
        terms = list(zip(node.operators, rest, strict=True))[:_MOST_TERMS]
        more = r" \cdots" * (len(rest) > _MOST_TERMS)
        if node.operators[0] in _OPERATORS:
            level = _OPERATORS[node.operators[0]][1]
            tail = "".join(f" {_OPERATORS[operator][0]} {self.tex(term, level + 1)}" for operator, term in terms)
            return self.tex(first, level + (level is _Level.COMPARISON)) + tail + more, level
        piece = self.piece(first)
        for operator, term in terms:
            if operator == "/":
                piece = rf"\frac{{{piece[0]}}}{{{self.tex(term)}}}", _Level.POWER
                continue
            factor = self.piece(term)
            right = factor[0] if factor[1] is _Level.INTEGRAL else _bracketed(factor, _Level.POWER)
            joint = r" \bmod " if operator == "%" else r" \cdot " if right[0].isdigit() else r"\, "
            negated = piece[1] is _Level.SUM and isinstance(first, tree.Unary) and "%" not in node.operators
            left = piece[0] if negated else _bracketed(piece, _Level.PRODUCT)
            piece = left + joint + right, _Level.SUM if negated or operator == "%" else _Level.PRODUCT
        return piece[0] + more, piece[1]

    def _built_in(self, callee: tree.Expression | None) -> str:
        return callee.name if isinstance(callee, tree.Name) and callee.name not in self._defined else ""

    def _call(self, node: tree.Call) -> Piece:
        values = [argument.value for argument in node.arguments]
        name = self._built_in(node.callee) if all(argument.name is None for argument in node.arguments) else ""
        match name, values:
            case "exp", [value]:
                return f"e^{{{self.tex(value)}}}", _Level.POWER
            case "inv" | "sqrtm", [matrix]:
                return f"{{{self.tex(matrix, _Level.ATOM)}}}^{{{'-1' if name == 'inv' else '1/2'}}}", _Level.POWER
            case "mean", [tree.Name(name=measure)] if measure in self._measures:
                return rf"\int y \, d{name_tex(measure)}(y)", _Level.INTEGRAL
            case _ if (name, len(values)) in _NOTATIONS:
                return _NOTATIONS[name, len(values)].format(*map(self.tex, values)), _Level.ATOM
        arguments = [
            (f"{name_tex(argument.name.name)} = " if argument.name else "") + self.tex(argument.value)
            for argument in node.arguments
        ]
        return rf"{self.tex(node.callee, _Level.ATOM)}{{\left( {', '.join(arguments)} \right)}}", _Level.ATOM

    def _over_range(self, node: tree.Comprehension, loop: tree.OverRange) -> Piece:
        variable, inner = name_tex(loop.variable.name), self._inside([loop.variable.name])
        start, stop = self.tex(loop.start), self.tex(loop.stop)
        bounds = (
            rf"{start} \leq {variable} {_OPERATORS['<=' if self._built_in(node.callee) == 'ode' else '<'][0]} {stop}"
        )
        if node.callee is None:
            return rf"\left[ {inner.tex(node.body)} \right]_{{{bounds}}}", _Level.POWER
        operator = r"\sum" if self._built_in(node.callee) == "sum" else rf"\mathop{{{self.tex(node.callee)}}}\limits"
        return f"{operator}_{{{bounds}}} {inner.tex(node.body, _Level.INTEGRAL)}", _Level.SUM

    def _over_measure(self, node: tree.Comprehension, loop: tree.OverMeasure) -> Piece:
        inner, kind, members, differentials = self, self._built_in(node.callee), [], []
        for binder in loop.binders:
            measure, token = inner.tex(binder.measure, _Level.ATOM), ", ".join(map(name_tex, binder.names))
            members.append(rf"{f'({token})' if binder.position else token} \in {measure}")
            differentials.append(f"d{measure}({token})")
            inner = inner._inside(binder.names)
        conditions = [inner.tex(loop.condition)] if loop.condition else []
        if loop.top and loop.key:
            conditions.append(rf"\text{{top }} {self.tex(loop.top)} \text{{ by }} {inner.tex(loop.key)}")
        density = [inner.tex(loop.weight, _Level.PRODUCT)] if loop.weight else []
        density += [f"e^{{{inner.tex(loop.score)}}}"] if loop.score else []

        def integral(*factors: str) -> str:
            domain = "_{" + r",\ ".join(conditions) + "}" if conditions else ""
            return r"\int" * len(members) + domain + " " + r"\, ".join([*factors, *differentials])

        def normalised(integrand: str) -> Piece:
            if conditions or density:
                return rf"\frac{{{integral(integrand, *density)}}}{{{integral(*density)}}}", _Level.POWER
            return integral(integrand), _Level.INTEGRAL

        body, weighs = inner.tex(node.body, _Level.INTEGRAL), kind in ("median", "quantile")
        shares = [r"\text{weighted } " + r"\, ".join(density)] if weighs else [rf"{x} \gt 0" for x in density]
        where = r",\ ".join([*members, *conditions, *shares * bool(density)])
        if kind in ("max", "min"):
            piece = rf"\{kind}_{{{where}}} {body}", _Level.SUM
        elif weighs:
            name = r"\mathrm{median}" if node.argument is None else f"Q_{{{self.tex(node.argument.value)}}}"
            piece = rf"\mathop{{{name}}}\limits_{{{where}}} {body}", _Level.SUM
        elif kind == "count":
            piece = rf"\#\left\{{ {where} \right\}}", _Level.ATOM
        elif node.callee is None:
            piece = rf"\left[ {inner.tex(node.body)} \right]_{{{where}}}", _Level.POWER
        elif kind == "cloud":
            piece = normalised(rf"\delta_{{{inner.tex(node.body)}}}")
        elif kind == "logmeanexp":
            piece = rf"\log {normalised(f'e^{{{inner.tex(node.body)}}}')[0]}", _Level.INTEGRAL
        else:
            piece = normalised(inner.tex(node.body, _Level.PRODUCT))
        if loop.otherwise:
            return rf"{piece[0]} \text{{, or }} {self.tex(loop.otherwise)} \text{{ if no token counts}}", _Level.OPEN
        return piece


def _bracketed(piece: Piece, least: int) -> str:
    text, level = piece
    return text if level >= least else rf"\left( {text} \right)"
