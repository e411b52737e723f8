"""The objects of the Python API. `dia/__init__.py` says which names are public."""
