"""Images whose shape is (N, C, H, W) but whose channels are adjacent in memory.

Vectors then run along the channels, whatever the size of the image or the window. Elementwise
operations keep this layout, so layers need no copies between them.
"""

import math
from typing import Any

import numpy as np

from dezero.codegen.cpu.blocked import divide_up
from dezero.codegen.cpu.code import KernelCode
from dezero.codegen.cpu.convolution.arguments import ELEMENTS_PER_THREAD, Arguments
from dezero.codegen.cpu.launch import generated
from dezero.codegen.cpu.scratch import aligned
from dezero.codegen.cpu.tile import transposed, vector_lanes
from dezero.cuda import Array
from dezero.dtypes import is_single_or_double


def empty_images(planes: Any, size: Any, dtype: np.dtype[Any]) -> Array:
    """Channels-last images (*planes, *size) that start on a cache line."""
    (samples, channels), (height, width), item = planes, size, dtype.itemsize
    shape = samples, channels, height, width
    strides = height * width * channels * item, item, width * channels * item, channels * item
    return np.ndarray(shape, dtype, aligned(math.prod(shape) * item), 0, strides)


def channels_last(x: Array) -> Array:
    """`x` with the strides of `empty_images`."""
    if x.transpose(0, 2, 3, 1).flags.c_contiguous and x.flags.aligned:
        return x
    out = empty_images(x.shape[:2], x.shape[2:], x.dtype)
    if x.flags.c_contiguous and x.size:
        pixels = out.transpose(0, 2, 3, 1).reshape(len(x), -1, x.shape[1])
        transpose(x.reshape(*x.shape[:2], -1), pixels)
    else:
        out[...] = x
    return out


@generated
def _transposing_copy(code: KernelCode, dtype: np.dtype[Any]) -> None:
    given, lanes = Arguments(code, dtype), vector_lanes(dtype)
    source, target, (count, m, n) = given.array(), given.array(), given.integers(3)
    strips = divide_up(m, lanes)
    with code.repeat(*code.share(count * strips)) as strip, code.repeat(0, n, lanes) as j:
        start = strip // strips * m * n
        i = code.smaller(strip % strips * lanes, m - lanes)  # the last squares overlap
        j = code.smaller(j, n - lanes)
        square = [source.at((i + k, n), (start + j, 1)).load(lanes) for k in range(lanes)]
        for k, line in enumerate(transposed(square)):
            target.at((j + k, m), (start + i, 1)).store(line)


def transpose(source: Array, target: Array) -> None:
    """`target[...] = source.mT` for dense stacks of matrices, which NumPy does slowly."""
    parts, dtype = source.size // ELEMENTS_PER_THREAD, source.dtype
    if parts and is_single_or_double(dtype) and min(source.shape[1:]) >= vector_lanes(dtype):
        _transposing_copy(dtype)(parts, source, target, *source.shape)
    else:
        target[...] = source.mT
