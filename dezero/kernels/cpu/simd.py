"""What Numba lacks for a fast matrix product: pointers, and a tile held in vector registers."""

from collections.abc import Callable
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


def clamp(builder: Any, i: int, count: Any) -> Any:
    """Emit min(i, count - 1)."""
    inside = builder.icmp_signed("<", count.type(i), count)
    return builder.select(inside, count.type(i), builder.sub(count, count.type(1)))


def strided(builder: Any, base: Any, count: Any, stride: Any) -> Any:
    """Emit the pointer `count` strides after `base`."""
    count = stride.type(count) if type(count) is int else count
    return builder.gep(base, [builder.mul(count, stride)])


class Vectors:
    """Emits the instructions that move vectors of `lanes` elements of one type."""

    def __init__(self, builder: Any, element: Any, lanes: int) -> None:
        self.builder, self.type = builder, ir.VectorType(element, lanes)

    @classmethod
    def of(cls, builder: Any, pointer: Any) -> "Vectors":
        """For whole registers of the floats that `pointer` points to."""
        element = pointer.type.pointee
        return cls(builder, element, VECTOR_BYTES // (4 if element == ir.FloatType() else 8))

    def load(self, pointer: Any, index: int = 0) -> Any:
        return self.builder.load(self._address(pointer, index), align=1)

    def store(self, value: Any, pointer: Any, index: int = 0) -> None:
        self.builder.store(value, self._address(pointer, index), align=1)

    def load_first(self, pointer: Any, count: Any) -> Any:
        """`count` elements (all for None), then zeros. What lies beyond them is not touched."""
        if count is None:
            return self.load(pointer)
        args = self._address(pointer, 0), cgutils.int32_t(1), self._mask(count), self.type(None)
        return self._call("masked.load.{}.p0", self.type, *args)

    def store_first(self, value: Any, pointer: Any, count: Any) -> None:
        if count is None:
            return self.store(value, pointer)
        args = value, self._address(pointer, 0), cgutils.int32_t(1), self._mask(count)
        self._call("masked.store.{}.p0", ir.VoidType(), *args)

    def multiply_add(self, x: Any, y: Any, term: Any) -> Any:
        return self._call("fmuladd.{}", self.type, x, y, term)

    def spread(self, scalar: Any) -> Any:
        first = self.builder.insert_element(self.type(ir.Undefined), scalar, cgutils.int32_t(0))
        zeros = ir.VectorType(cgutils.int32_t, self.type.count)(None)
        return self.builder.shuffle_vector(first, first, zeros)

    def _mask(self, count: Any) -> Any:
        builder, lanes = self.builder, self.type.count
        integers = Vectors(builder, cgutils.int32_t, lanes)
        count = builder.trunc(count, cgutils.int32_t)
        return builder.icmp_signed("<", integers.type(list(range(lanes))), integers.spread(count))

    def _call(self, name: str, result: Any, *args: Any) -> Any:
        name = "llvm." + name.format(f"v{self.type.count}{self.type.element.intrinsic_name}")
        kind = ir.FunctionType(result, [arg.type for arg in args])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, args)

    def _address(self, pointer: Any, index: int) -> Any:
        pointer = self.builder.gep(pointer, [cgutils.intp_t(index * self.type.count)])
        return self.builder.bitcast(pointer, self.type.as_pointer())


def add_up_tile(
    vectors: Vectors, depth: Any, width: int, b: Any, b_row: Any, left: Callable[..., list[Any]]
) -> dict[tuple[int, int], Any]:
    """Emit the loop over a tile's depth. Returns the sums, by row and by vector in the row.

    `left(i, p)` emits the factors of row `i` at depth `p`, one for each of the `width` vectors.
    """
    builder, cells = vectors.builder, [(i, j) for i in range(TILE_ROWS) for j in range(width)]
    sums = {cell: cgutils.alloca_once_value(builder, vectors.type(None)) for cell in cells}
    with cgutils.for_range(builder, depth) as loop:
        row = strided(builder, b, loop.index, b_row)
        right = [vectors.load(row, j) for j in range(width)]
        for i in range(TILE_ROWS):
            for j, factor in enumerate(left(i, loop.index)):
                total = vectors.multiply_add(factor, right[j], builder.load(sums[i, j]))
                builder.store(total, sums[i, j])
    return {cell: builder.load(total) for cell, total in sums.items()}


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
    width, n = TILE_BYTES // VECTOR_BYTES, numba.intp

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        depth, a, a_row, a_step, b, b_row, c, c_row, start, start_row = args
        vectors = Vectors.of(builder, c)
        lines = [strided(builder, a, i, a_row) for i in range(TILE_ROWS)]

        def left(i: int, p: Any) -> list[Any]:
            return [vectors.spread(builder.load(strided(builder, lines[i], p, a_step)))] * width

        for (i, j), total in add_up_tile(vectors, depth, width, b, b_row, left).items():
            first = vectors.load(strided(builder, start, i, start_row), j)
            vectors.store(builder.fadd(total, first), strided(builder, c, i, c_row), j)

    return numba.void(n, a, n, n, b, n, c, n, start, n), generate
