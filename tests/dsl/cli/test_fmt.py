"""`dia fmt` on files."""

import io
import os
import sys
from pathlib import Path

import pytest

from dia.cli import main

UNTIDY, TIDY = "map f=g<>h #μ\n".encode(), "map f = g <> h  #μ\n".encode()


@pytest.fixture
def fmt(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("m.dia").write_bytes(UNTIDY)
    return lambda *arguments: (main(["fmt", *arguments]), *capsys.readouterr())


def test_a_file_is_formatted_once(fmt):
    assert fmt("m.dia") == (0, "formatted m.dia\n", "")
    assert Path("m.dia").read_bytes() == TIDY
    before = Path("m.dia").stat()
    assert fmt("m.dia") == fmt("--check", "m.dia") == (0, "", "")
    assert (Path("m.dia").stat().st_ino, Path("m.dia").stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_check_writes_nothing(fmt):
    assert fmt("--check", "m.dia") == (1, "would format m.dia\n", "")
    assert Path("m.dia").read_bytes() == UNTIDY


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"let a=(1", "never closed"),
        ("let é=1".encode("latin-1"), "not UTF-8"),
        ("let a=1".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_file_that_is_not_dia_is_left_alone_and_the_rest_are_formatted(fmt, data, message):
    Path("bad.dia").write_bytes(data)
    status, _, errors = fmt("bad.dia", "missing.dia", "m.dia")
    assert status == 1
    assert message in errors
    assert "can't read missing.dia" in errors
    assert (Path("bad.dia").read_bytes(), Path("m.dia").read_bytes()) == (data, TIDY)
    assert sorted(os.listdir()) == ["bad.dia", "m.dia"]


def test_the_bom_the_line_ends_the_mode_and_a_link_stay(fmt):
    Path("m.dia").write_bytes(b"\xef\xbb\xbf" + UNTIDY.replace(b"\n", b"\r\n"))
    Path("m.dia").chmod(0o640)
    Path("link.dia").symlink_to("m.dia")
    assert fmt("link.dia")[0] == 0
    assert Path("link.dia").is_symlink()
    assert Path("m.dia").read_bytes() == b"\xef\xbb\xbf" + TIDY.replace(b"\n", b"\r\n")
    assert Path("m.dia").stat().st_mode & 0o777 == 0o640


def test_hard_links_are_not_parted(fmt):
    os.link("m.dia", "same.dia")
    status, _, errors = fmt("m.dia")
    assert status == 1
    assert "2 hard links" in errors
    assert Path("m.dia").samefile("same.dia")


def test_a_folder_stands_for_its_dia_files_but_the_hidden_ones(fmt):
    for name in "a/b/c.dia", "a/notes.txt", ".venv/d.dia":
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(UNTIDY)
    assert fmt(".") == (0, f"formatted {Path('a/b/c.dia')}\nformatted m.dia\n", "")


def test_standard_input_goes_to_standard_output(fmt, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(UNTIDY)))
    assert fmt("-") == (0, TIDY.decode(), "")
