"""What every package that opkiln generates runs on. It needs NumPy and cffi's back end, and nothing else."""
