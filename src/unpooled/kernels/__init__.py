"""Tools for writing compiled kernels with numba."""
