"""Max pooling and average pooling."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dezero import cuda
from dezero.core.dispatch import implements
from dezero.core.errors import check_real
from dezero.core.operation import LinearMap, Operation
from dezero.core.variable import Variable, as_input, raw
from dezero.cuda import Array
from dezero.functions.networks.patches import check_images, im2col, im2col_array
from dezero.kernels import pooling as kernels
from dezero.kernels.windows import Pair, check_named_pad, checked_pair, count_windows, margins_for

__all__ = [
    "AveragePooling", "Pooling", "average_pooling", "average_pooling1d", "pooling", "pooling1d",
    "pooling_simple",
]  # fmt: skip


class _Pool(Operation):
    """Reduces each window of each channel to one value."""

    def __init__(self, kernel_size: Any, stride: Any = 1, pad: Any = 0) -> None:
        name = type(self).__name__
        self.kernel_size = checked_pair(name, "kernel_size", kernel_size)
        self.stride = checked_pair(name, "stride", stride)
        self.pad = checked_pair(name, "pad", pad, least=0)

    @property
    def settings(self) -> tuple[Pair, Pair, Pair]:
        """The last arguments of each kernel."""
        return self.kernel_size, self.stride, self.pad

    def check(self, x: Array) -> Pair:
        """The numbers of windows. Raises unless `x` holds images in which one fits."""
        check_images(x.shape)
        return count_windows(x.shape[2:], *self.settings)


class Pooling(_Pool):
    """The maximum of each window. Of equal values, the first gets the gradient."""

    def check(self, x: Array) -> Pair:
        counts = super().check(x)
        if 0 in x.shape[2:] or any(p >= k for p, k in zip(self.pad, self.kernel_size, strict=True)):
            raise ValueError(
                f"with kernel_size {self.kernel_size} and pad {self.pad}, a window of {x.shape} "
                "holds only padding and has no maximum"
            )
        return counts

    def forward(self, x: Array) -> Array:
        self.check(x)
        y, self.cache = kernels.max_pool(x, *self.settings)
        return y

    def winners(self, x: Array) -> Array:
        """The winning taps, which are constant near `x`."""
        return kernels.max_pool(raw(x), *self.settings)[1] if self.cache is None else self.cache

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return kernels.unpick(gy, self.winners(x), x.shape[2:], *self.settings)

    def jvp(self, tangents: Sequence[Array], y: Array, x: Array) -> Array:
        return kernels.pick(tangents[0], self.winners(x), *self.settings)


def pooling(x: Any, kernel_size: Any, stride: Any = 1, pad: Any = 0) -> Variable:
    """The maximum of each window of x (N, C, H, W), as (N, C, OH, OW). Padding never wins.

    The default stride is 1: to halve an image, write `pooling(x, 2, 2)`. `pad` may be "same",
    as in `conv2d`.

    >>> pooling(np.arange(8).reshape(1, 1, 2, 4), 2, 2)
    variable([[[[5 7]]]])
    """
    return _pool(Pooling, x, kernel_size, stride, pad)


def _pool(kind: type[_Pool], x: Any, kernel_size: Any, stride: Any, pad: Any) -> Variable:
    if not isinstance(pad, str):
        return kind(kernel_size, stride, pad)(x)
    x, f = as_input(x), kind(kernel_size, stride)
    check_named_pad(kind.__name__, pad)
    check_images(x.shape)
    margins = margins_for(pad, x.shape[2:], f.kernel_size, f.stride, (1, 1))
    if all(before == after for before, after in margins):
        return kind(kernel_size, stride, [before for before, _ in margins])(x)
    # A copy of the edge changes no maximum, and its gradient goes back to the edge.
    return f(np.pad(x, [(0, 0), (0, 0), *margins], "edge" if kind is Pooling else "constant"))


def pooling_simple(x: Any, kernel_size: Any, stride: Any = 1, pad: Any = 0) -> Variable:
    """`pooling`, composed from `im2col` and indexing."""
    x, f = as_input(x), Pooling(kernel_size, stride, pad)
    check_real("pooling", x)
    counts, xp = f.check(x), cuda.get_array_module(x)
    inside = im2col_array(xp.ones((1, 1, *x.shape[2:]), bool), *f.settings)
    planes = x.reshape(math.prod(x.shape[:2]), 1, *x.shape[2:])
    col = im2col(planes, *f.settings).reshape(len(planes), *inside.shape)
    values = raw(col)
    best = np.where(inside, values, kernels.lowest(x.dtype)).max(axis=2, keepdims=True)
    winners = (inside & ((values == best) | (values != values))).argmax(axis=2).reshape(-1)
    rows = col.reshape(len(winners), inside.shape[1])
    return rows[xp.arange(len(rows)), winners].reshape(*x.shape[:2], *counts)


class Pick(LinearMap):
    """Max pooling with its winners held fixed. Its derivative is Unpick."""

    def __init__(self, winners: Array, *settings: Pair) -> None:
        self.winners, self.settings = winners, settings

    def forward(self, x: Array) -> Array:
        return kernels.pick(x, self.winners, *self.settings)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return kernels.unpick(gy, self.winners, x.shape[2:], *self.settings)


class Unpick(LinearMap):
    """Adds each value at the winner of its window. Its derivative is Pick."""

    def __init__(self, winners: Array, size: Pair, *settings: Pair) -> None:
        self.winners, self.size, self.settings = winners, size, settings

    def forward(self, x: Array) -> Array:
        return kernels.unpick(x, self.winners, self.size, *self.settings)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return kernels.pick(gy, self.winners, *self.settings)


class AveragePooling(_Pool, LinearMap):
    """The mean of each window. Its derivative is AverageUnpooling."""

    def forward(self, x: Array) -> Array:
        self.check(x)
        return kernels.average_pool(x, *self.settings)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return kernels.average_unpool(gy, x.shape[2:], *self.settings)


@implements(kernels.average_pool)
def average_pooling(x: Any, kernel_size: Any, stride: Any = 1, pad: Any = 0) -> Variable:
    """The mean of each window of x (N, C, H, W), as (N, C, OH, OW). Padding counts as zeros."""
    return _pool(AveragePooling, x, kernel_size, stride, pad)


def pooling1d(x: Any, kernel_size: int, stride: int = 1, pad: Any = 0) -> Variable:
    """`pooling` along the last axis of x (N, C, L). The default stride is 1."""
    return _along_one_axis(pooling, x, kernel_size, stride, pad)


def average_pooling1d(x: Any, kernel_size: int, stride: int = 1, pad: Any = 0) -> Variable:
    """`average_pooling` along the last axis of x (N, C, L). The default stride is 1."""
    return _along_one_axis(average_pooling, x, kernel_size, stride, pad)


def _along_one_axis(pool: Any, x: Any, kernel_size: int, stride: int, pad: Any) -> Variable:
    x = as_input(x)
    if x.ndim != 3 or any(map(np.ndim, (kernel_size, stride, pad))):
        raise ValueError(
            f"{pool.__name__}1d: needs x (N, C, L) and one integer for each setting, not {x.shape} "
            f"and {(kernel_size, stride, pad)}"
        )
    pad = pad if isinstance(pad, str) else (0, pad)
    y = pool(x.reshape(*x.shape[:2], 1, x.shape[2]), (1, kernel_size), (1, stride), pad)
    return y.reshape(*y.shape[:2], y.shape[3])


class AverageUnpooling(LinearMap):
    """Shares each value out over its window. Its derivative is AveragePooling."""

    def __init__(self, size: Pair, *settings: Pair) -> None:
        self.size, self.settings = size, settings

    def forward(self, x: Array) -> Array:
        return kernels.average_unpool(x, self.size, *self.settings)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return kernels.average_pool(gy, *self.settings)


implements(kernels.pick)(lambda x, *rest: Pick(*rest)(x))
implements(kernels.unpick)(lambda y, *rest: Unpick(*rest)(y))
implements(kernels.average_unpool)(lambda y, *rest: AverageUnpooling(*rest)(y))
