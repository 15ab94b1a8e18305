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
    sign floor ceil trunc rint round floor_divide
    all any argmax argmin argsort nonzero count_nonzero allclose isclose array_equal
    shape ndim size result_type zeros_like ones_like empty_like shares_memory may_share_memory
"""


def _on_values(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        if any(isinstance(out, ArrayLike) for out in kwargs.get("out", ())):
            raise TypeError(f"{function.__name__} cannot write into a Variable")
        return function(*replace_contents(args, raw), **replace_contents(kwargs, raw))

    return call


for _function in (*(getattr(np, name) for name in _NAMES.split()), check_range):
    table[_function] = _on_values(_function)
    no_derivative.add(_function)
