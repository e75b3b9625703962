import numpy as np
import pytest

from library.dense import FLOATS


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("clients", "size"), [(1, 1), (5, 37), (7, 200_003)])
def test_both_forms_give_the_weighted_average(library, dtype, clients, size):
    rng = np.random.default_rng(0)
    weights = rng.standard_normal((clients, size), dtype)
    data_size = rng.integers(1, 500, clients).astype(dtype)
    expected = np.average(weights.astype(np.float64), axis=0, weights=data_size)

    total, total_size = np.zeros(size, dtype), np.zeros((), dtype)
    for client in range(clients):
        library.fed_avg_add(total, total_size, weights[client], data_size[client])
    assert total_size == data_size.sum()

    for average in library.fed_avg(weights, data_size), library.fed_avg_finish(total, total_size, out=total):
        assert average.dtype == dtype
        np.testing.assert_allclose(average, expected, rtol=0, atol=10 * np.finfo(dtype).eps)


def test_an_average_of_no_samples_is_refused(library):
    with pytest.raises(ValueError, match="data_size"):
        library.fed_avg(np.ones((2, 3), np.float32), np.zeros(2, np.float32))
    with pytest.raises(ValueError, match="total_size"):
        library.fed_avg_finish(np.zeros(3, np.float32), 0)


@pytest.mark.parametrize("data_size", [-1, np.nan])
def test_a_refused_client_leaves_the_totals_alone(library, data_size):
    total, total_size = np.ones(3, np.float32), np.array(2, np.float32)
    with pytest.raises(ValueError, match="data_size"):
        library.fed_avg_add(total, total_size, np.ones(3, np.float32), data_size)
    assert (total.tolist(), total_size) == ([1, 1, 1], 2)
