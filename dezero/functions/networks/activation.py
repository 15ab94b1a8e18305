"""Activation functions."""

from typing import Any

import numpy as np

from dezero.core.dispatch import implements
from dezero.core.operation import Elementwise, Holomorphic, Operation
from dezero.core.variable import Variable, as_input
from dezero.cuda import Array
from dezero.dtypes import as_float, is_half, narrowed, widened
from dezero.functions.arguments import reduced_axes
from dezero.kernels import activation
from dezero.kernels import softmax as normalizers

__all__ = [
    "LeakyReLU", "LogSoftmax", "ReLU", "Sigmoid", "Softmax", "leaky_relu", "log_softmax",
    "relu", "sigmoid", "sigmoid_simple", "softmax", "softmax_simple", "softplus",
]  # fmt: skip


class Sigmoid(Holomorphic):
    """1 / (1 + exp(-x))."""

    def forward(self, x: Array) -> Array:
        return activation.sigmoid(x)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return activation.sigmoid_backward(gy, y)


@implements(activation.sigmoid)
def sigmoid(x: Any) -> Variable:
    """1 / (1 + exp(-x)), element by element."""
    return Sigmoid()(as_input(x))


def sigmoid_simple(x: Any) -> Variable:
    """`sigmoid`, composed from smaller operations."""
    x = as_float(as_input(x))
    x = np.maximum(x, -1000)  # the result is 0 there already, and -inf - -inf would be NaN
    shift = np.minimum(x.values(), 0)  # a constant that cancels, and keeps exp in range
    numerator = np.exp(as_input(shift))
    return numerator / (numerator + np.exp(shift - x))


class SigmoidBackward(Holomorphic):
    """g y (1 - y). As one operation it halves the graph of a network's derivatives."""

    def forward(self, g: Array, y: Array) -> Array:
        return activation.sigmoid_backward(g, y)

    def gx0(self, gz: Array, z: Array, g: Array, y: Array) -> Array:
        return activation.sigmoid_backward(gz, y)

    def gx1(self, gz: Array, z: Array, g: Array, y: Array) -> Array:
        return gz * g * (1 - 2 * y)


class TanhBackward(Holomorphic):
    """g (1 - y²), likewise."""

    def forward(self, g: Array, y: Array) -> Array:
        return activation.tanh_backward(g, y)

    def gx0(self, gz: Array, z: Array, g: Array, y: Array) -> Array:
        return activation.tanh_backward(gz, y)

    def gx1(self, gz: Array, z: Array, g: Array, y: Array) -> Array:
        return activation.tanh_double_backward(gz, g, y)


class TanhDoubleBackward(Holomorphic):
    """-2 a b c, likewise. It is a step of every equation that has a network's second derivative."""

    def forward(self, a: Array, b: Array, c: Array) -> Array:
        return activation.tanh_double_backward(a, b, c)

    def vjp(self, needs: Any, gz: Array, z: Array, a: Array, b: Array, c: Array) -> Any:
        scaled = gz * -2
        with_c = scaled * c
        return with_c * b, with_c * a, scaled * a * b


implements(activation.sigmoid_backward)(lambda g, y: SigmoidBackward()(g, y))
implements(activation.tanh_backward)(lambda g, y: TanhBackward()(g, y))
implements(activation.tanh_double_backward)(lambda a, b, c: TanhDoubleBackward()(a, b, c))


class Softplus(Elementwise):
    """log(1 + exp(x))."""

    def forward(self, x: Array) -> Array:
        return activation.softplus(x)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return gy * activation.sigmoid(x)


@implements(activation.softplus)
def softplus(x: Any) -> Variable:
    """log(1 + exp(x)), element by element, without overflow."""
    return Softplus()(as_input(x))


class ReLU(Elementwise):
    """max(x, 0), with gradient 0 at 0."""

    def forward(self, x: Array) -> Array:
        return activation.relu(x)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return activation.relu_backward(gy, y)


def relu(x: Any) -> Variable:
    """max(x, 0), element by element."""
    return ReLU()(x)


class LeakyReLU(Elementwise):
    """x where it is positive, otherwise slope * x."""

    def __init__(self, slope: float = 0.2) -> None:
        self.slope = float(slope)

    def forward(self, x: Array) -> Array:
        return activation.leaky_relu(x, self.slope)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return activation.leaky_relu_backward(gy, x, self.slope)


def leaky_relu(x: Any, slope: float = 0.2) -> Variable:
    """x where it is positive, otherwise slope * x."""
    return LeakyReLU(slope)(as_input(x))


class Softmax(Operation):
    """exp(x), scaled to sum to 1 along an axis."""

    def __init__(self, axis: Any = 1) -> None:
        self.axis = axis

    def forward(self, x: Array) -> Array:
        return normalizers.softmax(x, reduced_axes(self.axis, x.ndim))

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        axes = reduced_axes(self.axis, y.ndim)
        if is_half(y.dtype):
            return narrowed(normalizers.softmax_backward(widened(gy), widened(y), axes), y)
        return normalizers.softmax_backward(gy, y, axes)

    def jvp(self, tangents: Any, y: Array, x: Array) -> Array:
        return self.gx(tangents[0], y, x)  # the Jacobian is symmetric


@implements(normalizers.softmax)
def softmax(x: Any, axis: Any = 1) -> Variable:
    """Probabilities along `axis`, from logits."""
    return Softmax(axis)(x)


def softmax_simple(x: Any, axis: Any = 1) -> Variable:
    """`softmax`, composed from smaller operations."""
    x = as_float(as_input(x))
    e = np.exp(x - x.values().max(axis=axis, keepdims=True))
    return e / e.sum(axis=axis, keepdims=True)


class LogSoftmax(Operation):
    """The logarithm of softmax."""

    def __init__(self, axis: Any = 1) -> None:
        self.axis = axis

    def forward(self, x: Array) -> Array:
        return normalizers.log_softmax(x, reduced_axes(self.axis, x.ndim))

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        axes = reduced_axes(self.axis, y.ndim)
        if is_half(y.dtype):  # exp would magnify the rounding error of y
            wide = widened(x)
            return narrowed(self.gx(widened(gy), normalizers.log_softmax(wide, axes), wide), y)
        return normalizers.log_softmax_backward(gy, y, axes)


@implements(normalizers.log_softmax)
def log_softmax(x: Any, axis: Any = 1) -> Variable:
    """Log-probabilities along `axis`, from logits."""
    return LogSoftmax(axis)(x)
