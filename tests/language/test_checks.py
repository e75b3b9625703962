"""Index errors and `requires`: what is refused, what the message says, and that no input changes."""

import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("quick_cc")

SPEC = """
op: look_up
inputs: {table: "float32[Rows]", at: "int32[N]"}
outputs: {y: "float32[N]"}
compute: |
  y[n] = table[at[n]]
---
op: look_up_cells
inputs: {table: "float32[Rows, Columns]", row: "int64[N]", column: "uint8[N]"}
outputs: {y: "float32[]"}
compute: |
  y[()] = sum(table[row[n], column[n]] for n in range(N))
---
op: window
attrs: {start: 0, step: 1, count: {type: int}}
inputs: {signal: "float32[N]"}
outputs: {y: "float32[count]"}
compute: |
  y[i] = signal[start + step * i]
---
op: spans
inputs: {signal: "float32[N]", start: "int64[S]", stop: "int64[S]"}
outputs: {y: "float32[S]"}
compute: |
  y[s] = sum(signal[k] for k in range(start[s], stop[s]))
---
op: guarded
inputs: {table: "float32[Rows]", at: "int64[N]"}
outputs:
  chosen: float32[N]
  both: bool[N]
  either: bool[N]
  filtered: float32[]
  looped: float32[N]
compute: |
  chosen[n] = table[at[n]] if 0 <= at[n] < Rows else -1
  both[n] = at[n] >= 0 and at[n] < Rows and table[at[n]] > 2
  either[n] = at[n] < 0 or at[n] >= Rows or table[at[n]] > 2
  filtered[()] = sum(table[at[n]] for n in range(N) if 0 <= at[n] < Rows)
  for n in range(N):
      if 0 <= at[n] < Rows:
          looped[n] = table[at[n]]
---
op: masked
inputs: {table: "float32[Rows]", at: "int64[N]", wanted: "bool[N]", one: "int64[]"}
outputs: {y: "float32[N]"}
compute: |
  y[n] = table[at[n]] + table[one[()]] if wanted[n] else 0
---
op: add_looked_up
inputs: {first: "float32[N]", second: "float32[N]", table: "float32[Rows]", at: "int64[N]"}
outputs: {new_first: {updates: first}, new_second: {updates: second}}
compute: |
  new_first[n] = first[n] + 1
  new_second[n] = second[n] + table[at[n]]
---
op: add_shorter
inputs: {total: "float32[N]", other: "float32[M]"}
outputs: {new_total: {updates: total}}
compute: |
  for n in range(N):
      new_total[n] += other[n]
---
op: count_into
inputs: {counts: "int32[Bins]", at: "int64[N]"}
outputs: {new_counts: {updates: counts}}
compute: |
  for n in range(N):
      new_counts[at[n]] += 1
---
op: follow
doc: Each subscript depends on what the loop has written, so none can be checked beforehand.
attrs: {steps: {type: int}}
inputs: {links: "int64[N]"}
outputs: {new_links: {updates: links}}
compute: |
  at = 0
  for turn in range(steps):
      new_links[at] += 1
      at = new_links[at]
---
op: scale_by_positive
attrs: {limit: 100.0}
inputs: {x: "float32[N]", factors: "float32[N]"}
requires:
  - all(factors[n] > 0 for n in range(N))
  - N == 0 or factors[0] <= limit
outputs: {new_x: {updates: x}}
compute: |
  new_x[n] = x[n] * factors[n]
"""

TABLE = np.arange(7, dtype=np.float32)
SIZES = pytest.mark.parametrize("size", [1, 37, 300_001])


@pytest.fixture(scope="module")
def ops(load_spec):
    return load_spec(SPEC)


def out_of_range(op, tensor, index, bound, axis=0):
    message = (
        rf"^{op}: index {index} is out of range for axis {axis} of \W?{tensor}\W?, whose size is {bound}\b"
    )
    return pytest.raises(IndexError, match=message)


@SIZES
@pytest.mark.parametrize("bad", [7, -1, 2**31 - 1, -(2**31)])
def test_an_index_from_data_is_checked_wherever_it_stands(ops, size, bad):
    at = np.arange(size, dtype=np.int32) % 7
    for place in {0, size // 2, size - 1}:
        damaged = at.copy()
        damaged[place] = bad
        with out_of_range("look_up", "table", bad, 7):
            ops.look_up(TABLE, damaged)
    np.testing.assert_array_equal(ops.look_up(TABLE, at), at)


@pytest.mark.parametrize(
    ("row", "column", "index", "bound", "axis"),
    [
        (0, 4, 4, 4, 1),
        (0, 255, 255, 4, 1),
        (-1, 3, -1, 3, 0),
        (2**32, 0, 2**32, 3, 0),
        (2**62, 0, 2**62, 3, 0),
        (-(2**63), 0, -(2**63), 3, 0),
    ],
)
def test_each_axis_is_checked_alone_and_in_64_bits(ops, row, column, index, bound, axis):
    rows, columns = np.zeros(37, np.int64), np.zeros(37, np.uint8)
    rows[9], columns[9] = row, column
    with out_of_range("look_up_cells", "table", index, bound, axis):
        ops.look_up_cells(np.ones((3, 4), np.float32), rows, columns)


def test_an_empty_table_has_no_valid_index(ops):
    assert ops.look_up(TABLE[:0], np.zeros(0, np.int32)).size == 0
    with out_of_range("look_up", "table", 0, 0):
        ops.look_up(TABLE[:0], np.zeros(20, np.int32))


@pytest.mark.parametrize(
    ("start", "step", "count"), [(0, 1, 7), (6, -2, 4), (3, 0, 20), (99, 1, 0), (6, 9, 1)]
)
def test_sizes_that_keep_an_index_inside_are_accepted(ops, start, step, count):
    y = ops.window(TABLE, start=start, step=step, count=count)
    np.testing.assert_array_equal(y, start + step * np.arange(count))


@pytest.mark.parametrize(("start", "step", "count", "bad"), [(1, 1, 7, 7), (-1, 1, 3, -1), (5, -2, 4, -1)])
def test_an_index_from_sizes_is_checked(ops, start, step, count, bad):
    with out_of_range("window", "signal", bad, 7):
        ops.window(TABLE, start=start, step=step, count=count)


def test_an_index_that_overflows_does_not_wrap_into_range(ops):
    with pytest.raises((IndexError, ValueError), match="window"):
        ops.window(TABLE, step=2**62, count=5)


def test_a_range_from_data_is_checked_unless_it_is_empty(ops):
    assert ops.spans(TABLE, [0, 99, -5, 5, 2], [7, 99, -9, 1, 4]).tolist() == [21, 0, 0, 0, 5]
    with out_of_range("spans", "signal", 7, 7):
        ops.spans(TABLE, [0, 3], [2, 8])
    with out_of_range("spans", "signal", -1, 7):
        ops.spans(TABLE, [0, -1], [2, 3])


@SIZES
@pytest.mark.parametrize("rows", [0, 7])
def test_what_is_not_taken_reads_nothing(ops, size, rows):
    at = np.resize([-(2**40), 3, 7, 0, -1, 6, 2**62, 1, 2], size)
    inside = (at >= 0) & (at < rows)
    chosen, both, either, filtered, looped = ops.guarded(TABLE[:rows], at)
    np.testing.assert_array_equal(chosen, np.where(inside, at, -1))
    np.testing.assert_array_equal(both, inside & (at > 2))
    np.testing.assert_array_equal(either, ~inside | (at > 2))
    np.testing.assert_array_equal(looped, np.where(inside, at, 0))
    assert filtered == at[inside].sum()


@SIZES
def test_an_index_is_an_error_only_where_it_is_read(ops, size):
    at, wanted = np.full(size, 99), np.zeros(size, bool)
    assert not ops.masked(TABLE, at, wanted, 50).any()
    wanted[-1] = True
    with out_of_range("masked", "table", 99, 7):
        ops.masked(TABLE, at, wanted, 1)
    at[-1] = 4
    with out_of_range("masked", "table", 50, 7):
        ops.masked(TABLE, at, wanted, 50)
    np.testing.assert_array_equal(ops.masked(TABLE, at, wanted, 1), 5 * wanted)


@SIZES
def test_a_failed_definition_undoes_the_updates_before_it(ops, size):
    first, second = np.zeros((2, size), np.float32)
    at = np.full(size, 3)
    at[-1] = 7
    with out_of_range("add_looked_up", "table", 7, 7):
        ops.add_looked_up(first, second, TABLE, at)
    assert not np.any([first, second])
    at[-1] = 3
    ops.add_looked_up(first, second, TABLE, at)
    assert (first == 1).all() and (second == 3).all()


@SIZES
def test_a_loop_that_sizes_doom_changes_nothing(ops, size):
    total = np.zeros(size, np.float32)
    with out_of_range("add_shorter", "other", size - 1, size - 1):
        ops.add_shorter(total, np.ones(size - 1, np.float32))
    assert not total.any()


@SIZES
@pytest.mark.parametrize("bad", [-1, 5])
def test_a_loop_that_data_dooms_changes_nothing(ops, size, bad):
    counts, at = np.zeros(5, np.int32), np.arange(size) % 5
    at[-1] = bad
    with out_of_range("count_into", "(new_)?counts", bad, 5):
        ops.count_into(counts, at)
    assert not counts.any()


def test_a_loop_that_dooms_itself_changes_nothing(ops):
    links = np.array([1, 2, 0, 8])
    with out_of_range("follow", "(new_)?links", 9, 4):
        ops.follow(links, steps=5)
    assert links.tolist() == [1, 2, 0, 8]
    assert ops.follow(links, steps=4).tolist() == [2, 3, 1, 9]


@SIZES
@pytest.mark.parametrize("bad", [0, np.nan])
def test_values_are_required_before_anything_is_written(ops, size, bad):
    x, factors = np.ones(size, np.float32), np.full(size, 2, np.float32)
    factors[-1] = bad
    with pytest.raises(ValueError, match=rf"^scale_by_positive: .*factors\[n\] > 0.* n = {size - 1}\b"):
        ops.scale_by_positive(x, factors)
    assert (x == 1).all()


def test_a_requirement_sees_every_element(ops):
    for factors in 1 - np.eye(131, dtype=np.float32):
        with pytest.raises(ValueError, match=rf" n = {factors.argmin()}\b"):
            ops.scale_by_positive(np.ones(131, np.float32), factors)


def test_a_requirement_may_mix_sizes_attrs_and_values(ops):
    x = np.ones(3, np.float32)
    assert ops.scale_by_positive(x[:0], x[:0], limit=-1).size == 0
    with pytest.raises(ValueError, match=r"factors\[0\] <= limit"):
        ops.scale_by_positive(x, 2 * x, limit=1.5)
    assert ops.scale_by_positive(x, 2 * x, limit=2).tolist() == [2, 2, 2]


def test_a_context_repeats_the_checks_on_values(ops):
    x, factors = np.ones(3, np.float32), np.full(3, 2, np.float32)
    context = ops.ScaleByPositive().bind(x, factors)
    context.run()
    factors[1] = -1
    with pytest.raises(ValueError, match="factors"):
        context.run()
    assert x.tolist() == [2, 2, 2]


def test_an_index_error_names_the_line(ops):
    def line_of(text):
        return rf"\(spec.yaml:{SPEC[: SPEC.index(text)].count(chr(10)) + 1}\)$"

    with pytest.raises(IndexError, match=line_of("y[n] = table[at[n]]")):
        ops.look_up(np.float32([1]), np.int32([1]))
    with pytest.raises(IndexError, match=line_of("signal[start + step * i]")):
        ops.window(np.float32([1]), count=2)
