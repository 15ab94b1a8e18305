"""NumPy's ways to make an array that do not look for Variables among their arguments."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dezero import dtypes
from dezero.autodiff.arrays import TracedArray, is_true_variable, like_arrays, traced, writable
from dezero.core.operands import as_operand, raw
from dezero.core.operators import ArrayLike
from dezero.functions.arrays.joining import with_ndim
from dezero.functions.arrays.views import layout_of
from dezero.ir.standin import StandIn
from dezero.numpy.wrapping import holds_variable, in_transform, made_writable, stacked, wrapped


def _array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Any:
    x = object
    is_scalar = isinstance(x, TracedArray) and not x._is_array()
    if dtype is not None and np.dtype(dtype) != x.dtype:
        x, copy = x.astype(dtype), False
    if not isinstance(x, ArrayLike):  # integers
        return np.array(x, ndmin=ndmin)
    if copy or is_scalar or not _lies_in(x, order):
        x = x.copy(order or "K")
    if x.ndim < ndmin:
        return like_arrays(with_ndim(x, ndmin), x)
    return traced(x, is_array=True) if isinstance(x, TracedArray) and x is not object else x


def _lies_in(x: Any, order: str | None) -> bool:
    """Under `vmap` and `compile`, arrays count as being in C order."""
    if order not in ("C", "F") or isinstance(raw(x), StandIn):
        return order != "F" or x.ndim < 2
    return layout_of(x).flags[order]


def _asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Any:
    return _array(a, dtype, copy=copy, order=order)


def _in_order(order: str) -> Callable[..., Any]:
    return lambda a, dtype=None: _array(a, dtype, copy=None, order=order, ndmin=1)


def _full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Any:
    return _array(np.broadcast_to(fill_value, shape), dtype, order=order)


def _arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    start, stop = (0, start) if stop is None else (start, stop)
    values = np.arange(raw(start), raw(stop), raw(step), dtype=dtype)
    if not dtypes.is_differentiable(values.dtype):
        return values
    formula = start + step * np.arange(len(values), dtype=values.dtype)
    if not holds_variable(formula):  # only the number of elements depends on `stop`
        return made_writable(values, ())
    return (formula + (values - raw(formula))).astype(values.dtype)  # rounded as NumPy rounds


def _isscalar(element: Any) -> bool:
    return isinstance(element, TracedArray) and not element._is_array()


VERSIONS: dict[Any, Callable[..., Any]] = {
    np.arange: _arange,
    np.array: _array,
    np.asarray: _asarray,
    np.asanyarray: _asarray,
    np.ascontiguousarray: _in_order("C"),
    np.asfortranarray: _in_order("F"),
    np.full: _full,
    np.isscalar: _isscalar,
}
"""What serves each of these functions when it is given a Variable."""


def fromiter(iter: Any, dtype: Any, count: int = -1) -> Any:
    """`np.fromiter`, for an iterable that may give Variables."""
    items = list(iter if count < 0 else (x for _, x in zip(range(count), iter, strict=False)))
    if holds_variable(items) and len(items) >= count:
        return _array(stacked(items), dtype)
    return wrapped(np.fromiter)(items, dtype, count)


def ndenumerate(arr: Any) -> Any:
    """`np.ndenumerate`, for Variables too."""
    if not holds_variable(arr):
        return np.ndenumerate(arr)
    x = stacked(arr)
    return ((index, x[index]) for index in np.ndindex(x.shape))


class vectorize(np.vectorize):
    """`np.vectorize`. On Variables it calls the function element by element, as on arrays."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not (in_transform() or holds_variable(args)) or self.signature or self.excluded:
            return super().__call__(*args, **kwargs)
        if not callable(self.pyfunc) or not args:  # as a decorator
            return super().__call__(*args, **kwargs)
        arrays = np.broadcast_arrays(*map(stacked, args))
        shape, rows = arrays[0].shape, zip(*[x.reshape(-1) for x in arrays], strict=True)
        results = [self.pyfunc(*row, **kwargs) for row in rows]
        array = wrapped(np.array, _array)
        kinds = self.otypes or [None] * len(results[0] if type(results[0]) is tuple else [0])
        columns = zip(*results, strict=True) if type(results[0]) is tuple else [results]
        ys = [array(list(y), dtype).reshape(shape) for y, dtype in zip(columns, kinds, strict=True)]
        return tuple(ys) if type(results[0]) is tuple else ys[0]


class Joiner:
    """`np.r_`, `np.c_` and the grids, which take their arguments in brackets."""

    def __init__(self, original: Any) -> None:
        self.original = original

    def __getitem__(self, key: Any) -> Any:
        items = key if type(key) is tuple else (key,)
        if not holds_variable(items):
            return made_writable(self.original[key], items)
        # NumPy arranges the numbers of the elements, and so says where each one goes.
        numbered: list[Any] = []
        parts, count = [], 0
        for item in items:
            if isinstance(item, str):
                numbered.append(item)
                continue
            part = np.r_[item] if isinstance(item, slice) else stacked(item)
            numbered.append(count + np.arange(np.size(part)).reshape(np.shape(part)))
            parts.append(part)
            count += np.size(part)
        like = next(filter(holds_variable, parts))
        values = np.concatenate([as_operand(part, like).reshape(-1) for part in parts])
        return values[self.original[tuple(numbered)]]


class _ArrayClass(type):
    def __instancecheck__(cls, x: Any) -> bool:
        if isinstance(x, TracedArray):
            return x._is_array()
        return isinstance(x, np.ndarray) and not is_true_variable(x)

    def __call__(cls, *args: Any, **options: Any) -> Any:
        array = np.ndarray(*args, **options)
        return writable(array) if array.base is None else array


class ndarray(metaclass=_ArrayClass):
    """`np.ndarray` inside a transform: it makes arrays that take derivatives, and knows them."""
