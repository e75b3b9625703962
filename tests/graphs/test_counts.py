"""Results with an `at_most` size feed other nodes: fused, unfused and on the reference evaluator."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest

import opkiln
from graphs.specs import graph_text, node, read
from opkiln.graph.pieces.routines import Uncuttable
from opkiln.graph.pieces.stages import groups_of
from opkiln.graph.reading import read_all
from opkiln.reference import evaluate

SPEC = Path(__file__).with_name("counts.yaml")
RANDOM = np.random.default_rng(0)

pytestmark = pytest.mark.usefixtures("quick_cc")


@pytest.fixture(scope="module")
def ops():
    return {op.signature.name: op for op in read_all([SPEC])}


@pytest.fixture(scope="module")
def kernels():
    return opkiln.load(SPEC, ops=["statistics", "filtered_twice", "with_gaps", "into_c", "detections"])


def interpret(op, *arrays, **attrs):
    inputs = {port.name: array for port, array in zip(op.signature.inputs, arrays, strict=True)}
    return [output.value for output in evaluate(op.programs[0], inputs, attrs).outputs.values()]


@pytest.fixture(params=["compiled", "reference"])
def find(request, ops):
    if request.param == "reference":
        return lambda name: partial(interpret, ops[name])
    return partial(getattr, request.getfixturevalue("kernels"))


def assert_results(found, *expected):
    for result, wanted in zip(found, expected, strict=True):
        assert np.shape(result) == np.shape(wanted)
        np.testing.assert_allclose(result, wanted, rtol=1e-4, atol=1e-4)


def statistics_of(x):
    kept = x[x > 0]
    return kept, (kept**2).sum(), np.exp(kept) / np.exp(kept).sum(), np.r_[kept[:3] ** 2, x, kept]


@pytest.mark.parametrize(("size", "shift"), [(0, 0), (9, -10), (9, 10), (40, -1), (3001, 0)])
def test_maps_sums_and_views_see_only_what_was_kept(find, size, shift):
    x = np.float32(RANDOM.normal(shift, 1, size))
    assert_results(find("statistics")(x), *statistics_of(x))


def test_a_bound_call_counts_anew_at_each_run(kernels):
    x = np.float32([1, -2, 3, 4, -5])
    context = kernels.Statistics().bind(x)
    for _ in range(2):
        context.run()
        assert_results(context.outputs, *statistics_of(x))
        x *= -1


def test_one_count_is_the_capacity_of_the_next(find):
    x = np.float32([3, -1, 0.5, 7, -2, 2])
    assert_results(find("filtered_twice")(x), [7, 3], [6, 14, 4])
    with pytest.raises((IndexError, ValueError), match=r"0 (and|to) (N = )?3"):
        find("filtered_twice")(x, extra=1)


def test_requirements_on_counts_are_checked_once_those_are_known(find):
    with pytest.raises(ValueError, match=r"top_k requires 0 <= k <= N"):
        find("filtered_twice")(np.float32([3, -1, 0.5]))
    with pytest.raises(ValueError, match=r"for node 'twice' \(a and b are broadcast together\)"):
        find("filtered_twice")(np.float32([3, 4, 5]), extra=-1)


@pytest.mark.parametrize("shape", [(1, 1), (3, 7), (20, 90)])
def test_a_count_on_the_last_axis_leaves_gaps_between_rows(find, shape):
    x = np.float32(RANDOM.normal(size=shape))
    kept = x[:, x[0] > 0]
    assert_results(find("with_gaps")(x), kept @ kept.T, kept.ravel())


@pytest.mark.parametrize("columns", [5, 50_000])
def test_a_passthrough_gets_a_packed_copy_that_the_capacity_would_not_need(kernels, columns):
    x = np.float32(RANDOM.random((3, columns))) + 1
    x[0, -1] = -1
    np.testing.assert_array_equal(kernels.into_c(x), x[:, -2])


def check_detections(detections):
    boxes = np.float32([[0, 0, 10, 10], [1, 1, 11, 11], [20, 20, 30, 30]])
    scores = np.float32([0.8, 0.9, 0.3])
    assert_results(detections(boxes, scores, np.int64([1, 0, 1])), boxes[1:], boxes[[2, 1, 2]])
    with pytest.raises(IndexError, match=r"size (is )?2"):
        detections(boxes, scores, np.int64([0, 2]))


def test_an_index_must_be_below_the_count(find):
    check_detections(find("detections"))


def test_counts_cross_devices_unfused(opencl):
    check_detections(opkiln.load(SPEC, ops=["detections"], devices=["cpu", opencl], fuse=False).detections)


def test_a_cluster_cannot_cut_the_graph(ops):
    with pytest.raises(Uncuttable, match="the node `found` needs the `at_most` size `Kept`"):
        groups_of(ops["detections"].graphs[0])


def test_a_blocked_format_is_refused():
    nodes = {"kept": node("above", x="x"), "image": node("reshape", x="kept", attrs={"shape": [-1, 1, 1, 1]})}
    graph = graph_text(nodes, {"y": {"from": "image", "format": "NC1HWC0"}})
    with pytest.raises(opkiln.SpecError, match="`image` has an `at_most` size, so it cannot be stored as"):
        read(f"{SPEC.read_text()}---\n{graph}")
