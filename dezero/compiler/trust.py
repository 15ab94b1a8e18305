"""Which code may run in a trace as it is. Other Python code is copied, and native code is sealed.

The lists name what is known to be safe. Whatever they leave out is never frozen into a trace.
"""

import collections
import contextvars
import datetime
import decimal
import enum
import functools
import operator
import queue
import re
import sys
import types
import typing
from collections.abc import Iterator, MappingView
from typing import Any

import numpy as np

from dezero.ir import CompileError
from dezero.ir.errors import is_library

_PURE_MODULES = re.compile(
    r"""_?(builtins|abc|bisect|cmath|collections|contextlib|copy|copyreg|dataclasses|enum|fractions
    |functools|heapq|itertools|json|math|numbers|operator|re|statistics|string|struct|textwrap|types
    |typing|weakref|weakrefset|dezero|numpy|cupy|cupyx|ml_dtypes|scipy|namedtuple_\w+
    |binascii|csv|unicodedata|zlib)(\.|$)""",
    re.VERBOSE,
)
"""Their results depend on their arguments alone, and they change nothing else."""

_NOT_PURE = re.compile(
    r"""builtins\.(breakpoint|help)$ | contextlib\.(redirect_|_Redirect|chdir)
    |numpy.*\.([gs]eterr|[gs]et_printoptions|memmap)$ | dezero.*\.(seed|set_num_threads)$
    |scipy\.(io|datasets|stats\._(resampling|qmc))
    |dezero\.(dataloaders|datasets|transforms|training|distributed\.(?!parallel))""",
    re.VERBOSE,
)
"""The parts of those modules for which that is not so."""

_PURE_FUNCTIONS = re.compile(r"(posix|nt)\.(fspath|_path_(norm|split))|sys\.intern$")

UNREPEATABLE = re.compile(
    r"""((numpy|cupy)\.random|_?random)\. | _?io\.open$ | builtins\.input$
    |time\.(time|monotonic|perf_counter|process_time) | datetime\.date(time)?$
    |numpy.*\.(load|loadtxt|genfromtxt|fromfile|save|savez|savez_compressed|savetxt)$
    |dezero\.utils\.(storage|download|plot)\.""",
    re.VERBOSE,
)
"""Random generators, clocks and files."""

_STATEFUL = (
    Iterator, MappingView, collections.deque, bytearray, memoryview, np.ndarray, queue.SimpleQueue,
    contextvars.ContextVar,
)  # fmt: skip

VALUES = (
    types.NoneType, types.EllipsisType, int, float, complex, str, bytes, range, slice, enum.Enum,
    np.generic, np.dtype, decimal.Decimal, datetime.date, datetime.timedelta, re.Pattern,
)  # fmt: skip
"""They never change, and equal ones are interchangeable."""

_CONSTANTS = (
    object, types.CodeType, types.GenericAlias, types.UnionType, types.NotImplementedType, np.finfo,
    types.GetSetDescriptorType, types.MemberDescriptorType, type(np.s_), type(np.r_), type(np.c_),
    type(np.mgrid), type(np.ogrid), operator.attrgetter, operator.itemgetter, operator.methodcaller,
    type(vars(collections.namedtuple("Example", "field"))["field"]),
)  # fmt: skip
_HEAP_TYPE = 1 << 9  # The flag of all classes but the static ones of C.
_NATIVE_METHODS = types.BuiltinFunctionType, types.WrapperDescriptorType, types.MethodDescriptorType


class Unrepeatable(CompileError):
    """The function uses a random generator, a clock, a file or an iterator."""


def full_name(x: Any) -> str:
    """Such as `numpy.linalg.solve`. For an object that is no function, that of its class."""
    if type(x) is types.FunctionType:  # a decorator may have changed its `__module__`
        return f"{x.__globals__.get('__name__')}.{x.__code__.co_qualname}"
    if not (issubclass(type(x), type) or _is_native_function(x)):
        x = type(x)
    module = getattr(x, "__module__", None) or getattr(x, "__objclass__", type(x)).__module__
    return f"{module}.{x.__name__}"


def is_pure_module(name: Any) -> bool:
    """Whether the module `name` is known to be pure, but for some exceptions."""
    return isinstance(name, str) and bool(_PURE_MODULES.match(name))


def is_pure(x: Any) -> bool:
    """Whether a function or a class is known to be pure."""
    if type(x) is types.FunctionType and not is_library(x.__code__.co_filename):
        return False
    name = full_name(x)
    is_listed = is_pure_module(name) or bool(_PURE_FUNCTIONS.match(name))
    return is_listed and not (_NOT_PURE.match(name) or UNREPEATABLE.match(name))


def is_unrepeatable(x: Any) -> bool:
    """Whether each use of `x` is known to give another result, or to change something."""
    hides_state = issubclass(type(x), _STATEFUL) and any(map(is_native, type(x).__mro__[:-1]))
    return hides_state or bool(UNREPEATABLE.match(full_name(x)))


@functools.lru_cache(1024)
def is_native(cls: type) -> bool:
    """Whether `cls` itself is written in C, so that its instances may hide their state."""
    if cls is typing.Generic:
        return False
    methods = [x for x in vars(cls).values() if type(x) in _NATIVE_METHODS]
    owners = [getattr(x, "__objclass__", None) or getattr(x, "__self__", None) for x in methods]
    return not cls.__flags__ & _HEAP_TYPE or any(owner is cls for owner in owners)


def _is_native_function(x: Any) -> bool:
    kind: type = type(x)
    return callable(x) and is_native(kind) and hasattr(x, "__name__")


def is_constant(x: Any) -> bool:
    """Whether `x` holds no state, so that a trace can use the very object."""
    kind = type(x)
    if issubclass(kind, type):
        return is_pure(x) or (issubclass(x, (*VALUES, BaseException)) and not is_unrepeatable(x))
    if kind is types.FunctionType:  # The closure of one such as `grad(f)` holds state.
        home = sys.modules.get(x.__module__) if is_pure_module(x.__module__) else None
        is_published = getattr(home, x.__name__, None) is x
        wraps_constant = "__wrapped__" not in vars(x) or is_constant(x.__wrapped__)
        return is_pure(x) and (not x.__closure__ or (is_published and wraps_constant))
    if _is_native_function(x):
        owner = getattr(x, "__self__", None)
        return (owner is None or type(owner) is types.ModuleType) and is_pure(x)
    if issubclass(kind, tuple):  # such as sys.version_info
        return kind is not tuple and is_native(kind) and all(isinstance(y, VALUES) for y in x)
    return kind in _CONSTANTS or kind.__module__ == "typing" or _is_marker(x)


def _is_marker(x: Any) -> bool:
    """Whether it is an empty object of a library's own, such as `dataclasses.MISSING`."""
    kind = type(x)
    is_empty = kind.__name__.startswith("_") and not getattr(x, "__dict__", True)
    return (
        is_empty
        and is_pure(x)
        and not any(map(is_native, kind.__mro__[:-1]))
        and not hasattr(kind, "__slots__")
    )


def refusal(what: str) -> str:
    """The message of an Unrepeatable."""
    return (
        f"a compiled function cannot use {what}. Do that outside, and pass the result as an "
        "argument" + ". dezero.random and F.dropout can stay inside" * ("rand" in what.lower())
    )
