"""Masks, reductions and memory access. Arrays here end where their last active lane does."""

import numpy as np
import pytest

from simd.cases import REDUCTIONS
from simd.samples import assert_same, scattered

STRIDES = (1, 2, 3, 0, -1, -2)


def as_mask(flags, dtype):
    return -np.asarray(flags).astype(f"i{dtype.itemsize}")


def prefixes(lanes):
    return [np.arange(lanes) < n for n in sorted({1, 2, lanes // 2 + 1, lanes - 1, lanes})]


def patterns(lanes):
    lane = np.arange(lanes)
    return [lane < 0, lane >= 0, lane == 0, lane == lanes - 1, lane % 2 == 1, lane % 3 != 0, lane < lanes - 1]


def accesses(flag_sets, strides):
    """The flags, the harness's (start, stride, lanes), each lane's place, and the size that holds them."""
    for flags in flag_sets:
        for stride in strides:
            places = np.arange(len(flags)) * stride
            start = -places[flags].min() if flags.any() else 0
            places += start
            yield flags, np.array([start, stride, flags.sum()]), places, places[flags].max(initial=-1) + 1


def access_cases(function, lanes):
    if function in ("load", "store", "stream"):
        return accesses([np.ones(lanes, bool)], [1])
    if function.endswith("some"):
        return accesses(prefixes(lanes), STRIDES)
    return accesses(patterns(lanes), [2] if function == "load_where_2" else STRIDES)


@pytest.mark.parametrize("function", ["load", "load_some", "load_where", "load_where_2"])
def test_loads_read_only_the_active_lanes(machine, function):
    for type, dtype in machine.having(function):
        for flags, access, places, size in access_cases(function, type.lanes):
            memory = np.arange(1, size + 1).astype(dtype)
            operands = (memory, access, as_mask(flags, dtype))
            for at_end in (False, True):
                actual = machine.run(type, function, operands, np.ones(type.lanes, dtype), at_end=at_end)
                assert_same(actual, np.where(flags, places + 1, 0).astype(dtype), f"{type} {access}", flags)


@pytest.mark.parametrize("function", ["store", "stream", "store_some", "store_where"])
def test_stores_write_only_the_active_lanes(machine, function):
    for type, dtype in machine.having(function):
        values = np.arange(1, type.lanes + 1).astype(dtype)
        for flags, access, places, size in access_cases(function, type.lanes):
            memory = np.full(size, 99, dtype)
            expected = memory.copy()
            for place, value in zip(places[flags], values[flags], strict=True):
                expected[place] = value
            for at_end in (False, True):
                operands = (values, access, as_mask(flags, dtype))
                assert_same(machine.run(type, function, operands, memory, at_end=at_end), expected, type)


def test_gather_ignores_the_offsets_of_inactive_lanes(machine):
    for type, dtype in machine.having("gather"):
        memory = np.arange(1, 101).astype(dtype)
        for flags in patterns(type.lanes):
            offsets = np.where(flags, np.arange(type.lanes) * 37 % 100, -(2**45))
            operands = (memory, offsets, as_mask(flags, dtype))
            actual = machine.run(type, "gather", operands, np.ones(type.lanes, dtype))
            assert_same(actual, np.where(flags, offsets + 1, 0), type, offsets)


def test_iota_and_splat(machine):
    for type, dtype in machine.having("splat"):
        assert machine.run(type, "iota", (), np.zeros(type.lanes, dtype)).tolist() == list(range(type.lanes))
        values = np.array([-0.0, 1, 127], dtype)
        actual = machine.run(type, "splat", [values], np.zeros(3 * type.lanes, dtype), count=3)
        assert_same(actual, values.repeat(type.lanes), type)


def test_select(machine):
    for type, dtype in machine.having("select"):
        a, b = scattered(dtype, 300), scattered(dtype, 300, seed=1)
        flags = np.random.default_rng(0).random(300) < 0.5
        assert_same(machine.map(type, "select", as_mask(flags, dtype), a, b), np.where(flags, a, b), type)


def test_first_and_any(machine):
    for type, dtype in machine.having("first"):
        counts = np.arange(type.lanes + 1, dtype=np.int32)
        masks = machine.run(type, "first", [counts], np.ones((len(counts), type.lanes), dtype), len(counts))
        assert (masks == as_mask(np.arange(type.lanes) < counts[:, None], dtype)).all(), type

        one_each_then_none = as_mask(np.eye(type.lanes + 1, type.lanes), dtype)
        found = machine.run(type, "any", [one_each_then_none], np.zeros(len(counts), bool), len(counts))
        assert found.tolist() == [True] * type.lanes + [False], type


@pytest.mark.parametrize("name", REDUCTIONS)
def test_reductions_fold_in_halves_and_see_a_nan_in_any_lane(machine, name):
    combine = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}[name]
    for type, dtype in machine.having(f"reduce_{name}"):
        rows = scattered(dtype, 90 * type.lanes).reshape(90, type.lanes)
        if dtype.kind == "f":
            rows[: type.lanes][np.diag_indices(type.lanes)] = np.nan
        expected = rows
        while expected.shape[1] > 1:
            expected = combine(*np.hsplit(expected, 2))
        actual = machine.run(type, f"reduce_{name}", [rows], np.zeros(90, dtype), count=90)
        assert_same(actual, expected[:, 0], type, rows)
