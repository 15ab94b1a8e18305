"""Emits a product of a compiled function, whose sizes and strides are all constants."""

import math

import numpy as np

from dezero.codegen.cpu import blocked, few_rows
from dezero.codegen.cpu.code import KernelCode, Pointer, Vector
from dezero.codegen.cpu.instructions import astype
from dezero.codegen.cpu.int8 import Int8Matrix
from dezero.codegen.cpu.loops import emit_turn
from dezero.codegen.cpu.tile import Matrix, Size, tile_columns
from dezero.codegen.scheduling.kernels import Operand, ProductKernel
from dezero.dtypes import accumulator

SHARING_COST = 4  # Small loops around a product run on one core, which must fetch the others' sums.
LONG_EPILOGUE = 6  # instructions, beyond which it is not emitted for each register of a tile


def product_parts(kernel: ProductKernel) -> int:
    """How many threads the product can keep busy."""
    *stack, m, n = kernel.epilogue.shape
    parts = blocked.parts_for(math.prod(stack), m, n, kernel.depth)
    return parts if _has_few_rows(kernel) else max(1, parts // SHARING_COST)


def _has_few_rows(kernel: ProductKernel) -> bool:
    """Whether the time goes to reading b."""
    (*_, m, n), dtype = kernel.epilogue.shape, accumulator(kernel.epilogue.operands[0].dtype)
    return m <= few_rows.MOST_ROWS and n * kernel.depth * dtype.itemsize > blocked.IN_PLACE_BYTES


def emit_product(code: KernelCode, kernel: ProductKernel) -> None:
    epilogue, (sums_operand, *others) = kernel.epilogue, kernel.epilogue.operands
    (*stack, m, n), k, dtype = epilogue.shape, kernel.depth, accumulator(sums_operand.dtype)
    long_finish = len(epilogue.body) > LONG_EPILOGUE

    def matrix(position: int, x: Operand, index: Size) -> Matrix:
        start, (*steps, down, across) = code.operand(position, x.dtype), x.strides
        for length, step in zip(stack[::-1], steps[::-1], strict=True):
            start, index = start.at((index % length, step)), index // length
        return Matrix(start, down, across)

    def operands(index: Size) -> blocked.Operands:
        a, b, *arrays = (matrix(i, x, index) for i, x in enumerate((*kernel.factors, *others)))
        if b.start.dtype == np.int8:
            b = Int8Matrix.of(b.start, arrays.pop(0).start, k, n, kernel.transposed)

        def finish(i: Size, j: Size, sums: Vector) -> None:
            held = Pointer.on_stack(code, sums.lanes, sums_operand.dtype)
            held.store(astype(sums, held.dtype))
            emit_turn(code, epilogue, [held, *(x.pointer(i, j) for x in arrays)], sums.lanes)
            for x in arrays if long_finish else ():
                if x.row_stride and x.column_stride:
                    x.prefetch(i, j + 2 * tile_columns(dtype))

        return a, b, finish

    sizes, count = (m, n, k), math.prod(stack)
    if _has_few_rows(kernel):
        few_rows.multiply_few_rows(code, dtype, sizes, count, operands)
    elif product_parts(kernel) > 1:
        blocked.multiply_together(code, dtype, sizes, count, operands, long_finish)
    else:
        with code.repeat(0, count) as index:
            blocked.multiply(code, dtype, sizes, *operands(index), long_finish)
