"""Generated code that needs no device to be judged."""

import re
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from gpu.cases import SPEC
from opkiln import SpecError
from opkiln.backends import gpu
from opkiln.build.nvcc import NVCC_FLAGS
from opkiln.frontend import read_ops
from opkiln.target.devices import DeviceKind
from support import SPECS, require_tool

CUDA, OPENCL = DeviceKind.CUDA, DeviceKind.OPENCL
# One op of each structure.
IN_EVERY_DTYPE = ("add", "reduce_max", "scatter_add")
IN_ONE_DTYPE = (
    *("bias_gelu", "cast", "remainder", "layer_norm", "matmul", "cumsum", "fft", "argmax", "adam", "dropout"),
    *("fed_avg", "heat_step", "escape_time", "top_k", "attention", "selective_scan", "sparse_lengths_sum"),
    *("conv2d", "max_pool2d", "quantize_int8"),
)


def files_of(op, kind):
    programs = {f"kernel_{op.signature.name}_{number}": program for number, program in enumerate(op.programs)}
    return gpu.module_sources(op.signature.name, programs, kind).files


def library_op(path):
    [op] = read_ops([SPECS / f"{path}.yaml"])
    return op


def written(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    return folder


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0 and not result.stderr, result.stderr
    return result.stdout


@pytest.mark.parametrize("extent", ["sampled", pytest.param("whole", marks=pytest.mark.exhaustive)])
def test_nvcc_compiles_the_library(extent, tmp_path):
    """As one file and with little optimisation, since starting nvcc takes longer than most ops do."""
    if extent == "whole":
        ops = [op for op in read_ops([SPECS]) if op.programs[0].statements]
    else:
        ops = read_ops([next(SPECS.rglob(f"{name}.yaml")) for name in (*IN_EVERY_DTYPE, *IN_ONE_DTYPE)])
        ops = [
            op if op.signature.name in IN_EVERY_DTYPE else replace(op, programs=op.programs[:1]) for op in ops
        ]
    texts = [text for op in ops for name, text in files_of(op, CUDA).items() if name.endswith(".cu")]
    assert len(texts) >= len(ops) > 20
    modules = "".join(f"namespace module{number} {{\n{text}}}\n" for number, text in enumerate(texts))
    (tmp_path / "all.cu").write_text(f"#include <stdint.h>\n{modules}")
    run(require_tool("nvcc"), *NVCC_FLAGS, "-arch=sm_90", "--Ofast-compile=max", "all.cu", cwd=tmp_path)


def test_a_map_loads_and_stores_16_bytes_and_never_divides_integers(tmp_path):
    written(tmp_path, files_of(library_op("arithmetic/add"), CUDA))
    ptx = run(require_tool("nvcc"), "-ptx", "kernels/add_cuda.cu", "-o", "/dev/stdout", cwd=tmp_path)
    first = ptx.split(".entry")[1]
    assert len(re.findall(r"ld\.global\.v4\.[fub]32", first)) == 2 * 2  # for dense arrays, and for any
    assert len(re.findall(r"st\.global\.wb\.v4\.[fub]32", first)) == 2
    assert not re.search(r"\b(div|rem)\.[su]", first)
    # Dense arrays go from both loads to the store with no test of strides, lanes or alignment.
    stretches = re.split(r"\bbra\b", first)
    assert any(part.count("ld.global.v4") == 2 and "st.global.wb.v4" in part for part in stretches)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_host_code_is_clean(tmp_path, compiler):
    files = {name: text for op in read_ops([SPEC]) for name, text in files_of(op, CUDA).items()}
    own = [name for name in files if name.endswith(".c") and not name.startswith("devices/")]
    run(
        require_tool(compiler), "-fsyntax-only", "-Wall", "-Wextra", "-I.", *own, cwd=written(tmp_path, files)
    )


def test_without_float64_only_the_kernels_that_need_it_are_left_out(tmp_path):
    written(tmp_path, files_of(library_op("optimizers/adam"), OPENCL))
    flags = ["-x", "cl", "-cl-std=CL1.2", "-target", "spir64", "-Xclang", "-cl-ext=-cl_khr_fp64", "-Werror"]
    code = run(
        require_tool("clang"), *flags, "-S", "-emit-llvm", "kernels/adam_opencl.cl", "-o", "-", cwd=tmp_path
    )
    assert "double" not in code
    assert "sqrtf" in code

    harness = Path(__file__).with_name("without_float64.c")
    sources = [harness, "kernels/adam_opencl_host.c", "gpu/job.c", "gpu/views.c", "gpu/fault.c"]
    run(require_tool("gcc"), "-I.", *sources, "-lm", "-o", "harness", cwd=tmp_path)
    assert run(tmp_path / "harness").splitlines() == [
        "launched ok_adam_0",
        "adam: this kernel needs float64, which the device Modest lacks",
    ]


def test_an_op_without_a_body_for_the_device_is_refused():
    with pytest.raises(SpecError, match="op `run_lengths` has no body for the device cuda; it has only c"):
        files_of(library_op("sequence/run_lengths"), CUDA)
