"""Writing LLVM IR in Python's notation: integers, vectors, pointers and counted loops."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir

BYTE, INT32, INT = ir.IntType(8), ir.IntType(32), ir.IntType(64)
ADDRESS = BYTE.as_pointer()
BOOL = np.dtype(bool)


def element_type(dtype: np.dtype[Any], in_memory: bool = False) -> ir.Type:
    """Types without arithmetic here, such as float16, are only copied, as integers."""
    if dtype.char in "fd":
        return ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    return ir.IntType(1 if dtype == BOOL and not in_memory else 8 * dtype.itemsize)


class Code(ir.IRBuilder):
    """The body of a new function. An integer is a Python int or an i64 of LLVM's."""

    def __init__(self, module: ir.Module, name: str, signature: ir.FunctionType) -> None:
        super().__init__(ir.Function(module, signature, name).append_basic_block())
        self.function.attributes.add("nounwind")

    def linear(self, *terms: tuple[Any, int]) -> Any:
        """The sum of integer * factor over the terms."""
        total = INT(sum(x * factor for x, factor in terms if isinstance(x, int)))
        for x, factor in terms:
            if factor and not isinstance(x, int):
                total = self.add(total, self.mul(x, INT(factor)))
        return total

    def smaller(self, x: Any, y: Any) -> Any:
        x, y = _integer(x), _integer(y)
        return self.select(self.icmp_signed("<", x, y), x, y)

    def reserve(self, kind: ir.Type) -> Any:
        """Room on the stack, taken once however often this place is reached."""
        entry = ir.IRBuilder()
        entry.position_at_start(self.function.entry_basic_block)
        room = entry.alloca(kind)
        self.position_at_end(self.block)
        return room

    @contextmanager
    def repeat(self, start: Any, stop: Any, step: int = 1) -> Iterator[Any]:
        """`for i in range(start, stop, step)`, for a positive step."""
        before = self.block
        head, body, after = (self.append_basic_block() for _ in range(3))
        self.branch(head)
        self.position_at_end(head)
        i = self.phi(INT)
        i.add_incoming(_integer(start), before)
        self.cbranch(self.icmp_signed("<", i, _integer(stop)), body, after)
        self.position_at_end(body)
        yield i
        i.add_incoming(self.add(i, INT(step)), self.block)
        self.branch(head)
        self.position_at_end(after)

    def blocks(
        self, span: tuple[Any, Any], total: int, size: int, body: Callable[[Any, int], None]
    ) -> None:
        """Run `body(first, length)` on the blocks of `size` that cover `range(*span)`.

        That is all of `range(total)` or whole blocks of it, so only its last block can be
        short, and each length is a constant.
        """
        (start, stop), whole = span, total // size * size
        if whole:
            with self.repeat(start, self.smaller(stop, whole), size) as first:
                body(first, size)
        if whole < total:
            with self.repeat(whole, stop, size):
                body(whole, total - whole)

    def external(self, name: str, result: ir.Type, *args: Any) -> Any:
        """Call an intrinsic, or a function of the C library."""
        signature = ir.FunctionType(result, [arg.type for arg in args])
        function = self.module.globals.get(name) or ir.Function(self.module, signature, name)
        return self.call(function, args)

    def vector(self, number: float, dtype: np.dtype[Any], lanes: int) -> Vector:
        kind = element_type(dtype)
        element = kind(float(number) if dtype.kind == "f" else int(number))
        return Vector(self, ir.VectorType(kind, lanes)([element] * lanes), dtype)


def _integer(x: Any) -> Any:
    return INT(x) if isinstance(x, int) else x


class KernelCode(Code):
    """A kernel. It takes one job, as a pool's thread hands it over: (operands, part, parts)."""

    JOB = ir.LiteralStructType([ADDRESS.as_pointer(), INT, INT])
    SIGNATURE = ir.FunctionType(ir.VoidType(), [JOB.as_pointer()])

    def __init__(self, module: ir.Module, name: str) -> None:
        super().__init__(module, name, self.SIGNATURE)
        job = self.load(self.function.args[0])
        self._operands, self._part, self._parts = (self.extract_value(job, i) for i in range(3))

    def operand(self, index: int, dtype: np.dtype[Any]) -> Pointer:
        return Pointer(self, self.load(self.gep(self._operands, [INT(index)])), dtype)

    def share(self, total: int, size: int = 1) -> tuple[Any, Any]:
        """The start and stop of this job's part of `range(total)`, cut between blocks of `size`."""

        def bound(part: Any) -> Any:
            blocks = self.udiv(self.mul(part, INT(-(-total // size))), self._parts)
            return self.smaller(self.mul(blocks, INT(size)), total)

        return bound(self._part), bound(self.add(self._part, INT(1)))


class Pointer:
    """The address of an element of `dtype`, which need not be aligned."""

    def __init__(self, code: Code, address: Any, dtype: np.dtype[Any]) -> None:
        self.code, self.dtype, self.element = code, dtype, element_type(dtype, in_memory=True)
        self.address = code.bitcast(address, self.element.as_pointer())

    @classmethod
    def on_stack(cls, code: Code, count: int, dtype: np.dtype[Any]) -> Pointer:
        room = code.reserve(ir.ArrayType(element_type(dtype, in_memory=True), count))
        room.align = 64
        return cls(code, room, dtype)

    def at(self, *terms: tuple[Any, int]) -> Pointer:
        """Further on by the sum of index * stride over the terms."""
        return Pointer(
            self.code, self.code.gep(self.address, [self.code.linear(*terms)]), self.dtype
        )

    def load(self, lanes: int, stride: int = 1) -> Vector:
        code, kind = self.code, ir.VectorType(self.element, lanes)
        if stride == 0 and lanes > 1:
            return self.load(1).pick([0] * lanes)
        if stride == 1 or lanes == 1:
            value = code.load(code.bitcast(self.address, kind.as_pointer()), align=1)
        else:
            value = kind(ir.Undefined)
            for lane in range(lanes):
                element = code.load(self.at((lane, stride)).address, align=1)
                value = code.insert_element(value, element, INT32(lane))
        if self.dtype == BOOL:
            value = code.icmp_unsigned("!=", value, kind(None))
        return Vector(code, value, self.dtype)

    def prefetch(self) -> None:
        """Start to bring this address into the cache. It need not be valid."""
        address = self.code.bitcast(self.address, ADDRESS)
        self.code.external("llvm.prefetch.p0", ir.VoidType(), address, INT32(0), INT32(3), INT32(1))

    def store(self, x: Vector, stride: int = 1) -> None:
        code, kind = self.code, ir.VectorType(self.element, x.lanes)
        value = code.zext(x.value, kind) if self.dtype == BOOL else x.value
        if stride == 1 or x.lanes == 1:
            code.store(value, code.bitcast(self.address, kind.as_pointer()), align=1)
        else:
            for lane in range(x.lanes):
                element = code.extract_element(value, INT32(lane))
                code.store(element, self.at((lane, stride)).address, align=1)


def _arithmetic(on_floats: str | None, on_integers: str | None) -> Callable[[Vector, Any], Vector]:
    def method(x: Vector, y: Any) -> Vector:
        instruction = getattr(x.code, str(on_floats if x.dtype.kind == "f" else on_integers))
        return Vector(x.code, instruction(x.value, x.like(y).value), x.dtype)

    return method


class Vector:
    """Several values of one dtype in a register. A Python number beside one takes its type."""

    def __init__(self, code: Code, value: Any, dtype: np.dtype[Any]) -> None:
        self.code, self.value, self.dtype, self.lanes = code, value, dtype, value.type.count

    __add__ = _arithmetic("fadd", "add")
    __sub__ = _arithmetic("fsub", "sub")
    __mul__ = _arithmetic("fmul", "mul")
    __truediv__ = _arithmetic("fdiv", None)
    __and__ = _arithmetic(None, "and_")
    __or__ = _arithmetic(None, "or_")
    __xor__ = _arithmetic(None, "xor")
    __lshift__ = _arithmetic(None, "shl")
    __rshift__ = _arithmetic(None, "ashr")

    def like(self, x: Any) -> Vector:
        return x if isinstance(x, Vector) else self.code.vector(x, self.dtype, self.lanes)

    def compare(self, relation: str, other: Any) -> Vector:
        """`relation` is written as in Python. With NaN, only "!=" holds."""
        code = self.code
        if self.dtype.kind == "f":
            test = code.fcmp_unordered if relation == "!=" else code.fcmp_ordered
        else:
            test = code.icmp_signed if self.dtype.kind == "i" else code.icmp_unsigned
        return Vector(code, test(relation, self.value, self.like(other).value), BOOL)

    def where(self, condition: Vector, replacement: Any) -> Vector:
        """These values, but `replacement` where `condition` holds."""
        chosen = self.code.select(condition.value, self.like(replacement).value, self.value)
        return Vector(self.code, chosen, self.dtype)

    def intrinsic(self, name: str, *others: Any) -> Vector:
        """One of LLVM's functions on floats, such as "sqrt"."""
        name = f"llvm.{name}.v{self.lanes}f{8 * self.dtype.itemsize}"
        args = [self.like(x).value for x in (self, *others)]
        return Vector(self.code, self.code.external(name, self.value.type, *args), self.dtype)

    def multiply_add(self, factor: Any, term: Any) -> Vector:
        return self.intrinsic("fmuladd", factor, term)

    def convert(self, instruction: str, dtype: Any) -> Vector:
        kind = ir.VectorType(element_type(np.dtype(dtype)), self.lanes)
        return Vector(self.code, getattr(self.code, instruction)(self.value, kind), np.dtype(dtype))

    def pick(self, lanes: Sequence[int], other: Vector | None = None) -> Vector:
        """The given lanes of this vector followed by `other`."""
        mask = ir.VectorType(INT32, len(lanes))([INT32(lane) for lane in lanes])
        picked = self.code.shuffle_vector(self.value, (other or self).value, mask)
        return Vector(self.code, picked, self.dtype)


class Register:
    """A vector that a loop changes."""

    def __init__(self, first: Vector) -> None:
        self._code, self._dtype = first.code, first.dtype
        self._room = first.code.reserve(first.value.type)
        self.set(first)

    def get(self) -> Vector:
        return Vector(self._code, self._code.load(self._room), self._dtype)

    def set(self, x: Vector) -> None:
        self._code.store(x.value, self._room)
