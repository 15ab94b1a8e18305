"""Activations and their derivatives, element by element."""

import numpy as np

from dezero.cuda import Array
from dezero.kernels.dispatch import kernel, tuned_kernel
from dezero.kernels.dtypes import as_float


@kernel
@np.errstate(over="ignore")  # 1 / inf is the right answer
def sigmoid(x: Array) -> Array:
    """1 / (1 + exp(-x)), which keeps its relative accuracy in the lower tail."""
    return 1 / (1 + np.exp(-as_float(x)))


@kernel
def softplus(x: Array) -> Array:
    """log(1 + exp(x)) without overflow."""
    x = as_float(x)
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))


@tuned_kernel
def relu(x: Array) -> Array:
    """max(x, 0), in floating point."""
    return np.maximum(x, 0.0)


@tuned_kernel
def relu_backward(gy: Array, y: Array) -> Array:
    """`gy` where the unit is active. Selecting, unlike multiplying, also blocks infinities."""
    return np.where(y <= 0, 0, gy)


@kernel
def times_quadratic(g: Array, y: Array, a: float, b: float, c: float) -> Array:
    """g (a + b y + c y²), the form of tanh's and sigmoid's derivatives in terms of the output."""
    factor = y * (c * y + b if b else c * y) if c else b * y
    return g * (factor + a if a else factor)
