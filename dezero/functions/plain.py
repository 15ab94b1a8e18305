"""NumPy functions that have no derivative. On Variables they return plain arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dezero.core.dispatch import no_derivative, table
from dezero.core.operators import ArrayLike
from dezero.core.trees import replace_contents
from dezero.core.variable import raw
from dezero.kernels.checks import check_range

_NAMES = """
    equal not_equal less less_equal greater greater_equal
    logical_and logical_or logical_not logical_xor isnan isinf isfinite signbit
    isposinf isneginf isreal iscomplex isrealobj iscomplexobj imag angle
    sign floor ceil trunc fix rint round around floor_divide spacing
    all any argmax argmin nanargmax nanargmin argsort argpartition lexsort searchsorted digitize
    nonzero flatnonzero argwhere count_nonzero isin allclose isclose array_equal array_equiv
    diag_indices_from tril_indices_from triu_indices_from array2string array_str
    shape ndim size result_type can_cast common_type shares_memory may_share_memory
    zeros_like ones_like empty_like
"""


def _on_values(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        if any(isinstance(out, ArrayLike) for out in kwargs.get("out", ())):
            raise TypeError(f"{function.__name__} cannot write into a Variable")
        return function(*replace_contents(args, raw), **replace_contents(kwargs, raw))

    return call


def _register(key: Any, function: Callable[..., Any]) -> None:
    table[key] = _on_values(function)
    no_derivative.add(key)


for _function in (*(getattr(np, n) for n in _NAMES.split()), np.linalg.matrix_rank, check_range):
    _register(_function, _function)
    if isinstance(_function, np.ufunc) and _function.nin == 2:
        _register((_function, "outer"), _function.outer)
