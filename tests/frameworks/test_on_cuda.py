"""torch and CuPy on a real GPU: streams, CUDA graphs and errors, which a mock driver can only imitate."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

SPEC = """
op: twice
types: {T: [float32, float16, bfloat16]}
inputs: {x: "T[...]"}
outputs: {y: "T[...]"}
compute: |
  y[...] = 2 * x[...]
---
op: pick
inputs: {table: "float32[R]", rows: "int64[N]"}
outputs: {y: "float32[N]"}
compute: |
  y[n] = table[rows[n]]
---
op: shifted
inputs: {x: "float32[...]", by: {type: "float32[...]", default: 0.5}}
outputs: {y: "float32[...]"}
compute: |
  y[...] = x[...] + by[...]
---
op: times
inputs: {a: "float32[M, K]", b: "float32[K, N]"}
outputs: {y: "float32[M, N]"}
compute: |
  y[m, n] = sum(a[m, k] * b[k, n] for k in range(K))
"""
BUSY_CYCLES = 10**8  # long enough for work on any other stream to overtake


@pytest.fixture(scope="module")
def ops(cuda, load_spec):
    return load_spec(SPEC, devices=cuda)


@pytest.fixture(scope="module")
def torch(cuda, torch):
    if not torch.cuda.is_available():
        pytest.skip("this torch has no CUDA back end")
    torch.manual_seed(0)
    return torch


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_torch_tensors_of_any_layout(ops, torch, dtype):
    x = torch.randn(33, 64, dtype=getattr(torch, dtype), device="cuda")
    for view in (x, x.T, x[:, 1:], x[::2, :8], x[:0], x[0, 0]):
        assert torch.equal(ops.twice(view), 2 * view)


def test_calls_wait_their_turn_on_torchs_stream(ops, torch):
    x = torch.zeros(1000, device="cuda")
    bound = ops.Twice().bind(x)
    bound.run()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(BUSY_CYCLES)
        x += 1
        assert (ops.twice(x) + bound.run()).tolist() == [4] * 1000


def test_calls_are_captured_in_a_cuda_graph(ops, torch):
    table, rows = torch.zeros(3, device="cuda"), torch.tensor([2, 0], device="cuda")
    pick = ops.Pick().bind(table, rows, check="deferred")
    ops.twice(pick.run())
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = ops.twice(pick.run())
    table.copy_(torch.tensor([1.0, 2.0, 3.0]))
    graph.replay()
    assert y.tolist() == [6, 2]


def test_a_first_call_is_captured(cuda, load_spec, torch):
    fresh, x = load_spec(SPEC.replace("2 * x", "3 * x"), devices=cuda), torch.zeros(3, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = fresh.twice(fresh.shifted(x))
    x += 1
    graph.replay()
    assert y.tolist() == [4.5] * 3


def test_a_call_that_would_wait_refuses_a_capture(ops, torch):
    table, rows = torch.zeros(3, device="cuda"), torch.tensor([2, 0], device="cuda")
    with torch.cuda.graph(torch.cuda.CUDAGraph()), pytest.raises(RuntimeError, match='check="deferred"'):
        ops.pick(table, rows)


def test_numbers_and_results_on_any_device(ops, torch):
    for ordinal in range(torch.cuda.device_count()):
        y = ops.shifted(torch.ones(2, device=f"cuda:{ordinal}"), 1.5)
        assert (y.device.index, y.tolist(), torch.cuda.current_device()) == (ordinal, [2.5, 2.5], 0)


def test_reduce_overhead_replays_calls_and_keeps_their_errors(ops, torch, monkeypatch):
    step = torch.compile(
        lambda x, rows, by: ops.twice(ops.pick(ops.shifted(x, by), rows) + 1), mode="reduce-overhead"
    )
    rows, calls, kernels = torch.tensor([2, 0], device="cuda"), [], ops.Twice._kernels
    monkeypatch.setattr(kernels, "call", lambda *given, call=kernels.call: calls.append(1) or call(*given))
    for n in range(6):
        x, by = torch.arange(3.0, device="cuda") + n, torch.tensor(float(n))  # `by` is on the CPU
        assert step(x, rows, by).tolist() == [6 + 4 * n, 2 + 4 * n]
    assert len(calls) == 2  # one to warm up, and one that is captured
    with pytest.raises(IndexError, match="index 7"):
        step(x, torch.tensor([7, 0], device="cuda"), by)


def test_reduce_overhead_trains(cuda, load_spec, torch):
    ops = load_spec(SPEC, devices=cuda, gradients=True)
    loss = torch.compile(lambda a, b: ops.twice(ops.times(a, b)).sum(), mode="reduce-overhead")
    for _ in range(4):
        a, b = (torch.randn(256, 256, device="cuda", requires_grad=True) for _ in range(2))
        loss(a, b).backward()
        torch.testing.assert_close(a.grad, 2 * b.detach().sum(1).expand(256, 256), atol=1e-3, rtol=1e-4)


def test_a_wrong_index_leaves_the_device_usable(ops, torch):
    table = torch.arange(3.0, device="cuda")
    with pytest.raises(IndexError, match="1000000000"):
        ops.pick(table, torch.full([100_000], 10**9, device="cuda"))
    assert ops.pick(table, torch.tensor([2], device="cuda")).tolist() == [2]


def test_large_products_keep_all_of_float32s_digits(ops, torch):
    a, b = torch.randn(300, 200, device="cuda"), torch.randn(200, 260, device="cuda")
    expected = (a.double() @ b.double()).cpu().numpy()
    for left, right in ((a, b), (a.T.contiguous().T, b), (a, b.T.contiguous().T)):
        assert_allclose(ops.times(left, right).cpu().numpy(), expected, atol=2e-4)


def test_cupy_arrays_on_a_stream_of_their_own(ops):
    cupy = pytest.importorskip("cupy")
    values = np.arange(1 << 20, dtype=np.float32)
    with cupy.cuda.Stream(non_blocking=True):
        y = ops.twice((cupy.asarray(values) + 1)[::-1])
        assert isinstance(y, cupy.ndarray)
        assert_array_equal(y.get(), 2 * (values + 1)[::-1])
