"""The extension module that calls kernel libraries from Python. It is the same for every package."""

import tempfile
from functools import cache
from pathlib import Path

from opkiln.emit.jinja import render
from opkiln.emit.sources import Sources
from opkiln.resources import TEMPLATES


@cache
def binding_sources() -> Sources:
    """One `.c` file, which exports `PyInit__binding`, and its headers."""
    import numpy

    headers = [TEMPLATES / "runtime/opkiln.h", TEMPLATES / "runtime/plan.h"]
    headers += sorted((TEMPLATES / "binding").glob("*.h"))
    files = {path.relative_to(TEMPLATES).as_posix(): path.read_text(encoding="utf-8") for path in headers}
    files["binding.c"] = render("binding/binding.c.j2", cffi_module=_cffi_module())
    return Sources(files, include_dirs=(numpy.get_include(),))


def _cffi_module() -> str:
    import cffi

    ffi = cffi.FFI()
    for declarations in ("binding/exports.h", "binding/tables.cdef"):
        ffi.cdef((TEMPLATES / declarations).read_text(encoding="utf-8"))
    ffi.set_source("_binding", '#include "binding/loader.h"', compiler_verbose=False)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "_binding.c")
        ffi.emit_c_code(str(path))
        return path.read_text(encoding="utf-8")
