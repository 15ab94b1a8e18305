"""A parallel matrix product that finds the elements of its operands through tables of offsets.

Element (i, p) of a patch matrix lies at the offset of window i plus the offset of tap p. So this
product multiplies by a patch matrix, or by its transpose, that is never built.
"""

from typing import Any, NamedTuple

import numpy as np

from dezero.cuda import Array
from dezero.kernels.cpu.images import at
from dezero.kernels.cpu.indexed_tile import gather_row, multiply_indexed_tile
from dezero.kernels.cpu.simd import (
    TILE_BYTES,
    TILE_ROWS,
    VECTOR_BYTES,
    advance,
    copy_tile_row,
    pointer,
    stack_buffer,
    tile_columns,
)
from dezero.kernels.cpu.threads import MIN_WORK, parallel, thread_count

_BLOCK_BYTES = 192 << 10  # of b, copied so that it stays in the second-level cache
_MAX_DEPTH = 768  # of one block
_MIN_SPAN = 128  # its width
_PRODUCTS_PER_THREAD = 8 * MIN_WORK


class Matrices(NamedTuple):
    """One matrix per group. Offsets count elements from the start of `array`.

    Element (i, j) of group g is at `g * group + rows[i] + columns[j]`. The left operand has a
    table of `columns`; the right one has a stride there, and the result has the stride 1.
    """

    array: Array
    group: int
    rows: Array
    columns: Any = 1


def _can_pair(a_group: int, groups: int, n: int, itemsize: int) -> bool:
    """Whether vectors can run across the groups, each of which is one column (as in depthwise)."""
    return a_group == n == 1 and groups * itemsize % VECTOR_BYTES == 0


def multiply(a: Matrices, b: Matrices, c: Matrices, groups: int, n: int, bias: Array) -> None:
    """c (m, n) = a (m, k) @ b (k, n) + bias for each group, with bias (groups · n,) and k >= 1."""
    if c.group == 1 and _can_pair(a.group, groups, n, bias.itemsize):
        _run(a, b._replace(columns=b.group), c, 1, groups, bias, 1, True)
    else:
        _run(a, b, c, groups, n, bias, 1, None)


def product(a: Matrices, b: Matrices, groups: int, n: int) -> Array:
    """a @ b as a new array (m, groups · n). If k is the longest side, threads take parts of it."""
    m, k, width, dtype = len(a.rows), len(b.rows), groups * n, a.array.dtype
    paired = _can_pair(a.group, groups, n, dtype.itemsize) or None
    if paired:
        b, groups, n = b._replace(columns=b.group), 1, groups
    cuts = min(k, _threads(m * n * k)) if groups == 1 and k >= max(m, n) else 1
    partial = np.empty((cuts, m, width), dtype)
    c = Matrices(partial, m * width if cuts > 1 else n, np.arange(0, m * width, width))
    _run(a, b, c, groups, n, np.zeros(width, dtype), cuts, paired)
    return partial[0] if cuts == 1 else partial.sum(axis=0)


def _threads(products: int) -> int:
    return max(1, min(thread_count(), products // _PRODUCTS_PER_THREAD))


def _run(
    a: Matrices, b: Matrices, c: Matrices, groups: int, n: int, bias: Array, cuts: int,
    paired: bool | None,
) -> None:  # fmt: skip
    """Give each thread some rows or columns, or one of `cuts` parts of the depth.

    The results of those parts are `c.group` apart. `paired` is None rather than False, so that
    Numba compiles that variant only for programs that use it.
    """
    m, k, item = len(a.rows), len(b.rows), bias.itemsize
    threads, width = _threads(groups * m * n * k), TILE_BYTES // item
    grid = (1, 1, cuts) if cuts > 1 else (threads, 1, 1) if m >= n else (1, threads, 1)
    deepest = min(_MAX_DEPTH, _BLOCK_BYTES // item // min(_MIN_SPAN, -(-n // width) * width))
    depth = -(-k // -(-k // deepest))  # equal parts
    span = _BLOCK_BYTES // TILE_BYTES // depth * width
    addresses = tuple(x.ctypes.data for x in (a.array, b.array, c.array, bias))
    _multiply(
        threads * MIN_WORK, bias.dtype.type(0), addresses, (a.group, b.group, c.group),
        a.rows, a.columns, b.rows, b.columns, c.rows, (groups, m, n, k), grid, depth, span,
        paired,
    )  # fmt: skip


@parallel
def _multiply(
    part: int, parts: int, zero: Any, addresses: Any, group_steps: Any, a_rows: Array,
    a_columns: Array, b_rows: Array, b_step: int, c_rows: Array, sizes: Any, grid: Any,
    full_depth: int, span: int, paired: bool | None,
) -> None:  # fmt: skip
    groups, m, n, k = sizes
    like = at(0, zero)
    width = tile_columns(like)
    block = stack_buffer(like, _BLOCK_BYTES)
    panels, pieces = (n + width - 1) // width, grid[0] * grid[1] * grid[2]
    for job in range(part, groups * pieces, parts):
        g, piece = job // pieces, job % pieces
        row, column, cut = piece % grid[0], piece % grid[1], piece % grid[2]  # one is split
        a = advance(at(addresses[0], zero), g * group_steps[0])
        b = advance(at(addresses[1], zero), g * group_steps[1])
        c = advance(at(addresses[2], zero), (g + cut) * group_steps[2])
        bias = advance(at(addresses[3], zero), g * n)
        first_i, stop_i = m * row // grid[0], m * (row + 1) // grid[0]
        first_p, stop_p = k * cut // grid[2], k * (cut + 1) // grid[2]
        stop_j = min(n, panels * (column + 1) // grid[1] * width)
        for j0 in range(panels * column // grid[1] * width, stop_j, span):
            columns = min(span, stop_j - j0)
            for p0 in range(first_p, stop_p, full_depth):
                depth = min(full_depth, stop_p - p0)
                for j in range(0, columns, width):
                    for p in range(depth):
                        to = advance(block, j * depth + p * width)
                        source = advance(b, pointer(b_rows)[p0 + p] + (j0 + j) * b_step)
                        if b_step == 1 and j + width <= columns:
                            copy_tile_row(to, source)
                        else:
                            gather_row(to, source, b_step, columns - j)
                for i in range(first_i, stop_i, TILE_ROWS):
                    for j in range(0, columns, width):
                        multiply_indexed_tile(
                            min(TILE_ROWS, stop_i - i), min(width, columns - j), depth,
                            a, advance(pointer(a_rows), i), advance(pointer(a_columns), p0),
                            advance(block, j * depth), c, advance(pointer(c_rows), i),
                            bias, j0 + j, p0 == first_p, paired,
                        )  # fmt: skip
