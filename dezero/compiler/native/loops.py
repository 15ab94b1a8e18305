"""Emits a fused loop: a nest over the outer axes, with vectors along the last."""

import math
from typing import Any

import numpy as np

from dezero.compiler.lowering.kernels import LoopKernel, Store
from dezero.compiler.native.code import KernelCode, Pointer, Register, Vector
from dezero.compiler.native.instructions import astype, emit
from dezero.compiler.native.library import VECTOR_BYTES

_LONG_SUM = 1024  # a float32 sum of more terms is kept in float64, to match NumPy's pairwise one
_POLYNOMIALS = {"exp": 12, "tanh": 14, "log": 16, "log1p": 20}
_COST = {"load": 2, "divide": 3, "sqrt": 3, **_POLYNOMIALS}  # an addition costs 1
_WORK_PER_THREAD = 400_000


def loop_parts(kernel: LoopKernel) -> int:
    """How many threads the loop can keep busy. They divide its first axis."""
    if any(s.reduce and not kernel.operands[s.operand].strides[0] for s in kernel.stores):
        return 1
    cost = sum(_COST.get(i.name, 1) for i in kernel.body) + 2 * len(kernel.stores)
    return max(1, min(kernel.shape[0], cost * math.prod(kernel.shape) // _WORK_PER_THREAD))


def emit_loop(code: KernelCode, kernel: LoopKernel) -> None:
    _Loop(code, kernel).nest(0, [code.operand(i, x.dtype) for i, x in enumerate(kernel.operands)])


def _identity(reduce: str | None, dtype: np.dtype[Any]) -> float:
    if reduce == "add":
        return 0
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if reduce == "maximum" else np.iinfo(dtype).max
    low, high = (0, 1) if dtype.kind == "b" else (-math.inf, math.inf)
    return low if reduce == "maximum" else high


def _combine(store: Store, x: Vector, y: Vector) -> Vector:
    return emit(str(store.reduce), x.dtype, x, y)


class _Loop:
    """A reduction runs in a register over the innermost axes that it reduces, else in memory."""

    def __init__(self, code: KernelCode, kernel: LoopKernel) -> None:
        self.code, self.kernel, self.shape = code, kernel, kernel.shape
        floats = [i.dtype.itemsize for i in kernel.body if i.dtype.kind == "f"]
        # A polynomial is one long chain of dependent steps. Two at a time keep the processor busy.
        chains = 2 if any(i.name in _POLYNOMIALS for i in kernel.body) else 1
        self.lanes = min(chains * VECTOR_BYTES // min(floats, default=4), self.shape[-1])
        self.registers: dict[Store, Register] = {}
        self.invariants = {
            i: code.operand(i, x.dtype).load(1)
            for i, x in enumerate(kernel.operands)
            if not any(x.strides) and ("load", x.dtype, (i,)) in kernel.body
        }

    def strides(self, store: Store) -> tuple[int, ...]:
        return self.kernel.operands[store.operand].strides

    def register_depth(self, store: Store) -> int:
        """The first axis from which on all are reduced."""
        return max((axis + 1 for axis, s in enumerate(self.strides(store)) if s), default=0)

    def first_reduced(self, store: Store) -> int | None:
        """The outermost axis along which a reduction adds up in memory."""
        outer = self.strides(store)[: self.register_depth(store)]
        return outer.index(0) if store.reduce and 0 in outer else None

    def nest(self, axis: int, pointers: list[Pointer]) -> None:
        """The loops from `axis` inward."""
        code, n = self.code, self.shape[axis]
        reductions = [store for store in self.kernel.stores if store.reduce]
        opened = [store for store in reductions if self.register_depth(store) == axis]
        for store in reductions:
            if self.first_reduced(store) == axis:
                self.clear(store, axis, pointers[store.operand])
        for store in opened:
            dtype = pointers[store.operand].dtype
            if store.reduce == "add" and dtype.kind == "f":
                dtype = np.dtype(np.float64) if math.prod(self.shape[axis:]) > _LONG_SUM else dtype
            first = code.vector(_identity(store.reduce, dtype), dtype, self.lanes)
            self.registers[store] = Register(first)

        def moved(i: Any) -> list[Pointer]:
            pairs = zip(pointers, self.kernel.operands, strict=True)
            return [pointer.at((i, x.strides[axis])) for pointer, x in pairs]

        innermost = axis == len(self.shape) - 1
        shared = axis == 0 and loop_parts(self.kernel) > 1
        span = code.share(n, self.lanes if innermost else 1) if shared else (0, n)
        if innermost:
            code.blocks(span, n, self.lanes, lambda i, lanes: self.body(moved(i), lanes))
        else:
            with code.repeat(*span) as i:
                self.nest(axis + 1, moved(i))
        for store in opened:
            total = astype(self.across_lanes(store), pointers[store.operand].dtype)
            self.write(store, pointers[store.operand], total)

    def clear(self, store: Store, axis: int, pointer: Pointer) -> None:
        """Give the identity to the elements that the loops from `axis` inward reduce into."""
        if axis == len(self.shape):
            pointer.store(
                self.code.vector(_identity(store.reduce, pointer.dtype), pointer.dtype, 1)
            )
        else:
            stride = self.strides(store)[axis]
            with self.code.repeat(0, self.shape[axis] if stride else 1) as i:
                self.clear(store, axis + 1, pointer.at((i, stride)))

    def body(self, pointers: list[Pointer], lanes: int) -> None:
        values: list[Vector] = []
        for name, dtype, args in self.kernel.body:
            if name != "load":
                values.append(emit(name, dtype, *[values[i] for i in args]))
            elif args[0] in self.invariants:
                values.append(self.invariants[args[0]].pick([0] * lanes))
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
        stride = self.strides(store)[-1]
        if self.first_reduced(store) is not None:
            x = _combine(store, pointer.load(x.lanes, stride), x)
        if store.flush:
            x = x.where(x.intrinsic("fabs").compare("<", np.finfo(x.dtype).tiny), 0)
        pointer.store(x, stride)

    def padded(self, store: Store, x: Vector, lanes: int) -> Vector:
        filler = x.like(_identity(store.reduce, x.dtype))
        return x.pick([min(lane, x.lanes) for lane in range(lanes)], filler)

    def across_lanes(self, store: Store) -> Vector:
        x = self.padded(store, self.registers[store].get(), 1 << (self.lanes - 1).bit_length())
        while half := x.lanes // 2:
            x = _combine(store, x.pick(range(half)), x.pick(range(half, x.lanes)))
        return x
