"""What a traced function gets in place of a thing that cannot be copied, such as a file."""

from __future__ import annotations

import abc
import builtins
import csv
import functools
import io
import logging
import math
import os
import sys
import threading
import warnings
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from dezero import cuda, trees
from dezero.compiler import trust
from dezero.compiler.guards import Place
from dezero.compiler.holders import NewArrays
from dezero.core.variable import Variable
from dezero.dtypes import is_differentiable
from dezero.ir import Trace, Tracer
from dezero.ir.errors import Unfollowed
from dezero.ir.numbers import Number, on_host

if TYPE_CHECKING:
    from dezero.compiler.state import State

OUTLETS = (io.IOBase, logging.Logger, type(csv.writer(io.StringIO())))
MAX_COMPARED_ARRAY = 4096
"""A cached array up to this size is compared at each call, so that its values are known."""

_LOGGING = ("debug", "info", "warning", "error", "critical", "log")
_SENDING = (*_LOGGING, "write", "writelines", "flush", "writerow", "writerows")
_SENDERS = (print, *(getattr(logging, name) for name in _LOGGING))
_LOOK_UPS = (
    logging.getLogger, os.cpu_count, os.getcwd, os.getpid, os.path.exists, os.path.isdir,
    os.path.isfile, sys.getrecursionlimit, threading.get_ident,
)  # fmt: skip
_NEW_ARRAYS = (np.empty, np.eye, np.full, np.identity, np.ones, np.zeros)
_CONVERTERS = (np.array, np.asarray, np.asanyarray)
_GENERATORS = (
    "default_rng", "Generator", "MT19937", "PCG64", "Philox", "Random", "RandomState",
    "SeedSequence", "SFC64",
)  # fmt: skip


class Sealed(NDArrayOperatorsMixin):
    """Stands for `x`, whose state cannot be followed. It may be passed on, but any use raises."""

    def __init__(self, state: State, x: Any, what: str, unrepeatable: bool = False) -> None:
        self._trace, self._x, self._what = state.trace, x, what
        self._unrepeatable = unrepeatable or trust.is_unrepeatable(x)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._x)

    def __instancecheck__(self, x: Any) -> bool:
        return isinstance(x, self._x)

    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        if not self._unrepeatable:
            self._trace.fail(f"it cannot follow {self._what}", Unfollowed)
        self._trace.fail(trust.refusal(self._what), trust.Unrepeatable)

    def __getattr__(self, name: str) -> Any:
        if name in ("__name__", "__code__") or not hasattr(self._x, name):
            return getattr(self._x, name)
        self._refuse()

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in ("_trace", "_x", "_what", "_unrepeatable", "append"):
            self._refuse()
        vars(self)[name] = value

    __call__ = __iter__ = __next__ = __len__ = __bool__ = __contains__ = __enter__ = _refuse
    __getitem__ = __setitem__ = __array__ = __eq__ = __exit__ = __repr__ = __delattr__ = _refuse
    __array_ufunc__ = __float__ = __index__ = __delitem__ = __fspath__ = _refuse
    __hash__ = object.__hash__


class Log(Sealed):
    """Stands for a list that the function only appends to."""

    def __init__(self, state: State, x: Any, name: str) -> None:
        super().__init__(state, x, "a list that it also appends to", unrepeatable=True)
        self.append = lambda item: state.calls.append((f"{name}.append", (item,), {}))

    def extend(self, items: Any) -> None:
        """Append each of `items`."""
        for item in items:
            self.append(item)

    def __iadd__(self, items: Any) -> Log:
        self.extend(items)
        return self


class Outlet(Sealed):
    """Stands for a file or a logger. What is sent to it is put off until after the run."""

    def __init__(self, state: State, x: Any, place: Place) -> None:
        super().__init__(state, x, place.describe(x), unrepeatable=isinstance(x, io.IOBase))
        vars(self).update(_state=state, _place=place)

    def __bool__(self) -> bool:  # type: ignore[override]
        return True

    def __getattr__(self, name: str) -> Any:
        x, place = getattr(self._x, name), self._place.at(f"{self._place.code}.{name}", name)
        if name in _SENDING:
            return _put_off(self._state, place.code, counts=name == "write")
        if name in ("isEnabledFor", "getEffectiveLevel", "isatty"):
            return _repeated(self._state, x, place)
        return self._state.read(x, place) if isinstance(x, trust.VALUES) else self._refuse()


def pinned(x: Any) -> Any:
    """A Number as the plain number, for which alone the trace then holds."""
    return x.pinned() if type(x) is Number else x


def _put_off(state: State, function: str, counts: bool = False) -> Callable[..., Any]:
    """What stands for the expression `function`, which each call runs after the program."""

    def as_it_is_now(x: Any) -> Any:
        if isinstance(x, Variable):
            return Variable(as_it_is_now(x._raw), x.name, requires_grad=False)
        if type(x) in (Tracer, np.ndarray):
            return x.copy()
        keeps = type(x) in (Number, Outlet) or isinstance(x, (*trust.VALUES, type))
        return x if keeps else str(x)

    def call(*args: Any, **options: Any) -> Any:
        args, options = trees.replace_contents((args, options), as_it_is_now)
        state.calls.append((function, args, options))
        return len(args[0]) if counts else None

    return call


def _repeated(state: State, function: Callable[..., Any], place: Place) -> Callable[..., Any]:
    """What stands for a look-up, such as a cache. The guards repeat it before each run."""

    def call(*args: Any, **options: Any) -> Any:
        args, options = trees.replace_contents((args, options), lambda x: state.original(pinned(x)))
        code = f"{place.code}(*{state.constant(args)}, **{state.constant(options)})"
        watch = sys.gettrace()
        try:
            sys.settrace(None)
            result = state.outer_context.copy().run(function, *args, **options)
        except Exception as error:  # The program may catch it, and a later call might not raise.
            state.trace.fail(f"{place}() raises {error!r}", Unfollowed)
        finally:
            sys.settrace(watch)
        is_small = getattr(result, "size", 0) <= MAX_COMPARED_ARRAY
        found = place.at(state.guards.let(code), repr(args))._replace(needs_values=is_small)
        return state.read(result, found)

    return call


class _Seeded(Sealed):
    """Stands for a class of random generators. One with a seed gives the same at each call."""

    def __call__(self, *args: Any, **options: Any) -> Any:
        if (*args, *options.values(), None)[0] is None:
            self._refuse()
        args, options = trees.replace_contents((args, options), pinned)
        return self._x(*args, **options)


def special_function(state: State, x: Any, place: Place) -> Any:
    """What stands for a function or a class that needs special care; None for any other."""
    if any(x is sender for sender in _SENDERS):
        return _put_off(state, state.constant(x))
    if x is warnings.warn:
        return functools.partial(_warn, state, warnings.filters)
    if x is warnings.catch_warnings or x is warnings.simplefilter or x is warnings.filterwarnings:
        return x
    if x is np.errstate:
        return functools.partial(_errstate, state)
    if any(x is look_up for look_up in _LOOK_UPS) or type(x) is type(functools.cache(len)):
        return _repeated(state, x, place._replace(code=state.constant(x)))
    if x is cuda.get_array_module:
        return lambda array: state.read_fixed(
            np if state.make and not state.trace.gpu else x(array)
        )
    if x is np.isscalar:
        return lambda value: x(_as_scalar(value))
    if type(x) is BuiltinFunctionType and x.__self__ is math:
        return lambda *args, **options: on_host(functools.partial(x, **options), *args)
    real = vars(x).get("__wrapped__", x) if type(x) is FunctionType and trust.is_pure(x) else x
    makes_array = any(maker is x or maker is real for maker in _NEW_ARRAYS)
    if state.make and (makes_array or real is np.arange):
        return functools.partial(state.make, x)
    if state.memory.new_arrays >= NewArrays.ZEROS and makes_array:
        return lambda *args, **options: _as_tracer(state.trace, x(*args, **options))
    is_wrapper = real is not x and x.__module__ == "dezero.numpy" and trust.is_constant(x)
    if is_wrapper and not isinstance(real, np.ufunc):
        return functools.partial(_call_dezero_numpy, state, x, real)
    module, _, name = trust.full_name(real).rpartition(".")
    if "random" in module and name in _GENERATORS and getattr(x, "__name__", None) == name:
        return _Seeded(state, x, "a new random generator without a seed")
    return None


def _as_tracer(trace: Trace, x: Any) -> Any:
    return Tracer(trace, trace.value_of(x), gpu=False) if type(x) is np.ndarray else x


def _call_dezero_numpy(
    state: State, function: Any, real: Any, /, *args: Any, **options: Any
) -> Any:
    """There, traced arrays can be converted, and every new floating array can be written to."""
    if real in _CONVERTERS and len(args) in (1, 2) and options.keys() <= {"dtype"}:
        is_traced = [type(x) is Tracer for x in trees.contents(args[0])]
        if any(is_traced) and not any(isinstance(x, Variable) for x in trees.contents(args[0])):
            x = _stacked(args[0]).as_array()
            dtype = (*args, options.get("dtype"))[1]
            return x.astype(x.dtype if dtype is None else dtype, copy=real is np.array)
    y = function(*args, **options)
    is_new = type(y) is np.ndarray and not any(
        np.may_share_memory(x, y) for x in trees.contents((args, options)) if type(x) is np.ndarray
    )
    is_wanted = state.memory.new_arrays is NewArrays.ALL and is_new and is_differentiable(y.dtype)
    return _as_tracer(state.trace, y) if is_wanted else y


def _stacked(x: Any) -> Any:
    return np.stack([_stacked(item) for item in x]) if type(x) in (list, tuple) else x


def _warn(state: State, filters: Any, *args: Any, **options: Any) -> None:
    if warnings.filters is not filters:
        state.trace.fail("it warns under a filter of its own", Unfollowed)
    _put_off(state, state.constant(warnings.warn))(*args, **options)


def _errstate(state: State, **actions: Any) -> Any:
    if not {"ignore", "warn", None}.issuperset(actions.values()):
        state.trace.fail("native code cannot raise NumPy's floating-point errors", Unfollowed)
    return np.errstate(**actions)


def _isinstance(state: State, x: Any, classes: Any) -> bool:
    if isinstance(x := _as_scalar(x), classes):
        return True
    # What was registered with an abstract class is known only to the originals.
    abstract = [cls for cls in trees.contents(classes) if isinstance(cls, abc.ABCMeta)]
    originals = [state.original(cls, or_itself=True) for cls in (type(x), *abstract)]
    return issubclass(originals[0], tuple(originals[1:]))


def _as_scalar(x: Any) -> Any:
    """For a test of its type, a NumPy scalar in place of a Tracer that stands for one."""
    return x.dtype.type(0) if type(x) is Tracer and x.scalar else x


class _Type(type):
    """The class of what stands for `type`, so that `type(x) is np.ndarray` holds as it would."""

    def __call__(cls, *args: Any, **options: Any) -> Any:
        return _as_scalar(args[0]).__class__ if len(args) == 1 else type(*args, **options)

    def __instancecheck__(cls, x: Any) -> bool:
        return isinstance(x, type)


def builtin(state: State, name: str) -> Any:
    """What stands for the built-in `name`."""
    if name == "type":
        return _Type("type", (), {})
    if name == "id":  # the key under which the book's optimizers keep their state
        return lambda x: id(state.original(x, or_itself=True))
    if name == "isinstance":
        return functools.partial(_isinstance, state)
    return state.read_fixed(vars(builtins)[name], name)
