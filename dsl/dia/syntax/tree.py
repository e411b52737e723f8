"""The syntax tree. Names are NFKC-normalised, and each operator has one spelling (`◇`, `<=`, `-`)."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeAlias

import attrs

from dia_runtime.errors import DiaError, Span


@attrs.frozen(eq=False)
class Number:
    span: Span
    value: float


@attrs.frozen(eq=False)
class Name:
    span: Span
    name: str


@attrs.frozen(eq=False)
class Unary:
    span: Span
    operator: str  # - not
    operand: Expression


@attrs.frozen(eq=False)
class Operation:
    """A run of operators of one precedence, which is flat however long it is.

    The runs are: `or` · `and` · comparisons · `+ -` · `◇` · `* / % @`; and `^`, with two operands.
    """

    span: Span
    operators: tuple[str, ...]
    operands: tuple[Expression, ...]


@attrs.frozen(eq=False)
class Parenthesised:
    span: Span
    inner: Expression


@attrs.frozen(eq=False)
class If:
    span: Span
    condition: Expression
    then: Expression
    otherwise: Expression


@attrs.frozen(eq=False)
class Let:
    span: Span
    binding: Binding
    body: Expression


@attrs.frozen(eq=False)
class Lambda:
    """`x => …`, `(μ, x) => …` or `(μ, x, s) => …`."""

    span: Span
    parameters: tuple[Name, ...]
    body: Expression


@attrs.frozen(eq=False)
class Argument:
    name: Name | None
    value: Expression


@attrs.frozen(eq=False)
class Call:
    span: Span
    callee: Expression
    arguments: tuple[Argument, ...]


@attrs.frozen(eq=False)
class Slice:
    span: Span
    start: Expression | None
    stop: Expression | None
    stride: Expression | None


@attrs.frozen(eq=False)
class Index:
    span: Span
    array: Expression
    indices: tuple[Expression | Slice, ...]


@attrs.frozen(eq=False)
class Array:
    span: Span
    entries: tuple[Expression, ...]


@attrs.frozen(eq=False)
class OverRange:
    """`for variable in start..stop`."""

    span: Span
    variable: Name
    start: Expression
    stop: Expression


@attrs.frozen(eq=False)
class Binder:
    """`for (point, position) in measure`."""

    span: Span
    point: Name
    position: Name | None
    measure: Expression

    @property
    def names(self) -> list[str]:
        return [name.name for name in (self.point, self.position) if name]


@attrs.frozen(eq=False)
class OverMeasure:
    """`for … for … if … top … by … weighted … softmax … else …`."""

    span: Span
    binders: tuple[Binder, ...]
    condition: Expression | None
    top: Expression | None
    key: Expression | None
    weight: Expression | None
    score: Expression | None
    otherwise: Expression | None


@attrs.frozen(eq=False)
class Comprehension:
    """`callee(body for …, argument)`, or `[body for …]` where there is no callee."""

    span: Span
    callee: Expression | None
    body: Expression
    loop: OverRange | OverMeasure
    argument: Argument | None


Expression: TypeAlias = (
    Number | Name | Unary | Operation | Parenthesised | If | Let | Lambda | Call | Index | Array | Comprehension
)


@attrs.frozen(eq=False)
class Space:
    """`R`, with no sizes, `R^d` or `R^(m, n)`."""

    span: Span
    sizes: tuple[Expression, ...]


@attrs.frozen(eq=False)
class MeasureType:
    span: Span
    space: Space


@attrs.frozen(eq=False)
class MapType:
    span: Span
    causal: bool
    source: Space
    arrow: str  # -> ~>
    target: Space


Type: TypeAlias = Space | MeasureType | MapType


@attrs.frozen(eq=False)
class Parameter:
    name: Name
    type: Type | None
    default: Expression | None


@attrs.frozen(eq=False)
class Binding:
    """`name(first list)(second list) : type = body`."""

    span: Span
    name: Name
    lists: tuple[tuple[Parameter, ...], ...]
    type: Type | None
    body: Expression


@attrs.frozen(eq=False)
class Import:
    span: Span
    path: str


@attrs.frozen(eq=False)
class Dim:
    span: Span
    entries: tuple[tuple[Name, Expression | None], ...]


@attrs.frozen(eq=False)
class Param:
    span: Span
    names: tuple[Name, ...]
    type: Type | None
    default: Expression | None


@attrs.frozen(eq=False)
class Memory:
    span: Span
    name: Name
    type: Type
    default: Expression | None


@attrs.frozen(eq=False)
class Definition:
    span: Span
    keyword: str  # let map
    binding: Binding


@attrs.frozen(eq=False)
class Assert:
    span: Span
    claim: Expression


@attrs.frozen(eq=False)
class Broken:
    """Text that doesn't parse, or an import that can't be read. It may have been meant to define `names`."""

    span: Span
    error: DiaError
    names: tuple[Name, ...]
    is_import: bool


Statement: TypeAlias = Import | Dim | Param | Memory | Definition | Assert | Broken


@attrs.frozen(eq=False)
class Comment:
    """From the `#` to the end of its line. Its span tells which nodes it stands in or between."""

    span: Span


@attrs.frozen(eq=False)
class Program:
    statements: tuple[Statement, ...]
    comments: tuple[Comment, ...]


def subexpressions(node: object) -> list[Expression]:
    """The outermost expressions inside a node, or inside a tuple of nodes."""
    if isinstance(node, Number | Name | Span | str | bool | None):
        return []
    parts = node if isinstance(node, tuple) else attrs.astuple(node, recurse=False)  # type: ignore[arg-type]
    return [inner for part in parts for inner in ([part] if isinstance(part, Expression) else subexpressions(part))]


def nodes(root: object) -> Iterator[object]:
    """A node or a tuple of nodes, and all the nodes inside, each before its parts and in the order of the text."""
    waiting = [root]
    while waiting:
        node = waiting.pop()
        if isinstance(node, tuple):
            waiting += reversed(node)
        elif not isinstance(node, Span | str | bool | DiaError | None):
            yield node
            if not isinstance(node, Number | Name):
                waiting += reversed(attrs.astuple(node, recurse=False))  # type: ignore[arg-type]
