"""Resizing, as one pass for each axis. Vectors run along whatever lies behind it in memory."""

import math
from typing import Any

import numpy as np

from dezero.codegen.cpu.blocked import divide_up
from dezero.codegen.cpu.code import Integer, KernelCode, Register
from dezero.codegen.cpu.convolution.arguments import ELEMENTS_PER_THREAD
from dezero.codegen.cpu.launch import generated
from dezero.codegen.cpu.scratch import aligned
from dezero.codegen.cpu.tile import Matrix, Size, in_vectors, vector_lanes
from dezero.cuda import Array
from dezero.dtypes import is_single_or_double
from dezero.kernels import resizing as kernels
from dezero.kernels.dispatch import tunes
from dezero.kernels.reduction import Shape


@generated
def _weighted_sums(code: KernelCode, dtype: np.dtype[Any]) -> None:
    """y (outer, new, inner) from x (outer, old, inner), whose last axis is dense."""
    x, y, weights = (code.operand(i, dtype) for i in range(3))
    positions, counts = (code.operand(i, np.dtype(np.int64)) for i in (3, 4))
    outer, new, inner, width, outer_stride, stride = map(code.integer, range(5, 11))
    start, stop = code.share(outer * new)
    with (  # two loops, as a division for each row would take longer than a short row
        code.repeat(start // new, divide_up(stop, new)) as block,
        code.repeat(
            code.larger(start - block * new, 0), code.smaller(stop - block * new, new)
        ) as i,
    ):
        source, row = Matrix(x.at((block, outer_stride)), stride), block * new + i
        count = Integer(code, code.load(counts.at((i, 1)).address))

        def add_up(j: Size, lanes: int) -> None:
            total = Register(code.vector(0, dtype, lanes))
            with code.repeat(i * width, i * width + count) as tap:
                position = Integer(code, code.load(positions.at((tap, 1)).address))
                value = source.load(position, j, lanes, dtype)
                total.set(value.multiply_add(weights.at((tap, 1)).load(lanes, 0), total.get()))
            y.at((row, inner), (j, 1)).store(total.get())

        in_vectors(code, inner, vector_lanes(dtype), add_up)


def _apply(x: Array, plan: list[tuple[int, kernels.Taps]]) -> Any:
    """The result has the memory order of `x`, such as channels last."""
    if not (is_single_or_double(x.dtype) and x.size and x.flags.aligned):
        return NotImplemented
    order = sorted(range(x.ndim), key=lambda axis: (x.shape[axis] > 1, -abs(x.strides[axis])))
    x, item = x.transpose(order), x.itemsize

    def turn(step: tuple[int, kernels.Taps]) -> int:
        """The last axis in memory gets no vectors, so it is resized while the array is smallest."""
        place = order.index(x.ndim + step[0])
        return 0 if place < x.ndim - 1 else -1 if len(step[1].positions) > x.shape[-1] else 1

    for axis, (positions, weights) in sorted(plan, key=turn):
        place, (new, width) = order.index(x.ndim + axis), positions.shape
        before, after = x.shape[:place], x.shape[place + 1 :]
        x = x.reshape(outer := math.prod(before), -1, inner := math.prod(after))
        x = x if inner == 1 or x.strides[2] == item else x.copy()
        y = np.ndarray((*before, new, *after), x.dtype, aligned(outer * new * inner * item))
        _weighted_sums(x.dtype)(
            max(x.size, y.size) // ELEMENTS_PER_THREAD,
            *(x, y, weights.astype(x.dtype), positions, np.count_nonzero(weights, axis=1)),
            *(outer, new, inner, width, x.strides[0] // item, x.strides[1] // item),
        )
        x = y
    return x.transpose(np.argsort(order))


@tunes(kernels.resize, "cpu")
def resize(x: Array, size: Shape, *settings: Any) -> Any:
    return _apply(x, kernels.passes(x.shape, size, False, *settings))


@tunes(kernels.resize_backward, "cpu")
def resize_backward(gy: Array, size: Shape, *settings: Any) -> Any:
    return _apply(gy, kernels.passes(size, gy.shape[-len(size) :], True, *settings))
