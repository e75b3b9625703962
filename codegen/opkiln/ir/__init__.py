"""Typed tensor statements: what an op means, before any device is chosen."""
