"""Reductions over groups of rows, such as the edges into each node of a graph.

Each takes x (E, ...), integers `ids` (E,) in [0, count) that name each row's segment, in any
order, and the number of segments. A segment without rows gives 0.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dezero import cuda
from dezero.core.errors import check_real
from dezero.core.operation import Operation
from dezero.core.variable import Variable, as_input, raw
from dezero.cuda import Array
from dezero.dtypes import is_bool, narrowed, real_dtype, widened
from dezero.functions.arguments import as_indices
from dezero.functions.arrays.indexing import Scatter
from dezero.kernels import segments as kernels
from dezero.kernels.checks import check_range
from dezero.kernels.indexing import gather, scatter

__all__ = ["segment_max", "segment_mean", "segment_softmax", "segment_sum"]


def _checked(name: str, x: Any, ids: Any, count: Any) -> tuple[Any, Array, int]:
    x = as_input(x)
    if not hasattr(count, "__index__") or count < 0:
        raise ValueError(f"{name}: count must be the number of segments, not {count!r}")
    ids, count = as_indices(name, x, ids), count.__index__()
    if ids.ndim != 1 or ids.shape != x.shape[:1]:
        raise ValueError(f"{name}: needs one id for each row of x {x.shape}, not {ids.shape}")
    return x, check_range(ids, 0, count - 1, f"{name}: ids"), count


def _sum(x: Any, ids: Array, count: int) -> Any:
    return scatter(x, (count, *x.shape[1:]), ids)


def _sizes(x: Any, ids: Array, count: int) -> Array:
    """The number of rows in each segment, as (count, 1, ...)."""
    ones = cuda.get_array_module(x).ones(len(ids))
    return _sum(ones, ids, count).reshape(count, *[1] * (x.ndim - 1))


def segment_sum(x: Any, ids: Any, count: int) -> Variable:
    """(count, ...), where row i is the sum of the rows of x (E, ...) whose id is i.

    >>> segment_sum(np.array([1.0, 2.0, 4.0]), [2, 0, 2], 3)
    variable([2. 0. 5.])
    """
    x, ids, count = _checked("segment_sum", x, ids, count)
    return Scatter((count, *x.shape[1:]), (ids,))(x.astype(np.int64) if is_bool(x.dtype) else x)


def segment_mean(x: Any, ids: Any, count: int) -> Variable:
    """As `segment_sum`, but the mean of each segment's rows, or 0 if it has none."""
    x, ids, count = _checked("segment_mean", x, ids, count)
    sums = _sum(widened(x), ids, count)
    return narrowed(sums / np.maximum(_sizes(x, ids, count), 1).astype(real_dtype(sums.dtype)), x)


class SegmentMax(Operation):
    """The maximum of each segment. Equal values share the gradient."""

    def __init__(self, ids: Array, count: int) -> None:
        self.ids, self.count = ids.copy(), count  # programs refill their buffers

    def forward(self, x: Array) -> Array:
        empty = _sizes(x, self.ids, self.count) == 0
        return np.where(empty, x.dtype.type(0), kernels.segment_max(x, self.ids, self.count))

    def winners(self, y: Array, x: Array) -> tuple[Array, Array]:
        """Where x is the maximum, and how many such places each maximum has. Both are constant."""
        x, y = raw(x), raw(y)
        wins = (x == gather(y, self.ids)) | (x != x)
        return wins, np.maximum(_sum(wins.astype(np.float32), self.ids, self.count), 1)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        wins, ties = self.winners(y, x)
        return np.where(wins, gather(gy / ties, self.ids), 0)

    def jvp(self, tangents: Sequence[Array], y: Array, x: Array) -> Array:
        wins, ties = self.winners(y, x)
        return narrowed(_sum(np.where(wins, tangents[0], 0), self.ids, self.count) / ties, x)


def segment_max(x: Any, ids: Any, count: int) -> Variable:
    """As `segment_sum`, but the maximum of each segment's rows, or 0 if it has none."""
    x, ids, count = _checked("segment_max", x, ids, count)
    return SegmentMax(ids, count)(x)


def segment_softmax(x: Any, ids: Any, count: int) -> Variable:
    """Softmax of x (E, ...) among the rows of each segment. The result has the shape of `x`.

    >>> segment_softmax(np.zeros(3), [2, 0, 2], 3)
    variable([0.5 1.  0.5])
    """
    x, ids, count = _checked("segment_softmax", x, ids, count)
    check_real("segment_softmax", x)
    z = widened(x)
    e = np.exp(z - gather(kernels.segment_max(raw(z), ids, count), ids))
    return narrowed(e / gather(_sum(e, ids, count), ids), x)
