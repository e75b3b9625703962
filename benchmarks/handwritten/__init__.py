"""Ops that people write by hand for GPUs, beside torch. `python -m benchmarks.gpu` runs them."""
