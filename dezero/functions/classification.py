"""Losses for classification, and accuracy. Each loss is a mean over the samples."""

from typing import Any

import numpy as np

from dezero import cuda
from dezero.core.operation import Elementwise, Operation
from dezero.core.variable import Variable, as_input, as_operand, constant, raw
from dezero.cuda import Array
from dezero.functions.activation import log_softmax
from dezero.functions.loss import paired, per_sample, samples
from dezero.kernels import activation, softmax
from dezero.kernels.checks import check_range
from dezero.kernels.dtypes import as_float, unpacked, widened

__all__ = [
    "SoftmaxCrossEntropy", "accuracy", "binary_cross_entropy", "sigmoid_cross_entropy",
    "softmax_cross_entropy", "softmax_cross_entropy_simple",
]  # fmt: skip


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
    t = t if t.ndim == 1 else t.reshape(len(x))
    return t.astype(np.intp)  # a copy: programs refill their label buffers


class SoftmaxCrossEntropy(Operation):
    """The mean of -log softmax(x)[label]."""

    def forward(self, x: Array, t: Array) -> Array:
        labels = class_labels("softmax_cross_entropy", x, t)
        self.labels = check_range(labels, 0, x.shape[1] - 1, "softmax_cross_entropy: labels")
        loss, self.cache = softmax.cross_entropy(x, self.labels)
        return loss

    def gx0(self, gy: Array, y: Array, x: Array, t: Array) -> Array:
        residual = softmax.residual(x, self.labels) if self.cache is None else self.cache
        return residual * (unpacked(widened(gy)) / samples(residual))


def softmax_cross_entropy(
    x: Any,
    t: Any,
    *,
    ignore_index: int | None = None,
    weight: Any = None,
    label_smoothing: float = 0.0,
) -> Variable:
    """The mean loss of logits `x` (N, C) against integer labels `t` (N,) in [0, C).

    Args:
        x: The logits.
        t: The labels.
        ignore_index: Rows with this label do not count. If no row counts, the loss is 0.
        weight: One weight per class (C,). The mean is weighted by each row's label.
        label_smoothing: The share of each label that is spread evenly over all classes.
    """
    if ignore_index is None and weight is None and not label_smoothing:
        return SoftmaxCrossEntropy()(x, raw(t))
    return _weighted_cross_entropy(as_input(x), t, ignore_index, weight, float(label_smoothing))


def _weighted_cross_entropy(
    x: Any, t: Any, ignore_index: int | None, weight: Any, smoothing: float
) -> Variable:
    name, xp = "softmax_cross_entropy", cuda.get_array_module(x)
    if not 0 <= smoothing <= 1:
        raise ValueError(f"{name}: label_smoothing must lie in [0, 1], not {smoothing}")
    labels, x = class_labels(name, x, raw(as_operand(t, x))), as_float(x)
    logits, (rows, classes) = widened(x), x.shape
    weight = xp.ones(classes) if weight is None else as_operand(weight, x)
    if weight.shape != (classes,):
        raise ValueError(f"{name}: {classes} classes but weights of shape {weight.shape}")
    weight, counted = as_input(weight).astype(logits.dtype), xp.ones(rows, bool)
    if ignore_index is not None:  # What an ignored row holds, even NaN, reaches nothing.
        counted = labels != ignore_index
        labels, logits = labels * counted, np.where(counted[:, None], logits, 0)
    labels = check_range(labels, 0, classes - 1, f"{name}: labels")

    log_p, shares = log_softmax(logits), weight[labels] * counted
    total = -_weighted(shares, log_p[xp.arange(rows), labels]).sum()
    if smoothing:
        spread = -_weighted(weight, log_p).sum(axis=1) * counted
        total = (1 - smoothing) * total + smoothing / classes * spread.sum()
    count = shares.sum()
    return (total / (count + (count == 0))).astype(x.dtype, copy=False)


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
    return weight * np.where((weight == 0) & np.isinf(loss), 0, loss)  # 0 * inf counts as 0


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
