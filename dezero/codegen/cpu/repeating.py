"""Emits a RepeatKernel: a native loop around the steps of a body.

The body's fused loops are written in line, and its small arrays lie on the stack, from where LLVM
moves them into registers. Other steps, such as products, are launched as they are from a tape.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from dezero.codegen.cpu import loops
from dezero.codegen.cpu.code import BYTE, INT, INT32, Integer, KernelCode, Pointer
from dezero.codegen.cpu.tape import word
from dezero.codegen.scheduling.kernels import Entry, LoopKernel, Place, RepeatKernel

MAX_STACK_BYTES = 128  # of one array
WORK_BETWEEN_SIGNALS = 1 << 26  # bytes that a `while` loop may touch before it looks for Ctrl-C
_BYTES = np.dtype(np.uint8)

Record = Callable[[Any], Any]
"""Emits a kernel as a function of its own, and gives its record."""


def emit_repeat(code: KernelCode, kernel: RepeatKernel, record: Record) -> None:
    operands = [code.operand(i, _BYTES) for i in range(kernel.failed + 1)]
    _Repeat(code, kernel, operands, record).emit()


class _Repeat:
    def __init__(
        self, code: KernelCode, kernel: RepeatKernel, operands: Sequence[Pointer], record: Record
    ) -> None:
        self.code, self.kernel, self.operands, self.record = code, kernel, operands, record
        self.end = code.append_basic_block()
        self.on_stack = {
            i: Pointer.on_stack(code, place.nbytes, _BYTES, align=8)
            for i, place in enumerate(kernel.places)
            if place.nbytes <= MAX_STACK_BYTES
        }

    def emit(self) -> None:
        code, kernel = self.code, self.kernel
        code.store(BYTE(0), self.operands[kernel.failed].address)
        for i, place in enumerate(kernel.places):
            if place.role == "carry":
                self.copy(self.pointer(i, 0), self.operands[place.start], place)
        self.fetch("shared", 0)
        count, done = (
            word(code, code.bitcast(self.operands[0].address, INT.as_pointer()), 0),
            code.append_basic_block(),
        )
        with code.repeat(0, count) as taken:
            if kernel.stops:
                with code.if_then(code.not_(self.is_set(self.pointer(0, 0)))):
                    code.branch(done)
                self.check_signals(taken)
            t = count - 1 - taken if kernel.reverse else taken
            self.fetch("row", t)
            self.clear()
            for entry in kernel.entries:
                self.run(entry, [self.pointer(i, t).at((at, 1)) for i, at in entry.operands])
            self.put_back("stack", t)
        code.branch(done)
        code.position_at_end(done)
        self.put_back("carry", 0)
        code.branch(self.end)
        code.position_at_end(self.end)

    def home(self, place: Place, t: Any) -> Pointer:
        """Where an array lies in memory at step `t`."""
        operand = self.operands[place.operand]
        if place.role in ("row", "stack"):
            return operand.at((t, place.nbytes))
        return operand.at((place.start, 1)) if place.role == "temporary" else operand

    def pointer(self, i: int, t: Any) -> Pointer:
        return self.on_stack.get(i) or self.home(self.kernel.places[i], t)

    def fetch(self, role: str, t: Any) -> None:
        for i, pointer in self.on_stack.items():
            if (place := self.kernel.places[i]).role == role:
                self.copy(pointer, self.home(place, t), place)

    def clear(self) -> None:
        """Zero what a step will fill, at no cost once it is in registers.

        LLVM 22 makes invalid code of a place on the stack that is only ever filled piece by piece.
        """
        for i, pointer in self.on_stack.items():
            if (place := self.kernel.places[i]).role in ("temporary", "stack"):
                args = pointer.address, BYTE(0), INT(place.nbytes), ir.IntType(1)(0)
                self.code.external("llvm.memset.p0.i64", ir.VoidType(), *args)

    def put_back(self, role: str, t: Any) -> None:
        for i, pointer in self.on_stack.items():
            if (place := self.kernel.places[i]).role == role:
                self.copy(self.home(place, t), pointer, place)

    def copy(self, target: Pointer, source: Pointer, place: Place) -> None:
        args = target.address, source.address, INT(place.nbytes), ir.IntType(1)(0)
        self.code.external("llvm.memcpy.p0.p0.i64", ir.VoidType(), *args)

    def run(self, entry: Entry, operands: list[Pointer]) -> None:
        code, kernel = self.code, entry.kernel
        if kernel is None:
            self.fail_if(self.is_set(operands[0]))
        elif type(kernel) is LoopKernel:
            pairs = zip(operands, kernel.operands, strict=True)
            loops.emit_loop(code, kernel, [Pointer(code, p.address, x.dtype) for p, x in pairs])
        elif type(kernel) is RepeatKernel:
            _Repeat(code, kernel, operands, self.record).emit()
        else:
            words = code.bitcast(code.reserve(ir.ArrayType(INT, len(operands))), INT.as_pointer())
            for i, pointer in enumerate(operands):
                code.store(code.ptrtoint(pointer.address, INT), code.gep(words, [INT(i)]))
            record = code.bitcast(self.record(kernel), INT.as_pointer())
            failed = code.external("dezero_launch", INT, record, words, INT(entry.parts))
            self.fail_if(Integer(code, failed).differs(0))

    def is_set(self, flag: Pointer) -> Any:
        return self.code.icmp_unsigned("!=", self.code.load(flag.address), BYTE(0))

    def fail_if(self, condition: Any) -> None:
        with self.code.if_then(condition, likely=False):
            self.code.store(BYTE(1), self.operands[self.kernel.failed].address)
            self.code.branch(self.end)

    def check_signals(self, taken: Integer) -> None:
        """The loop may never end, and Ctrl-C must still work. The tape passes the error on."""
        code, work = self.code, sum(place.nbytes for place in self.kernel.places)
        period = 1 << (WORK_BETWEEN_SIGNALS // work).bit_length()
        with code.if_then(((taken + 1) % period).equals(0), likely=False):
            state = code.external("PyGILState_Ensure", INT32)
            result = code.external("PyErr_CheckSignals", INT32)
            code.external("PyGILState_Release", ir.VoidType(), state)
            self.fail_if(code.icmp_signed("!=", result, INT32(0)))
