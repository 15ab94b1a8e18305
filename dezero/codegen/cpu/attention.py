"""Attention for one head, a block of queries at a time, so that memory grows only with the keys.

A block's scores are held transposed, as (keys, queries). Each lane of a vector then belongs to one
query, so softmax never adds across lanes, and keys and values are read where they lie. Under a
causal mask, a block skips the keys that none of its queries sees.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from dezero.codegen.cpu import elementary
from dezero.codegen.cpu.blocked import divide_up
from dezero.codegen.cpu.code import Code, Integer, Pointer, Register, Vector
from dezero.codegen.cpu.tile import (
    TILE_ROWS,
    Matrix,
    Size,
    Tile,
    emit_tile,
    pack_panels,
    tile_columns,
    vector_lanes,
)

BLOCK_QUERIES = 32
BLOCK_DEPTH = 128
FEW_QUERIES = 4  # So few would leave most lanes empty. Their scores are dot products.
PREFETCH_KEYS = 8
FLOAT64 = np.dtype(np.float64)


def scratch_elements(keys: Size, features: Size, backward: bool) -> Size:
    """What a thread needs: a block of queries, its weights, and perhaps their gradients."""
    return BLOCK_QUERIES * (features + keys * (2 if backward else 1))


@dataclass
class Head:
    """The inputs of one head. Features lie along the memory, and fill whole vectors.

    Attributes:
        mask: Booleans (L, S), at a null pointer if there is none.
        sizes: L, S, D and E, as in `dezero.kernels.attention`.
        reach: How many keys the first query sees. Each later one sees one more.
    """

    q: Matrix
    k: Matrix
    v: Matrix
    mask: Matrix
    sizes: tuple[Integer, ...]
    reach: Integer
    scale: Vector


class Block:
    """The queries from `first` on. Making one emits the code that computes their weights."""

    def __init__(self, code: Code, head: Head, first: Integer, scratch: Pointer) -> None:
        self.code, self.head, self.first, self.dtype = code, head, first, scratch.dtype
        (L, S, self.D, self.E), self.lanes = head.sizes, vector_lanes(scratch.dtype)
        self.queries = code.smaller(L - first, BLOCK_QUERIES)
        self.keys = self.keys_in_reach(self.queries - 1)
        self.width = divide_up(self.queries, self.lanes) * self.lanes
        self.q, self.packed = head.q.at(first, 0), scratch
        rest = scratch.at((code.larger(self.D, self.E), BLOCK_QUERIES))
        self.weights = Matrix(rest, self.width)
        self.gweights = Matrix(rest.at((S, BLOCK_QUERIES)), self.width)
        self.match(self.weights, head.k, self.q, self.D)
        with code.if_then(head.mask.start.is_given()):
            self.apply_mask()
        with code.repeat(0, self.width, self.lanes) as i:
            self.softmax(i)

    def keys_in_reach(self, query: Size) -> Integer:
        """How many keys the causal mask leaves to this query of the block."""
        reach = self.head.reach + self.first + query
        return self.code.larger(self.code.smaller(reach, self.head.sizes[1]), 0)

    def forward(self, y: Matrix) -> None:
        sizes = self.queries, self.E, self.keys
        product(y.at(self.first, 0), _flipped(self.weights), self.head.v, sizes)

    def backward(self, gy: Matrix, gq: Matrix, gk: Matrix, gv: Matrix) -> None:
        """Write these queries' rows of gq, and add their terms to gk and gv."""
        head, gy, queries, keys = self.head, gy.at(self.first, 0), self.queries, self.keys
        product(gv, self.weights, gy, (keys, self.E, queries), adds=True)
        self.match(gscores := self.gweights, head.v, gy, self.E)
        with self.code.repeat(0, self.width, self.lanes) as i:
            self.softmax_backward(gscores.at(0, i), self.weights.at(0, i))
        product(gq.at(self.first, 0), _flipped(gscores), head.k, (queries, self.D, keys))
        product(gk, gscores, self.q, (keys, self.D, queries), adds=True)

    def match(self, c: Matrix, a: Matrix, b: Matrix, depth: Integer) -> None:
        """c = scale * a (keys, depth) @ b (queries, depth)ᵀ."""
        operands = [part for x in (c, a, b) for part in (x.start, x.row_stride)]
        sizes = self.keys, self.queries, depth
        self.code.outline(_emit_match, self.packed, self.head.scale, *sizes, *operands)

    def apply_mask(self) -> None:
        """Set the scores that it hides to -inf, whatever they are."""
        code, scores, mask = self.code, self.weights, self.head.mask.at(self.first, 0)
        with code.repeat(0, self.keys) as j, code.repeat(0, self.queries) as i:
            hidden = mask.pointer(i, j).load(1).compare("==", False)
            scores.store(j, i, scores.load(j, i, 1, self.dtype).where(hidden, -math.inf))

    def load(self, x: Matrix, j: Size) -> Vector:
        return x.load(j, 0, self.lanes, self.dtype)

    def softmax(self, i: Integer) -> None:
        """For a vector of queries from `i` on, in place. A query that sees no key gets zeros."""
        code, x = self.code, self.weights.at(0, i)
        keys = code.smaller(self.keys_in_reach(i + self.lanes - 1), self.keys)
        with code.repeat(self.keys_in_reach(i), keys) as j:
            too_early = code.first_lanes(j + 1 - self.head.reach - self.first - i, self.lanes)
            x.store(j, 0, self.load(x, j).where(too_early, -math.inf))
        with code.repeat(keys, self.keys) as j:
            x.store(j, 0, code.vector(0, self.dtype, self.lanes))
        top = Register(code.vector(-math.inf, self.dtype, self.lanes))
        with code.repeat(0, keys) as j:
            score = self.load(x, j)
            top.set(top.get().where(score.compare(">", top.get()), score))
        shift = top.get().where(top.get().compare("==", -math.inf), 0)
        total = Register(code.vector(0, FLOAT64, self.lanes))
        with code.repeat(0, keys) as j:
            x.store(j, 0, e := attention_weight(self.load(x, j) - shift))
            total.set(total.get() + e.convert("fpext", FLOAT64))
        divisor = total.get().convert("fptrunc", self.dtype)
        factor = divisor.like(1) / divisor.where(divisor.compare("==", 0), 1)
        with code.repeat(0, keys) as j:
            x.store(j, 0, self.load(x, j) * factor)

    def softmax_backward(self, gy: Matrix, y: Matrix) -> None:
        """gy = y (gy - sum(gy y)), down the first vector of columns."""
        total = Register(self.code.vector(0, self.dtype, self.lanes))
        with self.code.repeat(0, self.keys) as j:
            total.set(total.get() + self.load(gy, j) * self.load(y, j))
        with self.code.repeat(0, self.keys) as j:
            gy.store(j, 0, self.load(y, j) * (self.load(gy, j) - total.get()))


def attention_weight(gap: Vector) -> Vector:
    """exp(gap), but 0 for weights that change no sum: they lead to slow subnormal numbers."""
    negligible = gap.compare("<", 0.75 * math.log(np.finfo(gap.dtype).tiny))
    return elementary.moderate_exp(gap).where(negligible, 0)


def _flipped(x: Matrix) -> Matrix:
    return Matrix(x.start, x.column_stride, x.row_stride)


def product(c: Matrix, a: Matrix, b: Matrix, sizes: tuple[Size, ...], adds: bool = False) -> None:
    """c = a (m, k) @ b (k, n), or c += that. n fills whole vectors, and k may be 0."""
    starts, strides = (c.start, a.start, b.start), (c.row_stride, a.row_stride, a.column_stride)
    c.start.code.outline(_emit_product, int(adds), *sizes, *starts, *strides, b.row_stride)


def _emit_product(code: Code, adds: Integer, *arguments: Any) -> None:
    m, n, k, c_start, a_start, b_start, c_row, a_row, a_column, b_row = arguments
    a, b, dtype = Matrix(a_start, a_row, a_column), Matrix(b_start, b_row), c_start.dtype
    with (
        code.repeat(0, code.larger(k, 1), BLOCK_DEPTH) as p,
        code.repeat(0, m, TILE_ROWS) as i,
        code.repeat(0, n, tile_columns(dtype)) as j,
    ):
        c = Matrix(c_start, c_row).at(i, j)

        def add_up(tile: Tile) -> None:
            tile.multiply(code.smaller(k - p, BLOCK_DEPTH), a.at(i, p), b.at(p, j))
            with code.if_then(adds + p > 0):
                for row, sums in zip(tile.rows, tile.sums, strict=True):
                    for (column, lanes), total in zip(tile.vectors, sums, strict=True):
                        total.set(total.get() + c.load(row, column, lanes, dtype))

        rows, columns = code.smaller(m - i, TILE_ROWS), code.smaller(n - j, tile_columns(dtype))
        emit_tile(code, dtype, rows, columns, add_up, c.store)


def _emit_match(code: Code, packed: Pointer, factor: Vector, *arguments: Any) -> None:
    keys, queries, depth, *operands = arguments
    c, a, b = (Matrix(*operands[i : i + 2]) for i in (0, 2, 4))
    dtype, lanes = factor.dtype, vector_lanes(factor.dtype)
    with code.if_else(queries > min(FEW_QUERIES, lanes // 2)) as (many, few):
        with many:
            pack_panels(packed, _flipped(b), depth, queries, BLOCK_QUERIES)
            with code.repeat(0, depth * BLOCK_QUERIES, lanes) as i:
                packed.at((i, 1)).store(packed.at((i, 1)).load(lanes) * factor.pick([0] * lanes))
            product(c, a, Matrix(packed, BLOCK_QUERIES), (keys, c.row_stride, depth))
        with few, code.repeat(0, keys) as j:
            c.store(j, 0, zeros := code.vector(0, dtype, lanes))
            with code.repeat(0, queries) as i:
                total = Register(zeros)
                with code.repeat(0, depth, lanes) as p:
                    a.prefetch(j + PREFETCH_KEYS, p)
                    x, y = a.load(j, p, lanes, dtype), b.load(i, p, lanes, dtype)
                    total.set(x.multiply_add(y, total.get()))
                c.store(j, i, total.get().sum() * factor)
