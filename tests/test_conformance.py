"""The conformance cases, whose values come from PyTorch, SciPy, POT and closed forms."""

import importlib.util
import json
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent / "conformance"
_spec = importlib.util.spec_from_file_location("conformance_runner", FOLDER / "run.py")
runner = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(runner)


def cases(*files):
    found = [case for file in files for case in json.loads((FOLDER / f"{file}.json").read_text("utf-8"))]
    return pytest.mark.parametrize("case", found, ids=lambda case: case["name"])


@pytest.mark.parametrize("simplify", [True, False], ids=["simplified", "as written"])
@pytest.mark.parametrize("backend", ["numpy", "native", "auto"])
@cases("values", "flows", "order", "derivatives")  # a case's ways run in a row, and so share their kernels
def test_values(case, backend, simplify):
    runner.check(case, {"backend": backend, "simplify": simplify})


@cases("errors")
@pytest.mark.parametrize("backend", ["numpy", "native", "auto"])
def test_errors(case, backend):
    runner.check(case, {"backend": backend})


@cases("types")
def test_types(case):
    runner.check(case, {})
