"""A node that runs makes all of its checks: fused, unfused and on the reference evaluator."""

import numpy as np
import pytest

from opkiln.graph.reading import read_all
from opkiln.reference import evaluate

SPEC = """
op: twice_and_picked
inputs: {x: "float32[N]", at: "int64[M]"}
outputs: {twice: "float32[N]", picked: "float32[M]", stepped: "float32[]"}
requires:
  - all(x[n] >= 0 for n in range(N))
compute: |
  twice[n] = 2 * x[n]
  picked[m] = x[at[m]]
  stepped = sum(x[n] for n in range(0, N, at[0]))
---
graph: unused_outputs
inputs: {x: "float32[N]", at: "int64[M]"}
nodes:
  both: {op: twice_and_picked, inputs: {x: x, at: at}}
outputs: {y: both.twice}
---
graph: unused_node
inputs: {x: "float32[N]", at: "int64[M]"}
nodes:
  unused: {op: twice_and_picked, inputs: {x: x, at: at}}
  twice: {op: add, inputs: {a: x, b: x}}
outputs: {y: twice}
---
op: wrapped_lookup
inputs: {x: "float32[N]", at: "int64[M]"}
outputs: {y: "float32[M]"}
requires: [N >= 1]
compute: |
  y[m] = x[at[at[m]] % N]
---
graph: unit_axis
inputs: {x: "float32[N]", at: "int64[M]"}
nodes:
  first: {op: slice, inputs: {x: x}, attrs: {stop: 1}}
  one: {op: reshape, inputs: {x: first}, attrs: {shape: [1]}}
  lookup: {op: wrapped_lookup, inputs: {x: one, at: at}}
outputs: {y: lookup}
---
op: at_squares
inputs: {x: "float32[N]"}
outputs: {y: "float32[N]"}
compute: |
  y[n] = x[n * n]
---
graph: stretched
inputs: {x: "float32[N]", at: "int64[M]"}
nodes:
  total: {op: reduce_sum, inputs: {x: x}}
  wide: {op: broadcast, inputs: {x: total}, attrs: {shape: [M]}}
  lookup: {op: at_squares, inputs: {x: wide}}
outputs: {y: lookup}
---
op: shifted
inputs: {x: "float32[N]", at: "int64[M]", shift: {type: "float32[N]", default: 5}}
outputs: {y: "float32[M]"}
compute: |
  y[m] = shift[at[m]]
---
graph: omitted
inputs: {x: "float32[N]", at: "int64[M]"}
nodes:
  lookup: {op: shifted, inputs: {x: x, at: at}}
outputs: {y: lookup}
"""
GRAPHS = ["unused_outputs", "unused_node", "unit_axis", "stretched", "omitted"]

pytestmark = pytest.mark.usefixtures("quick_cc")


@pytest.fixture(scope="module", params=["fused", "unfused", "reference"])
def run(request, write_spec, load_spec):
    if request.param != "reference":
        package = load_spec(SPEC, fuse=request.param == "fused", ops=GRAPHS)
        return lambda graph, x, at: getattr(package, graph)(x, at).tolist()
    programs = {op.signature.name: op.programs[0] for op in read_all([write_spec(SPEC)])}

    def interpret(graph, x, at):
        return evaluate(programs[graph], {"x": np.float32(x), "at": np.int64(at)}).outputs["y"].value.tolist()

    return interpret


@pytest.mark.parametrize(
    ("x", "at", "error"),
    [([1, 2], [1, 2], IndexError), ([1, -2], [1], ValueError), ([1, 2], [0], ValueError)],
    ids=["index", "requires", "step"],
)
def test_checks_are_made_for_unused_outputs_but_not_for_unused_nodes(run, x, at, error):
    assert run("unused_outputs", [1, 2], [1, 0]) == [2, 4]
    with pytest.raises(error):
        run("unused_outputs", x, at)
    assert run("unused_node", x, at) == [2 * each for each in x]


@pytest.mark.parametrize(
    ("graph", "expected"), [("unit_axis", [3, 3]), ("stretched", [7, 7]), ("omitted", [5, 5])]
)
def test_a_subscript_is_checked_though_any_value_would_read_the_same_element(run, graph, expected):
    assert run(graph, [3, 4], [1, 0]) == expected
    with pytest.raises(IndexError):
        run(graph, [3, 4], [1, 0, 3])
