"""Whole scientific kernels, in specs written as a Numba user would write them and left untuned."""
