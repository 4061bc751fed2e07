"""The kinds of step that an executor enqueues: engines, CUDA kernels, library calls and copies."""
