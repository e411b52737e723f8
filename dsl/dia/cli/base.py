"""What holds for every command: how its arguments are read, and that SIGTERM cleans up as Ctrl-C does."""

from __future__ import annotations

import glob
import os
import re
from collections import Counter
from typing import Any

import typer
from typer.core import TyperCommand, TyperOption

from dia.files.signals import unwinding_on_signals


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if self.name == "eval":
            args = self._with_negative_last(args)
        args = [name for word in args for name in self._models_matching(word) or [word]]
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(given).items():
            if times > 1 and isinstance(option, TyperOption) and not (option.multiple or option.is_flag):
                raise typer.BadParameter("it takes one value, and is given more than once", ctx, option)
        return super().parse_args(ctx, args)

    def _with_negative_last(self, args: list[str]) -> list[str]:
        """An expression such as `-1` goes after `--`, where it isn't taken for a flag."""
        options = [option for option in self.params if isinstance(option, TyperOption) and not option.is_flag]
        take_values = {flag for option in options for flag in option.opts}
        for i, (before, word) in enumerate(zip(["", *args], args, strict=False)):
            if re.match(r"-(?!-|h$)", word) and before not in take_values and "--" not in args:
                return [*args[:i], *args[i + 1 :], "--", word]
        return args

    def _models_matching(self, word: str) -> list[str]:
        """No shell of Windows expands `*.dia`. Typer can, but it would take the expression `2*x` for a pattern too."""
        names_models = word.lower().endswith(".dia") or (self.name in ("check", "fmt") and "=" not in word)
        if not names_models or not re.search(r"[*?]", word) or os.path.lexists(word):
            return []
        return sorted(glob.glob(word.replace("[", "[[]"), recursive=True))

    def invoke(self, ctx: Any) -> Any:
        with unwinding_on_signals():
            return super().invoke(ctx)
