"""Induction heads: in a text that repeats, they look at the token that came after this one the last time.

    python induction.py [DIR]

Imports DistilGPT2 into DIR (by default distilgpt2; a download of 350 MB) unless a model is there, and draws
induction.png.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.special import log_softmax

import dia

PERIOD = 25

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "distilgpt2")
if not (folder / "model.dia").exists():
    dia.import_model("distilbert/distilgpt2", folder)
model = dia.load_pretrained(folder)

# Random tokens, twice: only copying can predict the second half.
ids = np.tile(np.random.default_rng(0).integers(1000, 10000, PERIOD), 2)
context, again = model.embed(ids), np.arange(PERIOD, 2 * PERIOD - 1)

records = model.main.watch(context, "head")["head"]
scores = np.array([record.shares[again, again - PERIOD + 1].mean() for record in records])
scores = scores.reshape(round(model["L"]), round(model["H"]))
found = scores > 0.4

print("share of attention on the token to copy")
for index in np.argsort(-scores, axis=None)[: found.sum()]:
    print(f"{records[index].label:12} {scores.flat[index]:.2f}")


def loss(model):
    """Cross-entropy of the repeated tokens, in nats."""
    return -log_softmax(model["logits"].push(context).points, axis=1)[again, ids[again + 1]].mean()


without = model.replace("head(l, h)", "kept[l, h] * head(l, h)", kept=1 - found)
print(f"loss on the second half: {loss(model):.2f}, and {loss(without):.2f} without these heads")

figure = Figure(figsize=(10, 4), layout="constrained")
heads, pattern = figure.subplots(1, 2, width_ratios=[3, 2])
image = heads.imshow(scores, cmap="Blues", vmin=0, vmax=1, origin="lower", aspect="auto")
heads.set(xlabel="head", ylabel="layer", xticks=range(scores.shape[1]), title="Attention on the token to copy")
best = records[scores.argmax()]
pattern.imshow(best.shares, cmap="Blues", vmin=0, vmax=1)
pattern.set(xlabel="position looked at", ylabel="position that looks", title=f"The pattern of {best.label}")
figure.colorbar(image, ax=[heads, pattern], label="share")
figure.savefig("induction.png", dpi=110)
print("wrote induction.png")
