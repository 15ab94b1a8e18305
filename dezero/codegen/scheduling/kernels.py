"""What a kernel computes, apart from where its operands lie.

Descriptions are plain tuples, so the steps of an unrolled loop share a kernel by comparing equal.
Eager calls go further: `without_sizes` leaves only what all sizes have in common.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from dezero.kernels.reduction import Shape

Change = Callable[[Any], Any]
"""What `map_sizes` applies to each length and stride that need not be known to the code."""


class Operand(NamedTuple):
    """An array that a kernel reads or writes, with a stride in elements for each axis.

    Attributes:
        per_chunk: In a nest, each chunk of rows has its own such array, this many elements apart.
        per_part: Likewise for each thread. The array then holds only the current block of rows.
    """

    dtype: np.dtype[Any]
    strides: Shape
    per_chunk: int = 0
    per_part: int = 0

    def map_sizes(self, change: Change) -> Self:
        """A stride of 0, and a last stride of 1, decide which instructions to use. They stay."""
        *outer, last = self.strides
        strides = (
            *[0 if s == 0 else change(s) for s in outer],
            last if last in (0, 1) else change(last),
        )
        gaps = [0 if n == 0 else change(n) for n in (self.per_chunk, self.per_part)]
        return type(self)(self.dtype, strides, *gaps)


class Instruction(NamedTuple):
    """A ufunc by name, "where" or "astype" on earlier instructions; or "load" of an operand."""

    name: str
    dtype: np.dtype[Any]
    args: tuple[int, ...]


class Store(NamedTuple):
    """Write the result of instruction `value` to an operand.

    With `reduce` ("add", "maximum" or "minimum"), the operand has stride 0 along the axes that
    are reduced. With `flush`, subnormal numbers may be written as zero.
    """

    value: int
    operand: int
    reduce: str | None = None
    flush: bool = False


class LoopKernel(NamedTuple):
    """At each index of `shape`: run `body`, then `stores`. The last axis is the innermost."""

    shape: Shape
    operands: tuple[Operand, ...]
    body: tuple[Instruction, ...]
    stores: tuple[Store, ...]

    def map_sizes(self, change: Change) -> Self:
        operands = tuple([x.map_sizes(change) for x in self.operands])
        return self._replace(shape=tuple(map(change, self.shape)), operands=operands)


class NestKernel(NamedTuple):
    """Loops whose first axes all divide into `rows`. Its operands are theirs, loop after loop.

    A thread that is free takes the next `chunk` rows. There the loops take turns, on `block` rows
    at a time.
    """

    loops: tuple[LoopKernel, ...]
    rows: int
    chunk: int
    block: int

    def map_sizes(self, change: Change) -> Self:
        loops = tuple([loop.map_sizes(change) for loop in self.loops])
        return type(self)(loops, *map(change, (self.rows, self.chunk, self.block)))


class TotalKernel(NamedTuple):
    """Reduces its first operand (chunks, size), with rows `stride` apart, into its second."""

    dtype: np.dtype[Any]
    reduce: str
    chunks: int
    size: int
    stride: int

    def map_sizes(self, change: Change) -> Self:
        chunks, size, stride = map(change, (self.chunks, self.size, self.stride))
        return self._replace(chunks=chunks, size=size, stride=stride)


class IndexedKernel(NamedTuple):
    """`rows = table[ids]`, or with `adds`, `np.add.at(table, ids, rows)`.

    Its operands are table (length, width), rows (count, width) and the valid int64 ids (count,).
    """

    dtype: np.dtype[Any]
    count: int  # type: ignore[assignment]
    length: int
    width: int
    adds: bool

    def map_sizes(self, change: Change) -> Self:
        count, length, width = map(change, (self.count, self.length, self.width))
        return self._replace(count=count, length=length, width=width)


class ProductKernel(NamedTuple):
    """a (..., M, depth) @ b (..., depth, N), whose sums go through a loop of shape (..., M, N).

    The sums are the first operand of that `epilogue`. The kernel's operands are the `factors`
    and the epilogue's others. The factors are a and b, and for a b of int8 its scales: then
    `transposed` is as in `kernels.int8.product`.
    """

    depth: int
    factors: tuple[Operand, ...]
    transposed: bool
    epilogue: LoopKernel


class Place(NamedTuple):
    """Where one buffer of a loop's body lies: in an `operand` of the RepeatKernel.

    Attributes:
        role: A "row" or a "stack" moves on by `nbytes` at each step, and what is "shared" stays.
            A "carry" is first copied from the operand `start`. A "temporary" lies at byte `start`.
    """

    role: str
    nbytes: int
    operand: int
    start: int = 0


class Entry(NamedTuple):
    """One step of a loop's body. Each operand is the number of a Place, and an offset in bytes.

    Without a `kernel` it tests a flag, and the loop fails if that is set.
    """

    kernel: Any
    parts: int
    operands: tuple[tuple[int, int], ...]


class RepeatKernel(NamedTuple):
    """Runs `entries` as often as its first operand says, so one kernel serves any length.

    Its last operand, number `failed`, is a flag that it sets if it gives up. `reverse` and `stops`
    are as in `ir.loops.Loop`.
    """

    places: tuple[Place, ...]
    entries: tuple[Entry, ...]
    failed: int
    reverse: bool
    stops: bool


K = TypeVar("K", LoopKernel, NestKernel, TotalKernel, IndexedKernel)


def without_sizes(kernel: K) -> tuple[K, list[int]]:
    """The kernel with None for each size, and those sizes in the order of `map_sizes`."""
    sizes: list[int] = []
    return kernel.map_sizes(sizes.append), sizes
