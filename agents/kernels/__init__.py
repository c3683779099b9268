"""Numba and Triton kernels for the small CNN, its modulation and Adam, with any layer shapes."""
