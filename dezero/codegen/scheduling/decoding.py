"""The two steps that let a language model make a token without a return to Python.

One writes a position into a key-value cache, and the other attends from that position.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from dezero.codegen.scheduling.kernels import Operand
from dezero.codegen.scheduling.memory import View, dense_strides
from dezero.codegen.scheduling.steps import Custom
from dezero.dtypes import is_float
from dezero.kernels.reduction import Shape

ELEMENTS_PER_PART = 20_000  # of keys and values: what repays one more thread


class StoreKernel(NamedTuple):
    """`cache[:, slot] = position`. The operands are (lines, width), (1,) and (lines, size, width).

    All are dense, and the slot is a valid int64.
    """

    dtype: np.dtype[Any]
    lines: int
    size: int
    width: int


class OneQueryKernel(NamedTuple):
    """Attention with one query for each head. The operands are q, k, v, the mask and the result.

    Their axes are `heads`, then rows and columns. The rows of q and of the result are the `group`
    of heads that share their keys, and the mask has one row.

    Attributes:
        sizes: S, D and E, as in `dezero.kernels.attention`.
    """

    heads: Shape
    group: int
    sizes: Shape
    scale: float
    operands: tuple[Operand, ...]


def can_store(cache: View, slot: View, position: View) -> bool:
    """Whether `store` does what `cache[..., slot, :] = position` does."""
    fits = position.shape == (*cache.shape[:-2], 1, cache.shape[-1]) and slot.shape == (1,)
    same_types = position.dtype == cache.dtype and slot.dtype == np.int64
    return fits and same_types and cache.strides == dense_strides(cache.shape)


def store(cache: View, slot: View, position: View) -> Custom:
    """The step that writes a dense `position` into `cache`."""
    *lines, size, width = cache.shape
    kernel = StoreKernel(cache.dtype, math.prod(lines), size, width)
    return Custom(kernel, [position, slot], [cache])


def attend(q: View, k: View, v: View, mask: View, scale: float, y: View) -> Custom | None:
    """The step that fills `y`, if there is one query and its features lie along the memory."""
    floats = q, k, v, y
    if q.shape[-2] != 1 or any(x.strides[-1] != 1 or x.dtype != y.dtype for x in floats):
        return None
    if not is_float(y.dtype) or len(y.shape) < 3:
        return None
    heads, (S, E), group = y.shape[:-2], v.shape[-2:], 1
    mask = mask.broadcast_to((*heads, 1, S))
    q, k, v = (x.broadcast_to(heads + x.shape[-2:]) for x in (q, k, v))
    views = [q, k, v, mask, y]
    if not any(x.strides[-3] for x in (k, v, mask)):  # the last heads become the rows
        *outer, group = heads
        heads = (*outer, 1)
        swap = (*range(len(outer)), -2, -3, -1)
        views[0], views[4] = q.transpose(swap), y.transpose(swap)
    operands = tuple([Operand(x.dtype, x.strides) for x in views])
    kernel = OneQueryKernel(heads, group, (S, q.shape[-1], E), scale, operands)
    parts = min(math.prod(heads), math.prod(heads) * S * (q.shape[-1] + E) // ELEMENTS_PER_PART)
    return Custom(kernel, views[:4], views[4:], parts)
