"""Activations and their derivatives, element by element."""

import functools

import numpy as np

from dezero.cuda import Array
from dezero.dtypes import as_float
from dezero.kernels.dispatch import LARGE, fused_kernel

# NumPy's `where` guesses wrong at every other element, so generated code pays sooner than usual.
_selecting_kernel = functools.partial(fused_kernel, least=LARGE // 4)


@fused_kernel
@np.errstate(over="ignore")  # 1 / inf is the right answer
def sigmoid(x: Array) -> Array:
    """1 / (1 + exp(-x)), which keeps its relative accuracy in the lower tail."""
    return 1 / (1 + np.exp(-as_float(x)))


@fused_kernel
def softplus(x: Array) -> Array:
    """log(1 + exp(x)) without overflow."""
    x = as_float(x)
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))


@fused_kernel
def relu(x: Array) -> Array:
    """max(x, 0), in floating point."""
    return np.maximum(x, 0.0)


@fused_kernel
def relu_backward(gy: Array, y: Array) -> Array:
    """`gy` where the unit is active. Selecting, unlike multiplying, also blocks infinities."""
    return np.where(y <= 0, 0, gy)


@_selecting_kernel
def leaky_relu(x: Array, slope: float) -> Array:
    """x where it is positive, otherwise slope * x."""
    return leaky_relu_backward.reference(x, x, slope)


@_selecting_kernel
def leaky_relu_backward(gy: Array, x: Array, slope: float) -> Array:
    return np.where(x > 0, gy, gy * slope)


@fused_kernel
def clip(x: Array, low: float | None, high: float | None) -> Array:
    """x limited to [low, high]. None leaves a side open."""
    y = x if low is None else np.maximum(x, low)
    return y if high is None else np.minimum(y, high)


@fused_kernel
def clip_backward(gy: Array, x: Array, low: float | None, high: float | None) -> Array:
    """`gy` where `clip` passes x on, as it does with NaN."""
    low, high = -np.inf if low is None else low, np.inf if high is None else high
    return np.where((x < low) | (x > high), 0, gy)


@fused_kernel
def sigmoid_backward(gy: Array, y: Array) -> Array:
    """The gradient of sigmoid's input, from its output `y`."""
    return gy * (y * (1 - y))


@fused_kernel
def tanh_backward(gy: Array, y: Array) -> Array:
    """The gradient of tanh's input, from its output `y`."""
    return gy * (1 - y * y)


@fused_kernel
def tanh_double_backward(gz: Array, g: Array, y: Array) -> Array:
    """The gradient of `y` in z = tanh_backward(g, y)."""
    return gz * g * y * -2
