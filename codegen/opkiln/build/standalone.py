"""`build --emit c`: a header, sources, weights and a Makefile, which need no Python."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from opkiln.build.cache import Cache, Record
from opkiln.build.compiler import library_flag
from opkiln.build.header import op_views
from opkiln.build.images import IMAGE_SUFFIXES, embedding
from opkiln.build.includes import headers_beside
from opkiln.build.kernels import Kernels
from opkiln.build.nvcc import NVCC_FLAGS
from opkiln.build.pipeline import read
from opkiln.build.request import Request
from opkiln.build.toolchain import KERNEL_FLAGS, OPENMP_FLAGS
from opkiln.emit.jinja import render
from opkiln.emit.sources import Sources, runtime_sources
from opkiln.errors import BuildError
from opkiln.package import library_sources


@dataclass(frozen=True)
class Image:
    """`wrapper` is the C file below src/ that holds the bytes of the file at `path`."""

    source: str

    @property
    def is_cuda(self) -> bool:
        return self.source.endswith(".cu")

    @property
    def wrapper(self) -> str:
        return f"{self.source}.image.c"

    @property
    def path(self) -> str:
        return f"objects/{self.source.removesuffix('.cu')}.fatbin" if self.is_cuda else f"src/{self.source}"


def make_sources(request: Request, cache: Cache) -> Record:
    if len(request.isas) > 1:
        raise BuildError("C sources are for one instruction set: in place of 'portable', name an 'isa'")
    [isa], kinds = request.isas, request.planning.kinds
    reading = read(request, cache)
    ops = reading.contents.ops
    kernels = Kernels(reading.contents, request.planning, cache, reading.origins, reading.tuned)
    sources = library_sources(ops, isa, kinds)
    for each in kernels.render(isa):
        sources |= each

    devices = " or ".join([f'"{kinds[0]}" (also for NULL)', *(f'"{kind}"' for kind in kinds[1:])])
    ports = max(len(op.signature.inputs + op.signature.outputs) for op in ops)
    view = {
        "ops": op_views(ops),
        "most_ports": ports,
        "has_weights": bool(kernels.weights),
        "devices": devices,
    }
    images = [Image(name) for name in sorted(sources.files) if name.endswith(IMAGE_SUFFIXES)]
    sources |= runtime_sources("standalone", "*.[ch]") | Sources(
        {
            "kernels.c": render("standalone/kernels.c.j2", **view),
            **{image.wrapper: embedding(image.source, image.path) for image in images},
        }
    )
    headers, folders = headers_beside(sources.files, [Path(folder) for folder in sources.include_dirs])
    includes = [".", "src", *["src/include"] * bool(headers), *map(str, folders)]
    texts = {
        "kernels.h": render("standalone/kernels.h.j2", **view),
        "Makefile": _makefile(request, sources, images, includes),
        **{f"src/{name}": text for name, text in sources.files.items()},
        **{f"src/include/{name}": text for name, text in headers.items()},
    }
    return Record(cache.store_texts(texts) | kernels.weights, notes=reading.contents.names())


def _makefile(request: Request, sources: Sources, images: list[Image], includes: list[str]) -> str:
    [isa] = request.isas
    return render(
        "standalone/Makefile.j2",
        isa=isa,
        flags=_words(flag for flag in (*KERNEL_FLAGS, *isa.flags) if not flag.startswith("-O")),
        openmp=_words(OPENMP_FLAGS),
        includes=_words(f"-I{folder}" for folder in includes),
        libraries=_words([*map(library_flag, sources.libraries), "-lm", "-ldl", "-pthread"]),
        sources=sorted(name for name in sources.files if name.endswith(".c")),
        interleaved=sorted(set(sources.interleaved)),
        images=images,
        nvcc_flags=_words(NVCC_FLAGS),
        cuda_arch=_words(request.nvcc.architecture_flags() if request.nvcc else ()),
    )


def _words(words: Iterable[str]) -> str:
    """Quoted for the shell, and then for make."""
    return shlex.join(words).replace("$", "$$").replace("#", r"\#")
