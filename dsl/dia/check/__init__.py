"""From the tree to the typed graph, by evaluating it on symbolic values. `elaborate.py` is the way in."""
