"""Every library of micro-kernels compiles without a warning, also for the CPUs that cannot run it here."""

import subprocess

import pytest

from opkiln.backends.cpu.schedule.libraries import Library
from opkiln.backends.cpu.sources import micro_kernels
from opkiln.build.toolchain import KERNEL_FLAGS
from opkiln.emit.sources import runtime_sources
from simd.machine import targets
from support import require_tool
from targets.sample import STRICT


@pytest.mark.exhaustive
@pytest.mark.parametrize("target", targets(), ids=str)
def test_each_library_compiles(target, tmp_path):
    isa, sources = (
        target.isa,
        runtime_sources(".", "opkiln.h") | runtime_sources("cpu", "kernel.h", "walk.h", "copy.h"),
    )
    libraries = [Library(template, "i32", dot.name) for template in ("product", "panels") for dot in isa.dots]
    libraries += (Library("halves", "f32", half) for half in ("f16", "bf16"))
    libraries += (Library("quantised", "f32", codes) for codes in ("u4", "u8"))
    for library in libraries:
        sources |= micro_kernels(library, isa)
    for path, text in sources.files.items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(text)
    command = [require_tool(target.compiler), *KERNEL_FLAGS, *isa.flags, *target.flags, *STRICT, "-I.", "-c"]
    files = [path for path in sources.files if path.endswith(".c")]
    result = subprocess.run([*command, *files], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[:4000]
    assert len(list(tmp_path.glob("*.o"))) >= len(libraries)
