"""Emits the kernels of `scheduling/decoding.py`.

Attention reads only the keys that its mask shows. So a large cache costs no more than its filled
part, and a NaN that is hidden has no effect.
"""

import math

import numpy as np

from dezero.codegen.cpu.attention import attention_weight
from dezero.codegen.cpu.code import CACHE_LINE, INT, Integer, KernelCode, Register, Vector
from dezero.codegen.cpu.tape import word
from dezero.codegen.cpu.tile import TILE_ROWS, Matrix, Size, Tile, tile_columns, vector_lanes
from dezero.codegen.scheduling.decoding import OneQueryKernel, StoreKernel
from dezero.dtypes import accumulator

INT64 = np.dtype(np.int64)
PREFETCH_KEYS = 8


def emit_store(code: KernelCode, kernel: StoreKernel) -> None:
    dtype, lines, size, width = kernel
    slot = (word(code, code.operand(1, INT64).address, 0) + size) % size
    position = Matrix(code.operand(0, dtype), width)
    cache = Matrix(code.operand(2, dtype).at((slot, width)), size * width)
    with code.repeat(0, lines) as i:

        def copy(j: Size, lanes: int) -> None:
            cache.store(i, j, position.load(i, j, lanes, dtype))

        code.blocks((0, width), width, vector_lanes(dtype), copy)


def emit_one_query(code: KernelCode, kernel: OneQueryKernel) -> None:
    with code.tasks(math.prod(kernel.heads)) as task:
        matrices = []
        for position, x in enumerate(kernel.operands):
            start, index, (*steps, down, across) = code.operand(position, x.dtype), task, x.strides
            for length, step in zip(kernel.heads[::-1], steps[::-1], strict=True):
                start, index = start.at((index % length, step)), index // length
            matrices.append(Matrix(start, down, across))
        head = _Head(code, kernel, *matrices)
        code.blocks((0, kernel.group), kernel.group, TILE_ROWS, head.attend)


class _Head:
    """One head of keys and values. Making it emits the code that lists the visible keys."""

    def __init__(self, code: KernelCode, kernel: OneQueryKernel, *matrices: Matrix) -> None:
        self.code, self.scale = code, kernel.scale
        self.q, self.k, self.v, mask, self.y = matrices
        self.dtype, (S, self.D, self.E) = accumulator(self.y.start.dtype), kernel.sizes
        self.lanes = vector_lanes(self.dtype)
        room = S + self.lanes
        self.weights = Matrix(code.scratch(TILE_ROWS * room, self.dtype), room)
        self.visible = code.scratch(S, INT64)
        code.store(INT(0), count := code.reserve(INT))
        with code.repeat(0, S) as j:
            n, shown = Integer(code, code.load(count)), mask.pointer(0, j).load(1)
            code.store(j, self.visible.at((n, 1)).address)
            code.store(n + code.zext(code.extract_element(shown.value, INT(0)), INT), count)
        self.count = Integer(code, code.load(count))

    def attend(self, first: Size, rows: int) -> None:
        """For so many of the queries that share these keys."""
        code, y = self.code, self.y.at(first, 0)
        self.score(self.q.at(first, 0), rows)
        with code.repeat(0, rows) as r:
            self.softmax(self.weights.at(r, 0))

        def mix(column: Size, columns: int) -> None:
            tile = Tile(code, self.dtype, list(range(rows)), columns)
            with code.repeat(0, self.count) as n:
                value = self.row(self.v.at(0, column), n, columns)
                tile.add(
                    lambda r: self.weights.load(r, n, 1, self.dtype),
                    lambda j, lanes: value.load(0, j, lanes, self.dtype),
                )
            tile.each(y.at(0, column).store)

        code.blocks((0, self.E), self.E, tile_columns(self.dtype), mix)

    def row(self, x: Matrix, n: Integer, columns: int) -> Matrix:
        """The row of x for the `n`th visible key."""
        row = x.at(word(self.code, self.visible.address, n), 0)
        for j in range(0, columns, CACHE_LINE // x.start.dtype.itemsize):
            row.prefetch(PREFETCH_KEYS, j)
        return row

    def score(self, q: Matrix, rows: int) -> None:
        code, dtype, lanes = self.code, self.dtype, math.gcd(self.D, self.lanes)
        step = math.gcd(self.D, tile_columns(dtype))
        with code.repeat(0, self.count) as n:
            totals = [Register(code.vector(0, dtype, lanes)) for _ in range(rows)]
            with code.repeat(0, self.D, step) as p:
                key = self.row(self.k.at(0, p), n, step)
                for j in range(0, step, lanes):
                    x = key.load(0, j, lanes, dtype)
                    for r, total in enumerate(totals):
                        total.set(x.multiply_add(q.load(r, p + j, lanes, dtype), total.get()))
            for r, total in enumerate(totals):
                self.weights.store(r, n, total.get().sum() * self.scale)

    def softmax(self, x: Matrix) -> None:
        """Along one row, in place. If all its scores are -inf, the weights are 0."""
        code, dtype, lanes = self.code, self.dtype, self.lanes
        x.store(0, self.count, lowest := code.vector(-math.inf, dtype, lanes))
        top, total = Register(lowest), Register(lowest.like(0))
        with code.repeat(0, self.count, lanes) as n:
            top.set(_larger(top.get(), x.load(0, n, lanes, dtype)))
        shift = top.get()
        for distance in (1 << bit for bit in range(lanes.bit_length() - 1)):
            shift = _larger(shift, shift.pick([lane ^ distance for lane in range(lanes)]))
        shift = shift.where(shift.compare("==", -math.inf), 0)
        with code.repeat(0, self.count, lanes) as n:
            x.store(0, n, e := attention_weight(x.load(0, n, lanes, dtype) - shift))
            total.set(total.get() + e)
        divisor = total.get().sum().pick([0] * lanes)
        factor = divisor.like(1) / divisor.where(divisor.compare("==", 0), 1)
        with code.repeat(0, self.count, lanes) as n:
            x.store(0, n, x.load(0, n, lanes, dtype) * factor)


def _larger(x: Vector, y: Vector) -> Vector:
    return x.where(y.compare(">", x), y)
