"""Helpers for tests in every area."""

import ctypes.util
import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import textwrap
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest

from opkiln.build.nvcc import present_architectures

ROOT = Path(__file__).resolve().parents[1]
SPECS = ROOT / "specs"


_CROSS_COMPILER = "apt install gcc-aarch64-linux-gnu libc6-dev-arm64-cross"
_HOW_TO_GET = {
    "torch": "make test-all",
    "jax": "make test-all",
    "nvcc": "put the CUDA toolkit's on PATH",
    "cuda.h": "install the CUDA toolkit",
    "clang": "apt install clang libomp-dev",
    "dot": "apt install graphviz",
    "ar": "apt install binutils",
    "cc": "apt install gcc",
    "qemu-aarch64": "apt install qemu-user",
    "qemu-x86_64": "apt install qemu-user",
    "aarch64-linux-gnu-gcc": _CROSS_COMPILER,
    "the target's C library": _CROSS_COMPILER,
    "clang's OpenMP": "apt install libomp-dev",
    "CL/cl.h": "apt install opencl-c-headers",
    "an OpenCL device": "apt install pocl-opencl-icd ocl-icd-libopencl1",
}


def missing(what, how="see .ci/run"):
    """Skips the test and says how to get `what`, except in CI, which must have everything."""
    if os.environ.get("CI") == "true":
        pytest.fail(f"{what} is missing, and CI must run every test")
    pytest.skip(f"{what} is missing: {_HOW_TO_GET.get(what, how)}")


def require_tool(name):
    """The path of a program that the test needs."""
    return shutil.which(name) or missing(name, f"apt install {name}")


def require_module(name):
    """Checks that an optional package is installed, without importing it."""
    return importlib.util.find_spec(name) or missing(name, "make test")


def require_c_library(compiler):
    """Checks that a cross-compiler, given with its flags, has its target's headers and libraries."""
    if not _links(tuple(compiler), "stdlib.h"):
        missing("the target's C library")


def require_openmp(compiler):
    """The path of a compiler that has OpenMP, which clang gets from a package of its own."""
    if not _links((compiler, "-fopenmp"), "omp.h"):
        missing(f"{compiler}'s OpenMP")
    return require_tool(compiler)


@cache
def _links(compiler, header):
    program = f"#include <{header}>\nint main(void) {{ return 0; }}"
    with tempfile.TemporaryDirectory() as folder:
        command = [require_tool(compiler[0]), *compiler[1:], "-x", "c", "-", "-o", f"{folder}/probe"]
        return subprocess.run(command, input=program.encode(), capture_output=True).returncode == 0


def require_device(kind):
    """Checks that kernels can run on `kind`. Only a GPU may be missing in CI."""
    if kind == "cuda":
        require_tool("nvcc")
        if not present_architectures():
            pytest.skip("there is no GPU: run `make gpu-check` on a machine with one")
    elif kind == "opencl" and not _has_opencl():
        missing("an OpenCL device")


def _has_opencl():
    vendors = Path(os.environ.get("OCL_ICD_VENDORS", "/etc/OpenCL/vendors"))
    return ctypes.util.find_library("OpenCL") and (vendors.is_file() or any(vendors.glob("*.icd")))


@contextmanager
def quick_compiler():
    """Compiles without the optimiser, in a fraction of the time: for many kernels that each run once."""
    wrapper = str(ROOT / "tools" / "quick-cc")
    command = [wrapper, *(word for word in shlex.split(os.environ.get("CC") or "cc") if word != wrapper)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CC", shlex.join(command))
        yield


@contextmanager
def quick_trials(steps=1_500):
    """Gives `verify` fewer tails, and little of the reference's time for serial loops, where it is slow."""
    from opkiln.reference import Budget
    from opkiln.verify import trials

    with pytest.MonkeyPatch.context() as patch:
        for name in ("_BUDGET", "_GROWTH_BUDGET", "_EXAMPLE_BUDGET"):
            patch.setattr(trials, name, Budget(terms=1_000_000, steps=steps))
        patch.setattr(trials, "_TAILS", (7, 9, 16, 17, 31, 65))
        patch.setattr(trials, "_FILL_ATTEMPTS", 6)
        patch.setattr(trials, "_SCORED_DRAWS", 2)
        yield


def run_python(code, *arguments, cwd=None, env=None, command=(sys.executable,)):
    """What a fresh interpreter prints for `code`. `env` adds to the environment. It must succeed."""
    result = subprocess.run(
        [*command, "-c", textwrap.dedent(code), *map(str, arguments)],
        cwd=cwd,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


def scaling_spec(factor, name="scale"):
    """The smallest useful op: `factor * x`, for one dtype."""
    return (
        f"op: {name}\ninputs:\n  x: float32[N]\noutputs:\n  y: float32[N]\n"
        f"compute: |\n  y[i] = {factor} * x[i]\n"
    )


def runtime_module(package, name):
    """A module of a generated package's run time."""
    return importlib.import_module(f"..{name}", type(package._package).__module__)
