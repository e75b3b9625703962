"""Whether a toolchain can build threaded kernels."""

from collections.abc import Callable

from opkiln.build.compiler import Compiler, CompilerError
from opkiln.build.toolchain import OPENMP_FLAGS
from opkiln.emit.sources import runtime_sources


def start_probe(compiler: Compiler) -> Callable[[], bool]:
    """Returns a function that waits for the answer. Only a yes is cached, so a later install is noticed."""
    batch = compiler.batch(("-fPIC", *OPENMP_FLAGS))
    batch.add(runtime_sources("probes", "openmp.c"))
    linked = batch.link((*compiler.toolchain.library_flags(), *OPENMP_FLAGS))

    def has_openmp() -> bool:
        try:
            linked.result()
        except CompilerError:
            return False
        return True

    return has_openmp
