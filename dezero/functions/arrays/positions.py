"""Which elements of an array a view has.

Number the elements of the array, and take the same view of those numbers: these are the view's
*positions*. So it is NumPy that decides which elements a view has, and whether it is a view at all.
"""

from typing import Any

import numpy as np

from dezero.cuda import Array
from dezero.functions.arrays.views import Step

Index = tuple[Any, ...]


def positions_of(data: Array) -> Array:
    """The number of each element in C order, laid out in memory as `data` is."""
    numbers = np.arange(data.size).reshape(data.shape)
    if type(data) is not np.ndarray or data.flags.c_contiguous:
        return numbers
    positions = np.empty_like(data, numbers.dtype)
    positions[...] = numbers
    return positions


def after(step: Step, positions: Array) -> Array | None:
    """The positions of the view that `step` takes; None if it makes a copy."""
    if isinstance(step, str):
        return positions
    if isinstance(step, tuple):
        return positions[step]
    view = step(positions)
    return view if type(view) is np.ndarray and np.may_share_memory(view, positions) else None


def as_slices(view: Array, shape: tuple[int, ...]) -> tuple[Index, list[int]] | None:
    """Slices of an array of `shape` for a view of its positions, or None if there are none.

    Also gives the array's axis for each axis of the view that is longer than 1.
    """
    corner = [0] * view.ndim
    start = unravel(view.item(*corner), shape)
    index, axes = [slice(i, i + 1) for i in start], []
    for i, length in enumerate(view.shape):
        if length > 1:
            second = unravel(view.item(*corner[:i], 1, *corner[i + 1 :]), shape)
            moved = [axis for axis in range(len(shape)) if second[axis] != start[axis]]
            if len(moved) != 1 or moved[0] in axes:
                return None
            axis = moved[0]
            step = second[axis] - start[axis]
            last = start[axis] + step * (length - 1)
            if not 0 <= last < shape[axis]:
                return None
            stop = last + 1 if step > 0 else last - 1
            index[axis] = slice(start[axis], stop if stop >= 0 else None, step)
            axes.append(axis)
    return (*index, ...), axes


def unravel(positions: Any, shape: tuple[int, ...]) -> Index:
    """The index of these positions, which are an integer or any kind of array."""
    index = []
    for length in reversed(shape):
        index.append(positions % length)
        positions = positions // length
    return tuple(index[::-1])
