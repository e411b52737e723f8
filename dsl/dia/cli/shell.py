"""The REPL's answers to entries and `:commands`, wherever they are typed."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import attrs

from dia import files
from dia.api.entries import Entry, declaration_text, entries, entry, library_names, type_of
from dia.api.evaluation import evaluated, term_of
from dia.api.model import Model, names_of
from dia.check.names import suggestion, uses
from dia.check.recipes import Module, Term, names_in
from dia.cli import options, results
from dia.cli.answers import report_verdicts, value_text
from dia.cli.console import complain, noticing, say
from dia.cli.progress import progress_bar
from dia.interactive.experiment import experiment, seed_text, texts_of
from dia.interactive.inputs import Inputs
from dia.interactive.saving import source_text
from dia.interactive.script import is_command, is_remark
from dia.interactive.session import Session
from dia.interactive.stages import stage_rows
from dia.pictures import check_picture_path
from dia.pictures.design import OPTIONS, design_of
from dia.pictures.film import record
from dia.pictures.particles import course_through, drawn
from dia.syntax import tree
from dia.syntax.builder import plain
from dia.syntax.parser import parse_entry, parse_expression, source_of
from dia_runtime.errors import InputError, Source
from dia_runtime.ir.pipeline import Settings
from dia_runtime.summary import rows_text

COMMANDS = {
    ":type": ("EXPR", "its type, without running it"),
    ":show": ("[MAP]", "the state that a map needs, and its stages"),
    ":plot": ("[MAP, CONTEXT, QUERY, NAME=EXPR] [FILE]", "draw a run, or one measure; by default main and context"),
    ":load": ("FILE | NAME FILE", "a model's definitions; or data, as a measure or as a param's value"),
    ":set": ("NAME = VALUE", "change a dim, param or memory, and all that uses it"),
    ":reload": ("", "read the files again, and redo what was typed"),
    ":save": ("FILE", "the definitions so far, as a .dia file"),
    ":help": ("[NAME]", "a name's signature, comment and source"),
    ":quit": ("", "leave; so does Ctrl-D"),
}


class Shell:
    def __init__(self, settings: Settings | None = None, dtype: str | None = None) -> None:
        self.session, self.settings, self.dtype = Session(), settings or Settings(), dtype
        self.finished = False
        self._saved: dict[Path, bytes] = {}

    def names(self) -> list[str]:
        return [*names_of(self.session.model), *library_names()]

    def answer(self, text: str, origin: str = "<input>", line: int = 1) -> bool:
        """Carry out one entry, and say whether it succeeded."""
        try:
            if is_command(text):
                self._command(*re.findall(r"(:\w*)\s*(.*)", text.strip(), re.DOTALL)[0])
                return True
            return is_remark(text) or self._enter(attrs.evolve(source_of(text, origin), first_line=line))
        except BrokenPipeError:
            raise
        except Exception as error:
            complain(error)
            return False

    def _enter(self, source: Source) -> bool:
        parsed = parse_entry(source)
        if not isinstance(parsed, tuple):
            term = Term(source, self.session.model_for(uses(parsed))._module)
            if (word := parsed.span.text) in ("help", "quit", "exit") and word not in self.session.model:
                raise InputError(f"{word} is not defined", hints=["commands start with a colon: :help, :quit"])
            with progress_bar():
                value = evaluated(term, self.settings, self.dtype)
            say(value_text(value, type_of(term)))
            return True
        with noticing() as notices:
            with progress_bar():
                self.session, verdicts = self.session.typed(source, notices)
            for statement in parsed:
                if isinstance(statement, tree.Import):
                    say(f"imported {statement.path}")
                for name in names_in(statement):
                    say(declaration_text(self._entry(name.name)))
        at_prompt = source.name == "<input>"  # where no line has a number
        return report_verdicts(attrs.evolve(verdict, line=None) if at_prompt else verdict for verdict in verdicts)

    def _entry(self, name: str) -> Entry:
        if plain(name) in self.session.names.scope:
            return self.session.names.entry(plain(name))
        found = entry(Model(Module()), plain(name))
        if found is None:
            raise InputError(f"{name} is not defined", hints=suggestion(name, self.names()))
        return found

    def _model_for(self, text: str) -> Model:
        return self.session.model_for(uses(parse_expression(source_of(text, "<input>"))))

    def _command(self, word: str, rest: str) -> None:
        """Any start of a command's name will do, if it is the start of no other."""
        matches = [word] if word in COMMANDS else [name for name in COMMANDS if name.startswith(word)]
        if len(matches) != 1:
            hints = [f"write {' or '.join(matches)}"] if 1 < len(matches) < 4 else suggestion(word, COMMANDS)
            raise InputError(f"there is no command {word}", hints=hints or [":help lists them"])
        (name,), usage = matches, COMMANDS[matches[0]][0]
        if (rest and not usage) or (not rest and usage[:1] not in ("", "[")):
            raise InputError(f"write {name} {usage}")
        action: Callable[[str], None] = getattr(self, f"_{name[1:]}")
        action(rest)

    def _type(self, text: str) -> None:
        term = term_of(text, self._model_for(text)._module, {}, "<input>")
        found = Entry(term.expression.span.excerpt(), "", type_of(term), False)
        say(declaration_text(found))

    def _show(self, text: str) -> None:
        text = text or self._main()
        map = options.map_of(self._model_for(text), text, self.settings)
        say(f"{value_text(map)}\n{rows_text(stage_rows(map))}")

    def _main(self) -> str:
        if "main" not in self.session.names.scope:
            raise InputError("there is no map main", hints=["name a map after the command, or write: map main = …"])
        return "main"

    def _plot(self, text: str) -> None:
        ending = re.search(r"""(?:^|[\s,]+)("[^"]+"|'[^']+'|[^\s,]+)$""", text)
        if ending and files.names_file(_unquoted(ending[1])):
            text, path = text[: ending.start()], _unquoted(ending[1])
        else:
            path = next(name for number in count(1) if not Path(name := f"plot-{number}.png").exists())
        check_picture_path(path)
        call = parse_expression(source_of(f"plot({text})", "<input>"))
        if not isinstance(call, tree.Call) or sum(argument.name is None for argument in call.arguments) > 4:
            raise InputError(f"write :plot {COMMANDS[':plot'][0]}")
        given = [argument.value.span.text for argument in call.arguments if not argument.name]
        subject, *parts = given or [self._main()]
        named = {argument.name.name: argument.value for argument in call.arguments if argument.name}
        observe = {name: value.span.text for name, value in named.items() if name not in OPTIONS}
        drawing: dict[str, Any] = {name: value.span.text for name, value in named.items() if name in OPTIONS}
        if isinstance(names := named.pop("log", None), tree.Array):
            drawing["log"] = [name.span.text for name in names.entries]
        usual = [name for name in ("context", "query", "query_positions") if name in self.session.names.scope]
        read = [subject, *parts, *[value.span.text for value in named.values()], *usual]
        model = self._model_for(f"[{', '.join(read)}]")
        draw: Callable[[], object]
        with progress_bar():
            if not parts and type_of(term := term_of(subject, model._module, {}, "<input>")).startswith("P("):
                design = design_of(model._module, path, observe, title=subject, **drawing)
                film = record(course_through(evaluated(term, self.settings), design), design)
                outcome, draw = film.outcome, partial(drawn, film)
            else:
                inputs = Inputs(model, self.settings, self.dtype)
                model, start = inputs.run_of(texts_of(subject, observe, drawing), *parts)
                design = design_of(model._module, path, observe, title=subject, **drawing)
                outcome, draw = experiment(model, options.map_of(model, subject, self.settings), start, design)
        if outcome.noise_seed is not None and self.settings.noise_seed is None:
            say(seed_text(outcome.noise_seed))
        if observe:
            results.print_observed(outcome, thin=True)
        with progress_bar():
            draw()
        say(f"wrote {path}")

    def _load(self, text: str) -> None:
        named = re.fullmatch(r"([^\W\d]\w*)(?:\s+|\s*=\s*)(.+)", text)
        with noticing() as notices:
            if named and not _unquoted(text).lower().endswith(".dia"):
                self.session = self.session.with_data(named[1], _unquoted(named[2]), notices)
                say(declaration_text(self._entry(named[1])))
            elif files.names_file(_unquoted(text)) and not _unquoted(text).lower().endswith(".dia"):
                raise InputError("data needs a name", hints=[f"as in: :load context {text}"])
            else:
                self.session = self.session.loaded(_unquoted(text), notices)
                self.report_loaded()

    def report_loaded(self) -> None:
        names = list(names_of(Model(Module(self.session.model._module.units[-1:]))))
        listed = ", ".join(names[:12]) + f" and {len(names) - 12} more" * (len(names) > 12)
        say(f"loaded {self.session.paths[-1]}: {listed or 'no names'}")

    def _set(self, text: str) -> None:
        name, _, value = (part.strip() for part in text.partition("="))
        if not name.isidentifier() or not value:
            raise InputError(f"write :set {COMMANDS[':set'][0]}")
        with noticing() as notices, progress_bar():
            self.session = self.session.with_value(name, _unquoted(value), notices)
        say(declaration_text(self._entry(name)))

    def _reload(self, _: str) -> None:
        with noticing() as notices, progress_bar():
            self.session = self.session.reloaded(notices)
        say(f"reloaded {', '.join(dict.fromkeys(map(str, self.session.paths))) or 'the session'}")

    def _save(self, text: str) -> None:
        forced, path = text.endswith("!"), Path(_unquoted(text.removesuffix("!").rstrip())).expanduser()
        if path.suffix.lower() != ".dia":
            raise InputError(f"can't write {path}: its name must end in .dia")
        files.check_writable(path)
        if path.exists() and not forced and path.read_bytes() != self._saved.get(path.resolve()):
            cause = "has changed since it was saved" if path.resolve() in self._saved else "exists already"
            raise InputError(f"{path} {cause}", hints=[f"to replace it, write :save {text} !"])
        with noticing() as notices:
            saved = source_text(self.session.model._module, notices).encode()
        with files.replacing(path) as stream:
            stream.write(saved)
        self._saved[path.resolve()] = saved
        say(f"wrote {path}")

    def _help(self, name: str) -> None:
        if name.startswith(":") and name in COMMANDS:
            say(f"{name} {COMMANDS[name][0]}\n{COMMANDS[name][1]}")
            if name == ":plot":
                say(f"NAME=EXPR is observed, but for {', '.join(OPTIONS)}, which are as the flags of dia run")
        elif name:
            found = self._entry(name)
            say("\n".join(filter(None, [declaration_text(found), found.comment])))
            if found.span:
                say(f"\n{found.span.text}")
        else:
            say("Type a statement or an expression. Tab completes names, and turns \\mu into μ and \\diamond into ◇.\n")
            say(rows_text([(f"{word} {usage}", purpose) for word, (usage, purpose) in COMMANDS.items()]))
            if defined := entries(self.session.model):
                say("\n" + "\n".join(map(declaration_text, defined)))

    def _quit(self, _: str) -> None:
        self.finished = True


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" else text
