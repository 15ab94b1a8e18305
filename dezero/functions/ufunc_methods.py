"""`reduce`, `accumulate` and `outer` of the ufuncs that take two arguments."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dezero.core.dispatch import implements
from dezero.functions.activation import logsumexp
from dezero.functions.arguments import as_inputs
from dezero.functions.cumulative import on_last_axis, scan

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
        return scan(lambda a, b: (ufunc(a, b),), x)[0]

    return lambda array, axis=0, dtype=None: on_last_axis(running, array, axis, dtype)


def _outer(ufunc: Any) -> Callable[..., Any]:
    def call(a: Any, b: Any, /, **options: Any) -> Any:
        a, b = as_inputs(a, b)
        return ufunc(a.reshape(a.shape + (1,) * b.ndim), b, **options)

    return call


for _ufunc, _reduction in _REDUCTIONS.items():
    implements((_ufunc, "reduce"))(_reduce(_reduction))
    implements((_ufunc, "accumulate"))(_accumulate(_ufunc))
for _ufunc in (*_REDUCTIONS, *_OTHERS):
    implements((_ufunc, "outer"))(_outer(_ufunc))
