"""Softmax and what is built on it. Shifting by the maximum keeps exp from overflowing."""

import numpy as np

from dezero import cuda
from dezero.cuda import Array
from dezero.kernels.dispatch import kernel, tuned_kernel
from dezero.kernels.dtypes import narrowed, widened

Axis = int | tuple[int, ...] | None


@np.errstate(over="ignore")  # a gap too wide to hold is a probability of 0
def _shifted(x: Array, axis: Axis) -> Array:
    x = widened(x)
    return x - x.max(axis=axis, keepdims=True) if x.size else x


@tuned_kernel
def softmax(x: Array, axis: Axis) -> Array:
    """exp(x), scaled to sum to 1 along `axis`."""
    e = np.exp(_shifted(x, axis))
    return narrowed(e / e.sum(axis=axis, keepdims=True), x)


@tuned_kernel
def softmax_backward(gy: Array, y: Array, axis: Axis) -> Array:
    """The gradient of softmax's input, from its output `y`."""
    return y * (gy - (gy * y).sum(axis=axis, keepdims=True))


@kernel
def log_softmax(x: Array, axis: Axis) -> Array:
    """log(softmax(x)), finite where softmax underflows."""
    z = _shifted(x, axis)
    return narrowed(z - np.log(np.exp(z).sum(axis=axis, keepdims=True)), x)


@kernel
def logsumexp(x: Array, axis: Axis) -> Array:
    """log(sum(exp(x))) along `axis`, which is kept with length 1."""
    z = widened(x)
    top = z.max(axis=axis, keepdims=True) if z.size else z.sum(axis=axis, keepdims=True)
    top = np.where(np.isfinite(top), top, 0)
    with np.errstate(over="ignore", divide="ignore"):
        return narrowed(top + np.log(np.exp(z - top).sum(axis=axis, keepdims=True)), x)


@tuned_kernel
def cross_entropy(x: Array, labels: Array) -> tuple[Array, Array]:
    """The mean loss of logits (N, C) against valid labels (N,), and `residual(x, labels)`."""
    z = _shifted(x, 1)
    e = np.exp(z)
    sums = e.sum(axis=1, keepdims=True)
    onehot = _onehot(x, labels)
    losses = np.where(onehot, np.log(sums) - z, 0)
    return narrowed(losses.sum() / max(len(x), 1), x), e / sums - onehot


def residual(x: Array, labels: Array) -> Array:
    """softmax(x) - onehot(labels): the gradient of each row's cross-entropy."""
    return softmax(x, 1) - _onehot(x, labels)


def _onehot(x: Array, labels: Array) -> Array:
    return labels[:, None] == cuda.get_array_module(x).arange(x.shape[1])
