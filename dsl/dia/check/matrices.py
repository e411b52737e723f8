"""Refuses what means one thing on a matrix in a paper, and another in NumPy: `A^2`, `exp(A)`, `softmax(S)`."""

from __future__ import annotations

import re

from dia.check.checker import Checker
from dia.check.names import bracketed, unused
from dia.check.values import Operand
from dia_runtime.errors import CheckError, Span
from dia_runtime.ir.node import Node, number_of
from dia_runtime.ir.size import entries

_FUNCTIONS = {
    "exp": "for the matrix exponential, write expm({})",
    "sqrt": "for the matrix whose square it is, write sqrtm({})",
    "log": "there is no matrix logarithm: only expm, sqrtm and inv act on the whole of {}",
}


def check_function(checker: Checker, name: str, operand: Operand, span: Span) -> None:
    if name in _FUNCTIONS and span is not checker.reduced and _is_square(checker, operand):
        text = operand.span.excerpt()
        raise _square_error(checker, name, operand, _FUNCTIONS[name].format(text), f"entrywise({name}, {text})")


def check_power(checker: Checker, base: Operand, exponent: Operand, span: Span) -> None:
    if span is checker.reduced:
        return
    a, p = bracketed(base.span), exponent.span.excerpt()
    z = unused(re.findall(r"\w+", span.excerpt()), "zuvw")
    if _is_square(checker, base) and _is_square(checker, exponent):
        rows = f"[{a}[{z}]^{bracketed(exponent.span)}[{z}] for {z} in 0..len({a})]"
        raise _square_error(
            checker, "^", base, "there is no matrix power of a matrix: see @, inv, sqrtm and expm", rows
        )
    if _is_square(checker, base):
        each = f"entrywise({z} => {z}^{p}, {base.span.excerpt()})"
        raise _square_error(checker, "^", base, _matrix_power(base, exponent), each)
    if _is_square(checker, exponent):
        whole = f"for the matrix function, write expm(log({base.span.excerpt()}) * {bracketed(exponent.span)})"
        raise _square_error(checker, "^", exponent, whole, f"entrywise({z} => {a}^{z}, {p})")


def _matrix_power(base: Operand, exponent: Operand) -> str:
    text, a = base.span.excerpt(), bracketed(base.span)
    spellings: dict[float | None, str] = {
        -2: f"inv({a} @ {a})",
        -1: f"inv({text})",
        -0.5: f"inv(sqrtm({text}))",
        0: f"eye(len({text}))",
        0.5: f"sqrtm({text})",
        2: f"{a} @ {a}",
        3: f"{a} @ {a} @ {a}",
    }
    if spelling := spellings.get(number_of(exponent.value) if isinstance(exponent.value, Node) else None):
        return f"for the matrix power, write {spelling}"
    repeated = f"(linear({text})^{exponent.span.excerpt()})(b)"
    return f"a matrix power is made of @, inv and sqrtm; a whole one applied to a vector b is {repeated}"


def softmax_error(checker: Checker, scores: Operand) -> CheckError:
    assert isinstance(scores.value, Node)
    text, shape = scores.span.excerpt(), checker.solver.shape(scores.value)
    i, sizes = unused(re.findall(r"\w+", text), "ijkl"), ", ".join(map(str, shape))
    hints = [
        f"for each row, write [softmax({bracketed(scores.span)}[{i}]) for {i} in 0..len({text})]",
        f"over all entries, write reshape(softmax(reshape({text}, {entries(shape)})), {sizes})",
        "a softmax over the tokens is a clause: mean(y for y in μ softmax dot(x, y))",
    ]
    return checker.two_readings("softmax of a matrix could mean two things", checker.label(scores), hints)


def _is_square(checker: Checker, operand: Operand) -> bool:
    """For a 1 × 1 matrix the readings agree. Sizes that are still open are looked at again before the run."""
    shape = checker.solver.shape(operand.value) if isinstance(operand.value, Node) else ()
    return len(shape) == 2 and shape[0] == shape[1] != 1


def _square_error(checker: Checker, name: str, matrix: Operand, whole: str, each: str) -> CheckError:
    hints = [whole, f"for each entry, write {each}"]
    return checker.two_readings(f"{name} on a square matrix could mean two things", checker.label(matrix), hints)
