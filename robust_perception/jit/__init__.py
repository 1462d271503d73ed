"""Compilation of numba kernels, their disk cache, and SIMD types."""
