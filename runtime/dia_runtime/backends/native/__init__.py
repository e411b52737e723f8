"""The native executor, on kernels generated from the graph. LLVM is imported when the first is worth making."""
