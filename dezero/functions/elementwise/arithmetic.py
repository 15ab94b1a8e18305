"""The arithmetic operators."""

from typing import Any

import numpy as np

from dezero.core.dispatch import implements
from dezero.core.operation import Elementwise, Holomorphic
from dezero.core.variable import Variable
from dezero.cuda import Array
from dezero.dtypes import conjugated, is_complex, unpacked
from dezero.kernels import arithmetic as kernels

__all__ = [
    "Abs", "Add", "Div", "Mul", "Neg", "Pow", "Sub", "absolute", "add", "div", "mul", "neg", "pow",
    "rdiv", "rsub", "sub",
]  # fmt: skip


_NUMBERS = (int, float)


class Add(Holomorphic):
    """x0 + x1."""

    def forward(self, x0: Array, x1: Array) -> Array:
        return kernels.add(x0, x1)

    def vjp(self, needs: Any, gy: Array, y: Array, x0: Array, x1: Array) -> tuple[Array, Array]:
        return gy, gy


@implements(np.add)
def add(x0: Any, x1: Any) -> Variable:
    """x0 + x1, broadcast."""
    return Add()(x0, x1)


class Sub(Holomorphic):
    """x0 - x1."""

    def forward(self, x0: Array, x1: Array) -> Array:
        return kernels.subtract(x0, x1)

    def vjp(self, needs: Any, gy: Array, y: Array, x0: Array, x1: Array) -> tuple[Array, Array]:
        return gy, -gy if needs[1] else None


@implements(np.subtract)
def sub(x0: Any, x1: Any) -> Variable:
    """x0 - x1, broadcast."""
    return Sub()(x0, x1)


def rsub(x0: Any, x1: Any) -> Variable:
    """x1 - x0, broadcast."""
    return Sub()(x1, x0)


class Mul(Holomorphic):
    """x0 * x1."""

    def forward(self, x0: Array, x1: Array) -> Array:
        return kernels.multiply(x0, x1)

    def gx0(self, gy: Array, y: Array, x0: Array, x1: Array) -> Array:
        return kernels.multiply(gy, x1)

    def gx1(self, gy: Array, y: Array, x0: Array, x1: Array) -> Array:
        return kernels.multiply(gy, x0)


@implements(np.multiply)
def mul(x0: Any, x1: Any) -> Variable:
    """x0 * x1, broadcast."""
    return Mul()(x0, x1)


class Div(Holomorphic):
    """x0 / x1."""

    def forward(self, x0: Array, x1: Array) -> Array:
        return np.divide(x0, x1)

    def gx0(self, gy: Array, y: Array, x0: Array, x1: Array) -> Array:
        return gy / x1

    def gx1(self, gy: Array, y: Array, x0: Array, x1: Array) -> Array:
        return -gy * (y / x1)  # x0 / x1**2 would overflow or underflow sooner


@implements(np.divide)
def div(x0: Any, x1: Any) -> Variable:
    """x0 / x1, broadcast."""
    return Div()(x0, x1)


def rdiv(x0: Any, x1: Any) -> Variable:
    """x1 / x0, broadcast."""
    return Div()(x1, x0)


class Neg(Holomorphic):
    """-x."""

    def forward(self, x: Array) -> Array:
        return -x

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return -gy


@implements(np.negative)
def neg(x: Any) -> Variable:
    """-x."""
    return Neg()(x)


class Pow(Holomorphic):
    """x ** c for a constant c."""

    def __init__(self, c: Any) -> None:
        self.c = c

    def forward(self, x: Array) -> Array:
        if type(self.c) is int and self.c < 0:  # which NumPy refuses for integers
            return x ** float(self.c)
        return unpacked(x) ** self.c

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        if not isinstance(self.c, _NUMBERS):
            return _base_gradient(gy, x, self.c)
        # In a graph, x**1 and x**0 stay powers, so that every higher derivative is 0, not None.
        if self.c == 0:  # 0 * x**-1 would be NaN at 0
            return gy * (0 * y)
        if self.c == 2 and not isinstance(x, Variable):
            return gy * (self.c * unpacked(x))
        return gy * (self.c * unpacked(x) ** (self.c - 1))


class Power(Holomorphic):
    """x0 ** x1 where the exponent is an array or a Variable."""

    def forward(self, x0: Array, x1: Array) -> Array:
        return x0**x1

    def gx0(self, gy: Array, y: Array, x0: Array, x1: Array) -> Array:
        return _base_gradient(gy, x0, x1)

    def gx1(self, gy: Array, y: Array, x0: Array, x1: Array) -> Array:
        base = x0 + (x0 == 0)  # 0**x1 is flat, and log(0) would make it NaN
        if is_complex(getattr(x0, "dtype", bool)):  # adding would turn -0j into 0j, across the cut
            base = np.where(x0 == 0, 1, x0)
        elif is_complex(y.dtype):  # a real base may then be negative
            base = base + 0j
        return gy * y * np.log(base)


def _base_gradient(gy: Array, x: Array, c: Array) -> Array:
    flat = (x == 0) & (c == 0)  # subtracted, because that keeps -0j on its side of the cut
    return gy * c * (x - flat) ** (c - 1.0)  # 1.0: an unsigned exponent must not wrap around


@implements(np.power)
def pow(x: Any, c: Any) -> Variable:
    """x ** c, broadcast. Either may be a Variable."""
    constant = isinstance(c, _NUMBERS) and not isinstance(x, _NUMBERS)
    return Pow(c)(x) if constant else Power()(x, c)


class Abs(Elementwise):
    """|x|, with gradient 0 at 0."""

    takes_complex = True

    def forward(self, x: Array) -> Array:
        return abs(x)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return gy * conjugated(np.sign(x))


@implements(np.absolute)
def absolute(x: Any) -> Variable:
    """|x|, with gradient 0 at 0."""
    return Abs()(x)


class Remainder(Elementwise):
    """x0 % x1."""

    def forward(self, x0: Array, x1: Array) -> Array:
        return np.remainder(x0, x1)

    def gx0(self, gy: Array, y: Array, x0: Array, x1: Array) -> Array:
        return gy

    def gx1(self, gy: Array, y: Array, x0: Array, x1: Array) -> Array:
        return -gy * np.floor_divide(x0, x1)


implements(np.remainder)(lambda x0, x1: Remainder()(x0, x1))
