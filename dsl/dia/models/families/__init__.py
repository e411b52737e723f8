"""The families of transformers. Each is a template of its `.dia` file, and a table of its tensors' names."""
