"""The one graph that the checker builds, the passes rewrite and the executors run."""
