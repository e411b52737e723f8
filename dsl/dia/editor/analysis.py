"""One text as the checker sees it, with the files that it imports."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from importlib import resources
from pathlib import Path

from dia.check.definitions import Definition, Names, definitions
from dia.check.recipes import File, Module, imported_by, prelude
from dia.check.survey import ForgivingLoader, Survey
from dia.syntax import tree
from dia.syntax.parser import read_text, source_of
from dia_runtime.errors import DiaError, InputError, Source, Span

PRELUDE = Path(str(resources.files("dia").joinpath("prelude.dia"))).resolve()

Buffers = Callable[[Path], str | None]
"""The text that the editor has for a file, saved or not, if it is open."""


class _Loader(ForgivingLoader):
    def __init__(self, buffers: Buffers) -> None:
        super().__init__()
        self._buffers = buffers
        self.texts: dict[Path, str | DiaError] = {}

    def text(self, path: Path) -> str | DiaError:
        try:
            if (text := self._buffers(path.resolve())) is not None:
                return text
            if path.exists() and not path.is_file():  # reading a pipe would stop the server
                return InputError(f"can't read {path}: it is no ordinary file")
            return read_text(path)
        except DiaError as error:
            return error
        except (OSError, RuntimeError) as error:
            return InputError(f"can't read {path}: {error}")

    def source(self, path: Path) -> Source:
        text = self.texts[path] = self.text(path)
        if isinstance(text, DiaError):
            raise text
        return source_of(text, str(path), library=True)


class Analysis:
    """Nothing runs, no assert is judged, and no file is read but dia source."""

    def __init__(self, text: str, path: Path | None, buffers: Buffers) -> None:
        self.text, self.path, self._loader = text, path, _Loader(buffers)
        name = str(path or "the text")
        try:
            self.file = self._loader.file(source_of(text, name), path)
        except DiaError as error:
            empty = Source(name, "")
            self.file = File(empty, (tree.Broken(Span(empty, 0, 0), error, (), True),), {})
        self.source = self.file.source

    @cached_property
    def survey(self) -> Survey:
        """Only errors and hovers wait for it."""
        return Survey(Module((self.file,)), is_prelude=self.path is not None and self.path.resolve() == PRELUDE)

    def holds_for(self, text: str) -> bool:
        """Whether neither the text nor any file that it imports has changed."""
        return text == self.text and all(
            str(self._loader.text(path)) == str(old) for path, old in self._loader.texts.items()
        )

    def path_of(self, source: Source) -> Path | None:
        if source is self.source:
            return self.path
        return PRELUDE if source is prelude()["id"].span.source else Path(source.name).resolve()

    def statement_at(self, offset: int) -> tree.Statement | None:
        """The last one that starts there or before."""
        return next((each for each in reversed(self.file.statements) if each.span.start <= offset), None)

    def import_of(self, source: Source) -> tree.Import | None:
        """The first statement that leads to an imported file."""
        for statement in self.file.statements:
            if isinstance(statement, tree.Import):
                file = self.file.imports[statement.path]
                if any(each.source is source for each in (file, *imported_by(file))):
                    return statement
        return None

    def names_read(self, statement: tree.Statement) -> Names:
        """The definitions that a statement's names stand for. For one that doesn't parse, those of the whole file."""
        return self._definitions[1] if isinstance(statement, tree.Broken) else self._reads.get(statement, {})

    def names_before(self, offset: int) -> Names:
        """The file's own, and those that it imports."""

        def statements(file: File) -> list[tree.Statement]:
            return [each for each in file.statements if file is not self.file or each.span.start < offset]

        return definitions(Module((self.file,)), statements)[1]

    @cached_property
    def _definitions(self) -> tuple[list[Definition], Names]:
        return definitions(Module((self.file,)))

    @cached_property
    def _reads(self) -> dict[object, Names]:
        reads: dict[object, Names] = {}
        for definition in self._definitions[0]:
            reads.setdefault(definition.origin, {}).update(definition.reads)
        return reads
