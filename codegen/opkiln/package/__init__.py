"""Everything between the kernel ABI and a user's Python call."""

from opkiln.package.binding import binding_sources
from opkiln.package.library import library_sources
from opkiln.package.python import python_files

__all__ = ["binding_sources", "library_sources", "python_files"]
