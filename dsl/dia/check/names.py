"""Which names a piece of the tree uses, so that a misspelt one is found even where nothing evaluates it."""

from __future__ import annotations

import difflib
import re
import unicodedata
import weakref
from collections.abc import Collection, Iterable, Iterator

from dia.syntax import tree
from dia_runtime.errors import Span

Uses = dict[str, tuple[tree.Name, bool]]
"""For each free name, a place where it stands, and whether it is a generic size if nothing defines it."""

SPELLINGS = {
    "T": "a transpose is written transpose(A)",
    "e": "the exponential is exp(x)",
    "ln": "the natural logarithm is log(x)",
    "pow": "a power is written x^p",
    "arcsin": "write asin(x)",
    "arccos": "write acos(x)",
    "arctan": "write atan(x)",
    "inf": "to leave tokens out of an integral, use its `if` clause: mean(y for (y, t) in μ if t <= s)",
    "trace": "write sum(diag(A))",
    "clip": "write min(max(x, low), high)",
    "where": "write if … then … else …",
    "rand": "uniform(n, d) is a cloud of uniform draws, and mean(uniform(1, d)) a vector of them",
    "range": "a range is written 0..n",
    "logsumexp": "a measure has mass 1: write logmeanexp(… for y in μ), and add log(count(μ)) for the sum over tokens",
    "topk": "write the clause: mean(y for y in μ top 3 by dot(x, y))",
    "percentile": "write quantile(… for y in μ, q), with q from 0 to 1",
}
"""How to write what papers and NumPy have a name for. The closest spelling may be another function: pow is not cos."""

_uses: weakref.WeakKeyDictionary[object, Uses] = weakref.WeakKeyDictionary()


def uses(node: tree.Expression | tree.Binding) -> Uses:
    if isinstance(node, tree.Name):
        return {node.name: (node, False)}
    if isinstance(node, tree.Number):
        return {}
    if node not in _uses:
        nodes: list[tree.Expression | tree.Binding] = [node]
        for outer in nodes:
            inside = tree.subexpressions(outer)
            nodes += [each for each in inside if not isinstance(each, tree.Name) and number_in(each) is None]
        for inner in reversed(nodes):  # innermost first, so that a deep tree takes no deep recursion
            if inner not in _uses:
                _uses[inner] = _found(inner)
    return _uses[node]


def _found(node: tree.Expression | tree.Binding) -> Uses:
    match node:
        case tree.Binding():
            return _in_binding(node)
        case tree.Let():
            return _merged([uses(node.binding), _without(uses(node.body), [node.binding.name.name])])
        case tree.Lambda():
            return _without(uses(node.body), [parameter.name for parameter in node.parameters])
        case tree.Comprehension(loop=tree.OverRange() as loop):
            inside = _without(uses(node.body), [loop.variable.name])
            return _merged([used_by([node.callee]), inside, used_by([loop.start, loop.stop])])
        case tree.Comprehension(loop=tree.OverMeasure() as loop):
            inside = used_by([node.body, loop.condition, loop.key, loop.weight, loop.score])
            for binder in reversed(loop.binders):
                inside = _merged([_without(inside, binder.names), uses(binder.measure)])
            outside = used_by([loop.top, loop.otherwise, node.argument.value if node.argument else None])
            return _merged([used_by([node.callee]), inside, outside])
    return used_by(_parts(node))


def _parts(node: tree.Expression | tree.Slice) -> list[tree.Expression | None]:
    match node:
        case tree.Unary():
            return [node.operand]
        case tree.Operation():
            return list(node.operands)
        case tree.Parenthesised():
            return [node.inner]
        case tree.If():
            return [node.condition, node.then, node.otherwise]
        case tree.Call():
            return [node.callee, *[argument.value for argument in node.arguments]]
        case tree.Slice():
            return [node.start, node.stop, node.stride]
        case tree.Index():
            indices = [_parts(index) if isinstance(index, tree.Slice) else [index] for index in node.indices]
            return [node.array, *[part for index in indices for part in index]]
        case tree.Array():
            return [entry for entry in node.entries if number_in(entry) is None]
    return []


def number_in(node: tree.Expression) -> float | None:
    """The value of a literal such as `2` or `-0.5`."""
    if isinstance(node, tree.Unary) and node.operator == "-" and isinstance(node.operand, tree.Number):
        return -node.operand.value
    return node.value if isinstance(node, tree.Number) else None


def _in_binding(binding: tree.Binding) -> Uses:
    parameters = [parameter for parameters in binding.lists for parameter in parameters]
    names = [parameter.name.name for parameter in parameters]
    types = [*[parameter.type for parameter in parameters], binding.type]
    generic = {name.name: (name, True) for name in bare_sizes(types)}
    parts = [_without(used_by([size for type in types for size in sizes_in(type)]), names)]
    parts += [_without(used_by([parameter.default]), names[:k]) for k, parameter in enumerate(parameters)]
    parts.append(_without(uses(binding.body), names))
    return {**_merged(parts), **generic}


def used_by(nodes: Iterable[tree.Expression | None]) -> Uses:
    return _merged([uses(node) for node in nodes if node is not None])


def _merged(parts: list[Uses]) -> Uses:
    merged: Uses = {}
    for part in parts:
        for name, use in part.items():
            if name not in merged or merged[name][1] > use[1]:
                merged[name] = use
    return merged


def _without(found: Uses, bound: Collection[str]) -> Uses:
    return {name: use for name, use in found.items() if name not in bound}


def sizes_in(type: tree.Type | None) -> tuple[tree.Expression, ...]:
    match type:
        case tree.Space():
            return type.sizes
        case tree.MeasureType():
            return type.space.sizes
        case tree.MapType():
            return (*type.source.sizes, *type.target.sizes)
    return ()


def bare_sizes(types: Iterable[tree.Type | None]) -> Iterator[tree.Name]:
    return (size for type in types for size in sizes_in(type) if isinstance(size, tree.Name))


def bracketed(span: Span) -> str:
    """The text for a hint, as something that can be indexed or multiplied."""
    text = span.excerpt()
    return text if re.fullmatch(r"\w+|\w*\([^()]*\)|\[[^][]*\]", text) else f"({text})"


def unused(taken: Collection[str], letters: str) -> str:
    """A name for a variable in a hint."""
    return next((letter for letter in letters if letter not in taken), "_")


def suggestion(name: str, candidates: Iterable[str]) -> list[str]:
    """A "did you mean" hint, if some name is close. `beta` is close to `β`."""
    spellings = {_spelt_out(candidate): candidate for candidate in candidates}
    close = difflib.get_close_matches(_spelt_out(name), spellings, n=1, cutoff=0.65)
    return [f"did you mean {spellings[close[0]]}?"] if close else []


def _spelt_out(name: str) -> str:
    titles = [unicodedata.name(letter, "") for letter in name]
    letters = [title.split()[-1] if title.startswith("GREEK") else c for c, title in zip(name, titles, strict=True)]
    return "".join(letters).lower().replace("lamda", "lambda")
