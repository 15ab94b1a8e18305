"""The elementwise operations that have native code, with NumPy's results for NaN and infinity."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dezero.codegen.cpu import elementary, half
from dezero.codegen.cpu.code import INT32, Vector
from dezero.dtypes import (
    accumulator,
    is_float,
    is_half,
    is_integer,
    is_integer_or_bool,
    is_single_or_double,
)

Emitter = Callable[..., Vector]

_LIBRARY_LIMIT = 512  # elements, beyond which a call to NumPy beats calls to the C library


def astype(x: Vector, dtype: np.dtype[Any]) -> Vector:
    if dtype == x.dtype:
        return x
    if is_half(x.dtype):
        return astype(half.widen(x), dtype)
    if is_half(dtype):
        return half.narrow(astype(x, half.SINGLE), dtype)
    if dtype.kind == "b":
        return x.compare("!=", 0)
    widens = dtype.itemsize > x.dtype.itemsize or x.dtype.kind == "b"
    if x.dtype.kind == "f":
        return x.convert("fpext" if widens else "fptrunc", dtype)
    signed = x.dtype.kind == "i"
    if dtype.kind == "f":
        return x.convert("sitofp" if signed else "uitofp", dtype)
    return x.convert(("sext" if signed else "zext") if widens else "trunc", dtype)


def _truth(x: Vector) -> Vector:
    return astype(x, np.dtype(bool))


def _isnan(x: Vector) -> Vector:
    return x.compare("!=", x)


def _negative(x: Vector) -> Vector:
    if x.dtype.kind == "f":
        return Vector(x.code, x.code.fneg(x.value), x.dtype)
    return x.like(0) - x


def _absolute(x: Vector) -> Vector:
    return x.intrinsic("fabs") if x.dtype.kind == "f" else x.where(x.compare("<", 0), _negative(x))


def _sign(x: Vector) -> Vector:
    return (x + 0).where(x.compare(">", 0), 1).where(x.compare("<", 0), -1)  # -0.0 + 0 is 0.0


def _extreme(relation: str, x: Vector, y: Vector) -> Vector:
    """The first selection, which keeps a NaN in `x`, is one instruction on x86."""
    return x.where(y.compare(relation, x), y).where(_isnan(y), y)


def _divmod(x: Vector, y: Vector) -> tuple[Vector, Vector]:
    """For signed integers, rounded down. A divisor of 0 or -1 could make the processor trap."""
    by_zero, by_minus_one = y.compare("==", 0), y.compare("==", -1)
    y = y.where(by_zero | by_minus_one, 1)
    quotient = Vector(x.code, x.code.sdiv(x.value, y.value), x.dtype)
    rest = x - quotient * y
    quotient = quotient.where(rest.compare("!=", 0) & (rest ^ y).compare("<", 0), quotient - 1)
    return quotient.where(by_minus_one, _negative(x)).where(by_zero, 0), x - quotient * y


def _comparison(relation: str) -> tuple[str, Emitter]:
    return "biuf", lambda x, y: x.compare(relation, y)


def _intrinsic(name: str) -> tuple[str, Emitter]:
    return "f", lambda x, *others: x.intrinsic(name, *others)


def _library_call(name: str, *xs: Vector) -> Vector:
    code, dtype, result = xs[0].code, xs[0].dtype, xs[0].value
    for lane in map(INT32, range(xs[0].lanes)):
        args = [code.extract_element(x.value, lane) for x in xs]
        y = code.external(name + "f" * (dtype.itemsize == 4), args[0].type, *args)
        result = code.insert_element(result, y, lane)
    return Vector(code, result, dtype)


_IN_LIBRARY = {
    **{name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "expm1", "log2", "log10")},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "power": "pow",
}

# For each name, the kinds of dtype that it takes and its emitter.
EMITTERS: dict[str, tuple[str, Emitter]] = {
    "add": ("iuf", operator.add),
    "subtract": ("iuf", operator.sub),
    "multiply": ("iuf", operator.mul),
    "multiply_add": ("f", Vector.multiply_add),
    "divide": ("f", operator.truediv),
    "floor_divide": ("i", lambda x, y: _divmod(x, y)[0]),
    "remainder": ("i", lambda x, y: _divmod(x, y)[1]),
    "negative": ("iuf", _negative),
    "absolute": ("iuf", _absolute),
    "square": ("iuf", lambda x: x * x),
    "reciprocal": ("f", lambda x: x.like(1) / x),
    "sign": ("if", _sign),
    "maximum": ("biuf", functools.partial(_extreme, ">")),
    "minimum": ("biuf", functools.partial(_extreme, "<")),
    "less": _comparison("<"),
    "less_equal": _comparison("<="),
    "greater": _comparison(">"),
    "greater_equal": _comparison(">="),
    "equal": _comparison("=="),
    "not_equal": _comparison("!="),
    "isnan": ("biuf", _isnan),
    "isinf": ("f", lambda x: _absolute(x).compare("==", math.inf)),
    "isfinite": ("f", lambda x: _absolute(x).compare("<", math.inf)),
    "bitwise_and": ("biu", operator.and_),
    "bitwise_or": ("biu", operator.or_),
    "bitwise_xor": ("biu", operator.xor),
    "invert": ("b", lambda x: x ^ 1),
    "logical_and": ("biuf", lambda x, y: _truth(x) & _truth(y)),
    "logical_or": ("biuf", lambda x, y: _truth(x) | _truth(y)),
    "logical_not": ("biuf", lambda x: x.compare("==", 0)),
    "where": ("biuf", lambda condition, x, y: y.where(condition, x)),
    **{name: _intrinsic(name) for name in ("sqrt", "floor", "ceil", "rint", "trunc", "copysign")},
    **{name: ("f", getattr(elementary, name)) for name in ("exp", "tanh", "log", "log1p")},
    **{name: ("f", functools.partial(_library_call, c)) for name, c in _IN_LIBRARY.items()},
}


def emit(name: str, dtype: np.dtype[Any], *xs: Vector) -> Vector:
    """The result, of `dtype`, of an operation that is `supported`.

    As in NumPy, half precision is computed in float32 and then rounded.
    """
    if name == "astype":
        return astype(xs[0], dtype)
    wide = xs if name == "where" else [astype(x, accumulator(x.dtype)) for x in xs]
    return astype(EMITTERS[name][1](*wide), dtype)


def is_native(dtype: np.dtype[Any]) -> bool:
    """Whether registers can hold `dtype`."""
    known = is_integer_or_bool(dtype) or is_single_or_double(dtype) or is_half(dtype)
    return known and dtype.isnative


def supported(name: str, dtypes: Sequence[np.dtype[Any]], size: int) -> bool:
    """Whether to emit `name` for `size` elements. `dtypes` are the operands', then the result's."""
    if not all(map(is_native, dtypes)):
        return False
    if name == "astype":  # NumPy decides what a float becomes if no integer can hold it
        return not (is_float(dtypes[0]) and is_integer(dtypes[1]))
    if name not in EMITTERS or (name in _IN_LIBRARY and size > _LIBRARY_LIMIT):
        return False
    operands = set(dtypes[name == "where" : -1])
    return len(operands) == 1 and accumulator(operands.pop()).kind in EMITTERS[name][0]
