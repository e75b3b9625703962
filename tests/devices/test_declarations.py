"""The foreign APIs that are declared by hand, held against their makers' headers."""

import os
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

from opkiln.build.toolchain import Toolchain
from opkiln.resources import RUNTIME, TEMPLATES
from support import missing, require_module, require_tool


def check_c(text, *folders):
    command = [
        *Toolchain.find().command,
        "-fsyntax-only",
        "-w",
        "-xc",
        "-",
        *(f"-I{each}" for each in folders),
    ]
    result = subprocess.run(command, input=text, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def assertions(header, functions):
    """Ours become assertions about theirs: each type's size, each constant's value, each function's type.

    A function whose name is a macro there has a later version, and dlsym would find the one that it replaced.
    """
    text = (RUNTIME / header).read_text()
    types = re.findall(r"(?m)^typedef (.+?) ?(\w+);", text)
    constants = re.findall(r"(?m)^#define (C[LU]\w+) (.+)", text)
    symbols = re.findall(r"(?m)^ +F\([^,]+, (\w+)", text)
    assert len(types) > 5 and len(constants) > 5 and len(symbols) > 3
    return "\n".join(
        [
            "#define QUOTED(name) #name\n#define SPELT(name) QUOTED(name)",
            *(f'_Static_assert(sizeof({ours}) == sizeof({name}), "{name}");' for ours, name in types),
            *(f'_Static_assert({name} == {value}, "{name}");' for name, value in constants),
            *(f'_Static_assert(sizeof SPELT({name}) == sizeof "{name}", "{name}");' for name in symbols),
            *re.findall(r"(?m)^#define OK_\w+[ (](?:.*\\\n)*.*", text),
            "#define SAME(result, name, ...) "
            "_Static_assert(__builtin_types_compatible_p(typeof(name), result(__VA_ARGS__)), #name);",
            f"{functions}(SAME)",
        ]
    )


@pytest.fixture(scope="module")
def toolkit():
    """The folder of CUDA's headers."""
    homes = [Path(os.path.realpath(require_tool("nvcc"))).parents[1], *Path("/usr/local").glob("cuda*")]
    folder = next((home / "include" for home in homes if (home / "include/cuda.h").exists()), None)
    return folder or missing("cuda.h")


def test_cuda(toolkit):
    for functions in ("OK_CUDA_FUNCTIONS", "OK_CUDA_OPTIONAL_FUNCTIONS"):
        check_c("#include <cuda.h>\n" + assertions("devices/cuda_api.h", functions), toolkit)


def test_cublas_with_whichever_cuda_headers_are_here(toolkit):
    """nvcc's own have the data types. The rest come with the full toolkit, or with a CUDA build of torch."""
    wheels = Path(sysconfig.get_path("purelib")).glob("nvidia/*/include")
    folder = next((each for each in (toolkit, *wheels) if (each / "cublas_v2.h").exists()), None)
    lines = assertions("gpu/cublas_api.h", "OK_CUBLAS_FUNCTIONS")
    if folder:
        check_c(f"#include <cublas_v2.h>\n{lines}", toolkit, folder)
    types = re.findall(r"(?m)^_Static_assert\(CUDA_R_.*", lines)
    assert len(types) == 4
    check_c("\n".join(["#include <library_types.h>", *types]), toolkit)


def test_opencl():
    if not Path("/usr/include/CL/cl.h").exists():
        missing("CL/cl.h")
    start = "#define CL_TARGET_OPENCL_VERSION 120\n#include <CL/cl.h>\n"
    check_c(start + assertions("devices/opencl_api.h", "OK_OPENCL_FUNCTIONS"))


DLPACK_LAYOUTS = {
    ("dl_device", "DLDevice"): "type=device_type id=device_id",
    ("dl_dtype", "DLDataType"): "code bits lanes",
    ("dl_tensor", "DLTensor"): "data device ndim dtype shape strides byte_offset",
    ("dl_managed", "DLManagedTensorVersioned"): "major=version.major deleter flags tensor=dl_tensor",
    ("dl_exchange", "DLPackExchangeAPI"): "major=header.version.major allocate=managed_tensor_allocator "
    "import_object=managed_tensor_to_py_object_no_sync describe=dltensor_from_py_object_no_sync "
    "current_stream=current_work_stream",
}


def test_dlpack():
    lines = ["#include <ATen/dlpack.h>", '#include "binding/dlpack.h"']
    facts = [
        f"DL_{name.upper()} == kDL{name}"
        for name in ("CPU", "CUDA", "Int", "UInt", "Float", "Bfloat", "Bool")
    ]
    for (ours, theirs), members in DLPACK_LAYOUTS.items():
        facts.append(f"sizeof({ours}) == sizeof({theirs})")
        for names in (member.split("=") for member in members.split()):
            facts.append(f"offsetof({ours}, {names[0]}) == offsetof({theirs}, {names[-1]})")
    lines += [f'_Static_assert({fact}, "{fact}");' for fact in facts]
    check_c("\n".join(lines), RUNTIME, TEMPLATES, Path(require_module("torch").origin).with_name("include"))


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_the_drivers_compile_without_warnings(compiler):
    files = sorted((RUNTIME / "devices").glob("*.c"))
    flags = ["-std=gnu11", "-fsyntax-only", "-Wall", "-Wextra", f"-I{RUNTIME}", f"-I{TEMPLATES}"]
    result = subprocess.run([require_tool(compiler), *flags, *files], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
