"""Elementary functions of one argument."""

from typing import Any

import numpy as np

from dezero.core.dispatch import implements
from dezero.core.operation import Holomorphic
from dezero.core.variable import Variable
from dezero.cuda import Array
from dezero.kernels.activation import tanh_backward

__all__ = [
    "Cos", "Exp", "Log", "Sin", "Tanh", "cos", "exp", "log", "log1p", "sin", "sqrt", "tanh",
]  # fmt: skip


class Sin(Holomorphic):
    """sin(x)."""

    def forward(self, x: Array) -> Array:
        return np.sin(x)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return gy * np.cos(x)


@implements(np.sin)
def sin(x: Any) -> Variable:
    """sin(x), element by element."""
    return Sin()(x)


class Cos(Holomorphic):
    """cos(x)."""

    def forward(self, x: Array) -> Array:
        return np.cos(x)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return gy * -np.sin(x)


@implements(np.cos)
def cos(x: Any) -> Variable:
    """cos(x), element by element."""
    return Cos()(x)


class Tanh(Holomorphic):
    """tanh(x)."""

    def forward(self, x: Array) -> Array:
        return np.tanh(x)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return tanh_backward(gy, y)


@implements(np.tanh)
def tanh(x: Any) -> Variable:
    """tanh(x), element by element."""
    return Tanh()(x)


class Exp(Holomorphic):
    """exp(x)."""

    def forward(self, x: Array) -> Array:
        return np.exp(x)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return gy * y


@implements(np.exp)
def exp(x: Any) -> Variable:
    """exp(x), element by element."""
    return Exp()(x)


class Log(Holomorphic):
    """The natural logarithm."""

    def forward(self, x: Array) -> Array:
        return np.log(x)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return gy / x


@implements(np.log)
def log(x: Any) -> Variable:
    """The natural logarithm, element by element."""
    return Log()(x)


class Log1p(Holomorphic):
    """log(1 + x), accurate for small x."""

    def forward(self, x: Array) -> Array:
        return np.log1p(x)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return gy / (1 + x)


@implements(np.log1p)
def log1p(x: Any) -> Variable:
    """log(1 + x), accurate for small x, element by element."""
    return Log1p()(x)


class Sqrt(Holomorphic):
    """The square root."""

    def forward(self, x: Array) -> Array:
        return np.sqrt(x)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return gy / (2 * y)


@implements(np.sqrt)
def sqrt(x: Any) -> Variable:
    """The square root, element by element."""
    return Sqrt()(x)
