"""Operations that rearrange, repeat or retype elements without changing their values."""

import math
from collections.abc import Callable, Sequence
from operator import methodcaller
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from dezero.core.dispatch import implements
from dezero.core.operation import LinearMap
from dezero.core.operators import ArrayLike
from dezero.core.variable import Variable, as_input, constant
from dezero.cuda import Array
from dezero.dtypes import is_bool, is_complex, is_differentiable, is_integer
from dezero.functions.arguments import as_inputs, cast, flatten_if_no_axis, permuted
from dezero.functions.arrays.views import layout_of, viewed
from dezero.functions.elementwise.complex_parts import Imag, Real
from dezero.kernels import reduction
from dezero.kernels.reduction import as_shape, broadcasts_to

__all__ = [
    "BroadcastTo", "Reshape", "SumTo", "Transpose", "astype", "broadcast_to",
    "expand_dims", "flatten", "moveaxis", "reshape", "squeeze", "sum_to", "swapaxes", "transpose",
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
    if order == "A":
        order = "F" if layout_of(x).flags.fnc else "C"
    if order == "F":
        return reshape(x.T, shape[::-1]).T
    if order != "C":
        raise ValueError(f"reshape: order must be 'C', 'F' or 'A', not {order!r}")
    if x.shape == shape:
        return x
    return viewed(x, methodcaller("reshape", shape), Reshape(shape))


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


def transpose(x: Any, axes: Any = None) -> Variable:
    """`x` with its axes in the given order; by default, reversed."""
    operation = Transpose(axes)
    return viewed(x, methodcaller("transpose", operation.axes), operation)


def swapaxes(x: Any, axis1: int, axis2: int) -> Variable:
    """`x` with two axes exchanged."""
    x = as_input(x)
    i, j = normalize_axis_index(axis1, x.ndim), normalize_axis_index(axis2, x.ndim)
    return transpose(x, [{i: j, j: i}.get(k, k) for k in range(x.ndim)])


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Variable:
    """`a` with one axis or several moved to new places; the others keep their order."""
    a = as_input(a)
    source, destination = (normalize_axis_tuple(axes, a.ndim) for axes in (source, destination))
    if len(source) != len(destination):
        raise ValueError(f"moveaxis: cannot move the axes {source} to the places {destination}")
    moved = dict(zip(destination, source, strict=True))
    stay = (i for i in range(a.ndim) if i not in source)
    return permuted(a, [moved[i] if i in moved else next(stay) for i in range(a.ndim)])


@implements(np.rollaxis)
def _rollaxis(a: Any, axis: int, start: int = 0) -> Variable:
    axis = normalize_axis_index(axis, a.ndim)
    start = start if start == a.ndim else normalize_axis_index(start, a.ndim)
    return moveaxis(a, axis, start - (axis < start))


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


def broadcast_to(x: Any, shape: Any) -> Variable:
    """`x` repeated to fill `shape`."""
    x, shape = as_input(x), as_shape(shape)
    if x.shape == shape:
        return x
    return viewed(x, lambda a: np.broadcast_to(a, shape), BroadcastTo(shape))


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
    x, summing = as_input(x), SumTo(shape)
    return x if x.shape == summing.shape else summing(x)


class AsType(LinearMap):
    """A copy in another dtype. The engine casts the gradient back."""

    def __init__(self, dtype: Any, order: str = "K") -> None:
        self.dtype, self.order = np.dtype(dtype), order

    def forward(self, x: Array) -> Array:
        return x.astype(self.dtype, self.order)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return gy

    def jvp(self, tangents: Sequence[Array], y: Array, x: Array) -> Array:
        return tangents[0].copy(self.order)  # likewise cast by the engine


@implements(np.astype)
def astype(x: Any, dtype: Any, *, copy: bool = True) -> Variable:
    """`x` in another dtype. Rounding to integers or booleans gives a constant."""
    x, dtype = as_input(x), np.dtype(dtype)
    if x.dtype == dtype and not copy:
        return x
    rounds = is_bool(dtype) or (is_integer(dtype) and is_differentiable(x.dtype))
    return constant(x.values().astype(dtype)) if rounds else AsType(dtype)(x)


@implements(np.broadcast_arrays)
def _broadcast_arrays(*args: Any) -> tuple[Variable, ...]:
    xs = as_inputs(*args)
    shape = np.broadcast_shapes(*(x.shape for x in xs))
    return tuple(broadcast_to(x, shape) for x in xs)


@implements(np.full_like)
def _full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    if not isinstance(fill_value, ArrayLike):
        return np.full_like(a.values(), fill_value, dtype, shape=shape)
    fill_value = cast(fill_value, a.dtype if dtype is None else dtype)
    return broadcast_to(fill_value, a.shape if shape is None else shape)


@implements(np.ravel)
def _ravel(a: Any, order: str = "C") -> Variable:
    """Unlike `reshape`, it gives a view only if the elements lie side by side."""
    if order not in ("C", "F", "A", "K"):
        raise ValueError(f"ravel: order must be 'C', 'F', 'A' or 'K', not {order!r}")
    if order == "K":
        a = permuted(a, np.argsort(np.negative(np.abs(layout_of(a).strides)), stable=True).tolist())
    elif order == "F" or (order == "A" and layout_of(a).flags.fnc):
        a = a.T
    return viewed(a, np.ravel, Reshape((a.size,)))


@implements(np.real)
def _real(val: Any) -> Any:
    return viewed(val, "real", Real(), by_gathering=val.ndim > 0) if is_complex(val.dtype) else val


@implements(np.imag)
def _imag(val: Any) -> Any:
    if not is_complex(val.dtype):
        return np.zeros_like(val)
    return viewed(val, "imag", Imag(), by_gathering=val.ndim > 0)


# The book calls the first argument x; these give it NumPy's name.
implements(np.squeeze)(lambda a, axis=None: squeeze(a, axis))
implements(np.transpose)(lambda a, axes=None: transpose(a, axes))
implements(np.swapaxes)(lambda a, axis1, axis2: swapaxes(a, axis1, axis2))
implements(np.broadcast_to)(lambda array, shape: broadcast_to(array, shape))
implements(np.copy)(lambda a, order="K", subok=False: AsType(a.dtype, order)(a))
implements(np.matrix_transpose, np.linalg.matrix_transpose)(lambda x, /: swapaxes(x, -1, -2))


def on_last_axis(f: Callable[[Any], Any], a: Any, axis: int | None, dtype: Any = None) -> Variable:
    """Apply `f`, which works along the last axis, along `axis`; with None, to the flattened `a`."""
    a, axis = flatten_if_no_axis(a, axis)
    return cast(moveaxis(f(moveaxis(cast(a, dtype), axis, -1)), -1, axis), dtype)
