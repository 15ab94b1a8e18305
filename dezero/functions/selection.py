"""Operations that pick each element from one of their inputs."""

from typing import Any

import numpy as np

from dezero.core.dispatch import implements, table
from dezero.core.operation import Elementwise
from dezero.core.variable import Variable, as_operand, raw
from dezero.cuda import Array

__all__ = ["Clip", "clip", "maximum", "minimum", "where"]


class Where(Elementwise):
    """x0 where the condition holds, otherwise x1."""

    selects = True

    def __init__(self, condition: Array) -> None:
        self.condition = condition

    def forward(self, x0: Array, x1: Array) -> Array:
        return np.where(self.condition, x0, x1)

    def gx0(self, gy: Array, y: Array, x0: Array, x1: Array) -> Array:
        return np.where(self.condition, gy, 0)

    def gx1(self, gy: Array, y: Array, x0: Array, x1: Array) -> Array:
        return np.where(self.condition, 0, gy)


@implements(np.where)
def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    """`x` where `condition` holds, otherwise `y`.

    The branch that is not selected gets gradient 0, even where its own derivative is NaN.
    """
    if x is None and y is None:
        return table[np.nonzero](condition)
    like = next((raw(v) for v in (x, y) if hasattr(v, "shape")), None)
    return Where(raw(as_operand(condition, like)).astype(bool))(x, y)


def _share(gy: Array, x: Array, other: Array, y: Array) -> Array:
    """The part of `gy` that goes to `x`: all if it was picked, half in a tie."""
    picked = np.where((x == y) | (x != x), gy, 0)
    return np.where(x == other, picked * 0.5, picked)


class Maximum(Elementwise):
    """The greater of x0 and x1."""

    def forward(self, x0: Array, x1: Array) -> Array:
        return np.maximum(x0, x1)

    def gx0(self, gy: Array, y: Array, x0: Array, x1: Array) -> Array:
        return _share(gy, x0, x1, y)

    def gx1(self, gy: Array, y: Array, x0: Array, x1: Array) -> Array:
        return _share(gy, x1, x0, y)


@implements(np.maximum)
def maximum(x0: Any, x1: Any) -> Variable:
    """The greater of each pair. A tie shares the gradient equally."""
    return Maximum()(x0, x1)


class Minimum(Maximum):
    """The lesser of x0 and x1."""

    def forward(self, x0: Array, x1: Array) -> Array:
        return np.minimum(x0, x1)


@implements(np.minimum)
def minimum(x0: Any, x1: Any) -> Variable:
    """The lesser of each pair. A tie shares the gradient equally."""
    return Minimum()(x0, x1)


class Clip(Elementwise):
    """x limited to constant bounds, either of which may be None."""

    def __init__(self, x_min: Any, x_max: Any) -> None:
        self.x_min, self.x_max = x_min, x_max

    def forward(self, x: Array) -> Array:
        y = x if self.x_min is None else np.maximum(x, self.x_min)
        return y if self.x_max is None else np.minimum(y, self.x_max)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return np.where((x == y) | (x != x), gy, 0)


def clip(x: Any, x_min: Any, x_max: Any) -> Variable:
    """`x` limited to [x_min, x_max]; None leaves a side open. On a bound, `x` gets the gradient."""
    if all(bound is None or np.isscalar(bound) for bound in (x_min, x_max)):
        return Clip(x_min, x_max)(as_operand(x))
    if x_min is not None:
        x = where(np.less(x, x_min), x_min, x)
    return x if x_max is None else where(np.greater(x, x_max), x_max, x)


@implements(np.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    return clip(a, min if a_min is None else a_min, max if a_max is None else a_max)
