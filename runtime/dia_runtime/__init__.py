"""Runs lowered pipelines on measure–point states. Private: the public names are in `dia`."""
