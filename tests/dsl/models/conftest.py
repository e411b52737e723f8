import shlex

import pytest

from dia.cli import main


@pytest.fixture
def command(capsys):
    """Runs a line of `dia`, which must end with that status, and gives what it printed."""

    def run(line, status=0):
        assert main(shlex.split(line)) == status, capsys.readouterr().err
        return capsys.readouterr()

    return run
