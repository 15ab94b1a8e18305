"""The elementwise operations that have native code, with NumPy's results for NaN and infinity."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dezero.compiler.native import elementary
from dezero.compiler.native.code import INT32, Vector

Emitter = Callable[..., Vector]

_LIBRARY_LIMIT = 512  # elements, beyond which a call to NumPy beats calls to the C library


def astype(x: Vector, dtype: np.dtype[Any]) -> Vector:
    if dtype == x.dtype:
        return x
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
    return y.where(x.compare(relation, y), x).where(_isnan(x), x)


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
    "divide": ("f", operator.truediv),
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
    """The result, of `dtype`, of an operation that is `supported`."""
    return astype(xs[0], dtype) if name == "astype" else EMITTERS[name][1](*xs)


def is_native(dtype: np.dtype[Any]) -> bool:
    """Whether registers can hold `dtype`."""
    return dtype.isnative and (dtype.kind in "biu" or dtype.char in "fd")


def supported(name: str, dtypes: Sequence[np.dtype[Any]], size: int) -> bool:
    """Whether to emit `name` for `size` elements. `dtypes` are the operands', then the result's."""
    if not all(map(is_native, dtypes)):
        return False
    if (
        name == "astype"
    ):  # what a float becomes as an integer, if it does not fit, is NumPy's affair
        return not (dtypes[0].kind == "f" and dtypes[1].kind in "iu")
    if name not in EMITTERS or (name in _IN_LIBRARY and size > _LIBRARY_LIMIT):
        return False
    operands = set(dtypes[name == "where" : -1])
    return len(operands) == 1 and operands.pop().kind in EMITTERS[name][0]
