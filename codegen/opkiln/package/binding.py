"""The extension module that calls kernel libraries from Python. It is the same for every package."""

import tempfile
from functools import cache
from pathlib import Path

from opkiln.emit.jinja import render
from opkiln.emit.sources import Sources, runtime_sources
from opkiln.resources import RUNTIME


@cache
def binding_sources() -> Sources:
    """One `.c` file, which exports `PyInit__binding`, and its headers."""
    import numpy

    headers = runtime_sources(".", "opkiln.h", "plan.h") | runtime_sources("binding", "*.h")
    text = render("package/binding.c.j2", cffi_module=_cffi_module())
    return headers | Sources({"binding.c": text}, include_dirs=(numpy.get_include(),))


def _cffi_module() -> str:
    import cffi

    ffi = cffi.FFI()
    for declarations in ("binding/exports.h", "binding/tables.cdef"):
        ffi.cdef((RUNTIME / declarations).read_text(encoding="utf-8"))
    ffi.set_source("_binding", '#include "binding/loader.h"', compiler_verbose=False)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "_binding.c")
        ffi.emit_c_code(str(path))
        return path.read_text(encoding="utf-8")
