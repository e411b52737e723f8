"""pygls's client drives `dia lsp` in a process of its own. In a text, ‸ marks the cursor."""

import asyncio
import os
import re
import sys
from pathlib import Path

import pytest
from lsprotocol import types
from pygls.lsp.client import LanguageClient
from pygls.uris import to_fs_path

from dia.cli import main
from places import ROOT

DIA = str(Path(sys.executable).with_name("dia"))
WIDE = "let 𝜇0 = 1  map w = (μ, x) => x  map ww = w ◇ w  "  # characters of 2, 3 and 4 bytes, before the cursor


class Editor:
    """It counts columns with Python's codecs, and not as the server does."""

    def __init__(self, encoding, line_end):
        self.encoding, self.line_end, self.folder = encoding, line_end, None
        self.loop, self.client = asyncio.new_event_loop(), LanguageClient("test", "1")
        self.texts, self.version, self.published = {}, 0, asyncio.Queue()
        self.client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(lambda params: self.published.put_nowait(params))
        self.wait(self.client.start_io(DIA, "lsp"))
        offered = types.ClientCapabilities(general=types.GeneralClientCapabilities(position_encodings=[encoding]))
        self.capabilities = self.wait(self.client.initialize_async(types.InitializeParams(offered))).capabilities
        self.client.initialized(types.InitializedParams())

    def wait(self, coroutine):
        return self.loop.run_until_complete(asyncio.wait_for(coroutine, 200))

    def units(self, text):
        return len(text.encode()) if self.encoding == "utf-8" else len(text.encode("utf-16-le")) // 2

    def uri(self, name):
        return name if name.startswith("untitled:") else (self.folder / name).as_uri()

    def position(self, before):
        lines = re.split("\r\n|\n", before)
        return types.Position(len(lines) - 1, self.units(lines[-1]))

    def index(self, text, position):
        start = sum(map(len, re.findall("[^\n]*\n", text)[: position.line]))
        return next(k for k in range(start, len(text) + 1) if self.units(text[start:k]) == position.character)

    def marked(self, text, range):
        """The line of a range, with « and » around it."""
        start, end = self.index(text, range.start), self.index(text, range.end)
        return (text[:start].split("\n")[-1] + f"«{text[start:end]}»" + text[end:].split("\n")[0]).rstrip("\r")

    def type(self, text, name="model.dia"):
        """Gives the document and the cursor."""
        uri, text, self.version = self.uri(name), text.replace("\n", self.line_end), self.version + 1
        cursor, text = self.position(text.partition("‸")[0]), text.replace("‸", "")
        if uri in self.texts:
            document = types.VersionedTextDocumentIdentifier(version=self.version, uri=uri)
            changes = [types.TextDocumentContentChangeWholeDocument(text)]
            self.client.text_document_did_change(types.DidChangeTextDocumentParams(document, changes))
        else:
            item = types.TextDocumentItem(uri, "dia", self.version, text)
            self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        self.texts[uri] = text
        return types.TextDocumentIdentifier(uri), cursor

    def close(self, uri):
        del self.texts[uri]
        self.client.text_document_did_close(types.DidCloseTextDocumentParams(types.TextDocumentIdentifier(uri)))

    def next_errors(self, name="model.dia", version=None):
        while True:
            found = self.wait(self.published.get())
            if found.uri == self.uri(name) and version in (None, found.version):
                return list(found.diagnostics)

    def errors(self, text, name="model.dia"):
        self.type(text, name)
        return self.next_errors(name, self.version)

    def ask(self, method, params):
        async def answer():
            return await self.client.protocol.send_request_async(f"textDocument/{method}", params)

        return self.wait(answer())

    def hover(self, text):
        found = self.ask("hover", types.HoverParams(*self.type(text)))
        return found and "\n".join(found.contents.value.split("\n")[1:-1])

    def definition(self, text):
        found = self.ask("definition", types.DefinitionParams(*self.type(text)))
        if found is None:
            return None
        path = Path(to_fs_path(found.uri))
        return path.name, self.marked(self.texts.get(found.uri) or path.read_bytes().decode("utf-8-sig"), found.range)

    def completions(self, text):
        return {item.label: item for item in self.ask("completion", types.CompletionParams(*self.type(text)))}

    def signature(self, text):
        found = self.ask("signatureHelp", types.SignatureHelpParams(*self.type(text)))
        if found is None:
            return None
        (signature,) = found.signatures
        ends = [types.Position(0, end) for end in signature.parameters[found.active_parameter].label]
        return self.marked(signature.label, types.Range(*ends))

    def applied(self, edit, name="model.dia"):
        text = self.texts[self.uri(name)]
        return text[: self.index(text, edit.range.start)] + edit.new_text + text[self.index(text, edit.range.end) :]

    def colours(self, text):
        document, _ = self.type(text)
        data = self.ask("semanticTokens/full", types.SemanticTokensParams(document)).data
        legend, text = self.capabilities.semantic_tokens_provider.legend, self.texts[document.uri]
        found, line, column = [], 0, 0
        for down, right, length, type, bits in zip(*[iter(data)] * 5, strict=True):
            line, column = line + down, right + column * (down == 0)
            start, end = (self.index(text, types.Position(line, column + k)) for k in (0, length))
            modifiers = [each for k, each in enumerate(legend.token_modifiers) if bits >> k & 1]
            found.append((text[start:end], " ".join([legend.token_types[type], *modifiers])))
        return found


@pytest.fixture(scope="module", params=[("utf-8", "\n"), ("utf-16", "\r\n")], ids=["UTF-8", "UTF-16, CRLF"])
def started(request):
    editor = Editor(*request.param)
    yield editor
    editor.wait(editor.client.shutdown_async(None))
    editor.client.exit(None)
    editor.wait(editor.client.stop())
    assert editor.client._server.returncode == 0
    assert editor.wait(editor.client._server.stderr.read()) == b""
    editor.loop.close()


@pytest.fixture
def editor(started, tmp_path):
    started.folder = tmp_path / "a földer"
    started.folder.mkdir()
    yield started
    for uri in list(started.texts):
        started.close(uri)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("start", ["", "\ufeff", "# a\u2028# b\x0c\x85\n"], ids=["plain", "BOM", "other breaks"])
def test_places_count_in_the_editors_units(editor, monkeypatch, start, line_end):
    monkeypatch.setattr(editor, "line_end", line_end)
    assert editor.capabilities.position_encoding == editor.encoding
    for before in start, start + "\n# ◇\n\n":
        (error,) = editor.errors(f"{before}{WIDE}let a = μ0 + centre\n")
        assert editor.marked(editor.texts[editor.uri("model.dia")], error.range).endswith("μ0 + «centre»")
        assert editor.hover(f"{before}{WIDE}let b = [1, 2] let a = ‸b+𝜇0\n") == "let b : R^2"
        assert "let «𝜇0» = 1" in editor.definition(f"{before}{WIDE}let b = 1 let a = b+‸μ0\n")[1]
        edit = editor.completions(f"{before}{WIDE}let a = \\m‸ + 1\n")["\\mu"].text_edit
        assert editor.applied(edit).endswith(f"{WIDE}let a = μ + 1{line_end}")


def test_errors_come_and_go_as_one_types(editor):
    errors = editor.errors("let a = [1, 2] + [1, 2, 3]\nlet b = a +\nmap f = centre\nlet c = a + b")
    assert [error.range.start.line for error in errors] == [0, 2, 2]
    assert errors[0].message.splitlines()[1:] == ["[1, 2] is in R^2", "[1, 2, 3] is in R^3"]
    assert [each.message for each in errors[0].related_information] == ["is in R^3"]
    assert errors[2].message == "centre is not defined\ndid you mean center?"
    assert editor.errors("let a = [1, 2]") == []


def test_nothing_is_run_or_judged(editor):
    endless = "let ν = push((normalize ◇ attn(eye(3), eye(3), eye(3)))^1e15, sphere(1e6, 3, seed=1))"
    assert editor.errors(f"{endless}\nassert 1 == 2\nassert mean(ν) == [0, 0, 0]") == []
    assert editor.hover(f"{endless}\nlet m‸ = mean(ν)") == "let m : R^3"


def test_an_imported_model_needs_no_weights(editor):
    (editor.folder / "gpt2.dia").write_bytes((ROOT / "tests/data/0.1.0/models/gpt2/model.dia").read_bytes())
    assert editor.errors('import "gpt2.dia"\nmap half = block(0, step=0.5) ◇ start') == []
    assert editor.hover('import "gpt2.dia"\nmap f = head‸(0, 0)').endswith("head(l: R, h: R)(μ, x) : R^4 ~> R^2")
    assert "where L = " in editor.hover('import "gpt2.dia"\nlet a = Q‸')


def test_an_import_is_read_from_its_buffer_while_it_is_open(editor):
    (editor.folder / "layers.dia").write_text("let v = [1, 2]")
    assert editor.errors('import "layers.dia"\nlet a = v + [1, 2]') == []
    editor.type("let v = [1, 2, 3]", "layers.dia")
    assert ["R^3 and R^2" in error.message for error in editor.next_errors()] == [True]
    editor.type("let v = [1, 2\n", "layers.dia")
    (error,) = editor.next_errors()
    assert error.message.startswith("in layers.dia, line 1: this `[` is never closed")
    assert editor.marked(editor.texts[editor.uri("model.dia")], error.range) == '«import "layers.dia"»'
    assert error.related_information[0].location.uri == editor.uri("layers.dia")
    editor.close(editor.uri("layers.dia"))
    assert editor.next_errors() == []
    (editor.folder / "layers.dia").unlink()
    editor.client.workspace_did_change_watched_files(types.DidChangeWatchedFilesParams([]))
    assert "can't read" in editor.next_errors()[0].message


def test_imports_that_cannot_be_read(editor):
    (editor.folder / "latin.dia").write_bytes(b"# \xe9")
    (editor.folder / "back.dia").write_text('import "model.dia"')
    os.mkfifo(editor.folder / "pipe.dia")
    text = "\n".join(f'import "{name}"' for name in ("", "pipe.dia", "latin.dia", "back.dia", "\0"))
    assert sorted(error.range.start.line for error in editor.errors(text)) == [0, 1, 2, 3, 4]


def test_a_text_without_a_file_or_past_the_limit(editor):
    assert len(editor.errors("let a = b", "untitled:1")) == 1
    assert "larger than 4 MB" in editor.errors("#" * 4_000_001)[0].message


MODEL = """\
dim d = 3, r = 2
# The keys.
param K : R^(r, d)  # *not* ```bold```
map pull(β: R)(μ, x) : R^d ~> R^d =
    let q = K @ x in
    mean(y for (y, t) in μ softmax β * dot(q, K @ y))
let twice(z) = 2 * z
map main = causal(pull(twice(1))) + twice([1, 2, 3])
let other = twice(eye(2))
let square(v: R^n) = outer(v, v)
let half = 1 / 2
"""


@pytest.mark.parametrize(
    ("place", "expected"),
    [
        ("d‸ = 3", "dim d = 3"),
        ("K‸ @ y", "# The keys.\n# *not* ```bold```\nparam K : R^(2, 3)\n# R^(r, d), where r = 2, d = 3"),
        ("ma‸in", "map main : causal R^3 ~> R^3"),
        ("‸pull(twice", "map pull(β: R) : R^d ~> R^d\n# where d = 3"),
        ("let ‸twice", "let twice(z) : R^3  # in other uses: R^(2, 2)"),
        ("‸square", "let square(v: R^n) : R^(n, n)"),
        ("‸half", "let half : R = 0.5"),
        ("dot(‸q", "q : R^2"),
        ("let ‸q", "q : R^2"),
        ("mean(‸y", "y : R^3"),
        ("in ‸μ", "μ : P(R^3)"),
        ("2 * ‸z", "z : R^3  # in other uses: R^(2, 2)"),
        ("‸dot", "# the inner product of two vectors\ndot(a, b)"),
        ("sof‸tmax", None),
        ("The k‸eys", None),
    ],
)
def test_hover(editor, place, expected):
    assert editor.hover(MODEL.replace(place.replace("‸", ""), place, 1)) == expected


def test_hover_in_a_text_with_errors(editor):
    assert editor.hover("let a = [1, 2]\nlet b = (a‸ + ") == "let a : R^2"
    assert editor.hover("map f : R^2 -> R^2 = foo\nmap g = f‸") == "map f : R^2 -> R^2"
    assert editor.hover("map g = center‸ ◇ foo") == "map center : R^d ~> R^d\nmap center(μ, x) = x - mean(μ)"
    assert editor.hover("map g = (center‸ ◇").startswith("map center : R^d ~> R^d")
    assert editor.hover("map g = residual‸(foo") == "map residual(v, h: R = 1) = id + h * v"
    assert editor.hover("param h = [1, 2]\nlet a = h‸ +") == "param h : R^2 = [1, 2]"


def test_definitions(editor):
    (editor.folder / "deep.dia").write_bytes("\ufeff# ◇\r\nlet 𝜇0 = 1 let far = 2".encode())
    (editor.folder / "layers.dia").write_text('import "deep.dia"\nlet a = 1')
    start = 'import "layers.dia"\n'
    assert editor.definition(start + "let b = f‸ar") == ("deep.dia", "let 𝜇0 = 1 let «far» = 2")
    assert editor.definition(start + "let a = a‸ + 1") == ("layers.dia", "let «a» = 1")
    assert editor.definition(start + "let b(a) = let a = a‸ in a") == ("model.dia", "let b(«a») = let a = a in a")
    assert editor.definition(start + "let b(a) = let a = a in a‸") == ("model.dia", "let b(a) = let «a» = a in a")
    assert editor.definition("let f(v: R^n) = n‸") == ("model.dia", "let f(v: R^«n») = n")
    assert editor.definition('import "lay‸ers.dia"') == ("layers.dia", '«»import "deep.dia"')
    assert editor.definition("map f = cen‸ter") == ("prelude.dia", "map «center»(μ, x) = x - mean(μ)")
    assert editor.definition("let a = ex‸p(1)") is editor.definition("let a = b‸") is None


def test_the_prelude_opens_without_errors(editor):
    editor.folder = Path(
        to_fs_path(editor.ask("definition", types.DefinitionParams(*editor.type("map f = id‸"))).uri)
    ).parent
    assert editor.errors((editor.folder / "prelude.dia").read_text("utf-8"), "prelude.dia") == []


def test_completion(editor):
    found = editor.completions("# A step.\nparam h : R\nmap f(μ, x) = mean(y * he‸ for y in μ)\nlet later = 1")
    assert list(found)[:4] == ["y", "x", "μ", "h"]
    assert {"attn", "exp", "weighted"} <= found.keys()
    assert not {"later", "f", "he"} & found.keys()
    assert (found["h"].detail, found["h"].documentation) == ("h : R", "A step.")
    assert "y * h for" in editor.applied(found["h"].text_edit)
    assert {"rate", "x", "center"} <= editor.completions("map f(rate)(μ, x) = (x + ‸").keys()
    assert "f" in editor.completions("map f = center\nmap g = ‸")
    assert editor.applied(editor.completions("map f = id \\‸")["\\diamond"].text_edit) == "map f = id ◇"
    assert editor.completions("# a com‸") == editor.completions("let a = 1 /‸") == {}
    (editor.folder / "layers.dia").touch()
    (editor.folder / "notes.txt").touch()
    assert list(editor.completions('import "‸')) == ["layers.dia"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("map f = flow(‸", "flow(«v», h: R, k: R)"),
        ("map f = flow(translate([1, 2]), ‸\nlet a = 1", "flow(v, «h: R», k: R)"),
        ("map f = flow(attract, [1, ‸", "flow(v, «h: R», k: R)"),
        ("map f = layernorm(eps=‸)", "layernorm(gain = 1, bias = 0, «eps: R = 1e-5»)(μ, x)"),
        ("map f(𝜇0, β)(μ, x) = x\nlet a = f(1, 2)(ν, ‸", "f(μ0, β)(μ, «x»)"),
        ("let a = concat(1, 2, 3, ‸", "concat(a, «…»)"),
        ("let a = let g(u, v) = u in g(1, 2‸)", "g(u, «v»)"),
        ("let a = exp(1)‸", None),
        ("let f(a, b‸) = a", None),
    ],
)
def test_signature_help(editor, text, expected):
    assert editor.signature(text) == expected


def test_formatting(editor):
    def edits(text):
        return editor.ask(
            "formatting", types.DocumentFormattingParams(editor.type(text)[0], types.FormattingOptions(8, False))
        )

    (edit,) = edits("#◇\nmap f(𝜇,x)=x-mean( 𝜇 )")
    assert editor.applied(edit) == "#◇\nmap f(𝜇, x) = x - mean(𝜇)\n".replace("\n", editor.line_end)
    assert not edits("let a = 1\n")
    assert not edits("let a=(1")


def test_semantic_tokens(editor):
    assert editor.colours("param top : ℝ  # ◇\nmap f(𝜇, x) = mean(x for y in 𝜇 top 1 by top)\nlet a = (f ◇") == [
        *[("param", "keyword"), ("top", "property declaration"), ("ℝ", "type"), ("# ◇", "comment")],
        *[("map", "keyword"), ("f", "function declaration"), ("𝜇", "parameter declaration")],
        *[("x", "parameter declaration"), ("=", "operator"), ("mean", "function defaultLibrary"), ("x", "parameter")],
        *[("for", "keyword"), ("y", "variable declaration"), ("in", "keyword"), ("𝜇", "parameter")],
        *[("top", "keyword"), ("1", "number"), ("by", "keyword"), ("top", "property")],
        *[("let", "keyword"), ("a", "variable"), ("=", "operator"), ("f", "function"), ("◇", "operator")],
    ]


def test_every_request_is_answered_while_a_model_is_typed(editor):
    for end in range(editor.encoding == "utf-8", len(MODEL), 6):
        text = MODEL[:end] + "‸"
        assert not any("dia itself" in error.message for error in editor.errors(text))
        for request in editor.hover, editor.definition, editor.signature, editor.colours:
            request(text)  # a failure in the server is raised here
    assert editor.ask("hover", types.HoverParams(editor.type("let a = 1")[0], types.Position(7, 99))) is None


def test_without_pygls_the_command_says_what_to_install(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "pygls", None)
    assert main(["lsp"]) == 1
    assert 'pip install ".[lsp]"' in capsys.readouterr().err
