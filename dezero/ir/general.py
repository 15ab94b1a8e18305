"""Any other NumPy function as one primitive. Its shape rule is a trial on dummy arrays."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy import eye, zeros  # a dry run replaces those in `np`

from dezero import cuda
from dezero.cuda import Array
from dezero.dtypes import is_differentiable
from dezero.ir.primitives import broadcast
from dezero.ir.program import Primitive
from dezero.ir.standin import StandIn, bind, leader
from dezero.trees import contents, replace_contents


def _functions(names: str, module: Any = np) -> set[Any]:
    return {getattr(module, name) for name in names.split()}


_SHAPED_BY_DATA = _functions(
    """argwhere compress extract flatnonzero intersect1d nonzero setdiff1d trim_zeros
    union1d unique unique_all unique_counts unique_inverse unique_values where"""
)
_ABOUT_MEMORY = _functions("may_share_memory shares_memory")
_IN_PLACE = _functions("copyto fill_diagonal place put put_along_axis putmask")
# Each length in their results is one of the arguments' lengths, so a trial on short axes will do.
_LENGTH_KEEPING = _functions(
    "argsort cumprod cumsum nan_to_num roll round searchsorted sort tril triu"
) | _functions("cholesky det eig eigh eigvalsh inv pinv qr slogdet solve svd", np.linalg)


def call_whole(function: Callable[..., Any], args: Sequence[Any], options: dict[str, Any]) -> Any:
    """`function(*args, **options)` as one step."""
    first, name = leader(args, options), f"np.{function.__name__}"
    counts = (*args, options.get("repeats"))[1] if function is np.repeat else None
    if (function in _SHAPED_BY_DATA or leader(counts) is not None) and not first.has_values:
        first.refuse(
            f"{name}, whose shape depends on the data (use np.where with three arguments),"
        )
    length = args[2] if len(args) > 2 else options.get("minlength")
    if function is np.bincount and not first.has_values and not length:
        first.refuse("np.bincount without minlength, whose shape depends on the data,")
    if function in _ABOUT_MEMORY or (function in _IN_PLACE and not isinstance(args[0], StandIn)):
        first.refuse(name)
    result = bind(whole(function), *args, **options)
    return args[0].overwrite(result) if function in _IN_PLACE else result


@functools.lru_cache(1024)
def whole(function: Callable[..., Any]) -> Primitive:
    """The primitive of kind "function" that runs `function`."""

    def on_copy(x: Array, *args: Any, **options: Any) -> Array:
        function(y := x.copy(), *args, **options)
        return y

    def layout(*args: Any, **options: Any) -> Any:
        if function is np.einsum and (found := _einsum_layout(*args)):
            return found
        flattens = function in (np.cumsum, np.cumprod) and (*args, options.get("axis"))[1] is None
        flattens = flattens or options.get("axis", 0) is None or any(x is None for x in args)
        if function in _LENGTH_KEEPING and not flattens and any(map(_is_large, args)):
            return _short_trial(function, args, options)
        return trial(run, *args, **options)

    run = on_copy if function in _IN_PLACE else function
    return Primitive(function.__name__, "function", run, layout, effect=function is np.bincount)


def trial(run: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """The layout of what `run` returns when dummy arrays replace the stand-ins."""

    def replace(x: Any) -> Any:
        if isinstance(x, StandIn):
            return x.example if x.number else _dummy(x)
        return cuda.as_numpy(x) if cuda.is_cupy(x) else x

    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        result = run(*replace_contents(args, replace), **replace_contents(options, replace))
    if isinstance(result, tuple | list):
        return [(np.shape(y), np.asarray(y).dtype) for y in result]
    return np.shape(result), np.asarray(result).dtype


def _is_large(x: Any) -> bool:
    return isinstance(x, StandIn) and x.size > 1 << 16


def _short_trial(function: Callable[..., Any], args: Any, options: dict[str, Any]) -> Any:
    """`trial` with the lengths above 1 replaced by 2, 3, ... in their order."""
    shapes = [x.shape for x in args if np.ndim(x) and hasattr(x, "shape")]
    lengths = sorted({0, 1, *contents(shapes)})

    def shortened(x: Any) -> Any:
        has_axes = np.ndim(x) and hasattr(x, "shape")
        return _dummy(np.empty(list(map(lengths.index, x.shape)), x.dtype)) if has_axes else x

    def restored(shape: Any, dtype: Any) -> Any:
        return tuple([lengths[n] for n in shape]), dtype

    try:
        found = trial(function, *map(shortened, args), **options)
    except ValueError:
        raise ValueError(
            f"{function.__name__}: cannot take {' and '.join(map(str, shapes))}"
        ) from None
    return [restored(*each) for each in found] if type(found) is list else restored(*found)


def _dummy(like: Any) -> Array:
    """Zeros are valid indices, ones valid divisors, and the identity a valid matrix."""
    if not is_differentiable(like.dtype):
        return zeros(like.shape, like.dtype)
    value = eye(*like.shape[-2:], dtype=like.dtype) if like.ndim > 1 else like.dtype.type(1)
    return np.broadcast_to(value, like.shape)


def _einsum_layout(subscripts: Any, *operands: Any) -> Any:
    """For subscripts with an arrow and no ellipsis; otherwise None."""
    if not isinstance(subscripts, str) or "->" not in subscripts or "." in subscripts:
        return None
    terms, _, output = subscripts.replace(" ", "").partition("->")
    shapes = [np.shape(x) for x in operands]
    small = [np.ones([1] * np.ndim(x), np.result_type(x)) for x in contents(operands)]
    dtype = np.einsum(subscripts, *small).dtype
    lengths: dict[str, tuple[int, ...]] = {}
    for term, shape in zip(terms.split(","), shapes, strict=True):
        for letter, n in zip(term, shape, strict=True):
            name = f"einsum: in {' and '.join(map(str, shapes))}, axis {letter!r}"
            lengths[letter] = broadcast(name, (n,), lengths.get(letter, ()))
    return tuple([lengths[letter][0] for letter in output]), dtype
