"""The executors: NumPy arrays, generated kernels, and PyTorch."""
