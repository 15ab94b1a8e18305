"""The operations behind `x[index] = values` and `np.add.at`. Each gives a new value of `x`.

A copy of `x` for each write would make a loop over its elements take quadratic time. So where
nothing else will read the old values, the caller asks for the result to take over their memory.
The backward pass does the same with the gradient.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dezero import cuda, dtypes
from dezero.core.backward import BackwardPass
from dezero.core.operands import raw
from dezero.core.operation import LinearMap
from dezero.core.operators import ArrayLike
from dezero.core.variable import constant
from dezero.cuda import Array
from dezero.functions.arrays.positions import Index
from dezero.functions.arrays.unused import ignore_unused
from dezero.ir.arranging import with_values
from dezero.ir.standin import StandIn, leader
from dezero.kernels import indexing


def are_concrete(x: Any, values: Any, index: Index) -> bool:
    """Whether these are real arrays, as a write in place needs. Under `vmap` some may not be."""
    if isinstance(x, StandIn) or isinstance(values, StandIn):
        return False
    return indexing.is_basic(index) or leader(index) is None


def is_written(x: Any) -> bool:
    """Whether a Write made the Variable `x`. Another's derivative might read its result."""
    return getattr(x, "_is_written", False)


class Write(LinearMap):
    """What `Assign` and `AddAt` share.

    Args:
        index: Where to write.
        in_place: Take over the memory of `x`, which another Write has made and which nothing will
            read again. In forward mode, likewise with its tangent.
    """

    def __init__(self, index: Index, in_place: bool) -> None:
        self.index, self.in_place = index, in_place

    def __call__(self, *inputs: Any) -> Any:
        y = super().__call__(*inputs)
        y._is_written = True
        return y

    def _destination(self, x: Array) -> Array:
        return x if self.in_place and x.ndim else cuda.get_array_module(x).array(x, order="K")

    def vjp(self, needs: Sequence[bool], gy: Array, y: Array, *xs: Array) -> Sequence[Any]:
        return self._gradients(needs, gy, in_place=False)

    def _gradients(self, needs: Sequence[bool], gy: Array, in_place: bool) -> Sequence[Any]:
        raise NotImplementedError

    def pull(self, backward: BackwardPass, needs: Any, gys: Any, xs: Any, ys: Any) -> Any:
        if needs[0] and not self.in_place:
            ignore_unused(backward, self.sources[0])
        owned = ys[0] in backward.owned
        owned = owned and (not backward.create_graph or is_written(gys[0]))
        gx, gvalues = self._gradients(needs, gys[0], in_place=owned)
        if (owned or gx is not gys[0]) and needs[0] and self.sources[0] not in backward.grads:
            backward.owned.add(self.sources[0])  # so the write before can work in place too
        return gx, gvalues

    def jvp(self, tangents: Sequence[Any], y: Any, *xs: Any, **unused: Any) -> Any:
        pairs = zip(tangents, xs, strict=True)
        x, values = [constant(np.zeros_like(raw(x))) if t is None else t for t, x in pairs]
        return type(self)(self.index, self.in_place)(x, values)


class Assign(Write):
    """`x` with `values` at an index. Where that names a place twice, the last value stays."""

    def forward(self, x: Array, values: Array) -> Array:
        if not are_concrete(x, values, self.index):
            return with_values(x, self.index, values)
        y = self._destination(x)
        indexing.assign(y, self.index, values)
        return y

    def _gradients(self, needs: Sequence[bool], gy: Array, in_place: bool) -> Sequence[Any]:
        gvalues: Any = indexing.gather(gy, *self.index).copy() if needs[1] else None
        if needs[1] and not indexing.is_basic(self.index) and self._may_repeat():
            gvalues = np.where(self._stays(gy.shape, gvalues), gvalues, 0)
        if not needs[0]:
            return None, gvalues
        clear = Assign(self.index, in_place)
        zero = cuda.get_array_module(gy).zeros((), gy.dtype)
        return (clear if isinstance(gy, ArrayLike) else clear.forward)(gy, zero), gvalues

    def _may_repeat(self) -> bool:
        return any(dtypes.is_integer(getattr(i, "dtype", bool)) for i in self.index)

    def _stays(self, shape: tuple[int, ...], values: Array) -> Array:
        """Which values were not overwritten by later ones. Write their numbers and read back."""
        xp = cuda.get_array_module(values)
        numbers = xp.arange(values.size).reshape(values.shape)
        traced = leader(self.index) is not None  # which cannot take memory that was never set
        places = (xp.zeros if traced else xp.empty)(shape, numbers.dtype)
        written = Assign(self.index, in_place=True).forward(places, numbers)
        return indexing.gather(written, *self.index) == numbers


class AddAt(Write):
    """`x` with `values` added at an index. A place that is named twice gets both."""

    def forward(self, x: Array, values: Array) -> Array:
        if not are_concrete(x, values, self.index):
            return x + indexing.scatter(values, x.shape, *self.index)
        y = self._destination(x)
        indexing.add_at(y, self.index, values)
        return y

    def _gradients(self, needs: Sequence[bool], gy: Array, in_place: bool) -> Sequence[Any]:
        return gy, indexing.gather(gy, *self.index).copy() if needs[1] else None
