"""The floating types in which integer and half-precision data are computed."""

from typing import Any

import numpy as np

from dezero.cuda import Array


def as_float(x: Array) -> Array:
    """`x` itself if it is floating, otherwise its values in float64."""
    return x if x.dtype.kind == "f" else x.astype(np.float64)


def accumulator(dtype: Any) -> np.dtype[Any]:
    """The type in which to sum values of `dtype`: float16 overflows and stalls in long sums."""
    return np.dtype(np.float32 if dtype == np.float16 else dtype)


def widened(x: Array) -> Array:
    """`x` as float32 or float64, whichever holds it."""
    if x.dtype.char in "fd":
        return x
    return x.astype(np.float32) if x.dtype.char == "e" else as_float(x)


def narrowed(y: Array, x: Array) -> Array:
    """A result that was computed from `widened(x)`, back in float16 if `x` is."""
    return y.astype(np.float16) if x.dtype.char == "e" else y


def unpacked(x: Array) -> Array:
    """A floating 0-d NumPy array as a scalar, on which arithmetic is several times as quick."""
    return x[()] if type(x) is np.ndarray and not x.ndim and x.dtype.kind == "f" else x
