"""Losses, and accuracy. Each loss is a sum divided by the number of samples, `len(x)`."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from dezero import cuda
from dezero.core.operation import Elementwise, Operation
from dezero.core.variable import Variable, as_input, as_operand, constant, raw
from dezero.cuda import Array
from dezero.functions.activation import log_softmax
from dezero.kernels import activation, softmax
from dezero.kernels.checks import check_range
from dezero.kernels.dtypes import as_float, widened

__all__ = [
    "MeanSquaredError", "SoftmaxCrossEntropy", "accuracy", "binary_cross_entropy",
    "mean_squared_error", "mean_squared_error_simple", "sigmoid_cross_entropy",
    "softmax_cross_entropy", "softmax_cross_entropy_simple",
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
    total = widened(losses).sum() / _samples(losses)
    return total.astype(losses.dtype, copy=False)


def _samples(x: Any) -> int:
    return max(x.shape[0], 1) if x.ndim else 1


class MeanSquaredError(Operation):
    """The sum of (x0 - x1)² over the number of samples."""

    def forward(self, x0: Array, x1: Array) -> Array:
        diff = as_float(x0) - x1
        return per_sample(widened(diff) ** 2).astype(diff.dtype, copy=False)

    def vjp(self, needs: Sequence[bool], gy: Array, y: Array, x0: Array, x1: Array) -> Any:
        diff = as_float(x0) - x1
        gx = diff * (widened(gy) * (2 / _samples(diff)))
        return gx, -gx if needs[1] else None


def mean_squared_error(x0: Any, x1: Any) -> Variable:
    """The sum of (x0 - x1)² divided by `len(x0)`, not by its size. (N,) is matched to (N, 1)."""
    return MeanSquaredError()(*paired("mean_squared_error", x0, x1))


def mean_squared_error_simple(x0: Any, x1: Any) -> Variable:
    """`mean_squared_error`, composed from smaller operations."""
    x0, x1 = paired("mean_squared_error", x0, x1)
    return per_sample((x0 - x1) ** 2)


def class_labels(name: str, x: Array, t: Array) -> Array:
    """`t` as a vector of one integer per row of the scores `x`."""
    if x.ndim != 2:
        raise ValueError(
            f"{name}: scores must have shape (N, classes), not {x.shape}: reshape them"
        )
    if t.size != len(x):
        hint = "; for one-hot labels pass t.argmax(axis=1)" if t.shape == x.shape else ""
        raise ValueError(f"{name}: {len(x)} rows of scores but labels of shape {t.shape}{hint}")
    if t.dtype.kind == "f":
        raise TypeError(f"{name}: labels must be integers, not {t.dtype}: use t.astype(int)")
    return t.reshape(len(x)).astype(np.intp)  # a copy: programs refill their label buffers


class SoftmaxCrossEntropy(Operation):
    """The mean of -log softmax(x)[label]."""

    def forward(self, x: Array, t: Array) -> Array:
        labels = class_labels("softmax_cross_entropy", x, t)
        self.labels = check_range(labels, 0, x.shape[1] - 1, "softmax_cross_entropy: labels")
        loss, self.cache = softmax.cross_entropy(x, self.labels)
        return loss

    def gx0(self, gy: Array, y: Array, x: Array, t: Array) -> Array:
        residual = softmax.residual(x, self.labels) if self.cache is None else self.cache
        return residual * (widened(gy) / _samples(residual))


def softmax_cross_entropy(x: Any, t: Any) -> Variable:
    """The mean loss of logits `x` (N, C) against integer labels `t` (N,) in [0, C)."""
    return SoftmaxCrossEntropy()(x, raw(t))


def softmax_cross_entropy_simple(x: Any, t: Any) -> Variable:
    """`softmax_cross_entropy`, composed from smaller operations."""
    x, name = as_input(x), "softmax_cross_entropy"
    labels = class_labels(name, x, raw(as_operand(t, x)))
    labels = check_range(labels, 0, x.shape[1] - 1, f"{name}: labels")
    return per_sample(-log_softmax(x)[cuda.get_array_module(x).arange(len(x)), labels])


class SigmoidCrossEntropy(Elementwise):
    """-t log sigmoid(x) - (1 - t) log(1 - sigmoid(x)), element by element."""

    def forward(self, x: Array, t: Array) -> Array:
        return _weighted(t, activation.softplus(-x)) + _weighted(1 - t, activation.softplus(x))

    def gx0(self, gy: Array, y: Array, x: Array, t: Array) -> Array:
        # sigmoid(x) - t, without the cancellation that it suffers near 1
        return gy * ((1 - t) * activation.sigmoid(x) - t * activation.sigmoid(-x))

    def gx1(self, gy: Array, y: Array, x: Array, t: Array) -> Array:
        return -gy * x


def _weighted(weight: Array, loss: Array) -> Array:
    return weight * np.where(weight == 0, 0, loss)  # 0 * inf counts as 0


def sigmoid_cross_entropy(x: Any, t: Any) -> Variable:
    """The binary loss of logits `x` against labels `t` in [0, 1], summed, over `len(x)`."""
    x, t = paired("sigmoid_cross_entropy", x, t)
    check_range(t, 0, 1, "sigmoid_cross_entropy: labels")
    return per_sample(SigmoidCrossEntropy()(x, t))


class BinaryCrossEntropy(Elementwise):
    """-t log p - (1 - t) log(1 - p), element by element. Each logarithm stops at -100."""

    def forward(self, p: Array, t: Array) -> Array:
        log_p, log_q = _logs(p)
        return -t * log_p - (1 - t) * log_q

    def gx0(self, gy: Array, y: Array, p: Array, t: Array) -> Array:
        floor = max(1e-12, float(np.finfo(p.dtype).tiny))  # finite, but not 0, at p = 0 and 1
        return gy * ((1 - t) / np.maximum(1 - p, floor) - t / np.maximum(p, floor))

    def gx1(self, gy: Array, y: Array, p: Array, t: Array) -> Array:
        log_p, log_q = _logs(p)
        return gy * (log_q - log_p)


def _logs(p: Array) -> tuple[Array, Array]:
    with np.errstate(divide="ignore"):
        return np.maximum(np.log(p), -100), np.maximum(np.log1p(-p), -100)


def binary_cross_entropy(p: Any, t: Any) -> Variable:
    """The binary loss of probabilities `p` against labels `t` in [0, 1], summed, over `len(p)`."""
    p, t = paired("binary_cross_entropy", p, t)
    what = "binary_cross_entropy: probabilities (for logits use sigmoid_cross_entropy)"
    check_range(p, 0, 1, what)
    check_range(t, 0, 1, "binary_cross_entropy: labels")
    return per_sample(BinaryCrossEntropy()(p, t))


def accuracy(y: Any, t: Any) -> Variable:
    """The share of rows of `y` (N, C) whose greatest score is at the label; a constant."""
    y = as_input(y).values()
    predicted, t = y.argmax(axis=1), raw(as_operand(t, y))
    if predicted.size != t.size:
        raise ValueError(f"accuracy: scores of shape {y.shape} but labels of shape {t.shape}")
    return constant((predicted.reshape(t.shape) == t).mean())
