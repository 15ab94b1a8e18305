"""Losses for regression, and the ways to reduce a loss on each element to one number.

| `reduction` | Result |
|---|---|
| "batchmean" | The sum over the number of samples, `len(x)`: the book's losses |
| "mean" | The mean over all elements: PyTorch's losses |
| "sum" | The sum |
| "none" | The loss of each element |
"""

import warnings
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from dezero.core.errors import check_real
from dezero.core.operation import Elementwise, Operation
from dezero.core.variable import Parameter, Variable, as_input, as_operand
from dezero.cuda import Array
from dezero.dtypes import as_float, is_differentiable, is_float, is_half, unpacked, widened

__all__ = [
    "MeanSquaredError", "huber_loss", "l1_loss", "mean_squared_error", "mean_squared_error_simple",
]  # fmt: skip


_counts: ContextVar[list[Any] | None] = ContextVar("dezero.loss_counts", default=None)


def with_counts(score: Callable[..., Any], *args: Any) -> tuple[Any, list[Any]]:
    """`score(*args)`, and what each built-in loss or metric that it called was a mean over.

    To join the means of several batches one must know that: rows may be ignored or weighted.
    """
    counts: list[Any] = []
    token = _counts.set(counts)
    try:
        return score(*args), counts
    finally:
        _counts.reset(token)


def report_count(count: Any) -> None:
    """Tell `with_counts` what a mean is divided by."""
    if (counts := _counts.get()) is not None:
        counts.append(count)


def check_reduction(name: str, reduction: str) -> None:
    """Raise unless `reduction` is one of the four."""
    if reduction not in ("batchmean", "mean", "sum", "none"):
        raise ValueError(
            f"{name}: reduction must be 'mean', 'batchmean', 'sum' or 'none', not {reduction!r}"
        )


def predictions_and_targets(
    name: str, y: Any, t: Any, reduction: str = "batchmean", takes_complex: bool = False
) -> tuple[Any, Any]:
    """Predictions and targets as floating Variables whose shapes are meant to go together."""
    check_reduction(name, reduction)
    y, t = as_input(as_operand(y, t if hasattr(t, "shape") else None)), as_input(as_operand(t, y))
    if not (is_float(y.dtype) and is_float(t.dtype)):
        if not takes_complex:
            check_real(name, y, t)
        dtype = next((v.dtype for v in (y, t) if is_differentiable(v.dtype)), np.float64)
        y, t = (v if is_differentiable(v.dtype) else v.astype(dtype) for v in (y, t))
    if y.shape != t.shape:
        y, t = _matched_shapes(name, y, t)
    # A penalty on weights is no mean over the data.
    if y.ndim and not isinstance(y, Parameter) and reduction in ("batchmean", "mean"):
        report_count(y.size if reduction == "mean" else y.shape[0])
    return y, t


def _matched_shapes(name: str, y: Any, t: Any) -> tuple[Any, Any]:
    if y.shape == (*t.shape, 1):  # (N, 1) against (N,) must not become N x N
        return y, t.reshape(y.shape)
    if t.shape == (*y.shape, 1):
        return y.reshape(t.shape), t
    try:
        shape = np.broadcast_shapes(y.shape, t.shape)
    except ValueError:
        raise ValueError(f"{name}: shapes {y.shape} and {t.shape} do not match") from None
    part, whole = (t, y) if y.shape == shape else (y, t)
    one_for_all = part.shape in (shape[1:], (1, *shape[1:])) and part.shape != shape[:1]
    if whole.shape != shape or not (part.size in (1, whole.size) or one_for_all):
        warnings.warn(
            f"{name}: {y.shape} and {t.shape} broadcast to {shape}. Give both one shape; for class "
            "ids, use softmax_cross_entropy",
            stacklevel=4,
        )
    return y, t


def reduced(losses: Any, reduction: str) -> Any:
    """The losses of all elements, joined as `reduction` says."""
    if reduction == "none":
        return losses
    if reduction == "sum":
        return losses.sum()
    return sum_per_sample(losses.reshape(-1) if reduction == "mean" else losses)


def sum_per_sample(losses: Any) -> Any:
    """The sum of `losses` over the length of their first axis."""
    total = widened(losses).sum() / sample_count(losses)
    return total.astype(losses.dtype, copy=False)


def sample_count(x: Any) -> int:
    """What a loss on `x` is divided by."""
    return max(x.shape[0], 1) if x.ndim else 1


class MeanSquaredError(Operation):
    """The sum of (x0 - x1)² over the number of samples."""

    def forward(self, x0: Array, x1: Array) -> Array:
        diff = as_float(x0) - x1
        if is_half(diff.dtype):
            return sum_per_sample(widened(diff) ** 2).astype(diff.dtype)
        return (diff * diff).sum() / sample_count(diff)

    def vjp(self, needs: Sequence[bool], gy: Array, y: Array, x0: Array, x1: Array) -> Any:
        diff = as_float(x0) - x1
        gx = diff * (unpacked(widened(gy)) * (2 / sample_count(diff)))
        return gx, -gx if needs[1] else None


def mean_squared_error(x0: Any, x1: Any, *, reduction: str = "batchmean") -> Variable:
    """The sum of (x0 - x1)² divided by `len(x0)`, not by its size. (N,) is matched to (N, 1).

    `reduction="mean"` divides by the size, as PyTorch does. There are also "sum" and "none".

    >>> x, t = np.ones((2, 3)), np.zeros((2, 3))
    >>> mean_squared_error(x, t), mean_squared_error(x, t, reduction="mean")
    (variable(3.0), variable(1.0))
    """
    x0, x1 = predictions_and_targets("mean_squared_error", x0, x1, reduction)
    if reduction == "batchmean":
        return MeanSquaredError()(x0, x1)
    difference = x0 - x1
    return reduced(widened(difference) ** 2, reduction).astype(difference.dtype, copy=False)


def mean_squared_error_simple(x0: Any, x1: Any) -> Variable:
    """`mean_squared_error`, composed from smaller operations."""
    x0, x1 = predictions_and_targets("mean_squared_error", x0, x1)
    return sum_per_sample((x0 - x1) ** 2)


def l1_loss(x0: Any, x1: Any, *, reduction: str = "mean") -> Variable:
    """The mean of |x0 - x1| over all elements, as in PyTorch; or its "sum", or "none"."""
    x0, x1 = predictions_and_targets("l1_loss", x0, x1, reduction, takes_complex=True)
    return reduced(abs(x0 - x1), reduction)


def huber_loss(x0: Any, x1: Any, delta: float = 1.0, *, reduction: str = "mean") -> Variable:
    """The mean over all elements of d² / 2, continued linearly where d = |x0 - x1| > `delta`.

    `reduction` may also be "sum" or "none".
    """
    if not delta > 0:
        raise ValueError(f"huber_loss: delta must be positive, not {delta}")
    x0, x1 = predictions_and_targets("huber_loss", x0, x1, reduction)
    return reduced(Huber(float(delta))(x0 - x1), reduction)


class Huber(Elementwise):
    """x² / 2 within `delta` of 0, and its tangents beyond."""

    def __init__(self, delta: float) -> None:
        self.delta = delta

    def forward(self, x: Array) -> Array:
        slope = np.minimum(abs(x), self.delta)
        return slope * (abs(x) - slope / 2)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return gy * np.clip(x, -self.delta, self.delta)
