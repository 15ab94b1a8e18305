"""The parts of a complex number. None of these functions is holomorphic.

Each rule gives the gx for which Re(gx dx) = Re(gy dy). The same rules carry tangents forward,
because the engine keeps only the real part of the derivative of a real value.
"""

import math
from typing import Any

import numpy as np

from dezero.core.dispatch import implements, table
from dezero.core.operation import Elementwise
from dezero.core.variable import raw
from dezero.cuda import Array
from dezero.dtypes import finfo, is_complex
from dezero.functions.elementwise.ufuncs import divide_or_zero


class Real(Elementwise):
    """The real part."""

    takes_complex = True

    def forward(self, z: Array) -> Array:
        return z.real

    def gx(self, gy: Array, y: Array, z: Array) -> Array:
        return gy


class Imag(Real):
    """The imaginary part, which is Re(-i z)."""

    def forward(self, z: Array) -> Array:
        return z.imag

    def gx(self, gy: Array, y: Array, z: Array) -> Array:
        return gy * -1j


class Conjugate(Real):
    """z with the opposite imaginary part."""

    def forward(self, z: Array) -> Array:
        return z.conj()

    def gx(self, gy: Array, y: Array, z: Array) -> Array:
        return gy.conj()


class Angle(Real):
    """The phase, which is Re(-i log z). At 0 its derivatives are 0, like those of `abs`."""

    def forward(self, z: Array) -> Array:
        return np.angle(z)

    def gx(self, gy: Array, y: Array, z: Array) -> Array:
        return divide_or_zero(gy * -1j, z)


implements(np.conjugate)(lambda x: Conjugate()(x) if is_complex(x.dtype) else x.copy("K"))
_sign_of_values = table[np.sign]


@implements(np.sign)
def _sign(x: Any, **options: Any) -> Any:
    if not is_complex(x.dtype):
        return _sign_of_values(x, **options)
    if options:
        raise TypeError(f"sign: takes no {next(iter(options))}= for a complex Variable")
    return divide_or_zero(x, abs(x))


@implements(np.angle)
def _angle(z: Any, deg: bool = False) -> Any:
    y = Angle()(z) if is_complex(z.dtype) else np.angle(raw(z))
    return y * (180 / math.pi) if deg else y


@implements(np.real_if_close)
def _real_if_close(a: Any, tol: float = 100) -> Any:
    if not is_complex(a.dtype):
        return a
    limit = tol * float(finfo(a.dtype).eps) if tol > 1 else tol
    return a.real if (abs(raw(a).imag) < limit).all() else a


def squared_magnitude(x: Array) -> Array:
    """|x|², which unlike `abs(x) ** 2` has the right second derivative at 0."""
    return np.square(x.real) + np.square(x.imag) if is_complex(x.dtype) else np.square(x)
