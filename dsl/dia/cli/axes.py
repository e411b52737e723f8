"""The values that `--over` gives: an expression, a list with commas, a range a..b, or a file."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping

import numpy as np

from dia import files
from dia.api.evaluation import evaluated, term_of
from dia.api.model import Model, bound
from dia.check import draws
from dia.check.definitions import names_read
from dia.check.elaborate import draws_of
from dia.interactive.inputs import Inputs, declared_rank, noted, used_by_value
from dia_runtime.errors import InputError
from dia_runtime.ir.array_forms import is_whole


def values_of(
    model: Model, name: str, text: str, swept: Collection[str], context: str | None, notices: list[str]
) -> object:
    declarations = model._module.declarations()
    if name not in declarations:
        bound(model._module, {name: 0})  # says what can be set
    if files.names_file(text):
        return noted(files.read_array(text, None if declared_rank(declarations[name][1]) else 1, name), notices)

    def value(part: str) -> float | np.ndarray:
        with files.unless_a_file(text):
            check_fixed(model, "--over", name, part, swept, context)
            module = Inputs(model, notices=notices).model_for(part, context)._module
            found = evaluated(term_of(part, module, {}, f"<values of {name}>"))
        if not isinstance(found, float | np.ndarray):
            raise InputError(f"the values of {name} must be numbers, and {part.strip()} is not")
        return found

    if list(_outside_brackets(text, ",")):
        return value(f"[{text}]")
    dots = next(_outside_brackets(text, ".."), None)
    if dots is None:
        return value(text)
    parts = text[:dots], text[dots + 2 :]
    hints = [f"0..5 is 0, 1, 2, 3, 4; for other steps, write {name}='linspace(a, b, count)'"]
    if not all(map(str.strip, parts)) or parts[1].startswith(".") or list(_outside_brackets(parts[1], "..")):
        raise InputError(f"{text} is no range: write a..b", hints=hints)
    ends = [np.asarray(value(part)) for part in parts]
    if any(end.shape or not is_whole(np, end) for end in ends):
        raise InputError(f"the ends of {text} must be whole numbers", hints=hints)
    start, stop = (round(float(end)) for end in ends)
    if stop <= start:
        raise InputError(f"{name} has no values: a range stops before its end", hints=hints)
    return range(start, stop)


def _outside_brackets(text: str, mark: str) -> Iterator[int]:
    depth = 0
    for index, character in enumerate(text):
        depth += (character in "([") - (character in ")]")
        if depth == 0 and text.startswith(mark, index):
            yield index


def check_draws(model: Model, swept: Mapping[str, str], values: Mapping[str, object], texts: Iterable[str]) -> None:
    """Swept values are worked out before the study, whose `texts` would not see a draw without a seed in them."""
    lists = [text for text in swept.values() if not files.names_file(text) and not list(_outside_brackets(text, ".."))]
    if any(name in text for text in lists for name in draws.NAMES):
        module = bound(model._module, {name: np.asarray(each)[0] for name, each in values.items()})
        expressions = [f"[{text}]" for text in lists] + [text for text in texts if not files.names_file(text)]
        draws_of([term_of(text, module, {}) for text in expressions])


def check_fixed(model: Model, flag: str, name: str, text: str, swept: Collection[str], context: str | None) -> None:
    """A flag's value is worked out once, so it would silently take a swept name at its default."""
    instead = {} if context is None else {"context": used_by_value(context, "context")}
    read = names_read(model._module, used_by_value(text, f"value of {name}"), instead)
    for used in swept:
        if used in read and used != name:
            raise InputError(
                f"{flag} {name}=… depends on {used}, which is swept",
                hints=[f"it is worked out only once; for {name} to follow {used}, make that its default in the file"],
            )
