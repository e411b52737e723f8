"""The syntax tree. Names are NFKC-normalised, and each operator has one spelling (`◇`, `<=`, `-`)."""

from __future__ import annotations

from typing import TypeAlias

import attrs

from dia_runtime.errors import Span

_node = attrs.frozen(eq=False)


@_node
class Number:
    span: Span
    value: float


@_node
class Name:
    span: Span
    name: str


@_node
class Unary:
    span: Span
    operator: str  # - not
    operand: Expression


@_node
class Operation:
    """A run of operators of one precedence, which is flat however long it is.

    The runs are: `or` · `and` · comparisons · `+ -` · `◇` · `* / % @`; and `^`, with two operands.
    """

    span: Span
    operators: tuple[str, ...]
    operands: tuple[Expression, ...]


@_node
class Parenthesised:
    span: Span
    inner: Expression


@_node
class If:
    span: Span
    condition: Expression
    then: Expression
    otherwise: Expression


@_node
class Let:
    span: Span
    binding: Binding
    body: Expression


@_node
class Lambda:
    """`x => …`, `(μ, x) => …` or `(μ, x, s) => …`."""

    span: Span
    parameters: tuple[Name, ...]
    body: Expression


@_node
class Argument:
    name: Name | None
    value: Expression


@_node
class Call:
    span: Span
    callee: Expression
    arguments: tuple[Argument, ...]


@_node
class Slice:
    span: Span
    start: Expression | None
    stop: Expression | None
    stride: Expression | None


@_node
class Index:
    span: Span
    array: Expression
    indices: tuple[Expression | Slice, ...]


@_node
class Array:
    span: Span
    entries: tuple[Expression, ...]


@_node
class OverRange:
    """`for variable in start..stop`."""

    span: Span
    variable: Name
    start: Expression
    stop: Expression


@_node
class OverMeasure:
    """`for (point, position) in measure if … weighted … softmax … else …`."""

    span: Span
    point: Name
    position: Name | None
    measure: Expression
    condition: Expression | None
    weight: Expression | None
    score: Expression | None
    otherwise: Expression | None


@_node
class Comprehension:
    """`callee(body for …)`, or `[body for …]` where there is no callee."""

    span: Span
    callee: Expression | None
    body: Expression
    loop: OverRange | OverMeasure


Expression: TypeAlias = (
    Number | Name | Unary | Operation | Parenthesised | If | Let | Lambda | Call | Index | Array | Comprehension
)


@_node
class Space:
    """`R`, with no sizes, `R^d` or `R^(m, n)`."""

    span: Span
    sizes: tuple[Expression, ...]


@_node
class MeasureType:
    span: Span
    space: Space


@_node
class MapType:
    span: Span
    causal: bool
    source: Space
    arrow: str  # -> ~>
    target: Space


Type: TypeAlias = Space | MeasureType | MapType


@_node
class Parameter:
    name: Name
    type: Type | None
    default: Expression | None


@_node
class Binding:
    """`name(first list)(second list) : type = body`."""

    span: Span
    name: Name
    lists: tuple[tuple[Parameter, ...], ...]
    type: Type | None
    body: Expression


@_node
class Import:
    span: Span
    path: str


@_node
class Dim:
    span: Span
    entries: tuple[tuple[Name, Expression | None], ...]


@_node
class Param:
    span: Span
    names: tuple[Name, ...]
    type: Type | None
    default: Expression | None


@_node
class Memory:
    span: Span
    name: Name
    type: Type
    default: Expression | None


@_node
class Definition:
    span: Span
    keyword: str  # let map
    binding: Binding


@_node
class Assert:
    span: Span
    claim: Expression


Statement: TypeAlias = Import | Dim | Param | Memory | Definition | Assert
