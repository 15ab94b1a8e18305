"""Kernels for small NumPy arrays, where the cost is the number and the kind of NumPy calls.

A version belongs here only if it takes a third off its reference's time. `dot` has a fraction of
the overhead of `@` and of `sum`, and a 0-d array is a quicker operand than a Python number.

Only the first argument is known to be a NumPy array; all else goes to the reference.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray

from dezero.cuda import Array
from dezero.dtypes import is_single_or_double
from dezero.kernels import activation, linear, reduction, softmax, updates
from dezero.kernels.dispatch import F, Kernel, as_large
from dezero.kernels.linear import MANY_PRODUCTS, READING_COST

MANY_ROWS = 128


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


def _are_alike(x: Array, y: Array) -> bool:
    return type(y) is ndarray and x.dtype is y.dtype and x.shape == y.shape != ()


@when_small(linear.linear)
def _linear(x: Array, W: Array, b: Array) -> Array:
    plain = type(W) is ndarray and x.ndim == 2 and is_single_or_double(W.dtype)
    if plain and (len(x) + READING_COST) * W.size < MANY_PRODUCTS:
        if b is None:  # With many rows, it pays to copy a transposed W.
            return x.dot(np.ascontiguousarray(W) if len(x) > MANY_ROWS else W)
        if type(b) is ndarray and b.dtype is W.dtype and b.ndim == 1:
            y = x.dot(W)
            y += b
            return y
    return as_large(linear.linear, x, W, b)


@when_small(reduction.sum_to)
def _sum_to(x: Array, shape: Any) -> Array:
    by_columns = x.ndim == 2 and type(shape) is tuple and shape == x.shape[1:]
    if by_columns and is_single_or_double(x.dtype) and len(x) <= reduction.LONG_SUM:
        return _ones(len(x), x.dtype).dot(x)
    return reduction.sum_to.reference(x, shape)


@when_small(activation.relu)
def _relu(x: Array) -> Array:
    return np.maximum(x, _number(0, x.dtype) if is_single_or_double(x.dtype) else 0.0)


@when_small(activation.relu_backward)
def _relu_backward(gy: Array, y: Array) -> Array:
    if not _are_alike(gy, y):
        return activation.relu_backward.reference(gy, y)
    zero, gx = _number(0, y.dtype), gy.copy("K")
    np.putmask(gx, y <= zero, zero)
    return gx


@when_small(activation.tanh_backward)
def _tanh_backward(gy: Array, y: Array) -> Array:
    if not _are_alike(gy, y):
        return activation.tanh_backward.reference(gy, y)
    gx = np.square(y)
    np.subtract(_number(1, y.dtype), gx, gx)
    gx *= gy
    return gx


@when_small(softmax.cross_entropy)
def _cross_entropy(x: Array, labels: Array) -> tuple[Array, Array]:
    if type(labels) is ndarray and x.size and is_single_or_double(x.dtype) and x.flags.c_contiguous:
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
    if type(lr) is float and type(g) is p.dtype.type:
        p[()] -= lr * g  # NumPy's scalars are several times as quick as its 0-d arrays
    elif type(lr) is float and type(g) is ndarray and g.dtype is p.dtype:
        p -= _number(lr, g.dtype) * g
    else:
        p -= lr * g
