"""Runs a stretch of kernels in one native call.

The calls are data, on a tape of 64-bit words, so a longer program needs no more code. An entry is

    kernel's address, parts, number of operands, then for each operand: slot, offset in bytes

where a slot is a position in a tuple of arrays. With address 0 the entry tests a flag instead.
"""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from dezero.compiler.native.code import ADDRESS, INT, INT32, Code, KernelCode
from dezero.compiler.native.library import Library
from dezero.kernels import pool

_HEADER = ("stop", "most operands", "pool", "thread count")


class Tape:
    """Entries are added, and then `finish` gives the words."""

    def __init__(self) -> None:
        self._words: list[int] = []
        self._most_operands = 0

    def add(self, address: int, parts: int, operands: Sequence[tuple[int, int]]) -> int:
        """Append an entry, and return the position after it."""
        self._words += [address, parts, len(operands), *(word for x in operands for word in x)]
        self._most_operands = max(self._most_operands, len(operands))
        return len(self._words)

    def finish(self) -> ctypes.Array[ctypes.c_int64]:
        count = ctypes.cast(pool.thread_count, ctypes.c_void_p).value if pool.address else 0
        words = [len(self._words), self._most_operands, pool.address, count or 0, *self._words]
        return (ctypes.c_int64 * len(words))(*words)


@functools.cache
def player() -> Callable[..., int]:
    """`play(tape, start, arrays)` gives 0 at the end, or the position after a flag that is set."""
    library = Library(f"player for {pool.MAX_THREADS} threads", _emit_player)
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, ctypes.py_object)
    play: Any = signature(library.address("play"))
    play.library = library  # which holds the machine code
    return play


def _emit_player(module: ir.Module) -> None:
    code = Code(module, "play", ir.FunctionType(INT, [INT.as_pointer(), INT, ADDRESS]))
    tape, start, arrays = code.function.args

    def word(base: ir.Value, *terms: tuple[object, int]) -> ir.Value:
        return code.load(code.gep(base, [code.linear(*terms)]))

    def field(base: ir.Value, *terms: tuple[object, int]) -> ir.Value:
        """The pointer that lies so many bytes into a Python object."""
        return code.load(code.bitcast(code.gep(base, [code.linear(*terms)]), ADDRESS.as_pointer()))

    def function(address: ir.Value, result: ir.Type, *args: ir.Type) -> ir.Value:
        return code.inttoptr(address, ir.FunctionType(result, args).as_pointer())

    stop, most, launch, count_threads = (word(tape, (i, 1)) for i in range(len(_HEADER)))
    operands, position = code.alloca(ADDRESS, most), code.alloca(INT)
    jobs = code.alloca(KernelCode.JOB, pool.MAX_THREADS)
    code.store(start, position)
    with code.repeat(0, stop):  # an upper bound on the number of entries
        at = code.load(position)
        with code.if_then(code.icmp_signed("==", at, stop)):
            code.ret(INT(0))
        entry = code.gep(tape, [code.linear((at, 1), (len(_HEADER), 1))])
        kernel, wanted, count = (word(entry, (i, 1)) for i in range(3))
        code.store(after := code.linear((at, 1), (3, 1), (count, 2)), position)
        with code.repeat(0, count) as i:
            slot, offset = word(entry, (i, 2), (3, 1)), word(entry, (i, 2), (4, 1))
            # A tuple's items follow its header, and so does an array's data pointer.
            array = field(arrays, (tuple.__basicsize__, 1), (slot, np.intp().itemsize))
            data = field(array, (object.__basicsize__, 1))
            code.store(code.gep(data, [offset]), code.gep(operands, [i]))

        def fill_jobs(parts: ir.Value) -> None:
            with code.repeat(0, parts) as part:
                for i, value in enumerate((operands, part, parts)):
                    code.store(value, code.gep(jobs, [part, INT32(i)]))

        with code.if_else(code.icmp_signed("==", kernel, INT(0))) as (test, call):
            with test:
                flag = code.load(code.load(operands))
                with code.if_then(code.icmp_unsigned("!=", flag, flag.type(0))):
                    code.ret(after)
            with call, code.if_else(code.icmp_signed("==", wanted, INT(1))) as (alone, together):
                with alone:
                    fill_jobs(INT(1))
                    code.call(function(kernel, ir.VoidType(), jobs.type), [jobs])
                with together:
                    threads = code.sext(code.call(function(count_threads, INT32), []), INT)
                    fill_jobs(parts := code.smaller(wanted, threads))
                    job_bytes = code.ptrtoint(code.gep(jobs.type(None), [INT(1)]), INT32)
                    args = [code.trunc(parts, INT32), kernel, jobs, job_bytes]
                    code.call(function(launch, INT32, *[arg.type for arg in args]), args)
    code.ret(INT(0))
