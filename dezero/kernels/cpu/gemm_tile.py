"""The innermost steps of `gemm.py`, written as instructions: they compile and run faster so."""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from dezero.kernels.cpu.simd import (
    TILE_BYTES,
    TILE_ROWS,
    VECTOR_BYTES,
    Vectors,
    add_up_tile,
    clamp,
    strided,
)

_index, _int32 = cgutils.intp_t, cgutils.int32_t
_MOST = TILE_BYTES // VECTOR_BYTES  # vectors in a row of a tile
_AHEAD = 6  # rows. They lie too far apart for the processor to foresee them.


def _prefetch(builder: Any, address: Any) -> None:
    """Start to bring `address` into the cache. It need not be valid."""
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _int32, _int32, _int32])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [builder.bitcast(address, cgutils.voidptr_t), *map(_int32, (0, 3, 1))])


def _transposed(builder: Any, rows: list[Any]) -> list[Any]:
    """A square of values, in steps that each swap its off-diagonal blocks of one size."""
    n, size = len(rows), 1
    while size < n:
        upper = [n + lane - size if lane & size else lane for lane in range(n)]
        masks = [ir.VectorType(_int32, n)([j + shift for j in upper]) for shift in (0, size)]
        for i in range(n):
            if not i & size:
                pair = rows[i], rows[i + size]
                rows[i], rows[i + size] = (builder.shuffle_vector(*pair, mask) for mask in masks)
        size *= 2
    return rows


@intrinsic
def vector_lanes(typing: Any, address: Any) -> Any:
    """How many elements of this pointer's type a vector holds, as a constant."""
    lanes = VECTOR_BYTES * 8 // address.dtype.bitwidth
    return numba.intp(address), lambda context, *_: context.get_constant(numba.intp, lanes)


@intrinsic
def pack_vector(typing: Any, to: Any, source: Any, row: Any, count: Any) -> Any:
    """Copy a vector, with zeros after the first `count` elements. The next is `row` further on."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        to, source, row, count = args
        vectors = Vectors.of(builder, to)
        _prefetch(builder, strided(builder, source, _AHEAD, row))
        vectors.store(vectors.load_first(source, count), to)

    return numba.void(to, source, numba.intp, numba.intp), generate


@intrinsic
def pack_square(typing: Any, to: Any, source: Any, step: Any, columns: Any, depth: Any) -> Any:
    """Transpose up to a square of vectors, `step` apart in `source`, into rows of a panel.

    The last of too few `columns` is repeated, and rows beyond `depth` get zeros.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        to, source, step, columns, depth = args
        vectors = Vectors.of(builder, to)
        lanes, lines = vectors.type.count, []
        for i in range(lanes):
            line = strided(builder, source, clamp(builder, i, columns), step)
            _prefetch(builder, strided(builder, line, lanes, step))
            lines.append(vectors.load_first(line, depth))
        for i, row in enumerate(_transposed(builder, lines)):
            vectors.store(row, to, i * _MOST)

    return numba.void(to, source, *[numba.intp] * 3), generate


@intrinsic
def multiply_any_tile(
    typing: Any, rows: Any, columns: Any, depth: Any, a: Any, a_row: Any, a_step: Any, b: Any,
    c: Any, c_row: Any, start: Any, start_row: Any,
) -> Any:  # fmt: skip
    """c (rows, columns) = start + a @ b, for one tile or less, a packed panel `b` and depth >= 1.

    A short tile repeats its last row, and a narrow one uses only the vectors that it needs.
    """
    n = numba.intp

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        rows, columns, depth, a, a_row, a_step, b, c, c_row, start, start_row = args
        vectors = Vectors.of(builder, c)
        lanes = vectors.type.count
        lefts, outs, starts = (
            [strided(builder, base, clamp(builder, i, rows), stride) for i in range(TILE_ROWS)]
            for base, stride in ((a, a_row), (c, c_row), (start, start_row))
        )

        def add_up(width: int) -> dict[tuple[int, int], Any]:
            def left(i: int, p: Any) -> list[Any]:
                return [vectors.spread(builder.load(strided(builder, lefts[i], p, a_step)))] * width

            for line in outs:
                for j in range(width):
                    _prefetch(builder, builder.gep(line, [_index(j * lanes)]))
            return add_up_tile(vectors, depth, width, b, _index(_MOST * lanes), left)

        def finish(sums: dict[tuple[int, int], Any], j: int, count: Any = None) -> None:
            """Write the `j`th vector of each row. Loads precede stores, as rows may repeat."""
            first = _index(j * lanes)
            totals = [
                builder.fadd(sums[i, j], vectors.load_first(builder.gep(line, [first]), count))
                for i, line in enumerate(starts)
            ]
            for total, line in zip(totals, outs, strict=True):
                vectors.store_first(total, builder.gep(line, [first]), count)

        needed = builder.udiv(builder.add(columns, _index(lanes - 1)), _index(lanes))
        for last in range(_MOST):
            with builder.if_then(builder.icmp_signed("==", needed, _index(last + 1))):
                sums, rest = add_up(last + 1), builder.sub(columns, _index(last * lanes))
                for j in range(last):
                    finish(sums, j)
                with builder.if_else(builder.icmp_signed("==", rest, _index(lanes))) as (yes, no):
                    with yes:  # a masked store is slow on some processors
                        finish(sums, last)
                    with no:
                        finish(sums, last, rest)

    return numba.void(n, n, n, a, n, n, b, c, n, start, n), generate
