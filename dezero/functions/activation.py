"""Activation functions."""

from typing import Any

import numpy as np

from dezero.core.dispatch import implements
from dezero.core.operation import Elementwise, Operation
from dezero.core.variable import Variable, as_input
from dezero.cuda import Array
from dezero.functions.arguments import reduced_axes
from dezero.functions.reduction import Reduction
from dezero.kernels import activation
from dezero.kernels import softmax as normalizers
from dezero.kernels.dtypes import as_float

__all__ = [
    "LeakyReLU", "LogSoftmax", "ReLU", "Sigmoid", "Softmax", "leaky_relu", "log_softmax",
    "logsumexp", "relu", "sigmoid", "sigmoid_simple", "softmax", "softmax_simple", "softplus",
]  # fmt: skip


class Sigmoid(Elementwise):
    """1 / (1 + exp(-x))."""

    def forward(self, x: Array) -> Array:
        return activation.sigmoid(x)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return activation.times_quadratic(gy, y, 0, 1, -1)  # gy y (1 - y)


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


class TimesQuadratic(Elementwise):
    """g (a + b y + c y²). As one operation it halves the graph of a network's derivatives."""

    def __init__(self, a: float, b: float, c: float) -> None:
        self.a, self.b, self.c = a, b, c

    def forward(self, g: Array, y: Array) -> Array:
        return activation.times_quadratic(g, y, self.a, self.b, self.c)

    def gx0(self, gz: Array, z: Array, g: Array, y: Array) -> Array:
        return activation.times_quadratic(gz, y, self.a, self.b, self.c)

    def gx1(self, gz: Array, z: Array, g: Array, y: Array) -> Array:
        return activation.times_quadratic(gz * g, y, self.b, 2 * self.c, 0)


implements(activation.times_quadratic)(lambda g, y, a, b, c: TimesQuadratic(a, b, c)(g, y))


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
        return np.where(x > 0, x, x * self.slope)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return np.where(x > 0, gy, gy * self.slope)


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
        return normalizers.softmax_backward(gy, y, reduced_axes(self.axis, y.ndim))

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
        return gy - np.exp(y) * gy.sum(axis=reduced_axes(self.axis, y.ndim), keepdims=True)


@implements(normalizers.log_softmax)
def log_softmax(x: Any, axis: Any = 1) -> Variable:
    """Log-probabilities along `axis`, from logits."""
    return LogSoftmax(axis)(x)


class LogSumExp(Reduction):
    """log(sum(exp(x))) along axes."""

    def forward(self, x: Array) -> Array:
        y = normalizers.logsumexp(x, self.axes(x))
        return y if self.keepdims else y.squeeze(self.axes(x))

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return self.unreduce(gy, x) * normalizers.softmax(x, self.axes(x))


def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    """log(sum(exp(x))) over `axis`, without overflow; by default, over all elements."""
    return LogSumExp(axis, keepdims)(x)


implements(normalizers.logsumexp)(lambda x, axis: logsumexp(x, axis, keepdims=True))
