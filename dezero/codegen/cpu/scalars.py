"""Runs a very long program of very small arrays, such as an unrolled Runge-Kutta loop.

Fusing such a program takes far longer than it ever runs. So each element gets a slot in one block
of memory, and each operation on elements becomes an instruction for a small native interpreter.
Views, concatenations and assignments only rearrange lists of slots, and cost nothing to run.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dezero.codegen.cpu.code import INT, Integer, KernelCode, Pointer
from dezero.codegen.cpu.instructions import emit, is_native, supported
from dezero.codegen.cpu.launch import generated
from dezero.cuda import Array
from dezero.dtypes import is_single_or_double
from dezero.ir import primitives as P
from dezero.ir.program import Node, Program, Value
from dezero.kernels.reduction import Shape

MIN_NODES = 5000
MAX_ELEMENTS_PER_NODE = 8  # on average. With more, vector code runs several times as fast.
SLOT_BYTES = 8

_REDUCERS = {P.sum_: "add", P.prod: "multiply", P.max_: "maximum", P.min_: "minimum"}
_MOVES = {P.broadcast_to, P.transpose, P.slice_, P.concatenate, P.set_slice}
_SLOT, _INDEX = np.dtype(np.int64), np.dtype(np.int32)


class _Unsupported(Exception):
    pass


def interpreted(program: Program) -> Callable[..., tuple[Array, ...]] | None:
    """`run(*inputs) -> outputs`, as `Program` describes it; None if it is no such program."""
    if len(program.nodes) < MIN_NODES:
        return None
    try:
        return _Translation(program).function()
    except _Unsupported:
        return None


class _Translation:
    """Slots are numbered from 0: the inputs, then the result of each instruction.

    The constants have the negative numbers.

    Attributes:
        operations: The number of each distinct operation: its name, and the dtypes of its operands
            and its result.
        words: Four for each instruction: the operation's number, and the slots of its operands.
    """

    def __init__(self, program: Program) -> None:
        self.program, self.count = program, 0
        self.room = MAX_ELEMENTS_PER_NODE * len(program.nodes)
        self.operations: dict[tuple[Any, ...], int] = {}
        self.words: list[int] = []
        self.constants: dict[bytes, int] = {}
        self.slots: dict[Value, Sequence[int]] = {}
        self.zero = self.constant(np.float64(0))
        for x in program.inputs:
            self.check(x)
            self.slots[x] = range(self.count, self.count + x.size)
            self.count += x.size
        self.first_result = self.count
        for x, array in program.constants.items():
            self.check(x)
            self.slots[x] = list(map(self.constant, np.ravel(array)))
        for node in program.nodes:
            if len(node.outputs) != 1:
                raise _Unsupported
            self.slots[node.outputs[0]] = self.translate(node, node.outputs[0])

    def check(self, x: Value) -> None:
        self.room -= x.size
        if self.room < 0 or not is_native(x.dtype):
            raise _Unsupported

    def constant(self, x: Any) -> int:
        if not is_native(x.dtype):
            raise _Unsupported
        key = x.tobytes().ljust(SLOT_BYTES, b"\0")
        return self.constants.setdefault(key, -1 - len(self.constants))

    def translate(self, node: Node, y: Value) -> Sequence[int]:
        """The slots of a node's result, in C order."""
        primitive, args, params = node[:3]
        if primitive is P.reshape:
            return self.slots[args[0]]
        if primitive.kind in ("kernel", "function", "loop"):
            raise _Unsupported
        self.room -= (size := y.size)
        if self.room < 0:
            raise _Unsupported
        if primitive is P.full:
            return [self.constant(params["value"])] * size
        xs = [self.slots[x] if type(x) is Value else [self.constant(x)] for x in args]
        if primitive in _MOVES:
            joined = [slot for x in xs for slot in x] if len(xs) > 1 else xs[0]
            shapes = tuple([x.shape for x in args])
            return [joined[i] for i in _positions(primitive, shapes, *params.items())]
        if primitive.kind == "elementwise":
            if primitive is P.astype and args[0].dtype == y.dtype:
                return xs[0]
            for i, x in enumerate(xs):
                if len(x) != size:
                    where = _positions(P.broadcast_to, (args[i].shape,), ("shape", y.shape))
                    xs[i] = [x[j] for j in where]
            return self.apply((primitive.name, *[x.dtype for x in args], y.dtype), *xs)
        if not is_single_or_double(y.dtype) or not all(xs):
            raise _Unsupported
        arrays = [np.reshape(slots, x.shape) for slots, x in zip(xs, args, strict=True)]
        if primitive is P.matmul:
            a, b = np.broadcast_arrays(arrays[0][..., None, :], arrays[1].mT[..., None, :, :])
            terms = self.apply(("multiply", *[y.dtype] * 3), a.ravel().tolist(), b.ravel().tolist())
            return self.reduce("add", y, np.array(terms))
        if primitive not in _REDUCERS:
            raise _Unsupported
        last = range(-len(params["axes"]), 0)
        return self.reduce(_REDUCERS[primitive], y, np.moveaxis(arrays[0], params["axes"], last))

    def apply(self, operation: tuple[Any, ...], *xs: Sequence[int]) -> Sequence[int]:
        """One instruction for each element."""
        if operation not in self.operations:
            if not supported(operation[0], operation[1:], 1):
                raise _Unsupported
            self.operations[operation] = len(self.operations)
        number, unused, results = self.operations[operation], (0,) * (3 - len(xs)), []
        adds, zero = operation[0] == "add", self.zero
        for operands in zip(*xs, strict=True):
            if adds and zero in operands:  # as in the gradient of `x[0]`
                results.append(operands[operands[0] == zero])
            else:
                self.words += (number, *operands, *unused)
                results.append(self.count)
                self.count += 1
        return results

    def reduce(self, name: str, y: Value, slots: Array) -> Sequence[int]:
        """For each element of `y`, the next few of `slots` combined."""
        self.room -= slots.size
        total, *others = slots.reshape(y.size, -1).T.tolist()
        for terms in others:
            total = self.apply((name, *[y.dtype] * 3), total, terms)
        return total

    def function(self) -> Callable[..., tuple[Array, ...]]:
        program, interpret = self.program, _interpreter(tuple(self.operations))
        constants = np.frombuffer(b"".join(reversed(self.constants)), _SLOT)
        words, zero, count = np.array(self.words, _INDEX), len(constants), self.count
        first_result = self.first_result
        wanted = [*program.outputs, *program.updates.values()]
        places = {x: np.array(self.slots[x], np.intp) + zero for x in (*program.inputs, *wanted)}
        inputs, outputs = program.inputs, len(program.outputs)
        updated = list(map(inputs.index, program.updates))

        def run(*arrays: Any) -> tuple[Array, ...]:
            memory = np.empty(zero + count, _SLOT)
            memory[:zero] = constants
            for x, array in zip(inputs, arrays, strict=True):
                _as(memory, x.dtype)[places[x]] = np.ravel(array)
            interpret(1, memory[zero:], words, first_result, count)
            results = [_as(memory, y.dtype)[places[y]].reshape(y.shape).copy() for y in wanted]
            for i, new in zip(updated, results[outputs:], strict=True):
                arrays[i][...] = new
            return tuple(results[:outputs])

        return run


def _as(memory: Array, dtype: np.dtype[Any]) -> Array:
    """The slots as elements of a dtype. A shorter one takes the first bytes of each."""
    return memory.view(dtype)[:: SLOT_BYTES // dtype.itemsize]


@functools.lru_cache(4096)
def _positions(primitive: Any, shapes: tuple[Shape, ...], *params: Any) -> list[int]:
    """For each element of the result, its position among all elements of the arguments."""
    sizes = [int(np.prod(shape)) for shape in shapes]
    numbers = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    arrays = [x.reshape(shape) for x, shape in zip(numbers, shapes, strict=True)]
    return np.ravel(primitive.run(*arrays, **dict(params))).tolist()


@generated
def _interpreter(code: KernelCode, operations: tuple[Any, ...]) -> None:
    """Its arguments: the slots, the words, and the first and the last slot to compute."""
    memory, words, first = code.operand(0, _SLOT), code.operand(1, _INDEX), code.integer(2)

    def slot(number: Any, dtype: np.dtype[Any]) -> Any:
        return Pointer(code, memory.at((number, 1)).address, dtype)

    with code.repeat(first, code.integer(3)) as target:
        number, *operands = (
            Integer(code, code.sext(code.load(words.at((target - first, 4), (i, 1)).address), INT))
            for i in range(4)
        )
        after = code.append_basic_block()
        choice = code.switch(number, after)
        for i, (name, *dtypes, result) in enumerate(operations):
            choice.add_case(INT(i), block := code.append_basic_block())
            code.position_at_end(block)
            xs = [slot(x, dtype).load(1) for x, dtype in zip(operands, dtypes, strict=False)]
            slot(target, result).store(emit(name, result, *xs))
            code.branch(after)
        code.position_at_end(after)
