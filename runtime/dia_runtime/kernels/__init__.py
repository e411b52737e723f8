"""Writes kernels: machine code for a part of the graph. Only `emit` and `cpu/compiler.py` import LLVM."""
