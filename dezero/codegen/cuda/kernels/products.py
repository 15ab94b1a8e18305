"""Stacks of matrix products, straight from cuBLAS: CuPy's matmul would copy transposed operands."""

import functools
from typing import Any

import cupy
import numpy as np

from dezero.cuda import Array


def _described(x: Array) -> tuple[Array, int, int, int]:
    """`x`, or a copy if need be; whether it is transposed; its pitch; and its step in the stack."""
    (rows, columns), size = x.shape[-2:], x.itemsize
    step, down, across = (0, *x.strides)[-3:]
    if step >= 0:
        if (across == size or columns == 1) and (down >= columns * size or rows == 1):
            return x, 0, max(down // size, columns), step // size
        if (down == size or rows == 1) and (across >= rows * size or columns == 1):
            return x, 1, max(across // size, rows), step // size
    return _described(x.copy())


@functools.lru_cache(256)
def _scalar(value: float, dtype: np.dtype[Any]) -> tuple[Array, int]:
    held = np.array(value, dtype)
    return held, held.ctypes.data


def product(a: Array, b: Array, out: Array = None, scale: float = 1.0, add: bool = False) -> Array:
    """scale * a @ b, for matrices or for stacks with one leading axis, of one floating type.

    The result replaces the contents of `out`, or with `add` is added to them. The rows of `out`
    must be without gaps.
    """
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    if out is None:
        out = cupy.empty((*(a.shape[:-2] or b.shape[:-2]), rows, columns), a.dtype)
    a, a_flipped, a_pitch, a_step = _described(a)
    b, b_flipped, b_pitch, b_step = _described(b)
    alpha, beta = _scalar(scale, a.dtype), _scalar(add, a.dtype)
    blas = cupy.cuda.cublas
    gemm = blas.sgemmStridedBatched if a.dtype.char == "f" else blas.dgemmStridedBatched
    # cuBLAS reads columns first, so it is asked for the transpose, bᵀ aᵀ.
    gemm(
        cupy.cuda.get_cublas_handle(), b_flipped, a_flipped, columns, rows, depth,
        alpha[1], b.data.ptr, b_pitch, b_step, a.data.ptr, a_pitch, a_step,
        beta[1], out.data.ptr, *_described(out)[2:], len(out) if out.ndim == 3 else 1,
    )  # fmt: skip
    return out
