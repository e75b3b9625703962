"""The GPU back end: one schedule and one set of templates, with CUDA and OpenCL as dialects."""

from opkiln.backends.gpu.explain import explain, explain_program, explain_text
from opkiln.backends.gpu.sources import module_sources

__all__ = ["explain", "explain_program", "explain_text", "module_sources"]
