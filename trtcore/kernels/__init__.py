"""GPU kernels and library calls, one a file. Each makes a `kernel` node, with its meaning in the IR."""
