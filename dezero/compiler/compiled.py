"""`compile`, and the functions and layers that it returns."""

import contextlib
import functools
import sys
from collections.abc import Callable
from operator import attrgetter
from types import FunctionType, MethodType
from typing import Any, TypeVar, cast

import numpy as np

from dezero import cuda
from dezero.codegen import backend
from dezero.compiler.cache import Cache
from dezero.compiler.classes import quiet_class
from dezero.compiler.guards import EAGER, MISS
from dezero.compiler.state import Transparent
from dezero.kernels.dispatch import Kernel
from dezero.layers import Layer

F = TypeVar("F", bound=Callable[..., Any])


def compile(fun: F) -> F:
    """`fun` as native code, with the same results and the same effects.

    `fun` may be a whole training step. Its first call runs as usual, its second is traced, and from
    then on the trace runs, for as long as shapes, modes and Python values allow. Parameters,
    gradients, optimizer state and rates are found without being listed. Gradients flow back through
    the call. A compiled Layer is still that Layer, with the same Parameters.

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
    compiled = Compiled(fun, Cache(_keep, backend.build))
    if not isinstance(fun, Layer):
        return cast(F, compiled)
    layer = object.__new__(_compiled_class(cast(type, fun.__class__)))
    layer.__dict__, layer._compiled = vars(fun), compiled
    return cast(F, layer)


def _keep(kernel: Kernel, args: Any) -> bool:
    """Where nothing fuses, each kernel stays whole, so that it does as well as in an eager run."""
    fuses = backend.fuses(gpu=cuda.get_array_module(args[0]) is not np)
    return not fuses or backend.keep(kernel, args)


class Compiled(Transparent):
    """`fun`, compiled with the back end of `cache`. It binds as a method if `fun` does."""

    __wrapped__: Callable[..., Any]

    def __init__(self, fun: Callable[..., Any], cache: Cache) -> None:
        functools.update_wrapper(self, fun, updated=())
        self.cache = cache

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        result = self.cache.latest(args, kwargs)
        if result is MISS or result is EAGER:
            return self.cache.call(self.__wrapped__, args, kwargs, result)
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


class _CompiledLayer(Transparent):
    """Shares all its attributes with a Layer, and has its methods. Only the call is compiled."""

    __slots__ = ()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        compiled = getattr(self, "_compiled", None)  # the copies that `grad` makes have none
        return (compiled or cast(Any, super()).__call__)(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in ("cache", "__wrapped__"):
            return getattr(self._compiled, name)
        return getattr(super(), "__getattr__", self.__getattribute__)(name)

    def __reduce_ex__(self, protocol: Any) -> Any:
        compiled = getattr(self, "_compiled", None)
        return compiled.__reduce__() if compiled else super().__reduce_ex__(protocol)


@functools.cache
def _compiled_class(cls: type) -> Any:
    if issubclass(cls, _CompiledLayer):
        return cls
    body = {"__slots__": ("_compiled",), "__module__": __name__, "__doc__": cls.__doc__}
    return quiet_class(type(cls), cls.__name__, [_CompiledLayer, cls], body)
