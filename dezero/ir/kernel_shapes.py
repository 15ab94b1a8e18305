"""Shape rules for the kernels that need concrete arrays, and which are therefore single nodes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dezero.cuda import Array
from dezero.dtypes import float_dtype
from dezero.ir.arranging import gathered_shape
from dezero.ir.program import Layout, Primitive
from dezero.kernels import (
    checks,
    convolution,
    indexing,
    int8,
    pooling,
    random,
    resizing,
    segments,
    sequence,
    windows,
)
from dezero.kernels.cells import CELLS
from dezero.kernels.dispatch import Kernel
from dezero.kernels.scipy_calls import call_scipy
from dezero.kernels.windows import Pair, count_windows, sum_type

declared: dict[Kernel, Primitive] = {}


def declare(kernel: Kernel, layout: Callable[..., Any], effect: bool = False) -> None:
    """Keep each call of `kernel` as one node. See `Primitive` for `layout` and `effect`."""
    declared[kernel] = Primitive(kernel.__name__, "kernel", kernel, layout, effect, kernel)


def _float(x: Array) -> np.dtype[Any]:
    return float_dtype(x.dtype)


def _unfold(x: Array, kernel: Pair, *settings: Pair) -> Layout:
    return (x.shape[1], *kernel, len(x), *count_windows(x.shape[2:], kernel, *settings)), x.dtype


def _pooled(x: Array, *settings: Pair) -> tuple[int, ...]:
    return (*x.shape[:2], *count_windows(x.shape[2:], *settings))


def _max_pool(x: Array, kernel: Pair, *settings: Pair) -> list[Layout]:
    shape = _pooled(x, kernel, *settings)
    return [(shape, x.dtype), (shape, np.min_scalar_type(kernel[0] * kernel[1] - 1))]


def _conv2d(
    x: Array, W: Array, b: Array, stride: Pair, pad: Pair, dilation: Pair, _: int
) -> Layout:
    counts = count_windows(x.shape[2:], W.shape[2:], stride, pad, dilation)
    return (x.shape[0], W.shape[0], *counts), sum_type(x, W, b)


def _deconv2d(x: Array, W: Array, b: Array, size: Pair, *settings: Any) -> Layout:
    return (len(x), W.shape[1] * settings[-1], *size), sum_type(x, W, b)


def _conv2d_backward_weight(gy: Array, x: Array, kernel: Pair, *settings: Any) -> Layout:
    return (gy.shape[1], x.shape[1] // settings[-1], *kernel), sum_type(gy, x)


def _int8_product(x: Array, values: Array, scales: Array, transposed: bool) -> Layout:
    return (len(x), values.shape[0 if transposed else 1]), x.dtype


def _sequence(x: Array, Wx: Array, b: Array, Wh: Array, *rest: Any) -> list[Layout]:
    (_, cell, _, *state), steps, size = rest, x.shape[:2], len(Wh)
    saved = [(*steps, Wh.shape[1]), (*steps, CELLS[cell].kept * size)]
    return [(shape, x.dtype) for shape in [(*steps, size), *[h.shape for h in state], *saved]]


def _sequence_backward(gy: Array, Wh: Array, gates: Array, kept: Array, *rest: Any) -> list[Layout]:
    _, cell, _, *gstate = rest
    shapes = [(*gy.shape[:2], CELLS[cell].terms * len(Wh)), *[g.shape for g in gstate]]
    return [(shape, gy.dtype) for shape in shapes]


def _resized(x: Array, size: tuple[int, ...], *_: Any) -> Layout:
    return (*x.shape[: -len(size)], *size), x.dtype


declare(checks.check_range, lambda x, *_: (x.shape, x.dtype), effect=True)
for _draw, _dtype in random.DRAWS.items():
    declare(_draw, lambda like, shape, *_, dtype=_dtype: (tuple(shape), dtype), effect=True)
declare(call_scipy, lambda function, shape, dtype, *_: (tuple(shape), np.dtype(dtype)))
declare(indexing.gather, lambda x, *index: (gathered_shape(x.shape, index), x.dtype))
declare(indexing.scatter, lambda values, shape, *_: (tuple(shape), values.dtype))
declare(windows.unfold, _unfold)
declare(windows.fold, lambda x, size, *_: ((x.shape[3], x.shape[0], *size), sum_type(x)))
declare(pooling.max_pool, _max_pool)
declare(pooling.pick, lambda x, winners, *_: (winners.shape, x.dtype))
declare(pooling.unpick, lambda y, winners, size, *_: ((*winners.shape[:2], *size), y.dtype))
declare(pooling.average_pool, lambda x, *settings: (_pooled(x, *settings), _float(x)))
declare(pooling.average_unpool, lambda y, size, *_: ((*y.shape[:2], *size), _float(y)))
declare(convolution.conv2d, _conv2d)
declare(convolution.conv2d_fused, lambda x, W, *rest: _conv2d(x, W, None, *rest[-4:]))
declare(convolution.deconv2d, _deconv2d)
declare(convolution.conv2d_backward_weight, _conv2d_backward_weight)
declare(sequence.sequence, _sequence)
declare(sequence.sequence_backward, _sequence_backward)
declare(resizing.resize, _resized)
declare(resizing.resize_backward, _resized)
declare(segments.segment_max, lambda x, ids, count: ((count, *x.shape[1:]), x.dtype))
declare(int8.product, _int8_product)
