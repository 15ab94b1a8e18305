"""Joining arrays, and splitting them."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from dezero.core.dispatch import implements
from dezero.core.operation import LinearMap
from dezero.core.variable import Variable, as_input, raw
from dezero.cuda import Array
from dezero.functions.arguments import (
    as_inputs,
    cast,
    flatten_if_no_axis,
    index_along,
    on_device_of,
)

__all__ = ["concatenate", "split", "stack"]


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
def concatenate(
    arrays: Any, axis: int | None = 0, *, dtype: Any = None, casting: str = "same_kind"
) -> Variable:
    """The arrays joined along `axis`; with None, flattened first."""
    xs = as_inputs(*arrays)
    xs = [x.reshape(-1) for x in xs] if axis is None else xs
    return cast(Concatenate(axis or 0)(*xs), dtype, casting)


@implements(np.stack)
def stack(arrays: Any, axis: int = 0, *, dtype: Any = None, casting: str = "same_kind") -> Variable:
    """Arrays of one shape joined along a new axis."""
    xs = as_inputs(*arrays)
    if len(shapes := {x.shape for x in xs}) != 1:
        raise ValueError(f"stack: needs arrays of one shape, not {sorted(shapes)}")
    shape = list(xs[0].shape)
    shape.insert(normalize_axis_index(axis, len(shape) + 1), 1)
    return concatenate([x.reshape(shape) for x in xs], axis, dtype=dtype, casting=casting)


def with_ndim(x: Any, ndim: int) -> Any:
    """`x` with leading axes of length 1, as many as it takes to have `ndim`."""
    return x.reshape((1,) * (ndim - x.ndim) + x.shape)


def _as_3d(x: Any) -> Any:
    return x if x.ndim > 2 else with_ndim(x, 2)[..., None]


def _for_each_array(reshape: Callable[[Any], Any]) -> Callable[..., Any]:
    def call(*arys: Any) -> Any:
        xs = tuple(map(reshape, as_inputs(*arys)))
        return xs[0] if len(xs) == 1 else xs

    return call


implements(np.atleast_1d)(_for_each_array(lambda x: with_ndim(x, 1)))
implements(np.atleast_2d)(_for_each_array(lambda x: with_ndim(x, 2)))
implements(np.atleast_3d)(_for_each_array(_as_3d))


@implements(np.hstack)
def _hstack(tup: Any, *, dtype: Any = None, casting: str = "same_kind") -> Variable:
    xs = [with_ndim(x, 1) for x in as_inputs(*tup)]
    return concatenate(xs, min(xs[0].ndim - 1, 1), dtype=dtype, casting=casting)


@implements(np.vstack)
def _vstack(tup: Any, *, dtype: Any = None, casting: str = "same_kind") -> Variable:
    return concatenate([with_ndim(x, 2) for x in as_inputs(*tup)], dtype=dtype, casting=casting)


@implements(np.dstack)
def _dstack(tup: Any) -> Variable:
    return concatenate([_as_3d(x) for x in as_inputs(*tup)], 2)


@implements(np.column_stack)
def _column_stack(tup: Any) -> Variable:
    return concatenate([x if x.ndim > 1 else x.reshape(x.size, 1) for x in as_inputs(*tup)], 1)


@implements(np.block)
def _block(arrays: Any) -> Variable:
    def leaves(node: Any, depth: int) -> list[tuple[Any, int]]:
        if isinstance(node, tuple) or (isinstance(node, list) and not node):
            raise TypeError(f"block: blocks are arranged by lists that are not empty, not {node}")
        if not isinstance(node, list):
            return [(node, depth)]
        return [leaf for child in node for leaf in leaves(child, depth + 1)]

    def join(node: Any, depth: int) -> Any:
        if not depth:
            return with_ndim(next(blocks), ndim)
        return concatenate([join(child, depth - 1) for child in node], -depth)

    found, depths = zip(*leaves(arrays, 0), strict=True)
    if len(set(depths)) > 1:
        raise ValueError(f"block: the lists are nested to different depths, {sorted(set(depths))}")
    xs = as_inputs(*found)
    blocks, ndim = iter(xs), max(depths[0], *(x.ndim for x in xs))
    return join(arrays, depths[0])


implements(np.append)(lambda arr, values, axis=None: concatenate([arr, values], axis))


@implements(np.insert)
def _insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Variable:
    arr, values = as_inputs(arr, values)
    arr, axis = flatten_if_no_axis(arr, axis)
    values, obj, n = with_ndim(cast(values, arr.dtype), arr.ndim), raw(obj), arr.shape[axis]
    if not isinstance(obj, slice) and np.ndim(obj) == 0:
        values = np.moveaxis(values, 0, axis)
    added = len(np.insert(np.arange(n), obj, 0)) - n
    added = values.shape[axis] if added == 1 else added
    values = np.broadcast_to(values, (*arr.shape[:axis], added, *arr.shape[axis + 1 :]))
    order = np.insert(np.arange(n), obj, np.arange(n, n + added))
    return index_along(concatenate([arr, values], axis), axis, on_device_of(arr, order))


@implements(np.array_split)
def _array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Variable]:
    cuts, n = raw(indices_or_sections), ary.shape[normalize_axis_index(axis, ary.ndim)]
    if np.ndim(cuts) == 0:
        if cuts <= 0:
            raise ValueError(f"split: the number of sections must be positive, not {cuts}")
        size, longer = divmod(n, int(cuts))
        cuts = accumulate(size + (i < longer) for i in range(int(cuts) - 1))
    return [index_along(ary, axis, slice(*ends)) for ends in pairwise([0, *map(int, cuts), n])]


@implements(np.split)
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Variable]:
    """`ary` cut along `axis` into a number of equal parts, or at the given indices."""
    ary = as_input(ary)
    parts = _array_split(ary, indices_or_sections, axis)
    if np.ndim(indices_or_sections) == 0 and ary.shape[axis] % len(parts):
        raise ValueError(
            f"split: a length of {ary.shape[axis]} has no {len(parts)} equal parts. "
            "np.array_split allows unequal ones"
        )
    return parts


@implements(np.hsplit)
def _hsplit(ary: Any, indices_or_sections: Any) -> list[Variable]:
    return split(ary, indices_or_sections, int(ary.ndim > 1))


implements(np.vsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, 0))
implements(np.dsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, 2))
implements(np.unstack)(lambda x, /, *, axis=0: tuple(np.moveaxis(x, axis, 0)))


@implements(np.apply_along_axis)
def _apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    axis, lanes = normalize_axis_index(axis, arr.ndim), np.moveaxis(arr, axis, -1)
    outer = lanes.shape[:-1]
    ys: Any = stack([func1d(lanes[i], *args, **kwargs) for i in np.ndindex(outer)])
    inner = range(ys.ndim - 1)
    ys = ys.reshape(outer + ys.shape[1:])
    return np.moveaxis(ys, [len(outer) + i for i in inner], [axis + i for i in inner])
