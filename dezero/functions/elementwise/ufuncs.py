"""NumPy's other elementwise functions, each with its derivative in a line."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dezero.core.dispatch import implements
from dezero.core.operation import Elementwise, Holomorphic
from dezero.core.variable import Variable, as_input, raw
from dezero.cuda import Array
from dezero.dtypes import is_complex
from dezero.functions.arguments import as_float_input, as_indices

__all__ = [
    "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "cbrt", "cosh",
    "exp2", "expm1", "hypot", "log2", "log10", "logaddexp", "sinh", "square", "tan",
]  # fmt: skip

LN2, LN10 = math.log(2), math.log(10)


def define_ufunc(
    ufunc: Any, *slopes: Callable[..., Array], family: type[Elementwise] = Elementwise
) -> Callable[..., Variable]:
    """Make a ufunc differentiable, given `slope(y, *xs)` = dy/dx for each of its inputs."""

    def rule(slope: Callable[..., Array]) -> Callable[..., Array]:
        return lambda self, gy, y, *xs: gy * slope(y, *xs)

    doc = f"`np.{ufunc.__name__}`, element by element."
    members = {f"gx{i}": rule(slope) for i, slope in enumerate(slopes)}
    operation = type(
        ufunc.__name__.capitalize(),
        (family,),
        {"forward": staticmethod(ufunc), "__doc__": doc, "__module__": __name__, **members},
    )

    @implements(ufunc)
    def function(*xs: Any) -> Variable:
        if len(xs) != ufunc.nin:  # the ufunc would write into the one too many
            raise TypeError(f"{ufunc.__name__}: takes {ufunc.nin} argument(s), not {len(xs)}")
        return operation()(*xs)

    function.__name__ = function.__qualname__ = ufunc.__name__
    function.__doc__ = doc
    return function


def divide_or_zero(x: Array, length: Array) -> Array:
    """x / length, and 0 where the length is 0: a norm has no direction there."""
    zero = length == 0
    return np.where(zero, 0, x / np.where(zero, 1, length))


def _softmax_weight(ufunc: Any, exp: Any, x: Array, other: Array) -> Array:
    """The weight of `x` in logaddexp. Two equal infinities, such as log(0), weigh the same."""
    tie = np.isinf(x) & (x == other)
    return exp(-ufunc(0, np.where(tie, 0, other - np.where(tie, 0, x))))


def _symmetric(ufunc: Any, slope: Callable[..., Array]) -> Callable[..., Variable]:
    return define_ufunc(ufunc, slope, lambda y, a, b: slope(y, b, a))


_holomorphic = partial(define_ufunc, family=Holomorphic)


def _inverse(ufunc: Any, real_slope: Any, original_slope: Any) -> Callable[..., Variable]:
    """On a branch cut only y tells which side NumPy took, so a complex slope is 1 / (dx/dy)."""
    return _holomorphic(
        ufunc, lambda y, x: 1 / original_slope(y) if is_complex(y.dtype) else real_slope(x)
    )


arcsin = _inverse(np.arcsin, lambda x: 1 / np.sqrt((1 - x) * (1 + x)), np.cos)
arccos = _inverse(np.arccos, lambda x: -1 / np.sqrt((1 - x) * (1 + x)), lambda y: -np.sin(y))
arcsinh = _inverse(np.arcsinh, lambda x: 1 / np.hypot(x, 1), np.cosh)
arccosh = _inverse(np.arccosh, lambda x: 1 / (np.sqrt(x - 1) * np.sqrt(x + 1)), np.sinh)
tan = _holomorphic(np.tan, lambda y, x: 1 + y * y)
sinh = _holomorphic(np.sinh, lambda y, x: np.cosh(x))
cosh = _holomorphic(np.cosh, lambda y, x: np.sinh(x))
arctan = _holomorphic(np.arctan, lambda y, x: 1 / (1 + x * x))
arctanh = _holomorphic(np.arctanh, lambda y, x: 1 / ((1 - x) * (1 + x)))
exp2 = _holomorphic(np.exp2, lambda y, x: y * LN2)
expm1 = _holomorphic(np.expm1, lambda y, x: np.exp(x))  # y + 1 would cancel for x far below 0
log2 = _holomorphic(np.log2, lambda y, x: 1 / (x * LN2))
log10 = _holomorphic(np.log10, lambda y, x: 1 / (x * LN10))
square = _holomorphic(np.square, lambda y, x: 2 * x)
cbrt = define_ufunc(np.cbrt, lambda y, x: 1 / (3 * y * y))
_holomorphic(np.reciprocal, lambda y, x: -1 / x / x)
define_ufunc(np.fabs, lambda y, x: np.sign(x))

hypot = _symmetric(np.hypot, lambda y, a, b: divide_or_zero(a, y))
logaddexp = _symmetric(np.logaddexp, lambda y, a, b: _softmax_weight(np.logaddexp, np.exp, a, b))
_symmetric(np.logaddexp2, lambda y, a, b: _softmax_weight(np.logaddexp2, np.exp2, a, b))
arctan2 = define_ufunc(
    np.arctan2,
    lambda y, a, b: b / np.hypot(a, b) / np.hypot(a, b),  # a² + b² would overflow sooner
    lambda y, a, b: -a / np.hypot(a, b) / np.hypot(a, b),
)
define_ufunc(np.fmod, lambda y, a, b: 1, lambda y, a, b: np.rint((y - a) / b))
define_ufunc(np.copysign, lambda y, a, b: np.sign(a) * np.sign(y), lambda y, a, b: np.zeros_like(y))

implements(np.positive)(lambda x: x.copy("K"))
implements(np.deg2rad, np.radians)(lambda x: x * (math.pi / 180))
implements(np.rad2deg, np.degrees)(lambda x: x * (180 / math.pi))
implements(np.divmod)(lambda a, b: (np.floor_divide(a, b), np.remainder(a, b)))
implements(np.modf)(lambda x: (x - np.trunc(x), np.trunc(x)))


@implements(np.float_power)
def _float_power(x1: Any, x2: Any) -> Variable:
    x = as_input(x1)
    return x.astype(np.complex128 if is_complex(x.dtype) else np.float64, copy=False) ** x2


@implements(np.ldexp)
def _ldexp(x1: Any, x2: Any) -> Variable:
    x = as_float_input(x1)
    exponent = as_indices("ldexp", x, x2)
    one, half = np.ones_like(x), exponent // 2  # in two steps: 2**exponent alone may overflow
    return x * np.ldexp(one, half) * np.ldexp(one, exponent - half)


@implements(np.frexp)
def _frexp(x: Any) -> tuple[Variable, Array]:
    exponent = np.frexp(raw(x))[1]
    return _ldexp(x, -exponent), exponent


@implements(np.heaviside)
def _heaviside(x1: Any, x2: Any) -> Any:
    x1 = raw(as_input(x1))
    return np.where(x1 == 0, x2, np.heaviside(x1, 0))


_SINC_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in range(7, -1, -1)]


@implements(np.sinc)
def _sinc(x: Any) -> Any:
    # Near 0 the derivatives of sin(t) / t cancel badly, and those of its series do not.
    t = x * math.pi
    near = abs(raw(t)) < 0.5
    small, large = np.where(near, t, 0), np.where(near, 1, t)
    return np.where(near, np.polyval(_SINC_SERIES, small * small), np.sin(large) / large)
