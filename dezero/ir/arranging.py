"""NumPy's indexing and rearranging in terms of the primitives."""

import math
import operator
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from dezero.cuda import Array
from dezero.dtypes import is_bool, is_integer_or_bool
from dezero.ir import primitives as P
from dezero.ir.arithmetic import cast, lowers, operand, result_type
from dezero.ir.general import call_whole
from dezero.ir.standin import StandIn, bind, leader
from dezero.kernels import indexing
from dezero.kernels.reduction import Shape, as_shape, broadcasts_to


@lowers(np.reshape)
def _reshape(a: Array, shape: Any, order: str = "C") -> Array:
    shape = as_shape(shape)
    if order == "F":
        return _reshape(a.T, shape[::-1]).T
    if order != "C":
        a.refuse(f"order={order!r}")
    known = -math.prod(shape)
    if shape.count(-1) == 1 and known > 0 and a.size % known == 0:
        shape = tuple([a.size // known if n == -1 else n for n in shape])
    return bind(P.reshape, a, shape=shape)


@lowers(np.ravel)
def _ravel(a: Array, order: str = "C") -> Array:
    return _reshape(a, a.size, order)


@lowers(np.transpose)
def _transpose(a: Array, axes: Any = None) -> Array:
    axes = range(a.ndim)[::-1] if axes is None else normalize_axis_tuple(as_shape(axes), a.ndim)
    if len(axes) != a.ndim:
        raise ValueError(f"transpose: axes {axes} do not match shape {a.shape}")
    return bind(P.transpose, a, axes=tuple(axes))


@lowers(np.swapaxes)
def _swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    i, j = normalize_axis_index(axis1, a.ndim), normalize_axis_index(axis2, a.ndim)
    return _transpose(a, [{i: j, j: i}.get(k, k) for k in range(a.ndim)])


@lowers(np.moveaxis)
def _moveaxis(a: Array, source: Any, destination: Any) -> Array:
    source, destination = (normalize_axis_tuple(axes, a.ndim) for axes in (source, destination))
    moved = dict(zip(destination, source, strict=True))
    rest = (i for i in range(a.ndim) if i not in source)
    return _transpose(a, [moved[i] if i in moved else next(rest) for i in range(a.ndim)])


@lowers(np.squeeze)
def _squeeze(a: Array, axis: Any = None) -> Array:
    ones = [i for i, n in enumerate(a.shape) if n == 1]
    axes = ones if axis is None else normalize_axis_tuple(axis, a.ndim)
    return _reshape(a, [n for i, n in enumerate(a.shape) if i not in axes])


@lowers(np.expand_dims)
def _expand_dims(a: Array, axis: Any) -> Array:
    ndim = a.ndim + len(as_shape(axis))
    new, lengths = normalize_axis_tuple(axis, ndim), iter(a.shape)
    return a.reshape([1 if i in new else next(lengths) for i in range(ndim)])


@lowers(np.broadcast_to)
def _broadcast_to(array: Array, shape: Any) -> Array:
    shape = as_shape(shape)
    return array if array.shape == shape else bind(P.broadcast_to, array, shape=shape)


@lowers(np.flip)
def _flip(m: Array, axis: Any = None) -> Array:
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return m[tuple([slice(None, None, -1 if i in axes else 1) for i in range(m.ndim)])]


def _arrays(arrays: Any, dtype: Any) -> list[Array]:
    xs = [x if hasattr(x, "shape") else np.asarray(x) for x in map(operand, arrays)]
    dtype = np.dtype(dtype or result_type(*[x.dtype for x in xs]))
    return [cast(x, dtype) for x in xs]


@lowers(np.concatenate)
def _concatenate(arrays: Any, axis: int | None = 0, *, dtype: Any = None) -> Array:
    xs = [x.reshape(-1) if axis is None else x for x in _arrays(arrays, dtype)]
    return bind(P.concatenate, *xs, axis=normalize_axis_index(axis or 0, xs[0].ndim))


@lowers(np.stack)
def _stack(arrays: Any, axis: int = 0, *, dtype: Any = None) -> Array:
    xs = _arrays(arrays, dtype)
    if len(shapes := {x.shape for x in xs}) != 1:
        raise ValueError(f"stack: needs arrays of one shape, not {sorted(shapes)}")
    return _concatenate([_expand_dims(x, axis) for x in xs], axis)


@lowers(np.split)
def _split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    axis, cuts = normalize_axis_index(axis, ary.ndim), indices_or_sections
    if not np.ndim(cuts):
        if ary.shape[axis] % cuts:
            raise ValueError(f"split: axis {axis} of {ary.shape} has no {cuts} equal parts")
        cuts = accumulate([ary.shape[axis] // cuts] * (cuts - 1))
    return [ary[(*[slice(None)] * axis, slice(*ends))] for ends in pairwise([0, *cuts, None])]


@lowers(np.take)
def _take(a: Any, indices: Any, axis: int | None = None) -> Array:
    a, axis = (np.ravel(a), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))
    indices = operand(indices)
    indices = cast(np.asarray(indices) if type(indices) is int else indices, np.dtype(np.intp))
    return indexing.gather(a, *[slice(None)] * axis, indices).copy()


def as_index(index: Any) -> tuple[Any, ...]:
    """An index as a tuple of integers, slices of integers, arrays, None and Ellipsis."""

    def convert(item: Any) -> Any:
        if isinstance(item, slice):
            ends = item.start, item.stop, item.step
            return slice(*[None if n is None else operator.index(n) for n in ends])
        if isinstance(item, bool | np.bool_):
            return np.asarray(item)
        if isinstance(item, int | np.integer):
            return operator.index(item)
        if isinstance(item, list | tuple | range):
            return operand(item) if len(item) else np.empty(0, np.intp)
        return item.values() if hasattr(item, "creator") else item

    return tuple(map(convert, index if isinstance(index, tuple) else (index,)))


def _spelled_out(shape: Shape, index: tuple[Any, ...]) -> list[Any]:
    """`index` with slices for its Ellipsis, so that it covers each axis of `shape`."""
    missing = len(shape) - sum(item is not None and item is not ... for item in index)
    if missing < 0 or sum(item is ... for item in index) > 1:
        raise IndexError(f"too many indices for an array of shape {shape}")
    at = next((i for i, item in enumerate(index) if item is ...), len(index))
    return [*index[:at], *[slice(None)] * missing, *index[at + 1 :]]


def _region(shape: Shape, index: tuple[Any, ...]) -> tuple[tuple[range, ...], Shape]:
    """The positions that a basic index picks along each axis, and the shape of its result."""
    ranges: list[range] = []
    picked = []
    for item in _spelled_out(shape, index):
        if item is None:
            picked.append(1)
        elif isinstance(item, slice):
            ranges.append(range(shape[len(ranges)])[item] or range(0))
            picked.append(len(ranges[-1]))
        elif -(n := shape[len(ranges)]) <= item < n:
            ranges.append(range(item % n, item % n + 1))
        else:
            raise IndexError(f"index {item} is out of bounds for axis {len(ranges)} of {shape}")
    return tuple(ranges), tuple(picked)


def gathered_shape(shape: Shape, index: tuple[Any, ...]) -> Shape:
    """The shape of `x[index]` for an index with arrays, by NumPy's rules."""
    items: list[Any] = []
    for item in index:
        dtype = getattr(item, "dtype", np.intp)
        if not is_integer_or_bool(dtype):
            raise IndexError(f"an index array must hold integers or booleans, not {item.dtype}")
        if is_bool(dtype) and not item.ndim:
            return np.broadcast_to(0, shape)[index].shape
        items += item.nonzero() if is_bool(dtype) else [item]
    at = [i for i, item in enumerate(items) if hasattr(item, "shape") or isinstance(item, int)]
    joint = P.broadcast("indexing", *[getattr(items[i], "shape", ()) for i in at])
    lengths, rest, place = iter(shape), [], None
    for item in _spelled_out(shape, tuple(items)):
        if item is None or isinstance(item, slice):
            rest.append(1 if item is None else len(range(next(lengths))[item]))
        else:
            next(lengths)
            place = len(rest) if place is None else place
    place = place if at[-1] - at[0] < len(at) else 0  # separated arrays go first
    return (*rest[:place], *joint, *rest[place:])


@lowers(operator.getitem)
def getitem(x: Array, index: Any) -> Array:
    """`x[index]`."""
    index = as_index(index)
    if not indexing.is_basic(index):
        return indexing.gather(x, *index)
    ranges, shape = _region(x.shape, index)
    y = x if ranges == tuple(map(range, x.shape)) else bind(P.slice_, x, ranges=ranges)
    y = y if shape == y.shape else bind(P.reshape, y, shape=shape)
    return y if shape or ... in index else y.copy().as_result()


def with_region(x: Array, index: tuple[Any, ...], values: Any) -> Array:
    """A copy of `x` with `values` at a basic index."""
    ranges, shape = _region(x.shape, index)
    values = cast(operand(values), x.dtype)
    while values.ndim > len(shape) and len(values) == 1:
        values = values[0]
    if not broadcasts_to(values.shape, shape):
        raise ValueError(f"assignment: {values.shape} does not broadcast to {shape}")
    if isinstance(values, np.generic):
        values = np.full_like(x, values, shape=shape)
    values = np.broadcast_to(values, shape).reshape(tuple(map(len, ranges)))
    if ranges == tuple(map(range, x.shape)) and isinstance(values, StandIn):
        return values
    return bind(P.set_slice, x, values, ranges=ranges)


def assigned(x: Array, index: tuple[Any, ...], values: Array) -> Array:
    """A copy of `x` with `values` at any index."""
    y = x.copy()
    indexing.assign(y, index, values)
    return y


def with_values(x: Array, index: Any, values: Any) -> Array:
    """A copy of `x` with `values` at any index. One of the three is a stand-in."""
    index, values = as_index(index), operand(values)
    if indexing.is_basic(index):
        return with_region(x, index, values)
    if len(index) == 1 and is_bool(index[0].dtype) and not np.ndim(values):
        mask = index[0].reshape(index[0].shape + (1,) * (x.ndim - index[0].ndim))
        return np.where(mask, cast(values, x.dtype), x)
    gathered_shape(x.shape, index)  # refuses a mask that has no values
    return call_whole(assigned, (x, index, values), {})


lowers(operator.setitem)(lambda x, index, values: x.overwrite(with_values(x, index, values)))


def picked_shape(shape: Shape, index: tuple[Any, ...]) -> Shape:
    """The shape of `x[index]` for an `x` of `shape`."""
    if indexing.is_basic(index) or all(type(i) is np.ndarray for i in index if hasattr(i, "shape")):
        return np.ndarray(shape, bool, b"0", strides=(0,) * len(shape))[index].shape
    return gathered_shape(shape, as_index(index))


@lowers("at")
def _at(ufunc: Any, x: Array, index: Any, *values: Any) -> None:
    if ufunc is not np.add or not isinstance(x, StandIn):
        leader(x, index, values).refuse(f"np.{ufunc.__name__}.at, or its use on a plain array,")
    index = as_index(index)
    spread = np.zeros_like(x[index]) + cast(operand(*values), x.dtype)
    x += indexing.scatter(spread, x.shape, *index)
