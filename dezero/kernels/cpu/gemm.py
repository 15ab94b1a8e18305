"""A matrix product on one thread, which other kernels call from their parallel parts.

BLAS cannot serve there, since the parts run on its threads. It also copies both operands before
it starts, which is much of the time when a side is as short as a batch; this copies only one.
"""

from typing import Any

from dezero.cuda import Array
from dezero.kernels.cpu.gemm_tile import multiply_any_tile, pack_square, pack_vector, vector_lanes
from dezero.kernels.cpu.jit import ONE, inner
from dezero.kernels.cpu.simd import (
    HAS_WIDE_FMA,
    TILE_BYTES,
    TILE_ROWS,
    advance,
    stack_buffer,
    tile_columns,
)

FROM_ZERO = -ONE

_DEPTH = 256  # of one block of b,
_BLOCK_BYTES = 128 << 10  # which stays in the second-level cache
_ROOM_BYTES = _BLOCK_BYTES + 16 * TILE_BYTES  # the last square may reach beyond the block
_PANEL_BYTES = 8 * TILE_ROWS * _DEPTH + TILE_BYTES


def suit(*arrays: Array) -> bool:
    """Whether all have one floating dtype, and are dense and writable: one compiled signature."""
    dtype = arrays[0].dtype
    for array in arrays:
        if (array.dtype is not dtype and array.dtype != dtype) or not array.flags.carray:
            return False
    return HAS_WIDE_FMA and dtype.char in "fd" and dtype.isnative


@inner
def gemm(
    m: int, n: int, k: int, a: Any, a_row: int, a_step: int, b: Any, b_row: int, b_step: int,
    c: Any, c_row: int, start: Any, start_row: int,
) -> None:  # fmt: skip
    """c (m, n) = start + a (m, k) @ b (k, n) for k >= 1, on pointers with strides in elements.

    One of b's strides is 1. `start` is `c` itself to accumulate, a row with `start_row` 0 for a
    bias, or anything with `start_row` FROM_ZERO.
    """
    width, lanes = tile_columns(c), vector_lanes(c)
    block, panel = stack_buffer(c, _ROOM_BYTES), stack_buffer(c, _PANEL_BYTES)
    zeros = stack_buffer(c, TILE_BYTES)
    for j in range(0, width, lanes):
        pack_vector(advance(zeros, j), b, 0, 0)
    full_depth = -(-k // -(-k // _DEPTH))  # equal parts
    span = _BLOCK_BYTES // (TILE_BYTES * full_depth) * width
    for j0 in range(0, n, span):
        columns = min(span, n - j0)
        for p0 in range(0, k, full_depth):
            depth, right = min(full_depth, k - p0), advance(b, p0 * b_row + j0 * b_step)
            # Copy the block as panels (depth, width), reading along its memory.
            if b_step == 1:
                for p in range(depth):
                    for j in range(0, columns, lanes):
                        to = advance(block, j // width * width * depth + j % width + p * width)
                        pack_vector(to, advance(right, p * b_row + j), b_row, columns - j)
            else:
                for j in range(0, columns, lanes):
                    for p in range(0, depth, lanes):
                        to = advance(block, j // width * width * depth + j % width + p * width)
                        source = advance(right, p + j * b_step)
                        pack_square(to, source, b_step, columns - j, depth - p)
            base, base_row = (c, c_row) if p0 else (start, start_row)
            for i in range(0, m, TILE_ROWS):
                rows = min(TILE_ROWS, m - i)
                left, left_row, left_step = advance(a, i * a_row + p0 * a_step), a_row, a_step
                if a_row == 1 and lanes >= TILE_ROWS and columns > width:  # a is transposed
                    for p in range(depth):
                        to = advance(panel, p * TILE_ROWS)
                        pack_vector(to, advance(left, p * a_step), a_step, rows)
                    left, left_step = panel, TILE_ROWS
                for j in range(0, columns, width):
                    add, add_row = advance(base, i * base_row + j0 + j), base_row
                    if base_row < 0:
                        add, add_row = zeros, 0
                    multiply_any_tile(
                        rows, min(width, columns - j), depth, left, left_row, left_step,
                        advance(block, j * depth), advance(c, i * c_row + j0 + j), c_row,
                        add, add_row,
                    )  # fmt: skip
