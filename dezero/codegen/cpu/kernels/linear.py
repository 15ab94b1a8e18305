"""Matrix products of any sizes and layouts. One kernel for each combination of dtypes does all."""

import functools
import math
from typing import Any

import numpy as np

from dezero import dtypes
from dezero.codegen.cpu.blocked import Operands, multiply_together, parts_for
from dezero.codegen.cpu.code import Integer, KernelCode, Pointer, Vector
from dezero.codegen.cpu.few_rows import MOST_ROWS, multiply_few_rows
from dezero.codegen.cpu.launch import generated
from dezero.codegen.cpu.tile import Matrix, Size, vector_lanes
from dezero.cuda import Array
from dezero.kernels import linear as kernels
from dezero.kernels.dispatch import tunes

DType = np.dtype[Any]


@generated
def _kernel(code: KernelCode, few_rows: bool, of_a: DType, of_b: DType, of_c: DType) -> None:
    """c = a @ b + bias, for a stack with two axes. c is dense, and the bias may be None."""
    dtype = dtypes.accumulator(of_c)
    a, b, c, bias = (code.operand(i, kind) for i, kind in enumerate((of_a, of_b, of_c, dtype)))
    outer, inner, m, n, k, *strides = map(code.integer, range(4, 17))

    # Without a bias, each vector reads the same zeros. That is cheaper than a branch.
    zeros = code.scratch(vector_lanes(dtype), dtype)
    zeros.store(code.vector(0, dtype, vector_lanes(dtype)))
    addend = Pointer(code, code.select(bias.is_given(), bias.address, zeros.address), dtype)
    addend_step = code.choose(bias.is_given(), 1, 0)

    def operands(index: Integer) -> Operands:
        left, right = (
            Matrix(x.at((index // inner, steps[0]), (index % inner, steps[1])), *steps[2:])
            for x, steps in ((a, strides[:4]), (b, strides[4:]))
        )
        result = Matrix(c.at((index, m * n)), n)

        def finish(i: Size, j: Size, sums: Vector) -> None:
            result.store(i, j, sums + addend.at((j, addend_step)).load(sums.lanes))

        return Matrix(left.start, left.row_stride) if few_rows else left, right, finish

    multiply = multiply_few_rows if few_rows else multiply_together
    multiply(code, dtype, (m, n, k), outer * inner, operands)


@functools.cache
def _result_dtype(of_a: DType, of_b: DType) -> DType | None:
    """None if there is no native code for these."""
    if not all(dtypes.is_single_or_double(x) or dtypes.is_half(x) for x in (of_a, of_b)):
        return None
    return kernels.product_dtype(of_a, of_b) if of_a.isnative and of_b.isnative else None


def _readable(x: Array) -> tuple[Array, int, int]:
    """x (..., M, N), or a copy if neither rows nor columns lie along the memory; its strides."""
    size, (down, across) = x.itemsize, x.strides[-2:]
    if x.flags.aligned:
        if across == size:
            return x, down // size, 1
        if down == size:
            return x, 1, across // size
    return x.copy(), x.shape[-1], 1


def product(a: Array, b: Array, bias: Array | None, shape: tuple[int, ...]) -> Any:
    """a (m, k) @ b (k, n) + bias as a new array of `shape`, or NotImplemented.

    a and b may also be two stacks with the same two leading axes.
    """
    dtype = _result_dtype(a.dtype, b.dtype)
    (m, k), n = a.shape[-2:], b.shape[-1]
    if dtype is None or b.shape[-2] != k or not (a.size and b.size):
        return NotImplemented
    if bias is not None:
        if type(bias) is not np.ndarray or bias.shape != (n,) or bias.dtype != dtype:
            return NotImplemented
        bias = np.ascontiguousarray(bias, dtypes.accumulator(dtype))
    elif n == 1 < m:  # The transpose has one row, and the same place in memory.
        a, b, m, n = b.swapaxes(-1, -2), a.swapaxes(-1, -2), n, m
    few_rows = m <= MOST_ROWS
    if few_rows:
        a, a_row, a_column = np.ascontiguousarray(a, dtypes.accumulator(dtype)), k, 1
    else:
        a, a_row, a_column = _readable(a)
    b, b_row, b_column = _readable(b)
    stack, a_steps, b_steps = (1, 1), [0, 0], [0, 0]
    if a.ndim > 2:
        stack = a.shape[:2]
        a_steps, b_steps = ([step // x.itemsize for step in x.strides[:2]] for x in (a, b))
    c = np.empty(shape, dtype)
    _kernel(few_rows, a.dtype, b.dtype, dtype)(
        parts_for(stack[0] * stack[1], m, n, k),
        *(a, b, c, bias, *stack, m, n, k),
        *(*a_steps, a_row, a_column, *b_steps, b_row, b_column),
    )
    return c


@tunes(kernels.linear, "cpu")
def linear(x: Array, W: Array, b: Array | None) -> Any:
    if W.ndim != 2 or not x.ndim:
        return NotImplemented
    return product(kernels.as_rows(x), W, b, (*x.shape[:-1], W.shape[1]))


@tunes(kernels.matmul, "cpu")
def matmul(a: Array, b: Array) -> Any:
    if not (a.ndim and b.ndim):
        return NotImplemented
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*stack, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))
    two_axes = (math.prod(stack[:-1]), math.prod(stack[-1:]))

    def stacked(x: Array) -> Array:
        x = _readable(x)[0]  # now, since a copy of the broadcast array could be far larger
        return np.broadcast_to(x, stack + x.shape[-2:]).reshape(two_axes + x.shape[-2:])

    a, b = a if a.ndim > 1 else a[None], b if b.ndim > 1 else b[:, None]
    return product(stacked(a), stacked(b), None, shape) if shape else NotImplemented
