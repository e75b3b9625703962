"""Compiling, the cache, and the package on disk."""
