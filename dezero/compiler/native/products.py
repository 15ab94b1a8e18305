"""Emits a matrix product, as tiles of c that stay in registers while they sum over the depth.

b is taken in blocks that stay in the second-level cache. A small b is read where it lies; another
is first copied into panels one tile wide. BLAS would copy a too, which does not repay its cost
when a side is as short as a batch.
"""

import math
from typing import Any

from dezero.compiler.lowering.kernels import ProductKernel
from dezero.compiler.native.code import INT, KernelCode, Pointer, Register, Vector
from dezero.compiler.native.library import REGISTERS, VECTOR_BYTES

_ROWS, _VECTORS = 6, REGISTERS // 8  # a tile takes three quarters of the registers
_DEPTH = 256
_BLOCK_BYTES = 96 << 10
_AHEAD = 6  # rows of b. They lie too far apart for the processor to foresee them.
_IN_PLACE_BYTES = 32 << 10
_WORK_PER_THREAD = 500_000  # multiplications


def product_parts(kernel: ProductKernel) -> int:
    """How many threads the product can keep busy."""
    return max(1, math.prod(kernel.shape) * kernel.depth // _WORK_PER_THREAD)


def emit_product(code: KernelCode, kernel: ProductKernel) -> None:
    count = 3 if kernel.addend is None else 4
    _Product(code, kernel).stack(0, [code.operand(i, kernel.dtype) for i in range(count)])


def _transposed(rows: list[Vector]) -> list[Vector]:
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


class _Product:
    def __init__(self, code: KernelCode, kernel: ProductKernel) -> None:
        self.code, self.kernel, dtype = code, kernel, kernel.dtype
        (self.m, self.n), self.k = kernel.shape[-2:], kernel.depth
        self.lanes = VECTOR_BYTES // dtype.itemsize
        self.width = self.lanes * _VECTORS
        self.depth = math.ceil(self.k / math.ceil(self.k / _DEPTH))  # equal parts
        self.span = _BLOCK_BYTES // (dtype.itemsize * self.depth * self.width) * self.width
        small = self.depth * abs(kernel.b[-2]) * dtype.itemsize <= _IN_PLACE_BYTES
        self.packs_b = kernel.b[-1] != 1 or not small
        self.packs_a = abs(kernel.a[-1]) > 1 and self.n > 2 * self.width
        self.block = Pointer.on_stack(code, self.span * self.depth, dtype)
        self.panel = Pointer.on_stack(code, _ROWS * self.depth, dtype)

    def stack(self, axis: int, pointers: list[Pointer]) -> None:
        """The loops over the stack of matrices. Threads divide it, or else the longer side of c."""
        code, kernel = self.code, self.kernel
        if axis < len(kernel.shape) - 2:
            n = kernel.shape[axis]
            with code.repeat(*((0, n) if axis else code.share(n))) as i:
                pairs = zip(
                    pointers, (kernel.a, kernel.b, kernel.c, kernel.addend or ()), strict=False
                )
                self.stack(axis + 1, [p.at((i, strides[axis])) for p, strides in pairs])
            return
        rows, columns = (0, self.m), (0, self.n)
        if not axis and self.m > self.n:
            rows = code.share(self.m, _ROWS)
        elif not axis:
            columns = code.share(self.n, self.width)
        with code.repeat(*columns, self.span) as j, code.repeat(0, self.k, self.depth) as p:
            stop = code.smaller(code.add(j, INT(self.span)), columns[1])
            self.multiply_block(pointers, rows, (j, stop), p)

    def multiply_block(self, pointers: list[Pointer], rows: Any, columns: Any, p: Any) -> None:
        """Add to these rows and columns of c the terms from `p` on, as far as a block is deep."""
        code, kernel, (a, b, c, *addend) = self.code, self.kernel, pointers
        depth = code.smaller(code.sub(INT(self.k), p), self.depth)
        a, b, b_row = a.at((p, kernel.a[-1])), b.at((p, kernel.b[-2])), kernel.b[-2]
        c_row = kernel.c[-2]
        b_step = 1  # from one column of a tile to that of the next, per column
        if self.packs_b:
            packed = self.block.at((columns[0], -self.depth))
            self.pack_b(packed, b, columns, depth)
            b, b_row, b_step = packed, self.width, self.depth

        def row_of_tiles(i: Any, height: int) -> None:
            left, (a_row, a_step) = a.at((i, kernel.a[-2])), kernel.a[-2:]
            if self.packs_a:
                with code.repeat(0, depth) as q:
                    left.at((q, a_step), (4 * _ROWS, a_row)).prefetch()
                    self.panel.at((q, _ROWS)).store(left.at((q, a_step)).load(height, a_row))
                left, a_row, a_step = self.panel, 1, _ROWS

            def tile(j: Any, width: int) -> None:
                pieces = self.pieces(width)
                sums = {
                    (row, column): Register(code.vector(0, kernel.dtype, lanes))
                    for row in range(height)
                    for column, lanes in pieces.items()
                }
                for row in range(height if self.packs_b else 0):
                    c.at((i, c_row), (row, c_row), (j, 1), (width - 1, 1)).prefetch()
                with code.repeat(0, depth) as q:
                    right = b.at((j, b_step), (q, b_row))
                    ys = {column: right.at((column, 1)).load(n) for column, n in pieces.items()}
                    for row in range(height):
                        x = left.at((row, a_row), (q, a_step)).load(1)
                        for column, y in ys.items():
                            total = sums[row, column]
                            total.set(x.pick([0] * y.lanes).multiply_add(y, total.get()))
                self.finish(sums, c, addend, (i, j, p))

            code.blocks(columns, self.n, self.width, tile)

        code.blocks(rows, self.m, _ROWS, row_of_tiles)

    def pieces(self, width: int) -> dict[int, int]:
        """The first column and the length of each vector in a row of a tile."""
        return {j: min(self.lanes, width - j) for j in range(0, width, self.lanes)}

    def finish(
        self, sums: dict[tuple[int, int], Register], c: Pointer, addend: list[Pointer], at: Any
    ) -> None:
        """Write a tile's sums, added to the addend for the first block and to c for later ones."""
        code, kernel, (i, j, p) = self.code, self.kernel, at

        def cell(base: Pointer, strides: Any, row: int, column: int) -> Pointer:
            return base.at(
                (i, strides[-2]), (row, strides[-2]), (j, strides[-1]), (column, strides[-1])
            )

        def include(base: Pointer, strides: Any) -> None:
            for place, total in sums.items():
                x = total.get()
                total.set(x + cell(base, strides, *place).load(x.lanes, strides[-1]))

        if self.depth < self.k:
            with code.if_then(code.icmp_signed(">", p, INT(0))):
                include(c, kernel.c)
        if addend:
            with code.if_then(code.icmp_signed("==", p, INT(0))):
                include(addend[0], kernel.addend)
        for place, total in sums.items():
            cell(c, kernel.c, *place).store(total.get())

    def pack_b(self, packed: Pointer, b: Pointer, columns: Any, depth: Any) -> None:
        """Copy the columns of b as panels (depth, width), reading along its memory."""
        code, (b_row, b_step), lanes = self.code, self.kernel.b[-2:], self.lanes

        def copy_row(q: Any, j: Any, width: int) -> None:
            row = b.at((q, b_row), (j, b_step))
            row.at((_AHEAD, b_row)).prefetch()
            packed.at((j, self.depth), (q, self.width)).store(row.load(width, b_step))

        def transpose_panel(j: Any, width: int) -> None:
            squares = code.and_(depth, INT(-lanes))
            for column, count in self.pieces(width).items():
                with code.repeat(0, squares, lanes) as q:
                    source = b.at((q, 1), (j, b_step), (column, b_step))
                    lines = [
                        source.at((min(i, count - 1), b_step)).load(lanes) for i in range(lanes)
                    ]
                    to = packed.at((j, self.depth), (q, self.width), (column, 1))
                    for i, row in enumerate(_transposed(lines)):
                        to.at((i, self.width)).store(row)
                        source.at((lanes + i, b_step)).prefetch()
            with code.repeat(squares, depth) as q:
                copy_row(q, j, width)

        if b_row == 1 and b_step != 1:
            code.blocks(columns, self.n, self.width, transpose_panel)
        else:
            with code.repeat(0, depth) as q:
                code.blocks(columns, self.n, self.width, lambda j, n: copy_row(q, j, n))
