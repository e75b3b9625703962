"""The extension module through which every package calls its kernels."""

import sysconfig
from concurrent.futures import Future
from pathlib import Path

from opkiln.build.cache import Record, key_of
from opkiln.build.compiler import Compiler
from opkiln.build.rendering import cached_sources
from opkiln.build.request import generator_digest, python_abi
from opkiln.build.toolchain import BINDING_FLAGS
from opkiln.emit.sources import Sources
from opkiln.errors import BuildError


def start_binding(compiler: Compiler) -> Future[Record]:
    """It is built for the baseline instruction set, because it is what tells a CPU that is too old so."""
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        raise BuildError("free-threaded Python is not supported: use a build of Python that has the GIL")
    include_dirs = _python_include_dirs()
    rendered = cached_sources(compiler.cache, key_of("binding", generator_digest(), python_abi()), _render)
    batch = compiler.batch(BINDING_FLAGS, abi=python_abi())
    batch.add(rendered.sources | Sources(include_dirs=include_dirs))
    return batch.link(compiler.toolchain.extension_flags())


def _render() -> Sources:
    from opkiln.package.binding import binding_sources

    return binding_sources()


def _python_include_dirs() -> tuple[str, ...]:
    folders = (sysconfig.get_path("include"), sysconfig.get_path("platinclude"))
    if not (Path(folders[0]) / "Python.h").is_file():
        package = f"python{sysconfig.get_python_version()}-dev"
        raise BuildError(
            f"{folders[0]} has no Python.h: install Python's headers (Debian: apt install {package})"
        )
    return folders
