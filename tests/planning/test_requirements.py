"""A graph's kernels know what its nodes require of their sizes."""

import numpy as np

import opkiln
from opkiln.backends.cpu.schedule.pipeline import schedule
from opkiln.graph.plan import Launch, Options
from opkiln.graph.planning import plan_graph
from opkiln.graph.reading import read_all
from opkiln.target.isa import AVX2

SPEC = """
op: scores
attrs: {past: {type: int}}
inputs: {query: "float32[T, D]", cache: "float32[Capacity, D]"}
dims: {Filled: past + T}
requires: [0 <= past <= Capacity - T]
outputs: {y: "float32[T, Filled]"}
compute: |
  y[t, s] = -inf if s > past + t else sum(query[t, d] * cache[s, d] for d in range(D))
---
graph: step
attrs: {past: 0}
inputs: {halves: "float32[T, 2, 8]", cache: "float32[Capacity, 16]"}
nodes:
  query: {op: reshape, inputs: {x: halves}, attrs: {shape: [T, 16]}}
  masked: {op: scores, inputs: {query: query, cache: cache}, attrs: {past: past}}
outputs: {y: masked}
"""


def test_a_masked_product_is_tiled(tmp_path, quick_cc):
    (path := tmp_path / "step.yaml").write_text(SPEC)
    step = next(op for op in read_all([path]) if op.signature.name == "step")
    launches = (each for each in plan_graph(step.graphs[0], Options()).steps if isinstance(each, Launch))
    assert any("Multiply" in repr(schedule(each.call.program, AVX2)) for each in launches)

    random = np.random.default_rng(0)
    halves, cache = (random.standard_normal(shape, np.float32) for shape in ((5, 2, 8), (40, 16)))
    scores = halves.reshape(5, 16) @ cache.T
    expected = np.where(np.tri(5, 40, 35, bool), scores, -np.inf)
    np.testing.assert_allclose(
        opkiln.load(path, ops=["step"]).step(halves, cache, past=35), expected, atol=1e-5
    )
