"""Runs the code in README.md and docs/*.md.

A page's fenced blocks run in order, in one empty folder that holds a copy of examples/. By language:

    dia       must load, and its asserts must hold
    python    must run; a page's blocks share their names. One with `>>>` prompts is a doctest
    console   each `$ ` command (continued by a trailing backslash) must print what follows it, standard
              output and error together. A command with nothing under it only has to succeed
              Lines after `dia> ` and `...> ` are typed at the REPL, which `$ dia repl FILE` may start
    others    are not run

Words after the language change that:

    norun       the block is not run: ```python norun
    file=NAME   the block, in any language, is saved under that name first: ```dia file=model.dia
    continued   a dia block goes on from the one before it, and a REPL transcript from the last session

In shown output, `...` stands for any text, or by itself for any lines. Spacing is free, and numbers with
decimals may differ by 1e-4 of their size. A 0 may be rounding error.
"""

import contextlib
import doctest
import io
import math
import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest

import dia

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^( *)(`{3,})([^`\n]*)\n(.*?)^\1\2 *$", re.MULTILINE | re.DOTALL)
DECIMAL = r"-?\d+\.\d+(?:e[-+]?\d+)?|-?\d+e[-+]?\d+|(?<![-\w.])0(?![\w.])"
NUMBER = r"(-?\d+(?:\.\d*)?(?:e[-+]?\d+)?)"


class Block(NamedTuple):
    line: int
    language: str
    words: list[str]
    text: str


def blocks(page):
    for match in FENCE.finditer(page):
        language, *words = match[3].split() or [""]
        yield Block(page.count("\n", 0, match.start()) + 1, language, words, textwrap.dedent(match[4]))


def same_line(shown, printed):
    pieces = re.split(rf"(\.\.\.|{DECIMAL})", " ".join(shown.split()).replace("[ ", "["))
    texts, marks = pieces[::2], [*pieces[1::2], ""]
    wildcards = {"...": ".*?", "": ""}
    pattern = "".join(re.escape(text) + wildcards.get(mark, NUMBER) for text, mark in zip(texts, marks, strict=True))
    match = re.fullmatch(pattern.replace("\\ ", r"\s*"), re.sub(r"\[\s+", "[", printed.strip()))
    numbers = [float(mark) for mark in marks if mark not in wildcards]
    return bool(match) and all(
        math.isclose(number, float(found), rel_tol=1e-4, abs_tol=1e-12)
        for number, found in zip(numbers, match.groups(), strict=True)
    )


def same_output(shown, printed):
    lines = [line for line in printed.splitlines() if line.strip()]
    reached = {0}  # how many printed lines the shown ones so far can account for
    for line in filter(str.strip, shown.splitlines()):
        if line.strip() == "...":
            reached = set(range(min(reached, default=len(lines) + 1), len(lines) + 1))
        else:
            reached = {count + 1 for count in reached if count < len(lines) and same_line(line, lines[count])}
    return len(lines) in reached


def exchanges(transcript):
    """(prompt, what is typed, what is shown)"""
    pattern = r"^(\$|dia>) ((?:.*\\\n)*.*\n(?:\.\.\.>.*\n)*)((?:(?!\$ |dia> ).*\n)*)"
    for prompt, typed, shown in re.findall(pattern, transcript, re.MULTILINE):
        yield prompt, re.sub(r"(?m)^\.\.\.> ?", "", typed).rstrip("\n"), shown


def captured(function, *arguments):
    stream = io.StringIO()
    with contextlib.redirect_stdout(stream), contextlib.redirect_stderr(stream):
        result = function(*arguments)
    return result, stream.getvalue()


def run_command(command):
    """The exit status and the output. A plain `dia` command runs in this process, which is quicker."""
    from dia.cli import main

    assert not re.search(r"\b(pip|uvx?|git|make|curl) ", command), "a block that installs or builds must be `norun`"
    unquoted = re.sub(r"'[^']*'|\"[^\"$`]*\"", "", command)
    if command.startswith("dia ") and not re.search(r"[|&;<>$`*(){}~]", unquoted):
        return captured(main, shlex.split(command.replace("\\\n", ""), comments=True)[1:])
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(["bash", "-c", command], env=os.environ | {"PATH": path}, timeout=300, **streams)
    return done.returncode, done.stdout.decode()


class Reader:
    """Follows one page, in the current folder."""

    def __init__(self):
        self.names, self.source, self.repl = {"__name__": "__main__"}, "", None

    def follow(self, block):
        for word in block.words:
            assert word in ("norun", "continued") or word.startswith("file="), f"unknown marker {word}"
            if word.startswith("file="):
                Path(word[5:]).parent.mkdir(parents=True, exist_ok=True)
                Path(word[5:]).write_text(block.text, encoding="utf-8")
        runners = {"dia": self.load, "python": self.execute, "pycon": self.execute, "console": self.type}
        if "norun" not in block.words and block.language in runners:
            runners[block.language](block)

    def load(self, block):
        self.source = self.source * ("continued" in block.words) + block.text
        model = dia.loads(self.source)
        if re.search(r"^\s*assert\b", block.text, re.MULTILINE):
            assert [str(verdict) for verdict in model.check() if not verdict.holds] == []

    def execute(self, block):
        if not block.text.startswith(">>>"):
            exec(compile(block.text, "<block>", "exec"), self.names)
            return
        test, report = doctest.DocTestParser().get_doctest(block.text, self.names, "block", None, 0), []
        runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
        assert not runner.run(test, out=report.append, clear_globs=False).failed, "".join(report)
        self.names.update(test.globs)

    def type(self, block):
        from dia.cli.shell import Shell

        if "continued" not in block.words:
            self.repl = Shell()
        steps = list(exchanges(block.text))
        assert steps, "a console block needs a `$ ` or `dia> ` prompt"
        for prompt, typed, shown in steps:
            if prompt == "dia>":
                succeeded, printed = captured(self.repl.answer, typed)
            elif started := re.fullmatch(r"dia(?: repl(?: (\S+))?)?", typed):
                self.repl = Shell()
                succeeded, printed = captured(self.repl.answer, f":load {started[1]}" if started[1] else "")
            else:
                status, printed = run_command(typed)
                succeeded = status == 0
            assert same_output(shown, printed) if shown.strip() else succeeded, f"{typed}\nprinted:\n{printed}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_a_page_works_as_written(page, tmp_path, monkeypatch):
    if (ROOT / "examples").exists():
        shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    reader = Reader()
    for block in blocks(page.read_text(encoding="utf-8")):
        try:
            reader.follow(block)
        except Exception as error:
            error.add_note(f"in the block at {page.relative_to(ROOT)}:{block.line}")
            raise


def links(page):
    """(file, heading), for each link within the project."""
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text(encoding="utf-8")))
    found = re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)]*)\)", prose)
    return [((page.parent / target).resolve() if target else page, heading) for target, heading in found]


def headings(page):
    """As GitHub names them in links."""
    titles = re.findall(r"(?m)^#+ (.*)", FENCE.sub("", page.read_text(encoding="utf-8")))
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def test_links_lead_to_files_and_headings():
    found = [(page, *link) for page in [*PAGES, ROOT / "CHANGELOG.md"] for link in links(page)]
    assert [(page.name, target.name) for page, target, _ in found if not target.exists()] == []
    assert [
        (page.name, heading) for page, target, heading in found if heading and heading not in headings(target)
    ] == []


def test_the_first_page_leads_to_every_other():
    first = ROOT / "docs/README.md"
    assert set(ROOT.glob("docs/*.md")) - {target for target, _ in links(first)} == {first}


@pytest.mark.parametrize(
    ("message", "example"), re.findall(r"(?m)^\| (.+?) \| `(.+?)` \|", (ROOT / "docs/errors.md").read_text("utf-8"))
)
def test_the_index_of_errors_quotes_real_messages(message, example, tmp_path, monkeypatch):
    from dia.cli.shell import Shell

    monkeypatch.chdir(tmp_path)
    shell = Shell()
    succeeded, printed = [captured(shell.answer, entry) for entry in example.split("`, then `")][-1]
    assert not succeeded
    assert re.search(".*".join(map(re.escape, message.split("…"))), printed)


@pytest.mark.parametrize(
    ("shown", "printed", "same"),
    [
        ("a  [0.5, 2]", "a [ 0.50001, 2]", True),
        ("a [0.5, 2]", "a [0.51, 2]", False),
        ("a [0.5, 2]", "a [0.5, 3]", False),
        ("a\n...\nd ... s", "a\nb\nc\nd 0.3 s", True),
        ("a\n...\nd", "a\nb\nc", False),
        ("a", "a\nb", False),
        ("[0, 0]", "[-4e-17, 0]", True),
        ("[0, 0]", "[0, 1e-06]", False),
    ],
)
def test_shown_output_is_held_to_what_is_printed(shown, printed, same):
    assert same_output(shown, printed) == same
