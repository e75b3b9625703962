"""One build gives the same bits at any number of threads."""

import json
import pickle

import pytest

from support import run_python

SPEC = """
op: sums
inputs: {x: "float32[R, C]"}
outputs: {whole: "float32[]", rows: "float32[R]", columns: "float32[C]"}
compute: |
  whole[()] = sum(x[r, c] for r in range(R) for c in range(C))
  rows[r] = sum(tanh(x[r, c]) for c in range(C))
  columns[c] = sum(x[r, c] ** 2 for r in range(R))
---
op: product
inputs: {a: "float32[M, K]", b: "float32[K, N]"}
outputs: {y: "float32[M, N]"}
compute: |
  y[m, n] = sum(a[m, k] * b[k, n] for k in range(K))
---
op: scatter
inputs: {at: "int64[N]", rows: "float32[N, D]"}
outputs: {totals: "float32[5, D]", counts: "int64[5]"}
compute: |
  for n in range(N):
      for d in range(D):
          totals[at[n], d] += rows[n, d]
  for n in range(N):
      counts[at[n]] += 1
---
op: ragged
inputs: {x: "float32[N]", offsets: "int64[S + 1]"}
outputs: {y: "float32[S]"}
compute: |
  y[s] = sum(exp(x[k]) * random(1, k) for k in range(offsets[s], offsets[s + 1]))
---
op: bordered
inputs: {x: "float32[N]"}
outputs: {y: "float32[N]"}
compute: |
  y[i] = sum(sin(x[i + 3 * k - 4]) for k in range(4) if 0 <= i + 3 * k - 4 < N)
---
op: stepped
inputs: {x: "float32[N]"}
outputs: {y: {updates: x}, total: "float32[]"}
compute: |
  for t in range(200):
      scale = rsqrt(sum(y[i] ** 2 for i in range(N)) / N)
      y[i] = scale * (y[i] - y[(i + 1) % N] / 2)
  for i in range(N):
      s = y[i]
      while abs(s) > 0.1:
          s /= 2
      total += s
"""

SCRIPT = """
    import hashlib, json, os, pickle, sys
    import numpy as np

    sums, product, scatter, ragged, bordered, stepped = pickle.loads(bytes.fromhex(sys.argv[1]))
    rng = np.random.default_rng(0)
    normal = lambda *shape: rng.standard_normal(shape, np.float32)
    digest = lambda *arrays: hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()
    threads_before = len(os.listdir("/proc/self/task"))

    results = {}
    for shape in (1, 1_000_003), (3, 300_001), (300_001, 3), (1001, 1003):
        results[f"sums {shape}"] = digest(*sums(normal(*shape)))
        results[f"sums {shape}, transposed"] = digest(*sums(normal(*shape).T))
    for m, k, n in (301, 517, 203), (1, 1001, 1003), (1001, 1003, 1), (3, 200_001, 2):
        results[f"product {m, k, n}"] = digest(product(normal(m, k), normal(k, n)))
    for n, d in (1_000_003, 1), (5001, 203):
        results[f"scatter {n, d}"] = digest(*scatter(rng.integers(0, 5, n), normal(n, d)))
    for runs in 2, 5001:
        offsets = np.sort(rng.integers(0, 500_000, runs + 1))
        results[f"ragged {runs}"] = digest(ragged(normal(500_000), offsets))
    results["bordered"] = digest(*(bordered(normal(400_000)) for _ in range(8)))
    results["stepped"] = digest(*stepped(normal(100_003)))

    at, rows = np.full(1_000_000, 2), np.ones((1_000_000, 1), np.float32)
    totals, counts = scatter(at, rows)
    at[100_000::100_000] = 10 - 7 * np.arange(9)
    try:
        scatter(at, rows)
    except IndexError as error:
        results["error"] = str(error)
    started = len(os.listdir("/proc/self/task")) - threads_before
    print(json.dumps({"results": results, "one_bin": [totals.item(2), counts.item(2)], "started": started}))
"""


@pytest.fixture(scope="module")
def runs(load_spec):
    ops = load_spec(SPEC)
    pickled = pickle.dumps((ops.sums, ops.product, ops.scatter, ops.ragged, ops.bordered, ops.stepped)).hex()
    return {
        threads: json.loads(run_python(SCRIPT, pickled, env={"OPKILN_NUM_THREADS": str(threads)}))
        for threads in (1, 2, 5)
    }


def test_the_threads_asked_for_are_started(runs):
    assert {threads: 1 + run["started"] for threads, run in runs.items()} == {1: 1, 2: 2, 5: 5}


@pytest.mark.parametrize("threads", [2, 5])
def test_results_and_errors_do_not_depend_on_threads(runs, threads):
    assert runs[threads]["results"] == runs[1]["results"]
    assert "index 10 " in runs[threads]["results"]["error"]


def test_no_increment_of_one_bin_is_lost(runs):
    assert [run["one_bin"] for run in runs.values()] == [[1_000_000, 1_000_000]] * 3
