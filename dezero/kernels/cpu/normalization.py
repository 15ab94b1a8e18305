"""The normalisations. Those with a scale for each channel take two passes over (N, C, P) data.

One pass sums over the positions P, and one applies an affine map. Both work whether the positions
or the channels are adjacent in memory, and results keep that layout. NumPy does the arithmetic
between them, on (N, C) numbers in float64.
"""

import math
from typing import Any

import numpy as np

from dezero.cuda import Array
from dezero.kernels import normalization as kernels
from dezero.kernels.cpu import layer_norm
from dezero.kernels.cpu.jit import is_float
from dezero.kernels.cpu.threads import parallel, share
from dezero.kernels.dispatch import tunes
from dezero.kernels.reduction import Shape, sum_to

_LAYER, _BATCH, _GROUP = (2, (1,)), (3, (0, 2)), (4, (2, 3))  # a view's axes, and those reduced


@parallel
def _sums(
    part: int, parts: int, out: Array, g: Array, x: Array, g0: Array, x0: Array, last: bool
) -> None:
    """Add the sums of g - g0 and of (g - g0) * (x - x0) to out (2, N, C)."""
    start, stop = share(len(x), part, parts)
    for n in range(np.uintp(start), np.uintp(stop)):
        for i in range(x.shape[1]):
            if last:
                for c in range(x.shape[2]):
                    term = g[n, i, c] - g0[n, c]
                    out[0, n, c] += term
                    out[1, n, c] += term * (x[n, i, c] - x0[n, c])
            else:
                total = products = 0.0
                for p in range(x.shape[2]):
                    term = g[n, i, p] - g0[n, i]
                    total += term
                    products += term * (x[n, i, p] - x0[n, i])
                out[0, n, i], out[1, n, i] = total, products


@parallel
def _affine(part: int, parts: int, y: Array, x: Array, g: Array, k: Array, last: bool) -> None:
    """y = (x - k0) * k1 + k2, plus g * k3 unless `g` is empty, for k (4, N, C)."""
    start, stop = share(len(x) * x.shape[1], part, parts)
    for row in range(np.uintp(start), np.uintp(stop)):
        n, i = divmod(row, np.uintp(x.shape[1]))
        if last:
            for c in range(x.shape[2]):
                y[n, i, c] = (x[n, i, c] - k[0, n, c]) * k[1, n, c] + k[2, n, c]
            for c in range(g.shape[2]):
                y[n, i, c] += g[n, i, c] * k[3, n, c]
        else:
            center, slope, offset, weight = k[0, n, i], k[1, n, i], k[2, n, i], k[3, n, i]
            for p in range(x.shape[2]):
                y[n, i, p] = (x[n, i, p] - center) * slope + offset
            for p in range(g.shape[2]):
                y[n, i, p] += g[n, i, p] * weight


class _Planes:
    """An array (N, channel axes..., P), with the two passes over it."""

    def __init__(self, x: Array) -> None:
        self.flipped = x.shape[2:] == (1,)  # A batch of vectors is one sample with N positions.
        view = x.T if self.flipped else x
        self.shape, self.cells = x.shape, (*view.shape[:-1], 1)
        self.last = view.strides[-2] < view.strides[-1]  # Are the channels adjacent?
        self.x = self._dense(x)

    def _dense(self, x: Array) -> Array:
        x = x.T if self.flipped else x.reshape(len(x), -1, x.shape[-1])
        return np.ascontiguousarray(x.swapaxes(1, 2) if self.last else x)

    def _table(self, dtype: Any, *values: Any) -> Array:
        table = np.empty((len(values), *self.cells), dtype)
        for row, value in zip(table, values, strict=True):
            row[...] = value
        return table.reshape(len(values), len(self.x), -1)

    def sums(self, center: Array, g: Array | None = None) -> Array:
        """The sums over P of g and of g * (x - center). By default, g is x - center."""
        g, g0 = (self.x, center) if g is None else (self._dense(g), 0)
        out, centers = self._table(np.float64, 0, 0), self._table(np.float64, g0, center)
        _sums(2 * g.size, out, g, self.x, *centers, self.last)
        return out.reshape(2, *self.cells)

    def affine(self, center: Any, slope: Any, offset: Any, g: Any = None, weight: Any = 0) -> Array:
        """(x - center) * slope + offset + g * weight."""
        y, k = np.empty_like(self.x), self._table(self.x.dtype, center, slope, offset, weight)
        g = np.empty((0, 0, 0), y.dtype) if g is None else self._dense(g)
        _affine(y.size, y, self.x, g, k, self.last)
        y = y.swapaxes(1, 2) if self.last else y
        return y.T if self.flipped else y.reshape(self.shape)


def _alike(x: Array, *others: Array) -> bool:
    return is_float(x) and all(other.dtype == x.dtype for other in others)


def _has_planes(x: Array, *per_channel: Array) -> bool:
    """Whether `x` has enough positions to pay for the tables, and the others are per channel."""
    positions = len(x) if x.shape[2:] == (1,) else x.shape[-1]
    cells = (*x.shape[1:-1], 1)
    return (
        x.ndim > 2 and positions >= 8 and all(a.shape in (cells, (1, *cells)) for a in per_channel)
    )


def _average(sums: Array, x: Array, axes: Shape) -> Array:
    return sums.sum(axis=axes, keepdims=True) / math.prod([x.shape[i] for i in axes])


@tunes(kernels.rescale, "cpu")
def rescale(x: Array, gamma: Array, beta: Array, mean: Array, var: Array, eps: float) -> Any:
    if not (_alike(x, gamma, beta) and _has_planes(x, gamma, beta, mean, var)):
        return NotImplemented
    return _Planes(x).affine(mean, gamma / np.sqrt(var + eps), beta)


@tunes(kernels.normalize, "cpu")
def normalize(x: Array, gamma: Array, beta: Array, axes: Shape, eps: float, centered: bool) -> Any:
    if not _alike(x, gamma, beta):
        return NotImplemented
    if (x.ndim, axes) == _LAYER and gamma.shape == beta.shape == x.shape[1:]:
        return layer_norm.normalize(x, gamma, beta, eps, centered)
    if not (centered and (x.ndim, axes) in (_BATCH, _GROUP) and _has_planes(x, gamma, beta)):
        return NotImplemented
    # Moments about one of the values take a single pass, and do not cancel as those about 0 do.
    planes, origin = _Planes(x), x[tuple(slice(1 if i in axes else None) for i in range(x.ndim))]
    first, second = (_average(sums, x, axes) for sums in planes.sums(origin))
    mean, var = (origin + first).astype(x.dtype), abs(second - first * first).astype(x.dtype)
    return planes.affine(mean, gamma / np.sqrt(var + eps), beta), mean, var


@tunes(kernels.normalize_backward, "cpu")
def normalize_backward(
    gy: Array, x: Array, gamma: Array, mean: Array, var: Array, axes: Shape, eps: float,
    centered: bool,
) -> Any:  # fmt: skip
    if not _alike(gy, x, gamma, mean, var):
        return NotImplemented
    if (x.ndim, axes) == _LAYER and gamma.shape == x.shape[1:]:
        return layer_norm.normalize_backward(gy, x, gamma, mean, var, eps, centered)
    if not (centered and (x.ndim, axes) in (_BATCH, _GROUP) and _has_planes(x, gamma)):
        return NotImplemented
    planes, inverse = _Planes(x), 1 / np.sqrt(var.astype(np.float64) + eps)
    (totals, products), weight = planes.sums(mean, gy), gamma * inverse
    slope, offset = _average(products * weight, x, axes), _average(totals * weight, x, axes)
    gx = planes.affine(mean, -slope * inverse**2, -offset, gy, weight)
    return gx, *(sum_to(g, gamma.shape).astype(x.dtype) for g in (products * inverse, totals))
