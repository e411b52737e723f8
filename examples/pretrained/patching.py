"""Which heads carry the answer? Each in turn gets its output from a text whose answer is another.

    python patching.py [DIR]

Imports DistilGPT2 into DIR (by default distilgpt2; a download of 350 MB) unless a model is there, and draws
patching.png.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import dia

# The two have equally many tokens.
CLEAN = "The red fox chased the gray goose. In the end the red"
SPOILT = "The red goose chased the gray fox. In the end the red"
RIGHT, WRONG = " fox", " goose"

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "distilgpt2")
if not (folder / "model.dia").exists():
    dia.import_model("distilbert/distilgpt2", folder)
model = dia.load_pretrained(folder)
clean, spoilt = model.embed([CLEAN, SPOILT])
right, wrong = (ids[-1] for ids in model.ids([RIGHT, WRONG]))


def lead(model, context):
    """How far the right answer's logit is above the wrong one's."""
    logits = model["logits"].push(context).points[-1]
    return logits[right] - logits[wrong]


most, least = lead(model, clean), lead(model, spoilt)
print(f"the lead of {RIGHT!r} over {WRONG!r}: {most:.2f} in the clean text, and {least:.2f} in the spoilt one")

records = model.main.watch(clean, "head")["head"]
leads = np.array([lead(model.replace(record.label, "z", z=record), spoilt) for record in records])
restored = ((leads - least) / (most - least)).reshape(round(model["L"]), round(model["H"]))

print("share of that difference which one head restores")
for index in np.argsort(-restored, axis=None)[:5]:
    print(f"{records[index].label:12} {restored.flat[index]:.2f}")

figure = Figure(figsize=(7, 4), layout="constrained")
axes, limit = figure.subplots(), np.abs(restored).max()
image = axes.imshow(restored, cmap="RdBu", vmin=-limit, vmax=limit, origin="lower", aspect="auto")
axes.set(xlabel="head", ylabel="layer", xticks=range(restored.shape[1]), title="One head patched from the clean text")
figure.colorbar(image, label="share of the answer restored")
figure.savefig("patching.png", dpi=110)
print("wrote patching.png")
