"""Kernels for an NVIDIA card: PTX from the same emitters as a processor's, which the CUDA driver compiles."""
