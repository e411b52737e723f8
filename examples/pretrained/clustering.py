"""The tokens of BERT cluster with depth: animals, cities and days each draw together.

    python clustering.py [DIR]

Imports BERT into DIR (by default bert; a download of 440 MB) unless it is there, and draws clustering.png.
"""

import sys
from pathlib import Path

import dia

TEXT = "We saw cats, dogs, horses and cows in Paris, London, Rome and Berlin on Monday, Tuesday, Friday and Sunday."
KINDS = {
    "animals": ["cats", "dogs", "horses", "cows"],
    "cities": ["paris", "london", "rome", "berlin"],
    "days": ["monday", "tuesday", "friday", "sunday"],
}

# The mean cosine between two different tokens.
COSINE = "mean(mean(dot(y, z) / (norm(y) * norm(z)) for (z, u) in μ if u != t) for (y, t) in μ)"

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "bert")
if not (folder / "model.dia").exists():
    dia.import_model("google-bert/bert-base-uncased", folder)
bert = dia.load_pretrained(folder)

layers = bert.eval("stack(block(l) for l in 0..L)")
states = [frame.state.context.points for frame in layers.trace(bert["start"].push(bert.embed(TEXT)))]

tokens = bert.tokens(TEXT)
rows = {kind: [tokens.index(word) for word in words] for kind, words in KINDS.items()}
cosines = {kind: [dia.expr(COSINE, μ=dia.Measure(points[rows[kind]])) for points in states] for kind in KINDS}

print("mean cosine within each kind")
print("layers", *[f"{kind:>8}" for kind in KINDS])
for depth in range(len(states)):
    print(f"{depth:6}", *[f"{cosines[kind][depth]:8.2f}" for kind in KINDS])

# The picture has these words alone, as directions from their mean: that takes out the drift that all share.
shown = [row for kind in KINDS for row in rows[kind]]
view = dia.expr("normalize ◇ center")
dia.plot(
    [dia.Frame(depth, "", None, view.lift(dia.State(points[shown]))) for depth, points in enumerate(states)],
    labels=[tokens[row] for row in shown],
    observe={f"cosine: {kind}": values for kind, values in cosines.items()},
    title="BERT's tokens cluster, layer by layer",
    path="clustering.png",
)
print("wrote clustering.png")
