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
CACHE_LINE = 64


def element_type(dtype: np.dtype[Any], in_memory: bool = False) -> ir.Type:
    """Types without arithmetic here, such as float16, are only copied, as integers."""
    if dtype.char in "fd":
        return ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    return ir.IntType(1 if dtype == BOOL and not in_memory else 8 * dtype.itemsize)


def _operator(instruction: str, reflected: bool = False) -> Callable[[Integer, Any], Integer]:
    def method(x: Integer, y: Any) -> Integer:
        operands = (_integer(y), x) if reflected else (x, _integer(y))
        return Integer(x.code, getattr(x.code, instruction)(*operands))

    return method


def _comparison(relation: str) -> Callable[[Integer, Any], Any]:
    return lambda x, y: x.code.icmp_signed(relation, x, _integer(y))


class Integer(ir.Value):
    """An i64 that is known at run time, with Python's operators. LLVM's builder takes it too.

    `//` and `%` are for numbers that are not negative. A comparison gives a condition for
    `if_then` or `select`.
    """

    type = INT

    def __init__(self, code: Code, value: Any) -> None:
        self.code, self.get_reference = code, _integer(value).get_reference

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("udiv"), _operator("udiv", reflected=True)
    __mod__ = _operator("urem")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    equals, differs = _comparison("=="), _comparison("!=")

    def __neg__(self) -> Integer:
        return self * -1


class Code(ir.IRBuilder):
    """The body of a new function. Wherever it takes an integer, that is an int or an `Integer`."""

    def __init__(self, module: ir.Module, name: str, signature: ir.FunctionType) -> None:
        super().__init__(ir.Function(module, signature, name).append_basic_block())
        self.function.attributes.add("nounwind")

    def linear(self, *terms: tuple[Any, Any]) -> Integer:
        """The sum of integer * factor over the terms."""
        constant, products = 0, []
        for x, factor in terms:
            if isinstance(x, int) and isinstance(factor, int):
                constant += x * factor
            elif x and factor:
                products.append(Integer(self, x) if factor == 1 else Integer(self, x) * factor)
        if constant or not products:
            products.append(Integer(self, constant))
        return sum(products[1:], products[0])

    def choose(self, condition: Any, x: Any, y: Any) -> Integer:
        """`x if condition else y`, for integers."""
        return Integer(self, self.select(condition, _integer(x), _integer(y)))

    def smaller(self, x: Any, y: Any) -> Integer:
        return self.choose(Integer(self, x) < y, x, y)

    def larger(self, x: Any, y: Any) -> Integer:
        return self.choose(Integer(self, x) > y, x, y)

    def reserve(self, kind: ir.Type) -> Any:
        """Room on the stack, taken once however often this place is reached."""
        entry = ir.IRBuilder()
        entry.position_at_start(self.function.entry_basic_block)
        room = entry.alloca(kind)
        self.position_at_end(self.block)
        return room

    @contextmanager
    def repeat(self, start: Any, stop: Any, step: Any = 1, hot: bool = False) -> Iterator[Integer]:
        """`for i in range(start, stop, step)`, for a positive step.

        A `hot` loop gets the first choice of registers, at the expense of the code around it.
        """
        before = self.block
        head, body, after = (self.append_basic_block() for _ in range(3))
        self.branch(head)
        self.position_at_end(head)
        i = self.phi(INT)
        i.add_incoming(_integer(start), before)
        test = self.cbranch(self.icmp_signed("<", i, _integer(stop)), body, after)
        if hot:
            test.set_weights([1000, 1])
        self.position_at_end(body)
        yield Integer(self, i)
        i.add_incoming(self.add(i, _integer(step)), self.block)
        self.branch(head)
        self.position_at_end(after)

    @contextmanager
    def loop_while(self, condition: Callable[[], Any]) -> Iterator[None]:
        """`while condition():`"""
        head, body, after = (self.append_basic_block() for _ in range(3))
        self.branch(head)
        self.position_at_end(head)
        self.cbranch(condition(), body, after)
        self.position_at_end(body)
        yield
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
        if span == (0, total) and 0 < total <= size:  # no loop, so its addresses are constants
            return body(0, total)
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

    def define(self, name: str, value: ir.Constant) -> ir.GlobalVariable:
        """Add a global variable to the module."""
        variable = ir.GlobalVariable(self.module, value.type, name)
        variable.initializer = value
        return variable

    def outline(self, emit: Callable[..., None], *args: Any) -> None:
        """As `emit(self, *args)`, but in a function of its own, which is compiled only once.

        The arguments are integers, Pointers and Vectors, of the same dtypes at each call.
        """
        values = [
            x.address if type(x) is Pointer else x.value if type(x) is Vector else _integer(x)
            for x in args
        ]
        name = f"{emit.__qualname__}{[str(getattr(x, 'dtype', '')) for x in args]}"
        if name not in self.module.globals:
            code = Code(self.module, name, ir.FunctionType(ir.VoidType(), [x.type for x in values]))
            code.function.attributes.add("noinline")
            code.function.linkage = "internal"
            inside = [
                type(x)(code, y, x.dtype) if type(x) in (Pointer, Vector) else Integer(code, y)
                for x, y in zip(args, code.function.args, strict=True)
            ]
            emit(code, *inside)
            code.ret_void()
        self.call(self.module.globals[name], values)

    def first_lanes(self, count: Any, lanes: int) -> Vector:
        """A mask that holds in the lanes before `count`, which may be any 32-bit integer."""
        positions = ir.VectorType(INT32, lanes)([INT32(lane) for lane in range(lanes)])
        limit = self.spread(self.trunc(_integer(count), INT32), np.dtype(np.int32), lanes)
        return Vector(self, positions, limit.dtype).compare("<", limit)

    def spread(self, scalar: Any, dtype: np.dtype[Any], lanes: int) -> Vector:
        """A vector with one of LLVM's values, of that dtype, in every lane."""
        one = self.insert_element(ir.VectorType(scalar.type, 1)(ir.Undefined), scalar, INT32(0))
        return Vector(self, one, dtype).pick([0] * lanes)

    def vector(self, number: float, dtype: np.dtype[Any], lanes: int) -> Vector:
        kind = element_type(dtype)
        element = kind(float(number) if dtype.kind == "f" else int(number))
        return Vector(self, ir.VectorType(kind, lanes)([element] * lanes), dtype)


def _integer(x: Any) -> Any:
    return INT(x) if isinstance(x, int) else x


class KernelCode(Code):
    """The body of a kernel, which runs once for each of the parts that a call is divided into.

    The parts may run at once or one after another, so none can wait for another. Arguments are
    read by their position, as an `operand`, an `integer` or a `real`.

    Attributes:
        part, parts: Which part this is, and how many there are.
    """

    # The arguments, part, parts, this part's scratch memory, and the number of tasks taken.
    SIGNATURE = ir.FunctionType(
        ir.VoidType(), [INT.as_pointer(), INT, INT, ADDRESS, INT.as_pointer()]
    )
    ARRAY, INTEGER, REAL = 1, 2, 3

    def __init__(self, module: ir.Module, name: str) -> None:
        super().__init__(module, f"{name}.code", self.SIGNATURE)
        self._arguments, part, parts, self._scratch, self._tasks_taken = self.function.args
        self._arguments.add_attribute("noalias")
        self.part, self.parts = Integer(self, part), Integer(self, parts)
        self._name, self._scratch_bytes = name, 0
        self._kinds: dict[int, int] = {}

    def finish(self) -> None:
        """End the body, and add under the kernel's name the record that a launch reads.

        Its words: the code's address, scratch bytes, the number of arguments, the kind of each.
        """
        self.ret_void()
        kinds = [self._kinds.get(i, 0) for i in range(max(self._kinds, default=-1) + 1)]
        words = [self.function, *map(INT, (self._scratch_bytes, len(kinds), *kinds))]
        self.define(self._name, ir.Constant.literal_struct(words))

    def _argument(self, index: int, kind: int, stored_as: ir.Type) -> Any:
        self._kinds[index] = kind
        word = self.gep(self._arguments, [INT(index)])
        return self.load(self.bitcast(word, stored_as.as_pointer()))

    def operand(self, index: int, dtype: np.dtype[Any]) -> Pointer:
        """The first element of an array. None arrives as a null pointer."""
        return Pointer(self, self._argument(index, self.ARRAY, ADDRESS), dtype)

    def integer(self, index: int) -> Integer:
        return Integer(self, self._argument(index, self.INTEGER, INT))

    def real(self, index: int, dtype: np.dtype[Any], lanes: int = 1) -> Vector:
        """A Python number, as float32 or float64 in every lane."""
        x = self._argument(index, self.REAL, ir.DoubleType())
        return self.spread(self.fptrunc(x, element_type(dtype)), dtype, lanes)

    def scratch(self, count: int, dtype: np.dtype[Any]) -> Pointer:
        """Room for `count` elements that this part has to itself, starting on a cache line."""
        start = self.gep(self._scratch, [INT(self._scratch_bytes)])
        self._scratch_bytes += -(-count * dtype.itemsize // CACHE_LINE) * CACHE_LINE
        return Pointer(self, start, dtype)

    def share(self, total: Any, size: Any = 1) -> tuple[Integer, Integer]:
        """The start and stop of this part's piece of `range(total)`, in blocks of `size`."""
        blocks = (Integer(self, total) + size - 1) // size
        start, stop = (blocks * part // self.parts * size for part in (self.part, self.part + 1))
        return self.smaller(start, total), self.smaller(stop, total)

    @contextmanager
    def tasks(self, count: Any) -> Iterator[Integer]:
        """A loop over `range(count)` in which each turn goes to the part that is free first.

        That evens out unequal tasks and slow cores. A kernel can have one such loop, and what a
        task computes must not depend on which part takes it.
        """
        task = Integer(self, 0)

        def take() -> Any:
            nonlocal task
            task = Integer(self, self.atomic_rmw("add", self._tasks_taken, INT(1), "monotonic"))
            return task < count

        with self.loop_while(take):
            yield task


class Pointer:
    """The address of an element of `dtype`, which need not be aligned."""

    def __init__(self, code: Code, address: Any, dtype: np.dtype[Any]) -> None:
        self.code, self.dtype, self.element = code, dtype, element_type(dtype, in_memory=True)
        self.address = code.bitcast(address, self.element.as_pointer())

    @classmethod
    def on_stack(
        cls, code: Code, count: int, dtype: np.dtype[Any], align: int = CACHE_LINE
    ) -> Pointer:
        """Room for a few registers. More belongs in `KernelCode.scratch`: stacks can be small."""
        room = code.reserve(ir.ArrayType(element_type(dtype, in_memory=True), count))
        room.align = align
        return cls(code, room, dtype)

    def at(self, *terms: tuple[Any, Any]) -> Pointer:
        """Further on by the sum of index * stride over the terms."""
        return Pointer(
            self.code, self.code.gep(self.address, [self.code.linear(*terms)]), self.dtype
        )

    def load(self, lanes: int, stride: Any = 1) -> Vector:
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

    def load_where(self, mask: Vector) -> Vector:
        """The next numbers, with 0 in the lanes where `mask` fails. Those are not read."""
        kind = ir.VectorType(self.element, mask.lanes)
        value = self._masked("load", mask, kind, [], [kind(None)])
        return Vector(self.code, value, self.dtype)

    def store_where(self, mask: Vector, x: Vector) -> None:
        self._masked("store", mask, ir.VoidType(), [x.value], [])

    def _masked(self, verb: str, mask: Vector, result: ir.Type, before: Any, after: Any) -> Any:
        name = f"llvm.masked.{verb}.v{mask.lanes}{self.element.intrinsic_name}.p0"
        return self.code.external(name, result, *before, self.address, INT32(1), mask.value, *after)

    def next_cache_line(self) -> Pointer:
        """The first address from here on at which a cache line starts."""
        code = self.code
        end = Integer(code, code.ptrtoint(self.address, INT)) + CACHE_LINE - 1
        return Pointer(code, code.inttoptr(end // CACHE_LINE * CACHE_LINE, ADDRESS), self.dtype)

    def is_given(self) -> Any:
        """A condition that fails for the null pointer, which stands for None."""
        return self.code.icmp_unsigned("!=", self.address, self.address.type(None))

    def prefetch(self, level: int = 1) -> None:
        """Start to bring this address into the cache of that level. It need not be valid."""
        address, locality = self.code.bitcast(self.address, ADDRESS), INT32(4 - level)
        self.code.external("llvm.prefetch.p0", ir.VoidType(), address, INT32(0), locality, INT32(1))

    def store(self, x: Vector, stride: Any = 1) -> None:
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

    def sum(self) -> Vector:
        """The sum of the lanes, whose number is a power of two, in one lane."""
        x = self
        while half := x.lanes // 2:
            x = x.pick(range(half)) + x.pick(range(half, x.lanes))
        return x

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
