"""NumPy functions that have no derivative. On Variables they return plain arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dezero.core.dispatch import no_derivative, table
from dezero.core.variable import as_operand, raw
from dezero.kernels.checks import check_range
from dezero.trees import replace_contents

_NAMES = """
    equal not_equal less less_equal greater greater_equal
    logical_and logical_or logical_not logical_xor isnan isinf isfinite signbit
    bitwise_and bitwise_or bitwise_xor invert left_shift right_shift gcd lcm
    isposinf isneginf isreal iscomplex isrealobj iscomplexobj
    sign floor ceil trunc fix rint round around floor_divide spacing
    all any argmax argmin nanargmax nanargmin argsort argpartition lexsort searchsorted digitize
    nonzero flatnonzero argwhere count_nonzero isin allclose isclose array_equal array_equiv
    diag_indices_from tril_indices_from triu_indices_from unravel_index ravel_multi_index ix_
    array2string array_str array_repr savetxt einsum_path
    shape ndim size result_type can_cast common_type shares_memory may_share_memory
    zeros_like ones_like empty_like
"""


def _on_values(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*replace_contents(args, _plain), **replace_contents(kwargs, _plain))

    return call


def _plain(x: Any) -> Any:
    return as_operand(x) if hasattr(x, "to_numpy") else raw(x)  # pandas loses its labels


def _register(key: Any, function: Callable[..., Any]) -> None:
    table[key] = _on_values(function)
    no_derivative.add(key)


for _function in (*(getattr(np, n) for n in _NAMES.split()), np.linalg.matrix_rank, check_range):
    _register(_function, _function)
    if isinstance(_function, np.ufunc) and _function.nin == 2:
        for _method in ("outer", "reduce", "accumulate"):
            _register((_function, _method), getattr(_function, _method))
