"""Pooling of images (N, C, H, W) to (N, C, OH, OW), one tap at a time, and its transposes.

`winners` holds each window's largest tap, numbered in row order. Given those, max pooling is the
linear map `pick`, whose transpose is `unpick`.
"""

import math
from typing import Any

import numpy as np

from dezero import cuda
from dezero.cuda import Array
from dezero.dtypes import accumulator, float_dtype, is_bool, is_float
from dezero.kernels.dispatch import primitive
from dezero.kernels.windows import Pair, count_windows, taps


def lowest(dtype: np.dtype[Any]) -> Any:
    """The value of `dtype` that no other is below."""
    return -math.inf if is_float(dtype) else False if is_bool(dtype) else np.iinfo(dtype).min


def _zeros(like: Array, size: Pair, dtype: Any) -> Array:
    """Images of another size, in the memory order of `like`."""
    return np.zeros_like(like, dtype, shape=(*like.shape[:2], *size))


def _pool_work(x: Array, *_: Any) -> int:
    return int(x.size)


def _unpool_work(y: Array, size: Pair, *_: Any) -> int:
    return math.prod((*y.shape[:2], *size))


@primitive(_pool_work)
def max_pool(x: Array, kernel: Pair, stride: Pair, pad: Pair) -> tuple[Array, Array]:
    """The maxima and the winners. The first of equals wins, NaN wins, and padding never does."""
    counts = count_windows(x.shape[2:], kernel, stride, pad)
    regions = [regions for _, *regions in taps(x.shape[2:], kernel, stride, pad)]
    y = _zeros(x, counts, x.dtype)
    y.fill(lowest(x.dtype))
    for windows, pixels in regions:
        cuda.get_array_module(x).maximum(y[windows], x[pixels], out=y[windows])
    winners = np.zeros_like(y, np.min_scalar_type(len(regions) - 1))
    searching = np.ones_like(y, bool)
    for windows, pixels in regions[:-1]:  # count the taps that pass before the maximum is met
        values = x[pixels]
        searching[windows] &= (values != y[windows]) & (values == values)
        winners += searching
    return y, winners


@primitive()
def pick(x: Array, winners: Array, kernel: Pair, stride: Pair, pad: Pair) -> Array:
    """The winning tap of each window of `x`."""
    y = np.zeros_like(winners, x.dtype)
    for tap, (_, windows, pixels) in enumerate(taps(x.shape[2:], kernel, stride, pad)):
        y[windows] = np.where(winners[windows] == tap, x[pixels], y[windows])
    return y


@primitive(lambda y, winners, size, *_: _unpool_work(y, size))
def unpick(y: Array, winners: Array, size: Pair, kernel: Pair, stride: Pair, pad: Pair) -> Array:
    """Images of `size` that are zero, but for each value of `y` added at its window's winner."""
    x = _zeros(winners, size, y.dtype)
    for tap, (_, windows, pixels) in enumerate(taps(size, kernel, stride, pad)):
        x[pixels] += np.where(winners[windows] == tap, y[windows], 0)
    return x


@primitive(_pool_work)
def average_pool(x: Array, kernel: Pair, stride: Pair, pad: Pair) -> Array:
    """The mean of each window. Padding counts as zeros."""
    y = _zeros(
        x, count_windows(x.shape[2:], kernel, stride, pad), accumulator(float_dtype(x.dtype))
    )
    for _, windows, pixels in taps(x.shape[2:], kernel, stride, pad):
        y[windows] += x[pixels]
    y /= math.prod(kernel)
    return y.astype(float_dtype(x.dtype), copy=False)


@primitive(_unpool_work)
def average_unpool(y: Array, size: Pair, kernel: Pair, stride: Pair, pad: Pair) -> Array:
    """Images of `size`, with each value of `y` shared out over its window."""
    x = _zeros(y, size, accumulator(float_dtype(y.dtype)))
    shares = y.astype(x.dtype, copy=False) / math.prod(kernel)
    for _, windows, pixels in taps(size, kernel, stride, pad):
        x[pixels] += shares[windows]
    return x.astype(float_dtype(y.dtype), copy=False)
