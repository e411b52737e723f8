"""Which params of a map become parameters of its PyTorch module, under which names, and with which first values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from dia.api.expression import Expression
from dia.check import elaborate
from dia.check.checker import Input
from dia.check.elaborate import Elaborated
from dia.check.names import suggestion
from dia.check.recipes import Term, names_in
from dia.check.statements import Elaborator, unique
from dia.passes.sequence import lowered, lowered_node
from dia.syntax.builder import plain
from dia_runtime.arrays import Floats
from dia_runtime.errors import InputError, Label
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Kind
from dia_runtime.ir.pipeline import Settings
from dia_runtime.ir.walk import ordered
from dia_runtime.run.closed import array_of
from dia_runtime.run.torch import refuse_ode
from dia_runtime.state import Measure


def parameters_of(map: Expression, trainable: object) -> tuple[dict[str, str], dict[str, Floats]]:
    """By the parameter's name: its key among the inputs, and its first value."""
    term = map._term

    def work(elaborator: Elaborator) -> tuple[Elaborator, Elaborated]:
        value = elaborate.map_of(elaborator, term)
        return elaborator, elaborate.elaborated(elaborator, value, elaborator.solver.fresh("d"), term.expression.span)

    elaborator, elaborated = elaborate.with_sizes(work)
    if any(node.op is ops.ODE for node in ordered([stage.result for stage in elaborated.stages])):
        refuse_ode(lowered(elaborated.stages, map._settings.simplify))  # it may have a closed form
    keys = _keys(term, elaborated.inputs)
    if trainable is None:
        names = [name for name, key in keys.items() if _is_trained_by_default(elaborated, key)]
    else:
        names = _chosen(trainable, keys, elaborated, term)
    keys = {name: keys[name] for name in names}
    check_no_size(keys, elaborated)
    first = {name: _first_value(elaborator, elaborated.inputs[key]) for name, key in keys.items()}
    return keys, first


def _keys(term: Term, inputs: Mapping[str, Input]) -> dict[str, str]:
    """The key of each input by name. Of several with one name, the one that `bind` would set keeps it."""
    declarations = {} if term.module is None else term.module.declarations()
    settable = {
        name.span for wanted, (_, line) in declarations.items() for name in names_in(line) if name.name == wanted
    }
    owners: dict[str, str] = {}
    for key, input in inputs.items():
        if input.span in settable:
            owners.setdefault(input.name, key)
    keys: dict[str, str] = {}
    for key, input in inputs.items():
        name = input.name if owners.get(input.name) == key else unique(input.name, {*owners, *keys})
        keys[name] = key
    return keys


def _is_trained_by_default(elaborated: Elaborated, key: str) -> bool:
    node = elaborated.inputs[key].node
    if node.kind is not Kind.ARRAY or not node.shape or key in elaborated.size_keys:
        return False
    # One without a value is missed only if the map reads it.
    return bool(node.args) or key in elaborated.values or node in ordered(stage.result for stage in elaborated.stages)


def _chosen(trainable: object, keys: Mapping[str, str], elaborated: Elaborated, term: Term) -> list[str]:
    listed = [trainable] if isinstance(trainable, str) or not isinstance(trainable, Iterable) else list(trainable)
    params = [name for name, key in keys.items() if elaborated.inputs[key].node.kind is Kind.ARRAY]
    names: list[str] = []
    for name in listed:
        if not isinstance(name, str):
            raise InputError(
                f"trainable must list names of params, as text, but it holds a value of type {type(name).__name__}"
            )
        names.append(name := plain(name))
        if name in params:
            continue
        if name in keys:
            hints = [f'to train a memory, pass a parameter of your own: memory={{"{name}": points}}']
            raise InputError(f"{name} is a measure, not a param", hints=hints)
        if term.module is not None and name in term.module.declarations():
            raise InputError(f"{name} is a dim, so it can't be trained")
        hints = suggestion(name, params) or [f"its params are: {', '.join(params[:20]) or 'none'}"]
        raise InputError(f"the map has no param {name}", hints=hints)
    return names


def check_no_size(keys: Mapping[str, str], elaborated: Elaborated) -> None:
    for name, key in keys.items():
        if key in elaborated.size_keys:
            label = Label(elaborated.inputs[key].span)
            raise InputError(
                f"{name} decides a size, a count or which branch is checked, so it can't be trained", [label]
            )


def _first_value(elaborator: Elaborator, input: Input) -> Floats:
    given = elaborator.values.get(input.node.attribute)
    if given is not None and not isinstance(given, Measure):
        return given
    elaborate.check_complete(elaborator, [input.node])
    elaborate.check_memories(elaborator.inputs, elaborator.values, [input.node])
    return array_of(lowered_node(input.node), elaborator.values, np.dtype(float), Settings(), [Label(input.span)])
