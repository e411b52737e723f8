"""The messages of the Language Server Protocol that dia answers."""

from __future__ import annotations

import gc
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from lsprotocol import types

from dia.editor import colouring
from dia.editor.calls import help_at
from dia.editor.completion import Choice, choices
from dia.editor.hovering import comment_of, heading, hover
from dia.editor.references import definition_at, reference_at
from dia.editor.server import Server
from dia.syntax.formatting import formatted
from dia_runtime.errors import DiaError

_Kind = types.CompletionItemKind
_KINDS = {"symbol": _Kind.Text, "file": _Kind.File, "keyword": _Kind.Keyword, "function": _Kind.Function}
_KINDS |= {"typeParameter": _Kind.TypeParameter, "property": _Kind.Property}


def serve() -> None:
    """On standard input and output, until the editor says to stop."""
    server = Server()
    legend = types.SemanticTokensLegend(colouring.TYPES, colouring.MODIFIERS)
    features: list[tuple[str, Callable[..., Any], object]] = [
        (types.TEXT_DOCUMENT_DID_OPEN, _edited, None),
        (types.TEXT_DOCUMENT_DID_CHANGE, _edited, None),
        (types.TEXT_DOCUMENT_DID_SAVE, _edited, None),
        (types.TEXT_DOCUMENT_DID_CLOSE, _closed, None),
        (types.WORKSPACE_DID_CHANGE_WATCHED_FILES, _changed_on_disk, None),
        (types.TEXT_DOCUMENT_HOVER, _hover, None),
        (types.TEXT_DOCUMENT_DEFINITION, _definition, None),
        (types.TEXT_DOCUMENT_COMPLETION, _completion, types.CompletionOptions(["\\", '"', "/"])),
        (types.TEXT_DOCUMENT_SIGNATURE_HELP, _signature, types.SignatureHelpOptions(["(", ","])),
        (types.TEXT_DOCUMENT_FORMATTING, _formatting, None),
        (types.TEXT_DOCUMENT_SEMANTIC_TOKENS_FULL, _semantic_tokens, legend),
    ]
    for method, handler, options in features:
        server.feature(method, options)(partial(handler, server))
    gc.freeze()  # or a full collection walks all the libraries in the middle of an answer
    server.start_io()


def _edited(server: Server, params: Any) -> None:
    server.check_soon(params.text_document.uri)


def _changed_on_disk(server: Server, params: types.DidChangeWatchedFilesParams) -> None:
    server.check_soon(None)


def _closed(server: Server, params: types.DidCloseTextDocumentParams) -> None:
    server.forget(params.text_document.uri)
    server.check_soon(None)


def _hover(server: Server, params: types.HoverParams) -> types.Hover | None:
    analysis, offset = server.at(params)
    reference = reference_at(analysis, offset)
    if reference is None or not (text := hover(analysis, reference)):
        return None
    # All of it is code, so that a comment is never taken for Markdown.
    fence = "`" * max([3, *[len(run) + 1 for run in re.findall("`+", text)]])
    contents = types.MarkupContent(types.MarkupKind.Markdown, f"{fence}dia\n{text}\n{fence}")
    return types.Hover(contents, server.positions(analysis.text).range(reference.name.span))


def _definition(server: Server, params: types.DefinitionParams) -> types.Location | None:
    analysis, offset = server.at(params)
    span = definition_at(analysis, offset)
    return server.location(params.text_document.uri, analysis, span) if span else None


def _completion(server: Server, params: types.CompletionParams) -> list[types.CompletionItem]:
    analysis, offset = server.at(params)
    if not (found := choices(analysis, offset)):
        return []
    typed = server.positions(analysis.text).range(found[0].typed)
    return [_item(choice, typed, f"{rank:06}") for rank, choice in enumerate(found)]


def _item(choice: Choice, typed: types.Range, rank: str) -> types.CompletionItem:
    symbol = choice.symbol
    return types.CompletionItem(
        choice.label,
        kind=_KINDS.get(colouring.type_of(symbol) if symbol else choice.kind, _Kind.Variable),
        detail=heading(symbol) if symbol else choice.text,
        documentation=(symbol and comment_of(symbol)) or None,
        sort_text=rank,
        text_edit=types.TextEdit(typed, choice.text),
    )


def _signature(server: Server, params: types.SignatureHelpParams) -> types.SignatureHelp | None:
    if (found := help_at(*server.at(params))) is None:
        return None
    units = server.workspace.position_codec.client_num_units
    places = [(units(found.label[:start]), units(found.label[:end])) for start, end in found.parameters]
    parameters = [types.ParameterInformation(place) for place in places]
    signature = types.SignatureInformation(found.label, comment_of(found.symbol) or None, parameters)
    return types.SignatureHelp([signature], 0, found.active)


def _formatting(server: Server, params: types.DocumentFormattingParams) -> list[types.TextEdit]:
    old = server.workspace.get_text_document(params.text_document.uri).source
    with suppress(DiaError):
        if (new := formatted(old)) != old:
            return [types.TextEdit(server.positions(old).whole(), new)]
    return []


def _semantic_tokens(server: Server, params: types.SemanticTokensParams) -> types.SemanticTokens:
    analysis = server.analysis(params.text_document.uri)
    tokens = list(colouring.coloured(analysis))
    ends = server.positions(analysis.text).ascending(end for each in tokens for end in (each.span.start, each.span.end))
    data, before = list[int](), types.Position(0, 0)
    for token, start, end in zip(tokens, ends, ends, strict=False):
        column = start.character - before.character * (start.line == before.line)
        modifiers = sum(1 << colouring.MODIFIERS.index(each) for each in token.modifiers)
        data += [start.line - before.line, column, end.character - start.character]
        data += [colouring.TYPES.index(token.type), modifiers]
        before = start
    return types.SemanticTokens(data)
