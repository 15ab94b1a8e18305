"""A whole matrix product, as loops around the tile that keep its operands in the caches.

A block of b is copied into panels, and stays in the second-level cache. A few rows of a at a time
stay in the first-level cache, while their tiles pass along that block. Weights are copied like any
other b, at each call: a copy that was kept would have to be compared with them, which costs as
much, since NumPy does not tell when an array is written to.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from dezero.codegen.cpu.code import INT, Integer, KernelCode, Pointer, Vector
from dezero.codegen.cpu.tile import (
    TILE_ROWS,
    Finish,
    Matrix,
    Size,
    Tile,
    copy_panels,
    emit_tile,
    is_one,
    pack_panels,
    tile_columns,
    vector_lanes,
)
from dezero.kernels.linear import READING_COST

WORK_PER_PART = 200_000  # multiplications

BLOCK_DEPTH = 256
BLOCK_BYTES = 192 << 10  # of b
BLOCK_ROWS = 86 * TILE_ROWS  # whose unfinished sums wait for the next block of the depth
PACKED_ROWS = 8 * TILE_ROWS  # of a, if it must be copied: these fill whole cache lines
IN_PLACE_BYTES = 32 << 10  # A b that is no larger is read where it lies.

# What it costs to start a task, as so many more rows (copying b) and columns (reading a).
START_ROWS, START_COLUMNS = 8, 16
TURNS = 4  # Cores differ in speed, so expect to wait for one quarter of the last task.

Span = tuple[Size, Size]
Operands = tuple[Matrix, Matrix, Finish]
"""a (m, k) and b (k, n), and what gets the sums of a @ b with their row and column.

If neither of a matrix's strides is an int, then one of them must be 1 at run time.
"""


def multiply(
    code: KernelCode,
    dtype: np.dtype[Any],
    sizes: tuple[Size, Size, Size],
    a: Matrix,
    b: Matrix,
    finish: Finish,
    long_finish: bool = False,
) -> None:
    """One product on one thread, summed in `dtype`. The sizes (m, n, k) are at least 1."""
    product = _Product(code, dtype, sizes, long_finish)
    (m, n, _), span = sizes, product.span
    with code.repeat(0, m, BLOCK_ROWS) as i, code.repeat(0, n, span) as j:
        rows, columns = (i, code.smaller(i + BLOCK_ROWS, m)), (j, code.smaller(j + span, n))
        product.multiply_block((a, b, finish), rows, columns)


def multiply_together(
    code: KernelCode,
    dtype: np.dtype[Any],
    sizes: tuple[Size, Size, Size],
    count: Size,
    operands: Callable[[Integer], Operands],
    long_finish: bool = False,
) -> None:
    """`count` products, divided among all parts of the kernel. This uses its `tasks`.

    Each sum is added up in the same order, however many parts there are.
    """
    product, (m, n, _) = _Product(code, dtype, sizes, long_finish), sizes
    down, across = product.grid(count)
    with code.tasks(down * across * count) as task:
        rows = piece(code, m, TILE_ROWS, task // across % down, down)
        columns = piece(code, n, product.width, task % across, across)
        product.multiply_block(operands(task // (down * across)), rows, columns)


def parts_for(count: int, m: int, n: int, k: int) -> int:
    """How many threads `count` products can keep busy."""
    return max(1, count * (m + READING_COST) * n * k // WORK_PER_PART)


def divide_up(n: Size, divisor: Size) -> Size:
    return (n + divisor - 1) // divisor


def piece(code: KernelCode, total: Size, unit: int, index: Integer, count: Integer) -> Span:
    """One of `count` nearly equal pieces of `range(total)`, cut at multiples of `unit`."""
    start, stop = (i * divide_up(total, unit) // count * unit for i in (index, index + 1))
    return start, code.smaller(stop, total)


def by_layout(code: KernelCode, x: Matrix, body: Callable[[Matrix], None]) -> None:
    """Run `body` on `x`, with the stride that is 1 as a constant, so that it reads vectors."""
    if isinstance(x.row_stride, int) or isinstance(x.column_stride, int):
        body(x)
        return
    with code.if_else(x.column_stride.equals(1)) as (plain, transposed):
        with plain:
            body(replace(x, column_stride=1))
        with transposed:
            body(replace(x, row_stride=1))


class _Product:
    def __init__(
        self, code: KernelCode, dtype: np.dtype[Any], sizes: tuple[Size, ...], long_finish: bool
    ) -> None:
        self.code, self.dtype, self.long_finish = code, dtype, long_finish
        self.m, self.n, self.k = sizes
        self.width = tile_columns(dtype)
        depth = divide_up(self.k, divide_up(self.k, BLOCK_DEPTH))  # in equal blocks
        self.depth = divide_up(depth, vector_lanes(dtype)) * vector_lanes(dtype)
        self.span = self.columns_in_block(self.depth)
        self.is_deep = not isinstance(self.k, int) or self.k > BLOCK_DEPTH
        self.packed_b = code.scratch(BLOCK_BYTES // dtype.itemsize, dtype)
        stride = BLOCK_DEPTH + self.width  # off a power of two, whose rows would evict each other
        self.packed_a = Matrix(code.scratch(PACKED_ROWS * stride, dtype), stride)
        if self.is_deep:
            self.unfinished = code.scratch(
                BLOCK_ROWS * self.columns_in_block(BLOCK_DEPTH // 2), dtype
            )

    def columns_in_block(self, depth: Size) -> Size:
        return BLOCK_BYTES // (self.dtype.itemsize * self.width) // depth * self.width

    def grid(self, count: Size) -> tuple[Integer, Integer]:
        """Into how many pieces to cut the rows and the columns, so that all parts end early."""
        code, parts = self.code, self.code.parts
        tiles_down, tiles_across = divide_up(self.m, TILE_ROWS), divide_up(self.n, self.width)
        fewest_down, fewest_across = divide_up(self.m, BLOCK_ROWS), divide_up(self.n, self.span)
        best = [code.reserve(INT) for _ in range(3)]
        code.store(INT(np.iinfo(np.int64).max), best[0])
        with code.repeat(
            fewest_down, code.smaller(fewest_down + TURNS * parts, tiles_down + 1)
        ) as down:
            turns = divide_up(down * fewest_across * count, parts)
            across = code.smaller(turns * parts // (down * count), tiles_across)
            rows = divide_up(tiles_down, down) * TILE_ROWS + START_ROWS
            columns = divide_up(tiles_across, across) * self.width + START_COLUMNS
            time = (TURNS * turns + 1) * rows * columns
            with code.if_then(time < code.load(best[0])):
                for value, place in zip((time, down, across), best, strict=True):
                    code.store(value, place)
        return Integer(code, code.load(best[1])), Integer(code, code.load(best[2]))

    def tiles(self, span: Span, total: Size, size: int, body: Callable[[Size, Size], None]) -> None:
        """Run `body(first, length)` over `range(*span)`, with constant lengths if `total` is."""
        if isinstance(total, int):
            self.code.blocks(span, total, size, body)
        else:
            with self.code.repeat(*span, size) as first:
                body(first, self.code.smaller(span[1] - first, size))

    def multiply_block(self, operands: Operands, rows: Span, columns: Span) -> None:
        """At most `BLOCK_ROWS` rows and `span` columns of the product."""
        code, (a, b, finish) = self.code, operands

        def one_tile(i: Size, height: Size, j: Size, width: Size) -> None:
            done = code.append_basic_block()
            for row in range(TILE_ROWS, 2 * TILE_ROWS):  # a piece of the next rows at each tile
                left.prefetch(i - top + row, j - columns[0])

            def add_up(tile: Tile) -> None:
                tile.multiply(depth, left.at(i - top, 0), panel_of_b(j))
                if self.is_deep:
                    self.carry(tile, i - rows[0], j - columns[0], p, done)

            def finish_tile(row: Size, column: Size, sums: Vector) -> None:
                finish(i + row, j + column, sums)

            emit_tile(code, self.dtype, height, width, add_up, finish_tile, self.long_finish)
            code.branch(done)
            code.position_at_end(done)

        def row_of_tiles(i: Size, height: Size) -> None:
            self.tiles(columns, self.n, self.width, lambda j, n: one_tile(i, height, j, n))

        with code.repeat(0, self.k, self.depth) as p:
            depth = code.smaller(self.k - p, self.depth) if self.is_deep else self.k
            panel_of_b = self.prepare_b(b.at(p, 0), depth, columns)
            with code.repeat(*rows, PACKED_ROWS) as top:
                bottom = code.smaller(top + PACKED_ROWS, rows[1])
                left = self.prepare_a(a.at(top, p), bottom - top, depth)
                self.tiles((top, bottom), self.m, TILE_ROWS, row_of_tiles)

    def carry(self, tile: Tile, i: Size, j: Size, p: Integer, done: Any) -> None:
        """Add the sums of the earlier depth. Unless it is the last, keep them and go to `done`."""
        code = self.code
        kept = Matrix(self.unfinished.at((i, self.span), (j, TILE_ROWS)), self.width)
        with code.if_then(p > 0):
            for row, sums in enumerate(tile.sums):
                for (column, lanes), total in zip(tile.vectors, sums, strict=True):
                    total.set(total.get() + kept.load(row, column, lanes, self.dtype))
        with code.if_then(p + self.depth < self.k):
            tile.each(kept.store)
            code.branch(done)

    def prepare_b(self, b: Matrix, depth: Size, columns: Span) -> Callable[[Size], Matrix]:
        """A function from a tile's first column to its panel."""
        first, stop = columns
        known = all(isinstance(n, int) for n in (self.n, self.depth, b.row_stride))
        small = known and self.depth * abs(b.row_stride) * self.dtype.itemsize <= IN_PLACE_BYTES
        if small and is_one(b.column_stride) and b.start.dtype == self.dtype:
            return lambda j: b.at(0, j)

        def pack(block: Matrix) -> None:
            pack_panels(self.packed_b, block, depth, stop - first, self.width)

        by_layout(self.code, b.at(0, first), pack)
        return lambda j: Matrix(self.packed_b.at((j - first, depth)), self.width)

    def prepare_a(self, a: Matrix, rows: Size, depth: Size) -> Matrix:
        """Some rows of a. They are copied unless they lie along the memory, in the right dtype."""
        code, dtype, copy = self.code, self.dtype, self.packed_a
        converts = a.start.dtype != dtype
        known = isinstance(a.row_stride, int) or isinstance(a.column_stride, int)
        read_seldom = isinstance(self.n, int) and self.n <= 2 * self.width
        if known and not converts and (is_one(a.column_stride) or read_seldom):
            return a

        def pack(x: Matrix) -> None:
            if converts or not is_one(x.column_stride):
                copy_panels(lambda p: copy.at(0, p), x, rows, depth, vector_lanes(dtype), dtype)

        by_layout(code, a, pack)
        if known or converts:
            return copy
        plain = a.column_stride.equals(1)
        start = Pointer(code, code.select(plain, a.start.address, copy.start.address), dtype)
        return Matrix(start, code.choose(plain, a.row_stride, copy.row_stride))
