"""The schemes on this machine's threads."""

import pytest

import opkiln
from scheme_checks import SCHEMES, SchemeChecks
from support import ROOT, run_python

pytestmark = pytest.mark.usefixtures("quick_cc")


@pytest.fixture(scope="module")
def graphs():
    return opkiln.load(SCHEMES)


class TestOnThreads(SchemeChecks):
    pass


@pytest.mark.parametrize("threads", [1, 5])
def test_the_default_parts_follow_the_threads(threads):
    code = """
        import sys
        import opkiln
        sys.path.insert(0, sys.argv[1])
        from scheme_checks import SCHEMES, SchemeChecks

        graphs, checks = opkiln.load(SCHEMES), SchemeChecks()
        for graph in ("weighted_by_length", "weighted_by_shard"):
            checks.test_weighted_sums(graphs, graph, "large")
        checks.test_a_piece_knows_its_positions_in_the_whole(graphs, (7, 3), (3,))
        checks.test_an_output_can_be_the_table(graphs)
        print("checked")
    """
    assert run_python(code, ROOT / "tests", env={"OPKILN_NUM_THREADS": str(threads)}) == "checked"
