"""A CUDA device on the host: a compiler, a driver and cuBLAS, for a process that gets `environment()`."""

import subprocess
import sys
from pathlib import Path

from support import ROOT, require_tool

HERE = Path(__file__).parent
DRIVER = "libcuda.so.1"
_LIBRARIES = {DRIVER: ["driver.cpp", "threads.cpp", "instructions.cpp"], "libcublas.so.13": ["cublas.cpp"]}


def environment(folder):
    """Builds the emulator in `folder`."""
    flags = ["-std=c++17", "-O2", "-shared", "-fPIC", "-fno-semantic-interposition"]
    for library, sources in _LIBRARIES.items():
        command = [require_tool("g++"), *flags, f"-I{ROOT / 'templates/runtime'}", f"-Wl,-soname,{library}"]
        subprocess.run([*command, *sources, "-o", folder / library], cwd=HERE, check=True)
    nvcc = folder / "nvcc"
    nvcc.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{HERE / "nvcc.py"}" "{folder / DRIVER}" "$@"\n')
    nvcc.chmod(0o755)
    return {"NVCC": str(nvcc), "LD_LIBRARY_PATH": str(folder)}
