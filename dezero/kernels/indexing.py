"""Reading an array at an index, and its transpose: adding into an array at an index."""

from types import EllipsisType, NoneType
from typing import Any

import numpy as np

from dezero import cuda
from dezero.cuda import Array
from dezero.dtypes import is_complex, is_half, is_integer
from dezero.kernels.dispatch import primitive
from dezero.kernels.reduction import Shape

SLOWNESS = 8
"""NumPy's `add.at` takes at least so many times as long if `out` has several axes."""

_BASIC = frozenset({int, slice, NoneType, EllipsisType})


def is_basic(index: tuple[Any, ...]) -> bool:
    """Whether `index` holds no array, so that it names each element at most once."""
    return _BASIC.issuperset(map(type, index))


@primitive()
def gather(x: Array, *index: Any) -> Array:
    """`x[index]`. As a kernel it also works where only the index is a stand-in."""
    ids: Array = index[0] if len(index) == 1 else None
    picks_rows = (
        type(x) is type(ids) is np.ndarray and x.ndim and ids.ndim and is_integer(ids.dtype)
    )
    if picks_rows and x.flags.c_contiguous:
        return take_rows(x, ids)
    return x[index]


@primitive(lambda x, ids: ids.size * x.size // (SLOWNESS * len(x) or 1))
def take_rows(x: Array, ids: Array) -> Array:
    """`x[ids]` for an `x` in C order. Copying whole rows is several times as quick as indexing."""
    return x.take(ids, axis=0)


@primitive()
def scatter(values: Array, shape: Shape, *index: Any) -> Array:
    """Zeros of `shape` with `values` added at `index`; repeated positions add up."""
    out = cuda.get_array_module(values).zeros(shape, values.dtype)
    add_at(out, index, values)
    return out


def assign(out: Array, index: tuple[Any, ...], values: Array) -> None:
    """`out[index] = values`. At a place that is named twice the last value stays, on a GPU too."""
    if not cuda.is_cupy(out):
        if cuda.is_cupy(values):  # NumPy would fetch a single number, and say nothing
            raise TypeError("cannot write values on a GPU into an array on the CPU")
    elif np.size(values) > 1 and any(is_integer(getattr(i, "dtype", bool)) for i in index):
        # CuPy keeps any one of those values, so make them all the last.
        xp, spread = cuda.get_array_module(out), out[index]
        spread[...] = values
        last = xp.empty(out.shape, np.uint64)
        last[index] = 0
        xp.maximum.at(last, index, xp.arange(spread.size, dtype=np.uint64).reshape(spread.shape))
        values = spread.ravel()[last[index]]
    out[index] = values


def add_at(out: Array, index: tuple[Any, ...], values: Array) -> None:
    """`out[index] += values` in place, counting repeated positions each time."""
    if is_basic(index):
        out[index] += values
    elif is_half(out.dtype):  # a long run of small terms would be rounded away
        wide = out.astype(np.float32)
        add_at(wide, index, values.astype(np.float32))
        out[...] = wide
    elif cuda.is_cupy(out) and is_complex(out.dtype):  # which CuPy's add.at does not take
        add_at(out.real, index, values.real)
        add_at(out.imag, index, values.imag)
    elif len(index) == 1 and is_integer(getattr(index[0], "dtype", bool)):
        add_rows(values, out, index[0])
    elif type(out) is np.ndarray and out.flags.c_contiguous and _fills_much(values, out):
        positions = np.arange(out.size).reshape(out.shape)[index]
        terms = np.broadcast_to(values, positions.shape)
        add_rows(terms.ravel(), out.reshape(-1), positions.ravel())
    else:
        cuda.get_array_module(out).add.at(out, index, values)


def _fills_much(values: Array, out: Array) -> bool:
    """Whether it pays to number all elements of `out`, so as to add along a single axis."""
    return bool(np.size(values) * SLOWNESS >= out.size > SLOWNESS**2)


@primitive(lambda values, out, ids: values.size * (SLOWNESS if out.ndim > 1 else 1))
def add_rows(values: Array, out: Array, ids: Array) -> None:
    """`add_at` for one array of integers, as in the gradient of an embedding."""
    cuda.get_array_module(out).add.at(out, ids, values)
