"""`compile`: chooses, call by call, between a captured variant, a new capture and an eager run."""

import contextlib
import functools
import itertools
import sys
import warnings
from collections.abc import Callable
from operator import attrgetter
from types import FunctionType, MethodType
from typing import Any, TypeVar, cast

import numpy as np

from dezero import cuda
from dezero.autodiff.dual import Dual
from dezero.compiler import backend
from dezero.compiler.capture import Build, Unsettled, capture, tracing_lock
from dezero.compiler.guards import EAGER, MISS
from dezero.compiler.holders import Memory
from dezero.compiler.state import Unscanned
from dezero.core import trees
from dezero.core.config import current
from dezero.core.variable import Variable
from dezero.kernels.dispatch import Kernel
from dezero.layers import Layer
from dezero.tracing import CompileError, Program
from dezero.tracing.errors import users_line
from dezero.tracing.replay import replay
from dezero.tracing.tracer import Keep, active

F = TypeVar("F", bound=Callable[..., Any])

MAX_VARIANTS = 32
"""The captures that one function keeps. The one that was used longest ago gives way."""

_MAX_SIGNATURES = 1024
_PROMPT = 8  # So many misses with one signature are each traced; later ones ever more rarely.
_PATIENCE = 128  # After `_PROMPT` traces, a signature must miss so often to be worth another.
_SETTLING = 3  # So many calls in a row may create state.


def compile(fun: F) -> F:
    """`fun` as native code, with the same results and the same effects.

    `fun` may be a whole training step. Its first call runs as usual, its second is traced, and from
    then on the trace runs, for as long as shapes, modes and Python values allow. Parameters,
    gradients, optimizer state and rates are found without being listed. Results are detached
    copies.

    >>> from dezero import Parameter
    >>> w = Parameter(np.array(0.0))
    >>> @compile
    ... def step(target):
    ...     loss = (w - target) ** 2
    ...     w.cleargrad()
    ...     loss.backward()
    ...     w.data -= 0.25 * w.grad.data
    ...     return loss
    >>> [step(np.array(8.0)).item() for _ in range(4)]
    [64.0, 16.0, 4.0, 1.0]

    Raises:
        CompileError: From the call that is traced, if `fun` does what a trace cannot repeat, such
            as branching on an array's values. That call then changes nothing.
    """
    if not callable(fun):
        raise TypeError(f"compile takes a function, not {type(fun).__name__}")
    return cast(F, Compiled(fun, Cache(_keep, backend.build)))


def _keep(kernel: Kernel, args: Any) -> bool:
    """Where nothing fuses, each kernel stays whole, so that it does as well as in an eager run."""
    fuses = backend.fuses(gpu=cuda.get_array_module(args[0]) is not np)
    return not fuses or backend.keep(kernel, args)


class Compiled:
    """`fun`, compiled with the back end of `cache`. It binds as a method if `fun` does."""

    __wrapped__: Callable[..., Any]

    def __init__(self, fun: Callable[..., Any], cache: "Cache") -> None:
        functools.update_wrapper(self, fun, updated=())
        self.cache = cache

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        result = self.cache.latest(args, kwargs)
        if result is MISS or result is EAGER:
            return self.cache.call(self.__wrapped__, args, kwargs)
        return result

    def __get__(self, owner: Any, kind: Any = None) -> Any:
        binds = owner is not None and hasattr(self.__wrapped__, "__get__")
        return MethodType(self, owner) if binds else self

    def __reduce__(self) -> Any:
        """A copy of a compiled model or bound method works on a copy of the model."""
        fun = self.__wrapped__
        if isinstance(fun, FunctionType):
            with contextlib.suppress(KeyError, AttributeError):
                if attrgetter(fun.__qualname__)(sys.modules[fun.__module__]) is self:
                    return fun.__qualname__  # as a decorator, it has taken the function's name
        return compile, (fun,)

    def __repr__(self) -> str:
        return f"compile({self.__wrapped__!r})"


class Cache(Unscanned):
    """The variants of one function.

    Attributes:
        variants: What `capture` returned, latest used first.
        traces: How many have been made.
    """

    def __init__(self, keep: Keep, build: Build) -> None:
        self.keep, self.build, self.memory = keep, build, Memory()
        self.variants: list[Callable[[Any, Any], Any]] = []
        self.latest: Callable[[Any, Any], Any] = lambda args, kwargs: MISS
        self.traces = self._unsettled = 0
        self._misses: dict[Any, int] = {}
        self._eager_calls = itertools.count()

    def call(self, fun: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """A call that the latest variant does not serve."""
        state = current()
        if state.transforms or state.observers or state.exposed:  # these need the graph
            return fun(*args, **kwargs)
        if active.get():  # it becomes a part of the enclosing trace
            return _detached(fun(*args, **kwargs))
        for variant in self.variants:
            if (result := variant(args, kwargs)) is EAGER:
                return _eagerly(fun, args, kwargs)
            if result is not MISS:
                self._promote(variant)
                return result
        if any(isinstance(x, Dual) for x in trees.flatten((args, kwargs), whole=(Layer,))[0]):
            return fun(*args, **kwargs)
        try:
            with tracing_lock:
                variant = self._trace(fun, args, kwargs)
        except CompileError:
            raise
        except Exception as error:
            obstacle = f"{error!r}{users_line(error)}"
        else:
            result = self._promote(variant)(args, kwargs) if variant else MISS
            if result is not MISS and result is not EAGER:
                return result
            early = next(self._eager_calls) < _PROMPT
            with backend.warming_up() if early else contextlib.nullcontext():
                return _eagerly(fun, args, kwargs)
        result = _eagerly(fun, args, kwargs)  # if the fault is the function's own, this raises it
        _warn(f"tracing it raised {obstacle}")
        return result

    def _promote(self, variant: Any) -> Any:
        others = [other for other in self.variants if other is not variant]
        self.latest, self.variants = variant, [variant, *others[: MAX_VARIANTS - 1]]
        return variant

    def _trace(self, fun: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """A new variant, or None if this call had better run eagerly."""
        signature = _signature(args, kwargs)
        misses = self._misses.pop(signature, 0)
        self._misses[signature] = misses + 1
        if len(self._misses) > _MAX_SIGNATURES:
            del self._misses[next(iter(self._misses))]
        if not self._is_due(misses):
            return None

        # Native code is made at once, unless variants keep going out of date.
        build = self.build if misses <= 2 else functools.partial(_when_reused, self.build)
        try:
            variant = self._capture(fun, args, kwargs, build)
        except CompileError:
            self._misses[signature] = misses  # so that every such call raises
            raise
        self.traces += variant is not None
        return variant

    def _is_due(self, misses: int) -> bool:
        """Whether to trace. A trace costs as much as hundreds of small eager calls."""
        if self.traces < _PROMPT:
            return misses > 0 and (misses <= _PROMPT or misses.bit_count() == 1)
        if misses == 2 * _PATIENCE:
            _warn("a shape or a Python value that it depends on keeps changing")
        return misses >= _PATIENCE and misses.bit_count() == 1

    def _capture(self, fun: Callable[..., Any], args: Any, kwargs: Any, build: Build) -> Any:
        try:
            variant = capture(fun, args, kwargs, self.memory, self.keep, build)
        except Unsettled as change:
            self._unsettled += 1
            if self._unsettled > 1 and change.appends and change.appends not in self.memory.logs:
                self.memory.logs.add(change.appends)
                return self._capture(fun, args, kwargs, build)
            if self._unsettled > _SETTLING:
                raise CompileError(str(change)) from None
            return None
        except CompileError:
            if self.memory.traces_new_arrays:
                raise
            # Not at first, because the values of a plain array are known, and may be branched on.
            self.memory.traces_new_arrays = True
            try:
                return self._capture(fun, args, kwargs, build)
            except CompileError:
                self.memory.traces_new_arrays = False
                raise
        self._unsettled = 0
        return variant


def _eagerly(fun: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    with tracing_lock:  # or it might meet another thread's stand-ins
        return _detached(fun(*args, **kwargs))


def _warn(reason: str) -> None:
    warnings.warn(f"dezero.compile runs a function uncompiled: {reason}", stacklevel=4)


def _when_reused(build: Build, program: Program) -> Callable[..., Any]:
    builds = iter([replay])
    built = functools.cache(lambda make: make(program))
    return lambda *inputs: built(next(builds, build))(*inputs)


def _signature(args: Any, kwargs: Any) -> tuple[Any, tuple[Any, ...]]:
    """The modes, and the kind of each argument. The first call with each runs eagerly."""

    def kind(x: Any) -> Any:
        x = x._data if isinstance(x, Variable) else x
        return (x.shape, x.dtype, cuda.is_cupy(x)) if hasattr(x, "strides") else type(x)

    leaves = trees.flatten((args, kwargs), whole=(Layer,))[0]
    return (current().train, current().record), tuple(map(kind, leaves))


def _detached(result: Any) -> Any:
    """A result of an eager call, in the form in which a compiled call gives it."""

    def copy(x: Any) -> Any:
        if isinstance(x, Variable):
            return Variable(copy(x._data), x.name, requires_grad=False)
        return x.copy() if hasattr(type(x), "__array_function__") and hasattr(x, "copy") else x

    leaves, structure = trees.flatten(result, whole=(Layer,))
    return trees.unflatten(structure, map(copy, leaves))
