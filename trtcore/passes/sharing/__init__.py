"""Weights that lie outside the engines: see `BuildOptions.shared_weights`."""
