"""Functions whose shape or dtype depends on the values, which `vmap` and `compile` do not know."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dezero.core.dispatch import implements
from dezero.core.variable import raw
from dezero.dtypes import is_complex
from dezero.functions.arguments import as_inputs


@implements(np.unique)
def _unique(
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: int | None = None,
    **options: Any,
) -> Any:
    """Of equal elements, the first one gets the gradient."""
    _, first, *others = np.unique(raw(ar), True, return_inverse, return_counts, axis, **options)
    results = (np.take(ar, first, axis), *[first] * return_index, *others)
    return results if len(results) > 1 else results[0]


def _named_unique(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x: function(raw(x))._replace(values=_unique(x, equal_nan=False))


implements(np.unique_values)(lambda x: _unique(x, equal_nan=False))
for _function in (np.unique_all, np.unique_counts, np.unique_inverse):
    implements(_function)(_named_unique(_function))


@implements(np.trim_zeros)
def _trim_zeros(filt: Any, trim: Any = "fb") -> Any:
    if filt.ndim != 1:
        raise ValueError(f"trim_zeros: needs a vector, not shape {filt.shape}")
    start = len(filt) - len(np.trim_zeros(raw(filt), "f")) if "f" in trim.lower() else 0
    return filt[start : start + len(np.trim_zeros(raw(filt), trim))]


def _complex_where(outside: Callable[[Any], Any], function: Any) -> Callable[..., Any]:
    """`np.emath` turns to complex numbers if some element has no real result."""

    def call(x: Any, *others: Any) -> Any:
        x, *_ = as_inputs(x, *others)
        return function(x + 0j if not is_complex(x.dtype) and outside(x).any() else x, *others)

    return call


for _name in ("sqrt", "log", "log2", "log10"):
    implements(getattr(np.emath, _name))(_complex_where(lambda x: x < 0, getattr(np, _name)))
for _name in ("arcsin", "arccos", "arctanh"):
    implements(getattr(np.emath, _name))(_complex_where(lambda x: abs(x) > 1, getattr(np, _name)))
implements(np.emath.power)(_complex_where(lambda x: x < 0, np.power))
implements(np.emath.logn)(lambda n, x: np.emath.log(x) / np.emath.log(n))
