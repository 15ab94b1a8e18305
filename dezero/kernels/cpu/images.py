"""Images whose shape is (N, C, H, W) but whose channels are adjacent in memory.

Vectors then run along the channels, whatever the size of the image or the window. NumPy's
elementwise operations keep this layout, so layers need no copies between them.
"""

from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from dezero.cuda import Array


def empty_images(planes: Any, size: Any, dtype: Any) -> Array:
    """Channels-last images (*planes, *size). Not being a view, they can be added to in place."""
    (samples, channels), (height, width), item = planes, size, np.dtype(dtype).itemsize
    strides = height * width * channels * item, item, width * channels * item, channels * item
    return np.ndarray((samples, channels, height, width), dtype, strides=strides)


def is_channels_last(x: Array) -> bool:
    """Whether `x` is dense, in the layout of `empty_images`."""
    return bool(x.transpose(0, 2, 3, 1).flags.c_contiguous and x.flags.aligned)


def channels_last(x: Array) -> Array:
    """`x` in that layout."""
    if is_channels_last(x):
        return x
    out = empty_images(x.shape[:2], x.shape[2:], x.dtype)
    out[...] = x
    return out


def padded(x: Array, before: Any, after: Any) -> Array:
    """`x` with so many rows and columns of zeros around it, channels last if it has many."""
    if not any((*before, *after)) and is_channels_last(x):
        return x
    (top, left), (height, width) = before, x.shape[2:]
    bottom, right = top + height, left + width
    size = bottom + after[0], right + after[1]
    if x.shape[1] < 8:  # NumPy would interleave so few slowly
        out = np.empty_like(x, shape=(*x.shape[:2], *size))
    else:
        out = empty_images(x.shape[:2], size, x.dtype)
    out[:, :, :top] = out[:, :, bottom:] = out[..., :left] = out[..., right:] = 0
    out[:, :, top:bottom, left:right] = x
    return out


@intrinsic
def at(typing: Any, address: Any, like: Any) -> Any:
    """An integer address as a pointer to the type of the number `like`.

    Kernels that take addresses compile once per dtype, for any strides and for read-only arrays.
    """
    result = numba.types.CPointer(like)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(result))

    return result(numba.intp, like), generate
