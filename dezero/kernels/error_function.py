"""The error function, which NumPy lacks, from polynomials that any array module can evaluate."""

import math
from collections.abc import Sequence

import numpy as np

from dezero.cuda import Array
from dezero.dtypes import narrowed, widened
from dezero.kernels.dispatch import fused_kernel

# For x >= 0, erfc(x) = exp(-x²) P(u) / (x + k) with u = (x - k) / (x + k). For each width: k, and
# P from its highest power down, a Chebyshev interpolant up to where erfc underflows.
TAIL = {
    "f": (2.0, (
        -0.000467033782, -0.000764925799, 0.00297903018, 0.00644522242, -0.0214815721,
        -0.0364369838, 0.279469184, -0.687160865, 1.02158275,
    )),
    "d": (4.0, (
        -3.2935294818640305e-09, -1.511416736792333e-08, 1.0239305427585203e-08,
        1.2783129390278686e-07, -8.629365949188262e-08, -8.525842337339482e-07,
        1.4309369258020254e-06, 4.699378095850966e-06, -1.8863385851451652e-05,
        -3.637365139750899e-06, 0.0001768133731608198, -0.0004550520984414161,
        -0.0002809589361614694, 0.006112055561520028, -0.026370053335792152,
        0.07638151491798655, -0.17401093724002412, 0.33085158787760494, -0.5408538313132373,
        0.7732087022652445, -0.976548729080882, 1.095995661000491,
    )),
}  # fmt: skip

FLAT = 28.0
"""From here on exp(-x²) is 0 in float64, so clipping changes no value and no derivative."""

SLOPE = 2 / math.sqrt(math.pi)
"""The derivative of erf at 0."""

# The Taylor series of erf(x) / x in x², which serves below 1, where 1 - erfc(x) would cancel.
_SERIES = [SLOPE * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(18, -1, -1)]


def _polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    y = coefficients[0]
    for c in coefficients[1:]:
        y = y * x + c
    return y


def bell(x: Array) -> Array:
    """exp(-x²), without overflow on the way."""
    x = np.clip(widened(x), -FLAT, FLAT)
    return np.exp(-(x * x))


def _tail(x: Array) -> Array:
    """erfc(|x|)."""
    k, coefficients = TAIL["d" if x.dtype == np.float64 else "f"]
    x = np.minimum(abs(x), FLAT)
    t = 1 / (x + k)
    return np.exp(-(x * x)) * t * _polynomial((x - k) * t, coefficients)


@fused_kernel
def erfc(x: Array) -> Array:
    """1 - erf(x), which keeps its relative accuracy in the upper tail."""
    tail = _tail(widened(x))
    return narrowed(np.where(x < 0, 2 - tail, tail), x)


@fused_kernel
def erf(x: Array) -> Array:
    """The integral of 2 exp(-t²) / sqrt(pi) from 0 to x."""
    wide = widened(x)
    near = np.clip(wide, -1.0, 1.0)
    series = near * _polynomial(near * near, _SERIES if wide.dtype == np.float64 else _SERIES[-11:])
    return narrowed(np.where(abs(wide) < 1, series, near * (1 - _tail(wide))), x)
