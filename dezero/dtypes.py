"""The one policy on dtypes. Other modules ask here, and do not read `dtype.kind` themselves.

- Floats and complex numbers are differentiable, and a gradient has the dtype of its value.
- Integers and booleans have no derivative. Where a float is needed, they become float64.
- The half-precision floats, float16 and bfloat16, are for storage only: sums, derivatives and
  updates of weights are computed in float32, and the result is rounded once.

bfloat16 comes from the optional package ml_dtypes. We know it by its name, without an import.
The engine asks these questions at every operation, so the answers are cached.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy import ndarray
from numpy.typing import DTypeLike

from dezero.cuda import Array

T = TypeVar("T")

PYTHON_NUMBERS = (float, int, complex)
"""These are weakly typed: beside an array they take its precision."""


def _cached(question: Callable[[DTypeLike], T]) -> Callable[[DTypeLike], T]:
    """Like `functools.cache`, in half the time: each call is one look-up in a dict."""

    class Answers(dict[DTypeLike, T]):
        def __missing__(self, dtype: DTypeLike) -> T:
            return self.setdefault(dtype, question(dtype))

    return Answers().__getitem__


@_cached
def is_bool(dtype: DTypeLike) -> bool:
    return np.dtype(dtype).kind == "b"


@_cached
def is_integer(dtype: DTypeLike) -> bool:
    """Signed or unsigned, but not bool."""
    return np.dtype(dtype).kind in "iu"


@_cached
def is_signed_integer(dtype: DTypeLike) -> bool:
    return np.dtype(dtype).kind == "i"


@_cached
def is_integer_or_bool(dtype: DTypeLike) -> bool:
    return is_integer(dtype) or is_bool(dtype)


@_cached
def is_half(dtype: DTypeLike) -> bool:
    """float16 or bfloat16."""
    return np.dtype(dtype).name in ("float16", "bfloat16")


@_cached
def is_single_or_double(dtype: DTypeLike) -> bool:
    """float32 or float64 in this machine's byte order: what native code computes in."""
    return np.dtype(dtype) in (np.float32, np.float64)


@_cached
def is_float(dtype: DTypeLike) -> bool:
    """A real floating type of any size."""
    return np.dtype(dtype).kind == "f" or is_half(dtype)


@_cached
def is_complex(dtype: DTypeLike) -> bool:
    return np.dtype(dtype).kind == "c"


@_cached
def is_differentiable(dtype: DTypeLike) -> bool:
    """Whether a derivative can pass through values of `dtype`."""
    return is_float(dtype) or is_complex(dtype)


@_cached
def is_narrow(dtype: DTypeLike) -> bool:
    """Whether a derivative must be computed in a wider type: half precision, integers and bool."""
    return is_half(dtype) or is_integer_or_bool(dtype)


@_cached
def is_supported(dtype: DTypeLike) -> bool:
    """Whether a Variable can hold values of `dtype`."""
    return is_differentiable(dtype) or is_integer_or_bool(dtype)


@_cached
def float_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """The dtype of a gradient, a tangent or a mean of values of `dtype`."""
    return np.dtype(dtype if is_differentiable(dtype) else np.float64)


@_cached
def real_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """The dtype of the real part of values of `dtype`."""
    return np.empty(0, dtype).real.dtype


@_cached
def accumulator(dtype: DTypeLike) -> np.dtype[Any]:
    """The dtype in which to sum values of `dtype`. Half precision overflows, or stops growing."""
    return np.dtype(np.float32 if is_half(dtype) else dtype)


@_cached
def finfo(dtype: DTypeLike) -> "np.finfo[Any]":
    """`np.finfo`, which in older versions of NumPy does not know bfloat16."""
    if np.dtype(dtype).name == "bfloat16":
        import ml_dtypes  # already loaded, as this dtype comes from it

        return ml_dtypes.finfo(dtype)
    return np.finfo(np.dtype(dtype))


def as_float(x: Array) -> Array:
    """`x` itself if it is differentiable, otherwise its values in float64."""
    return x if is_differentiable(x.dtype) else x.astype(np.float64)


def as_derivative(d: Array, dtype: DTypeLike) -> Array:
    """`d` as a gradient or a tangent of a value of `dtype`. A real value gets the real part."""
    if is_complex(d.dtype) and not is_complex(dtype):
        d = d.real
    return d.astype(dtype, copy=False) if is_differentiable(dtype) else d


def conjugated(x: Array) -> Array:
    """The complex conjugate of an array or a Variable. If it is real or None, `x` itself."""
    return x.conj() if x is not None and is_complex(x.dtype) else x


def widened(x: Array) -> Array:
    """`x`, an array or a Variable, in the dtype to compute in: float32 at least."""
    if is_single_or_double(x.dtype):
        return x
    return x.astype(np.float32) if is_half(x.dtype) else as_float(x)


def narrowed(y: Array, x: Array) -> Array:
    """A result `y` that was computed from `widened(x)`, back in half precision if `x` is."""
    return y.astype(x.dtype) if is_half(x.dtype) else y


def via_float32(function: Callable[[Array], Array], x: Array) -> Array:
    """`function(x)`. If `x` is in half precision, it is computed in float32 and rounded once."""
    return narrowed(function(widened(x)), x) if is_half(x.dtype) else function(x)


def storable(x: Array) -> Array:
    """`x` in a dtype that NumPy's files can name: bfloat16 becomes float32, with no loss."""
    return x.astype(np.float32) if x.dtype.name == "bfloat16" else x


def unpacked(x: Array) -> Array:
    """A floating 0-d NumPy array as a scalar, on which arithmetic is several times as quick."""
    return x[()] if type(x) is ndarray and not x.ndim and is_float(x.dtype) else x
