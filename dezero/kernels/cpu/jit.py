"""How the CPU kernels are compiled, and which arrays they accept."""

import contextlib
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

from dezero.cuda import Array

# Sums may be reordered and products fused, so that loops vectorise. The flags that would change
# what NaN and infinity do (nnan, ninf) stay off.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract"},
}

# Arguments for compiled helpers: Numba would compile one anew for each literal that it is given.
ZERO: Any = np.intp(0)
ONE: Any = np.intp(1)


class _Cache(FunctionCache):
    """Numba's disk cache, except that loading does not first import the whole compiler.

    That would cost every process over half a second and 25 MB. Compiled code needs only the
    runtime, and compiling imports the rest by itself.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def jit(function: Callable[..., Any]) -> Any:
    """Compile `function` at its first call, and keep the result on disk where that is possible."""
    compiled = numba.njit(**_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # a read-only installation and no user cache
        compiled._cache = _Cache(function)
    return compiled


def inner(function: Callable[..., Any]) -> Any:
    """`jit` for a function that only compiled code calls. With no wrappers it compiles sooner."""
    return numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


def is_float(x: Array) -> bool:
    """Whether `x` is float32 or float64, in the machine's byte order."""
    return bool(x.dtype == np.float32 or x.dtype == np.float64)


def flat(*arrays: Array) -> list[Array] | None:
    """1-d views in memory order of floating arrays with one dtype and one dense layout, or None."""
    first = arrays[0]
    if not is_float(first):
        return None
    for x in arrays:
        if type(x) is not np.ndarray or x.shape != first.shape or x.dtype != first.dtype:
            return None
    if not first.flags.c_contiguous:
        order = np.argsort(first.strides)[::-1]
        arrays = tuple(x.transpose(order) for x in arrays)
    return [x.reshape(-1) for x in arrays] if all(x.flags.c_contiguous for x in arrays) else None
