"""The table through which operators, NumPy's functions and kernels reach the operations.

`dezero.functions` fills it. Whatever is missing from it raises: nothing drops a graph silently.
"""

from collections.abc import Callable
from traceback import walk_tb
from typing import Any, TypeVar

import numpy as np

from dezero.core.border import unfollowed_write
from dezero.core.node import next_number
from dezero.dtypes import is_differentiable

F = TypeVar("F", bound=Callable[..., Any])

table: dict[Any, Callable[..., Any]] = {}
"""Keys are NumPy functions, ufuncs, (ufunc, method name) pairs, kernels and a few names."""

no_derivative: set[Any] = set()
"""The keys of `table` that look at values only, and return plain arrays."""

may_return_arguments: set[Any] = set()
"""The functions that may give a view of an argument. All others give arrays of their own."""

_PLACE_OF_OUT = {np.dot: 2, np.outer: 2, np.clip: 3, np.take: 3, np.cumsum: 3, np.cumprod: 3}
"""Programs pass `out` to these by position too."""

late_entries: list[Callable[[Any], None]] = []
"""Each is shown a key that is missing, and may add it. SciPy's ufuncs come in so, unimported."""


def is_served(key: Any) -> bool:
    """Whether `table` has `key`, once `late_entries` have had their chance."""
    if key not in table:
        for enter in late_entries:
            enter(key)
    return key in table


def implements(*keys: Any) -> Callable[[F], F]:
    """Make the decorated function serve `keys` whenever an argument is a Variable."""

    def register(function: F) -> F:
        table.update(dict.fromkeys(keys, function))
        return function

    return register


def _unsupported(name: str) -> TypeError:
    return TypeError(
        f"{name} is not supported on Variables. Pass x.data to leave the graph on purpose, or "
        "give it a derivative by subclassing dezero.Function"
    )


def writes(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether the call has an `out` argument, or is told to work in place."""
    has_out = kwargs.get("out") is not None or len(args) - 1 == _PLACE_OF_OUT.get(function)
    return has_out or kwargs.get("copy") is False


def _serve(key: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    start = next_number()
    result = table[key](*args, **kwargs)
    return (
        result
        if key in may_return_arguments or kwargs.get("copy") is False
        else table["unshared"](result, start)
    )


def call_function(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Serve NumPy's `__array_function__` protocol."""
    name = f"{getattr(function, '__module__', 'numpy')}.{function.__name__}"
    if function not in table:
        raise _unsupported(name)
    out = kwargs.pop("out", None)
    if len(args) - 1 == _PLACE_OF_OUT.get(function):
        args, out = args[:-1], args[-1]
    try:
        result = _serve(function, args, kwargs)
    except TypeError as error:
        if len(list(walk_tb(error.__traceback__))) == 2:  # the call itself failed
            raise _unsupported(f"{name} with these arguments ({error})") from None
        raise
    return result if out is None else _written(out, result, name, "unsafe")


def call_ufunc(ufunc: Any, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Serve NumPy's `__array_ufunc__` protocol."""
    key: Any = ufunc if method == "__call__" else (ufunc, method)
    if key is ufunc and key in table and not kwargs:
        return table[key](*inputs)
    package = "numpy." if hasattr(np, ufunc.__name__) else ""  # SciPy has ufuncs too
    name = package + ufunc.__name__ + ("" if key is ufunc else f".{method}")
    if method == "at" and ufunc in table:
        return table[np.ufunc.at](ufunc, *inputs)
    if not is_served(key):
        raise _unsupported(name)
    outs, casting = kwargs.pop("out", ()), kwargs.pop("casting", "same_kind")
    if key is not ufunc or "axis" in kwargs:
        result = _serve(key, inputs, kwargs)
        return _written(outs[0], result, name, casting) if outs else result

    dtype, where = kwargs.pop("dtype", None), kwargs.pop("where", True)
    kwargs.pop("subok", None)
    if kwargs or (where is not True and not outs):
        raise _unsupported(f"{name} with {next(iter(kwargs), 'where')}= and these arguments")
    is_augmented = bool(outs) and (outs[0] is inputs[0] or where is not True)
    if dtype is not None and key not in no_derivative:
        inputs = tuple(x.astype(dtype) if hasattr(x, "astype") else x for x in inputs)
    with np.errstate(all=None if where is True else "ignore"):
        results = table[key](*inputs)
    results = list(results) if ufunc.nout > 1 else [results]
    for i, out in enumerate(outs):
        if out is not None:
            y = results[i] if where is True else np.where(where, results[i], out)
            results[i] = _written(out, y, name, casting, is_augmented)
    return tuple(results) if ufunc.nout > 1 else results[0]


def _written(out: Any, result: Any, name: str, casting: Any, is_augmented: bool = False) -> Any:
    """Write `result` into the `out=` argument of a call, and return what the call returns."""
    if np.broadcast_shapes(np.shape(result), out.shape) != out.shape:
        raise ValueError(f"{name}: a result of shape {result.shape} cannot update {out.shape}")
    if hasattr(out, "values") or not hasattr(result, "values"):  # which Variables have
        np.copyto(out, result, casting)
        return out
    if not is_augmented:  # For `array += variable`, Python gives the name to the result.
        raise unfollowed_write(f"{name} with out=")
    keep_dtype = result.dtype != out.dtype and is_differentiable(out.dtype)
    keep_dtype = keep_dtype and np.can_cast(result.dtype, out.dtype, "same_kind")
    return result.astype(out.dtype) if keep_dtype else result
