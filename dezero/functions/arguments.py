"""How functions built from other operations take their arguments and make their constants."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from dezero import cuda
from dezero.core.operators import ArrayLike
from dezero.core.variable import as_input, as_operand, raw
from dezero.cuda import Array
from dezero.dtypes import as_float, is_differentiable, is_signed_integer
from dezero.kernels.reduction import Shape


def as_inputs(*xs: Any) -> list[Any]:
    """All as Variables. Numbers and lists go to the device of the first that already is one."""
    like = next((x for x in xs if isinstance(x, ArrayLike)), None)
    return [as_input(as_operand(x, like)) for x in xs]


def as_indices(name: str, x: Any, indices: Any) -> Array:
    """An argument that counts or indexes, as a plain array on the device of `x`."""
    index = raw(as_operand(np.intp(indices) if type(indices) is int else indices, x))
    if is_differentiable(index.dtype) and index.size:
        raise TypeError(f"{name}: needs integers, not {index.dtype}")
    return index if is_signed_integer(index.dtype) else index.astype(np.intp)


def as_float_input(x: Any) -> Any:
    """`x` as a Variable of a floating dtype."""
    return as_float(as_input(x))


def cast(x: Any, dtype: Any, casting: Any = "unsafe") -> Any:
    """`x` in the dtype that a `dtype=` argument asks for, if any."""
    if dtype is None:
        return x
    if not np.can_cast(x.dtype, dtype, casting):
        raise TypeError(f"cannot cast {x.dtype} to {np.dtype(dtype)} with casting={casting!r}")
    return x.astype(dtype, copy=False)


def on_device_of(x: Any, values: Any, dtype: Any = None) -> Array:
    """Constants, computed with NumPy, on the device of `x`."""
    return cuda.get_array_module(x).asarray(np.asarray(values, dtype))


def arange_for(x: Any, length: int) -> Array:
    """0, 1, ..., length - 1 on the device of `x`."""
    return cuda.get_array_module(x).arange(length)


def row_minus_column(x: Any) -> Array:
    """Row minus column for the matrices in `x`: 0 on the diagonal, positive below it."""
    return arange_for(x, x.shape[-2])[:, None] - arange_for(x, x.shape[-1])


def index_along(x: Any, axis: int, index: Any) -> Any:
    """`x` indexed on one axis."""
    return x[(slice(None),) * normalize_axis_index(axis, x.ndim) + (index,)]


def flatten_if_no_axis(x: Any, axis: int | None) -> tuple[Any, int]:
    """`x` and a non-negative axis, for the functions to which None means the flattened array."""
    x = as_input(x)
    if axis is None or not x.ndim:
        x = x.reshape(-1)
    return x, normalize_axis_index(axis or 0, x.ndim)


def reduced_axes(axis: Any, ndim: int) -> Shape:
    """`axis` (None, an integer or several) as a tuple of non-negative axes."""
    if axis is None or (ndim == 0 and axis in (0, -1)):
        return tuple(range(ndim))
    return normalize_axis_tuple(axis, ndim)


def keepdims_shape(shape: Shape, axis: Any) -> Shape:
    """The shape that a reduction has with `keepdims=True`."""
    axes = reduced_axes(axis, len(shape))
    return tuple([1 if i in axes else n for i, n in enumerate(shape)])


def permuted(x: Any, order: Any) -> Any:
    """`x.transpose(order)`, without an operation if nothing moves."""
    return x if list(order) == list(range(x.ndim)) else x.transpose(order)


def merge_into_last_axis(x: Any, axis: Any) -> Any:
    """`x` with the axes to be reduced merged into one, which comes last."""
    axes = reduced_axes(axis, x.ndim)
    rest = [i for i in range(x.ndim) if i not in axes]
    shape = [*(x.shape[i] for i in rest), math.prod(x.shape[i] for i in axes)]
    return permuted(x, [*rest, *axes]).reshape(shape)
