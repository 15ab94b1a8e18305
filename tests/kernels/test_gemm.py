import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

from dezero.kernels.cpu.gemm import gemm
from dezero.kernels.cpu.jit import jit
from dezero.kernels.cpu.simd import pointer


@jit
def multiply(c, a, b, start, start_row):
    size = c.itemsize
    gemm(
        *c.shape, len(b),
        pointer(a), a.strides[0] // size, a.strides[1] // size,
        pointer(b), b.strides[0] // size, b.strides[1] // size,
        pointer(c), c.strides[0] // size, pointer(start), start_row,
    )  # fmt: skip


def spaced(x):
    """A view with NaN around each of its rows."""
    room = np.full((2 * len(x) + 2, x.shape[1] + 2), np.nan, x.dtype)
    room[1:-1:2, 1:-1] = x
    return room[1:-1:2, 1:-1]


def spaced_columns(x):
    return spaced(x.T).T


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "m, k, n", [(1, 1, 1), (6, 3, 64), (7, 257, 17), (256, 5, 3), (13, 600, 421)]
)
@pytest.mark.parametrize(
    "layout", [np.ascontiguousarray, np.asfortranarray, spaced, spaced_columns]
)
def test_product_from_zero_a_bias_or_itself(dtype, m, k, n, layout):
    a, b, bias = (np.random.randn(*shape).astype(dtype) for shape in [(m, k), (k, n), (1, n)])
    c = spaced(np.full((m, n), np.nan, dtype))
    # One compiled version serves every layout.
    run = multiply.compile((numba.from_dtype(dtype)[:, :],) * 4 + (numba.intp,))
    close = {"rtol": 0, "atol": 3000 * np.finfo(dtype).eps}
    run(c, layout(a), layout(b), bias, -1)
    assert_allclose(c, a @ b, **close)
    run(c, np.repeat(a, 2, axis=1)[:, ::2], layout(b), bias, -1)  # a needs no stride of 1
    assert_allclose(c, a @ b, **close)
    run(c, layout(a), layout(b), bias, 0)
    assert_allclose(c, a @ b + bias, **close)
    run(c, layout(a), layout(b), c, c.strides[0] // c.itemsize)
    assert_allclose(c, 2 * a @ b + bias, **close)
    assert np.isnan(c.base).sum() == c.base.size - c.size
