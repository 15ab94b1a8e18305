"""What programs pass to an operation, such as numbers and lists, turned into arrays."""

from typing import Any

import numpy as np
from numpy import ndarray

from dezero import cuda, dtypes
from dezero.core.dispatch import table
from dezero.core.operators import ArrayLike
from dezero.cuda import Array


def raw(x: Any) -> Any:
    """The array inside a Variable; anything else as it is."""
    return x.values() if isinstance(x, ArrayLike) else x


def as_array(x: Any, array_module: Any = np) -> Array:
    """A number as a 0-d array; anything else as it is."""
    return array_module.array(x) if np.isscalar(x) else x


def as_data(data: Any) -> Array:
    """`data` as a Variable holds it, or a TypeError if it cannot."""
    if type(data) is ndarray or isinstance(data, (np.generic, np.matrix)):
        data = np.asarray(data)
    elif hasattr(data, "as_array"):  # a stand-in array, perhaps for a scalar
        data = data.as_array()
    elif (
        isinstance(data, ArrayLike)
        or hasattr(type(data), "mask")
        or not hasattr(data, "__array_function__")
    ):
        raise TypeError(
            f"a Variable holds a plain NumPy or CuPy array, not {type(data).__name__}: "
            "wrap numbers and lists in np.array(...)"
        )
    if not dtypes.is_supported(data.dtype):
        raise TypeError(f"data of dtype {data.dtype} cannot be differentiated: use numbers")
    return data


def as_result(y: Any, function: object) -> Array:
    """What the `forward` of `function` returned, as a Variable holds it."""
    if type(y) is ndarray and dtypes.is_supported(y.dtype):
        return y
    try:
        if y is None or (isinstance(y, ArrayLike | list) and not hasattr(y, "as_array")):
            raise TypeError(
                f"forward must return an array or a tuple of them, not {type(y).__name__}"
            )
        return as_data(as_array(y))
    except TypeError as error:
        raise TypeError(f"{type(function).__name__}: {error}") from None


def as_operand(x: Any, like: Array = None) -> Any:
    """Arrays and Variables as they are; numbers and lists as arrays on the device of `like`.

    A Python number takes the dtype that NumPy would give it beside `like`. A list that holds
    Variables is stacked into one, and so is an array that NumPy has filled with them.
    """
    if type(x) is ndarray:
        if not x.dtype.hasobject:
            return x
        x = x.tolist()
    if hasattr(type(x), "__array_function__"):
        if issubclass(type(x), ndarray) and hasattr(x, "as_array"):
            return x.as_array()
        if like is None or x.__class__ not in dtypes.PYTHON_NUMBERS:
            return x
        number: Any = x  # a stand-in for a Python number
        return number.astype(np.result_type(like.dtype, x))
    if type(x) in (list, tuple) and (held := _first_variable(x)) is not None:
        return table[np.stack]([as_operand(item, held) for item in x])
    if hasattr(x, "to_numpy"):  # pandas, which gives objects if the columns differ in kind
        x = np.asarray(x)
        x = x.tolist() if x.dtype.hasobject else x
    adapts = like is not None and type(x) in dtypes.PYTHON_NUMBERS
    array = np.asarray(x, np.result_type(like.dtype, x) if adapts else None)
    return cuda.get_array_module(like).asarray(as_data(array))


def _first_variable(x: Any) -> Any:
    if type(x) in (list, tuple):
        return next((found for found in map(_first_variable, x) if found is not None), None)
    return x if isinstance(x, ArrayLike) else None


def unit_gradient(y: Array) -> Array:
    """Ones like `y`. For integers they are int64, which has a sign and room to grow."""
    if dtypes.is_complex(y.dtype):
        raise TypeError(
            f"a gradient needs a real result, not {y.dtype}. Take y.real, y.imag or abs(y), or "
            "give a cotangent: to dezero.vjp, or in y.grad before backward()"
        )
    dtype = y.dtype if dtypes.is_differentiable(y.dtype) else np.dtype(np.int64)
    if type(y) is ndarray and not y.ndim:
        return dtype.type(1)  # NumPy computes several times as fast with scalars as with 0-d arrays
    return np.ones_like(y, dtype)
