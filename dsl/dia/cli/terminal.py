"""The REPL's line editor: history, colours, completion, and input that runs over several lines."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping

import platformdirs
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.filters import is_searching
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.lexers import PygmentsLexer
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.styles import Style

from dia.formulas.symbols import SYMBOLS
from dia.syntax.highlighting import DiaLexer
from dia.syntax.words import RESERVED

PROMPT, CONTINUATION = "dia> ", "...> "

_KEYWORDS = sorted({*RESERVED, "dim", "param", "memory", "map", "assert", "import", "weighted"})
_TAKES_A_FILE = re.compile(r'\s*:(?:load(?:\s+\w+)?|save)\s+(\S*)|.*\bimport\s*"([^"]*)')
# The terminal's own colours, which suit a light and a dark background alike.
_STYLE = {
    "prompt": "ansigreen bold",
    "pygments.keyword": "ansimagenta",
    "pygments.keyword.type": "ansicyan",
    "pygments.name.function": "bold",
    "pygments.literal.number": "ansicyan",
    "pygments.literal.string": "ansigreen",
    "pygments.operator": "ansiyellow",
    "pygments.comment": "ansibrightblack italic",
}


class Completions(Completer):
    def __init__(self, names: Callable[[], Iterable[str]], commands: Mapping[str, str]) -> None:
        self._names, self._commands = names, commands

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        before = document.current_line_before_cursor
        if typed := re.search(r"\\([A-Za-z]*)$", before):
            for name in [typed[1]] if typed[1] in SYMBOLS else SYMBOLS:
                if name.startswith(typed[1]):
                    yield Completion(SYMBOLS[name], -len(typed[0]), display=f"{SYMBOLS[name]} \\{name}")
        elif typed := re.fullmatch(r"\s*(:\w*)", document.text_before_cursor):
            for name, purpose in self._commands.items():
                if name.startswith(typed[1]):
                    yield Completion(name, -len(typed[1]), display_meta=purpose)
        elif typed := _TAKES_A_FILE.fullmatch(before):
            path = Document(typed[1] or typed[2] or "")
            yield from PathCompleter(expanduser=True).get_completions(path, complete_event)
        elif typed := re.search(r"(?<!\w)[^\W\d]\w*$", before):
            for name in dict.fromkeys([*sorted(self._names()), *_KEYWORDS]):
                if name.startswith(typed[0]):
                    yield Completion(name, -len(typed[0]))


def _history() -> History:
    """Kept between sessions, where there is a place for it."""
    try:
        folder = platformdirs.user_state_path("dia", appauthor=False)
        if not folder.is_absolute():  # there is no home folder
            return InMemoryHistory()
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "history").touch(mode=0o600)
        (folder / "history").open("ab").close()
    except (OSError, RuntimeError):
        return InMemoryHistory()
    return FileHistory(folder / "history")


def line_editor(completions: Completer, is_unfinished: Callable[[str], bool]) -> PromptSession[str]:
    keys = KeyBindings()

    @keys.add("enter", filter=~is_searching)
    def enter(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if buffer.complete_state and buffer.complete_state.current_completion:
            buffer.complete_state = None
        elif is_unfinished(buffer.text) and buffer.document.lines[-1].strip():  # an empty line gives up
            buffer.insert_text("\n")
        else:
            buffer.validate_and_handle()

    @keys.add("escape", "enter")
    def new_line(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    return PromptSession(
        [("class:prompt", PROMPT)],
        prompt_continuation=[("class:prompt", CONTINUATION)],
        multiline=True,
        key_bindings=keys,
        history=_history(),
        lexer=PygmentsLexer(DiaLexer),
        style=Style.from_dict(_STYLE),
        include_default_pygments_style=False,
        color_depth=ColorDepth.MONOCHROME if os.environ.get("NO_COLOR") else None,
        completer=completions,
        complete_while_typing=False,
        reserve_space_for_menu=4,
    )
