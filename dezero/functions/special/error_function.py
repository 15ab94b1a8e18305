"""The error function and its complement."""

from typing import Any

from dezero.core.dispatch import implements
from dezero.core.operation import Elementwise
from dezero.core.variable import Variable, as_input
from dezero.cuda import Array
from dezero.kernels import error_function as kernels

__all__ = ["erf", "erfc"]


class Erf(Elementwise):
    """The error function."""

    def forward(self, x: Array) -> Array:
        return kernels.erf(x)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return gy * (kernels.SLOPE * kernels.bell(x))


@implements(kernels.erf)
def erf(x: Any) -> Variable:
    """The integral of 2 exp(-t²) / sqrt(pi) from 0 to x, element by element.

    >>> erf([0.0, 1.0])
    variable([0.         0.84270079])
    """
    return Erf()(as_input(x))


class Erfc(Elementwise):
    """1 - erf(x)."""

    def forward(self, x: Array) -> Array:
        return kernels.erfc(x)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return gy * (-kernels.SLOPE * kernels.bell(x))


@implements(kernels.erfc)
def erfc(x: Any) -> Variable:
    """1 - erf(x), element by element, accurate also where it is tiny."""
    return Erfc()(as_input(x))
