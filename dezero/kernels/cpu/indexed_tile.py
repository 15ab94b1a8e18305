"""The innermost steps of `indexed.py`, written as instructions: they compile and run faster so."""

from typing import Any

import numba
from numba.core import cgutils
from numba.extending import intrinsic

from dezero.kernels.cpu.simd import TILE_BYTES, TILE_ROWS, VECTOR_BYTES, Vectors, add_up_tile, clamp

_index = cgutils.intp_t


@intrinsic
def gather_row(typing: Any, to: Any, source: Any, step: Any, count: Any) -> Any:
    """Fill one row of a tile from `count` elements `step` apart, repeating the last if too few."""
    lanes = VECTOR_BYTES * 8 // to.dtype.bitwidth

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        to, source, step, count = args
        for first in range(0, lanes * TILE_BYTES // VECTOR_BYTES, lanes):
            with builder.if_then(builder.icmp_signed("<", _index(first), count)):
                for j in range(first, first + lanes):
                    element = builder.gep(source, [builder.mul(clamp(builder, j, count), step)])
                    builder.store(builder.load(element), builder.gep(to, [_index(j)]))

    return numba.void(to, source, numba.intp, numba.intp), generate


@intrinsic
def multiply_indexed_tile(
    typing: Any, rows: Any, columns: Any, depth: Any, a: Any, a_rows: Any, a_columns: Any, b: Any,
    c: Any, c_rows: Any, bias: Any, column: Any, first: Any, paired: Any,
) -> Any:  # fmt: skip
    """c (rows, columns) = a @ b + (bias if `first` else c), for one tile from `column` on.

    `b` is a packed panel, one tile wide; `a` and `c` are found through their tables. A short tile
    repeats its last row, and a narrow one uses only the vectors that it needs. Unless `paired`
    is None, each column has an `a` of its own, one element on from the previous column's.
    """
    lanes, most = VECTOR_BYTES * 8 // c.dtype.bitwidth, TILE_BYTES // VECTOR_BYTES
    n = numba.intp

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        rows, columns, depth, a, a_rows, a_columns, b, c, c_rows, bias, column, first, _ = args
        c, bias = builder.gep(c, [column]), builder.gep(bias, [column])
        vectors = Vectors.of(builder, c)
        spill = cgutils.alloca_once(builder, c.type.pointee, TILE_ROWS * most * lanes)

        def look_up(base: Any, table: Any, i: Any) -> Any:
            return builder.gep(base, [builder.load(builder.gep(table, [i]))])

        def add_up(width: int) -> dict[tuple[int, int], Any]:
            lines = [look_up(a, a_rows, clamp(builder, i, rows)) for i in range(TILE_ROWS)]

            def left(i: int, p: Any) -> list[Any]:
                element = look_up(lines[i], a_columns, p)
                if paired == numba.none:
                    return [vectors.spread(builder.load(element))] * width
                return [vectors.load(builder.gep(element, [column]), j) for j in range(width)]

            return add_up_tile(vectors, depth, width, b, _index(most * lanes), left)

        def store_vectors(sums: dict[tuple[int, int], Any]) -> None:
            lines = [look_up(c, c_rows, clamp(builder, i, rows)) for i in range(TILE_ROWS)]
            totals = {  # every load precedes the stores, because rows may repeat
                (i, j): builder.fadd(total, vectors.load(builder.select(first, bias, lines[i]), j))
                for (i, j), total in sums.items()
            }
            for (i, j), total in totals.items():
                vectors.store(total, lines[i], j)

        for width in range(1, most + 1):
            needed = builder.udiv(builder.add(columns, _index(lanes - 1)), _index(lanes))
            with builder.if_then(builder.icmp_signed("==", needed, _index(width))):
                sums = add_up(width)
                whole = builder.icmp_signed("==", columns, _index(width * lanes))
                with builder.if_else(whole) as (yes, no):
                    with yes:
                        store_vectors(sums)
                    with no:
                        for (i, j), total in sums.items():
                            vectors.store(total, spill, i * most + j)

        ragged = builder.icmp_signed("!=", builder.urem(columns, _index(lanes)), _index(0))
        with builder.if_then(ragged), cgutils.for_range(builder, columns) as loop:
            for i in range(TILE_ROWS):
                with builder.if_then(builder.icmp_signed("<", _index(i), rows)):
                    to = builder.gep(look_up(c, c_rows, _index(i)), [loop.index])
                    start = builder.select(first, builder.gep(bias, [loop.index]), to)
                    total = builder.gep(spill, [builder.add(loop.index, _index(i * most * lanes))])
                    builder.store(builder.fadd(builder.load(total), builder.load(start)), to)

    flags = numba.boolean, paired
    return numba.void(n, n, n, a, a_rows, a_columns, b, c, c_rows, bias, n, *flags), generate
