"""Sums, and the sum that undoes broadcasting."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from dezero.cuda import Array
from dezero.dtypes import is_half
from dezero.kernels.dispatch import fused_kernel

Shape = tuple[int, ...]

LONG_SUM = 1024
"""More float32 terms than this lose digits if they are added one after another."""


def as_shape(shape: Any) -> Shape:
    """One integer or several, of Python or of NumPy, as a tuple of Python integers."""
    several = isinstance(shape, (tuple, Iterable)) and getattr(shape, "ndim", 1) > 0  # tuple: quick
    return tuple([n.__index__() for n in (shape if several else (shape,))])


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    """Whether an array of `shape` can be broadcast to `target`."""
    lead = len(target) - len(shape)
    return lead >= 0 and all(n in (1, m) for n, m in zip(shape, target[lead:], strict=True))


def broadcast_stacks(*stacks: Array) -> list[Array]:
    """Stacks of matrices (..., M, N), with their leading axes broadcast against each other."""
    lead = np.broadcast_shapes(*[x.shape[:-2] for x in stacks])
    return [x if x.shape[:-2] == lead else np.broadcast_to(x, lead + x.shape[-2:]) for x in stacks]


def total(x: Array, axis: Shape | None, keepdims: bool = False) -> Array:
    """`x.sum`, with half precision added up in float32, and long sums kept accurate."""
    if is_half(x.dtype):
        return total(x.astype(np.float32), axis, keepdims).astype(x.dtype)
    if x.size > LONG_SUM and _would_lose_digits(x, axis):
        return x.sum(axis=axis, dtype=np.float64, keepdims=keepdims).astype(x.dtype)
    return x.sum(axis=axis, keepdims=keepdims)


def _would_lose_digits(x: Array, axis: Shape | None) -> bool:
    """NumPy adds in pairs only along the axes that come last in memory."""
    if type(x) is not np.ndarray or axis is None or x.dtype != np.float32:
        return False
    axes = normalize_axis_tuple(axis, x.ndim)
    kept = [abs(x.strides[i]) for i in range(x.ndim) if i not in axes and x.shape[i] > 1]
    outer = [x.shape[i] for i in axes if kept and abs(x.strides[i]) > min(kept)]
    return math.prod(outer) > LONG_SUM


@fused_kernel
def sum_to(x: Array, shape: Shape) -> Array:
    """Sum `x` over the axes along which an array of `shape` is broadcast to it.

    >>> sum_to([[1, 2, 3], [4, 5, 6]], (1, 3))
    array([[5, 7, 9]])
    >>> sum_to([[1, 2, 3], [4, 5, 6]], (2, 1)).tolist()
    [[6], [15]]
    """
    x = x if hasattr(x, "shape") else np.asarray(x)
    shape = shape if type(shape) is tuple else as_shape(shape)
    lead = x.ndim - len(shape)
    if x.shape[lead:] == shape:
        return total(x, tuple(range(lead)))
    if not broadcasts_to(shape, x.shape):
        raise ValueError(f"sum_to: {shape} does not broadcast to {x.shape}")
    axes = (*range(lead), *(lead + i for i, n in enumerate(shape) if n != x.shape[lead + i]))
    return total(x, axes, keepdims=True).reshape(shape)
