"""The science race counts only contestants that agree with NumPy. No assertion here is about time."""

import numpy as np
import pytest
from benchmarks.science.cases import CASES
from benchmarks.science.race import NUMBA, NUMPY, OPKILN, PARALLEL_NUMBA, SERIAL_OPKILN, Result
from benchmarks.science.report import race_report


def test_every_spec_is_raced():
    assert {case.spec for case in CASES.values()} == set(CASES["lu"].spec.parent.iterdir())


@pytest.mark.parametrize(
    ("results", "verdict"),
    [
        ([[1, 100 + 1e-8]], None),
        ([[1, 100.5]], "off by 0.5"),
        ([[np.nan, 100]], "off by nan"),
        ([[1]], "shapes [(1,)], not [(2,)]"),
        ([], "shapes [], not [(2,)]"),
    ],
)
def test_a_result_agrees_only_to_rounding(results, verdict):
    assert CASES["atax"].disagreement(list(map(np.array, results)), [np.array([1.0, 100.0])]) == verdict


def test_the_report_compares_with_the_fastest_and_leaves_out_failures():
    results = [
        Result("lu", {OPKILN: 2, NUMPY: 1, NUMBA: 8, PARALLEL_NUMBA: 4, SERIAL_OPKILN: 3}, same_bits=True),
        Result(
            "dtw", {OPKILN: 1, NUMPY: 9, NUMBA: 8, PARALLEL_NUMBA: 9, SERIAL_OPKILN: 1.5}, same_bits=False
        ),
        Result("fft", {NUMPY: 1, NUMBA: 1, PARALLEL_NUMBA: 1}, {OPKILN: "off by 3"}),
    ]
    lines = race_report(2, results).splitlines()

    assert [line.split("|")[-2].strip() for line in lines[4:7]] == ["yes", "no", "-"]
    assert lines[-4:] == [
        "- Against the best peer: geometric mean of 2 of 3 kernels 2.00x; least 0.50x, lu",
        "- Against Numba: geometric mean of 2 of 3 kernels 4.00x; least 2.00x, lu",
        "- Against one thread: geometric mean of 2 of 3 kernels 1.50x; least 1.50x, lu",
        "- fft, opkiln: off by 3",
    ]
