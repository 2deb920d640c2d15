import numpy as np
import pytest

from shardfit.numerics.products import (
    aligned_empty,
    times_vector,
    weighted_squares,
)


def rows_and_weights(count, length):
    rng = np.random.default_rng([count, length])
    return rng.normal(size=(count, length)), rng.exponential(size=length)


def weighted_square(rows, weights, rough=False):
    return weighted_squares(rows, weights[None], rough)[0]


def plainly(rows, weights):
    return np.einsum("ik,k,jk->ij", rows, weights, rows, optimize=True)


@pytest.mark.parametrize("count", [0, 1, 12, 13, 64, 65])
@pytest.mark.parametrize("length", [0, 7, 2049, 8192, 8200, 17_000])
@pytest.mark.parametrize("lowest", [0.0, -1.0])
def test_weighted_square_on_each_side_of_every_size_limit(count, length, lowest):
    rows, weights = rows_and_weights(count, length)
    weights += lowest
    np.testing.assert_allclose(weighted_square(rows, weights), plainly(rows, weights), atol=1e-9)


@pytest.mark.parametrize(("count", "sets"), [(1, 3), (17, 10), (40, 15), (70, 3)])
def test_several_sets_of_weights_of_any_sign(count, sets):
    rows, weights = rows_and_weights(count, 9000)
    each = np.array([weights, -weights, *(weights - k for k in range(2, sets))])
    expected = [plainly(rows, one) for one in each]
    np.testing.assert_allclose(weighted_squares(rows, each), expected, atol=1e-8)


@pytest.mark.parametrize("count", [30, 70])
@pytest.mark.parametrize(("size", "weight"), [(1, 1), (1, 1e-60), (1, 1e60), (1e30, 1), (1, 0)])
def test_a_rough_square_keeps_six_digits_at_any_scale(count, size, weight):
    rows, weights = rows_and_weights(count, 10_000)
    rows, weights = rows * size, weights * weight
    expected = plainly(rows, weights)
    found = weighted_square(rows, weights, rough=True)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6 * expected.max())


def test_views_multiply_as_their_copies_do():
    rows, weights = rows_and_weights(20, 9000)
    view, some = rows[:, 11:5000], weights[11:5000]
    np.testing.assert_allclose(weighted_square(view, some), plainly(view, some), atol=1e-9)
    np.testing.assert_allclose(times_vector(view, some), times_vector(view.copy(), some))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_aligned_arrays_start_on_a_cache_line(dtype):
    for length in range(1, 20):
        array = aligned_empty(3, length, dtype)
        assert (array.ctypes.data % 64, array.shape, array.dtype) == (0, (3, length), dtype)


@pytest.mark.parametrize("small_kernels", [False, True])
@pytest.mark.parametrize("sign", [1, -1])
def test_every_kind_of_blas_gets_the_same_square(small_kernels, sign, monkeypatch):
    monkeypatch.setattr("shardfit.numerics.products.has_small_kernels", lambda: small_kernels)
    rows, weights = rows_and_weights(17, 20_000)
    expected = plainly(rows, sign * weights)
    np.testing.assert_allclose(weighted_square(rows, sign * weights), expected, atol=1e-9)
