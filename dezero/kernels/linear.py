"""The affine map of a fully connected layer, on any leading axes."""

import math

import numpy as np

from dezero.cuda import Array
from dezero.kernels.dispatch import LARGE, kernel, sized_kernel

MANY_PRODUCTS = 64 * LARGE
"""With fewer multiplications, a tuned product does not repay its call."""

_NARROW = 16  # A shorter side leaves most of a tuned product's tile idle.


def _work(rows: int, inputs: int, outputs: int) -> int:
    if min(rows, inputs, outputs) < _NARROW or rows * inputs * outputs < MANY_PRODUCTS:
        return 0
    return max(rows * inputs, rows * outputs, inputs * outputs)  # the largest array


def as_rows(x: Array) -> Array:
    """(..., K) as the matrix (N, K), so that a stack takes one matrix product, not many."""
    return x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


@sized_kernel(lambda x, W, b: _work(math.prod(x.shape[:-1]), x.shape[-1], W.shape[-1]))
def linear(x: Array, W: Array, b: Array | None) -> Array:
    """x (..., I) @ W (I, O) + b."""
    y = x @ W if x.ndim == 2 else (as_rows(x) @ W).reshape(*x.shape[:-1], W.shape[1])
    if b is None:
        return y
    if type(y) is type(b) is np.ndarray and y.dtype == b.dtype and b.shape == y.shape[-1:]:
        y += b
        return y
    return y + b


@kernel
def linear_backward_input(gy: Array, W: Array) -> Array:
    """The gradient (..., I) of the input, from gy (..., O) and W (I, O)."""
    return linear(gy, W.T, None)


@sized_kernel(lambda gy, x: _work(math.prod(x.shape[:-1]), x.shape[-1], gy.shape[-1]))
def linear_backward_weight(gy: Array, x: Array) -> Array:
    """The gradient (I, O) of the weights, from gy (..., O) and x (..., I)."""
    return x.T @ gy if x.ndim == 2 else as_rows(x).T @ as_rows(gy)
