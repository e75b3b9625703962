"""Stands in for nvcc: compiles a `.cu` file for the host, to a library that driver.cpp can load."""

import re
import subprocess
import sys
from pathlib import Path

import ptx

driver, *arguments = sys.argv[1:]
if "--version" in arguments:
    sys.exit(print("release 13.0"))
if "--list-gpu-arch" in arguments:
    sys.exit(print("compute_60\ncompute_75\ncompute_80\ncompute_90"))

text = ptx.emulated(Path(next(argument for argument in arguments if argument.endswith(".cu"))).read_text())
dynamic = r"extern __shared__ (?:__align__\(\d+\) )?(\w+) (\w+)\[\];"
text = re.sub(dynamic, r"\1 *const \2 = (\1 *)emulator::dynamic_shared;", text)
for name in dict.fromkeys(re.findall(r"^OK_\w*KERNEL(?:\(.*?\))? (\w+)\(", text, re.MULTILINE)):
    text += f"\nEMULATED({name})"
architecture = re.findall(r"arch=(?:compute|sm)_(\d+)", " ".join(arguments))[-1]
shim = Path(__file__).with_name("shim.h")
checks = ["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]  # a GPU faults on a misaligned load
flags = ["-std=c++17", "-O0", "-ffp-contract=off", "-w", *checks, f"-D__CUDA_ARCH__={architecture}0"]
output = arguments[arguments.index("-o") + 1]
if "-MF" in arguments:
    Path(arguments[arguments.index("-MF") + 1]).write_text(f"{output}:\n")
command = ["g++", *flags, "-shared", "-fPIC", "-include", shim, "-x", "c++", "-", "-x", "none", driver]
sys.exit(subprocess.run([*command, "-o", output], input=text, text=True).returncode)
