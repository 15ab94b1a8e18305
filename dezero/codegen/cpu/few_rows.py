"""Products of a few rows with a large matrix, as when a language model makes one token.

Their time is that of reading b from memory. So b is read once, where it lies and in its order,
and each piece of it serves all rows while it is in registers.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from dezero.codegen.cpu.blocked import Operands, by_layout, divide_up, piece
from dezero.codegen.cpu.code import CACHE_LINE, Integer, KernelCode, Register, Vector
from dezero.codegen.cpu.library import REGISTERS
from dezero.codegen.cpu.tile import (
    TILE_ROWS,
    Matrix,
    Size,
    finish_from,
    in_vectors,
    is_one,
    tile_columns,
    vector_lanes,
)

MOST_ROWS = 12
TASK_COLUMNS = 1024
DOT_ROWS, DOT_COLUMNS = 4, REGISTERS // 8  # dot products at a time, in half of the registers
PREFETCH_BYTES = 2048  # how far ahead of the dot products b is fetched
PREFETCH_LEVEL = 2  # The second cache can wait for more lines at once than the first.


def multiply_few_rows(
    code: KernelCode,
    dtype: np.dtype[Any],
    sizes: tuple[Size, Size, Size],
    count: Size,
    operands: Callable[[Integer], Operands],
) -> None:
    """As `blocked.multiply_together`, for up to `MOST_ROWS` rows. a's column stride should be 1."""
    m, n, k = sizes
    width = tile_columns(dtype)
    sums = Matrix(code.scratch(MOST_ROWS * (TASK_COLUMNS + width), dtype), TASK_COLUMNS + width)
    turns = divide_up(divide_up(n, TASK_COLUMNS) * count, code.parts)
    across = code.smaller(turns * code.parts // count, divide_up(n, width))
    with code.tasks(across * count) as task:
        a, b, finish = operands(task // across)
        first, stop = piece(code, n, width, task % across, across)

        def add_up(block: Matrix) -> None:
            method = _add_dot_products if is_one(block.row_stride) else _add_rows_of_b
            method(code, (m, stop - first, k), a, block, sums)

        with code.repeat(0, m) as i, code.repeat(0, stop - first, width) as j:
            sums.store(i, j, code.vector(0, dtype, width))
        by_layout(code, b.at(0, first), add_up)
        finish_from(sums, m, stop - first, lambda i, j, x: finish(i, first + j, x))


def _prefetch(b: Matrix, i: Size, j: Size, lanes: int) -> None:
    for column in range(0, lanes, CACHE_LINE // b.start.dtype.itemsize):
        b.prefetch(i, j + column)


def _add_rows_of_b(code: KernelCode, sizes: Any, a: Matrix, b: Matrix, sums: Matrix) -> None:
    """For b's rows along the memory: a tile of b stays in registers while the rows of a pass."""
    (m, n, k), dtype = sizes, sums.start.dtype

    def add_tile(p: Size, height: int, j: Size, width: int) -> None:
        lanes = min(width, vector_lanes(dtype))
        columns = range(0, width, lanes)
        tile = [[b.load(p + q, j + c, lanes, dtype) for c in columns] for q in range(height)]
        for q in range(height):
            _prefetch(b, p + q + TILE_ROWS, j, width)
        with code.repeat(0, m) as i:
            totals = [sums.load(i, j + c, lanes, dtype) for c in columns]
            for q, ys in enumerate(tile):
                x = a.load(i, p + q, 1, dtype).pick([0] * lanes)
                totals = [x.multiply_add(y, total) for y, total in zip(ys, totals, strict=True)]
            for c, total in zip(columns, totals, strict=True):
                sums.store(i, j + c, total)

    def add_rows(p: Size, height: int) -> None:
        in_vectors(code, n, tile_columns(dtype), lambda j, width: add_tile(p, height, j, width))

    in_vectors(code, k, TILE_ROWS, add_rows)


def _add_dot_products(code: KernelCode, sizes: Any, a: Matrix, b: Matrix, sums: Matrix) -> None:
    """For b's columns along the memory: each sum is a vector, whose lanes are added at the end."""
    (m, n, k), dtype = sizes, sums.start.dtype
    lanes, line = vector_lanes(dtype), CACHE_LINE // b.start.dtype.itemsize
    lines, whole = k // line, k // lanes * lanes
    ahead = DOT_COLUMNS + PREFETCH_BYTES // (k * b.start.dtype.itemsize)

    def add_dots(i: Size, height: int, j: Size) -> None:
        rows = [a.at(i + r, 0) for r in range(height)]
        columns = [b.at(0, code.smaller(j + c, n - 1)) for c in range(DOT_COLUMNS)]
        totals = [[Register(code.vector(0, dtype, lanes)) for _ in columns] for _ in rows]

        def add_terms(p: Size, count: int) -> None:
            xs, ys = [x.at(0, p) for x in rows], [y.at(p, 0) for y in columns]
            if height == 1:  # Nothing that is loaded from b serves twice.
                pieces = [xs[0].load(0, q, lanes, dtype) for q in range(0, count, lanes)]
                for total, part in zip(totals[0], ys, strict=True):
                    total.set(part.add_dot(pieces, total.get()))
                return
            for q in range(0, count, lanes):
                right = [y.load(q, 0, lanes, dtype, axis=0) for y in ys]
                for x, row in zip(xs, totals, strict=True):
                    left = x.load(0, q, lanes, dtype)
                    for total, y in zip(row, right, strict=True):
                        total.set(left.multiply_add(y, total.get()))

        with code.repeat(0, lines, hot=True) as turn:
            for column in columns:
                column.prefetch(turn * line, ahead, PREFETCH_LEVEL)
            add_terms(turn * line, line)
        with code.repeat(lines * line, whole, lanes) as p:
            add_terms(p, lanes)
        for r, row in enumerate(totals):
            sums.store(i + r, j, _sums_of_lanes([total.get() for total in row]))

    with code.repeat(0, n, DOT_COLUMNS) as j, code.repeat(0, m, DOT_ROWS) as i:
        for height in range(1, min(m, DOT_ROWS) + 1 if isinstance(m, int) else DOT_ROWS + 1):
            with code.if_then(code.smaller(m - i, DOT_ROWS).equals(height)):
                add_dots(i, height, j)
    with code.repeat(whole, k) as p, code.repeat(0, n) as j, code.repeat(0, m) as i:
        x, y = a.load(i, p, 1, dtype), b.load(p, j, 1, dtype)
        sums.store(i, j, x.multiply_add(y, sums.load(i, j, 1, dtype)))


def _sums_of_lanes(xs: list[Vector]) -> Vector:
    """One lane for the sum of each vector. Their number is a power of two."""
    run = xs[0].lanes  # so many neighbouring lanes belong to one sum
    while run > 1 or len(xs) > 1:
        pairs = list(zip(xs[::2], xs[1::2], strict=True)) if len(xs) > 1 else [(xs[0], None)]
        lanes, half = range(xs[0].lanes * min(len(xs), 2)), run // 2
        if not half:
            xs = [x.pick(lanes, y) for x, y in pairs]
            continue
        lower = [lane for lane in lanes if not lane & half]
        xs = [x.pick(lower, y) + x.pick([i + half for i in lower], y) for x, y in pairs]
        run = half
    return xs[0]
