"""Losses for classification, and accuracy. By default, each loss is a mean over the samples."""

import math
import warnings
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from dezero import cuda
from dezero.core.operation import Elementwise, Operation
from dezero.core.variable import Variable, as_input, as_operand, constant, raw
from dezero.cuda import Array
from dezero.dtypes import as_float, finfo, is_differentiable, unpacked, widened
from dezero.functions.networks.activation import Sigmoid, Softmax, log_softmax
from dezero.functions.networks.regression import (
    check_reduction,
    predictions_and_targets,
    reduced,
    report_count,
    sample_count,
    sum_per_sample,
)
from dezero.kernels import activation, arithmetic, softmax
from dezero.kernels.checks import check_range

__all__ = [
    "SoftmaxCrossEntropy", "accuracy", "binary_cross_entropy", "sigmoid_cross_entropy",
    "softmax_cross_entropy", "softmax_cross_entropy_simple",
]  # fmt: skip


_ONE_HOT = "; for one-hot labels pass t.argmax(axis=...), or t.astype(x.dtype)"


def class_labels(name: str, x: Array, t: Array) -> Array:
    """`t` as a vector of one integer per row of the scores `x`."""
    if x.ndim != 2:
        raise ValueError(
            f"{name}: scores must have shape (N, classes), not {x.shape}. For one logit a "
            "sample, use sigmoid_cross_entropy"
        )
    if t.size != len(x):
        hint = _ONE_HOT if t.shape == x.shape else ""
        raise ValueError(f"{name}: {len(x)} rows of scores but labels of shape {t.shape}{hint}")
    if is_differentiable(t.dtype):
        raise TypeError(f"{name}: labels must be integers, not {t.dtype}: use t.astype(int)")
    if x.shape[1] == 1:
        warnings.warn(
            f"{name}: with one class the loss is always 0. For one logit a sample, use "
            "sigmoid_cross_entropy",
            stacklevel=2,
        )
    t = t if t.ndim == 1 else t.reshape(len(x))
    return t.astype(np.intp)  # a copy: programs refill their label buffers


def _check_logits(name: str, x: Any, activation: type) -> None:
    if type(getattr(x, "creator", None)) is activation:
        twice = activation.__name__.lower()
        warnings.warn(
            f"{name} applies {twice} itself, and its input has been through it already: take the "
            f"last {twice} out of the model",
            stacklevel=3,
        )


class SoftmaxCrossEntropy(Operation):
    """The mean of -log softmax(x)[label]."""

    def forward(self, x: Array, t: Array) -> Array:
        labels = class_labels("softmax_cross_entropy", x, t)
        self.labels = check_range(labels, 0, x.shape[1] - 1, "softmax_cross_entropy: labels")
        loss, self.cache = softmax.cross_entropy(x, self.labels)
        return loss

    def gx0(self, gy: Array, y: Array, x: Array, t: Array) -> Array:
        residual = softmax.residual(x, self.labels) if self.cache is None else self.cache
        return arithmetic.multiply(residual, unpacked(widened(gy)) / sample_count(residual))


class CrossEntropies(Operation):
    """-log softmax(x)[label] for each row, or 0 where the label is negative."""

    def __init__(self, labels: Array) -> None:
        self.labels = labels

    def forward(self, x: Array) -> Array:
        losses, self.cache = softmax.cross_entropies(x, self.labels)
        return losses

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        residual = softmax.cross_entropies(x, self.labels)[1] if self.cache is None else self.cache
        return arithmetic.multiply(residual, gy[:, None])


class SoftCrossEntropies(Operation):
    """-sum(t log softmax(x)) for each row that is `counted`, and 0 for the others."""

    def __init__(self, counted: Array) -> None:
        self.counted = counted[:, None]

    def forward(self, x: Array, t: Array) -> Array:
        losses, self.cache = softmax.soft_cross_entropies(x, t, self.counted)
        return losses

    def gx0(self, gy: Array, y: Array, x: Array, t: Array) -> Array:
        residual = self.cache
        if residual is None:
            residual = softmax.soft_cross_entropies(x, t, self.counted)[1]
        return arithmetic.multiply(residual, gy[:, None])

    def gx1(self, gy: Array, y: Array, x: Array, t: Array) -> Array:
        log_p = softmax.log_softmax(np.where(self.counted, x, 0), 1)
        return -gy[:, None] * self.counted * np.where(np.isinf(log_p) & (t == 0), 0, log_p)


def softmax_cross_entropy(
    x: Any,
    t: Any,
    *,
    axis: int | None = None,
    ignore_index: int | None = None,
    weight: Any = None,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
) -> Variable:
    """The mean loss of logits `x` (N, C) against integer labels `t` (N,) in [0, C).

    >>> words = np.zeros((2, 5, 10))  # (N, T, C)
    >>> softmax_cross_entropy(words, np.ones((2, 5), int), axis=-1, reduction="none").shape
    (2, 5)

    Args:
        x: The logits. They may have more axes, as (N, C, H, W) or (N, T, C).
        t: The labels, in the shape of `x` without its C. Floats in the shape of `x` are soft
            labels: the probability of each class.
        axis: The axis of the classes. By default it is 1, with a warning if the last would fit too.
        ignore_index: Labels of this value do not count. If none counts, the loss is 0.
        weight: One weight per class (C,). The mean is weighted by each integer label.
        label_smoothing: The share of each label that is spread evenly over all classes.
        reduction: "mean", "sum", "batchmean" (the sum over N), or "none" for each label's loss.
    """
    name = "softmax_cross_entropy"
    _check_logits(name, x, Softmax)
    x = as_input(x)
    t, shape = as_operand(np.intp(t) if type(t) is int else t, x), x.shape
    soft = t.shape == shape and len(shape) > 1 and is_differentiable(t.dtype)
    if len(shape) > 2 or (axis is not None and shape):
        x, t, shape = _rows(name, x, t, axis, soft)
    else:
        shape = shape[:1]
    if not (soft or label_smoothing) and ignore_index is weight is None and reduction == "mean":
        loss = SoftmaxCrossEntropy()(x, raw(t))
        report_count(math.prod(shape))
        return loss

    check_reduction(name, reduction)
    x, smoothing = as_float(x), float(label_smoothing)
    if not 0 <= smoothing <= 1:
        raise ValueError(f"{name}: label_smoothing must lie in [0, 1], not {smoothing}")
    if soft and ignore_index is not None:
        raise ValueError(f"{name}: ignore_index needs integer labels, not probabilities")
    t = as_input(t) if soft else class_labels(name, x, raw(t))
    logits, classes = widened(x), x.shape[1]
    weight = cuda.get_array_module(x).ones(classes) if weight is None else as_operand(weight, x)
    if weight.shape != (classes,):
        raise ValueError(f"{name}: {classes} classes but weights of shape {weight.shape}")
    weight = as_input(weight).astype(logits.dtype)
    if soft:
        losses, count = _soft_losses(logits, t, weight, smoothing), max(len(x), 1)
    else:
        losses, count = _label_losses(logits, t, weight, smoothing, ignore_index)
    if reduction == "mean":
        report_count(raw(count))
        return (losses.sum() / (count + (count == 0))).astype(x.dtype, copy=False)
    if reduction == "batchmean" and shape:
        report_count(shape[0])
    return reduced(losses.reshape(shape), reduction).astype(x.dtype, copy=False)


def _rows(name: str, x: Any, t: Any, axis: int | None, soft: bool) -> tuple[Any, Any, Any]:
    """The logits as (rows, C), their labels, and the shape that the rows had."""

    def without(axis: int) -> tuple[int, ...]:
        return x.shape[:axis] + x.shape[axis + 1 :]

    def fits(axis: int) -> bool:
        return soft or _same_labels(without(axis), t.shape)

    chosen = 1 if axis is None else normalize_axis_index(axis, x.ndim, name)
    if not fits(chosen):
        hint = "; with the classes last, pass axis=-1" if fits(x.ndim - 1) else ""
        raise ValueError(
            f"{name}: scores {x.shape} with the classes on axis {chosen} need labels of shape "
            f"{without(chosen)}, not {t.shape}{_ONE_HOT if t.shape == x.shape else hint}"
        )
    if axis is None and fits(x.ndim - 1):
        warnings.warn(
            f"{name}: the classes of {x.shape} are taken to be axis 1. Say which it is, with "
            "axis=1 or axis=-1",
            stacklevel=3,
        )
    rows = math.prod(without(chosen))

    def as_rows(scores: Any) -> Any:
        last = scores if chosen == x.ndim - 1 else np.moveaxis(scores, chosen, -1)
        return last.reshape(rows, x.shape[chosen])

    return as_rows(x), as_rows(t) if soft else t.reshape(rows), without(chosen)


def _same_labels(wanted: tuple[int, ...], given: tuple[int, ...]) -> bool:
    """Whether labels of shape `given` are those `wanted`, but for flattening and axes of 1."""
    ours, theirs = ([n for n in shape if n != 1] for shape in (wanted, given))
    return ours == theirs or theirs == [math.prod(ours)]


def _label_losses(
    logits: Any, labels: Array, weight: Any, smoothing: float, ignore_index: int | None
) -> tuple[Any, Any]:
    """The loss of each row, and the total weight of the rows."""
    xp, (rows, classes) = cuda.get_array_module(logits), logits.shape
    counted = xp.ones(rows, bool)
    if ignore_index is not None:  # What an ignored row holds, even NaN, reaches nothing.
        counted = labels != ignore_index
    labels = check_range(labels * counted, 0, classes - 1, "softmax_cross_entropy: labels")
    shares = weight[labels] * counted
    losses = _weighted(shares, CrossEntropies(np.where(counted, labels, -1))(logits))
    if smoothing:
        spread = SoftCrossEntropies(counted)(logits, weight[None])
        losses = (1 - smoothing) * losses + smoothing / classes * spread
    return losses, shares.sum()


def _soft_losses(logits: Any, t: Any, weight: Any, smoothing: float) -> Any:
    """The loss of each row against the probabilities `t`."""
    check_range(t, 0, math.inf, "softmax_cross_entropy: soft labels (probabilities, not logits)")
    t = t.astype(logits.dtype, copy=False)
    if smoothing:
        t = (1 - smoothing) * t + smoothing / t.shape[1]
    return SoftCrossEntropies(cuda.get_array_module(t).ones(len(t), bool))(logits, weight * t)


def softmax_cross_entropy_simple(x: Any, t: Any) -> Variable:
    """`softmax_cross_entropy`, composed from smaller operations."""
    x, name = as_input(x), "softmax_cross_entropy"
    labels = class_labels(name, x, raw(as_operand(t, x)))
    labels = check_range(labels, 0, x.shape[1] - 1, f"{name}: labels")
    return sum_per_sample(-log_softmax(x)[cuda.get_array_module(x).arange(len(x)), labels])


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


def sigmoid_cross_entropy(x: Any, t: Any, *, reduction: str = "batchmean") -> Variable:
    """The binary loss of logits `x` against labels `t` in [0, 1], summed, over `len(x)`.

    `reduction="mean"` divides by the size, as PyTorch does. There are also "sum" and "none".
    """
    _check_logits("sigmoid_cross_entropy", x, Sigmoid)
    x, t = predictions_and_targets("sigmoid_cross_entropy", x, t, reduction)
    check_range(t, 0, 1, "sigmoid_cross_entropy: labels")
    return reduced(SigmoidCrossEntropy()(x, t), reduction)


class BinaryCrossEntropy(Elementwise):
    """-t log p - (1 - t) log(1 - p), element by element. Each logarithm stops at -100."""

    def forward(self, p: Array, t: Array) -> Array:
        log_p, log_q = _logs(p)
        return -t * log_p - (1 - t) * log_q

    def gx0(self, gy: Array, y: Array, p: Array, t: Array) -> Array:
        floor = max(1e-12, float(finfo(p.dtype).tiny))  # finite, but not 0, at p = 0 and 1
        return gy * ((1 - t) / np.maximum(1 - p, floor) - t / np.maximum(p, floor))

    def gx1(self, gy: Array, y: Array, p: Array, t: Array) -> Array:
        log_p, log_q = _logs(p)
        return gy * (log_q - log_p)


def _logs(p: Array) -> tuple[Array, Array]:
    with np.errstate(divide="ignore"):
        return np.maximum(np.log(p), -100), np.maximum(np.log1p(-p), -100)


def binary_cross_entropy(p: Any, t: Any, *, reduction: str = "batchmean") -> Variable:
    """`sigmoid_cross_entropy` for probabilities `p` in place of logits."""
    p, t = predictions_and_targets("binary_cross_entropy", p, t, reduction)
    what = "binary_cross_entropy: probabilities (for logits use sigmoid_cross_entropy)"
    check_range(p, 0, 1, what)
    check_range(t, 0, 1, "binary_cross_entropy: labels")
    return reduced(BinaryCrossEntropy()(p, t), reduction)


def accuracy(
    y: Any, t: Any, *, axis: int | None = None, ignore_index: int | None = None
) -> Variable:
    """The share of the labels `t` at which the scores `y` are greatest; a constant.

    >>> accuracy(np.array([[0.1, 0.9], [0.8, 0.2]]), np.array([1, 1]))
    variable(0.5)

    Args:
        y: Scores (N, C), (N, T, C) or (N, C, H, W). One score for each label, as in (N, 1), is a
            logit: it stands for class 1 if it is above 0.
        t: Class ids, in the shape of `y` without its C.
        axis: The axis of the classes. By default, the shapes tell whether it is 1 or the last.
        ignore_index: Labels of this value do not count. If none counts, the result is 0.
    """
    y = as_input(y).values()
    t = raw(as_operand(t, y))
    axis = _class_axis(y.shape, t.shape, axis)
    classes = 2 if axis is None else y.shape[axis]
    predicted = y > 0 if axis is None else y.argmax(axis=axis)
    right, count = predicted.reshape(t.shape) == t, t.size
    if ignore_index is not None:
        right, count = right & (t != ignore_index), (t != ignore_index).sum()
    if type(y) is type(t) is np.ndarray and t.size:  # elsewhere the values are not at hand
        ids = t if ignore_index is None else t[t != ignore_index]
        if ((ids < 0) | (ids >= classes) | (ids % 1 != 0)).any():
            warnings.warn(
                f"accuracy: labels other than 0 to {classes - 1} count as wrong. To leave them "
                "out, pass ignore_index=",
                stacklevel=2,
            )
        if axis is None and y.min() >= 0 and y.max() <= 1 and ((y > 0) & (y <= 0.5)).any():
            warnings.warn(
                "accuracy: one score a sample is a logit, which means class 1 above 0. If these "
                "are probabilities, pass y - 0.5",
                stacklevel=2,
            )
    report_count(count)
    return constant(right.sum() / (count + (count == 0)))


def _class_axis(scores: tuple[int, ...], labels: tuple[int, ...], axis: int | None) -> int | None:
    """The axis of the scores that the labels lack, or None if there is one logit for each."""
    if _same_labels(scores, labels) and (len(scores) < 2 or 1 in (scores[1], scores[-1])):
        return None
    candidates = sorted({1, len(scores) - 1}) if len(scores) > 1 else []
    if axis is not None:
        candidates = [normalize_axis_index(axis, len(scores), "accuracy")]
    axes = [i for i in candidates if _same_labels(scores[:i] + scores[i + 1 :], labels)]
    if not axes:
        hint = "; for one-hot labels pass t.argmax(axis=-1)" if scores == labels else ""
        raise ValueError(f"accuracy: scores of shape {scores} but labels of shape {labels}{hint}")
    if len(axes) > 1:
        warnings.warn(
            f"accuracy: the classes of {scores} are taken to be axis 1. If they are the last axis, "
            "pass axis=-1",
            stacklevel=3,
        )
    return axes[0]
