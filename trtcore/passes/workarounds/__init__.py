"""Rewrites that keep a graph clear of TensorRT's faults."""
