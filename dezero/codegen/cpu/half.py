"""float16 and bfloat16 to float32 and back, in integer operations that every processor has.

A Vector of a half-precision dtype holds its bits. LLVM's own conversions would, on many
processors, call a library that is not loaded.
"""

from typing import Any

import numpy as np

from dezero.codegen.cpu.code import Vector

SINGLE, BITS = np.dtype(np.float32), np.dtype(np.int32)
MAGNITUDE = 0x7FFFFFFF  # all bits but the sign
EXTRA_DIGITS = 13  # of float32's fraction over float16's
REBIAS = (127 - 15) << 23  # from float16's exponent to float32's
SMALLEST_NORMAL = 2.0**-14  # of float16
TOO_LARGE = 2.0**16


def widen(x: Vector) -> Vector:
    """The same values as float32."""
    bits = x.convert("sext", BITS)
    if x.dtype != np.float16:  # bfloat16 is the upper half of float32
        return (bits << 16).convert("bitcast", SINGLE)
    shifted = (bits & 0x7FFF) << EXTRA_DIGITS
    moved = shifted + REBIAS
    moved = moved.where(shifted.compare(">", (0x7C00 << EXTRA_DIGITS) - 1), moved + REBIAS)
    # A subnormal number gets a leading 1 like the others, which is then subtracted.
    subnormal = (moved + (1 << 23)).convert("bitcast", SINGLE) - SMALLEST_NORMAL
    size = moved.convert("bitcast", SINGLE).where(shifted.compare("<", 1 << 23), subnormal)
    return size.intrinsic("copysign", bits.convert("bitcast", SINGLE))


def narrow(x: Vector, dtype: np.dtype[Any]) -> Vector:
    """float32 values rounded to the nearest of `dtype`, with ties to even."""
    bits, nan = x.convert("bitcast", BITS), x.compare("!=", x)
    if dtype != np.float16:
        return _rounded(bits, 16).where(nan, 0x7FC0).convert("trunc", dtype)
    size = x.intrinsic("fabs")
    y = _rounded((bits & MAGNITUDE) - REBIAS, EXTRA_DIGITS)
    # Beside 0.5, a float32 has the spacing of the subnormal float16s, so the addition rounds.
    subnormal = (size + 0.5).convert("bitcast", BITS) - size.like(0.5).convert("bitcast", BITS)
    y = y.where(size.compare("<", SMALLEST_NORMAL), subnormal)
    y = y.where(size.compare(">=", TOO_LARGE), 0x7C00).where(nan, 0x7E00)
    return (y | (bits >> 16) & 0x8000).convert("trunc", dtype)


def _rounded(bits: Vector, digits: int) -> Vector:
    """`bits` without their last `digits`."""
    return (bits + ((1 << (digits - 1)) - 1) + ((bits >> digits) & 1)) >> digits
