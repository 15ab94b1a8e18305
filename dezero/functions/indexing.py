"""Indexing, and its transpose."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from dezero.core.dispatch import implements
from dezero.core.operation import LinearMap
from dezero.core.variable import Variable, raw
from dezero.cuda import Array
from dezero.kernels import indexing
from dezero.kernels.reduction import Shape

__all__ = ["GetItem", "get_item"]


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

    def accumulate(self, total: Array, gy: Array) -> bool:
        # A loop over x[i] would otherwise make one full-size gradient per element.
        plain = all(type(i) is np.ndarray for i in (gy, *self.slices) if hasattr(i, "shape"))
        if (
            plain or (np.isscalar(gy) and indexing.is_basic(self.slices))
        ) and gy.dtype == total.dtype:
            indexing.add_at(total, self.slices, gy)
            return True
        return False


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


implements(indexing.gather)(lambda x, *index: GetItem(index)(x))
implements(indexing.scatter)(lambda x, shape, *index: Scatter(shape, index)(x))
