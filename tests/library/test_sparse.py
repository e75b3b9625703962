import numpy as np
import pytest
import scipy.sparse

from library.dense import FLOATS

INDICES = [np.int64, np.int32]
POOLS = ["sparse_lengths_sum", "sparse_lengths_mean", "sparse_lengths_weighted_sum"]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("index", INDICES)
@pytest.mark.parametrize(("shape", "width"), [((), 1), ((0,), 4), ((3, 5), 19), ((5000,), 67)])
def test_gather(library, dtype, index, shape, width):
    rng = np.random.default_rng(0)
    table, indices = rng.standard_normal((50, width), dtype), rng.integers(0, 50, shape, index)
    np.testing.assert_array_equal(library.gather(table, indices), table[indices], strict=True)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("op", "ufunc"), [("scatter_add", np.add), ("scatter_max", np.maximum)])
@pytest.mark.parametrize(("count", "width"), [(0, 3), (40, 1), (40, 19), (3000, 131)])
def test_scatter(library, dtype, op, ufunc, count, width):
    rng = np.random.default_rng(0)
    table, rows = rng.standard_normal((30, width), dtype), rng.standard_normal((count, width), dtype)
    table[3, 0] = rows[5:6, -1] = np.nan
    indices = rng.integers(0, 25, count)
    expected = table.copy()
    with np.errstate(invalid="ignore"):
        ufunc.at(expected, indices, rows)
    assert getattr(library, op)(table, indices, rows) is table
    np.testing.assert_allclose(table, expected, rtol=0, atol=200 * np.finfo(dtype).eps)


@pytest.mark.parametrize("op", ["scatter_add", "scatter_max"])
@pytest.mark.parametrize("bad", [-1, 4])
def test_a_bad_index_scatters_nothing(library, op, bad):
    table = np.zeros((4, 9), np.float32)
    with pytest.raises(IndexError, match=f"index {bad} "):
        getattr(library, op)(table, [0, 1, bad], np.ones((3, 9), np.float32))
    assert not table.any()


@pytest.mark.parametrize("count", [0, 33, 300_001])
def test_bincount(library, count):
    rng = np.random.default_rng(0)
    labels, weights = rng.integers(0, 17, count), rng.random(count)
    np.testing.assert_array_equal(library.bincount(labels, bins=20), np.bincount(labels, minlength=20))
    np.testing.assert_allclose(
        library.bincount(labels, weights, bins=20), np.bincount(labels, weights, minlength=20), rtol=1e-12
    )


@pytest.mark.parametrize("op", POOLS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 1e-3)])
@pytest.mark.parametrize("index", INDICES)
@pytest.mark.parametrize(("runs", "width"), [(1, 3), (9, 1), (9, 21), (700, 67)])
def test_pooling(library, torch, op, dtype, tolerance, index, runs, width):
    rng = np.random.default_rng(0)
    table = rng.standard_normal((100, width)).astype(dtype)
    lengths = rng.integers(0, 40, runs, np.int32)
    lengths[::4] = 0
    indices = rng.integers(0, 100, lengths.sum(), index)
    weights = [rng.random(indices.size).astype(dtype)] if "weighted" in op else []
    expected = torch.nn.functional.embedding_bag(
        torch.tensor(indices).long(),
        torch.tensor(table).double(),
        torch.tensor(lengths.cumsum() - lengths),
        mode=op.rpartition("_")[2],
        per_sample_weights=torch.tensor(weights[0]).double() if weights else None,
    )
    pooled = getattr(library, op)(table, indices, lengths, *weights)
    assert pooled.dtype == dtype
    assert not pooled[lengths == 0].any()
    np.testing.assert_allclose(pooled, expected.numpy(), rtol=tolerance, atol=1e-5)


@pytest.mark.parametrize("op", POOLS)
@pytest.mark.parametrize(
    ("indices", "lengths", "error"),
    [([0, 1, 2], [1, 1], ValueError), ([0, 1, 2], [4, -1], ValueError), ([0, 1, 5], [1, 2], IndexError)],
)
def test_pooling_refuses_bad_runs(library, op, indices, lengths, error):
    weights = [np.ones(3, np.float32)] if "weighted" in op else []
    with pytest.raises(error, match=op):
        getattr(library, op)(np.ones((5, 2), np.float32), indices, lengths, *weights)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("index", INDICES)
@pytest.mark.parametrize(("shape", "density"), [((3, 4), 0), ((40, 30), 0.05), ((1500, 701), 0.2)])
def test_csr_matvec(library, dtype, index, shape, density):
    rng = np.random.default_rng(0)
    matrix = scipy.sparse.csr_array(rng.random(shape, dtype) * (rng.random(shape) < density))
    x = rng.random(shape[1], dtype)
    y = library.csr_matvec(matrix.data, matrix.indices.astype(index), matrix.indptr.astype(index), x)
    np.testing.assert_allclose(y, matrix @ x, rtol=30 * np.finfo(dtype).eps, strict=True)


@pytest.mark.parametrize(
    ("indices", "indptr", "error"),
    [([0, 1], [0, 2, 1], ValueError), ([0, 1], [0, 1, 3], IndexError), ([0, 2], [0, 1, 2], IndexError)],
)
def test_csr_matvec_refuses_a_damaged_matrix(library, indices, indptr, error):
    with pytest.raises(error, match="csr_matvec"):
        library.csr_matvec(np.ones(2, np.float32), indices, indptr, np.ones(2, np.float32))
