"""`reduce`, `reduceat`, `accumulate` and `outer` of the ufuncs that take two arguments."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dezero import cuda
from dezero.core.dispatch import implements
from dezero.functions.arguments import as_inputs, on_device_of
from dezero.functions.arrays.shape import on_last_axis
from dezero.functions.reductions.cumulative import associative_scan
from dezero.functions.reductions.logsumexp import logsumexp

_REDUCTIONS: dict[Any, Callable[..., Any]] = {
    np.add: np.sum,
    np.multiply: np.prod,
    np.maximum: np.max,
    np.minimum: np.min,
    np.fmax: np.nanmax,
    np.fmin: np.nanmin,
    np.logaddexp: logsumexp,
    np.hypot: np.linalg.vector_norm,
}
_OTHERS = (
    np.subtract, np.divide, np.power, np.float_power, np.remainder, np.fmod, np.arctan2,
    np.copysign, np.logaddexp2,
)  # fmt: skip


def _reduce(reduction: Callable[..., Any]) -> Callable[..., Any]:
    def call(array: Any, axis: Any = 0, dtype: Any = None, **options: Any) -> Any:
        array = array if dtype is None else array.astype(dtype, copy=False)
        return reduction(array, axis=axis, **options)

    return call


def _accumulate(ufunc: Any) -> Callable[..., Any]:
    def running(x: Any) -> Any:
        if ufunc in (np.add, np.multiply):
            return (np.cumsum if ufunc is np.add else np.cumprod)(x, -1)
        return associative_scan(lambda a, b: (ufunc(a, b),), x)[0]

    return lambda array, axis=0, dtype=None: on_last_axis(running, array, axis, dtype)


def _outer(ufunc: Any) -> Callable[..., Any]:
    def call(a: Any, b: Any, /, **options: Any) -> Any:
        a, b = as_inputs(a, b)
        return ufunc(a.reshape(a.shape + (1,) * b.ndim), b, **options)

    return call


def _reduceat(ufunc: Any) -> Callable[..., Any]:
    def call(array: Any, indices: Any, axis: int = 0, dtype: Any = None) -> Any:
        n = array.shape[axis]
        starts = cuda.as_numpy(indices).astype(np.intp)
        if ((starts < 0) | (starts >= n)).any():
            raise IndexError(f"reduceat: the indices must lie in [0, {n})")
        lengths = np.maximum(np.diff(starts, append=n), 1)  # an empty piece gives its first element

        def pieces(x: Any) -> Any:
            # Pieces of one length are reduced together, as the rows of a matrix.
            groups = [starts[lengths == k, None] + np.arange(k) for k in np.unique(lengths)]
            results = [ufunc.reduce(x[..., on_device_of(x, rows)], -1) for rows in groups]
            places = np.argsort(np.argsort(lengths, kind="stable"))
            return np.concatenate(results or [x], -1)[..., on_device_of(x, places)]

        return on_last_axis(pieces, array, axis, dtype)

    return call


@implements(np.apply_over_axes)
def _apply_over_axes(func: Callable[..., Any], a: Any, axes: Any) -> Any:
    for axis in np.ravel(axes).tolist():
        y = func(a, axis % a.ndim)
        a = y if y.ndim == a.ndim else np.expand_dims(y, axis % a.ndim)
    return a


for _ufunc, _reduction in _REDUCTIONS.items():
    implements((_ufunc, "reduce"))(_reduce(_reduction))
    implements((_ufunc, "accumulate"))(_accumulate(_ufunc))
    implements((_ufunc, "reduceat"))(_reduceat(_ufunc))
for _ufunc in (*_REDUCTIONS, *_OTHERS):
    implements((_ufunc, "outer"))(_outer(_ufunc))
