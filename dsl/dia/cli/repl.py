"""`dia repl`."""

from __future__ import annotations

import io
import sys
from collections.abc import Iterable
from typing import Annotated

import typer

from dia.cli import options
from dia.cli.console import is_terminal, noticing, say
from dia.cli.shell import COMMANDS, Shell
from dia.interactive.script import entries_in, is_remark, is_unfinished


def command(
    file: Annotated[str | None, typer.Argument(metavar="[FILE]", help="A .dia file to load first.")] = None,
    sets: options.SetOption = None,
    params: options.ParamsOption = None,
    backend: options.BackendOption = options.Backend.auto,
    device: options.DeviceOption = options.Device.cpu,
    dtype: options.DtypeOption = None,
    threads: options.ThreadsOption = None,
    no_simplify: options.NoSimplifyOption = False,
    rtol: options.RtolOption = None,
    max_step: options.MaxStepOption = None,
    noise_seed: options.NoiseSeedOption = None,
) -> None:
    """Start the REPL. Standard input that isn't a terminal is run as a script."""
    settings = options.settings_of(backend, threads, no_simplify, rtol, max_step, noise_seed, device)
    shell = Shell(settings, dtype and dtype.value)
    texts = options.assignments("--set", sets)
    if file is None and (sets or params):
        raise typer.BadParameter("it needs a FILE whose values it sets", param_hint="--set" if sets else "--params")
    if file is not None:
        with noticing() as notices:
            shell.session = shell.session.loaded(file, notices, params or (), texts)
    if is_terminal(sys.stdin):
        _converse(shell)
    elif not _follow(shell, _script()):
        raise typer.Exit(1)


def _script() -> Iterable[str]:
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8", errors="replace", newline=None)
    return sys.stdin or ()


def _follow(shell: Shell, lines: Iterable[str]) -> bool:
    """Go on past an entry that fails, and say whether none did."""
    succeeded = True
    for number, text in entries_in(lines):
        succeeded = shell.answer(text, "<stdin>", number) and succeeded
        if shell.finished:
            break
    return succeeded


def _converse(shell: Shell) -> None:
    from dia.cli.terminal import Completions, line_editor

    purposes = {name: purpose for name, (_, purpose) in COMMANDS.items()}
    editor = line_editor(Completions(shell.names, purposes), is_unfinished)
    say("dia: type a statement or an expression. :help lists the commands, and Ctrl-D leaves.")
    if shell.session.paths:
        shell.report_loaded()
    remarks = ""  # a comment belongs to the definition after it
    while not shell.finished:
        try:
            text = editor.prompt()
        except KeyboardInterrupt:
            continue
        except EOFError:
            return
        try:
            lines, remarks = (remarks + text).split("\n"), f"{remarks}{text}\n" if text and is_remark(text) else ""
            for _, entry in entries_in(lines):
                if not shell.answer(entry) or shell.finished:
                    break
        except KeyboardInterrupt:
            print("interrupted", file=sys.stderr)
