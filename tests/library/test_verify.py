"""`verify` passes on the standard library: every kernel on the CPU, and each structure on OpenCL."""

from functools import cache

import pytest

import opkiln
from gradients.evaluated import first_variant
from opkiln.build.api import load_ops
from opkiln.graph.reading import read_all
from opkiln.verify import verify_op
from support import SPECS, quick_trials, require_device

PATHS = {path.stem: path for path in sorted(SPECS.rglob("*.yaml"))}
ON_OPENCL = (
    *("bias_gelu", "cast", "layer_norm", "adam", "dropout", "argmax", "cumsum", "fed_avg", "heat_step"),
    *("matmul", "max_pool2d", "escape_time", "selective_scan", "top_k", "scatter_add", "sparse_lengths_sum"),
)


@pytest.fixture(autouse=True)
def short_trials(monkeypatch):
    """Room for the cases that reach threads, but not for the examples that are sized for `bench`."""
    monkeypatch.setenv("POCL_EXTRA_BUILD_FLAGS", "-cl-opt-disable")
    with quick_trials(steps=5_000):
        yield


def assert_verifies(ops, package, device):
    verdicts = [verdict for op in ops for verdict in verify_op(op, package, device=device)]
    assert [f"{verdict.variant}: {verdict.detail}" for verdict in verdicts if not verdict.passed] == []
    assert len(verdicts) == sum(len(op.programs) for op in ops)
    has_body = device == "cpu" or all(op.programs[0].statements for op in ops)
    assert not (has_body and any(verdict.skipped for verdict in verdicts))


@pytest.mark.parametrize("name", PATHS)
def test_every_kernel_on_the_cpu(library, specs, name):
    ops = read_all([specs / PATHS[name].relative_to(SPECS)])
    assert name in ("examples", *(op.signature.name for op in ops))
    assert_verifies(ops, library, "cpu")


@pytest.mark.parametrize("name", ON_OPENCL)
def test_a_sample_on_opencl(name, opencl, quick_cc):
    ops = [first_variant(op) for op in read_all([PATHS[name]])]
    assert_verifies(ops, load_ops(ops, devices=opencl), opencl)


@cache
def library_on(device):
    portable = [op.signature.name for op in read_all([SPECS]) if op.programs[0].statements]
    return opkiln.load(SPECS, devices=device, ops=portable)


@pytest.mark.parametrize("device", [pytest.param("opencl", marks=pytest.mark.exhaustive), "cuda"])
@pytest.mark.parametrize("name", PATHS)
def test_every_kernel_on_a_device(name, device, quick_cc):
    """What the C compiler sees of a device's kernels is only the code that launches them."""
    require_device(device)
    assert_verifies(read_all([PATHS[name]]), library_on(device), device)
