"""What maps and functions share: a term with its settings."""

from __future__ import annotations

from typing import Any

import attrs

from dia.check.recipes import Term
from dia_runtime.ir.pipeline import Settings

PYTHON = "<python>"


class Expression:
    """`_name` is what it is called in the terms that operators build, and so in labels and messages."""

    def __init__(self, term: Term, name: str = "f", settings: Settings | None = None) -> None:
        self._term, self._name, self._settings = term, name, settings or Settings()
        self._factors: tuple[Expression, ...] = (self,)

    def _repr_latex_(self) -> str:
        from dia.formulas.display import latex

        return latex(self._term, str(self.type) if hasattr(self, "type") else None)


def settings_of(values: Any) -> Settings:
    """Of each setting, the first value that isn't the default."""
    defaults, chosen = attrs.asdict(Settings(), recurse=False), dict[str, Any]()
    for value in values:
        for name, default in defaults.items() if isinstance(value, Expression) else ():
            if (own := getattr(value._settings, name)) != default:
                chosen.setdefault(name, own)
    return Settings(**chosen)
