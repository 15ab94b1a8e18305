"""Flips, shifts, repeats, diagonals and triangles."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from dezero.core.dispatch import implements
from dezero.core.variable import Variable, as_input, raw
from dezero.functions.arguments import (
    arange_for,
    as_inputs,
    cast,
    flatten_if_no_axis,
    index_along,
    on_device_of,
    reduced_axes,
    row_minus_column,
)
from dezero.functions.arrays.indexing import GetItem, Scatter
from dezero.functions.arrays.joining import concatenate, with_ndim
from dezero.functions.arrays.shape import broadcast_to, moveaxis
from dezero.functions.arrays.views import viewed
from dezero.functions.elementwise.selection import where
from dezero.kernels.reduction import as_shape

__all__ = ["diag", "diagonal", "flip", "repeat", "roll", "tile", "trace", "tril", "triu"]


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Variable:
    """`m` in reverse order along one axis or several; by default, along all."""
    m = as_input(m)
    axes = reduced_axes(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if i in axes else 1) for i in range(m.ndim))]


implements(np.flipud)(lambda m: flip(m, 0))
implements(np.fliplr)(lambda m: flip(m, 1))


@implements(np.rot90)
def _rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Variable:
    i, j = normalize_axis_tuple(axes, m.ndim)
    flipped = flip(m, [(), j, (i, j), i][k % 4])
    return flipped.swapaxes(i, j) if k % 2 else flipped


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Variable:
    """`a` shifted along axes, with what falls off one end coming back at the other."""
    a = as_input(a)
    if axis is None:
        return roll(a.reshape(-1), shift, 0).reshape(a.shape)
    for steps, i in np.broadcast(shift, axis):
        cut = -int(steps) % max(a.shape[normalize_axis_index(i, a.ndim)], 1)
        a = concatenate(
            [index_along(a, i, slice(cut, None)), index_along(a, i, slice(cut))], int(i)
        )
    return a


@implements(np.tile)
def tile(A: Any, reps: Any) -> Variable:
    """Copies of `A` side by side, `reps[i]` of them along axis i."""
    reps = as_shape(raw(reps))
    x = with_ndim(as_input(A), len(reps))
    pairs = list(zip((1,) * (x.ndim - len(reps)) + reps, x.shape, strict=True))
    spaced = x.reshape([length for n in x.shape for length in (1, n)])
    copies = broadcast_to(spaced, [length for pair in pairs for length in pair])
    return copies.reshape([k * n for k, n in pairs])


@implements(np.repeat)
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Variable:
    """Each entry along `axis` several times in a row; `repeats` is one count, or one for each."""
    a, axis = flatten_if_no_axis(a, axis)
    before, n, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    if np.ndim(repeats):
        return index_along(a, axis, on_device_of(a, np.repeat(np.arange(n), raw(repeats))))
    copies = broadcast_to(a.reshape(*before, n, 1, *after), (*before, n, repeats, *after))
    return copies.reshape([*before, n * repeats, *after])


@implements(np.resize)
def _resize(a: Any, new_shape: Any) -> Variable:
    flat = a.reshape(-1) if a.size else concatenate([a, 0], None)
    size = math.prod(as_shape(new_shape))
    return tile(flat, -(-size // flat.size))[:size].reshape(new_shape)


@implements(np.meshgrid)
def _meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing must be 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    pairs = zip(as_inputs(*xi), axes, strict=True)
    grids = [x.reshape([x.size if i == axis else 1 for i in range(len(xi))]) for x, axis in pairs]
    grids = grids if sparse else list(np.broadcast_arrays(*grids))
    return tuple(grid.copy() if copy else grid for grid in grids)


@implements(sliding_window_view)
def _sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Variable:
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, None, True)
    widths = as_shape(window_shape)
    if len(widths) != len(axes):
        raise ValueError(f"sliding_window_view: the window {widths} is not for {len(axes)} axes")

    def gathered(x: Any) -> Variable:
        for i, width in zip(axes, widths, strict=True):
            windows = sliding_window_view(np.arange(x.shape[i]), width)
            x = moveaxis(index_along(x, i, on_device_of(x, windows)), i + 1, -1)
        return x

    return viewed(x, lambda a: sliding_window_view(a, widths, axis), gathered, by_gathering=True)


def _diagonal_index(x: Any, rows: int, columns: int, k: int) -> tuple[Any, Any]:
    row, column = -min(int(k), 0), max(int(k), 0)
    steps = arange_for(x, max(min(rows - row, columns - column), 0))
    return steps + row, steps + column


@implements(np.diagonal)
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Variable:
    """The entries `[i, i + offset]` of two axes, along a new last axis."""
    a = moveaxis(a, (axis1, axis2), (-2, -1))
    read = GetItem((..., *_diagonal_index(a, a.shape[-2], a.shape[-1], offset)))
    return viewed(a, lambda a: a.diagonal(offset, -2, -1), read, by_gathering=True)


@implements(np.trace)
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Variable:
    """The sum of `diagonal`."""
    return cast(diagonal(a, offset, axis1, axis2), dtype).sum(-1)


implements(np.linalg.diagonal)(lambda x, /, *, offset=0: diagonal(x, offset, -2, -1))
implements(np.linalg.trace)(lambda x, /, *, offset=0, dtype=None: trace(x, offset, -2, -1, dtype))


@implements(np.diag)
def diag(v: Any, k: int = 0) -> Variable:
    """The k-th diagonal of a matrix, or the matrix that has a vector as its k-th diagonal."""
    v = as_input(v)
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise ValueError(f"diag: needs a vector or a matrix, not shape {v.shape}")
    n = len(v) + abs(int(k))
    return Scatter((n, n), _diagonal_index(v, n, n, k))(v)


implements(np.diagflat)(lambda v, k=0: diag(v.reshape(-1), k))


def _as_matrices(m: Any) -> Any:
    m = as_input(m)
    if not m.ndim:
        raise ValueError("a triangle needs a vector or matrices, not a scalar")
    return broadcast_to(m, m.shape * 2) if m.ndim == 1 else m


@implements(np.tril)
def tril(m: Any, k: int = 0) -> Variable:
    """Matrices (..., N, M) with zeros above the k-th diagonal."""
    m = _as_matrices(m)
    return where(-row_minus_column(m) <= k, m, 0)


@implements(np.triu)
def triu(m: Any, k: int = 0) -> Variable:
    """Matrices (..., N, M) with zeros below the k-th diagonal."""
    m = _as_matrices(m)
    return where(-row_minus_column(m) >= k, m, 0)
