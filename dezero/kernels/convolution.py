"""Convolution and its two transposes, as matrix products with the patches of a few samples.

The three are the partial derivatives of one trilinear form in the images (N, C, H, W), the
filters (O, C / groups, KH, KW) and the feature maps (N, O, OH, OW). So each one's gradients are
the other two, to any order. Callers have checked the shapes.
"""

import math
from typing import Any

from dezero import cuda
from dezero.cuda import Array
from dezero.dtypes import accumulator
from dezero.kernels.dispatch import fused_kernel, primitive
from dezero.kernels.reduction import total
from dezero.kernels.windows import Pair, count_windows, fold, sum_type, unfold

_PATCH_ELEMENTS = {"numpy": 1 << 20, "cupy": 1 << 26}  # held at once, unless one sample has more
_PRODUCTS_PER_ELEMENT = 64  # a matrix product does this many in the time that NumPy takes for one


def batches(maps: Array, patch: int) -> list[slice]:
    """Runs of samples whose patches, of `patch` elements per position, are few enough."""
    limit = _PATCH_ELEMENTS["cupy" if cuda.is_cupy(maps) else "numpy"]
    step = max(1, limit // max(1, patch * math.prod(maps.shape[2:])))
    return [slice(start, start + step) for start in range(0, len(maps), step)]


def _matrices(x: Array, row_axes: int, groups: int, dtype: Any) -> Array:
    """One matrix per group, with the first `row_axes` axes of `x` as rows."""
    shape = groups, math.prod(x.shape[:row_axes]) // groups, math.prod(x.shape[row_axes:])
    return x.reshape(shape).astype(accumulator(dtype), copy=False)


def _work(products: int, *images: Array) -> int:
    """A depthwise convolution has few products, but NumPy is slow to make its patches."""
    return max(products // _PRODUCTS_PER_ELEMENT, *(x.size for x in images))


def _conv_work(x: Array, W: Array, b: Array | None, stride: Pair, *_: Any) -> int:
    return _work(len(x) * math.prod(x.shape[2:]) * W.size // math.prod(stride), x)


def _deconv_work(x: Array, W: Array, *_: Any) -> int:
    return _work(len(x) * math.prod(x.shape[2:]) * W.size, x)


def _weight_work(gy: Array, x: Array, kernel: Pair, *settings: Any) -> int:
    return _work(gy.size * x.shape[1] // settings[-1] * math.prod(kernel), gy, x)


@primitive(_conv_work)
def conv2d(
    x: Array, W: Array, b: Array | None, stride: Pair, pad: Pair, dilation: Pair, groups: int
) -> Array:
    """Feature maps from the images `x`, plus b (O,)."""
    kernel, dtype = W.shape[2:], sum_type(x, W, b)
    counts = count_windows(x.shape[2:], kernel, stride, pad, dilation)
    y = cuda.get_array_module(x).empty((len(x), len(W), *counts), dtype)
    filters = _matrices(W, 1, groups, dtype)
    for batch in batches(y, x.shape[1] * math.prod(kernel)):
        patches = _matrices(unfold(x[batch], kernel, stride, pad, dilation), 3, groups, dtype)
        out = y[batch].swapaxes(0, 1)
        out[...] = (filters @ patches).reshape(out.shape)
    if b is not None:
        y += b[:, None, None]
    return y


@primitive(lambda x, W, *rest: _conv_work(x, W, None, rest[-4]))
def conv2d_fused(
    x: Array, W: Array, scale: Array | None, shift: Array | None, residual: Array | None,
    low: float, high: float, stride: Pair, pad: Pair, dilation: Pair, groups: int,
) -> Array:  # fmt: skip
    """clip(conv2d(x, W) * scale + shift + residual, low, high), for scale and shift (O,).

    Only `compile` makes such calls, out of a convolution and the layers after it.
    """
    y = conv2d(x, W, None, stride, pad, dilation, groups)
    if scale is not None:
        y *= scale[:, None, None]
    if shift is not None:
        y += shift[:, None, None]
    if residual is not None:
        y += residual
    return y.clip(low, high)


@primitive(_deconv_work)
def deconv2d(
    x: Array, W: Array, b: Array | None, size: Pair, stride: Pair, pad: Pair, dilation: Pair,
    groups: int,
) -> Array:  # fmt: skip
    """Images of `size` (H, W) from the feature maps `x`, plus b (C,)."""
    window, dtype = (W.shape[1] * groups, *W.shape[2:]), sum_type(x, W, b)
    y = cuda.get_array_module(x).empty((len(x), window[0], *size), dtype)
    filters = _matrices(W, 1, groups, dtype).swapaxes(1, 2)
    for batch in batches(x, math.prod(window)):
        maps = x[batch].swapaxes(0, 1)
        patches = (filters @ _matrices(maps, 1, groups, dtype)).reshape(window + maps.shape[1:])
        y[batch] = fold(patches, size, stride, pad, dilation)
    if b is not None:
        y += b[:, None, None]
    return y


@primitive(_weight_work)
def conv2d_backward_weight(
    gy: Array, x: Array, kernel: Pair, stride: Pair, pad: Pair, dilation: Pair, groups: int
) -> Array:
    """Filters of size `kernel` from the feature maps `gy` and the images `x`."""
    shape, dtype = (gy.shape[1], x.shape[1] // groups, *kernel), sum_type(gy, x)
    gW = cuda.get_array_module(x).zeros(shape, accumulator(dtype))
    for batch in batches(gy, x.shape[1] * math.prod(kernel)):
        patches = _matrices(unfold(x[batch], kernel, stride, pad, dilation), 3, groups, dtype)
        maps = _matrices(gy[batch].swapaxes(0, 1), 1, groups, dtype)
        gW += (maps @ patches.swapaxes(1, 2)).reshape(shape)
    return gW.astype(dtype, copy=False)


@fused_kernel
def sum_channels(x: Array) -> Array:
    """The total (C,) of each channel of x (N, C, H, W): the gradient of a bias."""
    return total(x, (0, 2, 3))


@fused_kernel
def convert(x: Array, like: Array) -> Array:
    """`x` in the dtype of `like`. NumPy is slow to do this for half precision."""
    return x.astype(like.dtype)
