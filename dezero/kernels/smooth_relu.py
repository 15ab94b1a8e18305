"""GELU and SiLU: x times a gate that rises smoothly from 0 to 1."""

import math

import numpy as np

from dezero.cuda import Array
from dezero.dtypes import narrowed, widened
from dezero.kernels.activation import sigmoid
from dezero.kernels.dispatch import fused_kernel
from dezero.kernels.error_function import SLOPE, bell, erfc

ROOT_HALF = math.sqrt(0.5)

# GELU's tanh form is x sigmoid(a x + b x³), since (1 + tanh(u)) / 2 = sigmoid(2u).
TANH_LINEAR = math.sqrt(8 / math.pi)
TANH_CUBIC = 0.044715 * TANH_LINEAR

SATURATED = 800.0
"""Beyond this every gate is exactly 0 or 1. Clipping there avoids overflow and 0 * inf."""


def _clipped(x: Array) -> Array:
    return np.clip(widened(x), -SATURATED, SATURATED)


def _gated(x: Array, gate: Array) -> Array:
    return narrowed(np.maximum(widened(x), -SATURATED) * gate, x)


@fused_kernel
def gelu(x: Array) -> Array:
    """x times the standard normal distribution function at x."""
    return _gated(x, 0.5 * erfc(widened(x) * -ROOT_HALF))


@fused_kernel
def gelu_backward(gy: Array, x: Array) -> Array:
    """The gradient of the input of `gelu`."""
    z = _clipped(x) * -ROOT_HALF
    return gy * (0.5 * (erfc(z) - SLOPE * z * bell(z)))


@fused_kernel
def swish(x: Array, a: float, b: float) -> Array:
    """x sigmoid(a x + b x³), for a >= 1 and b >= 0."""
    z = _clipped(x)
    return _gated(x, sigmoid(z * (a + b * z * z) if b else a * z))


@fused_kernel
def swish_backward(gy: Array, x: Array, a: float, b: float) -> Array:
    """The gradient of the input of `swish`."""
    z = _clipped(x)
    cubic = b * z * z if b else 0.0
    u = z * (a + cubic)
    return gy * sigmoid(u) * (1 + sigmoid(-u) * z * (a + 3 * cubic))
