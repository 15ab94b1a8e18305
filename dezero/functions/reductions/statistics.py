"""Variances, weighted averages, covariances, and the reductions that skip NaN."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dezero.core.dispatch import implements
from dezero.core.operation import Elementwise
from dezero.core.variable import Variable, raw
from dezero.cuda import Array
from dezero.dtypes import conjugated, finfo, is_differentiable, narrowed, real_dtype, widened
from dezero.functions.arguments import as_float_input, as_inputs, cast, reduced_axes
from dezero.functions.arrays.joining import concatenate, with_ndim
from dezero.functions.elementwise.complex_parts import squared_magnitude
from dezero.functions.elementwise.ufuncs import divide_or_zero
from dezero.functions.reductions.basic import count_reduced, fill_masked, mask_of
from dezero.kernels.checks import check_range

__all__ = ["std", "var"]


class Length(Elementwise):
    """The square root of a sum of squares. At 0 its derivatives are 0, like those of `abs`."""

    def forward(self, x: Array) -> Array:
        return np.sqrt(x)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return divide_or_zero(gy, 2 * y)


def _variance_function(name: str, doc: str, root: bool) -> Callable[..., Variable]:
    def call(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
        where: Any = True,
        mean: Any = None,
        correction: float | None = None,
    ) -> Variable:
        if ddof and correction is not None:
            raise ValueError(f"{name}: give ddof or correction, not both")
        a = cast(as_float_input(a), dtype)
        x = widened(a)
        deviation = x - (np.mean(x, axis, keepdims=True, where=where) if mean is None else mean)
        if root and mean is None:  # so that a constant has exactly 0, not the mean's rounding error
            deviation = deviation - np.mean(deviation, axis, keepdims=True, where=where)
        n = count_reduced(x, axis, keepdims, where) - (correction or ddof)
        squares = squared_magnitude(fill_masked(deviation, where, 0)).sum(axis, keepdims=keepdims)
        y = squares / abs(n * (n > 0))  # a negative n counts as 0
        return cast(Length()(y) if root else y, real_dtype(a.dtype) if dtype is None else dtype)

    call.__name__, call.__qualname__, call.__doc__ = name, name, doc
    return call


var = _variance_function(
    "var", "The variance over `axis`, with the arguments of `np.var`.", root=False
)
std = _variance_function(
    "std", "The standard deviation, as `np.std`. A constant has gradient 0.", root=True
)
implements(np.var)(var)
implements(np.std)(std)


@implements(np.average)
def _average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    if weights is None:
        y = a.mean(axis, keepdims=keepdims)
        return (y, np.zeros_like(y) + count_reduced(a, axis, keepdims, True)) if returned else y
    a, w = as_inputs(a, weights)
    if w.shape != a.shape:
        axes = reduced_axes(axis, a.ndim)
        if axis is None or w.shape != tuple(a.shape[i] for i in axes):
            raise ValueError(f"average: weights {w.shape} do not fit {a.shape} with axis={axis}")
        w = np.moveaxis(with_ndim(w, a.ndim), range(-len(axes), 0), axes)
    total = as_float_input(w.sum(axis, keepdims=keepdims))
    check_range(abs(raw(total)), finfo(total.dtype).tiny, np.inf, "average: sums of weights")
    y = (a * w).sum(axis, keepdims=keepdims) / total
    return (y, np.broadcast_to(cast(total, y.dtype), y.shape)) if returned else y


@implements(np.cov)
def _cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    parts = as_inputs(m) if y is None else as_inputs(m, y)
    if any(part.ndim > 2 for part in parts):
        raise ValueError(f"cov: needs vectors or matrices, not {[part.shape for part in parts]}")
    rows = [part.T if part.ndim == 2 and not rowvar else with_ndim(part, 2) for part in parts]
    samples = cast(as_float_input(concatenate(rows)), dtype)
    x = widened(samples)
    f, a = (_sample_weights(x, weights) for weights in (fweights, aweights))
    w = f * a
    x = x - (x * w).sum(1, keepdims=True) / w.sum()
    n = w.sum() - (int(not bias) if ddof is None else ddof) * (w * a).sum() / w.sum()
    return narrowed(np.squeeze(x @ conjugated(x * w).T / np.maximum(n, 0)), samples)


def _sample_weights(x: Any, weights: Any) -> Any:
    if weights is None:
        return np.ones_like(x, real_dtype(x.dtype), shape=x.shape[1:])
    weights = cast(as_inputs(x, weights)[1], real_dtype(x.dtype))
    if weights.shape != x.shape[1:]:
        raise ValueError(f"cov: got weights {weights.shape} for {x.shape[1]} observations")
    check_range(raw(weights), 0, np.inf, "cov: the weights")
    return weights


@implements(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    c = _cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    scale = np.sqrt(np.diagonal(c).real)
    r = c / scale[:, None] / scale
    real = raw(r).real
    excess = real - np.minimum(np.maximum(real, -1), 1)  # rounding, so it has no derivative
    return r - excess


def _filling_nan(function: Callable[..., Any], fill: int) -> Callable[..., Any]:
    return lambda a, *args, **options: function(np.where(a != a, fill, a), *args, **options)


def _masking_nan(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(a: Any, *args: Any, where: Any = True, **options: Any) -> Any:
        return function(
            np.where(a != a, 0, a), *args, where=(a == a) & mask_of(a, where), **options
        )

    return call


def _extreme_of_numbers(function: Callable[..., Any], worst: float) -> Callable[..., Any]:
    def call(a: Any, axis: Any = None, *, keepdims: bool = False, **options: Any) -> Any:
        if not is_differentiable(a.dtype):
            return function(a, axis, keepdims=keepdims, **options)
        y = function(np.where(a != a, worst, a), axis, keepdims=keepdims, **options)
        no_number = (a != a).all(axis=reduced_axes(axis, a.ndim), keepdims=keepdims)
        return y if "initial" in options else np.where(no_number, np.nan, y)

    return call


implements(np.nansum)(_filling_nan(np.sum, 0))
implements(np.nanprod)(_filling_nan(np.prod, 1))
implements(np.nancumsum)(_filling_nan(np.cumsum, 0))
implements(np.nancumprod)(_filling_nan(np.cumprod, 1))
implements(np.nanmean)(_masking_nan(np.mean))
implements(np.nanvar)(_masking_nan(np.var))
implements(np.nanstd)(_masking_nan(np.std))
implements(np.nanmax)(_extreme_of_numbers(np.max, -np.inf))
implements(np.nanmin)(_extreme_of_numbers(np.min, np.inf))
