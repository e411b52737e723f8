"""The PyTorch executor: the array executor on tensors, with gradients. Only this folder imports torch."""
