"""Emits fused loops: a nest over the outer axes, with vectors along the last.

Each length and stride is an int, or an `Integer` if it is known only at run time.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dezero import dtypes
from dezero.codegen.cpu.code import Code, KernelCode, Pointer, Register, Vector
from dezero.codegen.cpu.instructions import astype, emit
from dezero.codegen.cpu.library import VECTOR_BYTES
from dezero.codegen.cpu.tape import word
from dezero.codegen.cpu.tile import SHORT_VECTOR
from dezero.codegen.scheduling.kernels import (
    IndexedKernel,
    LoopKernel,
    NestKernel,
    Store,
    TotalKernel,
)
from dezero.kernels.dispatch import LARGE
from dezero.kernels.reduction import LONG_SUM

MIN_SHARED_ROW = 16  # elements
POLYNOMIALS = {"exp", "tanh", "log", "log1p"}

Span = tuple[Any, Any]


def emit_loop(code: KernelCode, kernel: LoopKernel, pointers: Any = None) -> None:
    """A loop that one thread runs in one go, on `pointers` or else on the kernel's operands."""
    loop = _Loop(code, kernel)
    pointers = pointers or [code.operand(i, x.dtype) for i, x in enumerate(kernel.operands)]
    loop.clear_sums(0, pointers)
    loop.run(0, (0, kernel.shape[0]), pointers)


def emit_turn(code: KernelCode, kernel: LoopKernel, pointers: list[Pointer], lanes: int) -> None:
    """A loop without reductions, on the next `lanes` elements only."""
    _Loop(code, kernel).body(pointers, {}, lanes)


def emit_nest(code: KernelCode, kernel: NestKernel) -> None:
    """For each chunk that this thread takes, and each block of that: every loop, on its rows."""
    loops = [_Loop(code, loop) for loop in kernel.loops]
    operands = enumerate(x for loop in kernel.loops for x in loop.operands)
    with code.tasks((kernel.rows + kernel.chunk - 1) // kernel.chunk) as number:
        starts = (
            code.operand(i, x.dtype).at((number, x.per_chunk), (code.part, x.per_part))
            for i, x in operands
        )
        pointers = {loop: [next(starts) for _ in loop.kernel.operands] for loop in loops}
        for loop in loops:
            loop.clear_sums(0, pointers[loop])
        first = number * kernel.chunk
        chunk = first, code.smaller(first + kernel.chunk, kernel.rows)
        with _blocks(code, chunk, kernel.block if len(loops) > 1 else None) as block:
            for loop in loops:
                start, stop = (end * (loop.shape[0] // kernel.rows) for end in block)
                pairs = zip(pointers[loop], loop.kernel.operands, strict=True)
                moved = [p.at((-start, x.strides[0])) if x.per_part else p for p, x in pairs]
                loop.run(0, (start, stop), moved)


def emit_total(code: KernelCode, kernel: TotalKernel) -> None:
    partial, target = code.operand(0, kernel.dtype), code.operand(1, kernel.dtype)
    wide = _accumulator(kernel.reduce, kernel.dtype)

    def combine(j: Any, lanes: int) -> None:
        total = Register(code.vector(_identity(kernel.reduce, wide), wide, lanes))
        with code.repeat(0, kernel.chunks) as i:
            x = astype(partial.at((i, kernel.stride), (j, 1)).load(lanes), wide)
            total.set(emit(kernel.reduce, wide, total.get(), x))
        target.at((j, 1)).store(astype(total.get(), kernel.dtype))

    _strips(code, code.share(kernel.size), [VECTOR_BYTES // 4, 1], combine)


def indexed_parts(kernel: IndexedKernel) -> int:
    """Short rows are added by one thread, as skipping an id would cost as much as taking it."""
    return (
        1 if kernel.adds and kernel.width < MIN_SHARED_ROW else kernel.count * kernel.width // LARGE
    )


def emit_indexed(code: KernelCode, kernel: IndexedKernel) -> None:
    """To add, each part goes through all ids and takes those in its own piece of the table.

    So no two threads write to one row, and the terms are added in their order.
    """
    table, rows = code.operand(0, kernel.dtype), code.operand(1, kernel.dtype)
    ids, width = code.operand(2, np.dtype(np.int64)), kernel.width
    low, high = code.share(kernel.length)
    with code.repeat(*((0, kernel.count) if kernel.adds else code.share(kernel.count))) as i:
        at = word(code, ids.address, i)
        at = code.choose(at < 0, at + kernel.length, at)

        def move(j: Any, lanes: int) -> None:
            entry, row = table.at((at, width), (j, 1)), rows.at((i, width), (j, 1))
            if kernel.adds:
                entry.store(entry.load(lanes) + row.load(lanes))
            else:
                row.store(entry.load(lanes))

        with (
            code.if_then(code.and_(low <= at, at < high))
            if kernel.adds
            else contextlib.nullcontext()
        ):
            _strips(code, (0, width), [VECTOR_BYTES // kernel.dtype.itemsize, 1], move)


@contextlib.contextmanager
def _blocks(code: Code, span: Span, size: Any) -> Iterator[Span]:
    """A loop over the blocks of a span. Without a size it is one block."""
    if size is None:
        yield span
        return
    with code.repeat(*span, size) as start:
        yield start, code.smaller(start + size, span[1])


def _strips(code: Code, span: Span, widths: list[int], body: Callable[[Any, int], None]) -> None:
    """Cover a span with calls `body(first, lanes)`: at each of `widths` in turn, down to 1.

    If the span is known, what the first width leaves is one shorter vector.
    """
    start, stop = span
    if isinstance(stop, int) and start == 0:
        code.blocks(span, stop, widths[0], body)
        return
    for lanes in dict.fromkeys(widths):
        end = stop - (stop - start) % lanes
        with code.repeat(start, end, lanes) as first:
            body(first, lanes)
        start = end


def _identity(reduce: str | None, dtype: np.dtype[Any]) -> float:
    if reduce == "add":
        return 0
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if reduce == "maximum" else np.iinfo(dtype).max
    low, high = (0, 1) if dtype.kind == "b" else (-math.inf, math.inf)
    return low if reduce == "maximum" else high


def _accumulator(reduce: str | None, dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.float64) if reduce == "add" and dtype.kind == "f" else dtype


def _combine(store: Store, x: Vector, y: Vector) -> Vector:
    return emit(str(store.reduce), x.dtype, x, y)


class _Loop:
    """A reduction runs in a register over the innermost axes that it reduces, else in memory."""

    def __init__(self, code: KernelCode, kernel: LoopKernel) -> None:
        self.code, self.kernel, self.shape = code, kernel, kernel.shape
        self.reductions = [store for store in kernel.stores if store.reduce]
        self.registers: dict[Store, Register] = {}
        floats = [dtypes.accumulator(i.dtype) for i in kernel.body if dtypes.is_float(i.dtype)]
        self.lanes = VECTOR_BYTES // min((dtype.itemsize for dtype in floats), default=4)
        # A polynomial or a running sum is one chain of dependent steps. Two keep the core busy.
        along_rows = any(not self.strides(store)[-1] for store in self.reductions)
        if along_rows or any(i.name in POLYNOMIALS for i in kernel.body):
            self.lanes *= 2
        if isinstance(self.shape[-1], int):
            self.lanes = min(self.lanes, self.shape[-1])
        short = [SHORT_VECTOR] if len(self.shape) > 1 and self.lanes > SHORT_VECTOR else []
        self.widths = [self.lanes, *short, 1]

    def strides(self, store: Store) -> tuple[Any, ...]:
        return self.kernel.operands[store.operand].strides

    def register_depth(self, store: Store) -> int:
        """The first axis from which on all are reduced."""
        return max((axis + 1 for axis, s in enumerate(self.strides(store)) if s), default=0)

    def first_in_memory(self, store: Store) -> int | None:
        """The outermost axis along which a reduction adds up in memory."""
        outer = self.strides(store)[: max(self.register_depth(store), 1)]
        return outer.index(0) if store.reduce and 0 in outer else None

    def run(self, axis: int, span: Span, pointers: list[Pointer]) -> None:
        """The loops from `axis` inward, with that one over `span`."""
        code, operands = self.code, self.kernel.operands
        opened = [store for store in self.reductions if self.register_depth(store) == axis]
        for store in opened:
            dtype, lengths = pointers[store.operand].dtype, self.shape[axis:]
            if not all(isinstance(n, int) for n in lengths) or math.prod(lengths) > LONG_SUM:
                dtype = _accumulator(store.reduce, dtype)
            first = code.vector(_identity(store.reduce, dtype), dtype, self.lanes)
            self.registers[store] = Register(first)

        def moved(i: Any) -> list[Pointer]:
            return [p.at((i, x.strides[axis])) for p, x in zip(pointers, operands, strict=True)]

        if axis == len(self.shape) - 1:
            loaded = [args[0] for name, _, args in self.kernel.body if name == "load"]
            steady = {i: pointers[i].load(1) for i in loaded if not operands[i].strides[axis]}
            _strips(code, span, self.widths, lambda i, n: self.body(moved(i), steady, n))
        else:
            with code.repeat(*span) as i:
                self.clear_sums(axis + 1, inner := moved(i))
                self.run(axis + 1, (0, self.shape[axis + 1]), inner)
        for store in opened:
            self.write(store, pointers[store.operand], self.across_lanes(store))

    def clear_sums(self, axis: int, pointers: list[Pointer]) -> None:
        """Start the reductions that add up in memory along `axis`."""
        for store in self.reductions:
            if self.first_in_memory(store) == axis:
                self.clear(store, axis, pointers[store.operand])

    def clear(self, store: Store, axis: int, pointer: Pointer) -> None:
        code, stride, dtype = self.code, self.strides(store)[axis], pointer.dtype
        span = (0, self.shape[axis] if stride else 1)

        def fill(i: Any, lanes: int) -> None:
            identity = code.vector(_identity(store.reduce, dtype), dtype, lanes)
            pointer.at((i, stride)).store(identity, stride)

        if axis == len(self.shape) - 1:
            _strips(code, span, [self.lanes, 1], fill)
        else:
            with code.repeat(*span) as i:
                self.clear(store, axis + 1, pointer.at((i, stride)))

    def body(self, pointers: list[Pointer], steady: dict[int, Vector], lanes: int) -> None:
        """One turn of the innermost loop. `steady` has the operands that it does not move along."""
        values: list[Vector] = []
        for name, dtype, args in self.kernel.body:
            if name != "load":
                values.append(emit(name, dtype, *[values[i] for i in args]))
            elif args[0] in steady:
                values.append(steady[args[0]].pick([0] * lanes))
            else:
                stride = self.kernel.operands[args[0]].strides[-1]
                values.append(pointers[args[0]].load(lanes, stride))
        for store in self.kernel.stores:
            x = values[store.value]
            if store in self.registers:
                total = self.registers[store].get()
                x = self.padded(store, astype(x, total.dtype), self.lanes)
                self.registers[store].set(_combine(store, total, x))
            else:
                self.write(store, pointers[store.operand], x)

    def write(self, store: Store, pointer: Pointer, x: Vector) -> None:
        stride, x = self.strides(store)[-1], astype(x, pointer.dtype)
        if self.first_in_memory(store) is not None:
            x = _combine(store, pointer.load(x.lanes, stride), x)
        if store.flush:
            x = x.where(x.intrinsic("fabs").compare("<", np.finfo(x.dtype).tiny), 0)
        pointer.store(x, stride)

    def padded(self, store: Store, x: Vector, lanes: int) -> Vector:
        if x.lanes == lanes:
            return x
        filler = x.like(_identity(store.reduce, x.dtype))
        return x.pick([min(lane, x.lanes) for lane in range(lanes)], filler)

    def across_lanes(self, store: Store) -> Vector:
        x = self.padded(store, self.registers[store].get(), 1 << (self.lanes - 1).bit_length())
        while half := x.lanes // 2:
            x = _combine(store, x.pick(range(half)), x.pick(range(half, x.lanes)))
        return x
