"""Puts kernels and library calls in the place of layers, and cuts the graph into engines around them."""
