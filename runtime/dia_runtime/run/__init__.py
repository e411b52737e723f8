"""Takes a state through a pipeline, on any executor, and names the cause of a fault."""
