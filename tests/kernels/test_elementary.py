"""The polynomials that compiled loops use in place of the C library, and the loops on them."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dezero.kernels import indexing, smooth_relu, softmax
from tests.kernels.compare import assert_tuned_matches, both_widths, needs_numba, randn

pytestmark = needs_numba
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, 1e30, -1e30, 1e-30, 9.0, -9.0, 90.0, -90.0]


@pytest.fixture(scope="module")
def evaluate():
    import numba

    from dezero.kernels.cpu.elementary import erfc_and_bell, exp, sigmoid, tanh

    @numba.njit(fastmath={"reassoc", "contract"})  # as the kernels that inline them are compiled
    def fill(y, x):
        for i in range(x.size):
            y[0, i], y[1, i], y[2, i] = exp(x[i]), sigmoid(x[i]), tanh(x[i])
            y[3, i] = erfc_and_bell(x[i])[0]

    def run(x):
        fill(y := np.empty((4, x.size), x.dtype), x)
        return y

    return run


@both_widths
def test_error_bounds(evaluate, dtype):
    info = np.finfo(dtype)
    top, small = math.log(info.max) - 1e-4, np.geomspace(1e-30, 30, 20_000)
    x = np.concatenate([np.linspace(-top, top, 40_001), small, -small]).astype(dtype)
    wide = x.astype(np.longdouble)
    erfc = np.array([math.erfc(value) for value in x.tolist()])
    exact = np.exp(wide), 1 / (1 + np.exp(-wide)), np.tanh(wide), erfc
    for got, want, bound in zip(evaluate(x), exact, (4, 4, 4, 6 + wide**2), strict=True):
        flushed = (got == 0) & (abs(want) < 256 * info.tiny)
        assert (flushed | (abs(got - want) <= bound * info.eps * abs(want))).all()


@both_widths
def test_nan_and_infinity(evaluate, dtype):
    y = evaluate(np.array([np.nan, np.inf, -np.inf, 710, -1e30], dtype))
    assert np.isnan(y[:, 0]).all()
    limits = [[np.inf, 0], [1, 0], [1, -1], [0, 2]]
    assert_array_equal(y[:, 1:], np.tile(limits, 2))


@both_widths
def test_gelu_and_swish(dtype):
    x, gy = 3 * randn(dtype, 37, 1001), randn(dtype, 37, 1001)
    for i, (kernel, backward, *numbers) in enumerate([
        (smooth_relu.gelu, smooth_relu.gelu_backward),
        (smooth_relu.swish, smooth_relu.swish_backward, 1.0, 0.0),
        (smooth_relu.swish, smooth_relu.swish_backward, 1.6, 0.07),
    ]):  # fmt: skip
        x, gy = (x.T, gy.T) if i == 2 else (x, gy)
        assert_tuned_matches(kernel, x, *numbers, ulps=8)
        assert_tuned_matches(backward, gy, x, *numbers, ulps=8)
        for special in np.array(SPECIAL, dtype)[:, None]:
            assert_tuned_matches(kernel, special, *numbers, ulps=400)
            assert_tuned_matches(backward, np.ones(1, dtype), special, *numbers, ulps=400)
        strided, expected = gy[::-1], backward.reference(gy[::-1], x, *numbers)
        assert_allclose(backward(strided, x, *numbers), expected, atol=1e-5)


@both_widths
@pytest.mark.parametrize("shape", [(9, 1), (7, 131, 65), (5, 3001)])
def test_softmax(dtype, shape):
    x, gy = 20 * randn(dtype, *shape) - 500, randn(dtype, *shape)
    rows = x.reshape(-1, shape[-1])
    rows[0, 0], rows[1, -1], rows[2], rows[3, 0] = np.nan, np.inf, -np.inf, -np.inf
    y = assert_tuned_matches(softmax.softmax, x, -1, ulps=8)
    assert_tuned_matches(softmax.softmax_backward, gy, y, (x.ndim - 1,))
    assert softmax.softmax.tuned["cpu"](x, 0) is NotImplemented
    assert softmax.softmax.tuned["cpu"](x[::2], -1) is NotImplemented


@both_widths
def test_adding_rows(dtype):
    ids, values = np.random.randint(-11, 11, (31, 7)).T, randn(dtype, 7, 31, 3, 5)
    values[0, 0, 0, :2] = np.nan, np.inf
    got, want = np.ones((2, 11, 3, 5), dtype)
    assert indexing.add_rows.tuned["cpu"](values, got, ids) is None
    np.add.at(want, ids, values)
    assert_array_equal(got, want)
    with pytest.raises(IndexError):
        indexing.add_rows(np.ones((1, 1 << 15), dtype), np.ones((2, 1 << 15), dtype), np.array([2]))
