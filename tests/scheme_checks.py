"""What every scheme must give, against NumPy. Threads and clusters are held to the same checks.

A subclass has a fixture `graphs`, whose attributes are the graphs of `parallel/schemes.yaml`.
"""

from pathlib import Path

import numpy as np
import pytest

from philox import uniform

SCHEMES = Path(__file__).parent / "parallel" / "schemes.yaml"

# For each: the rows of the table, the segments' lengths, and whether nearly all keys are the same.
BAGS = {
    "ragged": (50, [3, 0, 0, 9, 1, 0, 20, 2, 0], False),
    "skewed": (50, [1, 300, 0, 2], True),
    "fewer_rows_than_parts": (2, [4, 1], False),
    "only_empty_runs": (5, [0, 0, 0], False),
    "no_runs": (5, [], False),
    "no_rows": (0, [0, 0], False),
    "large": (1001, [40, 0, 25] * 100, False),
}
each_bag = pytest.mark.parametrize("case", BAGS)


def floats(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


def bags(case):
    rows, lengths, is_skewed = BAGS[case]
    rng = np.random.default_rng(rows)
    ids = rng.integers(0, max(rows, 1), sum(lengths))
    if is_skewed:
        ids[rng.random(len(ids)) < 0.95] = 21
    return floats(rows, 19), ids, np.array(lengths, np.int32), floats(len(ids))


def runs(values, lengths):
    ends = np.cumsum(lengths, dtype=int)
    return [values[end - length : end] for end, length in zip(ends, lengths, strict=True)]


def pooled(rows, lengths):
    sums = [run.sum(0, dtype=np.float64) for run in runs(rows, lengths)]
    return np.reshape(sums, (len(lengths), rows.shape[1]))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def adam(weight, m, v, ids, grad):
    """One step for each key, in order, with the constants of the graph `trained`."""
    for row, g in zip(ids, grad, strict=True):
        m[row] = 0.9 * m[row] + 0.1 * g
        v[row] = 0.999 * v[row] + 0.001 * g * g
        weight[row] -= 0.5 * np.sqrt(0.001) / 0.1 * m[row] / (np.sqrt(v[row]) + 1e-8)


def tables(rows):
    return floats(rows, 5), np.zeros((rows, 5), np.float32), np.zeros((rows, 5), np.float32)


def assert_close(found, expected, tolerance=2e-5):
    assert found.shape == np.shape(expected)
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


class SchemeChecks:
    @pytest.mark.parametrize("rows", [0, 1, 2, 7, 50_000])
    def test_split_by_batch_along_a_named_axis_and_along_the_dots(self, graphs, rows):
        x = floats(rows, 6)[::-1, ::2]
        expected = softmax(x @ np.array([[1, 0], [0, 1], [1, -1]]))
        result = graphs.dense(x)
        assert_close(result.shares, expected)
        assert_close(result.doubled, 2 * expected)

    @pytest.mark.parametrize(
        ("shape", "shift"), [((), ()), ((10,), None), ((5, 4, 3), (4, 1)), ((1, 6), (7, 1)), ((0, 3), (3,))]
    )
    def test_a_piece_knows_its_positions_in_the_whole(self, graphs, shape, shift):
        x, shift = floats(*shape), None if shift is None else floats(*shift)
        shifted = x + (1 if shift is None else shift)
        is_kept = uniform(3, np.arange(shifted.size)) >= 0.5
        assert_close(graphs.noisy(x, shift, seed=3), 2 * shifted * np.reshape(is_kept, shifted.shape))

    def test_pieces_update_in_place(self, graphs):
        x, table, keys = floats(10, 3), floats(4, 3), np.arange(10) % 4
        expected = x + table[keys] + np.arange(10)[:, None] / 10
        assert graphs.nudged(x, table, keys) is x
        assert_close(x, expected)

    @pytest.mark.parametrize(
        ("key", "error", "message"),
        [
            (4, IndexError, "index 4 is out of range for axis 0 of table, whose size is 4"),
            (77, ValueError, "does not hold at n = 8; got 77"),
        ],
    )
    def test_a_failed_piece_leaves_every_piece_unchanged(self, graphs, key, error, message):
        x, keys = floats(10, 3), np.arange(10) % 4
        keys[8] = key
        with pytest.raises(error, match=f"^nudged: node 'step': add_looked_up: .*{message}"):
            graphs.nudged(x, floats(4, 3), keys)
        np.testing.assert_array_equal(x, floats(10, 3))

    @each_bag
    @pytest.mark.parametrize("graph", ["weighted_by_length", "weighted_by_shard"])
    def test_weighted_sums(self, graphs, graph, case):
        table, ids, lengths, weights = bags(case)
        found = getattr(graphs, graph)(table, ids, lengths, weights)
        assert_close(found, pooled(weights[:, None] * table[ids], lengths))

    @pytest.mark.parametrize("graph", ["weighted_by_length", "weighted_by_shard"])
    def test_errors_are_those_of_the_op(self, graphs, graph):
        call, (table, ids, lengths, weights) = getattr(graphs, graph), bags("ragged")
        start = f"^{graph}: node 'pool': sparse_lengths_weighted_sum: "
        strays = ids.copy()
        strays[[20, 33]] = -3, 50
        with pytest.raises(
            IndexError,
            match=start + r"index -3 is out of range for axis 0 of table, .* is 50 \(\w+.yaml:\d+\)$",
        ):
            call(table, strays, lengths, weights)
        with pytest.raises(ValueError, match=start + "requires sum.* == L, .*got 44 and 35$"):
            call(table, strays, lengths + 1, weights)
        lengths[[6, 7]] = 23, -1
        with pytest.raises(ValueError, match=start + "requires all.* at s = 7; got -1"):
            call(table, ids, lengths, weights)

    @pytest.mark.parametrize("lengths", [[3, 0, 200, 1, 0, 130, 2], [4], [0, 0]])
    def test_split_by_length_cuts_outputs_that_follow_the_keys(self, graphs, lengths):
        scores = floats(sum(lengths))
        expected = np.concatenate([softmax(run) for run in runs(scores, lengths)])
        assert_close(graphs.softmax_by_length(scores, np.array(lengths, np.uint8)), expected)

    def test_lengths_need_not_cover_the_keys_unless_the_op_says_so(self, graphs):
        scores = floats(6)
        expected = [*softmax(scores[:2]), *softmax(scores[2:5]), 0]
        assert_close(graphs.softmax_by_length(scores, np.array([2, 3], np.uint8)), expected)

    @each_bag
    def test_a_sharded_mean_divides_and_rounds_once(self, graphs, case):
        table, ids, lengths, _ = bags(case)
        table = table.astype(np.float16)
        expected = pooled(table[ids], lengths) / np.maximum(lengths, 1)[:, None]
        assert_close(graphs.mean_by_shard(table, ids.astype(np.int32), lengths), expected, 6e-4)

    def test_sharded_extremes_skip_padding_and_keep_nan(self, graphs):
        table = floats(11, 4)
        table[5, 2] = np.nan
        keys = np.array([[[0, 3, 6], [5, 1, -1]], [[-1, 99, 2], [10, -1, -1]]], np.int32)
        expected = [[np.ptp(table[[0, 3, 6]], 0), np.ptp(table[[5, 1]], 0)], np.zeros((2, 4))]
        assert_close(graphs.range_by_shard(table, keys), expected)
        assert_close(
            graphs.range_by_shard(table, keys.T.swapaxes(1, 2), axis=0), np.moveaxis(expected, -1, 0)
        )

    @pytest.mark.parametrize(("rows", "keys"), [(20, 60), (2, 5), (500, 4000)])
    def test_shards_update_their_own_rows_in_order(self, graphs, rows, keys):
        ids, grad = np.random.default_rng(0).integers(0, rows, keys), floats(keys, 5)
        state, expected = tables(rows), tables(rows)
        adam(*expected, ids, grad)
        result = graphs.trained(*state, ids, grad)
        assert result.after is state[0]
        np.testing.assert_array_equal(result.before, floats(rows, 5)[ids[:2]])
        for found, wanted in zip(state, expected, strict=True):
            assert_close(found, wanted)

    @pytest.mark.parametrize(("position", "node"), [(1, "before"), (5, "step")])
    def test_a_bad_key_stops_every_shard_from_writing(self, graphs, position, node):
        state, ids = tables(9), np.arange(6)
        ids[position] = 9
        message = rf"^trained: node '{node}': .* index 9 is out of range .* is 9 \(\w+\.yaml:\d+\)$"
        with pytest.raises(IndexError, match=message):
            graphs.trained(*state, ids, floats(6, 5))
        np.testing.assert_array_equal(state, tables(9))

    def test_an_output_can_be_the_table(self, graphs):
        labels = np.random.default_rng(0).integers(0, 7, 100)
        assert_close(graphs.counted(labels, bins=9), np.bincount(labels, minlength=9))

    def test_an_index_that_only_one_shard_reaches_stops_them_all(self, graphs):
        table = np.zeros((4, 2), np.float32)
        with pytest.raises(IndexError, match="index 3 is out of range for axis 0 of amounts"):
            graphs.credited(table, [0, 1, 2, 1], [1, 2, 3])
        assert graphs.credited(table, [0, 1, 2, 1], [1, 2, 3, 4])[:, 1].tolist() == [1, 6, 3, 0]
