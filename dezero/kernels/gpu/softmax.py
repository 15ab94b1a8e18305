"""Softmax along the last axis, with a block of threads for each row."""

from typing import Any

import cupy
import numpy as np

from dezero.cuda import Array
from dezero.kernels import attention
from dezero.kernels import softmax as kernels
from dezero.kernels.dispatch import tunes
from dezero.kernels.gpu.launch import Cuda, dense, floats
from dezero.kernels.gpu.reduction import sum_around
from dezero.kernels.softmax import Axis

_HELPERS = """
__device__ T row_max(const T* x, Long count) {
    T top = -INF;
    SHARED_OUT(j, count) top = fmax(top, x[j]);
    return block_max(top);
}
__device__ T sum_of_exp(const T* x, Long count, T top) {
    T sum = 0;
    SHARED_OUT(j, count) sum += exp(x[j] - top);
    return block_sum(sum);
}
"""

# With `masked`, a row of -inf gives zeros. With `queries`, runs of so many rows are causal.
softmax_rows = Cuda(
    "softmax_rows",
    "const T* x, T* y, Long masked, Long queries, Long width",
    """
    x += blockIdx.x * width, y += blockIdx.x * width;
    Long seen = queries ? width - queries + 1 + blockIdx.x % queries : width;
    T top = row_max(x, seen);
    bool empty = masked && top == -INF;
    if (empty) top = 0;
    T sum = sum_of_exp(x, seen, top) + empty;
    SHARED_OUT(j, width) y[j] = (j < seen ? exp(x[j] - top) : 0) / sum;
    """,
    _HELPERS,
)

softmax_rows_backward = Cuda(
    "softmax_rows_backward",
    "const T* gy, const T* y, T* gx, Long width",
    """
    Long row = blockIdx.x * width;
    T sum = 0;
    SHARED_OUT(j, width) sum += gy[row + j] * y[row + j];
    sum = block_sum(sum);
    SHARED_OUT(j, width) gx[row + j] = y[row + j] * (gy[row + j] - sum);
    """,
)

_cross_entropy = Cuda(
    "cross_entropy",
    "const T* x, const Long* labels, T* losses, T* residual, Long width",
    """
    x += blockIdx.x * width, residual += blockIdx.x * width;
    Long label = labels[blockIdx.x];
    T top = row_max(x, width), sum = sum_of_exp(x, width, top);
    SHARED_OUT(j, width) residual[j] = exp(x[j] - top) / sum - (j == label);
    bool valid = 0 <= label && label < width;  // it may not have been checked
    if (threadIdx.x == 0)
        losses[blockIdx.x] = valid ? (log(sum) - (x[label] - top)) / gridDim.x : 0;
    """,
    _HELPERS,
)


def _is_last(axis: Axis, x: Array) -> bool:
    return x.ndim > 0 and axis in (-1, x.ndim - 1, (x.ndim - 1,))


def _softmax(x: Array, masked: int) -> Array:
    y = cupy.empty(x.shape, x.dtype)
    softmax_rows.per_row(x.size // x.shape[-1], x.shape[-1], dense(x), y, masked, 0)
    return y


@tunes(kernels.softmax, "gpu")
def softmax(x: Array, axis: Axis) -> Any:
    return _softmax(x, 0) if floats(x) and _is_last(axis, x) else NotImplemented


@tunes(attention.masked_softmax, "gpu")
def masked_softmax(x: Array, mask: Array | None) -> Any:
    if not floats(x):
        return NotImplemented
    return _softmax(x if mask is None else cupy.where(mask, x, -np.inf), 1)


@tunes(kernels.softmax_backward, "gpu")
def softmax_backward(gy: Array, y: Array, axis: Axis) -> Any:
    if not (floats(gy, y) and gy.shape == y.shape and _is_last(axis, y)):
        return NotImplemented
    gx = cupy.empty(y.shape, y.dtype)
    softmax_rows_backward.per_row(y.size // y.shape[-1], y.shape[-1], dense(gy), dense(y), gx)
    return gx


@tunes(kernels.cross_entropy, "gpu")
def cross_entropy(x: Array, labels: Array) -> Any:
    if not (floats(x) and type(labels) is cupy.ndarray and labels.dtype == np.int64):
        return NotImplemented
    losses, residual = cupy.empty(len(x), x.dtype), cupy.empty(x.shape, x.dtype)
    _cross_entropy.per_row(*x.shape, dense(x), dense(labels), losses, residual)
    return sum_around(losses, (), len(x)), residual
