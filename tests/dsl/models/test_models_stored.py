"""Folders that the first release imported give the hidden states of transformers."""

import json

import numpy as np
import pytest

import dia
from dia.cli import main
from places import DATA

MODELS = DATA / "0.1.0" / "models"
THEIRS = json.loads((MODELS / "transformers.json").read_text())


@pytest.mark.parametrize("family", THEIRS)
def test_a_stored_folder_opens_whole(family, capsys):
    folder, theirs = MODELS / family, THEIRS[family]
    model, flags, memory = dia.load_pretrained(folder), ["--text", theirs["text"], "--json"], {}
    if "source" in theirs:
        memory["source"] = model.embed(theirs["source"], memory=True)
        flags += ["--memory-text", theirs["source"]]
    assert main(["run", str(folder / "model.dia"), "--params", str(folder / "weights.safetensors"), *flags]) == 0
    printed = json.loads(capsys.readouterr().out)["points"]
    for states in printed, model.main.push(model.embed(theirs["text"]), memory=memory).points:
        np.testing.assert_allclose(states, theirs["states"], rtol=0, atol=2e-5)
