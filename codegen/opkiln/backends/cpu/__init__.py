"""The CPU back end."""

from opkiln.backends.cpu.explain import explain, explain_program, explain_text
from opkiln.backends.cpu.sources import kernel_sources, program_sources

__all__ = ["explain", "explain_program", "explain_text", "kernel_sources", "program_sources"]
