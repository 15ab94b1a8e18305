"""An int8 matrix as the right operand of a product. Values become floats as they are loaded."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from dezero.codegen.cpu.code import Pointer, Vector
from dezero.codegen.cpu.tile import Matrix, Size
from dezero.kernels.int8 import BLOCK


@dataclass(frozen=True, kw_only=True)
class Int8Matrix(Matrix):
    """A vector that is loaded along `block_axis` must lie within one block.

    Attributes:
        scales: A row for each position along the other axis, and a column for each block.
        offset: Where this matrix begins along `block_axis`, counted from the first block.
    """

    scales: Matrix
    block_axis: int
    offset: Size = 0

    @classmethod
    def of(cls, values: Pointer, scales: Pointer, k: Size, n: Size, transposed: bool) -> Matrix:
        """b (k, n), from the dense arrays that `kernels.int8.product` takes."""
        columns = k if transposed else n
        return cls(
            values,
            *((1, columns) if transposed else (columns, 1)),
            scales=Matrix(scales, (columns + BLOCK - 1) // BLOCK),
            block_axis=0 if transposed else 1,
        )

    def at(self, i: Size, j: Size) -> Matrix:
        line, along = (i, j) if self.block_axis else (j, i)
        scales, offset = self.scales.at(line, 0), self.offset + along
        return replace(self, start=self.pointer(i, j), scales=scales, offset=offset)

    def load(self, i: Size, j: Size, lanes: int, dtype: Any, axis: int = 1) -> Vector:
        line, along = (i, j) if self.block_axis else (j, i)
        scale = self.scales.pointer(line, (self.offset + along) // BLOCK)
        stride = 0 if axis == self.block_axis else self.scales.row_stride
        return super().load(i, j, lanes, dtype, axis) * scale.load(lanes, stride)

    def add_dot(self, xs: list[Vector], total: Vector) -> Vector:
        """The values of one block are summed first, so that its scale is applied only once."""
        if self.block_axis:
            return super().add_dot(xs, total)
        values = Matrix(self.start, self.row_stride, self.column_stride)
        scale = self.scales.pointer(0, self.offset // BLOCK).load(total.lanes, 0)
        return values.add_dot(xs, total.like(0)).multiply_add(scale, total)
