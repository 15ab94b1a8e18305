"""Running sums and products, and the product. No derivative divides, so zeros are safe."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from dezero.core.dispatch import implements
from dezero.core.operation import LinearMap, Operation
from dezero.core.variable import Variable, as_input
from dezero.cuda import Array
from dezero.dtypes import via_float32
from dezero.functions.arguments import (
    cast,
    flatten_if_no_axis,
    keepdims_shape,
    merge_into_last_axis,
)
from dezero.functions.arrays.shape import on_last_axis
from dezero.functions.reductions.basic import fill_masked

__all__ = ["cumprod", "cumsum", "prod"]


def associative_scan(combine: Callable[..., Sequence[Array]], *xs: Array) -> Sequence[Array]:
    """The running results of an associative `combine(*earlier, *later)` along the last axis.

    Neighbours are combined in pairs, and the pairs scanned: linear work in log n rounds.
    """
    n = xs[0].shape[-1]
    if n < 2:
        return xs

    def cut(arrays: Sequence[Array], *bounds: int | None) -> list[Array]:
        return [x[..., slice(*bounds)] for x in arrays]

    odd = associative_scan(combine, *combine(*cut(xs, 0, n - 1, 2), *cut(xs, 1, n, 2)))
    even = combine(*cut(odd, (n - 1) // 2), *cut(xs, 2, n, 2))
    return [_interleaved(*parts) for parts in zip(cut(xs, 1), odd, even, strict=True)]


def _interleaved(first: Array, odd: Array, even: Array) -> Array:
    k = even.shape[-1]
    pairs = np.concatenate([odd[..., :k, None], even[..., None]], -1)
    return np.concatenate([first, pairs.reshape(*odd.shape[:-1], 2 * k), odd[..., k:]], -1)


def _recurrence(a: Array, b: Array) -> Array:
    """s with s[i] = a[i] s[i - 1] + b[i] and s[0] = b[0]."""
    return associative_scan(lambda a0, b0, a1, b1: (a0 * a1, a1 * b0 + b1), a, b)[1]


def _shifted_right(x: Array) -> Array:
    """1, x[0], ..., x[n - 2]."""
    return np.concatenate([np.ones_like(x[..., :1]), x[..., :-1]], -1)


def product_of_others(x: Array) -> Array:
    """For each element, the product of all others on the last axis."""
    before, after = (np.cumprod(_shifted_right(lane), axis=-1) for lane in (x, x[..., ::-1]))
    return before * after[..., ::-1]


class Cumsum(LinearMap):
    """The running sum along the last axis."""

    def forward(self, x: Array) -> Array:
        return via_float32(partial(np.cumsum, axis=-1), x)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return self.forward(gy[..., ::-1])[..., ::-1]


class Cumprod(Operation):
    """The running product along the last axis."""

    takes_complex = True

    def forward(self, x: Array) -> Array:
        return np.cumprod(x, axis=-1)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        # All that reaches y[i] is gy[i], and x[i + 1] times what reaches y[i + 1].
        return (
            _shifted_right(y) * _recurrence(_shifted_right(x[..., ::-1]), gy[..., ::-1])[..., ::-1]
        )

    def jvp(self, tangents: Sequence[Array], y: Array, x: Array) -> Array:
        return _recurrence(x, _shifted_right(y) * tangents[0])


class Prod(Operation):
    """The product along the last axis."""

    takes_complex = True

    def forward(self, x: Array) -> Array:
        return np.prod(x, axis=-1)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return gy[..., None] * product_of_others(x)

    def jvp(self, tangents: Sequence[Array], y: Array, x: Array) -> Array:
        return (tangents[0] * product_of_others(x)).sum(-1)


@implements(np.cumsum)
def cumsum(a: Any, axis: int | None = None, dtype: Any = None) -> Variable:
    """The running sum along `axis`; by default, of the flattened array."""
    return on_last_axis(Cumsum(), a, axis, dtype)


@implements(np.cumprod)
def cumprod(a: Any, axis: int | None = None, dtype: Any = None) -> Variable:
    """The running product along `axis`; by default, of the flattened array."""
    return on_last_axis(partial(via_float32, Cumprod()), a, axis, dtype)


def _with_initial(running: Callable[..., Variable], identity: int) -> Callable[..., Variable]:
    def call(
        x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
    ) -> Variable:
        if axis is None and x.ndim > 1:
            raise ValueError(f"{running.__name__}: an array of shape {x.shape} needs axis=")
        x, axis = flatten_if_no_axis(x, axis)
        if include_initial:
            x = np.pad(x, [(int(i == axis), 0) for i in range(x.ndim)], constant_values=identity)
        return running(x, axis, dtype)

    return call


implements(np.cumulative_sum)(_with_initial(cumsum, 0))
implements(np.cumulative_prod)(_with_initial(cumprod, 1))


@implements(np.prod)
def prod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Variable:
    """The product over `axis`; by default, of all elements. Derivatives are exact at zeros."""
    a = cast(as_input(a), dtype)
    y = via_float32(Prod(), merge_into_last_axis(fill_masked(a, where, 1), axis))
    y = cast(y if initial is None else y * initial, dtype)
    return y.reshape(keepdims_shape(a.shape, axis)) if keepdims else y
