"""Every example runs as it is, and what it asserts holds."""

from pathlib import Path

import numpy as np
import pytest

import dia

EXAMPLES = sorted((Path(__file__).parent.parent / "examples").glob("*.dia"))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_example(path):
    model = dia.load(path)
    verdicts = model.check()
    assert [str(verdict) for verdict in verdicts if not verdict.holds] == []
    if "main" in model or not verdicts:
        assert np.isfinite(model.main.push(model["context"]).points).all()
