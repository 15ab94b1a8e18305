"""exp, sigmoid, tanh and erfc of one float32 or float64, for use inside compiled loops.

A call into the C library stops a loop from vectorising; these are straight-line arithmetic. Their
relative error is under 4 eps, and for erfc under (6 + x²) eps. NaN and infinity behave as in NumPy,
but a result below twice the least normal number is 0, since subnormal arithmetic is very slow.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, overload

from dezero.kernels.error_function import FLAT, TAIL

# No reassociation here: the argument reduction depends on the order of its sums.
_OPTIONS = {
    "error_model": "numpy",
    "fastmath": {"contract"},
    "forceinline": True,
    "no_cfunc_wrapper": True,
}


def _per_width(make: Callable[[Any], Callable[..., Any]]) -> Any:
    """Make a function for compiled code from `make(real)`, given its argument's type."""

    def function(x: Any) -> Any:
        raise TypeError(f"{make.__name__} can only be called from compiled code")

    overload(function, _OPTIONS, strict=False)(lambda x: make(np.dtype(str(x)).type))
    return function


@intrinsic
def _polynomial(typing: Any, x: Any, coefficients: Any) -> Any:
    """Horner's rule, unrolled over a tuple that starts with the highest power."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        y, *rest = (builder.extract_value(args[1], i) for i in range(len(coefficients)))
        for c in rest:
            y = builder.fadd(builder.fmul(y, args[0]), c)
        return y

    return x(x, coefficients), generate


def _series(real: Any, first: int, factor: float) -> tuple[Any, ...]:
    """factor / n! for n >= first, to as high an n as exp needs within ±log(2) / 2."""
    degree = 7 if real is np.float32 else 13
    return tuple(real(factor / math.factorial(n)) for n in range(degree, first - 1, -1))


@_per_width
def exp(real: Any) -> Any:
    """exp(x) = 2 exp(r) 2ⁿ⁻¹, where x = n log 2 + r. The power is built from its bits."""
    info, integer = np.finfo(real), np.int32 if real is np.float32 else np.int64
    low, high = real((info.minexp + 1) * math.log(2)), real((info.maxexp + 0.25) * math.log(2))
    shift, series, zero = info.nmant, _series(real, 0, 2), real(0)
    # Adding this rounds to an integer, and leaves n - 1 plus the exponent's bias in the low bits.
    rounder, log2_e = real(1.5 * 2**shift + info.maxexp - 2), real(1 / math.log(2))
    log2_head, log2_rest = real(355 / 512), real(-2.1219444005469058e-4)  # n * head is exact

    def compute(x: Any) -> Any:
        z = high if x > high else x
        z = low if z < low else z
        rounded = z * log2_e + rounder
        n = rounded - rounder
        power = integer(real(rounded).view(integer) << shift).view(real)
        y = _polynomial(z - n * log2_head - n * log2_rest, series) * power
        return zero if x < low else y

    return compute


@_per_width
def sigmoid(real: Any) -> Any:
    """1 / (1 + exp(-x))."""
    one = real(1)

    def compute(x: Any) -> Any:
        e = exp(-abs(x))
        return (e if x < 0 else one) / (one + e)

    return compute


@_per_width
def tanh(real: Any) -> Any:
    """tanh |x| = -m / (2 + m), where m = exp(-2|x|) - 1 comes from its series near 0."""
    one, two, near, series = real(1), real(2), real(-math.log(2) / 2), _series(real, 1, 1)

    def compute(x: Any) -> Any:
        z = -two * abs(x)
        small, large = z * _polynomial(z, series), exp(z) - one
        m = small if z > near else large
        return np.copysign(m / (two + m), x)

    return compute


@_per_width
def erfc_and_bell(real: Any) -> Any:
    """erfc(x) and exp(-x²), by the polynomial of the reference kernel."""
    center, coefficients = TAIL[np.dtype(real).char]
    k, series, one, two = real(center), tuple(map(real, coefficients)), real(1), real(2)
    flat, least, zero = real(FLAT), np.finfo(real).tiny * real(256), real(0)

    def compute(x: Any) -> Any:
        z = flat if abs(x) > flat else abs(x)
        t, bell = one / (z + k), exp(-z * z)
        bell = zero if bell < least else bell  # or the products below would be subnormal
        tail = t * _polynomial((z - k) * t, series) * bell
        return two - tail if x < 0 else tail, bell

    return compute


@intrinsic
def greatest(typing: Any, x: Any, count: Any) -> Any:
    """The maximum of `count` floats at a pointer. NaN may or may not be picked.

    It compares their bits as integers, because a maximum of floats does not vectorise.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        real, integer = args[0].type.pointee, ir.IntType(x.dtype.bitwidth)

        def ordered(bits: Any) -> Any:  # its own inverse: it reverses the negative numbers
            sign = builder.ashr(bits, integer(integer.width - 1))
            return builder.xor(bits, builder.lshr(sign, integer(1)))

        top = cgutils.alloca_once_value(builder, ordered(builder.bitcast(real(-math.inf), integer)))
        with cgutils.for_range(builder, args[1]) as loop:
            value = builder.load(builder.gep(args[0], [loop.index]))
            new, old = ordered(builder.bitcast(value, integer)), builder.load(top)
            builder.store(builder.select(builder.icmp_signed(">", new, old), new, old), top)
        return builder.bitcast(ordered(builder.load(top)), real)

    return x.dtype(x, count), generate
