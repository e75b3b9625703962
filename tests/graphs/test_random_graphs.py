"""Random graphs give the same values in NumPy, on the reference evaluator, fused and unfused."""

import pytest

from graphs.trials import check_kernels, check_plan

pytestmark = pytest.mark.usefixtures("quick_cc")


@pytest.mark.parametrize("seed", range(24))
def test_a_graph_is_read_and_simplified_faithfully(seed, tmp_path):
    check_plan(seed, tmp_path)


def test_fused_and_unfused_kernels_agree_with_the_reference(tmp_path):
    assert check_kernels(range(4), tmp_path) == []


def test_nodes_on_an_accelerator_agree_too(tmp_path, opencl):
    assert check_kernels(range(100, 102), tmp_path, opencl, fusing=[True]) == []
