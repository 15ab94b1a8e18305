"""Keeps a traced function from what a recording could not repeat: randomness, clocks, iterators."""

import array
import builtins
import collections
import contextlib
import functools
import math
import queue
import random
import sys
import time
from collections.abc import Callable, Iterator, MappingView
from contextvars import ContextVar
from types import BuiltinFunctionType, MappingProxyType, MethodType, SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from dezero.core.function import Function
from dezero.core.variable import Variable
from dezero.tracing import CompileError, Trace, Tracer
from dezero.tracing.errors import is_library, users_line
from dezero.tracing.numbers import Number, on_host
from dezero.tracing.tracer import active

_ADVICE = "Do that outside the compiled function, and pass the result as an argument"
_MAKERS = ("arange", "empty", "eye", "full", "ones", "zeros")
_FILES = ("load", "loadtxt", "genfromtxt", "fromfile", "save", "savez", "savetxt")
_TABLES = ("empty", "eye", "full", "identity", "ones", "zeros")
_CLOCKS = ("time", "time_ns", "monotonic", "perf_counter", "perf_counter_ns", "process_time")


class Unrepeatable(CompileError):
    """The function draws from a global or a new generator, reads a clock, or uses a file."""


class Sealed:
    """Takes the place of an object whose state cannot be followed. Any use of it raises."""

    def __init__(self, trace: Trace, what: str) -> None:
        self._trace, self._what = trace, what

    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        self._trace.fail(f"a compiled function cannot use {self._what}. {_ADVICE}")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("shape", "dtype"):  # mere probes of its kind
            raise AttributeError(name)
        self._refuse()

    __call__ = __iter__ = __next__ = __len__ = __bool__ = __contains__ = __enter__ = _refuse
    __getitem__ = __setitem__ = __array__ = __eq__ = __exit__ = _refuse
    __hash__ = object.__hash__


class Log(Sealed):
    """Takes the place of a list that the function only appends to."""

    def __init__(self, trace: Trace, append: Callable[[Any], None]) -> None:
        super().__init__(trace, "a list that it also appends to")
        self.append = append

    def extend(self, items: Any) -> None:
        """Append each of `items`."""
        for item in items:
            self.append(item)

    def __iadd__(self, items: Any) -> "Log":
        self.extend(items)
        return self


def has_hidden_state(x: Any) -> bool:
    """Whether using `x` may read or change something that is not in its attributes."""
    if isinstance(x, BuiltinFunctionType | MethodType):
        if x.__self__ is time:
            return x.__name__ in _CLOCKS
        mutable = isinstance(x, BuiltinFunctionType) and type(x.__self__).__hash__ is None
        return mutable or has_hidden_state(x.__self__)
    generators = np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random
    buffers = collections.deque, bytearray, memoryview, array.array, MappingView, MappingProxyType
    if isinstance(x, (*generators, *buffers, np.ndarray, ContextVar, queue.SimpleQueue)):
        return True
    native_iterator = isinstance(x, Iterator) and not hasattr(type(x).__next__, "__code__")
    return native_iterator or type(x).__module__.startswith("cupy.random")


def following_numbers(x: Any) -> Any:
    """`math`, or one of its functions, in a form that follows Numbers. Anything else as it is."""
    if x is math:
        return SimpleNamespace(**{k: following_numbers(v) for k, v in vars(math).items()})
    if isinstance(x, BuiltinFunctionType) and x.__self__ is math:
        return lambda *args, **options: on_host(functools.partial(x, **options), *args)
    return x


class _Type(type):
    """The class of what stands for `type`, so that `type(x) is np.ndarray` holds as it would."""

    def __call__(cls, *args: Any, **options: Any) -> Any:
        stands_in = len(args) == 1 and type(args[0]) in (Tracer, Number)
        return args[0].__class__ if stands_in else type(*args, **options)

    def __instancecheck__(cls, x: Any) -> bool:
        return isinstance(x, type)


def builtin_standin(trace: Trace, name: str) -> Any:
    """What stands for the built-in function `name`; None if it can stay."""
    if name in ("open", "input"):
        real, sealed = getattr(builtins, name), Sealed(trace, f"{name}()")
        return lambda *args, **options: (sealed if active.get() else real)(*args, **options)
    return _Type("type", (), {}) if name == "type" else None


@contextlib.contextmanager
def intercepting(
    trace: Trace, instead: Callable[..., Any] | None = None, traces_new_arrays: bool = False
) -> Iterator[None]:
    """In this thread, refuse global generators, clocks and NumPy's files.

    Args:
        instead: Called as `instead(function, ...)` in place of a refusal. It also serves the NumPy
            functions that make an array from a shape.
        traces_new_arrays: Where the program calls those, they give Tracers, which it can then
            write traced values to, or index with them.
    """

    def guarded(module: Any, name: str, function: Any) -> Any:
        def call(*args: Any, **options: Any) -> Any:
            in_library = is_library(sys._getframe(1).f_code.co_filename)
            plumbing = in_library and (module in (time, random) or (module is np and not instead))
            if module is random.Random:  # with a seed it can be repeated
                seed = args[1] if len(args) > 1 else options.get("x")
                plumbing = in_library or seed is not None
            if active.get() is not trace or plumbing:
                return function(*args, **options)
            if instead is not None:
                return instead(function, *args, **options)
            if module is np and name in _TABLES:
                return Tracer(trace, trace.value_of(function(*args, **options)), gpu=False)
            is_new = name in ("randbits", "__init__")
            what = "a new random generator" if is_new else f"{module.__name__}.{name}"
            trace.fail(
                f"{what} would run only once, not at every call of a compiled function. {_ADVICE}"
                + " (F.dropout can stay inside)" * ("random" in module.__name__),
                Unrepeatable,
            )

        return call

    modules = [np.random, random, *filter(None, [sys.modules.get("cupy.random")])]
    names: dict[Any, list[str]]
    names = {m: [n for n in vars(m) if n.islower() and n[0] != "_"] for m in modules}
    names[np.random].remove("default_rng")  # with a seed it can be repeated
    names |= {time: [*_CLOCKS], np: [*_MAKERS]}
    if not instead:
        names[np] = [*_FILES, *_TABLES * traces_new_arrays]
        names[np.random.bit_generator] = ["randbits"]  # where unseeded generators get entropy
        names[random.Random] = ["__init__"]
    found = [(module, name, vars(module)[name]) for module in names for name in names[module]]
    found = [(module, name, function) for module, name, function in found if callable(function)]
    token = active.set(trace)
    try:
        for module, name, function in found:
            setattr(module, name, guarded(module, name, function))
        yield
    finally:
        active.reset(token)
        for module, name, function in found:
            setattr(module, name, function)


class EarlierGraph(Function):
    """Stands for the graph behind a Variable that enters a compiled function or outlives it."""

    inputs = (Variable(None),)
    outputs: Any = (lambda: None,)

    def pull(self, *args: Any) -> NoReturn:
        reason = (
            "backward() cannot cross the edge of a compiled function, but it reached a Variable "
            "that was computed on the other side. Call reset_state() or unchain_backward() at "
            "each step, or detach() that Variable"
        )
        if trace := active.get():
            trace.fail(reason)
        raise CompileError(reason + users_line())


EARLIER_GRAPH = EarlierGraph()
