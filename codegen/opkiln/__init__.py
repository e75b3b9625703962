"""Compile tensor ops written in YAML into fast, importable Python packages."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["BuildError", "SpecError", "build", "distribute", "load", "loads"]

if TYPE_CHECKING:
    from opkiln.build.api import build, load, loads
    from opkiln.cluster.remote import distribute
    from opkiln.errors import BuildError
    from opkiln.spec.diagnostics import SpecError
else:
    # Each name is imported on first use, so that a cached `load` never pays for the generator.
    _HOMES = {
        "BuildError": "errors",
        "SpecError": "spec.diagnostics",
        "load": "build.api",
        "loads": "build.api",
        "distribute": "cluster.remote",
    }

    def __getattr__(name: str) -> object:
        if name == "build":
            return import_module("opkiln.build")
        if name in _HOMES:
            return getattr(import_module(f"opkiln.{_HOMES[name]}"), name)
        raise AttributeError(f"module 'opkiln' has no attribute {name!r}")

    def load_ipython_extension(shell: object) -> None:
        import_module("opkiln.build.notebook").load_ipython_extension(shell)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
