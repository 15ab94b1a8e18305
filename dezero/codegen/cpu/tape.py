"""Runs a stretch of kernels in one native call.

The calls are data, on a tape of 64-bit words, so a longer program needs no more code. An entry is

    kernel's record, parts, number of operands, then for each operand: slot, offset in bytes

where a slot is a position among the arrays given. With record 0 the entry tests a flag instead.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from dezero.codegen.cpu.builtin import BuiltinCode
from dezero.codegen.cpu.code import ADDRESS, INT, Code, Integer
from dezero.cuda import Array

HEADER_WORDS = 2  # the length of the entries, and the most operands in one


class Tape:
    """Entries are added, and then `finish` gives the words."""

    def __init__(self) -> None:
        self._words: list[int] = []
        self._most_operands = 0

    def add(self, record: int, parts: int, operands: Sequence[tuple[int, int]]) -> int:
        """Append an entry, and return the position after it."""
        self._words += [record, parts, len(operands), *(word for x in operands for word in x)]
        self._most_operands = max(self._most_operands, len(operands))
        return len(self._words)

    def finish(self) -> Array:
        return np.array([len(self._words), self._most_operands, *self._words], np.int64)


def word(code: Code, base: Any, index: Any) -> Integer:
    """`base[index]`, for a pointer to 64-bit words."""
    return Integer(code, code.load(code.gep(base, [Integer(code, index)])))


def emit_player(module: ir.Module) -> None:
    """`play(tape, start, *arrays)` gives 0 at the end, or the position after a flag that is set."""
    code = BuiltinCode(module, "play")
    tape = code.inttoptr(code.array_data(code.argument(0)), INT.as_pointer())
    operands, position = code.alloca(INT, word(code, tape, 1)), code.alloca(INT)
    code.store(code.external("PyLong_AsLongLong", INT, code.argument(1)), position)
    code.release_gil()

    def leave(result: Any) -> None:
        code.take_gil()
        code.pass_on_error()  # a loop has seen Ctrl-C
        code.ret(code.external("PyLong_FromLongLong", ADDRESS, Integer(code, result)))

    with code.loop_while(lambda: word(code, position, 0) < word(code, tape, 0)):
        at = word(code, position, 0)
        entry = code.gep(tape, [at + HEADER_WORDS])
        record, parts, count = (word(code, entry, i) for i in range(3))
        code.store(after := at + 3 + 2 * count, position)
        with code.repeat(0, count) as i:
            slot, offset = word(code, entry, 3 + 2 * i), word(code, entry, 4 + 2 * i)
            data = code.array_data(code.argument(2 + slot))
            code.store(data + offset, code.gep(operands, [i]))
        with code.if_else(record.equals(0)) as (test, call):
            with test:
                flag = code.load(code.inttoptr(code.load(operands), ADDRESS))
                with code.if_then(code.icmp_unsigned("!=", flag, flag.type(0))):
                    leave(after)
            with call:
                code.launch(code.inttoptr(record, INT.as_pointer()), operands, parts)
    leave(0)
