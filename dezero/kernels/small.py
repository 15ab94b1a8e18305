"""Kernels for small NumPy arrays, where the cost is the number and the kind of NumPy calls.

`dot` has a fraction of the overhead of `@` and of `sum`, and a 0-d array that of a Python number.
Only the first argument is known to be a NumPy array; all else goes to the reference.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray

from dezero.cuda import Array
from dezero.kernels import activation, linear, reduction, softmax, updates
from dezero.kernels.dispatch import F, Kernel, as_large
from dezero.kernels.linear import MANY_PRODUCTS

_FLOAT = frozenset({float})
_ZERO = {np.dtype(kind): np.zeros((), kind) for kind in "fd"}


def when_small(kernel: Kernel) -> Callable[[F], F]:
    """Register the decorated function as a kernel's version for small NumPy arrays."""

    def register(function: F) -> F:
        kernel.small = function
        return function

    return register


@functools.lru_cache(64)
def _ones(shape: Any, dtype: Any) -> Array:
    return np.ones(shape, dtype)


@functools.lru_cache(64)
def _row_starts(shape: tuple[int, int]) -> Array:
    return np.arange(shape[0]) * shape[1]


@functools.lru_cache(64)
def _number(value: float, dtype: Any) -> Array:
    return np.array(value, dtype)


@when_small(linear.linear)
def _linear(x: Array, W: Array, b: Array) -> Array:
    if type(W) is ndarray and x.size * W.shape[-1] >= MANY_PRODUCTS:
        return as_large(linear.linear, x, W, b)
    if type(W) is ndarray and x.ndim == 2:
        if b is None:
            return x.dot(W)
        if type(b) is ndarray and b.dtype is W.dtype and b.ndim == 1:
            y = x.dot(W)
            y += b
            return y
    return linear.linear.reference(x, W, b)


@when_small(linear.linear_backward_input)
def _linear_backward_input(gy: Array, W: Array) -> Array:
    if type(W) is ndarray and gy.ndim == 2 and gy.size * len(W) < MANY_PRODUCTS:
        return gy.dot(W.T.copy() if len(gy) >= 4 * len(W) else W.T)  # BLAS prefers rows of W.T
    return linear.linear_backward_input.reference(gy, W)


@when_small(linear.linear_backward_weight)
def _linear_backward_weight(gy: Array, x: Array) -> Array:
    if type(x) is ndarray and gy.size * x.shape[-1] >= MANY_PRODUCTS:
        return as_large(linear.linear_backward_weight, gy, x)
    if type(x) is ndarray and x.ndim == 2:
        return x.T.dot(gy)
    return linear.linear_backward_weight.reference(gy, x)


@when_small(reduction.sum_to)
def _sum_to(x: Array, shape: Any) -> Array:
    if x.ndim == 2 and type(shape) is tuple and shape == x.shape[1:] and x.dtype in _ZERO:
        return _ones(len(x), x.dtype).dot(x)
    return reduction.sum_to.reference(x, shape)


@when_small(activation.relu)
def _relu(x: Array) -> Array:
    return np.maximum(x, _ZERO.get(x.dtype, 0.0))


@when_small(activation.relu_backward)
def _relu_backward(gy: Array, y: Array) -> Array:
    if type(y) is not ndarray or y.shape != gy.shape or gy.dtype not in _ZERO:
        return activation.relu_backward.reference(gy, y)
    zero, gx = _ZERO[gy.dtype], gy.copy()
    np.putmask(gx, y <= zero, zero)
    return gx


@when_small(activation.times_quadratic)
def _times_quadratic(g: Array, y: Array, a: float, b: float, c: float) -> Array:
    if type(y) is not ndarray or y.shape != g.shape or y.dtype is not g.dtype or not y.ndim:
        return activation.times_quadratic.reference(g, y, a, b, c)
    if c == -1 and not b:
        factor = np.square(y)
        np.subtract(_number(a, y.dtype), factor, factor)
    else:
        factor = y * (c * y + b if c else _number(b, y.dtype))
        if a:
            factor += a
    factor *= g
    return factor


@when_small(softmax.cross_entropy)
def _cross_entropy(x: Array, labels: Array) -> tuple[Array, Array]:
    if type(labels) is ndarray and x.size and x.dtype in _ZERO and x.flags.c_contiguous:
        p = np.abs(x)
        if p.item(p.argmax()) < 30:  # then exp needs no shift, and no probability underflows
            (rows, classes), at = x.shape, _row_starts(x.shape) + labels
            np.exp(x, p)
            # With few classes, repeating each row's sum is quicker than broadcasting it.
            p /= p.dot(_ones((classes, classes if classes < 16 else 1), x.dtype))
            picked, ones = p.take(at), _ones(rows, x.dtype)
            p.put(at, picked - ones)
            return abs(np.log(picked).dot(ones)) / rows, p
    return softmax.cross_entropy.reference(x, labels)


@when_small(updates.sgd)
def _sgd(p: Array, g: Array, lr: float) -> None:
    if type(g) is not ndarray or type(lr) is not float or g.dtype is not p.dtype:
        p -= lr * g
    elif p.ndim:
        p -= g * _number(lr, g.dtype)
    else:
        p[()] -= lr * g[()]  # NumPy's scalars are ten times as quick as its 0-d arrays


@when_small(updates.adam)
def _adam(p: Array, g: Array, m: Array, v: Array, *settings: float) -> None:
    if not (type(g) is type(m) is ndarray and p.ndim and _FLOAT.issuperset(map(type, settings))):
        return updates.adam.reference(p, g, m, v, *settings)
    lr, beta1, rest1, beta2, rest2, eps = _adam_numbers(m.dtype, *settings)
    m *= beta1
    m += rest1 * g
    v *= beta2
    v += rest2 * g * g
    p -= lr * m / (np.sqrt(v) + eps)


@functools.lru_cache(4)
def _adam_numbers(dtype: Any, lr: float, beta1: float, beta2: float, eps: float) -> list[Array]:
    return [np.array(n, dtype) for n in (lr, beta1, 1 - beta1, beta2, 1 - beta2, eps)]
