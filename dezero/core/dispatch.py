"""The table through which operators, NumPy's functions and kernels reach the operations.

`dezero.functions` fills it. Whatever is missing from it raises: nothing drops a graph silently.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])

table: dict[Any, Callable[..., Any]] = {}
"""Keys are NumPy functions, ufuncs, (ufunc, method name) pairs and kernels."""

no_derivative: set[Any] = set()
"""The keys of `table` that look at values only, and return plain arrays."""

book_names: dict[str, Any] = {}
"""The arithmetic that programs for the book import from `dezero.core`."""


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


def call_function(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Serve NumPy's `__array_function__` protocol."""
    name = f"{function.__module__}.{function.__name__}"
    if function not in table:
        raise _unsupported(name)
    if kwargs.pop("out", None) is not None:
        raise _unsupported(f"{name} with out=")
    try:
        return table[function](*args, **kwargs)
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next is None:  # the call itself failed
            raise _unsupported(f"{name} with these arguments ({error})") from None
        raise


def call_ufunc(ufunc: Any, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Serve NumPy's `__array_ufunc__` protocol."""
    key = ufunc if method == "__call__" else (ufunc, method)
    if key in table and not kwargs:
        return table[key](*inputs)
    package = "numpy." if hasattr(np, ufunc.__name__) else ""  # SciPy has ufuncs too
    name = package + ufunc.__name__ + ("" if key is ufunc else f".{method}")
    if key not in table:
        raise _unsupported(name)
    if key in no_derivative or ((key is not ufunc or "axis" in kwargs) and "out" not in kwargs):
        return table[key](*inputs, **kwargs)
    out, dtype = kwargs.pop("out", (None,))[0], kwargs.pop("dtype", None)
    # `array += variable` arrives with the array as `out`: it is left alone, and the name rebound.
    if kwargs or (out is not None and (out is not inputs[0] or hasattr(out, "creator"))):
        raise _unsupported(f"{name} with {next(iter(kwargs), 'out')}=")
    if dtype is not None:
        inputs = tuple(x.astype(dtype) if hasattr(x, "astype") else x for x in inputs)
    result = table[key](*inputs)
    if out is None:
        return result
    if result.shape != out.shape:
        raise ValueError(f"{name}: a result of shape {result.shape} cannot update {out.shape}")
    keep_dtype = result.dtype != out.dtype and np.issubdtype(out.dtype, np.floating)
    return result.astype(out.dtype) if keep_dtype else result
