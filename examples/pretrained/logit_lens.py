"""The logit lens: which token would the model write next, if it stopped after each layer?

    python logit_lens.py [DIR]

Imports DistilGPT2 into DIR (by default distilgpt2; a download of 350 MB) unless a model is there, and draws
logit_lens.png.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import dia

TEXT = "Monday, Tuesday, Wednesday, Thursday,"

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "distilgpt2")
if not (folder / "model.dia").exists():
    dia.import_model("distilbert/distilgpt2", folder)
model = dia.load_pretrained(folder)

lens = model.eval("softmax ◇ unembed ◇ finish")
records = model.main.watch(model.embed(TEXT), "block")["block"]
odds = np.array([lens.push(record.output).points for record in records])  # layer, position, next token
guesses, certainties = odds.argmax(-1), odds.max(-1)

print(f"after {TEXT!r}")
for record, guess, certainty in zip(records, guesses[:, -1], certainties[:, -1], strict=True):
    print(f"{record.label:10} {model.decode(guess)!r:14} {certainty:.2f}")

figure = Figure(figsize=(8, 1.4 + 0.4 * len(records)), layout="constrained")
axes = figure.subplots()
image = axes.imshow(certainties, cmap="Blues", vmin=0, vmax=1, origin="lower", aspect="auto")
for (layer, position), guess in np.ndenumerate(guesses):
    colour = "white" if certainties[layer, position] > 0.6 else "black"
    word = repr(model.decode(guess).strip(" "))[1:-1]
    axes.text(position, layer, word, color=colour, fontsize=8, ha="center", va="center", parse_math=False)
axes.set_xticks(range(guesses.shape[1]), model.tokens(TEXT), parse_math=False)
axes.set(xlabel="token read", ylabel="after layer", yticks=range(len(records)), title="The likeliest next token")
figure.colorbar(image, label="its probability")
figure.savefig("logit_lens.png", dpi=110)
print("wrote logit_lens.png")
