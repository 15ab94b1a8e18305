"""Convolution without groups. The products read and write images where they lie."""

import math
from typing import Any

import cupy

from dezero.codegen.cuda.kernels.handwritten import dense, floats
from dezero.codegen.cuda.kernels.products import product
from dezero.cuda import Array
from dezero.kernels import convolution as kernels
from dezero.kernels.dispatch import tunes
from dezero.kernels.windows import Pair, count_windows, fold, unfold


def _usable(groups: int, *arrays: Array | None) -> bool:
    return groups == 1 and floats(*[x for x in arrays if x is not None])


def _maps(x: Array) -> Array:
    """(N, C, H, W) as the stack (N, C, H W)."""
    return x.reshape(*x.shape[:2], -1)


def _by_sample(patches: Array) -> Array:
    """A view of (C, KH, KW, N, OH, OW) as the stack (N, C KH KW, OH OW)."""
    return patches.reshape(math.prod(patches.shape[:3]), patches.shape[3], -1).swapaxes(0, 1)


@tunes(kernels.conv2d, "gpu")
def conv2d(
    x: Array, W: Array, b: Array | None, stride: Pair, pad: Pair, dilation: Pair, groups: int
) -> Any:
    if not _usable(groups, x, W, b):
        return NotImplemented
    settings, filters = (W.shape[2:], stride, pad, dilation), W.reshape(len(W), -1)
    y = cupy.empty((len(x), len(W), *count_windows(x.shape[2:], *settings)), x.dtype)
    for batch in kernels.batches(y, filters.shape[1]):
        product(filters, _by_sample(unfold(x[batch], *settings)), _maps(y[batch]))
    if b is not None:
        y += b[:, None, None]
    return y


@tunes(kernels.deconv2d, "gpu")
def deconv2d(
    x: Array, W: Array, b: Array | None, size: Pair, stride: Pair, pad: Pair, dilation: Pair,
    groups: int,
) -> Any:  # fmt: skip
    if not _usable(groups, x, W, b):
        return NotImplemented
    filters, parts = W.reshape(len(W), -1).T, []
    for batch in kernels.batches(x, len(filters)):
        maps = x[batch]
        patches = cupy.empty((*W.shape[1:], len(maps), *x.shape[2:]), x.dtype)
        product(filters, _maps(maps), _by_sample(patches))
        parts.append(fold(patches, size, stride, pad, dilation))
    y = cupy.concatenate(parts) if len(parts) > 1 else parts[0]
    if b is not None:
        y += b[:, None, None]
    return y


@tunes(kernels.conv2d_backward_weight, "gpu")
def conv2d_backward_weight(
    gy: Array, x: Array, kernel: Pair, stride: Pair, pad: Pair, dilation: Pair, groups: int
) -> Any:
    if not _usable(groups, gy, x):
        return NotImplemented
    gW = cupy.empty((gy.shape[1], x.shape[1], *kernel), x.dtype)
    filters = gW.reshape(len(gW), -1)
    for batch in kernels.batches(gy, filters.shape[1]):
        patches = unfold(x[batch], kernel, stride, pad, dilation).reshape(filters.shape[1], -1)
        maps = dense(gy[batch].swapaxes(0, 1)).reshape(len(gW), -1)
        product(maps, patches.T, filters, add=batch.start > 0)
    return gW
