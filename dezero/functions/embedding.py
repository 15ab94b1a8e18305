"""Looking up the rows of a table."""

from typing import Any

from dezero.core.variable import Variable, as_input, as_operand, raw
from dezero.functions.indexing import get_item
from dezero.kernels.checks import check_range

__all__ = ["embed_id"]


def embed_id(x: Any, W: Any) -> Variable:
    """The rows of W (V, D) at the integer ids x (...), each in [0, V); the shape is (..., D)."""
    W = as_input(W)
    ids = raw(as_operand(x, like=W.values()))
    if ids.dtype.kind not in "iu":
        raise TypeError(f"embed_id: ids must be integers, not {ids.dtype}: use x.astype(int)")
    if not W.ndim:
        raise ValueError("embed_id: W must have shape (ids, features), not ()")
    return get_item(W, check_range(ids, 0, len(W) - 1, "embed_id: ids"))
