"""Checks a module that grows by one unit at a time, at the cost of that unit alone."""

from __future__ import annotations

from contextlib import suppress

import attrs

from dia.check import elaborate
from dia.check.recipes import Datum, File, Given, Module
from dia.check.statements import Elaborator
from dia.check.values import Value
from dia_runtime.errors import DiaError
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Node


@attrs.frozen(eq=False)
class Checked:
    """The two passes of `elaborate.checked` where they stopped: one infers dims, and the other checks.

    Both know the module as `start`, which is what it was when they began. `scope` has the values of its names, and
    `changed` the keys of the params that have had new values since, which matters only if a size reads one.
    """

    start: Module
    inference: Elaborator
    inferred_scope: dict[str, Value]
    elaborator: Elaborator
    scope: dict[str, Value]
    changed: frozenset[str] = frozenset()

    @staticmethod
    def of(module: Module) -> Checked:
        inference, elaborator = Elaborator(inferring=True), Elaborator()
        inference.forgiving = True
        with elaborate.checking():
            return Checked(module, inference, inference.module(module), elaborator, elaborator.module(module))

    def extended(self, unit: File | Datum) -> Checked | None:
        """Nothing, if all must be checked again: the unit gives a dim its value, draws without a seed, or is wrong."""
        inferred_scope, scope = dict(self.inferred_scope), dict(self.scope)
        with elaborate.checking(), suppress(DiaError):
            self.inference.unit(self.start, unit, inferred_scope)
            if not any(module is self.start for module, _, _ in self.inference.solved_dims()):
                self.elaborator.checked = elaborate.files_of(Module((unit,)))
                drawn = len(self.elaborator.draws)
                self.elaborator.unit(self.start, unit, scope)
                if len(self.elaborator.draws) == drawn:
                    return attrs.evolve(self, inferred_scope=inferred_scope, scope=scope)._if_sound()
        return None

    def with_value(self, name: str, value: Given) -> Checked | None:
        """Nothing, unless the name is a param, and the new value changes no size."""
        node = self.scope[name]
        if isinstance(node, Node) and node.op is ops.PARAM and node.shape == getattr(value, "shape", None):
            return attrs.evolve(self, changed=self.changed | {node.attribute})._if_sound()
        return None

    def _if_sound(self) -> Checked | None:
        return self if self.changed.isdisjoint(self.elaborator.size_keys) else None
