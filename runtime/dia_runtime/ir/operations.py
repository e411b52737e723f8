"""Each primitive, described once: its name, its shape rule, its array form and its native form.

An array form takes a namespace (NumPy's or one like it), the node and its operands. All operands have
the same number of leading axes (a batch, then tokens), which broadcast, before the axes of their shape.

A native form has the primitive's name, in `native/forms.py` or, if entrywise, in `native/entrywise.py` or
`native/elementary.py`. An entrywise primitive can do with the name of a function of the C library instead.
Whatever holds a primitive with neither runs on arrays.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import attrs

from dia_runtime.ir import array_forms, powers
from dia_runtime.ir.array_forms import Array, Namespace
from dia_runtime.ir.node import Kind, Node
from dia_runtime.ir.size import Shape, known

ShapeRule: TypeAlias = Callable[[list[Shape], Any], Shape]


@attrs.frozen
class Primitive:
    name: str
    shape: ShapeRule | None  # from the operands' shapes and the attribute; None where the caller gives it
    array: Callable[..., Array]
    kind: Kind = Kind.ARRAY
    entrywise: bool = False  # on equal shapes, or on a number and an array
    arity: int = 0  # above 0 for an entrywise function that programs call by this name
    exact: tuple[int, ...] = ()  # operands that keep their own precision: indices, seeds, conditions
    folds: bool = True
    native: bool = False
    library: str = ""


def _widest(shapes: list[Shape], _: object) -> Shape:
    return max(shapes, key=len)


def _number(shapes: list[Shape], _: object) -> Shape:
    return ()


def _entrywise(
    name: str,
    form: Callable[..., Array] | str = "",
    arity: int = 0,
    kind: Kind = Kind.ARRAY,
    exact: tuple[int, ...] = (),
    native: bool = False,
    library: str = "",
) -> Primitive:
    """`form` is a function of the namespace and the operands, or the name of one in the namespace."""

    def array(xp: Namespace, node: Node, *operands: Array) -> Array:
        rank = len(node.shape)
        spread = [
            x if len(of.shape) == rank else x.reshape(*x.shape, *[1] * rank)
            for of, x in zip(node.args, operands, strict=True)
        ]
        return getattr(xp, form or name)(*spread) if isinstance(form, str) else form(xp, *spread)

    return Primitive(
        name, _widest, array, kind, entrywise=True, arity=arity, exact=exact, native=native, library=library
    )


def _logical(name: str, form: Callable[..., Array]) -> Primitive:
    return _entrywise(name, form, kind=Kind.TRUTH, native=True)


def _comparison(name: str) -> Primitive:
    return _logical(name, lambda xp, a, b: array_forms.decided(xp, getattr(xp, name)(a, b), a, b))


def _reduction(name: str, form: Callable[[Namespace, Array], Array]) -> Primitive:
    return Primitive(name, _number, lambda xp, node, a: form(xp, array_forms.flat(a, node.args[0].shape)), native=True)


PRIMITIVES = {
    primitive.name: primitive
    for primitive in [
        *[
            _entrywise(name, native=True)
            for name in ("add", "subtract", "multiply", "divide", "remainder", "negative", "maximum", "minimum")
        ],
        _entrywise("power", array_forms.power, native=True, library="pow"),
        *[_entrywise(name, arity=1, native=True) for name in ("sqrt", "abs", "floor", "sign")],
        *[_entrywise(name, arity=1, native=True, library=name) for name in ("exp", "log", "sin", "cos", "tanh")],
        _entrywise("acos", "arccos", arity=1, native=True, library="acos"),
        _entrywise("atan2", "arctan2", arity=2, native=True, library="atan2"),
        _entrywise("erf", array_forms.erf, arity=1, native=True, library="erf"),
        *[_comparison(name) for name in ("less", "less_equal", "equal", "not_equal")],
        _logical("and", lambda xp, a, b: xp.where((a == 0) | (b == 0), 0, a * b)),
        _logical("or", lambda xp, a, b: xp.where((a == 1) | (b == 1), 1, a + b)),
        _logical("not", lambda xp, a: 1 - a),
        _entrywise("select", array_forms.select, exact=(0,), native=True),
        _reduction("sum", lambda xp, a: xp.sum(a, axis=-1)),
        _reduction("largest", lambda xp, a: xp.amax(a, axis=-1)),
        _reduction("smallest", lambda xp, a: xp.amin(a, axis=-1)),
        _reduction("norm", lambda xp, a: xp.sqrt(xp.einsum("...i,...i->...", a, a))),
        # A vector on either side, or on both: that is `dot`.
        Primitive("matmul", lambda shapes, _: (*shapes[0][:-1], *shapes[1][1:]), array_forms.matmul, native=True),
        Primitive(
            "outer",
            lambda shapes, _: (*shapes[0], *shapes[1]),
            lambda xp, node, a, b: a[..., :, None] * b[..., None, :],
            native=True,
        ),
        Primitive(
            "transpose", lambda shapes, _: shapes[0][::-1], lambda xp, node, a: xp.swapaxes(a, -1, -2), native=True
        ),
        Primitive(
            "diag",
            lambda shapes, _: shapes[0] * 2 if len(shapes[0]) == 1 else shapes[0][:1],
            array_forms.diag,
            native=True,
        ),
        Primitive("solve", lambda shapes, _: shapes[1], array_forms.solve, native=True),
        Primitive("expm", lambda shapes, _: shapes[0], array_forms.expm, folds=False),
        # What the simplifier makes: no program names these.
        _entrywise("finite", powers.finite, native=True),
        Primitive("repetition", _widest, powers.repetition, exact=(2,), folds=False),
        Primitive("exponential mean", _widest, powers.exponential_mean, folds=False),
        # Of numbers and vectors.
        Primitive(
            "concat",
            lambda shapes, _: (sum(shape[0] if shape else 1 for shape in shapes),),
            array_forms.concat,
            native=True,
        ),
        Primitive("array", lambda shapes, _: (len(shapes), *shapes[0]), array_forms.array, native=True),
        Primitive("reshape", None, array_forms.reshape, native=True),
        # index(array, i) has the axis for its attribute, and slice(array, start) the axis and the stride.
        Primitive(
            "index",
            lambda shapes, axis: shapes[0][:axis] + shapes[0][axis + 1 :],
            array_forms.index,
            exact=(1,),
            native=True,
        ),
        Primitive("slice", None, array_forms.sliced, exact=(1,), native=True),
        Primitive(
            "fill",
            None,
            lambda xp, node, a: xp.broadcast_to(
                a.reshape(*a.shape, *[1] * len(node.shape)), (*a.shape, *known(node.shape))
            ),
            native=True,
        ),
        Primitive("eye", None, lambda xp, node: xp.eye(node.shape[0])[None], folds=False),
        Primitive("linspace", None, array_forms.linspace, native=True),
        # random(seed), whose attribute names a method of NumPy's generator.
        Primitive("random", None, array_forms.random, exact=(0,), folds=False),
    ]
}
