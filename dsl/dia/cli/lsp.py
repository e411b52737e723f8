"""`dia lsp`."""

from __future__ import annotations

from typing import Annotated

import typer

from dia_runtime.machine import library


def command(
    stdio: Annotated[bool, typer.Option("--stdio", help="Changes nothing; some editors pass it.")] = False,
) -> None:
    """Serve an editor, by the Language Server Protocol on standard input and output."""
    library("pygls", "lsp", "the language server")
    from dia.editor.protocol import serve

    serve()
