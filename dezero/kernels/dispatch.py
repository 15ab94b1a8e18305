"""Chooses, call by call, between a kernel's plain reference and its tuned versions."""

import functools
import os
from collections.abc import Callable
from types import EllipsisType, NoneType
from typing import Any, Protocol, TypeVar, cast

import numpy as np
from numpy import ndarray

from dezero import cuda

F = TypeVar("F", bound=Callable[..., Any])

LARGE = 1 << 15
"""Below this many elements NumPy serves, so that small scripts never load LLVM."""

TOP_PRIORITY = 200
"""The `__array_priority__` of Variables, which take a call before any stand-in array."""


class Kernel(Protocol):
    """A function on arrays, stated once in NumPy calls, which a device may do faster.

    Arguments are positional, and the first is an array. If that is a small NumPy array,
    `small` runs at once. Otherwise the call goes to the first of these that applies:

    1. An argument's `__array_kernel__(kernel, args)`: Variables and stand-in arrays take the call
       over, or return NotImplemented to have the reference run on them.
    2. The tuned version for the device. It may decline by returning NotImplemented.
    3. The reference.

    Attributes:
        reference: The plain version.
        small: The reference, or a version from `small.py` that makes fewer or cheaper NumPy calls.
        tuned: The versions for "cpu" and "gpu", once `load_tuned` has imported them.
        work: For a kernel with a native version: a call's size, to compare with `LARGE`.
        fused: Its tuned versions are generated from the reference.
    """

    __name__: str
    reference: Callable[..., Any]
    small: Callable[..., Any]
    tuned: dict[str, Callable[..., Any]]
    work: Callable[..., int] | None
    fused: bool

    def __call__(self, *args: Any) -> Any: ...


registry: list[Kernel] = []


def _make(reference: Callable[..., Any], work: Callable[..., int] | None, small: int) -> Kernel:
    @functools.wraps(reference)
    def call(*args: Any) -> Any:  # a closure, because calling an object costs twice as much
        if type(args[0]) is ndarray and args[0].size < small:
            return made.small(*args)
        return as_large(made, *args)

    made = cast(Kernel, call)
    made.reference, made.small, made.tuned, made.work = reference, reference, {}, work
    made.fused = False
    registry.append(made)
    return made


def kernel(reference: Callable[..., Any]) -> Kernel:
    """Make a Kernel that NumPy runs well enough on a CPU."""
    return _make(reference, None, LARGE)


def tuned_kernel(reference: Callable[..., Any]) -> Kernel:
    """Make a Kernel with a native version, which is used when the first array is `LARGE`."""
    return _make(reference, lambda x, *_: x.size, LARGE)


def fused_kernel(reference: Callable[..., Any], least: int = LARGE) -> Kernel:
    """Make a Kernel that runs as generated loops when its first array has `least` elements.

    The reference may use elementwise functions, reductions and views.
    """
    made = _make(reference, lambda x, *_: x.size * LARGE // least, least)
    made.fused = True
    return made


def sized_kernel(work: Callable[..., int]) -> Callable[[Callable[..., Any]], Kernel]:
    """`tuned_kernel` for a call whose size is `work(*args)`. Its `small` may use `as_large`."""
    return lambda reference: _make(reference, work, LARGE)


def as_large(kernel: Kernel, *args: Any) -> Any:
    """Call a kernel as if its first array were large."""
    result = _dispatch(kernel, args)
    return kernel.reference(*args) if result is NotImplemented else result


def primitive(work: Callable[..., int] | None = None) -> Callable[[Callable[..., Any]], Kernel]:
    """Make a Kernel that looks at all its arguments, however small the first.

    That is for a reference that needs concrete arrays, or a call whose size is `work(*args)`.
    """
    return lambda reference: _make(reference, work, 0)


def tunes(kernel: Kernel, device: str) -> Callable[[F], F]:
    """Register the decorated function as a kernel's version for "cpu" or "gpu"."""

    def register(function: F) -> F:
        kernel.tuned[device] = function
        return function

    return register


_PLAIN = frozenset({np.ndarray, int, float, bool, str, tuple, slice, NoneType, EllipsisType})
_PLAIN |= set(np.sctypeDict.values())


def _dispatch(kernel: Kernel, args: tuple[Any, ...]) -> Any:
    if getattr(args[0], "__array_priority__", 0) == TOP_PRIORITY:
        return args[0].__array_kernel__(kernel, args)
    if _PLAIN.issuperset(map(type, args)):
        tunable = kernel.work and type(args[0]) is ndarray and kernel.work(*args) >= LARGE
        device = "cpu" if tunable else None
    elif takers := [a for a in args if hasattr(type(a), "__array_kernel__")]:
        return max(takers, key=lambda a: a.__array_priority__).__array_kernel__(kernel, args)
    else:
        device = "gpu" if cuda.is_cupy(args[0]) else None
    tuned = tuned_version(kernel, device) if device else None
    return tuned(*args) if tuned else NotImplemented


def tuned_version(kernel: Kernel, device: str) -> Callable[..., Any] | None:
    """A kernel's version for "cpu" or "gpu", if there is one that can run here."""
    if not load_tuned(device):
        return None
    if kernel.fused and device not in kernel.tuned and device in generators:
        kernel.tuned[device] = generators[device](kernel)
    return kernel.tuned.get(device)


loaders: dict[str, Callable[[], bool]] = {}
"""For each device, what imports its tuned kernels and tells if it could. `codegen` fills it."""

generators: dict[str, Callable[[Kernel], Callable[..., Any]]] = {}
"""For each loaded device, what makes the tuned version of a fused kernel."""


@functools.cache
def load_tuned(device: str) -> bool:
    """Import a device's tuned kernels. False if they cannot run here, or with `DEZERO_FAST=0`."""
    return os.environ.get("DEZERO_FAST") != "0" and loaders[device]()
