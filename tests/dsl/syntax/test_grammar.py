"""The parser's cache."""

import os
import sys
import tempfile

import lark
import pytest

from dia.syntax import grammar
from dia.syntax.parser import parse_expression, source_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names the folders of Linux")


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Parses as a new process would, and says whether the parser had to be built."""
    built, build = [], lark.Lark.__init__
    monkeypatch.setattr(lark.Lark, "__init__", lambda *given, **options: built.append(build(*given, **options)))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.chdir(tmp_path)

    def start():
        built.clear()
        grammar.parser.cache_clear()
        assert parse_expression(source_of("f(2.5)", "")).arguments[0].value.value == 2.5
        return bool(built)

    return start


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_the_parser_is_built_once_and_kept_in_the_users_cache(start, tmp_path):
    assert [start(), start()] == [True, False]
    assert [path.parent for path in files(tmp_path)] == [tmp_path / "home/.cache/dia"]


def test_a_cache_that_is_damaged_or_half_written_is_replaced(start, tmp_path):
    start()
    [path] = files(tmp_path)
    whole = path.read_bytes()
    for damaged in [b"", whole[:-1], whole[:5000] + bytes([whole[5000] ^ 1]) + whole[5001:]]:
        path.write_bytes(damaged)
        assert [start(), start()] == [True, False]


def test_another_version_of_lark_has_its_own_cache(start, tmp_path, monkeypatch):
    start()
    monkeypatch.setattr(lark, "__version__", "1.99")
    assert start()
    assert len(files(tmp_path)) == 2


def test_a_home_that_cannot_be_written(start, tmp_path, capsys):
    (tmp_path / "home").write_text("a file")
    assert start()
    assert capsys.readouterr() == ("", "")
    assert files(tmp_path) == [tmp_path / "home"]


def test_a_user_without_a_home(start, tmp_path, monkeypatch):
    monkeypatch.delenv("HOME")
    monkeypatch.setattr(os, "getuid", lambda: 2**31 - 7)
    assert start()
    assert not list(tmp_path.iterdir())
