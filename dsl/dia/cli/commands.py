"""The registry of commands. Each is a module with a function `command`, imported only when it is needed."""

from __future__ import annotations

from importlib import import_module
from typing import Annotated

import typer

from dia.cli.base import Command

COMMANDS = {
    "run": "dia.cli.run",
    "check": "dia.cli.check",
    "fmt": "dia.cli.fmt",
    "show": "dia.cli.show",
    "eval": "dia.cli.evaluate",
    "repl": "dia.cli.repl",
    "sweep": "dia.cli.sweep",
    "import": "dia.cli.importing",
    "lsp": "dia.cli.lsp",
}


def application(names: list[str]) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    app.callback()(_root)
    for name in names:
        app.command(name, cls=Command)(import_module(COMMANDS[name]).command)
    return app


def dispatch(arguments: list[str]) -> int:
    app = application([arguments[0]] if arguments[0] in COMMANDS else list(COMMANDS))
    try:
        typer.main.get_command(app).main(arguments, prog_name="dia")
    except SystemExit as exit:
        return exit.code if isinstance(exit.code, int) else 1
    return 0


def _version(wanted: bool | None) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"dia {version('dia-lang')}")
        raise typer.Exit


def _root(
    version: Annotated[bool | None, typer.Option("--version", callback=_version, help="Print the version.")] = False,
) -> None:
    """A small typed language for in-context maps. Without a command, it starts the REPL."""
