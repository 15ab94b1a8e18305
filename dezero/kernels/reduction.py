"""Sums, and the sum that undoes broadcasting."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from dezero.cuda import Array
from dezero.kernels.dispatch import tuned_kernel

Shape = tuple[int, ...]


def as_shape(shape: Any) -> Shape:
    """One integer or several, of Python or of NumPy, as a tuple of Python integers."""
    several = isinstance(shape, (tuple, Iterable)) and getattr(shape, "ndim", 1) > 0  # tuple: quick
    return tuple([n.__index__() for n in (shape if several else (shape,))])


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    """Whether an array of `shape` can be broadcast to `target`."""
    lead = len(target) - len(shape)
    return lead >= 0 and all(n in (1, m) for n, m in zip(shape, target[lead:], strict=True))


def total(x: Array, axis: Shape | None, keepdims: bool = False) -> Array:
    """`x.sum`, with float16 added up in float32."""
    if x.dtype.char == "e":
        return x.astype(np.float32).sum(axis=axis, keepdims=keepdims).astype(np.float16)
    return x.sum(axis=axis, keepdims=keepdims)


@tuned_kernel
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
