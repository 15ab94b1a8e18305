"""Sum, mean, maximum and minimum along axes, and the base class of the reductions."""

import builtins
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dezero.core.dispatch import implements
from dezero.core.operation import LinearMap, Operation
from dezero.core.variable import Variable, raw
from dezero.cuda import Array
from dezero.dtypes import accumulator, as_float, is_differentiable, real_dtype, via_float32, widened
from dezero.functions.arguments import (
    as_inputs,
    cast,
    keepdims_shape,
    merge_into_last_axis,
    reduced_axes,
)
from dezero.kernels.reduction import Shape, total

__all__ = ["Max", "Min", "Sum", "average", "max", "mean", "min", "sum"]


class Reduction(Operation):
    """The base of operations that take `axis` and `keepdims`."""

    def __init__(self, axis: Any = None, keepdims: bool = False) -> None:
        self.axis, self.keepdims = axis, keepdims

    def axes(self, x: Array) -> Shape:
        """The axes of `x` that are reduced."""
        return reduced_axes(self.axis, x.ndim)

    def unreduce(self, y: Array, x: Array) -> Array:
        """A result or its gradient, with the reduced axes back in place at length 1."""
        return y.reshape(keepdims_shape(x.shape, self.axis))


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
        return via_float32(lambda x: x.mean(axis=self.axes(x), keepdims=self.keepdims), x)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        size = builtins.max(math.prod([x.shape[i] for i in self.axes(x)]), 1)
        share = (widened(self.unreduce(gy, x)) / size).astype(gy.dtype, copy=False)
        return np.broadcast_to(share, x.shape)


def mean(x: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    """The mean over `axis`; by default, over all elements."""
    return Mean(axis, keepdims)(x)


average = mean


class Max(Reduction):
    """The maximum along axes. Tied elements share the gradient equally."""

    takes_complex = True

    def forward(self, x: Array) -> Array:
        return x.max(axis=self.axes(x), keepdims=self.keepdims)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        picked, ties = self._picked(y, x)
        share = widened(self.unreduce(gy, x))
        return np.where(picked, share / ties.astype(share.dtype), 0)

    def jvp(self, tangents: Sequence[Array], y: Array, x: Array) -> Array:
        picked, ties = self._picked(y, x)
        shared = as_float(np.where(picked, tangents[0], 0)).sum(self.axes(x), keepdims=True)
        return (shared / ties).reshape(y.shape)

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


def fill_masked(a: Any, where: Any, fill: Any) -> Any:
    """`a` with `fill` in the places that a reduction's `where=` argument leaves out."""
    return a if where is True else np.where(mask_of(a, where), a, fill)


def mask_of(a: Any, where: Any) -> Array:
    """A reduction's `where=` argument as a boolean array in the shape of `a`."""
    return np.broadcast_to(raw(as_inputs(a, where)[1]).astype(bool), a.shape)


def count_reduced(a: Any, axis: Any, keepdims: bool, where: Any) -> Any:
    """How many elements go into each result of a reduction of the floating `a`."""
    axes = reduced_axes(axis, a.ndim)
    if where is True:
        return math.prod([a.shape[i] for i in axes])
    count = mask_of(a, where).sum(axis=axes, keepdims=keepdims)
    return count.astype(real_dtype(accumulator(a.dtype)))


@implements(np.sum)
def _sum(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Variable:
    y = Sum(axis, keepdims)(fill_masked(cast(a, dtype), where, 0))
    return cast(y if initial is None else y + initial, dtype)


@implements(np.mean)
def _mean(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Variable:
    a = cast(a, dtype)
    if where is True:
        return cast(Mean(axis, keepdims)(a), dtype)
    wide = widened(a)
    count = count_reduced(wide, axis, keepdims, where)
    y = _sum(wide, axis, keepdims=keepdims, where=where) / count
    return cast(y, a.dtype if is_differentiable(a.dtype) else dtype)


def _with_numpy_options(reduce: Callable[..., Variable]) -> Callable[..., Variable]:
    def call(
        a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Variable:
        if initial is None:
            if where is not True:
                raise ValueError(f"{reduce.__name__}: where= needs initial= as well")
            return reduce(a, axis, keepdims)
        a, initial = as_inputs(a, initial)
        lanes = merge_into_last_axis(fill_masked(a, where, initial), axis)
        first = np.broadcast_to(cast(initial, a.dtype), (*lanes.shape[:-1], 1))
        y = reduce(np.concatenate([first, lanes], -1), -1)
        return y.reshape(keepdims_shape(a.shape, axis)) if keepdims else y

    return call


implements(np.max, np.amax)(_with_numpy_options(max))
implements(np.min, np.amin)(_with_numpy_options(min))


@implements(np.ptp)
def _ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Variable:
    return max(a, axis, keepdims) - min(a, axis, keepdims)
