"""A fully connected layer's products where a side is short, with the bias added on the way."""

from typing import Any

import numpy as np

from dezero.cuda import Array
from dezero.kernels import linear as kernels
from dezero.kernels import reduction
from dezero.kernels.cpu.gemm import FROM_ZERO, gemm, suit
from dezero.kernels.cpu.simd import TILE_ROWS, advance, pointer, tile_columns
from dezero.kernels.cpu.threads import parallel, share, thread_count
from dezero.kernels.dispatch import tunes

_LONG = 768  # Where every side is longer, BLAS is as quick.
_PER_THREAD = 64  # rows or columns. With fewer, BLAS divides the work better.


@parallel
def _multiply(
    part: int, parts: int, c: Array, a: Array, b: Array, bias: Array, k: int, strides: Any
) -> None:
    (m, n), (a_row, a_step, b_row, b_step, bias_row) = c.shape, strides
    length, unit = (m, TILE_ROWS) if m > n else (n, tile_columns(pointer(c)))
    first, stop = share(-(-length // unit), part, parts)
    first, stop = first * unit, min(stop * unit, length)
    i, j, rows, columns = (first, 0, stop - first, n) if m > n else (0, first, m, stop - first)
    gemm(
        rows, columns, k, advance(pointer(a), i * a_row), a_row, a_step,
        advance(pointer(b), j * b_step), b_row, b_step, advance(pointer(c), i * n + j), n,
        advance(pointer(bias), j), bias_row,
    )  # fmt: skip


def _product(a: Array, b: Array, bias: Array | None, shape: Any = None) -> Any:
    """a (m, k) @ b (k, n) + bias, as a new array of `shape`; or NotImplemented."""
    (m, k), n = a.shape, b.shape[1]
    if len(b) != k or not 0 < min(m, n, k) <= _LONG or max(m, n) < _PER_THREAD * thread_count():
        return NotImplemented
    a, a_row, a_step = (a, k, 1) if a.flags.c_contiguous else (a.T, 1, m)
    b, b_row, b_step = (b, n, 1) if b.flags.c_contiguous else (b.T, 1, k)
    if not (suit(a, b) if bias is None else suit(a, b, bias) and bias.shape == (n,)):
        return NotImplemented
    y = np.empty(shape or (m, n), a.dtype)
    c = y.reshape(m, n)
    start, start_row = (c[0], FROM_ZERO) if bias is None else (bias, 0)
    _multiply(m * n * k // 8, c, a, b, start, k, (a_row, a_step, b_row, b_step, start_row))
    return y


@tunes(kernels.linear, "cpu")
def linear(x: Array, W: Array, b: Array | None) -> Any:
    if W.ndim != 2 or not (b is None or type(b) is np.ndarray):
        return NotImplemented
    return _product(kernels.as_rows(x), W, b, (*x.shape[:-1], W.shape[1]))


@tunes(kernels.linear_backward_weight, "cpu")
def linear_backward_weight(gy: Array, x: Array) -> Any:
    return _product(kernels.as_rows(x).T, kernels.as_rows(gy), None)


@tunes(reduction.sum_to, "cpu")
def sum_to(x: Array, shape: Any) -> Any:
    """A bias's gradient, as a product: NumPy's sum runs on one thread, a row at a time."""
    if x.ndim < 2 or reduction.as_shape(shape) != x.shape[-1:] or x.shape[-1] < 2 or not suit(x):
        return NotImplemented
    rows = kernels.as_rows(x)
    return np.ones(len(rows), x.dtype) @ rows
