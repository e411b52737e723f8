"""How long `dia lsp` takes to answer an edit of an imported model's file. Exits 1 where the goal is missed.

    python editor.py [MODEL ...]

A model is a name on the hub, which is downloaded, or a folder that `dia import` wrote. pygls's client sends the edited
text, and waits for its errors and then for the answer to a request, if the row has one. Each edit is made in
definitions from all over the file. The peer is `dia check` on the same file.
"""

import argparse
import asyncio
import itertools
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from lsprotocol import types
from pygls.lsp.client import LanguageClient

import dia

DIA = str(Path(sys.executable).with_name("dia"))
MODELS = ["openai-community/gpt2", "google-bert/bert-base-uncased", "google-t5/t5-small"]
ROUNDS, PLACES = 3, 8
MOST_MILLISECONDS = 200

# What is typed at the start of a definition's body, whether that is an error, and what is asked then.
EDITS = {
    "a right edit": ("let one = 1 in ", False, None),
    "an unknown name": ("let one = uno in ", True, None),
    "a wrong size": ("let one = [1] + [1, 2] in ", True, None),
    "an open bracket": ("exp(", True, None),
    "hover": ("let one = 1 in let two = one in ", False, ("hover", types.HoverParams, -4)),
    "completion": ("ex ", True, ("completion", types.CompletionParams, -1)),
    "signature help": ("exp(", True, ("signatureHelp", types.SignatureHelpParams, 0)),
    "semantic tokens": ("let one = 1 in ", False, ("semanticTokens/full", types.SemanticTokensParams, None)),
}


class Editor:
    def __init__(self, path):
        self.uri, self.text = path.resolve().as_uri(), path.read_text("utf-8")
        self.client, self.published, self.versions = (
            LanguageClient("benchmark", "1"),
            asyncio.Queue(),
            itertools.count(),
        )
        self.client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(lambda params: self.published.put_nowait(params))

    async def open(self):
        await self.client.start_io(DIA, "lsp")
        await self.client.initialize_async(types.InitializeParams(types.ClientCapabilities()))
        item = types.TextDocumentItem(self.uri, "dia", next(self.versions), self.text)
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        assert not (await self.published.get()).diagnostics

    async def edit(self, offset, typed, is_wrong, request):
        before = self.text[:offset] + typed
        document = types.VersionedTextDocumentIdentifier(version=next(self.versions), uri=self.uri)
        change = types.TextDocumentContentChangeWholeDocument(before + self.text[offset:])
        self.client.text_document_did_change(types.DidChangeTextDocumentParams(document, [change]))
        errors = await self.published.get()
        assert (errors.version, bool(errors.diagnostics)) == (document.version, is_wrong), errors
        if request:
            method, params, shift = request
            column = len(before.rpartition("\n")[2].encode("utf-16-le")) // 2
            cursor = [] if shift is None else [types.Position(before.count("\n"), column + shift)]
            asked = params(types.TextDocumentIdentifier(self.uri), *cursor)
            assert await self.client.protocol.send_request_async(f"textDocument/{method}", asked), (method, before)

    async def close(self):
        await self.client.shutdown_async(None)
        self.client.exit(None)
        await self.client.stop()


async def milliseconds(work):
    start = time.perf_counter()
    await work
    return 1000 * (time.perf_counter() - start)


async def report(name, path):
    """Whether the slowest place for each edit, by its median, meets the goal."""
    editor = Editor(path)
    check = asyncio.to_thread(subprocess.run, [DIA, "check", path], check=True, stdout=subprocess.DEVNULL)
    peer, first = await milliseconds(check), await milliseconds(editor.open())
    places = [match.end() for match in re.finditer(r"(?m)^(?:let|map) [^=\n]* =\s+", editor.text)]
    places = places[:: -(-len(places) // PLACES)]
    print(f"{name}: {editor.text.count(chr(10))} lines, edited at {len(places)} places")
    print(f"  dia check {peer:.0f} ms; from the server's start to its first answer {first:.0f} ms")
    is_met = True
    for title, edit in EDITS.items():
        rounds = [[await milliseconds(editor.edit(place, *edit)) for place in places] for _ in range(ROUNDS)]
        times = [statistics.median(each) for each in zip(*rounds, strict=True)]
        median, worst = statistics.median(times), max(times)
        print(f"  {title:16} {median:4.0f} ms, {peer / median:3.0f}x as fast; at the slowest place {worst:4.0f} ms")
        is_met &= worst < MOST_MILLISECONDS
    await editor.close()
    return is_met


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=MODELS, metavar="MODEL")
    is_met = True
    for name in parser.parse_args().models:
        with tempfile.TemporaryDirectory() as scratch:
            if not (path := Path(name) / "model.dia").exists():
                dia.import_model(name, scratch)
                path = Path(scratch) / "model.dia"
            is_met &= asyncio.run(report(name, path))
    print(f"goal: under {MOST_MILLISECONDS} ms at the slowest place, " + ("met" if is_met else "missed"))
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
