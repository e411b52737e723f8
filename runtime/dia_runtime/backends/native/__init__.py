"""The native executor: SIMD kernels generated from the graph.

Deciding and launching (`evaluator`, `region`, `integrand`, `fusion`, `launch`, `cores`, `report`) never import LLVM.
It is imported with `compiler`, when the first kernel is worth making.
"""
