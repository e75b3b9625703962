"""Which schedule each structure gets, and that each is right."""

import os
import subprocess
import sys

import pytest

import opkiln
from gpu.cases import CASES, SPEC, faults, large_products
from opkiln.backends import gpu
from opkiln.frontend import read_ops
from opkiln.target.devices import DeviceKind
from support import ROOT, require_tool


@pytest.fixture(scope="module")
def plans():
    return {
        op.signature.name: gpu.explain(op, DeviceKind.CUDA)["kernels"][0]["plans"] for op in read_ops([SPEC])
    }


@pytest.mark.parametrize(
    ("name", "forms", "note"),
    [
        ("blend", ["threads"], None),
        ("normalize", ["teams"], "rows held in registers"),
        ("column_sums", ["threads"], None),
        ("product", ["tiles", "tiles"], "cuBLAS"),
        ("dense", ["tiles", "tiles"], "cuBLAS"),
        ("convolve", ["tiles", "tiles"], "tiles of 64 by 64"),
        ("distances", ["tiles", "tiles"], "tiles of 64 by 64"),
        ("running_sum", ["scan"], "prefix scan"),
        ("segment_sums", ["teams", "scan", "threads"], None),
        ("iterate", ["teams"], None),
    ],
)
def test_the_structure_decides_the_schedule(plans, name, forms, note):
    launches = plans[name][0]["launches"]
    assert [launch["form"] for launch in launches] == forms
    assert note is None or any(note in text for text in launches[-1]["notes"])


def test_a_row_in_registers_needs_no_memory(plans):
    assert {entry["storage"] for entry in plans["normalize"][0]["memory"]} == {"registers"}


def test_a_few_long_reductions_are_split(plans):
    for name in ("peak", "column_sums", "running_sum"):
        assert "part" in plans[name][1]["launches"][0]["grid"]


def test_only_a_scatter_whose_order_is_free_is_atomic(plans):
    def atomic(name):
        return sum("atomic" in note for launch in plans[name][0]["launches"] for note in launch["notes"])

    assert (atomic("scatter"), atomic("decay_rows")) == (2, 0)


def test_the_plan_as_text():
    op = next(op for op in read_ops([SPEC]) if op.signature.name == "normalize")
    text = gpu.explain_text(op, DeviceKind.OPENCL)
    assert "launch 1, a team of threads for each batch, parallel over d, 4 elements at a time" in text
    assert "memory e: in registers" in text


@pytest.mark.parametrize("check", [*CASES.values(), large_products, faults], ids=lambda check: check.__name__)
def test_each_schedule_agrees_with_numpy(device, check):
    check(opkiln.load(SPEC, devices=device))


def run_cases(command, device, names, module="gpu.cases", **environment):
    """What the cases print on stderr, in a process of their own."""
    result = subprocess.run(
        [*command, sys.executable, "-m", module, device, *names],
        cwd=ROOT / "tests",
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert result.stdout.split()[-2:] == ["passed", str(len(names))], result.stdout + result.stderr
    return result.stderr


def test_no_schedule_races_or_strays_outside_its_memory():
    command = [
        require_tool("oclgrind"),
        "--data-races",
        "--uniform-writes",
        "--check-api",
        "--num-threads",
        "1",
    ]
    assert run_cases(command, "opencl", list(CASES)) == ""


def test_the_cuda_dialect_runs_on_an_emulator(emulator):
    names = [*CASES, "large_products", "strides", "nearly_dense", "faults", "streams", "subnormal_sums"]
    log = run_cases([], "cuda", names, **emulator)
    assert log.splitlines() == [f"cuBLAS: {each}" for each in ("NN", "NN", "TN", "NT", "NN", "NN", "NN")]
