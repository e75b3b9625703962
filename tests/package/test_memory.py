"""The pool of large blocks, scratch, and reference counts."""

import contextlib
import gc
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy._core.multiarray import get_handler_name
from numpy.testing import assert_array_equal

from support import ROOT, require_module, run_python, scaling_spec

MIB = 2**20


@pytest.fixture(autouse=True)
def without_the_collector():
    """It would free other tests' garbage at any moment, into the pool and off the reference counts."""
    was_enabled = gc.isenabled()
    gc.disable()
    yield
    if was_enabled:
        gc.enable()


def ones(mebibytes):
    return np.broadcast_to(np.float32(1), (int(mebibytes * MIB) // 4,))


def unwritten(ops, mebibytes):
    """An output that is allocated but never touched, and so costs the test no memory."""
    return ops.Add().bind(ones(mebibytes), 1).outputs[0]


def test_large_outputs_are_aligned_and_reused_only_once_freed(ops):
    ops.release_memory()
    first, second = ops.add(ones(3), ones(3)), ops.add(ones(3), 2)
    address = first.ctypes.data
    assert address % 64 == 0 and first.flags.owndata
    assert (first == 2).all() and (second == 3).all()
    del first
    assert ops.add(ones(3), 4).ctypes.data == address
    assert get_handler_name() == "default_allocator"


def test_the_pool_is_bounded(ops):
    ops.release_memory()
    [unwritten(ops, 1) for _ in range(20)]
    assert MIB <= ops.release_memory() <= 8 * MIB
    [unwritten(ops, 200) for _ in range(3)]
    assert 400 * MIB <= ops.release_memory() <= 512 * MIB


def test_a_miss_releases_large_blocks(ops):
    ops.release_memory()
    unwritten(ops, 100)
    unwritten(ops, 1)
    assert MIB <= ops.release_memory() < 100 * MIB


def test_a_large_workspace_outlasts_misses(ops):
    ops.release_memory()
    ops.positives(np.zeros(20 * MIB, np.int32))
    unwritten(ops, 1)
    assert 81 * MIB <= ops.release_memory() < 160 * MIB


def test_a_large_output_can_be_resized(ops):
    y = ops.add(ones(0.25), 1)
    y.resize(MIB, refcheck=False)
    assert y.sum() == 2 * 65536
    y.resize(3, refcheck=False)
    assert y.tolist() == [2, 2, 2]


def test_threads_share_no_workspace(ops):
    def check(value):
        for length in (5, 5_000, 200_000) * 5:
            x = np.full(length, value, np.int32)
            assert_array_equal(ops.positives(x), [x, -x])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(1, 5)))


def test_calls_leak_no_references(ops):
    x, y, counts = np.ones((2, 3)), np.ones((2, 3)), np.int32([1, 0])
    part, misfit = np.zeros((2, 2), np.int32), np.zeros(7)

    def calls():
        ops.center(x, out=(y, None))
        ops.center(x, [1, 2, 3], out=(x, None))
        ops.positives(counts, out=part)
        ops.positives(counts)
        ops.Center().bind(x, out=(y, None)).run()
        with contextlib.suppress(ValueError):
            ops.center(x, out=(y, misfit))

    def references():
        return np.array(
            [sys.getrefcount(each) for each in (x, y, counts, part, misfit, x.dtype, counts.dtype)]
        )

    calls()
    before = references()
    for _ in range(200):
        calls()
    *of_arrays, of_floats, of_integers = abs(references() - before)
    assert not any(of_arrays)
    # Dtypes are shared with any other thread. A leak would be of one reference a call at least.
    assert max(of_floats, of_integers) < 100


def test_all_packages_share_one_pool(ops, load_spec):
    ops.release_memory()
    edits = [load_spec(scaling_spec(factor)) for factor in (2, 3)]
    addresses = {edit.Scale().bind(ones(95)).outputs[0].ctypes.data for edit in edits}
    assert addresses == {unwritten(ops, 95).ctypes.data}
    assert edits[0].release_memory() // MIB == 95 and edits[1].release_memory() == 0


def test_headers_that_take_none_for_immortal_cost_it_no_references(write_spec, tmp_path):
    """An abi3 binding may be built with the headers of 3.12 and run on 3.11. These stand in for them."""
    require_module("torch")
    lines = ["#include_next <Python.h>"]
    for name in ("None", "True", "False", "NotImplemented"):
        lines += [f"#undef Py_RETURN_{name.upper()}", f"#define Py_RETURN_{name.upper()} return Py_{name}"]
    (tmp_path / "Python.h").write_text("\n".join(lines) + "\n")
    code = """
        import sys, torch, opkiln
        bound = opkiln.load(sys.argv[1]).Scale().bind(torch.ones(4))
        bound.run()
        before = sys.getrefcount(None)
        for _ in range(1000):
            bound.run()
        print(before - sys.getrefcount(None))
    """
    compiler = shlex.join([str(ROOT / "tools/quick-cc"), "cc", f"-I{tmp_path}"])
    assert int(run_python(code, write_spec(scaling_spec(2)), env={"CC": compiler})) < 100
