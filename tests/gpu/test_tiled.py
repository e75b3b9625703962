"""Tensor cores, fused tiles and the parallel forms of loops: which op gets them, and that they are right."""

import os
import re
import subprocess
import sys
from dataclasses import replace

import pytest

from gpu import tiled
from gpu.test_schedules import run_cases
from gpu.test_sources import files_of, written
from opkiln.backends import gpu
from opkiln.frontend import read_ops
from opkiln.target.devices import DeviceKind
from support import require_tool

# Most dtypes of most cases take long to compile, and share their code with these.
SAMPLE = [name for name in tiled.CASES if name != "attention_backwards"]


@pytest.fixture(scope="module")
def ops():
    """For bfloat16, where they have several dtypes."""
    found = read_ops([tiled.SPEC])
    programs = ([each for each in op.programs if "bfloat16" in each.label] or op.programs for op in found)
    return {
        op.signature.name: replace(op, programs=tuple(own)) for op, own in zip(found, programs, strict=True)
    }


def plans_of(op, kind=DeviceKind.CUDA):
    return gpu.explain(op, kind)["kernels"][0]["plans"]


def notes(plan):
    return " ".join(note for launch in plan["launches"] for note in launch["notes"])


@pytest.mark.parametrize(
    ("name", "plan", "note"),
    [
        ("gated", 0, "128 by 128 on tensor cores (bf16)"),
        ("gated", 1, "16 by 128 on tensor cores (bf16)"),
        ("rounded", 0, "tensor cores (tf32)"),
        ("bytes_product", 0, "tensor cores (s8u8)"),
        ("min_plus", 0, "tiles of 128 by 128,"),
        ("windowed", 0, "with a running maximum masked tiles are skipped"),
        ("decay", 0, "prefix scan"),
        ("diffuse", 1, "the host starts it for each t"),
    ],
)
def test_the_structure_decides_the_schedule(ops, name, plan, note):
    assert note in notes(plans_of(ops[name])[plan])


@pytest.mark.parametrize("kind", [DeviceKind.CUDA, DeviceKind.OPENCL])
def test_attention_stores_no_scores(ops, kind):
    memory = plans_of(ops["windowed"], kind)[0]["memory"]
    assert memory and all(entry["shape"].count("S") < 2 for entry in memory)


def test_float32_stays_off_tensor_cores():
    windowed = next(op for op in read_ops([tiled.SPEC]) if op.signature.name == "windowed")
    assert windowed.programs[0].label == "T=float32"
    assert all("tensor cores" not in notes(plan) for plan in plans_of(windowed))


@pytest.mark.parametrize("name", ["gated", "windowed"])
def test_compiled_code_has_the_instructions_and_no_spills(ops, name, tmp_path):
    source = written(tmp_path, files_of(ops[name], DeviceKind.CUDA)) / f"kernels/{name}_cuda.cu"
    subprocess.run(
        [require_tool("nvcc"), "-arch=sm_90", "-ptx", source, "-o", "all.ptx"], cwd=tmp_path, check=True
    )
    entries = {
        text.split("(")[0].strip(): text for text in (tmp_path / "all.ptx").read_text().split(".entry")[1:]
    }
    first_plan = [entry for entry, text in entries.items() if "mma.sync" in text][:2]
    assert len(first_plan) == 2
    for entry in first_plan:
        assert all(word in entries[entry] for word in ("ldmatrix", "cp.async.cg", "ld.global.v4"))
    command = [
        require_tool("nvcc"),
        "-arch=sm_90",
        "-cubin",
        "-Xptxas",
        f"-v,--entry={first_plan[0]},--entry={first_plan[1]}",
        "all.ptx",
    ]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    assert re.findall(r"(\d+) bytes spill stores", report) == ["0", "0"]


def test_the_emulator_agrees_with_numpy(emulator):
    names = [*SAMPLE, "attention_backwards:bfloat16", "masked_tiles_are_skipped:bfloat16"]
    run_cases([], "cuda", names, "gpu.tiled", **emulator)


@pytest.mark.parametrize(
    "name", ["other_terms", "attention_with_a_window", "linear_recurrences", "time_loops", "top_k"]
)
def test_a_device_agrees_with_numpy(device, name):
    tiled.CASES[name](tiled.loader(device, tiled.DTYPES if device == "cuda" else ["float32"]))


# PoCL 3.1 miscompiles a kernel of just this shape, unless its flag `live` is volatile.
BARRIER = """
op: gaps
types:
  T: [bfloat16]
attrs:
  steps: 3
inputs:
  x1: T[N, M]
  x2: T[N]
  x3: T[M, K, K]
workspaces:
  t1: float64[K, M, N]
  t2: T[M, K, K]
outputs:
  t3: float64[M, N, K]
  new1: {updates: x1}
  t4: T[]
compute: |
  for step1 in range(steps, -1, -1):
      t1[k1, i, j] = ((x1[2 * j, i] if 2 * j < N else 0) + x2[j])
      t2[i, l, k1] = (x3[i, l, k1] - x3[i, l, max(k1 - 1, 0)])
      t3[i, j, l] = sum((t1[k1, i, j] - t2[i, l, k1]) ** 2 for k1 in range(K))
      if N > 0:
          new1[0, j] = new1[N - 1 - 0, M - 1 - j] / 2
      if step1 % 2 == 1:
          new1[i, j] = -new1[i, j]
      t4[()] += sum(abs(new1[i, j]) for i in range(N) for j in range(M))
"""


def test_work_after_a_barrier_is_done_in_pocls_default_mode(opencl, tmp_path):
    (spec := tmp_path / "gaps.yaml").write_text(BARRIER)
    command = [sys.executable, "-m", "opkiln", "verify", spec, "--device", "opencl"]
    subprocess.run(
        command,
        env={name: value for name, value in os.environ.items() if not name.startswith("POCL_")},
        check=True,
    )


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", tiled.CASES)
def test_a_device_agrees_in_every_dtype(device, name):
    tiled.CASES[name](tiled.loader(device))


@pytest.mark.exhaustive
def test_the_emulator_agrees_in_every_dtype(emulator):
    run_cases([], "cuda", list(tiled.CASES), "gpu.tiled", **emulator)
