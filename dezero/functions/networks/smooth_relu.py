"""GELU and SiLU, the smooth relatives of ReLU."""

from typing import Any

from dezero.core.operation import Elementwise
from dezero.core.variable import Variable, as_input
from dezero.cuda import Array
from dezero.kernels import smooth_relu as kernels

__all__ = ["gelu", "silu"]


class GELU(Elementwise):
    """x (1 + erf(x / sqrt(2))) / 2."""

    def forward(self, x: Array) -> Array:
        return kernels.gelu(x)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return kernels.gelu_backward(gy, x)


class SiLU(Elementwise):
    """x sigmoid(x)."""

    coefficients = 1.0, 0.0  # of x and x³ inside the sigmoid

    def forward(self, x: Array) -> Array:
        return kernels.swish(x, *self.coefficients)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return kernels.swish_backward(gy, x, *self.coefficients)


class TanhGELU(SiLU):
    """x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x³))) / 2."""

    coefficients = kernels.TANH_LINEAR, kernels.TANH_CUBIC


def gelu(x: Any, approximate: str | bool = "none") -> Variable:
    """x times the standard normal distribution function at x, element by element.

    With `approximate="tanh"` (or True) it is the form that GPT-2 uses, which differs by under 5e-4.

    >>> gelu([0.0, 1.0])
    variable([0.         0.84134475])
    """
    if approximate not in ("none", "tanh", False, True):
        raise ValueError(f"gelu: approximate must be 'none' or 'tanh', not {approximate!r}")
    return (GELU() if approximate in ("none", False) else TanhGELU())(as_input(x))


def silu(x: Any) -> Variable:
    """x * sigmoid(x), element by element. It is also known as swish."""
    return SiLU()(as_input(x))
