"""Operations that rearrange, repeat or retype elements without changing their values."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from dezero.core.dispatch import implements
from dezero.core.operation import LinearMap
from dezero.core.variable import Variable, as_input, as_operand, constant
from dezero.cuda import Array
from dezero.kernels import reduction
from dezero.kernels.reduction import as_shape, broadcasts_to

__all__ = [
    "BroadcastTo", "Reshape", "SumTo", "Transpose", "astype", "broadcast_to", "concatenate",
    "expand_dims", "flatten", "reshape", "squeeze", "stack", "sum_to", "swapaxes", "transpose",
]  # fmt: skip


class Reshape(LinearMap):
    """The same elements in another shape."""

    def __init__(self, shape: Any) -> None:
        self.shape = shape

    def forward(self, x: Array) -> Array:
        return x.reshape(self.shape)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return gy.reshape(x.shape)


@implements(np.reshape)
def reshape(x: Any, shape: Any, order: str = "C") -> Variable:
    """`x` in another shape, of which one length may be -1."""
    x, shape = as_input(x), as_shape(shape)
    if order == "F":
        return reshape(x.T, shape[::-1]).T
    if order != "C":
        raise ValueError(f"reshape: order must be 'C' or 'F', not {order!r}")
    return x if x.shape == shape else Reshape(shape)(x)


def flatten(x: Any) -> Variable:
    """(N, ...) as (N, M): each sample becomes a row."""
    x = as_input(x)
    return reshape(x, (len(x), math.prod(x.shape[1:])))


def expand_dims(x: Any, axis: Any) -> Variable:
    """`x` with a new axis of length 1. As in the book, an axis past the end appends one."""
    x = as_input(x)
    return _expand_dims(x, min(axis, x.ndim) if np.ndim(axis) == 0 else axis)


@implements(np.expand_dims)
def _expand_dims(a: Any, axis: Any) -> Variable:
    ndim = a.ndim + len(as_shape(axis))
    new, lengths = normalize_axis_tuple(axis, ndim), iter(a.shape)
    return reshape(a, [1 if i in new else next(lengths) for i in range(ndim)])


@implements(np.squeeze)
def squeeze(x: Any, axis: Any = None) -> Variable:
    """`x` without the given axes of length 1; by default, without all of them."""
    x = as_input(x)
    ones = [i for i, n in enumerate(x.shape) if n == 1]
    axes = ones if axis is None else normalize_axis_tuple(axis, x.ndim)
    if not set(axes) <= set(ones):
        raise ValueError(f"squeeze: axis {axis} of shape {x.shape} does not have length 1")
    return reshape(x, [n for i, n in enumerate(x.shape) if i not in axes])


class Transpose(LinearMap):
    """The axes in another order."""

    def __init__(self, axes: Any = None) -> None:
        self.axes = None if axes is None else as_shape(axes)

    def forward(self, x: Array) -> Array:
        return x.transpose(self.axes)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        if self.axes is None:
            return gy.transpose()
        return gy.transpose(sorted(range(gy.ndim), key=lambda i: self.axes[i] % gy.ndim))  # type: ignore[index]


@implements(np.transpose)
def transpose(x: Any, axes: Any = None) -> Variable:
    """`x` with its axes in the given order; by default, reversed."""
    return Transpose(axes)(x)


@implements(np.swapaxes)
def swapaxes(x: Any, axis1: int, axis2: int) -> Variable:
    """`x` with two axes exchanged."""
    x = as_input(x)
    i, j = normalize_axis_index(axis1, x.ndim), normalize_axis_index(axis2, x.ndim)
    return transpose(x, [{i: j, j: i}.get(k, k) for k in range(x.ndim)])


class BroadcastTo(LinearMap):
    """Repeats elements by NumPy's broadcasting rules. Its derivative is SumTo."""

    def __init__(self, shape: Any) -> None:
        self.shape = as_shape(shape)

    def forward(self, x: Array) -> Array:
        if not broadcasts_to(x.shape, self.shape):
            raise ValueError(f"broadcast_to: {x.shape} does not broadcast to {self.shape}")
        return np.broadcast_to(x, self.shape)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return reduction.sum_to(gy, x.shape)


@implements(np.broadcast_to)
def broadcast_to(x: Any, shape: Any) -> Variable:
    """`x` repeated to fill `shape`."""
    x = as_input(x)
    return x if x.shape == as_shape(shape) else BroadcastTo(shape)(x)


class SumTo(LinearMap):
    """Sums over the axes that broadcasting would repeat. Its derivative is BroadcastTo."""

    def __init__(self, shape: Any) -> None:
        self.shape = as_shape(shape)

    def forward(self, x: Array) -> Array:
        return reduction.sum_to(x, self.shape)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return np.broadcast_to(gy, x.shape)


@implements(reduction.sum_to)
def sum_to(x: Any, shape: Any) -> Variable:
    """`x` summed down to `shape`, which must broadcast to the shape of `x`."""
    x = as_input(x)
    return x if x.shape == as_shape(shape) else SumTo(shape)(x)


class Concatenate(LinearMap):
    """Joins arrays along an axis that they have."""

    def __init__(self, axis: int = 0) -> None:
        self.axis = axis

    def forward(self, *xs: Array) -> Array:
        return np.concatenate(xs, axis=self.axis)

    def vjp(self, needs: Sequence[bool], gy: Array, y: Array, *xs: Array) -> list[Array]:
        axis, start, gxs = self.axis % gy.ndim, 0, []
        for need, x in zip(needs, xs, strict=True):
            part = slice(start, start + x.shape[axis])
            gxs.append(gy[(slice(None),) * axis + (part,)] if need else None)
            start = part.stop
        return gxs


@implements(np.concatenate)
def concatenate(arrays: Any, axis: int | None = 0, *, dtype: Any = None) -> Variable:
    """The arrays joined along `axis`; with None, flattened first."""
    xs = [reshape(x, -1) for x in arrays] if axis is None else list(arrays)
    y = Concatenate(axis or 0)(*xs)
    return y if dtype is None else astype(y, dtype, copy=False)


@implements(np.stack)
def stack(arrays: Any, axis: int = 0, *, dtype: Any = None) -> Variable:
    """Arrays of one shape joined along a new axis."""
    xs = list(arrays)
    like = next((x for x in xs if hasattr(x, "shape")), None)
    xs = [as_input(as_operand(x, like)) for x in xs]
    if len(shapes := {x.shape for x in xs}) != 1:
        raise ValueError(f"stack: needs arrays of one shape, not {sorted(shapes)}")
    return concatenate([_expand_dims(x, axis) for x in xs], axis, dtype=dtype)


class AsType(LinearMap):
    """A copy in another dtype. The engine casts the gradient back."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = np.dtype(dtype)

    def forward(self, x: Array) -> Array:
        return x.astype(self.dtype)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return gy

    def jvp(self, tangents: Sequence[Array], y: Array, x: Array) -> Array:
        return tangents[0]  # likewise cast by the engine


@implements(np.astype)
def astype(x: Any, dtype: Any, *, copy: bool = True) -> Variable:
    """`x` in another dtype. Rounding to integers or booleans gives a constant."""
    x, dtype = as_input(x), np.dtype(dtype)
    if x.dtype == dtype and not copy:
        return x
    rounds = dtype.kind == "b" or (dtype.kind in "iu" and x.dtype.kind == "f")
    return constant(x.values().astype(dtype)) if rounds else AsType(dtype)(x)
