"""GPT-2 edited in a line: which layer can run twice, or take half its step, and still predict a text?

    python editing.py [DIR]

Imports GPT-2 into DIR (by default gpt2; a download of 550 MB) unless it is there, and draws editing.png.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.special import logsumexp

import dia

TEXT = (
    "The old lighthouse stood at the end of the harbor. Every evening the keeper climbed the stairs, lit the lamp, "
    "and watched the fishing boats come home. In winter the storms were so strong that the windows shook."
)
EDITS = {
    "run twice": "finish ◇ stack(block(l) for l in k..L) ◇ stack(block(l) for l in 0..k + 1) ◇ start",
    "half a step": "finish ◇ stack(block(l, step=if l == k then 0.5 else 1) for l in 0..L) ◇ start",
}

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "gpt2")
if not (folder / "model.dia").exists():
    dia.import_model("openai-community/gpt2", folder)
gpt2 = dia.load_pretrained(folder)
context = gpt2.embed(TEXT)
logits = gpt2.eval("linear(embedding)")


def loss(model):
    """Cross-entropy of each next token, in nats. GPT-2 scores a token by a dot product with its embedding."""
    states = model.push(context).points[:-1]
    return np.mean(logsumexp(logits.push(states).points, axis=1) - np.sum(states * context.points[1:], axis=1))


layers = range(round(gpt2["L"]))
original = loss(gpt2.main)
losses = {name: [loss(gpt2.eval(edit, k=k)) for k in layers] for name, edit in EDITS.items()}

print(f"loss as trained: {original:.2f}")
print("layer", *[f"{name:>12}" for name in losses])
for k in layers:
    print(f"{k:5}", *[f"{values[k]:12.2f}" for values in losses.values()])

figure = Figure(figsize=(6.4, 4), layout="constrained")
axes = figure.subplots()
for name, values in losses.items():
    axes.plot(layers, values, marker="o", label=name)
axes.axhline(original, color="gray", linestyle="--", label="as trained")
axes.set(xlabel="edited layer", ylabel="loss (nats per token)", xticks=layers, title="GPT-2 with one layer edited")
axes.legend(frameon=False)
figure.savefig("editing.png", dpi=130)
print("wrote editing.png")
