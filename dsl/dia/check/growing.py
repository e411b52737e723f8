"""Checks a module that grows by one unit at a time, at the cost of that unit alone."""

from __future__ import annotations

from contextlib import suppress

import attrs

from dia.check import elaborate
from dia.check.recipes import Datum, File, Module
from dia.check.statements import Elaborator
from dia.check.values import Value
from dia_runtime.errors import DiaError


@attrs.frozen(eq=False)
class Checked:
    """The two passes of `elaborate.checked` where they stopped: one infers dims, and the other checks.

    Both know the module as `start`, which is what it was when they began. `scope` has the values of its names.
    """

    start: Module
    inference: Elaborator
    inferred_scope: dict[str, Value]
    elaborator: Elaborator
    scope: dict[str, Value]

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
                    return attrs.evolve(self, inferred_scope=inferred_scope, scope=scope)
        return None
