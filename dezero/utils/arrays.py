"""Small helpers on arrays, for those who write and test their own Functions."""

from typing import Any

import numpy as np

from dezero import cuda
from dezero.core.variable import raw
from dezero.cuda import Array
from dezero.functions.arguments import keepdims_shape
from dezero.kernels import softmax


def logsumexp(x: Array, axis: softmax.Axis = 1) -> Array:
    """log(sum(exp(x))) without overflow. `axis` is kept with length 1."""
    return softmax.logsumexp(x, axis)


def reshape_sum_backward(gy: Any, x_shape: tuple[int, ...], axis: Any, keepdims: bool) -> Any:
    """Give the gradient of a sum the axes that the sum removed, so that it broadcasts to x."""
    if keepdims or axis is None or not x_shape:
        return gy
    return gy.reshape(keepdims_shape(x_shape, axis))


def max_backward_shape(x: Any, axis: Any) -> list[int]:
    """The shape of `x.max(axis, keepdims=True)`.

    >>> max_backward_shape(np.zeros((2, 3, 4)), (0, -1))
    [1, 3, 1]
    """
    return list(keepdims_shape(x.shape, axis))


def array_equal(a: Any, b: Any) -> bool:
    """Whether two arrays or Variables, on any device, have the same shape and values."""
    return np.array_equal(cuda.as_numpy(raw(a)), cuda.as_numpy(raw(b)))


def array_allclose(a: Any, b: Any, rtol: float = 1e-4, atol: float = 1e-5) -> bool:
    """`np.allclose` of two arrays or Variables, on any device."""
    return np.allclose(cuda.as_numpy(raw(a)), cuda.as_numpy(raw(b)), rtol, atol)
