"""`dia.equal`."""

from __future__ import annotations

import attrs

from dia.api.arguments import within_memory
from dia.api.expression import PYTHON, Expression
from dia.check.recipes import Module, Term, file_of
from dia.check.statements import unique
from dia.laws.claims import Claim, asserts_in, one_line
from dia.laws.judge import judged
from dia.laws.verdict import Verdict
from dia.syntax.parser import source_of
from dia_runtime.errors import InputError


def equal(f: object, g: object) -> Verdict:
    """Whether two maps agree on all states, for all values of the params that have none."""
    if not isinstance(f, Expression) or not isinstance(g, Expression):
        stranger = g if isinstance(f, Expression) else f
        hints = ['for values, write an assert: dia.loads("assert …").check()']
        raise InputError(f"equal compares two maps, and one is a {type(stranger).__name__}", hints=hints)
    claim = _among_names(f._term, g._term) or _on_values(f, g)
    with within_memory():
        return attrs.evolve(judged(claim), text=claim.expression.span.excerpt(100))


def _among_names(f: Term, g: Term) -> Claim | None:
    """Maps that are only text among one model's names make an assert, whose counterexample can be pasted there."""
    if f.module is not g.module or f.values or g.values:
        return None
    texts = [one_line(term.expression.span) for term in (f, g)]
    source = source_of("assert " + " == ".join(text if text.isidentifier() else f"({text})" for text in texts), PYTHON)
    module = f.module or Module()
    *_, (_, claim) = asserts_in(attrs.evolve(module, units=(*module.units, file_of(source))))
    return claim


def _on_values(f: Expression, g: Expression) -> Claim:
    names = f._name, unique("g" if g._name == f._name else g._name, [f._name])
    term = Term(source_of(" == ".join(names), PYTHON), None, dict(zip(names, (f._term, g._term), strict=True)))
    return Claim(term.expression, term)
