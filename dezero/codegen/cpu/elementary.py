"""exp, log and their kin as polynomials on vectors, within 4 units in the last place.

The C library's take one number at a time, which is several times slower than NumPy.
"""

import math
from collections.abc import Sequence

import numpy as np

from dezero.codegen.cpu.code import Vector

# ln 2 in two parts. The first is short, so that its product with an exponent is exact.
_LN2 = {
    4: (0.693359375, -2.12194440e-4),
    8: (6.93147180369123816490e-1, 1.90821492927058770002e-10),
}
_EXP_DEGREE = {4: 7, 8: 13}
_LOG_DEGREE = {4: 9, 8: 21}


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    """The even and the odd terms are two chains of steps, which the processor takes at once."""
    square, halves = x * x, []
    for *others, last in (coefficients[0::2], coefficients[1::2]):
        total = x.like(last)
        for coefficient in reversed(others):
            total = total.multiply_add(square, coefficient)
        halves.append(total)
    return halves[1].multiply_add(x, halves[0])


def _bits(x: Vector) -> Vector:
    return x.convert("bitcast", f"i{x.dtype.itemsize}")


def _clamp(x: Vector, low: float, high: float) -> Vector:
    x = x.where(x.compare("<", low), low)
    return x.where(x.compare(">", high), high)


def _power_of_two(n: Vector, like: Vector) -> Vector:
    info = np.finfo(like.dtype)
    return ((n + (info.maxexp - 1)) << info.nmant).convert("bitcast", like.dtype)


def _split_exp(x: Vector) -> tuple[Vector, Vector]:
    """The integer n and the small q for which exp(x) = 2^n (1 + q)."""
    rounder = x.like(1.5 * 2.0 ** np.finfo(x.dtype).nmant)  # adding it leaves no fraction
    shifted = x.multiply_add(1 / math.log(2), rounder)
    n, (high, low) = shifted - rounder, _LN2[x.dtype.itemsize]
    r = n.multiply_add(-low, n.multiply_add(-high, x))
    series = [1 / math.factorial(k) for k in range(2, _EXP_DEGREE[x.dtype.itemsize] + 1)]
    return _bits(shifted) - _bits(rounder), (r * r).multiply_add(_polynomial(r, series), r)


def exp(x: Vector) -> Vector:
    info = np.finfo(x.dtype)
    n, q = _split_exp(_clamp(x, math.log(info.smallest_subnormal) - 2, math.log(info.max) + 1))
    half = n >> 1  # two factors reach the subnormal numbers and infinity
    return (q + 1) * _power_of_two(half, x) * _power_of_two(n - half, x)


def moderate_exp(x: Vector) -> Vector:
    """exp, for x whose result is neither subnormal nor infinite."""
    n, q = _split_exp(x)
    scale = _power_of_two(n, x)
    return scale.multiply_add(q, scale)


def tanh(x: Vector) -> Vector:
    """e / (e + 2) for e = exp(2|x|) - 1, which stays accurate near 0."""
    size = x.intrinsic("fabs")
    n, q = _split_exp(size.where(size.compare(">", 20), 20) * 2)
    scale = _power_of_two(n, x)
    e = scale.multiply_add(q, scale - 1)
    return (e / (e + 2)).intrinsic("copysign", x)


def log(x: Vector) -> Vector:
    """n ln 2 + 2 atanh((m - 1) / (m + 1)), for x = 2^n m with m between √½ and √2."""
    info, (high, low) = np.finfo(x.dtype), _LN2[x.dtype.itemsize]
    subnormal = x.compare("<", info.tiny)
    bits = _bits(x.where(subnormal, x * 2.0**info.nmant))
    exponent = (bits - _bits(x.like(math.sqrt(0.5)))) >> info.nmant
    m = (bits - (exponent << info.nmant)).convert("bitcast", x.dtype)
    n = exponent.convert("trunc", np.int32).convert("sitofp", x.dtype)
    n = n.where(subnormal, n - info.nmant)
    f = m - 1
    s = f / (m + 1)
    series = [2 / k for k in range(3, _LOG_DEGREE[x.dtype.itemsize] + 1, 2)]
    log_m = s.multiply_add(s * s * _polynomial(s * s, series) - f, f)  # since 2s = f - s f
    y = n.multiply_add(high, n.multiply_add(low, log_m))
    y = y.where(x.compare("==", 0), -math.inf).where(x.compare("<", 0), math.nan)
    return x.where(x.compare("<", math.inf), y)


def log1p(x: Vector) -> Vector:
    """log(u) for u = 1 + x, corrected by what the rounding of u lost."""
    u = x + 1
    lost = (x - (u - 1)) / u
    return log(u) + lost.where(lost.compare("!=", lost), 0)
