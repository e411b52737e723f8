"""Writes the LLVM code of values and integrals, for a tile of rows. Nothing here knows of threads."""
