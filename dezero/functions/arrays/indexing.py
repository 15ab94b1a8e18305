"""Indexing, and its transpose."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from dezero.core.backward import BackwardPass
from dezero.core.dispatch import implements
from dezero.core.operation import LinearMap
from dezero.core.variable import Variable, as_input, raw
from dezero.cuda import Array
from dezero.functions.arguments import (
    arange_for,
    as_indices,
    as_inputs,
    flatten_if_no_axis,
    index_along,
    on_device_of,
)
from dezero.functions.arrays.assignment import AddAt, are_concrete, is_written
from dezero.functions.arrays.unused import ignore_unused
from dezero.functions.arrays.views import viewed
from dezero.functions.elementwise.selection import where, wrap_or_clip
from dezero.ir.arithmetic import operand
from dezero.ir.standin import leader
from dezero.kernels import indexing
from dezero.kernels.reduction import Shape

__all__ = ["GetItem", "get_item", "take", "take_along_axis"]

_PLAIN = (np.ndarray, np.float32, np.float64, np.complex64, np.complex128, np.int64)


def frozen_index(index: Any) -> tuple[Any, ...]:
    """The index as a tuple with arrays of its own: programs refill their index buffers."""
    items = index if isinstance(index, tuple) else (index,)
    return items if indexing.is_basic(items) else tuple(map(_frozen, items))


def _frozen(item: Any) -> Any:
    if isinstance(item, np.integer):
        return int(item)
    if isinstance(item, list | tuple | range):
        if leader(item) is not None:
            return operand(item)
        return np.array(item, dtype=None if np.size(item) else np.intp)
    if issubclass(type(item), np.ndarray):
        return np.array(item)  # of no subclass
    return raw(item).copy() if hasattr(item, "shape") else item


class GetItem(LinearMap):
    """x[slices], with any index that NumPy takes."""

    def __init__(self, slices: Any) -> None:
        self.slices = frozen_index(slices)
        self.is_basic = self.slices is slices or indexing.is_basic(self.slices)

    def forward(self, x: Array) -> Array:
        if self.is_basic and type(x) is np.ndarray:
            return x[self.slices]
        return indexing.gather(x, *self.slices)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return indexing.scatter(gy, x.shape, *self.slices)

    def pull(self, backward: BackwardPass, needs: Any, gys: Any, xs: Any, ys: Any) -> Any:
        x = self.sources[0]
        if not self.is_basic and needs[0] and x not in backward.grads:
            ignore_unused(backward, x)
        # In a loop over x[i], a full-size gradient for each element would take quadratic time.
        if x in backward.owned and needs[0] and not self.overridden:
            total = self._added_in_place(backward.grads[x], gys[0])
            if total is not None:
                backward.grads[x] = total
                return (None,)
        return super().pull(backward, needs, gys, xs, ys)

    def _added_in_place(self, total: Any, gy: Any) -> Any:
        """`total` plus the input's gradient, in the same memory; None if that is not possible."""
        if gy.dtype != total.dtype or not total.ndim:
            return None
        if self.is_basic and type(total) is np.ndarray and type(gy) in _PLAIN:
            total[self.slices] += gy
            return total
        if not are_concrete(raw(total), raw(gy), self.slices):
            return None
        if not isinstance(total, Variable):
            indexing.add_at(total, self.slices, gy)
            return total
        # Another creator's derivative might read the result that is about to be overwritten.
        return AddAt(self.slices, in_place=is_written(total))(total, gy)


class Read(GetItem):
    """A GetItem whose result is never a view, so that the input may be overwritten afterwards."""

    def forward(self, x: Array) -> Array:
        y = super().forward(x)
        return y if isinstance(y, np.generic) else y.copy()


@implements(operator.getitem)
def get_item(x: Any, slices: Any) -> Variable:
    """`x[slices]`. An element that is read twice gets both gradients."""
    read = GetItem(slices)
    if read.is_basic and isinstance(x, Variable):
        is_element = set(map(type, read.slices)) <= {int} and len(read.slices) == x.ndim
        if not is_element:
            return viewed(x, read.slices, read)
    return x.pick(read.slices) if hasattr(type(x), "pick") else read(x)


class Scatter(LinearMap):
    """Zeros of a shape, with the input added at an index."""

    def __init__(self, shape: Shape, slices: Sequence[Any]) -> None:
        self.shape, self.slices = shape, frozen_index(slices)

    def forward(self, x: Array) -> Array:
        return indexing.scatter(x, self.shape, *self.slices)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return indexing.gather(gy, *self.slices)


implements(indexing.gather)(lambda x, *index: GetItem(index)(x))
implements(indexing.scatter)(lambda x, shape, *index: Scatter(shape, index)(x))


@implements(np.take)
def take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Variable:
    """The entries of `a` at `indices` along `axis`; by default, of the flattened array."""
    a, axis = flatten_if_no_axis(a, axis)
    return index_along(a, axis, wrap_or_clip(as_indices("take", a, indices), a.shape[axis], mode))


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Variable:
    """From each lane of `arr` along `axis`, the entries that the same lane of `indices` names."""
    arr, axis = flatten_if_no_axis(arr, axis)
    indices = as_indices("take_along_axis", arr, indices)
    if indices.ndim != arr.ndim:
        raise ValueError(
            f"take_along_axis: the indices {indices.shape} need as many axes as {arr.shape}"
        )
    index = [
        indices if i == axis else arange_for(arr, n).reshape((n,) + (1,) * (arr.ndim - i - 1))
        for i, n in enumerate(arr.shape)
    ]
    return arr[tuple(index)]


@implements(np.compress)
def _compress(condition: Any, a: Any, axis: int | None = None) -> Variable:
    if np.ndim(condition) != 1:
        raise ValueError(f"compress: the condition must be a vector, not {np.shape(condition)}")
    return take(a, np.flatnonzero(condition), axis)


implements(np.extract)(lambda condition, arr: take(arr, np.flatnonzero(condition)))


@implements(np.delete)
def _delete(arr: Any, obj: Any, axis: int | None = None) -> Variable:
    arr, axis = flatten_if_no_axis(arr, axis)
    return index_along(
        arr, axis, on_device_of(arr, np.delete(np.arange(arr.shape[axis]), raw(obj)))
    )


@implements(np.bincount)
def _bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Any:
    counts = np.bincount(raw(x), minlength=minlength)
    if weights is None:
        return counts
    if np.shape(weights) != np.shape(x):
        raise ValueError(f"bincount: got {np.shape(x)} bins and {np.shape(weights)} weights")
    return Scatter(counts.shape, (x,))(as_input(weights))


@implements(np.piecewise)
def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    if not isinstance(condlist, list | tuple) and np.ndim(condlist) <= x.ndim:
        condlist = [condlist]
    if len(funclist) - len(condlist) not in (0, 1):
        raise ValueError(f"piecewise: got {len(condlist)} conditions and {len(funclist)} pieces")
    masks = [raw(mask).astype(bool) for mask in as_inputs(x, *condlist)[1:]]
    if len(funclist) > len(masks):
        masks.append(sum(masks) == 0)
    y = np.zeros_like(x)
    for mask, piece in zip(masks, funclist, strict=True):
        if callable(piece):  # it gets its own elements only, as in NumPy
            part = x[mask]
            values = np.broadcast_to(as_inputs(x, piece(part, *args, **kw))[1], part.shape)
            piece = Scatter(x.shape, (mask,))(values)
        y = where(mask, piece, y)
    return y
