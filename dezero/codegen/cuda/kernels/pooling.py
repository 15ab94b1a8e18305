"""Max and average pooling, with a thread for each element of the result."""

import math
from typing import Any

import cupy
import numpy as np

from dezero.codegen.cuda.kernels.handwritten import Cuda, dense, floats
from dezero.codegen.cuda.kernels.windows import HELPERS, geometry
from dezero.cuda import Array
from dezero.kernels import pooling as kernels
from dezero.kernels.dispatch import tunes
from dezero.kernels.windows import Pair

_max_pool = Cuda(
    "max_pool",
    "const T* x, T* y, unsigned char* winners, Geometry g",
    """
    PLACE(g.OH, g.OW)
    T top = -__int_as_float(0x7f800000);  // minus infinity
    int winner = -1;
    TAPS(if (pixel >= 0) {
        T value = x[plane * g.H * g.W + pixel];
        if (winner < 0 || (top == top && !(value <= top))) { top = value; winner = tap; }
    })
    y[THREAD] = top;
    winners[THREAD] = winner < 0 ? g.KH * g.KW - 1 : winner;
    """,
    HELPERS,
)

_unpick = Cuda(
    "unpick",
    "const T* y, const unsigned char* winners, T* x, Geometry g",
    """
    PLACE(g.H, g.W)
    Long first = plane * g.OH * g.OW;
    T sum = 0;
    COVERS(if (winners[first + window] == tap) sum += y[first + window])
    x[THREAD] = sum;
    """,
    HELPERS,
)

_average_pool = Cuda(
    "average_pool",
    "const T* x, T* y, Geometry g",
    """
    PLACE(g.OH, g.OW)
    T sum = 0;
    TAPS(if (pixel >= 0) sum += x[plane * g.H * g.W + pixel])
    y[THREAD] = sum / (g.KH * g.KW);
    """,
    HELPERS,
)

_average_unpool = Cuda(
    "average_unpool",
    "const T* y, T* x, Geometry g",
    """
    PLACE(g.H, g.W)
    T sum = 0;
    COVERS(sum += y[plane * g.OH * g.OW + window])
    x[THREAD] = sum / (g.KH * g.KW);
    """,
    HELPERS,
)


@tunes(kernels.max_pool, "gpu")
def max_pool(x: Array, kernel: Pair, stride: Pair, pad: Pair) -> Any:
    shape, g = geometry(x.shape, kernel, stride, pad)
    if g is None or not floats(x) or math.prod(kernel) > 256:
        return NotImplemented
    y, winners = cupy.empty(shape, x.dtype), cupy.empty(shape, np.uint8)
    _max_pool.per_element(y.size, dense(x), y, winners, g)
    return y, winners


@tunes(kernels.unpick, "gpu")
def unpick(y: Array, winners: Array, size: Pair, kernel: Pair, stride: Pair, pad: Pair) -> Any:
    g = geometry(shape := (*winners.shape[:2], *size), kernel, stride, pad)[1]
    if g is None or not floats(y) or (winners.shape, winners.dtype) != (y.shape, np.uint8):
        return NotImplemented
    x = cupy.empty(shape, y.dtype)
    _unpick.per_element(x.size, dense(y), dense(winners), x, g)
    return x


@tunes(kernels.average_pool, "gpu")
def average_pool(x: Array, kernel: Pair, stride: Pair, pad: Pair) -> Any:
    shape, g = geometry(x.shape, kernel, stride, pad)
    if g is None or not floats(x):
        return NotImplemented
    y = cupy.empty(shape, x.dtype)
    _average_pool.per_element(y.size, dense(x), y, g)
    return y


@tunes(kernels.average_unpool, "gpu")
def average_unpool(y: Array, size: Pair, kernel: Pair, stride: Pair, pad: Pair) -> Any:
    g = geometry(shape := (*y.shape[:2], *size), kernel, stride, pad)[1]
    if g is None or not floats(y):
        return NotImplemented
    x = cupy.empty(shape, y.dtype)
    _average_unpool.per_element(x.size, dense(y), x, g)
    return x
