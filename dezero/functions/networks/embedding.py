"""Looking up the rows of a table."""

from typing import Any

import numpy as np

from dezero.core.variable import Variable, as_input, as_operand, raw
from dezero.dtypes import is_integer
from dezero.functions.arrays.indexing import get_item
from dezero.kernels.checks import check_range

__all__ = ["embed_id"]


def embed_id(x: Any, W: Any) -> Variable:
    """The rows of W (V, D) at the integer ids x (...), each in [0, V); the shape is (..., D)."""
    W = as_input(W)
    ids = raw(as_operand(np.intp(x) if type(x) is int else x, like=W.values()))
    if not is_integer(ids.dtype):
        raise TypeError(f"embed_id: ids must be integers, not {ids.dtype}: use x.astype(int)")
    if not W.ndim:
        raise ValueError("embed_id: W must have shape (ids, features), not ()")
    return get_item(W, check_range(ids, 0, len(W) - 1, "embed_id: ids"))
