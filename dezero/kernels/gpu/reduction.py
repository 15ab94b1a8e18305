"""The sums that give the gradients of biases, and the check of labels."""

import math
from typing import Any

import cupy
import numpy as np

from dezero import cuda
from dezero.cuda import Array
from dezero.kernels import checks, convolution, reduction
from dezero.kernels.dispatch import tunes
from dezero.kernels.gpu.launch import Cuda, dense, floats
from dezero.kernels.reduction import Shape

_ROWS = 1024  # that one block adds up
_MAX_PARTS = 1024

_row_sums = Cuda(
    "row_sums",
    "const T* x, T* sums, Long width",
    """
    T sum = 0;
    SHARED_OUT(j, width) sum += x[blockIdx.x * width + j];
    sum = block_sum(sum);
    if (threadIdx.x == 0) sums[blockIdx.x] = sum;
    """,
)

_column_sums = Cuda(
    "column_sums",
    "const T* x, T* sums, Long rows, Long width",
    """
    __shared__ T tile[32][33];
    int across = threadIdx.x % 32, down = threadIdx.x / 32;
    Long column = blockIdx.x * 32 + across;
    T sum = 0;
    if (column < width)
        for (Long i = blockIdx.y * 32 + down; i < rows; i += gridDim.y * 32)
            sum += x[i * width + column];
    tile[down][across] = sum;
    __syncthreads();
    if (down == 0 && column < width) {
        for (int i = 1; i < 32; i++) sum += tile[i][across];
        sums[blockIdx.y * width + column] = sum;
    }
    """,
)


def sum_around(x: Array, shape: Shape, run: int = 1) -> Array:
    """Sum a dense `x`, taken as (-1, *shape, run), over its first and last axes."""
    width, rows = math.prod(shape), x.size // (math.prod(shape) * run)
    if run > 1:
        sums = cupy.empty(shape if rows == 1 else rows * width, x.dtype)
        _row_sums.per_row(rows * width, run, x, sums)
        return sums if rows == 1 else sum_around(sums, shape)
    parts = min(-(-rows // _ROWS), _MAX_PARTS)
    sums = cupy.empty(shape if parts == 1 else parts * width, x.dtype)
    _column_sums.launch(x.dtype, (-(-width // 32), parts), 1024, x, sums, rows, width)
    return sums if parts == 1 else sum_around(sums, shape)


@tunes(reduction.sum_to, "gpu")
def sum_to(x: Array, shape: Shape) -> Any:
    leading = type(shape) is tuple and 0 < len(shape) < x.ndim and x.shape[-len(shape) :] == shape
    return sum_around(dense(x), shape) if leading and floats(x) else NotImplemented


@tunes(convolution.sum_channels, "gpu")
def sum_channels(x: Array) -> Any:
    if not floats(x):
        return NotImplemented
    return sum_around(dense(x), x.shape[1:2], math.prod(x.shape[2:]))


_any_outside = Cuda(
    "any_outside",
    "const Long* x, bool* found, Long count, T low, T high",
    """
    bool outside = false;
    SHARED_OUT(i, count) outside |= x[i] < low || x[i] > high;
    outside = __syncthreads_or(outside);
    if (threadIdx.x == 0) *found = outside;
    """,
)


@tunes(checks.check_range, "gpu")
def check_range(x: Array, low: float, high: float, what: str) -> Any:
    """One block looks at the labels. If one is outside, the reference is left to name it."""
    if not (cuda.check_labels and x.dtype == np.int64 and x.size <= 1 << 16):
        return NotImplemented
    found, bounds = cupy.empty((), bool), (float(low), float(high))
    _any_outside.launch(np.dtype(float), (1,), 1024, dense(x), found, x.size, *bounds)
    return NotImplemented if found.item() else x
