"""Runs regions on an NVIDIA card, for NumPy's arrays here and for PyTorch's tensors in `torch/card.py`."""
