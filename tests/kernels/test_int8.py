"""Matrices of int8 in blocks, and the products with them."""

import numpy as np
import pytest

import dezero
import dezero.functions as F
from dezero.kernels import int8
from tests.kernels.compare import assert_tuned_matches, needs_native, randn


def uneven(rows, columns):
    """Weights whose blocks differ in size, so that a scale from the wrong block shows."""
    sizes = np.exp(np.random.randn(rows, int8.count_blocks(columns)))
    return (np.random.randn(rows, columns) * sizes[:, np.arange(columns) // 64]).astype(np.float32)


@pytest.mark.parametrize("shape", [(3, 64), (5, 1), (4, 130), (9000, 70), (0, 4)])
def test_a_weight_is_within_half_a_step(shape):
    W = uneven(*shape)
    values, scales = int8.quantize(W)
    steps = scales[:, np.arange(shape[1]) // 64]
    assert (abs(values * steps - W) <= 0.5001 * steps).all()
    assert (abs(values[:, :64]).max(axis=1) == 127).all()
    np.testing.assert_array_equal(int8.expand(values, scales), values * steps)


def test_zeros_and_extremes():
    W = np.array([[0, 0], [1e-44, -1e-43], [3e38, -3e38]], np.float32)
    values, scales = int8.quantize(W)
    assert values.tolist() == [[0, 0], [0, 0], [127, -127]]
    assert np.isfinite(int8.expand(values, scales)).all()


@pytest.mark.parametrize("transposed", [True, False])
def test_the_reference_works_in_pieces(transposed):
    values, scales = int8.quantize(uneven(9000, 70))
    W = int8.expand(values, scales.astype(float))
    x = np.random.randn(2, 70 if transposed else 9000)
    got = int8.product.reference(x, values, scales.astype(float), transposed)
    np.testing.assert_allclose(got, x @ (W.T if transposed else W))


@needs_native
@pytest.mark.parametrize("transposed", [True, False])
def test_native_products_of_any_size(transposed):
    for rows, columns in [(1, 1), (7, 63), (70, 1), (1, 70), (129, 576), (1100, 65), (300, 1301)]:
        values, scales = int8.quantize(uneven(rows, columns))
        for m in (1, 2, 3, 4, 7, 12, 13, 50):
            x = randn(np.float32, m, columns if transposed else rows)
            assert_tuned_matches(int8.product, x, values, scales, transposed)
    x, values, scales = (np.asfortranarray(a) for a in (x, values, scales))
    assert_tuned_matches(int8.product, x, values, scales, transposed)


@needs_native
@pytest.mark.parametrize(("m", "rows", "columns"), [(2, 301, 203), (19, 70, 330), (2, 5, 1)])
def test_compiled_products_and_their_gradients(m, rows, columns):
    values, scales = int8.quantize(uneven(rows, columns))
    x, b, gy = randn(np.float32, m, columns), randn(np.float32, rows), randn(np.float32, m, rows)

    @dezero.compile
    def step(x, values, scales, b, gy):
        y = F.int8_linear(x := dezero.Variable(x), values, scales, b)
        (y * gy).sum().backward()
        return y.data, x.grad.data

    W = int8.expand(values, scales.astype(float))
    for _ in range(3):
        for got, want in zip(step(x, values, scales, b, gy), (x @ W.T + b, gy @ W), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-5 * abs(want).max())
    assert step.cache.traces == 1
