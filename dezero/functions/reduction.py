"""Reductions along axes."""

import builtins
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from dezero.core.dispatch import implements
from dezero.core.operation import LinearMap, Operation
from dezero.core.variable import Variable
from dezero.cuda import Array
from dezero.kernels.dtypes import as_float, widened
from dezero.kernels.reduction import Shape, total

__all__ = ["Max", "Min", "Sum", "average", "max", "mean", "min", "sum"]


def reduced_axes(axis: Any, ndim: int) -> Shape:
    """`axis` (None, an integer or several) as a tuple of non-negative axes."""
    if axis is None or (ndim == 0 and axis in (0, -1)):
        return tuple(range(ndim))
    return normalize_axis_tuple(axis, ndim)


def kept_shape(shape: Shape, axis: Any) -> Shape:
    """The shape that a reduction has with `keepdims=True`."""
    axes = reduced_axes(axis, len(shape))
    return tuple([1 if i in axes else n for i, n in enumerate(shape)])


class Reduction(Operation):
    """The base of operations that take `axis` and `keepdims`."""

    def __init__(self, axis: Any = None, keepdims: bool = False) -> None:
        self.axis, self.keepdims = axis, keepdims

    def axes(self, x: Array) -> Shape:
        """The axes of `x` that are reduced."""
        return reduced_axes(self.axis, x.ndim)

    def unreduce(self, y: Array, x: Array) -> Array:
        """A result or its gradient, with the reduced axes back in place at length 1."""
        return y.reshape(kept_shape(x.shape, self.axis))


class Sum(Reduction, LinearMap):
    """The sum along axes."""

    def forward(self, x: Array) -> Array:
        return total(x, self.axes(x), self.keepdims)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return np.broadcast_to(self.unreduce(gy, x), x.shape)


def sum(x: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    """The sum over `axis`; by default, over all elements."""
    return Sum(axis, keepdims)(x)


class Mean(Reduction, LinearMap):
    """The mean along axes."""

    def forward(self, x: Array) -> Array:
        return x.mean(axis=self.axes(x), keepdims=self.keepdims)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        count = builtins.max(math.prod([x.shape[i] for i in self.axes(x)]), 1)
        share = (widened(self.unreduce(gy, x)) / count).astype(gy.dtype, copy=False)
        return np.broadcast_to(share, x.shape)


def mean(x: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    """The mean over `axis`; by default, over all elements."""
    return Mean(axis, keepdims)(x)


average = mean


class Max(Reduction):
    """The maximum along axes. Tied elements share the gradient equally."""

    def forward(self, x: Array) -> Array:
        return x.max(axis=self.axes(x), keepdims=self.keepdims)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        picked, count = self._picked(y, x)
        share = widened(self.unreduce(gy, x))
        return np.where(picked, share / count.astype(share.dtype), 0)

    def jvp(self, tangents: Sequence[Array], y: Array, x: Array) -> Array:
        picked, count = self._picked(y, x)
        shared = as_float(np.where(picked, tangents[0], 0)).sum(self.axes(x), keepdims=True)
        return (shared / count).reshape(y.shape)

    def _picked(self, y: Array, x: Array) -> tuple[Array, Array]:
        picked = (x == self.unreduce(y, x)) | (x != x)
        return picked, picked.sum(axis=self.axes(x), keepdims=True)


def max(x: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    """The maximum over `axis`. Tied maxima share the gradient equally."""
    return Max(axis, keepdims)(x)


class Min(Max):
    """The minimum along axes. Tied elements share the gradient equally."""

    def forward(self, x: Array) -> Array:
        return x.min(axis=self.axes(x), keepdims=self.keepdims)


def min(x: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    """The minimum over `axis`. Tied minima share the gradient equally."""
    return Min(axis, keepdims)(x)


def _with_dtype(reduce: Callable[..., Variable]) -> Callable[..., Variable]:
    def call(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Variable:
        return reduce(a if dtype is None else a.astype(dtype, copy=False), axis, keepdims)

    return call


implements(np.sum)(_with_dtype(sum))
implements(np.mean)(_with_dtype(mean))
implements(np.max, np.amax)(lambda a, axis=None, *, keepdims=False: max(a, axis, keepdims))
implements(np.min, np.amin)(lambda a, axis=None, *, keepdims=False: min(a, axis, keepdims))
