"""Losses for regression. The book's losses are sums divided by the number of samples, `len(x)`."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from dezero.core.operation import Elementwise, Operation
from dezero.core.variable import Variable, as_input, as_operand
from dezero.cuda import Array
from dezero.kernels.dtypes import as_float, unpacked, widened

__all__ = [
    "MeanSquaredError", "huber_loss", "l1_loss", "mean_squared_error", "mean_squared_error_simple",
]  # fmt: skip


def paired(name: str, y: Any, t: Any) -> tuple[Any, Any]:
    """Predictions and targets as floating Variables whose shapes are meant to go together."""
    y, t = as_input(as_operand(y, t if hasattr(t, "shape") else None)), as_input(as_operand(t, y))
    if y.dtype.kind != "f" or t.dtype.kind != "f":
        dtype = next((v.dtype for v in (y, t) if v.dtype.kind == "f"), np.float64)
        y, t = y.astype(dtype, copy=False), t.astype(dtype, copy=False)
    if y.shape == t.shape:
        return y, t
    if y.shape == (*t.shape, 1):  # (N, 1) against (N,) must not become N x N
        return y, t.reshape(y.shape)
    if t.shape == (*y.shape, 1):
        return y.reshape(t.shape), t
    try:
        shape = np.broadcast_shapes(y.shape, t.shape)
    except ValueError:
        raise ValueError(f"{name}: shapes {y.shape} and {t.shape} do not match") from None
    if shape not in (y.shape, t.shape):
        warnings.warn(f"{name}: {y.shape} and {t.shape} broadcast to {shape}", stacklevel=3)
    return y, t


def per_sample(losses: Any) -> Any:
    """The sum of `losses` over the length of their first axis."""
    total = widened(losses).sum() / samples(losses)
    return total.astype(losses.dtype, copy=False)


def samples(x: Any) -> int:
    """What a loss on `x` is divided by."""
    return max(x.shape[0], 1) if x.ndim else 1


class MeanSquaredError(Operation):
    """The sum of (x0 - x1)² over the number of samples."""

    def forward(self, x0: Array, x1: Array) -> Array:
        diff = as_float(x0) - x1
        if diff.dtype.char == "e":
            return per_sample(widened(diff) ** 2).astype(diff.dtype)
        return (diff * diff).sum() / samples(diff)

    def vjp(self, needs: Sequence[bool], gy: Array, y: Array, x0: Array, x1: Array) -> Any:
        diff = as_float(x0) - x1
        gx = diff * (unpacked(widened(gy)) * (2 / samples(diff)))
        return gx, -gx if needs[1] else None


def mean_squared_error(x0: Any, x1: Any) -> Variable:
    """The sum of (x0 - x1)² divided by `len(x0)`, not by its size. (N,) is matched to (N, 1)."""
    return MeanSquaredError()(*paired("mean_squared_error", x0, x1))


def mean_squared_error_simple(x0: Any, x1: Any) -> Variable:
    """`mean_squared_error`, composed from smaller operations."""
    x0, x1 = paired("mean_squared_error", x0, x1)
    return per_sample((x0 - x1) ** 2)


def l1_loss(x0: Any, x1: Any) -> Variable:
    """The mean of |x0 - x1| over all elements, as in PyTorch."""
    x0, x1 = paired("l1_loss", x0, x1)
    return per_sample(abs(x0 - x1).reshape(-1))


def huber_loss(x0: Any, x1: Any, delta: float = 1.0) -> Variable:
    """The mean over all elements of d² / 2, continued linearly where d = |x0 - x1| > `delta`."""
    if not delta > 0:
        raise ValueError(f"huber_loss: delta must be positive, not {delta}")
    x0, x1 = paired("huber_loss", x0, x1)
    return per_sample(Huber(float(delta))(x0 - x1).reshape(-1))


class Huber(Elementwise):
    """x² / 2 within `delta` of 0, and its tangents beyond."""

    def __init__(self, delta: float) -> None:
        self.delta = delta

    def forward(self, x: Array) -> Array:
        slope = np.minimum(abs(x), self.delta)
        return slope * (abs(x) - slope / 2)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return gy * np.clip(x, -self.delta, self.delta)
