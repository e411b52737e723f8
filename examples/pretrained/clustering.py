"""The tokens of GPT-2 cluster with depth: their directions start far apart, and end almost as one.

    python clustering.py [DIR]

Imports GPT-2 into DIR (by default gpt2; a download of 550 MB) unless it is there, and draws clustering.png.
"""

import sys
from pathlib import Path

import dia
from dia.prelude import normalize

TEXT = "Cats and dogs chase birds on Monday, but horses and cows eat apples in Paris and London on Friday."

# The mean cosine between two different tokens.
COSINE = "mean(mean(dot(y, z) for (z, u) in μ if u != t) for (y, t) in μ)"

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "gpt2")
if not (folder / "model.dia").exists():
    dia.import_model("openai-community/gpt2", folder)
gpt2 = dia.load_pretrained(folder)

# The residual stream grows with depth, and each layer reads it through a norm: what counts is the direction.
layers = gpt2.eval("stack(block(l) for l in 0..L)")
frames = [
    dia.Frame(frame.step, frame.label, None, normalize.lift(frame.state))
    for frame in layers.trace(gpt2["start"].push(gpt2.embed(TEXT)))
]
cosines = [dia.expr(COSINE, μ=frame.state.context) for frame in frames]

print("layers  mean cosine")
for frame, cosine in zip(frames, cosines, strict=True):
    print(f"{frame.step:6}  {cosine:11.2f}")
dia.plot(
    frames,
    labels=gpt2.tokens(TEXT),
    observe={"mean cosine": cosines},
    title="The directions of GPT-2's tokens, layer by layer",
    path="clustering.png",
)
print("wrote clustering.png")
