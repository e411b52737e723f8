"""`dia.equal`."""

from __future__ import annotations

import attrs

from dia.api.edge import within_memory
from dia.api.expression import PYTHON, Expression
from dia.check.recipes import Term
from dia.check.statements import unique
from dia.laws.claims import Claim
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
    # A map that is only text among a model's names keeps that text, so that the counterexample can be pasted.
    if f._term.module is g._term.module and not f._term.values and not g._term.values:
        texts, names = [side._term.expression.span.excerpt(2000) for side in (f, g)], ["f", "g"]
    else:
        texts = names = [f._name, unique("g" if g._name == f._name else g._name, [f._name])]
    term = Term(source_of(" == ".join(names), PYTHON), None, dict(zip(names, (f._term, g._term), strict=True)))
    with within_memory():
        verdict = judged(Claim(term.expression, term, texts=tuple(texts)))
    return attrs.evolve(verdict, text=" == ".join(texts))
