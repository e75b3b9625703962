"""Graphs with nodes on both the CPU and a real OpenCL device: their memory, and their copies of ports."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opkiln
from graphs.specs import graph_text, node, plan_of, read, transfers
from opkiln.graph.emit.staging import staging_buffers
from support import require_tool, run_python

SPEC = """\
op: less
inputs: {a: "int32[..., D]", b: "int32[..., D]"}
outputs: {y: "int32[..., D]"}
compute: |
  y[..., d] = a[..., d] - 2 * b[..., d]
---
graph: mixed
inputs: {a: "int32[..., D]", b: "int32[..., D]"}
nodes:
  there: {op: less, inputs: {a: a, b: b}, device: opencl}
  here: {op: less, inputs: {a: b, b: a}, device: cpu}
outputs: {there: there, here: here}
"""
PLACES = ["cpu", "opencl"]


@pytest.fixture(scope="module")
def package(load_spec, quick_cc):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POCL_EXTRA_BUILD_FLAGS", "-cl-opt-disable")
        yield load_spec(SPEC, devices=PLACES, ops=["mixed"])


def numbers(*shape):
    return np.random.default_rng(shape).integers(1000, size=shape, dtype=np.int32)


def check(results, a, b):
    assert_array_equal(results.there, a - 2 * b)
    assert_array_equal(results.here, b - 2 * a)


@pytest.mark.parametrize("device", PLACES)
def test_ports_of_any_layout_cross(package, device):
    a = numbers(3, 4, 5)
    others = [a + 1, numbers(5, 4, 3).T, a[::-1], a[0], a[:, :1], numbers(3, 4, 6)[..., 1:]]
    for b in (*others, np.broadcast_to(np.int32(7), a.shape)):
        check(package.mixed(a, b, device=device), a, b)
        out = tuple(np.zeros((3, 8, 5), np.int32)[:, ::2] for _ in range(2))
        check(package.mixed(b, a, device=device, out=out), b, a)
    check(package.mixed(a[:0], a[0], device=device), a[:0], a[0])


@pytest.mark.parametrize(
    ("lines", "is_direct"),
    [
        (['outputs: {y: "int32[N]"}', "compute: y[n] = 2 * x[n]"], True),
        (["outputs: {y: {updates: x}}", "compute: y[n] = 2 * x[n]"], False),
        (["dims: {C: {at_most: N}}", 'outputs: {y: "int32[C]"}', 'compute: "C = N // 2\\ny[c] = 1"'], False),
    ],
    ids=["plain", "updated", "counted"],
)
def test_a_transfer_never_writes_what_a_copy_would_spare(lines, is_direct):
    op = "\n".join(["op: step", 'inputs: {x: "int32[N]"}', *lines])
    graph = graph_text({"only": node("step", x="x", device="opencl")}, inputs={"x": "int32[N]"})
    plan = plan_of(read(f"{op}\n---\n{graph}"), "cpu,opencl")
    there, back = transfers(plan)
    assert set(staging_buffers(plan)) == {there.source, *[back.target] * is_direct}


def test_threads_share_no_arena(package):
    def work(size):
        a, b = numbers(size, 50), numbers(50, size).T
        for _ in range(10):
            check(package.mixed(a, b, device="opencl"), a, b)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, [300, 20, 500, 301]))


def run_alone(package, code, *arguments, env=None):
    """In a process of its own, where no other call has left memory in a pool."""
    folder = Path(package.__file__).parent
    opening = f"import ctypes, sys, numpy as np, {folder.name} as package\na = np.ones((64, 64), np.int32)\n"
    return run_python(opening + dedent(code), *arguments, cwd=folder.parent, env=env).split()


def test_only_a_port_that_is_not_packed_is_copied_first(package):
    """The device's arena has room for three arrays. The host's needs none, unless one must be packed."""
    code = """
        for b in (a, a.T):
            package.mixed(a, b)
            print(package.release_memory() // a.nbytes)
    """
    packed, transposed = map(int, run_alone(package, code))
    assert packed == 3 < transposed


@pytest.mark.skipif(sys.platform != "linux", reason="stands in for glibc's allocator")
def test_a_bound_graph_allocates_nothing_after_its_first_run(package, tmp_path):
    counter, source = tmp_path / "counter.so", Path(__file__).with_name("count_allocations.c")
    subprocess.run([require_tool("gcc"), "-shared", "-fPIC", source, "-o", counter], check=True)
    code = """
        counter = ctypes.CDLL(sys.argv[1])
        (ctypes.c_char * 4096).in_dll(counter, "watched_folder").value = package.__name__.encode()
        allocations = ctypes.c_long.in_dll(counter, "allocations")
        for device in ("cpu", "opencl"):
            context = package.Mixed(device=device).bind(a, a.T)
            for _ in range(3):
                allocations.value = 0
                context.run()
                print(allocations.value > 0)
    """
    printed = run_alone(package, code, counter, env={"LD_PRELOAD": str(counter)})
    assert printed == ["True", "False", "False"] * 2


WEIGHTED = """\
graph: weighted
inputs: {a: "int32[4096]"}
constants:
  table: {type: "int32[4096]", file: table.npy}
nodes:
  there: {op: less, inputs: {a: a, b: table}, device: opencl}
outputs: {y: there}
"""


def test_a_newer_build_frees_the_weights_of_an_older_one(package, tmp_path):
    """Besides any weights, each build keeps an arena of twice their size."""
    (tmp_path / "spec.yaml").write_text(f"{SPEC.partition('---')[0]}---\n{WEIGHTED}")
    a, builds = np.ones(4096, np.int32), []
    for edit in range(2):
        np.save(tmp_path / "table.npy", a * edit)
        builds.append(opkiln.load(tmp_path / "spec.yaml", devices=PLACES, ops=["weighted"]).weighted)

    def weights_after(*edits):
        for edit in edits:
            assert_array_equal(builds[edit](a), a - 2 * edit)
        return package.release_memory() // a.nbytes - 2 * len(builds)

    package.release_memory()
    assert weights_after(0, 1) == 1
    assert weights_after(0, 1, 0, 1) == 2
