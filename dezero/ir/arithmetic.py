"""NumPy's arithmetic and reductions in terms of the primitives, with all promotion spelled out."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from dezero import cuda
from dezero.cuda import Array
from dezero.dtypes import PYTHON_NUMBERS, accumulator, is_complex, is_integer_or_bool
from dezero.ir import primitives as P
from dezero.ir.general import call_whole
from dezero.ir.standin import StandIn, bind, leader, rules
from dezero.kernels.dispatch import F
from dezero.kernels.reduction import Shape, as_shape, broadcasts_to

_COMPARISONS = {np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal}
_REDUCTIONS: dict[Any, Any] = {
    np.add: np.sum,
    np.multiply: np.prod,
    np.maximum: np.max,
    np.minimum: np.min,
}


def lowers(*keys: Any) -> Callable[[F], F]:
    """Make the decorated function the rule for `keys`. It may decline with NotImplemented."""

    def register(rule: F) -> F:
        rules.update(dict.fromkeys(keys, rule))
        return rule

    return register


def operand(x: Any) -> Any:
    """Arrays, stand-ins and numbers as they are; lists, which may hold stand-ins, as arrays."""
    if type(x) in PYTHON_NUMBERS or hasattr(x, "dtype"):
        return x
    return np.stack(list(map(operand, x))) if leader(x) is not None else np.asarray(x)


def _kind(x: Any) -> Any:
    """What `x` counts as in promotion: a dtype, or the class of a Python number."""
    return type(x) if type(x) in PYTHON_NUMBERS else getattr(x, "weak", None) or x.dtype


@lowers(np.result_type)
def result_type(*xs: Any) -> np.dtype[Any]:
    """NumPy's, for stand-ins too."""
    kinds = [_kind(x) if isinstance(x, StandIn) else x for x in xs]
    return np.result_type(
        *[k() if k is not x and type(k) is type else k for k, x in zip(kinds, xs, strict=True)]
    )


def cast(x: Any, dtype: np.dtype[Any]) -> Any:
    """`x` as an operand of a primitive: an array of this dtype, or a NumPy scalar."""
    if isinstance(x, StandIn):
        return x if x.dtype == dtype and not x.number else bind(P.astype, x, dtype=dtype)
    return (
        x.astype(dtype, copy=False) if np.ndim(x) or cuda.is_cupy(x) else np.asarray(x, dtype)[()]
    )


def _store(result: Any, out: Any, name: str) -> Any:
    """Serve `out=`, through which `+=` and its like arrive."""
    if not isinstance(out, StandIn):
        result.refuse("a write into a plain array (make it with np.zeros_like, or write a = a + b)")
    if not broadcasts_to(result.shape, out.shape):
        raise ValueError(f"{name}: a result of shape {result.shape} cannot update {out.shape}")
    if not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise TypeError(f"{name}: a result of dtype {result.dtype} cannot update {out.dtype}")
    out.overwrite(rules[np.broadcast_to](cast(result, out.dtype), out.shape))
    return out


@lowers("ufunc")
def _ufunc(ufunc: Any, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
    if method == "at":
        return rules["at"](ufunc, *inputs)
    xs = list(map(operand, inputs))
    if method == "reduce" and ufunc in _REDUCTIONS and leader(xs) is not None:
        result = _REDUCTIONS[ufunc](*xs, **{"axis": 0, **options})
    elif ufunc is np.matmul and not options:
        result = matmul(*xs)
    elif method != "__call__" or ufunc.signature or options.keys() - {"dtype"}:
        if out is not None and "where" in options:
            leader(xs, out).refuse(f"np.{ufunc.__name__} with out= and where= (use np.where)")
        result = call_whole(ufunc if method == "__call__" else getattr(ufunc, method), xs, options)
    else:
        kinds = list(map(_kind, xs))
        if ufunc in _COMPARISONS and all(is_integer_or_bool(k) for k in kinds):
            kinds = list(map(np.dtype, kinds))  # a Python integer need not fit the other's type
        wanted = options.get("dtype") and np.dtype(options["dtype"])
        signature = (*[None] * ufunc.nin, *[wanted] * ufunc.nout)
        loop = ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout), signature=signature)
        result = bind(P.elementwise(ufunc), *map(cast, xs, loop))
    if out is None:
        return result
    results = result if ufunc.nout > 1 else [result]
    stored = [_store(y, target, ufunc.__name__) for y, target in zip(results, out, strict=True)]
    return tuple(stored) if ufunc.nout > 1 else stored[0]


@lowers("function")
def _function(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    out, result = options.pop("out", None), NotImplemented
    if function in rules and _accepts(rules[function], len(args), tuple(options)):
        result = rules[function](*args, **options)
    if result is NotImplemented:
        result = call_whole(function, args, options)
    return result if out is None else _store(result, out, function.__name__)


@functools.cache
def _accepts(rule: Callable[..., Any], count: int, names: tuple[str, ...]) -> bool:
    try:
        inspect.signature(rule).bind(*range(count), **dict.fromkeys(names))
    except TypeError:
        return False
    return True


rules[np.shape], rules[np.ndim] = (lambda a: a.shape), (lambda a: a.ndim)
rules[np.size] = lambda a, axis=None: a.size if axis is None else a.shape[axis]
rules[np.iscomplexobj] = lambda x: is_complex(x.dtype)
rules[np.isrealobj] = lambda x: not is_complex(x.dtype)
rules[np.real] = lambda val: bind(P.real, val) if is_complex(val.dtype) else val
rules[np.imag] = lambda val: bind(P.imag, val) if is_complex(val.dtype) else np.zeros_like(val)
rules[np.angle] = lambda z: np.arctan2(z.imag, z.real)
rules[np.copy] = lambda a, order="K": a.copy()


@lowers(np.astype)
def _astype(x: Array, dtype: Any, *, copy: bool = True) -> Array:
    return bind(P.astype, x, dtype=np.dtype(dtype)) if copy else cast(x, np.dtype(dtype))


@lowers(np.where)
def _where(condition: Any, x: Any, y: Any) -> Array:
    x, y = operand(x), operand(y)
    dtype = result_type(x, y)
    return bind(P.where, cast(operand(condition), np.dtype(bool)), cast(x, dtype), cast(y, dtype))


@lowers(np.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    a = a.copy() if low is None else np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


@lowers(np.full_like)
def full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: str = "K", *, shape: Any = None
) -> Array:
    """NumPy's. The result is a stand-in like `a`, so that other stand-ins can be written to it."""
    shape, dtype = a.shape if shape is None else as_shape(shape), np.dtype(dtype or a.dtype)
    value = cast(operand(fill_value), dtype)
    if not isinstance(value, np.generic):
        return bind(P.broadcast_to, value, shape=shape).copy()
    return a.apply(P.full, (), {"shape": shape, "value": value, "gpu": a.array_module is not np})


for _function_, _value in ((np.zeros_like, 0), (np.empty_like, 0), (np.ones_like, 1)):
    rules[_function_] = lambda a, dtype=None, order="K", *, shape=None, _value=_value: full_like(
        a, _value, dtype, shape=shape
    )


def _axes(axis: Any, ndim: int) -> Shape:
    if axis is None or (ndim == 0 and axis in (0, -1)):
        return tuple(range(ndim))
    return tuple(sorted(normalize_axis_tuple(axis, ndim)))


def _reduce(primitive: P.Primitive, a: Any, axis: Any, dtype: Any, keepdims: bool) -> Array:
    axes, a = _axes(axis, a.ndim), cast(a, np.dtype(dtype))
    y = bind(primitive, a, axes=axes) if axes else a.copy()
    shape = tuple([n for i, n in enumerate(y.shape) if keepdims or i not in axes])
    return (y if shape == y.shape else bind(P.reshape, y, shape=shape)).as_result()


def _accumulating(primitive: P.Primitive) -> Callable[..., Any]:
    def rule(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
        return _reduce(primitive, a, axis, dtype or np.empty(0, a.dtype).sum().dtype, keepdims)

    return rule


def _selecting(primitive: P.Primitive, dtype: Any = None) -> Callable[..., Any]:
    def rule(a: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
        if dtype is bool and not a.size:
            return NotImplemented
        return _reduce(primitive, a, axis, dtype or a.dtype, keepdims)

    return rule


def _searching(primitive: P.Primitive) -> Callable[..., Any]:
    def rule(a: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
        if axis is None or not a.ndim:
            return rule(a.reshape(-1), 0).reshape((1,) * (a.ndim * keepdims)).as_result()
        y = bind(primitive, a, axis=normalize_axis_index(axis, a.ndim))
        return y if keepdims else y.squeeze(axis).as_result()

    return rule


rules[np.sum], rules[np.prod] = _accumulating(P.sum_), _accumulating(P.prod)
rules[np.max] = rules[np.amax] = _selecting(P.max_)
rules[np.min] = rules[np.amin] = _selecting(P.min_)
rules[np.any], rules[np.all] = _selecting(P.max_, bool), _selecting(P.min_, bool)
rules[np.argmax], rules[np.argmin] = _searching(P.argmax), _searching(P.argmin)


def _count(a: Any, axis: Any) -> int:
    return math.prod([a.shape[i] for i in _axes(axis, a.ndim)])


@lowers(np.mean)
def _mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    dtype = np.dtype(dtype or (np.float64 if is_integer_or_bool(a.dtype) else a.dtype))
    total = _reduce(P.sum_, a, axis, accumulator(dtype), keepdims)
    return cast(total / _count(a, axis), dtype)


@lowers(np.var)
def _var(a: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Array:
    squares = np.square(abs(a - _mean(a, axis, keepdims=True)))
    return squares.sum(axis, keepdims=keepdims) / max(_count(a, axis) - ddof, 0)


@lowers(np.std)
def _std(a: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Array:
    return np.sqrt(_var(a, axis, ddof=ddof, keepdims=keepdims))


@lowers(np.linalg.norm)
def _norm(x: Any, *, axis: Any = None, keepdims: bool = False) -> Array:
    x = x.astype(np.float64) if is_integer_or_bool(x.dtype) else x
    return np.sqrt(np.square(abs(x)).sum(axis, keepdims=keepdims))


def matmul(x: Any, y: Any) -> Array:
    """NumPy's, for vectors too."""
    if not np.ndim(x) or not np.ndim(y):
        raise ValueError(f"matmul: {np.shape(x)} and {np.shape(y)} include a scalar")
    left, right = x.shape[-1], y.shape[-2 if y.ndim > 1 else 0]
    if left != right:
        raise ValueError(f"matmul: {x.shape} and {y.shape} do not align: {left} != {right}")
    dtype = result_type(x, y)
    a, b = x if x.ndim > 1 else x[None], y if y.ndim > 1 else y[:, None]
    z = bind(P.matmul, cast(a, dtype), cast(b, dtype))
    shape = (*z.shape[:-2], *x.shape[-2:-1], *(y.shape[-1:] if y.ndim > 1 else ()))
    return z if shape == z.shape else z.reshape(shape).as_result()


@lowers(np.dot)
def _dot(a: Any, b: Any) -> Array:
    a, b = operand(a), operand(b)
    return matmul(a, b) if np.ndim(a) and 0 < np.ndim(b) <= 2 else NotImplemented


@lowers(np.outer)
def _outer(a: Any, b: Any) -> Array:
    return np.reshape(operand(a), (-1, 1)) * np.reshape(operand(b), (1, -1))
