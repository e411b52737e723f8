"""Keeps an analysis of each open text, and tells the editor its errors."""

from __future__ import annotations

import asyncio
from importlib.metadata import version
from pathlib import Path
from typing import Any

from lsprotocol import types
from pygls import uris
from pygls.lsp.server import LanguageServer
from pygls.workspace import TextDocument

from dia.editor.analysis import Analysis
from dia.editor.positions import Positions
from dia_runtime.errors import DiaError, Label, Span

_PAUSE = 0.01  # seconds: the edits that came in during one check are all read before the next


class Server(LanguageServer):
    def __init__(self) -> None:
        super().__init__("dia", version("dia-lang"), text_document_sync_kind=types.TextDocumentSyncKind.Full)
        self._analyses: dict[str, Analysis] = {}
        self._published: dict[str, tuple[Analysis, int | None]] = {}
        self._timer: asyncio.TimerHandle | None = None

    def analysis(self, uri: str) -> Analysis:
        document = self.workspace.get_text_document(uri)
        if document.uri not in self._analyses or not self._analyses[document.uri].holds_for(document.source):
            self._analyses[document.uri] = Analysis(document.source, _path_of(uri), self._buffer)
        return self._analyses[document.uri]

    def positions(self, text: str) -> Positions:
        return Positions(text, self.workspace.position_codec)

    def at(self, params: Any) -> tuple[Analysis, int]:
        """What a request's document and position stand for."""
        analysis = self.analysis(params.text_document.uri)
        offset = self.positions(analysis.text).offset(params.position)
        return analysis, min(offset, len(analysis.source.text))

    def location(self, uri: str, analysis: Analysis, span: Span) -> types.Location:
        path = analysis.path_of(span.source)
        if span.source is analysis.source or path is None:
            return types.Location(uri, self.positions(analysis.text).range(span))
        document = self._document(path)
        text = document.source if document else span.source.text
        return types.Location(document.uri if document else path.as_uri(), self.positions(text).range(span))

    def check_soon(self, first: str | None) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(_PAUSE, self._check_all, first)

    def forget(self, uri: str) -> None:
        self._analyses.pop(uri, None)
        self._published.pop(uri, None)
        self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, []))

    def _check_all(self, first: str | None) -> None:
        """An edit of one text may change the errors of any that imports it."""
        for document in sorted(self.workspace.text_documents.values(), key=lambda each: each.uri != first):
            uri = document.uri
            try:
                analysis = self.analysis(uri)
                if self._published.get(uri) == (analysis, document.version):
                    continue
                self._published[uri] = analysis, document.version
                diagnostics = [self._diagnostic(uri, analysis, error) for error in analysis.survey.errors]
            except Exception as error:  # or the errors of an older text would stay
                self._published.pop(uri, None)
                message = f"dia itself failed, with {type(error).__name__}: {str(error)[:300]}"
                diagnostics = [types.Diagnostic(types.Range(*[types.Position(0, 0)] * 2), message, source="dia")]
            self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, diagnostics, document.version))

    def _diagnostic(self, uri: str, analysis: Analysis, error: DiaError) -> types.Diagnostic:
        """An error in an imported file is shown on the import."""
        labels = error._labels or (Label(Span(analysis.source, 0, 0)),)
        place, title = labels[0].span, error.message
        if place.source is not analysis.source:
            title = f"in {Path(place.source.name).name}, line {place.line}: {title}"
            own = [label.span for label in labels if label.span.source is analysis.source]
            statement = analysis.import_of(place.source)
            place = own[0] if own else statement.span if statement else Span(analysis.source, 0, 0)
        notes = [f"{label.span.excerpt(40)} {label.text}".strip() for label in labels if label.text]
        related = [
            types.DiagnosticRelatedInformation(self.location(uri, analysis, label.span), label.text or error.message)
            for label in labels
            if label.span != place
        ]
        return types.Diagnostic(
            self.location(uri, analysis, place).range,
            "\n".join([title, *notes, *error._hints]),
            types.DiagnosticSeverity.Error,
            source="dia",
            related_information=related,
        )

    def _document(self, path: Path) -> TextDocument | None:
        documents = self.workspace.text_documents.values()
        return next((each for each in documents if (own := _path_of(each.uri)) and own.resolve() == path), None)

    def _buffer(self, path: Path) -> str | None:
        document = self._document(path)
        return document.source if document else None


def _path_of(uri: str) -> Path | None:
    """A text that has never been saved has none."""
    path = uris.to_fs_path(uri)
    return Path(path) if path else None
