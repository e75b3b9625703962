"""Generated kernels on a real OpenCL device, called from Python."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opkiln
from support import run_python

pytestmark = pytest.mark.usefixtures("quick_cc")

SPEC = """
    op: pick
    inputs:
      table: float32[N]
      at: int64[M]
      offset: {type: "float32[]", default: 0.5}
    outputs:
      y: float32[M]
    compute: |
      y[m] = table[at[m]] + offset
"""
TABLE = np.arange(10, dtype=np.float32)


@pytest.fixture(scope="module")
def ops(load_spec):
    return load_spec(SPEC, devices=["opencl"])


def test_host_arrays_run_on_the_only_device(ops):
    assert_array_equal(ops.pick(TABLE[::-2], [4, 0]), [1.5, 9.5])
    assert ops.pick(TABLE, np.int64([]), 1, device="opencl:0").shape == (0,)
    context = ops.Pick().bind(TABLE, [1])
    assert context.device == "opencl:0" and context.time_steps(1)[0] > 0
    with pytest.raises(RuntimeError, match="pick: 'device' must be 'opencl', but is 'cpu'"):
        ops.pick(TABLE, [0], device="cpu")


def test_a_deferred_error_waits_for_check(ops):
    at = np.array([1, 10])
    with pytest.raises(IndexError, match=r"^pick: .*10"):
        ops.pick(TABLE, at)
    context = ops.Pick().bind(TABLE, at, check="deferred")
    context.run()
    with pytest.raises(IndexError, match=r"^pick: .*10"):
        context.check()
    at[1] = 9
    assert_array_equal(context.run(), [1.5, 9.5])
    context.check()


def test_a_failed_allocation_leaves_the_device_usable(ops):
    with pytest.raises(MemoryError, match="pick: not enough memory"):
        ops.pick(TABLE, np.broadcast_to(np.int64(0), 2**50))
    assert ops.pick(TABLE, [2]) == 2.5


def test_three_devices_and_no_driver(load_spec, write_spec, tmp_path):
    load_spec(SPEC, devices=["cpu", "cuda", "opencl"])
    opkiln.build(write_spec(SPEC), tmp_path / "kiln", devices=["cpu", "cuda", "opencl"])
    code = """
        import kiln
        print(kiln.pick([1, 2], [1]), "libOpenCL" in open("/proc/self/maps").read())
        for device in ("cuda", "opencl"):
            try:
                kiln.pick([1, 2], [1], device=device)
            except RuntimeError as error:
                print(str(error).split()[1])
    """
    (tmp_path / "none").mkdir()
    hidden = {"OCL_ICD_VENDORS": str(tmp_path / "none"), "CUDA_VISIBLE_DEVICES": ""}
    assert run_python(code, cwd=tmp_path, env=hidden).replace("'s", "") == "[2.5] False\nCUDA\nOpenCL"


def test_arguments_past_the_devices_limit_come_in_a_buffer(load_spec, opencl):
    """Any device takes 1024 bytes, and PoCL no more. These need about twice that."""
    names = [f"x{n}" for n in range(60)]
    ports = f"inputs: {dict.fromkeys(names, 'float32[R, C]')}\noutputs: {{y: 'float32[R, C]'}}\n"
    total = " + ".join(f"{n} * {name}[r, c]" for n, name in enumerate(names))
    body = {"language": "opencl", "function": f"for (int i = 0; i < R * C; i++) y[i] = {total};"}
    body["function"] = body["function"].replace("[r, c]", "[i]")
    text = (
        f"op: many\n{ports}compute: |\n  y[r, c] = {total}\n---\nop: written\n{ports}passthrough: [{body}]\n"
    )
    ops = load_spec(text, devices=[opencl])
    x = np.random.default_rng(0).integers(-9, 9, (60, 3, 5)).astype(np.float32)
    for op in (ops.many, ops.written):
        assert_array_equal(op(*x), np.tensordot(np.arange(60), x, 1))
