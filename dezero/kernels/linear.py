"""Matrix products. Half precision is summed in float32, and the result is rounded once."""

import math
from typing import Any

import numpy as np

from dezero.cuda import Array
from dezero.dtypes import is_half, widened
from dezero.kernels.dispatch import LARGE, primitive, sized_kernel

MANY_PRODUCTS = 14 * LARGE
"""From so many multiplications on, OpenBLAS may wake its threads, which would compete with ours."""

READING_COST = 4  # Reading an element of b takes as long as multiplying it by so many rows of a.
WIDENING_COST = 64  # the same for NumPy's conversion from half precision


def as_rows(x: Array) -> Array:
    """(..., K) as the matrix (N, K), so that a stack takes one matrix product, not many."""
    return x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def product_dtype(a: np.dtype[Any], b: np.dtype[Any]) -> np.dtype[Any]:
    """NumPy's, which lacks a rule for float16 with bfloat16."""
    return np.dtype(np.float32) if a != b and is_half(a) and is_half(b) else np.promote_types(a, b)


def _work(a: Array, b: Array, *_: Any) -> int:
    """The size of a @ b, on the scale of `LARGE`."""
    columns = b.shape[-1] if b.ndim > 1 else 1
    rows = a.shape[-2] if a.ndim > 1 else 1
    reading = b.size * (WIDENING_COST if is_half(b.dtype) else READING_COST)
    return (max(a.size * columns, b.size * rows) + reading) * LARGE // MANY_PRODUCTS


def _product(a: Array, b: Array, bias: Array | None) -> Array:
    if is_half(a.dtype) or is_half(b.dtype):
        dtype = product_dtype(a.dtype, b.dtype)
        if bias is not None:
            dtype, bias = product_dtype(dtype, bias.dtype), widened(bias)
        return _product(widened(a), widened(b), bias).astype(dtype, copy=False)
    y = a @ b
    if bias is None:
        return y
    if type(y) is type(bias) is np.ndarray and y.dtype == bias.dtype and bias.shape == y.shape[-1:]:
        y += bias
        return y
    return y + bias


@primitive(_work)
def matmul(a: Array, b: Array) -> Array:
    """a @ b, with NumPy's rules for vectors and for stacks of matrices."""
    return _product(a, b, None)


@sized_kernel(_work)
def linear(x: Array, W: Array, b: Array | None) -> Array:
    """x (..., I) @ W (I, O) + b."""
    if x.ndim == 2 or (b is not None and np.ndim(b) > 1):
        return _product(x, W, b)
    return _product(as_rows(x), W, b).reshape(*x.shape[:-1], W.shape[1])


def linear_backward_input(gy: Array, W: Array) -> Array:
    """The gradient (..., I) of the input, from gy (..., O) and W (I, O)."""
    return linear(gy, W.T, None)


def linear_backward_weight(gy: Array, x: Array, W: Array = None) -> Array:
    """The gradient (I, O) of the weights, from gy (..., O) and x (..., I).

    If `W` is a transposed view, as a tied embedding is, the gradient lies in memory as it does.
    """
    if type(W) is np.ndarray and W.flags.fnc:
        return linear_backward_weight(x, gy).T
    return linear(x.T, gy, None) if x.ndim == 2 else linear(as_rows(x).T, as_rows(gy), None)
