"""A matrix product on one thread, which other kernels call from their parallel parts.

BLAS cannot serve there, since the parts run on its threads. It also copies both operands before
it starts, which is much of the time when a side is as short as a batch; this copies only one.
"""

from typing import Any

from dezero.kernels.cpu.jit import jit
from dezero.kernels.cpu.simd import (
    TILE_BYTES,
    TILE_ROWS,
    advance,
    copy_tile_row,
    multiply_tile,
    stack_buffer,
    tile_columns,
)

_DEPTH = 256  # of one block of b,
_BLOCK_BYTES = 192 << 10  # which stays in the second-level cache
_PANEL_BYTES = 8 * TILE_ROWS * _DEPTH
_EDGE_BYTES = TILE_ROWS * TILE_BYTES


@jit
def gemm(
    m: int, n: int, k: int, a: Any, a_row: int, a_step: int, b: Any, b_row: int, b_step: int,
    c: Any, c_row: int, start: Any, start_row: int,
) -> None:  # fmt: skip
    """c (m, n) = start + a (m, k) @ b (k, n) for k >= 1, on pointers with strides in elements.

    `start` is `c` itself to accumulate, a row with `start_row` 0 for a bias, or anything with a
    negative `start_row` for zero.
    """
    width = tile_columns(c)
    block, panel = stack_buffer(c, _BLOCK_BYTES), stack_buffer(c, _PANEL_BYTES)
    edge, zeros = stack_buffer(c, _EDGE_BYTES), stack_buffer(c, TILE_BYTES)
    for j in range(width):
        zeros[j] = 0
    full_depth = -(-k // -(-k // _DEPTH))  # equal parts
    span = _BLOCK_BYTES // (TILE_BYTES * full_depth) * width
    for j0 in range(0, n, span):
        columns = min(span, n - j0)
        for p0 in range(0, k, full_depth):
            depth = min(full_depth, k - p0)
            _pack(block, advance(b, p0 * b_row + j0 * b_step), b_row, b_step, depth, columns)
            base, base_row = (c, c_row) if p0 else (start, start_row)
            for i0 in range(0, m, TILE_ROWS):
                rows = min(TILE_ROWS, m - i0)
                left, left_row, left_step = advance(a, i0 * a_row + p0 * a_step), a_row, a_step
                if rows < TILE_ROWS or a_step % 256 == 0:  # such strides collide in the cache
                    for p in range(depth):
                        for i in range(TILE_ROWS):
                            panel[p * TILE_ROWS + i] = left[min(i, rows - 1) * a_row + p * a_step]
                    left, left_row, left_step = panel, 1, TILE_ROWS
                for j in range(0, columns, width):
                    out = advance(c, i0 * c_row + j0 + j)
                    add, add_row = advance(base, i0 * base_row + j0 + j), base_row
                    if base_row < 0:
                        add, add_row = zeros, 0
                    whole = rows == TILE_ROWS and j + width <= columns
                    multiply_tile(
                        depth, left, left_row, left_step, advance(block, j * depth), width,
                        out if whole else edge, c_row if whole else width,
                        add if whole else zeros, add_row if whole else 0,
                    )  # fmt: skip
                    if not whole:
                        for i in range(rows):
                            for q in range(min(width, columns - j)):
                                out[i * c_row + q] = add[i * add_row + q] + edge[i * width + q]


@jit
def _pack(block: Any, b: Any, b_row: int, b_step: int, depth: int, columns: int) -> None:
    """Copy b (depth, columns) as panels one tile wide. The last repeats its last column."""
    width = tile_columns(block)
    whole = columns // width * width
    if b_step == 1:
        for p in range(depth):
            for j in range(0, whole, width):
                copy_tile_row(advance(block, j * depth + p * width), advance(b, p * b_row + j))
    for j in range(whole if b_step == 1 else 0, columns, width):
        last = columns - 1 - j
        for p in range(depth):
            to, source = advance(block, j * depth + p * width), advance(b, p * b_row + j * b_step)
            for q in range(width):
                to[q] = source[min(q, last) * b_step]
