"""Calls native kernels from Python, on the pool's threads and without the GIL.

>>> import numpy as np
>>> @generated
... def scale(code, dtype):
...     x, factor = code.operand(0, dtype), code.real(2, dtype)
...     with code.repeat(*code.share(code.integer(1))) as i:
...         x.at((i, 1)).store(x.at((i, 1)).load(1) * factor)
>>> x = np.arange(3.0)
>>> scale(x.dtype)(2, x, x.size, 10)  # in at most 2 parts
>>> x
array([ 0., 10., 20.])
"""

import ctypes
import functools
import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir

from dezero.codegen import threads
from dezero.codegen.cpu import pool
from dezero.codegen.cpu.builtin import BuiltinCode, builtin
from dezero.codegen.cpu.code import ADDRESS, BYTE, INT, INT32, KernelCode
from dezero.codegen.cpu.library import Library
from dezero.codegen.cpu.tape import emit_player, word

Launch = Callable[..., None]
"""`launch(parts, *arguments)` runs a kernel in `min(parts, get_num_threads())` parts, at least 1.

Only the kinds of the arguments are checked. Dtypes, sizes and strides are the caller's duty.
"""


def generated(emit: Callable[..., None]) -> Callable[..., Launch]:
    """Turn `emit(code, *options)` into a function from the options to the kernel, made once.

    The options are hashable, and their `repr` tells them apart in any process.
    """

    @functools.cache
    @functools.wraps(emit)
    def kernel(*options: Any) -> Launch:
        def emit_module(module: ir.Module) -> None:
            emit(code := KernelCode(module, "kernel"), *options)
            code.finish()

        description = f"{emit.__module__}.{emit.__qualname__}{options}"
        library = Library(description, emit_module, quick=True)
        # The tuple keeps the library, and with it the machine code, as long as the function lives.
        return builtin(_runtime.address("call"), (library.address("kernel"), library))

    return kernel


def _emit_call(module: ir.Module) -> None:
    """`call(parts, *arguments)` turns Python's objects into words, and launches a kernel."""
    code = BuiltinCode(module, "call")
    address = code.external("PyTuple_GetItem", ADDRESS, code.owner, INT(0))
    record = code.inttoptr(code.external("PyLong_AsLongLong", INT, address), INT.as_pointer())
    words = code.alloca(INT, count := word(code, record, 2))
    none, ndarray = (
        ir.GlobalVariable(module, BYTE, name) for name in ("dezero_none", "dezero_ndarray")
    )
    code.refuse_if(code.count <= count)
    with code.repeat(0, count) as i:
        x, kind, place = code.argument(i + 1), word(code, record, i + 3), code.gep(words, [i])
        code.store(INT(0), place)
        with code.if_then(kind.equals(KernelCode.INTEGER)):
            code.store(code.integer(x), place)
        with code.if_then(kind.equals(KernelCode.REAL)):
            number = code.external("PyFloat_AsDouble", ir.DoubleType(), x)
            code.pass_on_error()
            code.store(code.bitcast(number, INT), place)
        with code.if_then(
            code.and_(kind.equals(KernelCode.ARRAY), code.icmp_unsigned("!=", x, none))
        ):
            is_array = code.external("PyObject_IsInstance", INT32, x, ndarray)
            code.refuse_if(code.icmp_signed("!=", is_array, INT32(1)))
            code.store(code.array_data(x), place)
    parts = code.integer(code.argument(0))
    code.release_gil()
    code.launch(record, words, parts)
    code.take_gil()
    code.external("Py_IncRef", ir.VoidType(), none)
    code.ret(none)


def _emit_runtime(module: ir.Module) -> None:
    pool.emit_pool(module)
    emit_player(module)
    _emit_call(module)


threads.get_num_threads()  # sets the default
binding.add_symbol("dezero_thread_count", ctypes.addressof(threads.count))
binding.add_symbol("dezero_none", id(None))
binding.add_symbol("dezero_ndarray", id(np.ndarray))
_runtime = Library("runtime", _emit_runtime, quick=True)
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_runtime))  # the workers run its code until the end
binding.add_symbol("dezero_launch", _runtime.address("launch"))


play = builtin(_runtime.address("play"), None)
stop_workers = ctypes.PYFUNCTYPE(ctypes.c_int64)(_runtime.address("stop_workers"))


def _before_fork() -> None:
    """Python warns of a fork in a process with threads. The next launch starts them again."""
    if stop_workers():
        time.sleep(0.002)  # for the system to see them end


def _after_fork_in_child() -> None:
    ctypes.memset(_runtime.address("pool"), 0, 8 * pool.STATE_WORDS)


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork_in_child)
