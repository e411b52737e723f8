"""What comes in from Python is checked here, and leaves as an `InputError` if it is wrong."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from dia_runtime.errors import InputError, RunError


def expect(value: object, type: object, name: str, wanted: str) -> None:
    from typeguard import TypeCheckError, check_type

    try:
        check_type(value, type)
    except TypeCheckError:
        found = repr(value) if isinstance(value, str | int | float | None) else f"a {value.__class__.__name__}"
        raise InputError(f"{name} must be {wanted}, not {found[:60]}") from None


def expect_count(value: object, name: str) -> None:
    import numbers

    expect(value, numbers.Integral, name, "a whole number")
    if isinstance(value, bool) or (isinstance(value, numbers.Integral) and value < 1):
        raise InputError(f"{name} must be at least 1, not {value}")


def out_of_memory(error: MemoryError) -> RunError:
    return RunError("there is not enough memory for this", hints=[str(error)] if str(error) else [])


@contextmanager
def within_memory() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise out_of_memory(error) from None
