"""Between NumPy's arrays and the buffers of a schedule.

An external buffer is held as a C-contiguous array, its *block*: the array itself, with its axes
in memory order.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from dezero.codegen.scheduling.memory import View, memory_order
from dezero.cuda import Array
from dezero.kernels.reduction import Shape


def block_axes(x: View) -> Shape | None:
    """How to transpose an array laid out as `x` into its block; None if it is its block."""
    order = memory_order(x.strides)
    long = [axis for axis in order if x.shape[axis] > 1]
    return None if long == sorted(long) or not x.size else order


def full_strides(x: View) -> Shape:
    """The strides in bytes. BLAS reads even that of an axis of length 1, so it is not left at 0."""
    strides, step = list(x.byte_strides), x.dtype.itemsize
    for axis in reversed(range(len(strides))):
        if x.shape[axis] == 1:
            strides[axis] = step
        step = max(step, strides[axis] * x.shape[axis])
    return tuple(strides)


def viewer(x: View, start: int = 0) -> Callable[[Array], Array]:
    """A function that gives `x` as an array, in a block where its buffer begins at byte `start`."""
    strides = full_strides(x)
    shape, dtype, offset = x.shape, x.dtype, start + x.offset * x.dtype.itemsize
    return lambda block: np.ndarray(shape, dtype, block, offset, strides)


def adopter(x: View) -> Callable[..., Array]:
    """A function that makes a call's result the block of `x`: its very layout, and not shared.

    It takes the result, and then all the arrays that the call could have returned a view of.
    """
    axes = block_axes(x)

    def adopt(result: Any, *others: Array) -> Array:
        block = np.asarray(result, x.dtype)
        if block.shape != x.shape:  # native code would read past its end
            raise ValueError(f"compile: a result traced with shape {x.shape} now has {block.shape}")
        block = block.transpose(axes) if axes else block
        usable = block.flags.c_contiguous and block.flags.writeable
        shared = any(np.may_share_memory(block, other) for other in others)
        return block if usable and not shared else block.copy()

    return adopt
