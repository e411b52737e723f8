"""The reference executor: plain array operations, in tiles."""
