"""Matrices of int8 in blocks: each `BLOCK` neighbours in a row share one float32 scale.

A matrix (R, C) is held as `values` (R, C) and `scales` (R, ceil(C / BLOCK)). An element is its
value times the scale of its block.
"""

from typing import Any

import numpy as np

from dezero import cuda
from dezero.cuda import Array
from dezero.kernels.dispatch import LARGE, primitive
from dezero.kernels.linear import MANY_PRODUCTS, WIDENING_COST

BLOCK = 64
"""So many values fill a cache line. With their scale, they take 8.5 bits each."""

LARGEST = 127  # -128 is left out, so that the values are symmetric around 0
PIECE_ELEMENTS = 1 << 19  # how much of a matrix NumPy holds as floats at a time


def count_blocks(columns: int) -> int:
    return -(-columns // BLOCK)


def _pieces(rows: int, columns: int) -> list[slice]:
    step = max(1, PIECE_ELEMENTS // max(columns, 1))
    return [slice(start, start + step) for start in range(0, max(rows, 1), step)]


def quantize(W: Array) -> tuple[Array, Array]:
    """The values and scales that come nearest to W (R, C), with each block's largest at ±127."""
    xp, (rows, columns) = cuda.get_array_module(W), W.shape
    blocks = count_blocks(columns)
    values, scales = xp.empty(W.shape, np.int8), xp.empty((rows, blocks), np.float32)
    for piece in _pieces(rows, columns):
        padded = xp.zeros((len(values[piece]), blocks * BLOCK), np.float32)
        with np.errstate(over="ignore"):
            padded[:, :columns] = W[piece]
        x = padded.reshape(len(padded), blocks, BLOCK)
        scale = abs(x).max(axis=-1) / LARGEST
        if not np.isfinite(scale).all():
            raise ValueError("int8 cannot hold weights that are NaN, or infinite in float32")
        scale[scale < np.finfo(np.float32).tiny] = 0  # a subnormal scale is too coarse
        x /= np.where(scale == 0, 1, scale)[..., None]
        values[piece], scales[piece] = np.rint(padded[:, :columns]), scale
    return values, scales


def expand(values: Any, scales: Any) -> Any:
    """values (..., C) and scales (..., blocks) as floats (..., C). They may be Variables."""
    *rows, blocks = scales.shape
    each = np.broadcast_to(scales[..., None], (*rows, blocks, BLOCK))
    return each.reshape(*rows, blocks * BLOCK)[..., : values.shape[-1]] * values


def _work(x: Array, values: Array, *_: Any) -> int:
    return values.size * (len(x) + WIDENING_COST) * LARGE // MANY_PRODUCTS


@primitive(_work)
def product(x: Array, values: Array, scales: Array, transposed: bool) -> Array:
    """x (N, R) @ W, or if `transposed`, x (N, C) @ Wᵀ. x and scales are both float32 or float64."""
    pieces = ((piece, expand(values[piece], scales[piece])) for piece in _pieces(*values.shape))
    if transposed:
        return np.concatenate([x @ W.T for _, W in pieces], axis=1)
    return sum(x[:, piece] @ W for piece, W in pieces)
