"""Convolution and its transposes on channels-last images, each as an indexed matrix product."""

import itertools
import math
from typing import Any

import numpy as np

from dezero.cuda import Array
from dezero.kernels import convolution
from dezero.kernels.cpu.images import channels_last, empty_images, is_channels_last, padded
from dezero.kernels.cpu.indexed import Matrices, multiply, product
from dezero.kernels.cpu.jit import is_float
from dezero.kernels.dispatch import tunes
from dezero.kernels.windows import Pair, count_windows

_LINE = 16  # channels that share a cache line
_CACHED = 1 << 15  # elements that can be transposed within the cache
_FEW_CHANNELS = 4  # fewer leave most of a vector idle, and the reference is faster


def _suits(x: Array, *others: Array | None) -> bool:
    """Whether the arrays have elements, all of one floating type."""
    return is_float(x) and all(a is None or (a.dtype == x.dtype and a.size) for a in (x, *others))


def _offsets(x: Array, axis: int, count: int, rows: Array, columns: Array) -> Array:
    """Offsets (count, rows · columns) in `x`: those pixels of its first samples or channels."""
    step, down, across = (x.strides[i] // x.itemsize for i in (axis, 2, 3))
    return (np.arange(count) * step)[:, None] + (rows[:, None] * down + columns * across).ravel()


def _pixels(x: Array, counts: Any, stride: Pair = (1, 1)) -> Array:
    """The offsets of the first element of each window, in order."""
    rows, columns = (np.arange(0, n * s, s) for n, s in zip(counts, stride, strict=True))
    return _offsets(x, 0, len(x), rows, columns).ravel()


def _taps(x: Array, channels: int, rows: Array, columns: Array) -> Array:
    """The offsets of a window's elements, ordered to finish a cache line before the next."""
    run = math.gcd(channels, _LINE) if channels % 8 == 0 else channels
    offsets = _offsets(x, 1, channels, rows, columns)
    return offsets.reshape(channels // run, run, -1).transpose(0, 2, 1).ravel()


def _windows(x: Array, groups: int, counts: Any, stride: Pair, *spots: Array) -> Matrices:
    """One row per window of `x`, and one column per channel of a group at each of its `spots`."""
    channels = x.shape[1] // groups
    group = channels * x.strides[1] // x.itemsize
    return Matrices(x, group, _pixels(x, counts, stride), _taps(x, channels, *spots))


def _patches(
    x: Array, kernel: Any, stride: Pair, pad: Pair, dilation: Pair, groups: int
) -> tuple[Matrices, Pair]:
    """The patch matrix of each group, with one row per window, and the numbers of windows."""
    counts = count_windows(x.shape[2:], kernel, stride, pad, dilation)
    spots = [np.arange(0, k * d, d) for k, d in zip(kernel, dilation, strict=True)]
    return _windows(padded(x, pad, pad), groups, counts, stride, *spots), counts


def _bias(b: Array | None, y: Array) -> Array:
    return np.zeros(y.shape[1], y.dtype) if b is None else np.array(b)


@tunes(convolution.conv2d, "cpu")
def conv2d(x: Array, W: Array, b: Array | None, *settings: Any) -> Any:
    if not _suits(x, W, b):
        return NotImplemented
    W, groups = np.require(W, requirements=["C", "A"]), settings[-1]
    patches, counts = _patches(x, W.shape[2:], *settings)
    y, n = empty_images((len(x), len(W)), counts, x.dtype), len(W) // groups
    taps = _taps(W, W.shape[1], *map(np.arange, W.shape[2:]))
    filters = Matrices(W, n * W[0].size, taps, W[0].size)
    multiply(patches, filters, Matrices(y, n, _pixels(y, counts)), groups, n, _bias(b, y))
    return y


def _phases(size: int, k: int, s: int, p: int, d: int) -> list[tuple[slice, Array, Array]]:
    """Along one axis, the pixels with each remainder modulo `s`, and the taps that reach them.

    Pixel `t` of a phase gets those taps from the windows `t + shifts`.
    """
    phases, taps = [], np.arange(k)
    for first in range(min(s, size)):
        shifts, rest = np.divmod(first + p - taps * d, s)
        phases.append((slice(first, None, s), taps[rest == 0], shifts[rest == 0]))
    return phases


@tunes(convolution.deconv2d, "cpu")
def deconv2d(
    x: Array, W: Array, b: Array | None, size: Pair, stride: Pair, pad: Pair, dilation: Pair,
    groups: int,
) -> Any:  # fmt: skip
    """One convolution at stride 1 for each phase of the result, so that no sums overlap."""
    if not _suits(x, W, b) or not np.isfinite(W).all():  # the zeros around x would become NaN
        return NotImplemented
    W, channels, n = np.require(W, requirements=["C", "A"]), len(W) // groups, W.shape[1]
    if groups == 1 and n < _FEW_CHANNELS:
        return NotImplemented
    axes = list(zip(size, W.shape[2:], stride, pad, dilation, x.shape[2:], strict=True))
    before = [max(0, ((k - 1) * d - p) // s) for _, k, s, p, d, _ in axes]
    after = [max(0, (length - 1 + p) // s + 1 - count) for length, _, s, p, _, count in axes]
    x, y = padded(x, before, after), empty_images((len(x), n * groups), size, x.dtype)
    bias, area = _bias(b, y), math.prod(W.shape[2:])
    phases = itertools.product(*map(_phases, size, W.shape[2:], stride, pad, dilation))
    for (rows, i, down), (columns, j, across) in phases:
        part = y[:, :, rows, columns]
        if not (i.size and j.size):
            part[...] = bias[:, None, None]
            continue
        counts = part.shape[2:]
        patches = _windows(x, groups, counts, (1, 1), down + before[0], across + before[1])
        filters = Matrices(W, channels * n * area, _taps(W.swapaxes(0, 1), channels, i, j), area)
        multiply(patches, filters, Matrices(part, n, _pixels(part, counts)), groups, n, bias)
    return y


@tunes(convolution.conv2d_backward_weight, "cpu")
def conv2d_backward_weight(gy: Array, x: Array, kernel: Pair, *settings: Any) -> Any:
    if not _suits(gy, x):
        return NotImplemented
    patches, counts = _patches(x, kernel, *settings)
    gy, groups = channels_last(gy), settings[-1]
    n, channels = gy.shape[1] // groups, x.shape[1] // groups
    transposed = patches._replace(rows=patches.columns, columns=patches.rows)
    sums = product(transposed, Matrices(gy, n, _pixels(gy, counts)), groups, n)
    gW = np.empty((gy.shape[1], channels, *kernel), x.dtype)
    rows = np.argsort(_taps(gW, channels, *map(np.arange, kernel)))  # back in the order of W
    step = max(_LINE, _CACHED // len(gW))
    for i in range(0, len(rows), step):
        gW.reshape(len(gW), -1)[:, i : i + step] = sums[rows[i : i + step]].T
    return gW


@tunes(convolution.sum_channels, "cpu")
def sum_channels(x: Array) -> Any:
    if not (is_float(x) and is_channels_last(x)):
        return NotImplemented
    rows = x.transpose(0, 2, 3, 1).reshape(-1, x.shape[3] * x.shape[1])  # BLAS wants them long
    return (np.ones(len(rows), x.dtype) @ rows).reshape(-1, x.shape[1]).sum(axis=0)
