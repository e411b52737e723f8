"""`dia lsp`."""

from __future__ import annotations

from importlib.util import find_spec
from typing import Annotated

import typer

from dia_runtime.errors import InputError


def command(
    stdio: Annotated[bool, typer.Option("--stdio", help="Changes nothing; some editors pass it.")] = False,
) -> None:
    """Serve an editor, by the Language Server Protocol on standard input and output."""
    if find_spec("pygls") is None:
        raise InputError("the language server needs pygls", hints=["install it with: pip install 'dia-lang[lsp]'"])
    from dia.editor.protocol import serve

    serve()
