"""Functions known at sample points: grids, differences, integrals, interpolation, convolution."""

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from dezero.core.dispatch import implements
from dezero.core.errors import check_real
from dezero.core.operation import Bilinear
from dezero.core.variable import Variable, as_input, raw
from dezero.cuda import Array
from dezero.dtypes import conjugated, is_integer, widened
from dezero.functions.arguments import (
    as_float_input,
    as_inputs,
    cast,
    index_along,
    on_device_of,
    reduced_axes,
)
from dezero.functions.arrays.joining import concatenate, with_ndim
from dezero.functions.arrays.shape import moveaxis

__all__ = ["convolve", "diff", "interp"]


@implements(np.linspace)
def _linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    start, stop = map(as_float_input, as_inputs(start, stop))
    if operator.index(num) < 0:
        raise ValueError(f"linspace: the number of samples must be at least 0, not {num}")
    steps = num - bool(endpoint)
    step = widened(stop - start) / max(steps, 1)
    i = on_device_of(step, np.arange(num), step.dtype).reshape((num,) + (1,) * step.ndim)
    y = np.where(i == max(steps, 1), stop, i * step + start)  # rounded as in NumPy
    y = moveaxis(cast(y, np.result_type(start, stop)), 0, axis)
    y = cast(np.floor(y) if dtype is not None and is_integer(dtype) else y, dtype)
    return (y, step if steps > 0 else step * math.nan) if retstep else y


@implements(np.logspace)
def _logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    start, stop, base = np.broadcast_arrays(start, stop, base)
    return cast(moveaxis(base ** _linspace(start, stop, num, endpoint), 0, axis), dtype)


@implements(np.geomspace)
def _geomspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Any:
    start, stop = as_inputs(start, stop)
    return cast(
        moveaxis(start * np.exp(_linspace(0, np.log(stop / start), num, endpoint)), 0, axis), dtype
    )


@implements(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Variable:
    """The n-th differences `a[i + 1] - a[i]` along `axis`, after joining values to its ends."""
    if n < 0:
        raise ValueError(f"diff: the order must be at least 0, not {n}")
    if n and (prepend is not None or append is not None):
        edge = list(np.shape(a))
        edge[normalize_axis_index(axis, len(edge))] = 1
        parts = as_inputs(*(part for part in (prepend, a, append) if part is not None))
        a = concatenate([x if x.ndim else np.broadcast_to(x, edge) for x in parts], axis)
    a = as_input(a)
    for _ in range(n):
        a = index_along(a, axis, slice(1, None)) - index_along(a, axis, slice(-1))
    return a


@implements(np.ediff1d)
def _ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Variable:
    parts = (to_begin, diff(as_input(ary).reshape(-1)), to_end)
    return concatenate([part for part in parts if part is not None], None)


@implements(np.gradient)
def _gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    axes = reduced_axes(axis, np.ndim(f))
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and np.ndim(spacings[0]) == 0:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"gradient: got {len(spacings)} spacings for {len(axes)} axes")
    f, *spacings = map(as_float_input, as_inputs(f, *spacings))  # type: ignore[assignment]
    slopes = tuple(
        moveaxis(_slope(moveaxis(f, i, -1), cast(spacing, f.dtype), edge_order), -1, i)
        for i, spacing in zip(axes, spacings, strict=True)
    )
    return slopes[0] if len(slopes) == 1 else slopes


def _slope(f: Any, spacing: Any, edge_order: int) -> Variable:
    """The slope along the last axis of the parabola through each point and its neighbours."""
    n = f.shape[-1]
    if edge_order not in (1, 2) or n <= edge_order:
        raise ValueError(f"gradient: {n} points do not allow edge_order={edge_order} (1 or 2)")
    if spacing.shape not in ((), (n,)):
        raise ValueError(f"gradient: got coordinates {spacing.shape} for {n} points")
    h: Any = diff(spacing) if spacing.ndim else np.broadcast_to(spacing, (n - 1,))
    chords = diff(f) / h
    bend = diff(chords) / (h[:-1] + h[1:])
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        first, last = first - bend[..., :1] * h[0], last + bend[..., -1:] * h[-1]
    return concatenate([first, chords[..., :-1] + bend * h[:-1], last], -1)


@implements(np.trapezoid)
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Variable:
    if x is not None:
        y, x = as_inputs(y, x)
        if x.ndim == 1:
            y, axis = moveaxis(y, axis, -1), -1
        dx = diff(x, axis=axis)
    y = as_input(y)
    return (dx * (index_along(y, axis, slice(1, None)) + index_along(y, axis, slice(-1))) / 2).sum(
        axis
    )


@implements(np.unwrap)
def _unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: float = 2 * math.pi) -> Any:
    check_real("unwrap", p)
    jumps = raw(diff(as_float_input(p), axis=axis, prepend=index_along(p, axis, slice(1))))
    turns = np.sign(jumps) * np.ceil(abs(jumps) / period - 0.5)
    turns = turns if discont is None else np.where(abs(jumps) < discont, 0, turns)
    return p - period * np.cumsum(as_input(turns), axis)


@implements(np.interp)
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Variable:
    """At `x`, the broken line through the points (`xp`, `fp`), of which `xp` (N,) increases.

    It is differentiable in all arguments. At a knot, the slope is that of the piece to the right.
    """
    x, xp, fp = map(as_float_input, as_inputs(x, xp, fp))
    check_real("interp", x, xp)
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError(f"interp: xp {xp.shape} and fp {fp.shape} must be vectors of one length")
    if period is not None:
        period = abs(period)
        x, xp, left, right = x % period, xp % period, None, None
        order = np.argsort(raw(xp), axis=-1, kind="stable")
        xp, fp = xp[order], fp[order]
        xp = concatenate([xp[-1:] - period, xp, xp[:1] + period])
        fp = concatenate([fp[-1:], fp, fp[:1]])
    end = np.minimum(np.maximum(np.searchsorted(raw(xp), raw(x), side="right"), 1), len(xp) - 1)
    start = np.maximum(end - 1, 0)
    x0, f0, before, after = xp[start], fp[start], x < xp[0], x > xp[-1]
    width = xp[end] - x0
    idle = before | after | (width == 0)
    t = np.where(idle, 1, x - x0) / np.where(idle, 1, width)
    y = np.where(after, fp[-1] if right is None else right, f0 + t * (fp[end] - f0))
    return np.where(before, fp[0] if left is None else left, y)


class Convolve(Bilinear):
    """The convolution of two vectors, in mode "full" or "valid"."""

    def __init__(self, mode: Any) -> None:
        self.mode = mode

    def forward(self, a: Array, v: Array) -> Array:
        return np.convolve(a, v, self.mode)

    def gx0(self, gy: Array, y: Array, a: Array, v: Array) -> Array:
        return np.convolve(gy, v[::-1], "full" if len(gy) < len(a) > len(v) else "valid")

    def gx1(self, gy: Array, y: Array, a: Array, v: Array) -> Array:
        return self.gx0(gy, y, v, a)


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Variable:
    """The convolution of (N,) and (M,): all N + M - 1 values, or the "same" or "valid" part."""
    a, v = (with_ndim(x, 1) for x in as_inputs(a, v))
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"convolve: the mode must be 'full', 'same' or 'valid', not {mode!r}")
    if a.ndim > 1 or v.ndim > 1 or not (a.size and v.size):
        raise ValueError(f"convolve: needs vectors with elements, not {a.shape} and {v.shape}")
    if mode != "same":
        return Convolve(mode)(a, v)
    shorter, longer = sorted((len(a), len(v)))
    return Convolve("full")(a, v)[(shorter - 1) // 2 :][:longer]


@implements(np.correlate)
def _correlate(a: Any, v: Any, mode: str = "valid") -> Variable:
    a, v = as_inputs(a, v)
    v = conjugated(v)
    return convolve(a, v[::-1], mode) if len(a) >= len(v) else convolve(v, a[::-1], mode)[::-1]
