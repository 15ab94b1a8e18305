"""The tile: a few rows and columns of a product, which stay in registers while they are summed.

Matrix products, convolution and attention are all loops around `emit_tile`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from llvmlite import ir

from dezero.codegen.cpu.code import Code, Integer, Pointer, Register, Vector, element_type
from dezero.codegen.cpu.instructions import astype
from dezero.codegen.cpu.library import REGISTERS, VECTOR_BYTES

Size = Any
"""A Python int, which gives exact code, or an `Integer` that is known only at run time."""

TILE_ROWS = 6
TILE_VECTORS = REGISTERS // 8  # in each row, so that the sums take three quarters of the registers
SUMS_PER_TURN = 48  # of a full tile's loop, so that counting the turns costs little
SHORT_VECTOR = 4  # lanes, for the end of a row
PREFETCH_ROWS = 6  # The processor does not foresee reads that lie a whole row apart.

Finish = Callable[[Size, Size, Vector], None]
"""`finish(row, column, sums)` emits what happens to the sums from that place of a tile on."""


def vector_lanes(dtype: np.dtype[Any]) -> int:
    return VECTOR_BYTES // dtype.itemsize


def tile_columns(dtype: np.dtype[Any]) -> int:
    return TILE_VECTORS * vector_lanes(dtype)


def is_one(stride: Size) -> bool:
    """Whether `stride` is known to be 1 while the code is written."""
    return isinstance(stride, int) and stride == 1


@dataclass(frozen=True)
class Matrix:
    """Elements in memory, with strides that count elements.

    Tiles and `pack_panels` read only through `load`, so a subclass can decode another storage.
    """

    start: Pointer
    row_stride: Size
    column_stride: Size = 1

    def pointer(self, i: Size, j: Size) -> Pointer:
        return self.start.at((i, self.row_stride), (j, self.column_stride))

    def at(self, i: Size, j: Size) -> Matrix:
        """The matrix that begins at row `i` and column `j`."""
        return replace(self, start=self.pointer(i, j))

    def load(self, i: Size, j: Size, lanes: int, dtype: Any, axis: int = 1) -> Vector:
        """Elements from (i, j) on along `axis`, as `dtype`."""
        stride = (self.row_stride, self.column_stride)[axis]
        return astype(self.pointer(i, j).load(lanes, stride), dtype)

    def add_dot(self, xs: list[Vector], total: Vector) -> Vector:
        """`total` plus the products of `xs` with the start of the first column, lane by lane."""
        for q, x in enumerate(xs):
            total = x.multiply_add(self.load(q * x.lanes, 0, x.lanes, x.dtype, axis=0), total)
        return total

    def prefetch(self, i: Size, j: Size, level: int = 1) -> None:
        """Start to bring (i, j) into the cache. It may lie outside the matrix."""
        self.pointer(i, j).prefetch(level)

    def store(self, i: Size, j: Size, x: Vector) -> None:
        """Write along row `i`. This is the simplest `Finish`."""
        self.pointer(i, j).store(astype(x, self.start.dtype), self.column_stride)


class Tile:
    """Sums in registers, which start at zero.

    Attributes:
        rows: For each row of registers, the row that it stands for. Where a tile has more rows
            of registers than it needs, the last row repeats, so each is safe to read.
        vectors: For each vector of a row, its first column and its number of lanes.
        sums: By the positions in `rows` and in `vectors`.
    """

    def __init__(self, code: Code, dtype: np.dtype[Any], rows: list[Size], columns: int) -> None:
        self.code, self.dtype, self.rows = code, dtype, rows
        lanes = vector_lanes(dtype)
        self.vectors = [(j, min(lanes, columns - j)) for j in range(0, columns, lanes)]
        self.sums = [[Register(code.vector(0, dtype, n)) for _, n in self.vectors] for _ in rows]

    def add(self, left: Callable[[int], Vector], right: Callable[[int, int], Vector]) -> None:
        """Add one term, `left(r) * right(column, lanes)`, to each sum.

        `left(r)` is the one element for `rows[r]`.
        """
        ys = [right(column, lanes) for column, lanes in self.vectors]
        for r, sums in enumerate(self.sums):
            x = left(r)
            spread = {lanes: x.pick([0] * lanes) for lanes in {y.lanes: None for y in ys}}
            for total, y in zip(sums, ys, strict=True):
                total.set(spread[y.lanes].multiply_add(y, total.get()))

    def multiply(self, depth: Size, a: Matrix, b: Matrix) -> None:
        """Add a (rows, depth) @ b (depth, columns)."""
        lines = [a.at(row, 0) for row in self.rows]
        count = len(self.rows) * len(self.vectors)
        steps = SUMS_PER_TURN // count if count == TILE_ROWS * TILE_VECTORS else 1

        def add_term(p: Size, q: int) -> None:
            self.add(
                lambda r: lines[r].at(0, p).load(0, q, 1, self.dtype),
                lambda column, lanes: b.at(p, 0).load(q, column, lanes, self.dtype),
            )

        whole = _round_down(self.code, depth, steps)
        with self.code.repeat(0, whole, steps, hot=True) as p:
            for q in range(steps):
                add_term(p, q)
        if steps > 1:
            with self.code.repeat(whole, depth) as p:
                add_term(p, 0)

    def each(self, finish: Finish) -> None:
        for row, sums in enumerate(self.sums):
            for (column, _), total in zip(self.vectors, sums, strict=True):
                finish(row, column, total.get())


def emit_tile(
    code: Code,
    dtype: np.dtype[Any],
    rows: Size,
    columns: Size,
    add_up: Callable[[Tile], None],
    finish: Finish,
    long_finish: bool = False,
) -> None:
    """Compute a tile of 1 to `TILE_ROWS` rows and 1 to `tile_columns(dtype)` columns.

    Args:
        add_up: Emits the loops over the depth, around `Tile.add`, or calls `Tile.multiply`. It
            runs once for each shape of tile that may be needed. If `columns` is not a constant,
            the right operand is read in whole vectors: see `pack_panels`.
        finish: Gets each sum within `rows` and `columns` exactly once.
        long_finish: Emit `finish` in a loop, not once for each register. That compiles faster.
    """
    if isinstance(rows, int) and isinstance(columns, int) and not long_finish:
        add_up(tile := Tile(code, dtype, list(range(rows)), columns))
        tile.each(finish)
        return
    lanes, rows_in, columns_in = vector_lanes(dtype), Integer(code, rows), Integer(code, columns)
    height = rows if isinstance(rows, int) else TILE_ROWS
    width = columns if isinstance(columns, int) else tile_columns(dtype)
    narrower = [] if isinstance(columns, int) else range(lanes, width, lanes)
    shorter = [] if isinstance(rows, int) else range(2, height, 2)
    shapes = [*((height, n) for n in narrower), *((m, width) for m in shorter), (height, width)]
    room = code.reserve(ir.ArrayType(element_type(dtype), height * width))
    spilled = Matrix(Pointer(code, room, dtype), width)
    from_spilled, done = code.append_basic_block(), code.append_basic_block()
    for m, n in shapes:  # the first that is large enough
        with code.if_then(code.and_(rows_in <= m, columns_in <= n)):
            clamped = [code.smaller(r, rows - 1) if r else 0 for r in range(m)]
            add_up(tile := Tile(code, dtype, clamped, n))
            if (m, n) == (height, width) and not long_finish:
                with code.if_then(code.and_(rows_in.equals(m), columns_in.equals(n))):
                    tile.each(finish)
                    code.branch(done)
            tile.each(spilled.store)
            code.branch(from_spilled)
    code.unreachable()
    code.position_at_end(from_spilled)
    finish_from(spilled, rows, columns, finish)
    code.branch(done)
    code.position_at_end(done)


def finish_from(sums: Matrix, rows: Size, columns: Size, finish: Finish) -> None:
    """Emit `finish` in a loop over sums that lie in memory."""
    code, dtype = sums.start.code, sums.start.dtype
    with code.repeat(0, rows) as i:
        # Several vectors at once keep the core busy during a long chain, such as a polynomial.
        lanes = columns if isinstance(columns, int) else vector_lanes(dtype)
        in_vectors(code, columns, lanes, lambda j, n: finish(i, j, sums.load(i, j, n, dtype)))


def in_vectors(code: Code, n: Size, lanes: int, body: Callable[[Size, int], None]) -> None:
    """Run `body(first, count)` over `range(n)`, in whole vectors and then on what is left."""
    if isinstance(n, int):
        code.blocks((0, n), n, lanes, body)
        return
    whole = _round_down(code, n, lanes)
    with code.repeat(0, whole, lanes) as j:
        body(j, lanes)
    with code.repeat(whole, n) as j:
        body(j, 1)


def _round_down(code: Code, n: Size, unit: int) -> Integer:
    return Integer(code, n) // unit * unit


def transposed(rows: list[Vector]) -> list[Vector]:
    """A square of values, in steps that each swap its off-diagonal blocks of one size."""
    n, rows, size = len(rows), list(rows), 1
    while size < n:
        upper = [n + lane - size if lane & size else lane for lane in range(n)]
        for i in range(n):
            if not i & size:
                x, y = rows[i], rows[i + size]
                rows[i], rows[i + size] = x.pick(upper, y), x.pick([j + size for j in upper], y)
        size *= 2
    return rows


def pack_panels(to: Pointer, b: Matrix, depth: Size, columns: Size, width: int) -> None:
    """Copy b (depth, columns) as dense panels (depth, width), converted to the dtype of `to`.

    The panel of column j, a multiple of `width`, is `Matrix(to.at((j, depth)), width)`. The last
    is filled up with repeated columns, so `to` needs room for whole panels.
    """
    copy_panels(lambda j: Matrix(to.at((j, depth)), width), b, depth, columns, width, to.dtype)


def copy_panels(
    panel: Callable[[Size], Matrix], b: Matrix, depth: Size, columns: Size, width: int, dtype: Any
) -> None:
    """`pack_panels`, to `panel(j)` for column j. It is quick if a stride of b is the constant 1."""
    code, lanes = b.start.code, vector_lanes(dtype)

    def column(j: Size) -> Size:
        return code.smaller(j, columns - 1)

    if is_one(b.column_stride):
        whole = _round_down(code, columns, width)
        rest_columns = columns % width
        with code.repeat(0, depth) as p:
            with code.repeat(0, whole, width) as j:
                b.prefetch(p + PREFETCH_ROWS, j)
                panel(j).store(p, 0, b.load(p, j, width, dtype))
            with code.if_then(whole < columns):
                last, rest = panel(whole), b.at(p, whole)
                last.store(p, 0, b.load(p, columns - 1, 1, dtype).pick([0] * width))
                in_vectors(
                    code,
                    rest_columns,
                    SHORT_VECTOR,
                    lambda j, n: last.store(p, j, rest.load(0, j, n, dtype)),
                )
        return
    first_row: Size = 0  # of what is left to be copied one element at a time
    if is_one(b.row_stride) and width % lanes == 0:
        first_row = _round_down(code, depth, lanes)
        with code.repeat(0, columns, width) as j, code.repeat(0, width, lanes) as k:
            sources = [column(j + k + lane) for lane in range(lanes)]
            with code.repeat(0, first_row, lanes) as p:
                lines = [b.load(p, source, lanes, dtype, axis=0) for source in sources]
                for i, row in enumerate(transposed(lines)):
                    b.prefetch(p, sources[i] + lanes)
                    panel(j).at(p, k).store(i, 0, row)
    with (
        code.repeat(0, columns, width) as j,
        code.repeat(first_row, depth) as p,
        code.repeat(0, width) as k,
    ):
        panel(j).store(p, k, b.load(p, column(j + k), 1, dtype))
