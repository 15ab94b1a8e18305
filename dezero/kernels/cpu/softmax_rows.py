"""Softmax along the last axis, a few rows at a time. Attention uses the same loops."""

from typing import Any

import numpy as np

from dezero.cuda import Array
from dezero.kernels import softmax as kernels
from dezero.kernels.cpu.elementary import exp, greatest
from dezero.kernels.cpu.jit import inner, is_float
from dezero.kernels.cpu.simd import advance, pointer
from dezero.kernels.cpu.threads import parallel, share
from dezero.kernels.dispatch import tunes

_BLOCK = 2048  # elements, which stay in the first-level cache between the passes


@inner
def normalize_rows(x: Any, rows: int, width: int, empty_sum: float) -> None:
    """Softmax in place, at a pointer. A row that is all -inf becomes 0 / `empty_sum`."""
    zero = empty_sum - empty_sum
    for i in range(rows):
        row = advance(x, i * width)
        top = greatest(row, width)
        top = zero if top == -np.inf else top
        for j in range(width):
            row[j] -= top
    for j in range(rows * width):  # one long loop, as short rows would waste most of a vector
        x[j] = exp(x[j])
    for i in range(rows):
        row, total = advance(x, i * width), zero
        for j in range(width):
            total += row[j]
        scale = np.reciprocal(empty_sum if total == 0 else total)
        for j in range(width):
            row[j] *= scale


@inner
def backward_rows(gx: Any, gy: Any, y: Any, rows: int, width: int, zero: float) -> None:
    """gx = y * (gy - sum(gy * y)) for each row, at pointers."""
    for i in range(0, rows * width, width):
        total = zero
        for j in range(i, i + width):
            total += gy[j] * y[j]
        for j in range(i, i + width):
            gx[j] = y[j] * (gy[j] - total)


@parallel
def _softmax(part: int, parts: int, y: Array, x: Array) -> None:
    start, stop = share(len(x), part, parts)
    width, block = x.shape[1], max(_BLOCK // x.shape[1], 1)
    for i in range(start, stop, block):
        rows = min(block, stop - i)
        to, source = advance(pointer(y), i * width), advance(pointer(x), i * width)
        for j in range(rows * width):
            to[j] = source[j]
        normalize_rows(to, rows, width, x.dtype.type(0))


@parallel
def _softmax_backward(part: int, parts: int, gx: Array, gy: Array, y: Array) -> None:
    start, stop = share(len(y), part, parts)
    rows = pointer(gx[start:]), pointer(gy[start:]), pointer(y[start:])
    backward_rows(*rows, stop - start, y.shape[1], y.dtype.type(0))


def _along_rows(loop: Any, axis: Any, *inputs: Array) -> Any:
    x = inputs[0]
    alike = all(a.shape == x.shape and a.dtype == x.dtype and a.flags.c_contiguous for a in inputs)
    if not (alike and is_float(x) and axis in (-1, x.ndim - 1, (x.ndim - 1,))):
        return NotImplemented
    out = np.empty_like(x)
    loop(2 * x.size, *[a.reshape(-1, x.shape[-1]) for a in (out, *inputs)])
    return out


@tunes(kernels.softmax, "cpu")
def softmax(x: Array, axis: Any) -> Any:
    return _along_rows(_softmax, axis, x)


@tunes(kernels.softmax_backward, "cpu")
def softmax_backward(gy: Array, y: Array, axis: Any) -> Any:
    return _along_rows(_softmax_backward, axis, gy, y)
