"""Folders that the first release imported give the hidden states of transformers."""

import json
import shutil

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


def test_a_stored_folder_generates_once_it_has_a_head(tmp_path):
    theirs = THEIRS["gpt2"]
    with pytest.raises(dia.InputError, match=r"(?s)no map unembed.*map unembed = linear\(embedding\)"):
        dia.load_pretrained(MODELS / "gpt2").generate(theirs["text"], 1)
    shutil.copytree(MODELS / "gpt2", tmp_path, dirs_exist_ok=True)
    (tmp_path / "headed.dia").write_text('import "model.dia"\nmap unembed = linear(embedding)')
    model = dia.load_pretrained(tmp_path / "headed.dia")
    likeliest = np.argmax(model["embedding"] @ theirs["states"][-1])
    assert model.generate(theirs["text"], 1).strip() == model.decode(likeliest)
