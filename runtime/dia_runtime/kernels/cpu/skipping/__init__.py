"""Skips the pairs that can't count. `integral.py` puts the other modules together."""
