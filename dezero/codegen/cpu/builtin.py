"""Native functions that Python calls as it calls `len`, which is far quicker than through ctypes.

All that this uses is in the stable part of Python's C API.
"""

import ctypes
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from dezero.codegen.cpu.code import ADDRESS, BYTE, INT, INT32, Code, Integer

METH_FASTCALL = 0x80  # the arguments come as a C array

_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


def builtin(definition: int, owner: object) -> Callable[..., Any]:
    """The function that a `BuiltinCode` defined at this address, bound to `owner`."""
    return _new_function(definition, owner, None)


class BuiltinCode(Code):
    """The body of a function for Python. The module gets its `PyMethodDef` under `name`.

    Attributes:
        owner: The object that it is bound to.
        count: The number of arguments.
    """

    def __init__(self, module: ir.Module, name: str) -> None:
        signature = ir.FunctionType(ADDRESS, [ADDRESS, ADDRESS.as_pointer(), INT])
        super().__init__(module, f"{name}.code", signature)
        self.owner, self._arguments, count = self.function.args
        self.count = Integer(self, count)
        text = ir.ArrayType(BYTE, len(name) + 1)(bytearray(f"{name}\0", "ascii"))
        fields = [self.define(f"{name}.name", text), self.function, INT32(METH_FASTCALL)]
        self.define(name, ir.Constant.literal_struct([*fields, ADDRESS(None)]))

    def argument(self, index: Any) -> Any:
        return self.load(self.gep(self._arguments, [Integer(self, index)]))

    def array_data(self, array: Any) -> Integer:
        """`PyArray_DATA(array)`: in NumPy's C API, the pointer that follows the object's header."""
        field = self.gep(array, [INT(object.__basicsize__)])
        return Integer(self, self.load(self.bitcast(field, INT.as_pointer())))

    def integer(self, x: Any) -> Integer:
        value = Integer(self, self.external("PyLong_AsLongLong", INT, x))
        with self.if_then(value.equals(-1)):
            self.pass_on_error()
        return value

    def pass_on_error(self) -> None:
        error = self.external("PyErr_Occurred", ADDRESS)
        with self.if_then(self.icmp_unsigned("!=", error, ADDRESS(None))):
            self.ret(ADDRESS(None))

    def refuse_if(self, condition: Any) -> None:
        """Raise a TypeError."""
        with self.if_then(condition):
            self.external("PyErr_BadArgument", INT32)
            self.ret(ADDRESS(None))

    def release_gil(self) -> None:
        self._thread = self.external("PyEval_SaveThread", ADDRESS)

    def take_gil(self) -> None:
        self.external("PyEval_RestoreThread", ir.VoidType(), self._thread)

    def launch(self, record: Any, words: Any, parts: Integer) -> None:
        """Run a kernel on the pool, or raise a MemoryError. The GIL must have been released."""
        failed = Integer(self, self.external("launch", INT, record, words, parts))
        with self.if_then(failed.differs(0)):
            self.take_gil()
            self.ret(self.external("PyErr_NoMemory", ADDRESS))
