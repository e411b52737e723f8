"""Every example runs with `dia run` and no flags, and what it asserts holds."""

from pathlib import Path

import pytest

from dia.cli import main

EXAMPLES = sorted((Path(__file__).parent.parent / "examples").rglob("*.dia"))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_example(path, capsys):
    status, (out, err) = main(["check", str(path)]), capsys.readouterr()
    assert status == 0, out + err
    assert out.count(" holds (") == path.read_text("utf-8").count("\nassert ")
    assert main(["run", str(path)]) == 0
    out, err = capsys.readouterr()
    assert (out.startswith("main : "), err) == (True, "")
