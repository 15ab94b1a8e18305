"""Sorting, and the statistics of order. Equal elements keep their order, and their gradients."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dezero.core.dispatch import implements
from dezero.core.operators import ArrayLike
from dezero.core.variable import Variable, raw
from dezero.functions.arguments import (
    as_float_input,
    as_inputs,
    flatten_if_no_axis,
    keepdims_shape,
    merge_into_last_axis,
    on_device_of,
)
from dezero.functions.arrays.indexing import take_along_axis
from dezero.functions.arrays.joining import with_ndim
from dezero.functions.arrays.shape import on_last_axis
from dezero.kernels.checks import check_range

__all__ = ["median", "sort"]


def _sorted(x: Any) -> Variable:
    return take_along_axis(x, np.argsort(raw(x), axis=-1, kind="stable"), -1)


@implements(np.sort)
def sort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Variable:
    """`a` in ascending order along `axis`. The sort is stable, which satisfies every `kind`."""
    return on_last_axis(_sorted, a, axis)


implements(np.sort_complex)(lambda a: sort(a).astype(np.sort_complex(np.zeros(0, a.dtype)).dtype))


@implements(np.partition)
def _partition(a: Any, kth: Any, axis: int | None = -1) -> Variable:
    a, axis = flatten_if_no_axis(a, axis)
    n = a.shape[axis]
    check_range(np.asarray(kth), -n, n - 1, "partition: kth")
    return sort(a, axis)  # which is partitioned at every kth


def _nan_if_any(y: Any, ordered: Any) -> Any:
    last = ordered[..., -1:]  # NaN is sorted to the end
    return np.where(last != last, last, y)


@implements(np.median)
def median(
    a: Any, axis: Any = None, *, overwrite_input: bool = False, keepdims: bool = False
) -> Variable:
    """The median over `axis`; by default, of all elements. The input is never overwritten."""
    a = as_float_input(a)
    ordered = _sorted(merge_into_last_axis(a, axis))
    n = ordered.shape[-1]
    y = ordered[..., (n - 1) // 2 : n // 2 + 1].mean(-1, keepdims=True)
    y = _nan_if_any(y, ordered) if n else y
    return y.reshape(keepdims_shape(a.shape, axis) if keepdims else y.shape[:-1])


def _ranks(ordered: Any, q: Any, method: str, skip_nan: bool) -> Any:
    """Where the quantiles `q` (Q,) lie in each lane, as fractional indices that fit (..., Q)."""
    n = ordered.shape[-1]
    if method != "linear":
        if skip_nan or isinstance(q, ArrayLike):
            raise ValueError(f"quantile: method={method!r} needs constant q, and cannot skip NaN")
        return on_device_of(ordered, np.quantile(np.arange(float(n)), q, method=method))  # type: ignore[call-overload]
    if skip_nan:
        n = np.maximum((ordered == ordered).sum(axis=-1, keepdims=True), 1)
    q = as_inputs(ordered, q)[1]
    check_range(raw(q), 0, 1, "quantile: q, as a fraction,")
    return q.astype(np.float64, copy=False) * (n - 1)


def _quantiles(whole: int, skip_nan: bool) -> Callable[..., Any]:
    def call(
        a: Any,
        q: Any,
        axis: Any = None,
        *,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
    ) -> Any:
        a, q = as_float_input(a), q if hasattr(q, "reshape") else on_device_of(a, q)
        ordered: Any = _sorted(merge_into_last_axis(a, axis))
        if skip_nan and not ordered.shape[-1]:  # no element is like no number
            ordered = np.mean(ordered, -1, keepdims=True)
        rank = with_ndim(_ranks(ordered, q.reshape(-1) / whole, method, skip_nan), ordered.ndim)
        # The pair starts below the rank, so that q = 1 has a slope and no NaN beyond is touched.
        above = np.ceil(rank).astype(np.intp)
        low, high = (take_along_axis(ordered, i, -1) for i in (np.maximum(above - 1, 0), above))
        short = (above - rank).astype(a.dtype)
        y = high - short * np.where((short == 0) & (np.isinf(low) | np.isinf(high)), 0, high - low)
        y = y if skip_nan else _nan_if_any(y, ordered)
        shape = keepdims_shape(a.shape, axis) if keepdims else y.shape[:-1]
        return np.moveaxis(y, -1, 0).reshape(q.shape + shape)

    return call


implements(np.quantile)(_quantiles(1, skip_nan=False))
implements(np.percentile)(_quantiles(100, skip_nan=False))
implements(np.nanquantile)(_quantiles(1, skip_nan=True))
implements(np.nanpercentile)(_quantiles(100, skip_nan=True))


@implements(np.nanmedian)
def _nanmedian(
    a: Any, axis: Any = None, *, overwrite_input: bool = False, keepdims: bool = False
) -> Any:
    return np.nanquantile(a, 0.5, axis, keepdims=keepdims)
