"""The reference evaluator on a whole graph."""

import numpy as np
import pytest

from graphs.specs import node, read_graph
from opkiln.reference import Refused, compute, evaluate


@pytest.fixture(scope="module")
def program():
    """`mean` requires something of a value that only exists part of the way through."""
    nodes = {
        "sizes": node("subtract", a="x", b="c"),
        "mean": node("fed_avg", weights="table", data_size="sizes"),
    }
    constants = {
        "c": {"type": "float32[]", "value": 1},
        "table": {"type": "float32[2, 3]", "value": [[1, 2, 3], [5, 6, 7]]},
    }
    return read_graph(nodes, inputs={"x": "float32[2]"}, constants=constants).programs[0]


def test_constants_are_read(program):
    inputs = {"x": np.float32([2, 4])}
    np.testing.assert_array_equal(evaluate(program, inputs).outputs["y"].value, [4, 5, 6])
    np.testing.assert_array_equal(compute(program, inputs)["y"], np.float32([4, 5, 6]), strict=True)


def test_a_requirement_is_tested_once_its_tensors_exist(program):
    with pytest.raises(Refused, match="data_size"):
        evaluate(program, {"x": np.float32([1, 1])})
