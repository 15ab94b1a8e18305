"""Resizing the last axes of an array, one axis at a time.

Along an axis, each output is a weighted sum of a few inputs: its taps. The modes differ only in
their taps, and the gradient is the same kind of sum with the transposed taps.

`size` has the new length of each of those axes. `scales` has the factor by which positions are
stretched along each, or is None if that is the ratio of the lengths.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from dezero import cuda
from dezero.cuda import Array
from dezero.dtypes import narrowed, real_dtype, widened
from dezero.kernels.dispatch import primitive
from dezero.kernels.reduction import Shape

Scales = tuple[float, ...] | None

CUBIC_SLOPE = -0.75  # of the cubic weights at distance 1, as in PyTorch and OpenCV


class Taps(NamedTuple):
    """For each output, positions in the input and their weights. Rows end in weights of 0."""

    positions: Array
    weights: Array


def _cubic(distance: Array) -> Array:
    d, a = abs(distance), CUBIC_SLOPE
    return np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))


def _all_taps(old: int, new: int, mode: str, scale: float | None, align_corners: bool) -> Taps:
    """Positions may lie outside the input."""
    i, step = np.arange(new)[:, None], old / new if scale is None else 1 / scale
    if mode == "area":
        start, stop = i * old // new, -(-(i + 1) * old // new)
        positions = start + np.arange((stop - start).max())
        return Taps(positions, (positions < stop) / (stop - start))
    if mode == "nearest":  # in float32, to pick the pixels that PyTorch picks
        return Taps((i.astype(np.float32) * np.float32(step)).astype(np.int64), np.ones((new, 1)))
    centers = i * (old - 1) / max(new - 1, 1) if align_corners else (i + 0.5) * step - 0.5
    reach = 1 if mode == "linear" else 2
    positions = np.floor(centers).astype(np.int64) + np.arange(1 - reach, 1 + reach)
    distances = positions - centers
    return Taps(positions, 1 - abs(distances) if mode == "linear" else _cubic(distances))


@functools.lru_cache(64)
def taps(old: int, new: int, transposed: bool, *settings: Any) -> Taps:
    """The taps from a length `old` to a length `new`, or the transposed ones back again."""
    positions, weights = _all_taps(old, new, *settings)
    rows, slots = np.nonzero(weights)
    columns, weights = positions[rows, slots].clip(0, old - 1), weights[rows, slots]
    if transposed:
        order = columns.argsort(kind="stable")
        rows, columns, weights = columns[order], rows[order], weights[order]
    slots = np.arange(len(rows)) - np.searchsorted(rows, rows)
    shape = old if transposed else new, slots.max() + 1
    table = Taps(np.zeros(shape, np.int64), np.zeros(shape))
    table.positions[rows, slots], table.weights[rows, slots] = columns, weights
    return table


def passes(
    old: Shape, new: Shape, transposed: bool, mode: str, scales: Scales, align_corners: bool
) -> list[tuple[int, Taps]]:
    """A negative axis and its taps for each pass. Shrinking comes first, to save work."""
    axes = sorted(range(-len(new), 0), key=lambda axis: new[axis] / old[axis])
    return [
        (axis, taps(old[axis], new[axis], transposed, mode, scales and scales[axis], align_corners))
        for axis in (axes[::-1] if transposed else axes)
    ]


def _weighted_sums(x: Array, plan: list[tuple[int, Taps]]) -> Array:
    xp, y = cuda.get_array_module(x), widened(x)
    for axis, (positions, weights) in plan:
        spread = xp.asarray(weights.reshape(weights.shape + (1,) * (-1 - axis)))
        picked = np.where(spread == 0, 0, np.take(y, xp.asarray(positions), axis=axis))
        y = (picked * spread.astype(real_dtype(y.dtype))).sum(axis=axis)
    return narrowed(y, x)


def _work(x: Array, size: Shape, *_: Any) -> int:
    return 4 * max(int(x.size), math.prod((*x.shape[: -len(size)], *size)))


@primitive(_work)
def resize(x: Array, size: Shape, mode: str, scales: Scales, align_corners: bool) -> Array:
    """`mode` is "nearest", which keeps any dtype, or "linear", "cubic" or "area", for floats."""
    plan = passes(x.shape, size, False, mode, scales, align_corners)
    if mode != "nearest":
        return _weighted_sums(x, plan)
    for axis, (positions, _) in plan:
        x = np.take(x, cuda.get_array_module(x).asarray(positions[:, 0]), axis=axis)
    return x


@primitive(_work)
def resize_backward(
    gy: Array, size: Shape, mode: str, scales: Scales, align_corners: bool
) -> Array:
    """The transpose of `resize`, which gives the gradient of its input of that `size`."""
    new = gy.shape[-len(size) :]
    return _weighted_sums(gy, passes(size, new, True, mode, scales, align_corners))
