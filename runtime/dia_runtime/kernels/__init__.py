"""Writes kernels: machine code for a part of the graph. The modules beside this one need no LLVM."""
