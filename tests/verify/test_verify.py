"""`verify` passes right kernels and catches wrong ones."""

import dataclasses
import re
from types import SimpleNamespace

import numpy as np
import pytest

import opkiln
from opkiln.frontend import read_ops
from opkiln.verify import bench_op, verify_op
from support import SPECS, scaling_spec

pytestmark = pytest.mark.usefixtures("quick_cc")

ROW_SUM = """
op: {name}
inputs:
  x: float32[R, N]
outputs:
  y: float32[R]
compute: |
  y[r] = sum(x[r, k] for k in range(N))
passthrough:
  - language: c
    function: |
      for (int64_t r = 0; r < R; r++) {{
          y[r] = 0;
          for (int64_t k = 0; k < {count}; k++) y[r] += x[r * N + k];
      }}
"""

DOUBLE = """
op: {name}
inputs:
  x: int32[N]
outputs:
  y: int32[N]
passthrough:
  - language: c
    function: |
      for (int64_t i = 0; i < N; i++) y[i] = 2 * x[i];
{examples}
"""

EXAMPLE = "examples:\n  - inputs: {{x: [1, 5]}}\n    outputs: {{y: [2, {last}]}}"


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    path = tmp_path_factory.mktemp("verify") / "ops.yaml"
    documents = [
        ROW_SUM.format(name="whole", count="N"),
        ROW_SUM.format(name="drops_a_tail", count="N - (N > 8 && N % 8 == 1)"),
        DOUBLE.format(name="unexampled", examples=""),
        DOUBLE.format(name="exampled", examples=EXAMPLE.format(last=10)),
        DOUBLE.format(name="contradicted", examples=EXAMPLE.format(last=11)),
    ]
    path.write_text("---".join(documents))
    ops, package = {op.signature.name: op for op in read_ops([path])}, opkiln.load(path)
    return lambda name: (ops[name], package)


def verdict_on(name, function):
    """Of a library op's first variant, with a Python function standing in for the kernel."""
    [op] = read_ops(SPECS.rglob(f"{name}.yaml"))
    return next(verify_op(op, SimpleNamespace(**{name: function})))


@pytest.mark.parametrize(
    ("name", "passed", "detail"),
    [
        ("whole", True, "elements"),
        ("drops_a_tail", False, "elements differ"),
        ("unexampled", False, "compared nothing.*`examples`"),
        ("exampled", True, "4 elements"),
        ("contradicted", False, r"y\[1\] is 10, expected 11"),
    ],
)
def test_passthrough_bodies(compiled, name, passed, detail):
    [verdict] = verify_op(*compiled(name))
    assert verdict.passed == passed, verdict.detail
    assert re.search(detail, verdict.detail)


def bincount(labels, weights=None, *, bins):
    if ((labels < 0) | (labels >= bins)).any():
        raise IndexError
    return np.bincount(labels, weights, bins).astype(np.float64)


def nearest_centroid(points, centroids):
    if not len(centroids):
        raise ValueError
    return ((points[:, None] - centroids) ** 2).sum(-1).argmin(-1)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("add", lambda a, b: a + b),
        ("matmul", lambda a, b: a @ b),
        ("bincount", bincount),
        ("nearest_centroid", nearest_centroid),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_numpy_passes_for_a_kernel(name, function):
    verdict = verdict_on(name, function)
    assert verdict.passed, verdict.detail


def wrong_when_large(a, b):
    y = np.array(a + b)
    if y.size > 200_000:
        y.flat[y.size // 2] = 0
    return y


def overwrites(a, b):
    y = a + b
    if a.flags.writeable:
        a[...] = 0
    return y


def unchecked_bincount(labels, weights=None, *, bins):
    return bincount(labels % bins, weights, bins=bins) if bins else np.zeros(0)


@pytest.mark.parametrize(
    ("name", "function", "detail"),
    [
        ("add", lambda a, b: (a + b) * np.float32(1.000001), "differ"),
        ("add", wrong_when_large, "case: large"),
        ("add", lambda a, b: a.ravel("K").reshape(a.shape) + b, "with strides"),
        ("add", lambda a, b: np.nan_to_num(a + b), "extreme values"),
        ("add", lambda a, b: np.float64(a) + b, "is float64"),
        ("add", overwrites, "changed a"),
        ("matmul", lambda a, b: a[..., :256] @ b[..., :256, :], "case: long"),
        ("bincount", unchecked_bincount, "expected IndexError"),
        (
            "bincount",
            lambda labels, weights=0, *, bins: bincount(labels, weights + 0 * labels, bins=bins),
            "differ",
        ),
        ("nearest_centroid", lambda points, centroids: nearest_centroid(points, centroids[:32]), "differ"),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_faults_are_caught(name, function, detail):
    verdict = verdict_on(name, function)
    assert not verdict.passed
    assert detail in verdict.detail


def test_ranges_rescue_an_op_that_refuses_all_draws(tmp_path):
    spec = (
        "op: f\ninputs:\n  x: float32[N]\nrequires:\n  - all(x[i] > 90 for i in range(N))\n"
        "outputs:\n  y: float32[N]\ncompute: |\n  y[i] = x[i] - 90\n"
    )

    def f(x):
        if not (x > 90).all():
            raise ValueError
        return x - 90

    def verdict(text):
        (tmp_path / "f.yaml").write_text(text)
        return next(verify_op(*read_ops([tmp_path / "f.yaml"]), SimpleNamespace(f=f)))

    assert re.match("compared nothing: f requires all.*`ranges`", verdict(spec).detail)
    assert verdict(spec + "examples:\n  - ranges: {x: [91, 99]}\n").passed


def test_bench_counts_bytes_and_operations(tmp_path):
    path = tmp_path / "product.yaml"
    path.write_text(
        "op: product\ninputs:\n  a: float32[M, K]\n  b: float32[K]\noutputs:\n  y: float32[M]\n"
        "compute: |\n  y[m] = sum(a[m, k] * b[k] for k in range(K))\nexamples:\n  - sizes: {M: 30, K: 20}\n"
    )
    [timing] = bench_op(*read_ops([path]), SimpleNamespace(product=lambda a, b: a @ b))
    assert timing.sizes == "M=30, K=20"
    assert timing.gigabytes_per_second * timing.seconds * 1e9 == pytest.approx(4 * (600 + 20 + 30))
    assert timing.gigaflops * timing.seconds * 1e9 == pytest.approx(2 * 600)


def test_bench_finds_valid_inputs_by_itself():
    [op] = read_ops(SPECS.rglob("bincount.yaml"))
    [timing] = bench_op(dataclasses.replace(op, examples=()), SimpleNamespace(bincount=bincount))
    assert "N=4194304" in timing.sizes


def test_a_range_that_small_sizes_leave_empty_is_no_crash(write_spec):
    path = write_spec(scaling_spec(2) + "examples:\n  - {sizes: {N: 9}, ranges: {x: [1, N]}}\n")
    [verdict] = verify_op(*read_ops([path]), SimpleNamespace(scale=lambda x: 2 * x))
    assert verdict.passed, verdict.detail


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_total_written_as_a_loop_may_be_regrouped(tmp_path):
    spec = tmp_path / "total.yaml"
    spec.write_text(
        "op: total\ninputs:\n  x: float32[R, 6]\noutputs:\n  y: float32[R]\ncompute: |\n"
        "  for r in range(R):\n    s = 0.0\n    for k in range(6):\n      s += x[r, k]\n    y[r] = s\n"
    )
    [op] = read_ops([spec])
    [verdict] = verify_op(op, SimpleNamespace(total=lambda x: (x[:, :3] + x[:, 3:]).sum(axis=1)))
    assert verdict.passed, verdict.detail
