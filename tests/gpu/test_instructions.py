"""Tensor-core instructions against NumPy: emulated, as plain code for old GPUs, and on a GPU."""

import os
import subprocess
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from opkiln.backends.gpu.emit.library import prelude
from opkiln.build.nvcc import NVCC_FLAGS, Nvcc
from opkiln.resources import RUNTIME, TEMPLATES
from opkiln.target.devices import DeviceKind
from opkiln.target.dialects import DIALECTS
from support import require_device, require_tool

HERE = Path(__file__).parent
rng = np.random.default_rng(0)

# Fragments as CuTe's MMA_Traits state them: the shape and strides that take (lane, element) to a column-major
# position in the 16 x K operand A, the 8 x K operand B, or the 16 x 8 sums. The emulator follows PTX.
SUMS = ((4, 8, 2, 2), (32, 1, 16, 8))
FRAGMENTS = {
    8: (((4, 8, 2, 2), (16, 1, 8, 64)), ((4, 8, 2), (8, 1, 32))),
    16: (((4, 8, 2, 2, 2), (32, 1, 16, 8, 128)), ((4, 8, 2, 2), (16, 1, 8, 64))),
    32: (((4, 8, 4, 2, 2), (64, 1, 16, 8, 256)), ((4, 8, 4, 2), (32, 1, 8, 128))),
}


def fragments(matrix, layout):
    """Each lane's registers."""
    shape, strides = layout
    positions = np.tensordot(strides, np.indices(shape), 1).reshape(32, -1, order="F")
    return np.ascontiguousarray(matrix.ravel("F")[positions]).view(np.uint32)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("instructions")
    kernels = (HERE / "instructions.cu").read_text()
    (folder / "kernels.cu").write_text(f"{prelude([kernels], DIALECTS[DeviceKind.CUDA])}\n{kernels}")
    sources = [HERE / "launch.c", RUNTIME / "gpu/fault.c", *(RUNTIME / "devices").glob("*.c")]
    flags = [f"-I{RUNTIME}", f"-I{TEMPLATES}", "-ldl", "-pthread"]
    subprocess.run([require_tool("gcc"), *sources, *flags, "-o", folder / "launch"], check=True)
    return folder


def launcher(folder, name, flags, environment):
    command = [environment.get("NVCC", "nvcc"), *NVCC_FLAGS, *flags, "kernels.cu", "-o", name]
    subprocess.run(command, cwd=folder, check=True)

    def launch(kernel, data, word=0, shared_bytes=0):
        command = [folder / "launch", folder / name, kernel, str(word), str(shared_bytes)]
        done = subprocess.run(
            command, input=data.tobytes(), capture_output=True, env=os.environ | environment
        )
        launch.log = done.stderr.decode()
        if done.returncode:
            raise RuntimeError(launch.log)
        return np.frombuffer(done.stdout, data.dtype).reshape(data.shape)

    return launch


@pytest.fixture(scope="module")
def emulated(folder, emulator):
    return launcher(folder, "sm_80", ["-arch=sm_80"], emulator)


@pytest.fixture(scope="module", params=["emulated", "fallback", "cuda"])
def launch(request, folder):
    if request.param == "cuda":
        require_device("cuda")
        return launcher(folder, "fatbin", Nvcc.find().architecture_flags(), {})
    if request.param == "fallback":
        return launcher(folder, "sm_60", ["-arch=sm_60"], request.getfixturevalue("emulator"))
    return request.getfixturevalue("emulated")


@pytest.mark.parametrize(
    ("name", "left", "right"),
    [
        ("f16", np.float16, np.float16),
        ("bf16", ml_dtypes.bfloat16, ml_dtypes.bfloat16),
        ("tf32", np.float32, np.float32),
        ("s8s8", np.int8, np.int8),
        ("s8u8", np.int8, np.uint8),
        ("u8s8", np.uint8, np.int8),
        ("u8u8", np.uint8, np.uint8),
    ],
)
def test_products(launch, name, left, right):
    """Of whole numbers, so that every sum is exact."""
    terms = 32 // np.dtype(left).itemsize
    draw, sums = partial(rng.integers, -128, 128), np.int32 if terms == 32 else np.float32
    a, b, c = draw((16, terms)).astype(left), draw((8, terms)).astype(right), draw((16, 8)).astype(sums)
    layouts = (*FRAGMENTS[terms], SUMS)
    found = launch(f"mma_{name}", np.hstack(list(map(fragments, (a, b, c), layouts))))
    expected = (a.astype(float) @ b.astype(float).T + c).astype(sums)
    np.testing.assert_array_equal(found[:, 6:], fragments(expected, SUMS))


def test_dot_products_of_bytes(launch):
    data = rng.integers(0, 2**32, (32, 4), np.uint32)
    a, b = (data[:, n : n + 1].copy() for n in range(2))
    dots = [np.sum(a.view(x).astype(int) * b.view(y), 1) for x in ("i1", "u1") for y in ("i1", "u1")]
    np.testing.assert_array_equal(launch("dp4a", data), (np.stack(dots, 1) + data[:, 2:3]).astype(np.uint32))


def test_roundings(launch):
    x = rng.standard_normal((32, 3), np.float32)
    x[:6, 0] = [1 + 2**-11, -1 - 2**-11, 1 + 2**-8, np.inf, 0, np.nan]
    found = launch("roundings", x)
    for column, half in enumerate([np.float16, ml_dtypes.bfloat16]):
        halves = found[:, column : column + 1].copy().view(half)
        np.testing.assert_array_equal(halves.astype(float), x[:, :2].astype(half).astype(float))
    fraction, exponent = np.frexp(x[:, 0].astype(float))
    expected = np.ldexp(np.trunc(fraction * 2**11 + np.copysign(0.5, fraction)), exponent - 11)
    np.testing.assert_array_equal((found[:, 2].view(np.uint32) & 0xFFFFE000).view(np.float32), expected)


def test_shuffles(launch):
    lane = np.arange(32)
    found = launch("shuffles", np.repeat(lane + 0.5, 5).astype(np.float32)).reshape(32, 5).T
    up, down = np.where(lane < 2, lane, lane - 2), np.where(lane % 16 < 14, lane + 2, lane)
    np.testing.assert_array_equal(found[:4] - 0.5, [lane // 8 * 8 + 3, up, down, lane ^ 5])
    assert set(found[4]) == {0b1111111}


def test_matrices_load_as_they_are_and_transposed(launch):
    data = rng.integers(0, 2**16, (2, 4, 8, 8), np.uint16)
    found = launch("matrices", data, word=2000, shared_bytes=64_000)  # more than a kernel gets unasked
    matrices = found.reshape(2, 8, 4, 4, 2).transpose(0, 3, 1, 2, 4).reshape(2, 4, 8, 8)
    np.testing.assert_array_equal(matrices, [data[0], data[0].swapaxes(1, 2)])


def test_copies_fill_with_zeros(launch):
    data = rng.integers(1, 255, (3, 32, 16), np.uint8)
    np.testing.assert_array_equal(
        launch("copies", data), data * (np.arange(16) < np.arange(32)[:, None] % 17)
    )


def test_the_instructions_make_a_tile_together(launch):
    a, b = data = rng.standard_normal((2, 16, 16)).astype(np.float16)
    found = launch("tile", data, shared_bytes=1024).ravel().view(np.float32).reshape(16, 16)
    np.testing.assert_allclose(found, a.astype(float) @ b.astype(float), atol=1e-5)


@pytest.mark.parametrize("pending", range(4))
def test_an_emulated_copy_lands_only_at_its_wait(emulated, pending):
    found = emulated("copies", np.zeros((3, 512), np.uint8), word=pending)
    assert [set(group) for group in found] == [{0}] * (3 - pending) + [{0xFF}] * pending


@pytest.mark.parametrize(("pitch", "conflicts"), [(144, 0), (32, 8), (128, 56)])
def test_the_emulator_counts_bank_conflicts(emulated, pitch, conflicts):
    emulated("matrices", np.zeros(256, np.uint32), word=pitch, shared_bytes=32 * pitch)
    assert emulated.log == f"{conflicts} bank conflicts"


@pytest.mark.parametrize(
    ("kernel", "shared_bytes", "message"),
    [
        ("diverged", 0, "the warp has diverged"),
        ("matrices", 1024, "an address in shared memory is misaligned"),
        ("misaligned_source", 16, "an address in global memory is misaligned"),
        ("stray_target", 496, "an address is past the launch's shared memory"),
        ("tile", 300_000, r"test needs 300000 bytes of shared memory; CUDA device 0 \(Emulator\) has 232448"),
    ],
)
def test_misuse_is_caught(emulated, kernel, shared_bytes, message):
    with pytest.raises(RuntimeError, match=message):
        emulated(kernel, np.zeros(256, np.uint32), word=24, shared_bytes=shared_bytes)


def test_nvcc_compiles_them_before_and_after_tensor_cores(folder):
    targets = Nvcc(require_tool("nvcc"), (75, 80, 90)).architecture_flags()
    command = ["nvcc", *NVCC_FLAGS, *targets, "--keep", "kernels.cu"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    has_products = ["mma.sync" in (folder / f"kernels.compute_{n}.ptx").read_text() for n in (75, 80, 90)]
    assert has_products == [False, True, True]
