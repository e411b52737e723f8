"""Every example runs with `dia run` and no flags, and what it asserts holds."""

from pathlib import Path

import pytest

import dia
from dia.cli import main

EXAMPLES = sorted((Path(__file__).parent.parent / "examples").rglob("*.dia"))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_example(path, capsys):
    assert [str(verdict) for verdict in dia.load(path).check() if not verdict.holds] == []
    assert main(["run", str(path)]) == 0
    out, err = capsys.readouterr()
    assert (out.startswith("main : "), err) == (True, "")
