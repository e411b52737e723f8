"""A map or a function in a notebook: its type, and the formulas of the definitions that it uses."""

from __future__ import annotations

from dia.check.definitions import Definition, definitions, reached
from dia.check.elaborate import checking
from dia.check.names import uses
from dia.check.recipes import Replacement, Term, prelude
from dia.formulas.formula import Formula, Piece, type_tex
from dia.syntax import tree
from dia.syntax.parser import parse_expression

_MOST_EQUATIONS, _DEEPEST, _LONGEST_PART = 8, 12, 600


@checking()  # for its room to recurse
def latex(term: Term, type: str | None) -> str:
    """A function has no `type`."""
    page = _Page()
    head = page.piece(term, 0)[0]
    rows = [f"{head} &: {type_tex(type)}"] if type else []
    equations = page.equations()
    rows += equations[:_MOST_EQUATIONS] + [r"&\ \ \vdots"] * (len(equations) > _MOST_EQUATIONS)
    return r"$\displaystyle \begin{aligned} " + r" \\ ".join(rows or [head]) + r" \end{aligned}$"


class _Page:
    def __init__(self) -> None:
        self._pieces: dict[Term, Piece] = {}
        self._roots: list[Definition] = []
        self._library: list[str] = []
        self._replacements: dict[Replacement, Definition] = {}

    def piece(self, term: Term, depth: int) -> Piece:
        """The term, with the maps that Python put into it written in their places."""
        if term not in self._pieces:
            scope = definitions(term.module)[1] if term.module else {}
            for unit in term.module.units if term.module else ():
                if isinstance(unit, Replacement):
                    self._replacements[unit] = scope[unit.pattern.name]
            parts = {}
            for name in uses(term.expression):
                value = term.values.get(name)
                if isinstance(value, Term) and depth < _DEEPEST:
                    parts[name] = self.piece(value, depth + 1)
                elif value is None and name in scope:
                    self._roots.append(scope[name])
                elif value is None:
                    self._library.append(name)
            short = {name: part for name, part in parts.items() if len(part[0]) < _LONGEST_PART}
            self._pieces[term] = Formula([*scope, *term.values], parts=short).piece(term.expression)
        return self._pieces[term]

    def equations(self) -> list[str]:
        """The replacements; the user's maps and functions, nearest first; then those of the prelude."""
        sides, library = [], list(self._library)
        used = list(reached(self._roots))
        changes = [_change(unit) for unit, definition in self._replacements.items() if definition in used]
        for definition in used:
            origin = definition.origin
            if isinstance(origin, tree.Definition) and (origin.keyword == "map" or origin.binding.lists):
                sides.append(Formula(definition.reads).equation(origin.binding))
                library += [name for name in uses(origin.binding) if name not in definition.reads]
            if len(sides) > _MOST_EQUATIONS:
                break
        library = list(dict.fromkeys(library))
        for name in library:
            if name in prelude() and name != "id":
                sides.append(Formula().equation(prelude()[name].binding))
                library += [each for each in uses(prelude()[name].binding) if each not in library]
        return changes + [f"{left} &= {right}" for left, right in dict.fromkeys(sides)]


def _change(replacement: Replacement) -> str:
    formula = Formula([replacement.pattern.name, *replacement.reads])
    call, expression = map(formula.tex, (parse_expression(replacement.pattern.span.source), replacement.expression))
    places = [f"{place:.12g}" for place in replacement.at or ()]
    shown = ", ".join(places if len(places) < 6 else [*places[:3], r"\ldots", places[-1]])
    return rf"{call} &\leftarrow {expression}" + rf" \quad \text{{at }} {shown}" * bool(places)
