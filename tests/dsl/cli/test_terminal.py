"""The REPL and the progress bar, through a real terminal."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pexpect = pytest.importorskip("pexpect")
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")

DIA = str(Path(sys.executable).with_name("dia"))
READY = "\x1b[?2004h"  # each prompt turns bracketed paste on
ENDLESS = "flow((μ, x) => sin(x - mean(μ)), 0.1, 1e9)"


@pytest.fixture
def spawn(tmp_path):
    started = []

    def spawn(*arguments):
        environment = os.environ | {"TERM": "xterm", "XDG_STATE_HOME": str(tmp_path), "PROMPT_TOOLKIT_NO_CPR": "1"}
        environment.pop("NO_COLOR", None)
        started.append(pexpect.spawn(DIA, list(arguments), cwd=tmp_path, env=environment, encoding="utf-8", timeout=60))
        started[-1].delaybeforesend = None
        return started[-1]

    yield spawn
    for process in started:
        process.close(force=True)


def answer(terminal, keys):
    """Type at the prompt, and return all that is shown until the next one."""
    terminal.send(keys)
    terminal.expect_exact(READY)
    assert "Traceback" not in terminal.before
    return terminal.before


def completed(terminal, keys, shown):
    terminal.send(keys + "\t")
    terminal.expect_exact(shown)


def ended(terminal):
    terminal.expect(pexpect.EOF)
    terminal.close()
    assert "Traceback" not in terminal.before
    return terminal.exitstatus


def test_a_conversation(spawn):
    terminal = spawn()
    assert ":help" in answer(terminal, "")
    shown = answer(terminal, "let velocity = [1,\r2] +\r1\r")
    assert "...>" in shown
    assert "velocity : R^2" in shown
    assert "\x1b[0;35mlet" in shown  # a keyword's colour

    completed(terminal, "let \\beta", "β")
    completed(terminal, " = sum(velo", "city")
    assert "β : R" in answer(terminal, ")\r")
    completed(terminal, "center \\diam", "◇")
    completed(terminal, " ((\\mu", "μ")
    assert ": R^d ~> R^d" in answer(terminal, ", x) => β * x)\r")
    completed(terminal, ":ty", "pe")
    assert "β : R" in answer(terminal, " β\r")

    assert "is not defined" in answer(terminal, "let β = nothing\r")
    assert "expected an expression" in answer(terminal, "1 +\r\r")
    answer(terminal, "let β = 0\x03")
    answer(terminal, "# Twice as much.\r")
    assert "10 : R" in answer(terminal, "\x1b[200~let b = 2\n  * β\nb\x1b[201~\r")
    assert "Twice as much." in answer(terminal, ":help b\r")

    terminal.send(f"push({ENDLESS}, gaussian(5, 2))\r")
    terminal.expect_exact("━")
    assert "interrupted" in answer(terminal, "\x03")
    assert "50 : R" in answer(terminal, "b * β\r")
    assert "42 : R" in answer(terminal, "6 * 7\r")
    terminal.send(":quit\r")
    assert ended(terminal) == 0

    terminal = spawn("repl")
    answer(terminal, "")
    terminal.expect_exact(">")
    terminal.send("\x1b[A")
    terminal.expect_exact("quit")
    assert "42 : R" in answer(terminal, "\x1b[A\r")
    terminal.sendeof()
    assert ended(terminal) == 0


def test_a_long_run_shows_its_time_left_on_a_terminal_only(spawn, tmp_path):
    (tmp_path / "m.dia").write_text(f"map main = {ENDLESS}\nlet context = gaussian(5, 2)", encoding="utf-8")
    with subprocess.Popen([DIA, "run", "m.dia"], cwd=tmp_path, stderr=subprocess.PIPE) as piped:
        try:
            terminal = spawn("run", "m.dia")
            terminal.expect(r"%.*\d:\d\d:\d\d")
            terminal.sendintr()
            assert ended(terminal) == 130
            assert "\x1b[?25h" in terminal.before  # the cursor is back
        finally:
            piped.kill()
        assert piped.stderr.read() == b""
