"""What Numba lacks for a fast matrix product: pointers, and a tile held in vector registers."""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")

HAS_WIDE_FMA = "+avx2" in _FEATURES and "+fma" in _FEATURES
VECTOR_BYTES = 64 if "+avx512f" in _FEATURES else 32
TILE_ROWS = 6
TILE_BYTES = VECTOR_BYTES * (4 if VECTOR_BYTES == 64 else 2)  # 24 of 32 registers, or 12 of 16


@intrinsic
def pointer(typing: Any, array: Any) -> Any:
    """The address of an array's first element. The caller keeps the array alive."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return numba.types.CPointer(array.dtype)(array), generate


@intrinsic
def advance(typing: Any, address: Any, count: Any) -> Any:
    """The pointer `count` elements further on."""
    return address(address, numba.intp), lambda _, builder, __, args: builder.gep(args[0], args[1:])


@intrinsic
def tile_columns(typing: Any, address: Any) -> Any:
    """The width of a tile in elements of this pointer's type, as a constant."""
    columns = TILE_BYTES * 8 // address.dtype.bitwidth
    return numba.intp(address), lambda context, *_: context.get_constant(numba.intp, columns)


@intrinsic
def stack_buffer(typing: Any, like: Any, size: Any) -> Any:
    """Room for `size` bytes (a literal) on the stack, as a pointer of the type of `like`."""
    if not isinstance(size, numba.types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with builder.goto_entry_block():
            room = builder.alloca(ir.ArrayType(cgutils.int8_t, size.literal_value))
        room.align = 64
        return builder.bitcast(room, args[0].type)

    return like(like, size), generate


@intrinsic
def copy_tile_row(typing: Any, to: Any, source: Any) -> Any:
    """Copy as many elements as a tile is wide."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        row = ir.VectorType(cgutils.int8_t, TILE_BYTES).as_pointer()
        to, source = (builder.bitcast(address, row) for address in args)
        builder.store(builder.load(source, align=1), to, align=1)

    return numba.void(to, source), generate


@intrinsic
def multiply_tile(
    typing: Any, depth: Any, a: Any, a_row: Any, a_step: Any, b: Any, b_row: Any,
    c: Any, c_row: Any, start: Any, start_row: Any,
) -> Any:  # fmt: skip
    """One whole tile of c = start + a @ b, for `depth` >= 1. Strides count elements."""
    lanes = VECTOR_BYTES * 8 // c.dtype.bitwidth
    cells = [(i, j) for i in range(TILE_ROWS) for j in range(TILE_BYTES // VECTOR_BYTES)]
    n = numba.intp

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        depth, a, a_row, a_step, b, b_row, c, c_row, start, start_row = args
        vector = ir.VectorType(c.type.pointee, lanes)
        fma = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(vector, [vector] * 3),
            f"llvm.fmuladd.v{lanes}f{VECTOR_BYTES * 8 // lanes}",
        )

        def at(base: Any, i: Any, stride: Any, j: int) -> Any:
            row = builder.gep(base, [builder.mul(stride, stride.type(i) if type(i) is int else i)])
            return builder.bitcast(builder.gep(row, [stride.type(j * lanes)]), vector.as_pointer())

        def spread(scalar: Any) -> Any:
            first = builder.insert_element(vector(ir.Undefined), scalar, cgutils.int32_t(0))
            return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, lanes)(None))

        sums = {cell: cgutils.alloca_once_value(builder, vector(None)) for cell in cells}
        rows = [builder.gep(a, [builder.mul(a_row, a_row.type(i))]) for i in range(TILE_ROWS)]
        with cgutils.for_range(builder, depth) as loop:
            right = {j: builder.load(at(b, loop.index, b_row, j), align=1) for _, j in cells}
            offset = builder.mul(loop.index, a_step)
            for i, j in cells:
                if j == 0:
                    left = spread(builder.load(builder.gep(rows[i], [offset])))
                total = builder.call(fma, [left, right[j], builder.load(sums[i, j])])
                builder.store(total, sums[i, j])
        for i, j in cells:
            first = builder.load(at(start, i, start_row, j), align=1)
            builder.store(
                builder.fadd(builder.load(sums[i, j]), first), at(c, i, c_row, j), align=1
            )

    return numba.void(n, a, n, n, b, n, c, n, start, n), generate
