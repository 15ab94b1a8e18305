"""Softmax and what is built on it. Shifting by the maximum keeps exp from overflowing."""

import numpy as np

from dezero import cuda
from dezero.cuda import Array
from dezero.dtypes import narrowed, widened
from dezero.kernels.dispatch import fused_kernel

Axis = int | tuple[int, ...] | None


@np.errstate(over="ignore")  # a gap too wide to hold is a probability of 0
def _shifted(x: Array, axis: Axis) -> Array:
    x = widened(x)
    return x - x.max(axis=axis, keepdims=True) if x.size else x


@fused_kernel
def softmax(x: Array, axis: Axis) -> Array:
    """exp(x), scaled to sum to 1 along `axis`."""
    e = np.exp(_shifted(x, axis))
    return narrowed(e / e.sum(axis=axis, keepdims=True), x)


@fused_kernel
def softmax_backward(gy: Array, y: Array, axis: Axis) -> Array:
    """The gradient of softmax's input, from its output `y`."""
    return y * (gy - (gy * y).sum(axis=axis, keepdims=True))


@fused_kernel
def log_softmax(x: Array, axis: Axis) -> Array:
    """log(softmax(x)), finite where softmax underflows."""
    z = _shifted(x, axis)
    return narrowed(z - np.log(np.exp(z).sum(axis=axis, keepdims=True)), x)


@fused_kernel
def log_softmax_backward(gy: Array, y: Array, axis: Axis) -> Array:
    """The gradient of the input of `log_softmax`, from its output `y`."""
    return gy - np.exp(y) * gy.sum(axis=axis, keepdims=True)


@fused_kernel
def logsumexp(x: Array, axis: Axis) -> Array:
    """log(sum(exp(x))) along `axis`, which is kept with length 1."""
    z = widened(x)
    top = z.max(axis=axis, keepdims=True) if z.size else z.sum(axis=axis, keepdims=True)
    top = np.where(np.isfinite(top), top, 0)
    with np.errstate(over="ignore", divide="ignore"):
        return narrowed(top + np.log(np.exp(z - top).sum(axis=axis, keepdims=True)), x)


@fused_kernel
def cross_entropy(x: Array, labels: Array) -> tuple[Array, Array]:
    """The mean loss of logits (N, C) against valid labels (N,), and `residual(x, labels)`."""
    z = _shifted(x, 1)
    e = np.exp(z)
    sums = e.sum(axis=1, keepdims=True)
    onehot = _onehot(x, labels)
    losses = np.log(sums) - np.where(onehot, z, 0).sum(axis=1, keepdims=True)
    return narrowed(losses.sum() / max(len(x), 1), x), e / sums - onehot


@fused_kernel
def cross_entropies(x: Array, labels: Array) -> tuple[Array, Array]:
    """`cross_entropy` for each row (N,). A negative label gives zeros, whatever its row holds."""
    counted = labels[:, None] >= 0
    z = _shifted(np.where(counted, x, 0), 1)
    e = np.exp(z)
    sums = e.sum(axis=1, keepdims=True)
    onehot = _onehot(x, labels)
    losses = np.log(sums) - np.where(onehot, z, 0).sum(axis=1, keepdims=True)
    return np.where(counted, losses, 0)[:, 0], np.where(counted, e / sums - onehot, 0)


@fused_kernel
def soft_cross_entropies(x: Array, t: Array, counted: Array) -> tuple[Array, Array]:
    """`cross_entropies` against a weight `t` for each class. Rows count where `counted` (N, 1)."""
    z = _shifted(np.where(counted, x, 0), 1)
    e, t = np.exp(z), np.where(counted, t, 0)
    sums, total = e.sum(axis=1, keepdims=True), t.sum(axis=1, keepdims=True)
    z = np.where((t == 0) & (z == -np.inf), 0, z)  # 0 * inf counts as 0
    losses = total * np.log(sums) - (t * z).sum(axis=1, keepdims=True)
    return losses[:, 0], e * (total / sums) - t


def residual(x: Array, labels: Array) -> Array:
    """softmax(x) - onehot(labels): the gradient of each row's cross-entropy."""
    return softmax(x, 1) - _onehot(x, labels)


def _onehot(x: Array, labels: Array) -> Array:
    classes = cuda.get_array_module(x).arange(x.shape[1], dtype=np.int32)  # as wide as float32
    return labels.astype(np.int32)[:, None] == classes
