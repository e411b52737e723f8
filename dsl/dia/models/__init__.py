"""Pretrained transformers as `.dia` files: importing a checkpoint, and turning a text into a context."""
