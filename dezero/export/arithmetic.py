"""Rules for elementwise functions, reductions and products."""

import functools
import math
from typing import Any

import numpy as np

from dezero.dtypes import is_bool, is_float, is_half
from dezero.export.builder import RULES, Builder, NoForm, Tensor, rule

_OPERATORS = {
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "negative": "Neg",
    "positive": "Identity", "conjugate": "Identity", "absolute": "Abs", "fabs": "Abs",
    "maximum": "Max", "minimum": "Min", "power": "Pow", "float_power": "Pow", "sqrt": "Sqrt",
    "reciprocal": "Reciprocal", "exp": "Exp", "log": "Log", "tanh": "Tanh", "sin": "Sin",
    "cos": "Cos", "sign": "Sign", "matmul": "MatMul", "bitwise_and": "BitwiseAnd",
    "bitwise_or": "BitwiseOr", "bitwise_xor": "BitwiseXor", "invert": "BitwiseNot",
}  # fmt: skip
_IN_FLOAT32 = {
    "tan": "Tan", "arcsin": "Asin", "arccos": "Acos", "arctan": "Atan", "sinh": "Sinh",
    "cosh": "Cosh", "arcsinh": "Asinh", "arccosh": "Acosh", "arctanh": "Atanh",
}  # fmt: skip
_ON_BOOLEANS = {
    "add": "Or", "maximum": "Or", "bitwise_or": "Or", "multiply": "And", "minimum": "And",
    "bitwise_and": "And", "bitwise_xor": "Xor", "invert": "Not",
}  # fmt: skip
_LOGIC = {"logical_and": "And", "logical_or": "Or", "logical_xor": "Xor", "logical_not": "Not"}
_COMPARISONS = {
    "equal": "Equal", "less": "Less", "less_equal": "LessOrEqual", "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
}  # fmt: skip
_ROUNDING = {"floor": "Floor", "ceil": "Ceil", "rint": "Round"}
_REDUCTIONS = {"sum": "ReduceSum", "prod": "ReduceProd", "max": "ReduceMax", "min": "ReduceMin"}


def usual(dtype: Any) -> Any:
    """The dtype to compute in. Runtimes leave out many operators for the narrow ones."""
    if is_float(dtype):
        return np.dtype(np.float32) if is_half(dtype) else dtype
    return dtype if dtype == np.int32 else np.dtype(np.int64)


def _operator(name: str, g: Builder, *xs: Any) -> str:
    if is_bool(g.y.dtype) and name in _ON_BOOLEANS:
        return g.op(_ON_BOOLEANS[name], *xs)
    return g.within(usual(g.y.dtype), _OPERATORS[name], *map(g.tensor, xs))


def _in_float32(kind: str, g: Builder, x: Tensor) -> str:
    return g.single(kind, x)


def _logic(kind: str, g: Builder, *xs: Any) -> str:
    return g.op(kind, *[g.tensor(x, bool) for x in xs])


def _compare(kind: str, g: Builder, *xs: Any) -> str:
    return g.op(kind, *[g.tensor(x, usual(g.tensor(x).dtype)) for x in xs])


def _round(kind: str, g: Builder, x: Tensor) -> Any:
    return g.within(usual(x.dtype), kind, x) if is_float(x.dtype) else x


def _reduce(kind: str, g: Builder, x: Tensor, axes: Any) -> Any:
    return g.within(usual(x.dtype), kind, x, axes) if axes else x


def _search(kind: str, g: Builder, x: Tensor, axis: int) -> str:
    return g.op(kind, g.tensor(x, usual(x.dtype)), axis=axis)


RULES.update({name: functools.partial(_operator, name) for name in _OPERATORS})
for _table, _rule in [
    (_IN_FLOAT32, _in_float32),
    (_LOGIC, _logic),
    (_COMPARISONS, _compare),
    (_ROUNDING, _round),
    (_REDUCTIONS, _reduce),
    ({"argmax": "ArgMax", "argmin": "ArgMin"}, _search),
]:
    RULES.update({name: functools.partial(_rule, kind) for name, kind in _table.items()})


@rule("astype")
def _astype(g: Builder, x: Any, dtype: Any) -> Tensor:
    return g.tensor(x, dtype)


@rule("where")
def _where(g: Builder, condition: Any, x: Any, y: Any) -> str:
    return g.within(usual(g.y.dtype), "Where", g.name(condition), g.tensor(x), g.tensor(y))


@rule("not_equal")
def _not_equal(g: Builder, *xs: Any) -> str:
    return g.op("Not", _compare("Equal", g, *xs))


@rule("isnan")
def _isnan(g: Builder, x: Tensor) -> str:
    return _not_equal(g, x, x)


@rule("isinf")
def _isinf(g: Builder, x: Tensor) -> str:
    return g.op("IsInf", x if x.dtype == np.float64 else g.tensor(x, np.float32))


@rule("isfinite")
def _isfinite(g: Builder, x: Tensor) -> str:
    return g.op("Not", g.op("Or", _isnan(g, x), _isinf(g, x)))


@rule("cumsum")
def _cumsum(g: Builder, x: Tensor, axis: int | None = None) -> str:
    x = g.reshape(x, g.y.shape)
    return g.within(usual(g.y.dtype), "CumSum", x, np.int64(axis or 0))


@rule("einsum")
def _einsum(g: Builder, subscripts: Any, *xs: Tensor, optimize: Any = None) -> str:
    if not isinstance(subscripts, str):
        raise NoForm("with lists for subscripts")
    return g.within(usual(g.y.dtype), "Einsum", *xs, equation=subscripts)


@rule("round", "around")
def _round_to_decimals(g: Builder, x: Tensor, decimals: int = 0) -> Any:
    if decimals:
        raise NoForm("to decimals")
    return _round("Round", g, x)


class _Term:
    """A name with Python's operators, so that a rule can be a formula in one dtype."""

    def __init__(self, g: Builder, dtype: Any, name: str) -> None:
        self.g, self.dtype, self.name = g, dtype, name

    def op(self, kind: str, *xs: Any, **attributes: Any) -> "_Term":
        names = [x.name if isinstance(x, _Term) else self.g.tensor(x, self.dtype) for x in xs]
        return _Term(self.g, self.dtype, self.g.op(kind, *names, **attributes))

    def __getattr__(self, kind: str) -> Any:
        """`x.Max(y)` is the operator Max of x and y."""
        return functools.partial(self.op, kind, self)

    def __add__(self, other: Any) -> Any:
        return self.Add(other)

    def __sub__(self, other: Any) -> Any:
        return self.Sub(other)

    def __mul__(self, other: Any) -> Any:
        return self.Mul(other)

    def __truediv__(self, other: Any) -> Any:
        return self.Div(other)


def _log1p(x: Any) -> Any:
    """Dividing by what 1 + x really added undoes its rounding."""
    u = x + 1
    return u.Equal(1).Or(u.Equal(x)).Where(u.Equal(1).Where(x, u.Log()), u.Log() * (x / (u - 1)))


def _expm1(x: Any) -> Any:
    """Near 0, exp(x) - 1 = tanh(x / 2) (exp(x) + 1) loses no digits."""
    return x.Abs().Less(1).Where((x * 0.5).Tanh() * (x.Exp() + 1), x.Exp() - 1)


def _logaddexp(x: Any, y: Any) -> Any:
    return x.Equal(y).Where(x + math.log(2), x.Max(y) + _log1p((x - y).Abs().Neg().Exp()))


def _remainder(x: Any, y: Any) -> Any:
    if not is_float(x.dtype):
        return x.Mod(y)
    rest = x.Mod(y, fmod=1)
    return (rest * y.Sign()).Less(0).Where(rest + y, rest)


def _floor_divide(x: Any, y: Any) -> Any:
    quotient = (x - _remainder(x, y)) / y
    return quotient.Round() if is_float(x.dtype) else quotient


def _arctan2(y: Any, x: Any) -> Any:
    ratio = y.Equal(0).Where(0, y / x).Cast(to=y.g.code(np.float32))
    angle = ratio.Atan().Cast(to=y.g.code(y.dtype))
    return x.Less(0).Where(angle + y.Less(0).Where(-math.pi, math.pi), angle)


def _formula(formula: Any, g: Builder, *xs: Any) -> str:
    dtype = usual(g.y.dtype)
    return g.narrowed(formula(*[_Term(g, dtype, g.tensor(x, dtype).name) for x in xs]).name, dtype)


_FORMULAS = {
    "square": lambda x: x * x,
    "cbrt": lambda x: x.Sign() * x.Abs().Pow(1 / 3),
    "exp2": lambda x: (x * math.log(2)).Exp(),
    "log2": lambda x: x.Log() / math.log(2),
    "log10": lambda x: x.Log() / math.log(10),
    "log1p": _log1p,
    "expm1": _expm1,
    "logaddexp": _logaddexp,
    "logaddexp2": lambda x, y: _logaddexp(x * math.log(2), y * math.log(2)) / math.log(2),
    "hypot": lambda x, y: (x * x + y * y).Sqrt(),
    "arctan2": _arctan2,
    "trunc": lambda x: x.Sign() * x.Abs().Floor() if is_float(x.dtype) else x,
    "fmod": lambda x, y: x.Mod(y, fmod=1),
    "remainder": _remainder,
    "floor_divide": _floor_divide,
    "fmax": lambda x, y: x.Equal(x).Where(y.Equal(y).Where(x.Max(y), x), y),
    "fmin": lambda x, y: x.Equal(x).Where(y.Equal(y).Where(x.Min(y), x), y),
}
RULES.update({name: functools.partial(_formula, f) for name, f in _FORMULAS.items()})
