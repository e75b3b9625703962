"""All that the host does for CUDA, against a mock driver."""

import ctypes
import importlib.util
import shutil
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from devices.mock_gpu import DLPackExporter, Driver, Exporter, build_driver, build_package, fake_cupy
from support import runtime_module


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mock")
    path = build_driver(folder)
    return build_package(folder / "mock_kiln", path), Driver(path)


@pytest.fixture
def ops(built):
    return built[0]


@pytest.fixture
def driver(built):
    package, driver = built
    package.release_memory()
    driver.events()
    yield driver
    driver.room.value, driver.module_error.value, driver.capturing.value = 2**63, 0, 0
    assert driver.library.mock_context_depth() == 0


@pytest.fixture
def cupy(driver, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", fake_cupy(driver))
    return sys.modules["cupy"]


def f32(*values):
    return np.array(values, np.float32)


# ---- Host arrays ----


def test_host_arrays_stay_on_the_cpu_unless_a_device_is_named(ops, driver):
    assert ops.add(f32(1, 2), 1).tolist() == [2, 3]
    assert ops.Add().device is None and ops.Add().bind(f32(1), 1).device == "cpu"
    assert driver.events() == []
    assert ops.add(f32(1, 2), 1, device="cuda:1").tolist() == [2, 3]
    assert driver.events("launch") == [("launch", 1, 0)]


@pytest.mark.parametrize(
    "x",
    [
        np.arange(24.0).reshape(2, 3, 4).T,
        np.arange(24.0).reshape(4, 6)[::-1, ::2],
        np.broadcast_to(np.arange(3.0), (5, 3)),
        np.arange(6.0).reshape(2, 3).astype(">f8"),
        np.frombuffer(b"." + np.arange(4.0).tobytes(), offset=1),
        np.zeros((0, 3)),
    ],
)
def test_any_layout_goes_there_and_back(ops, driver, x):
    y, mean = ops.center(x, device="cuda")
    assert_allclose(y, x - x.mean(-1, keepdims=True) + 0.5)
    assert_allclose(mean, x.mean(-1))
    assert y.flags.c_contiguous and y.flags.owndata


def test_axis_and_targets(ops, driver):
    x = np.arange(6.0).reshape(2, 3)
    out = np.zeros((3, 4))
    assert ops.center(x, [0, 0], axis=0, out=(out.T[::2], None), device="cuda").mean.tolist() == [
        1.5,
        2.5,
        3.5,
    ]
    assert out.tolist() == [[-1.5, 0, 1.5, 0]] * 3

    a = f32(0, 1, 2, 3, 4)
    ops.add(a[:-1], a[:-1], out=a[1:], device="cuda")
    assert a.tolist() == [0, 0, 2, 4, 6]

    weight, moment = np.ones((3, 2), np.float32).T
    assert ops.step(weight, moment, 1, device="cuda").new_weight is weight
    assert (weight.tolist(), moment.tolist()) == ([0] * 3, [2] * 3)


def test_at_most_sizes(ops, driver, cupy):
    x, expected = np.int32([3, -1, 5]), [[3, 5], [-3, -5]]
    y = ops.positives(x, device="cuda")
    assert y.tolist() == expected and y.flags.owndata
    out = np.zeros((2, 3), np.int32)
    assert ops.positives(x, out=out, device="cuda").base is out and out[:, :2].tolist() == expected
    assert ops.positives(cupy.asarray(x, np.int32)).array.tolist() == expected
    assert ops.positives(Exporter(driver.holding(x, np.int32))).get().tolist() == expected


def test_a_context_keeps_its_device_memory(ops, driver):
    x = np.int32([1, 2, 3] * 4000)
    context = ops.Positives(device="cuda").bind(x)
    assert context.device == "cuda:0" and driver.events("allocate")
    context.run()
    x[2:] = 0
    assert context.run().tolist() == [[1, 2], [-1, -2]]
    assert context.time_steps(3) == [0.25, 0, 0]
    assert driver.events("allocate", "free") == []


def test_memory_is_reused_only_by_the_stream_that_released_it(ops, driver):
    x = driver.holding([1, 2])
    allocates = []
    for stream in (5, 5, 6, 5):
        ops.add(Exporter(x, stream), Exporter(x, stream))
        allocates.append(bool(driver.events("allocate")))
    assert allocates == [True, False, True, False]
    assert ops.release_memory() == sum(size for _, _, size in driver.events("free")) > 0


def test_threads_get_the_right_context(ops, driver):
    def work(value):
        device = f"cuda:{value % 2}"
        totals = [ops.add(f32(value, k), 1, device=device).sum() for k in range(20)]
        return totals == [value + k + 2 for k in range(20)] and driver.library.mock_context_depth() == 0

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))


def test_a_module_is_loaded_once_on_each_device(ops, driver):
    for device in ("cuda:0", "cuda:1") * 2:
        assert ops.window(f32(1, 2, 3), width=1, device=device).tolist() == [[1]]
    assert [device for _, device, _ in driver.events("load")] == [0, 1]


# ---- Arrays that are there already ----


def test_cupy_arrays_are_used_in_place_on_the_current_stream_without_a_wait(ops, driver, cupy):
    cupy.streams[1] = 77
    a = cupy.asarray([1, 2, 3, 4], device=1)
    y = ops.add(a[::-1], a)
    assert driver.events() == [("launch", 1, 77)]
    assert (type(y), y.device.id, y.array.tolist()) == (cupy.ndarray, 1, [5] * 4)

    assert ops.add(a, 1.5, out=y, device="cuda") is y and y.array.tolist() == [2.5, 3.5, 4.5, 5.5]
    assert driver.events() == [("fill", 1, 77), ("launch", 1, 77)]

    context = ops.Add().bind(a, a)
    cupy.streams[1] = 78
    assert context.run() is context.outputs[0]
    assert driver.events() == [("launch", 1, 78)]
    del context  # CuPy would reuse its output in the order of stream 77
    assert driver.events() == [("wait", 1, 78)]


def test_overlap_on_the_device(ops, driver, cupy):
    a = cupy.asarray([0, 1, 2, 3, 4])
    ops.add(a[:-1], a[-2::-1], out=a[1:])
    assert a.array.tolist() == [0, 3, 3, 3, 3]
    assert [name for name, _, _ in driver.events()] == ["copy", "copy", "launch"]
    with pytest.raises(ValueError, match="must be separate arrays"):
        ops.step(a, a, a)


def test_the_array_interface(ops, driver):
    x = driver.holding([[1, 2], [3, 4]], device=1)
    y = ops.add(Exporter(x.T, 9), Exporter(x, 9))
    assert driver.events("launch", "wait") == [("launch", 1, 9)]
    assert y.__cuda_array_interface__["stream"] == 9 and y.device == "cuda:1"
    assert ops.add(y, y).get().tolist() == [[4, 10], [10, 16]]

    driver.events()
    ops.add(Exporter(x, 9), Exporter(x, 8))
    assert driver.events("launch", "wait") == [("wait", 1, 8), ("launch", 1, 9), ("wait", 1, 9)]
    assert ops.add(Exporter(x[:0]), 1).shape == (0, 2)


def test_dlpack(ops, driver):
    x = DLPackExporter(driver.holding([[1, 2], [3, 4]]).T[::-1])
    assert ops.add(x, 1).get().tolist() == [[3, 5], [2, 4]]
    assert x.streams == [1]
    x.array.flags.writeable = False
    with pytest.raises(ValueError, match="must be writable"):
        ops.add(x, 1, out=x)


@pytest.fixture
def torch(ops, driver, monkeypatch):
    """What the binding uses of torch, on device 1 and its stream 21. No call may take the slow path."""
    monkeypatch.setattr(type(ops.Add._kernels), "_stage", None)
    torch = SimpleNamespace(current_device=1, allocators=[])
    dl = runtime_module(ops, "dlpack")
    alive = []

    class Tensor:
        requires_grad = False

        def __init__(self, values, dtype):
            self.array = driver.holding(values, dtype, device=1)

    def describe(tensor, found):
        array, lengths = tensor.array, ctypes.c_int64 * tensor.array.ndim
        alive.append((lengths(*array.shape), lengths(*(step // array.itemsize for step in array.strides))))
        found[0] = dl._Tensor(array.ctypes.data, 2, 1, array.ndim, 2, 8 * array.itemsize, 1, *alive[-1], 0)
        return 0

    def allocate(prototype, made, *_):
        scratch = driver.holding(np.zeros(prototype[0].shape[0]), np.uint8, prototype[0].device_id)
        deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: None)
        managed = dl._Versioned(deleter=ctypes.cast(deleter, ctypes.c_void_p))
        managed.tensor.data = scratch.ctypes.data
        alive.append((managed, deleter))
        made[0] = ctypes.addressof(managed)
        return 0

    def current_stream(device_type, ordinal, stream):
        stream[0] = 10 * device_type + ordinal
        return 0

    def empty(shape, strides, dtype, ordinal="current"):
        torch.allocators.append(ordinal)
        return Tensor(np.zeros(shape), dtype)

    tensor, pointer = ctypes.POINTER(dl._Tensor), ctypes.POINTER(ctypes.c_void_p)
    functions = [
        ctypes.PYFUNCTYPE(ctypes.c_int, tensor, pointer, ctypes.c_void_p, ctypes.c_void_p)(allocate),
        None,
        None,
        ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, tensor)(describe),
        ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_int, pointer)(current_stream),
    ]
    table = (ctypes.c_void_p * 7)(1, None, *(ctypes.cast(each, ctypes.c_void_p) for each in functions))
    name = b"dlpack_exchange_api"
    new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    capsule = new_capsule(("PyCapsule_New", ctypes.pythonapi))(table, name, None)
    ops._package.binding.register_torch(
        *(capsule, Tensor, Tensor, "requires_grad", *[lambda _: False] * 2, lambda: True, lambda _: None),
        tuple(runtime_module(ops, "views").ITEM_BYTES),
        *(None, empty, lambda: torch.current_device, empty),
        *(SimpleNamespace(level=-1), "level"),
    )
    torch.Tensor = Tensor
    yield torch


def test_the_binding_takes_cuda_tensors_through_the_exchange_api(ops, driver, torch):
    x = torch.Tensor([[1, 3], [2, 6]], np.float64)
    ops.center(x)  # puts the default of `shift` on the device
    driver.events()
    y, mean = ops.center(x, device="cuda:1")
    assert (y.array.tolist(), mean.array.tolist()) == ([[-0.5, 1.5], [-1.5, 2.5]], [2, 4])
    assert driver.events() == [("launch", 1, 21)]


def test_results_are_allocated_on_the_tensors_device(ops, driver, torch):
    x = torch.Tensor([1, 2], np.float32)
    for torch.current_device in (1, 0):
        assert ops.add(x, x).array.tolist() == [2, 4]
    assert torch.allocators == ["current", 1]


def test_numbers_reach_the_device_without_a_wait(ops, driver, torch):
    weight, moment = (torch.Tensor([1, 2], np.float32) for _ in range(2))
    assert ops.add(weight, 1.5).array.tolist() == [2.5, 3.5]
    assert driver.events() == [("fill", 1, 21), ("launch", 1, 21)]
    ops.step(weight, moment, 3.0)
    assert (weight.array.tolist(), moment.array.tolist()) == ([-1, -0.5], [4, 5])


def test_a_context_that_is_current_is_left_alone(ops, driver, torch):
    x, pushes = torch.Tensor([1], np.float32), ctypes.c_int.in_dll(driver.library, "mock_pushes")
    for context, expected in ((2, 0), (1, 1)):  # of device 1, and of device 0
        driver.library.cuCtxPushCurrent_v2(ctypes.c_void_p(context))
        before = pushes.value
        assert ops.add(x, x).array.tolist() == [2] and pushes.value - before == expected
        driver.library.cuCtxPopCurrent_v2(ctypes.byref(popped := ctypes.c_void_p()))
        assert popped.value == context


# ---- Memory that queued or captured work still uses ----


def address(array):
    return array.__cuda_array_interface__["data"][0]


@pytest.mark.parametrize("is_bound", [False, True])
def test_what_a_captured_call_allocated_goes_to_no_one_else(ops, driver, is_bound):
    x = Exporter(driver.holding(np.ones((2, 3)), np.float64), 7)
    ops.center(x)
    run = ops.Center().bind(x).run if is_bound else lambda: ops.center(x)
    driver.capturing.value = 7
    captured = [address(run().y) for _ in range(2)]
    driver.capturing.value = 0
    del run
    assert len(set(captured)) == (1 if is_bound else 2)
    assert ops.release_memory() == 0
    assert address(ops.center(x).y) not in captured


def test_a_captured_call_keeps_what_it_took_from_cupy(ops, driver, cupy, monkeypatch):
    made, empty = weakref.WeakSet(), cupy.empty
    monkeypatch.setattr(cupy, "empty", lambda *details: made.add(array := empty(*details)) or array)
    x = cupy.asarray([1, 2])
    cupy.streams[0] = 7
    ops.add(x, 1.5, out=x)
    assert not made
    driver.capturing.value = 7
    ops.add(x, 1.5, out=x)
    assert [array.array.item() for array in made if not array.shape] == [1.5]


@pytest.mark.parametrize("is_bound", [False, True])
@pytest.mark.parametrize("exporter", [DLPackExporter, Exporter])
def test_an_input_with_no_stream_of_its_own_outlives_the_kernel(ops, driver, exporter, is_bound):
    before_release = []

    def temporary():
        array = driver.holding([1, 2])
        weakref.finalize(array, lambda: before_release.extend(driver.events("launch", "wait")))
        return exporter(array)

    result = ops.Add().bind(temporary(), 1).run() if is_bound else ops.add(temporary(), 1)
    assert before_release == [("launch", 0, 0), ("wait", 0, 0)]
    assert result.get().tolist() == [2, 3]


def test_a_block_of_one_threads_own_stream_stays_with_that_thread(ops, driver):
    x = Exporter(driver.holding([1, 2]), 2)

    def on_another_thread():
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(ops.add, x, x).result()

    theirs = on_another_thread()
    assert theirs.__cuda_array_interface__["stream"] == 1  # here, 2 would name this thread's
    block = address(theirs)
    del theirs
    assert block not in (address(ops.add(x, x)), address(on_another_thread()))
    ours = ops.add(x, x)
    assert ours.__cuda_array_interface__["stream"] == 2
    block = address(ours)
    del ours
    assert address(ops.add(x, x)) == block


@pytest.fixture
def twin(ops, tmp_path):
    """A copy of the package, in which nothing has run."""
    shutil.copytree(Path(ops.__file__).parent, tmp_path / "twin")
    spec = importlib.util.spec_from_file_location(tmp_path.name, tmp_path / "twin/__init__.py")
    twin = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(twin)
    return twin


def test_a_first_call_sets_itself_up_beside_a_capture(twin, driver):
    x = Exporter(driver.holding([[1, 3]], np.float64), 7)
    driver.capturing.value = 7
    y = twin.center(x).y
    events = driver.events("upload", "wait", "load", "launch")
    assert [event for event in events if event[2] == 7] == [("launch", 0, 7)] and len(events) > 3
    with pytest.raises(RuntimeError, match="could not download while a graph is being captured"):
        y.get()
    assert driver.events("download") == []
    driver.capturing.value = 0
    assert y.get().tolist() == [[-0.5, 1.5]]


def test_packages_share_the_limit_on_kept_blocks(ops, driver, twin):
    one = driver.holding([1])

    def keep(package, mebibytes):
        x = Exporter(np.broadcast_to(one, mebibytes << 18), 5)
        package.Add().bind(x, x)

    def freed():
        return sum(size for _, _, size in driver.events("free")) >> 20

    keep(ops, 200)  # of 1024
    keep(twin, 100)
    assert freed() == 200
    driver.room.value = 0
    keep(ops, 50)
    assert freed() == 100
    assert twin.release_memory() >> 20 == 50


# ---- Bad input ----


def test_a_later_major_version_of_dlpack_is_refused(ops, driver):
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )

    class Later(DLPackExporter):
        def __dlpack__(self, **options):
            capsule = super().__dlpack__(**options)
            ctypes.c_uint32.from_address(pointer_in(capsule, b"dltensor_versioned")).value = 2
            return capsule

    with pytest.raises(TypeError, match="add: 'a' must be exported with DLPack 1, but has 2"):
        ops.add(Later(driver.holding([1])), 1)


def test_a_bound_array_on_the_device_must_keep_its_layout(ops, driver, cupy):
    framed, exported = cupy.asarray([[1, 2], [3, 4]]), Exporter(driver.holding([[1, 2], [3, 4]]), 3)
    contexts = [ops.Add().bind(x, x) for x in (framed, exported)]
    framed.strides = exported.__cuda_array_interface__["strides"] = (4, 8)
    for context in contexts:
        with pytest.raises(ValueError, match="add: 'a' must keep its memory and shape"):
            context.run()


def test_refusals_leave_the_device_usable(ops, driver, cupy):
    first, second, host = cupy.asarray([1]), cupy.asarray([1], device=1), f32(1)
    read_only = driver.holding([1])
    read_only.flags.writeable = False
    cases = [
        (RuntimeError, "'a' is on cuda:0 and 'b' is on cuda:1", (first, second), {}),
        (RuntimeError, "'a' is on cuda:0 and 'b' is on cpu; move it, or pass device=", (first, host), {}),
        (RuntimeError, "and 'out' for 'y' is on cpu", (first, first), {"out": host}),
        (RuntimeError, "'device' is 'cpu', but 'a' is on cuda:0", (first, first), {"device": "cpu"}),
        (RuntimeError, "'device' is 'cuda:0', but 'a' is on cuda:1", (second, 1), {"device": "cuda:0"}),
        (RuntimeError, "CUDA has no device 2: this machine has 2", (host, 1), {"device": "cuda:2"}),
        (RuntimeError, "must be 'cpu' or 'cuda', but is 'opencl'", (host, 1), {"device": "opencl"}),
        (RuntimeError, "must be 'cpu' or 'cuda', but is 'gpu'", (host, 1), {"device": "gpu"}),
        (RuntimeError, "could not find the device that holds", (Exporter(host), 1), {}),
        (TypeError, "'a' must have dtype float32 or int32", (cupy.asarray([1], np.complex64), 1), {}),
        (ValueError, "must be writable", (first, 1), {"out": Exporter(read_only)}),
        (ValueError, r"must have shape \(2,\), but has shape \(1,\)", (first, [1, 2]), {"out": first}),
        (MemoryError, "not enough memory on cuda:0", (np.broadcast_to(host, 2**29), 1), {"device": "cuda"}),
    ]
    for kind, message, inputs, keywords in cases:
        with pytest.raises(kind, match=f"^add: .*{message}"):
            ops.add(*inputs, **keywords)
    assert driver.events("launch") == []
    assert ops.add(first, host, device="cuda").array.tolist() == [2]


def test_kept_blocks_are_freed_before_memory_runs_out(ops, driver):
    ops.add(np.ones(1000, np.float32), 1, device="cuda")
    driver.room.value = 0
    assert_array_equal(ops.add(f32(1, 2), f32(1, 2), device="cuda"), [2, 4])
    with pytest.raises(MemoryError, match="add: not enough memory on cuda:0 for a copy of an array"):
        ops.add(np.ones(100_000, np.float32), 1, device="cuda")
    assert ops.add(f32(1), 1, device="cuda") == 2


def test_a_gpu_without_code_is_named(ops, driver):
    driver.module_error.value = 209
    with pytest.raises(RuntimeError, match=r"int: CUDA device 1 \(Mock 1\) is sm_75, and int has no code"):
        ops.int(f32(2), device="cuda:1")
    for too_new in (200, 222):
        driver.module_error.value = too_new
        with pytest.raises(
            RuntimeError, match=r"update the driver, or build for sm_75 with an nvcc no newer"
        ):
            ops.int(f32(2), device="cuda:1")
    driver.module_error.value = 0
    assert ops.int(f32(2), device="cuda:1") == 2


def test_a_wait_during_a_capture_is_explained(ops, driver, monkeypatch):
    monkeypatch.setattr(driver.wait_error, "value", 900)
    with pytest.raises(RuntimeError, match=r'add: CUDA could not download while a graph.*check="deferred"'):
        ops.add(f32(1), 1, device="cuda")
