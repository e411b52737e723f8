import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib import metadata, resources
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parent.parent
REQUIRED = list(
    map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"])
)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """The unpacked wheel, built from the source distribution."""
    folder = tmp_path_factory.mktemp("wheel")
    command = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT]
    subprocess.run(command, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


def test_the_installed_grammar_is_the_checkouts():
    installed = resources.files("dia_grammar").joinpath("dia.lark").read_bytes()
    assert installed == (ROOT / "grammar/dia.lark").read_bytes(), "reinstall, as `make test` does"


def test_every_dependency_is_imported():
    source = "\n".join(path.read_text("utf-8") for top in ("dsl", "runtime") for path in (ROOT / top).rglob("*.py"))
    modules, owners = re.findall(r"^\s*(?:from|import) (\w+)", source, re.MULTILINE), metadata.packages_distributions()
    imported = {canonicalize_name(owner) for module in set(modules) for owner in owners.get(module, [])}
    assert {canonicalize_name(each.name) for each in REQUIRED} - imported == set()


@pytest.mark.parametrize(
    ("system", "machine", "python", "llvmlite", "pot"),
    [
        ("linux", "x86_64", "3.11", "0.50", True),
        ("linux", "aarch64", "3.15", "0.50", False),
        ("darwin", "arm64", "3.11", "0.50", True),
        ("darwin", "x86_64", "3.13", "0.45.1", True),
        ("darwin", "x86_64", "3.14", None, True),
        ("win32", "ARM64", "3.11", None, False),
        ("win32", "ARM64", "3.13", "0.50", False),
    ],
)
def test_compiled_libraries_are_asked_for_where_they_have_wheels(system, machine, python, llvmlite, pot):
    platform = {"sys_platform": system, "platform_machine": machine, "python_version": python}
    asked = {each.name: each.specifier for each in REQUIRED if each.marker and each.marker.evaluate(platform)}
    assert ("POT" in asked) == pot
    assert (max(asked["llvmlite"].filter(["0.45.1", "0.50"])) if "llvmlite" in asked else None) == llvmlite


def test_the_wheel_holds_three_packages_and_their_data(wheel):
    assert {path.name for path in wheel.iterdir() if path.suffix != ".dist-info"} == {
        "dia",
        "dia_grammar",
        "dia_runtime",
    }
    for name in ["dia/prelude.dia", "dia/py.typed", "dia_runtime/py.typed", "dia_grammar/dia.lark"]:
        assert (wheel / name).is_file()
    templates = [{path.name for path in top.glob("dia/models/families/*.dia.jinja")} for top in (wheel, ROOT / "dsl")]
    assert "llama.dia.jinja" in templates[0] and templates[0] == templates[1]
    entry_points = next(wheel.glob("*.dist-info/entry_points.txt")).read_text()
    assert "dia = dia.cli:main" in entry_points
    assert "dia = dia.syntax.highlighting:DiaLexer" in entry_points


def test_the_wheel_parses_beside_a_users_own_modules(wheel, tmp_path):
    for name in ["runtime", "dsl", "grammar"]:
        (tmp_path / f"{name}.py").write_text("raise SystemExit('imported')")
    script = (
        "from dia.syntax import parser; import dia_grammar;"
        "print(parser.parse_expression(parser.source_of('2.5', '')).value, parser.__file__, dia_grammar.__path__[0])"
    )
    environment = os.environ | {"PYTHONPATH": str(wheel)}
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True)
    assert output == f"2.5 {wheel / 'dia/syntax/parser.py'} {wheel / 'dia_grammar'}\n"


def test_the_wheel_runs_an_example_beside_a_users_own_runtime(wheel, tmp_path):
    for name in ["runtime", "dsl", "grammar"]:
        (tmp_path / f"{name}.py").write_text("raise SystemExit('imported')")
    shutil.copy(ROOT / "examples/sphere.dia", tmp_path)
    # As the installed script does, but with the working folder on the path too.
    script = (
        "import sys, dia_runtime, dia.cli; status = dia.cli.main();"
        "print(dia.__file__, dia_runtime.__file__, file=sys.stderr); sys.exit(status)"
    )
    command = [sys.executable, "-c", script, "run", "sphere.dia", "--json"]
    result = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(wheel)}, capture_output=True)
    assert result.stderr.decode() == f"{wheel / 'dia/__init__.py'} {wheel / 'dia_runtime/__init__.py'}\n"
    assert result.returncode == 0
    assert np.allclose(np.linalg.norm(json.loads(result.stdout)["points"], axis=1), 1)


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_make_says_when_python_is_too_old(tmp_path):
    old = tmp_path / "old"
    old.write_text('#!/bin/sh\n[ "$1" = --version ] && echo Python 3.9.1\n')
    old.chmod(0o755)
    command = ["make", "-f", ROOT / "Makefile", f"PYTHON={old}", ".venv/bin/pip"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode != 0
    assert f"needs Python 3.11 or later, and {old} is Python 3.9.1" in result.stderr
    assert not (tmp_path / ".venv").exists()
