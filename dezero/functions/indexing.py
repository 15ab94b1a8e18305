"""Indexing, and its transpose."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from dezero.core.dispatch import implements
from dezero.core.operation import LinearMap, Operation
from dezero.core.variable import Variable, as_input, raw
from dezero.cuda import Array
from dezero.functions.arguments import along, as_inputs, beside, flat_if_none, integers, positions
from dezero.functions.selection import in_range, where
from dezero.kernels import indexing
from dezero.kernels.reduction import Shape

__all__ = ["GetItem", "get_item", "take", "take_along_axis"]

_PLAIN = (np.ndarray, np.float32, np.float64, np.int64)


def _frozen(index: Any) -> tuple[Any, ...]:
    """The index as a tuple with arrays of its own: programs refill their index buffers."""

    def freeze(item: Any) -> Any:
        if isinstance(item, np.integer):
            return int(item)
        if isinstance(item, list | tuple | range):
            return np.array(item, dtype=None if np.size(item) else np.intp)
        return raw(item).copy() if hasattr(item, "shape") else item

    return tuple(map(freeze, index if isinstance(index, tuple) else (index,)))


class GetItem(LinearMap):
    """x[slices], with any index that NumPy takes."""

    sparse = True

    def __init__(self, slices: Any) -> None:
        self.slices = _frozen(slices)

    def forward(self, x: Array) -> Array:
        return indexing.gather(x, *self.slices)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return indexing.scatter(gy, x.shape, *self.slices)

    def accumulate(self, total: Any, gy: Any) -> Any:
        # A loop over x[i] would otherwise make one full-size gradient per element.
        arrays = [i for i in (raw(total), raw(gy), *self.slices) if hasattr(i, "shape")]
        if gy.dtype != total.dtype or any(type(i) not in _PLAIN for i in arrays):
            return None
        if not isinstance(total, Variable):
            indexing.add_at(total, self.slices, gy)
            return total
        # Another creator's derivative might read the result that is about to be overwritten.
        return AddAt(self.slices)(total if type(total.creator) is AddAt else total.copy(), gy)


@implements(operator.getitem)
def get_item(x: Any, slices: Any) -> Variable:
    """`x[slices]`. An element that is read twice gets both gradients."""
    return GetItem(slices)(x)


class Scatter(LinearMap):
    """Zeros of a shape, with the input added at an index."""

    def __init__(self, shape: Shape, slices: Sequence[Any]) -> None:
        self.shape, self.slices = shape, _frozen(slices)

    def forward(self, x: Array) -> Array:
        return indexing.scatter(x, self.shape, *self.slices)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return indexing.gather(gy, *self.slices)


class AddAt(Operation):
    """`total` plus a Scatter of `x`, written over `total`, which nothing else may hold."""

    def __init__(self, slices: tuple[Any, ...]) -> None:
        self.slices = slices

    def forward(self, total: Array, x: Array) -> Array:
        indexing.add_at(total, self.slices, x)
        return total

    def vjp(self, needs: Sequence[bool], gy: Array, y: Array, *xs: Array) -> tuple[Array, Array]:
        return gy, indexing.gather(gy, *self.slices)


implements(indexing.gather)(lambda x, *index: GetItem(index)(x))
implements(indexing.scatter)(lambda x, shape, *index: Scatter(shape, index)(x))


@implements(np.take)
def take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Variable:
    """The entries of `a` at `indices` along `axis`; by default, of the flattened array."""
    a, axis = flat_if_none(a, axis)
    return along(a, axis, in_range(integers("take", a, indices), a.shape[axis], mode))


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Variable:
    """From each lane of `arr` along `axis`, the entries that the same lane of `indices` names."""
    arr, axis = flat_if_none(arr, axis)
    indices = integers("take_along_axis", arr, indices)
    if indices.ndim != arr.ndim:
        raise ValueError(
            f"take_along_axis: the indices {indices.shape} need as many axes as {arr.shape}"
        )
    index = [
        indices if i == axis else positions(arr, n).reshape((n,) + (1,) * (arr.ndim - i - 1))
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
    arr, axis = flat_if_none(arr, axis)
    return along(arr, axis, beside(arr, np.delete(np.arange(arr.shape[axis]), raw(obj))))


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
