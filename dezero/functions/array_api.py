"""The Python array API standard, through which libraries such as einops and SciPy use Variables.

NumPy follows the standard, and its functions take Variables. So `x.__array_namespace__()` is NumPy
with one difference: every array that comes out is a Variable, if only a constant one. A library
expects to get back the kind of array that it put in, and to be able to assign to it.
"""

import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from dezero import cuda
from dezero.core.config import current
from dezero.core.dispatch import implements, is_served
from dezero.core.function import Opaque
from dezero.core.operators import ArrayLike
from dezero.core.variable import as_input, raw
from dezero.optional import require
from dezero.trees import with_children

_DTYPE_QUESTIONS = (np.can_cast, np.finfo, np.iinfo, np.isdtype, np.result_type)
_LOGICAL_OPERATORS = "lt le gt ge eq ne and rand or ror xor rxor invert"


class Namespace(ModuleType):
    """A module of NumPy whose functions return Variables."""

    def __init__(self, module: ModuleType) -> None:
        super().__init__(module.__name__.replace("numpy", __name__), __doc__)
        self._module = module

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._module, name)
        if any(found is question for question in _DTYPE_QUESTIONS):
            found = _on_dtypes(found)
        elif callable(found) and not isinstance(found, type):
            found = _giving_variables(found)
        setattr(self, name, found)
        return found


class Special:
    """`scipy.special`, which SciPy looks for in the namespace."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        wrapper = getattr(require("scipy.special", "scipy"), name)
        function = inspect.unwrap(wrapper, stop=is_served)

        def call(*args: Any, **options: Any) -> Any:
            if is_served(function):
                return function(*args, **options)
            # A statistical test also computes a p-value. That must not fail if nobody uses it.
            value = function(*map(raw, args), **options)
            unknown = Opaque(value, f"scipy.special.{name} has no derivative")
            return unknown(*[x for x in args if isinstance(x, ArrayLike)])

        return _giving_variables(call)


def _on_dtypes(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: function(*[x.dtype if isinstance(x, ArrayLike) else x for x in args])


def _giving_variables(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, device: Any = None, **options: Any) -> Any:
        return _variable(function(*args, **options), device)

    return call


def _variable(y: Any, device: Any) -> Any:
    if isinstance(y, tuple | list):
        return with_children(y, [_variable(item, device) for item in y])
    if not hasattr(y, "ndim") or isinstance(y, np.dtype):
        return y
    y = y if isinstance(y, ArrayLike) else current().border.new_array(as_input(y))
    return y if device is None else to_device(y, device)


@implements(np.ndarray.to_device)
def to_device(x: Any, device: str) -> Any:
    """`x` on the device "cpu" or "gpu". Only a constant can move."""
    if device not in ("cpu", "gpu"):
        raise ValueError(f"to_device: the device must be 'cpu' or 'gpu', not {device!r}")
    if x.device == device:
        return x
    if x._carries_derivative():
        raise TypeError("to_device: would drop the derivative. Call x.to_cpu() or x.to_gpu() first")
    return as_input((cuda.as_numpy if device == "cpu" else cuda.as_cupy)(raw(x)))


def _asarray(obj: Any, /, dtype: Any = None, *, copy: bool | None = None) -> Any:
    x = obj if isinstance(obj, ArrayLike) else current().border.new_array(as_input(obj))
    return x.astype(x.dtype if dtype is None else dtype, copy=bool(copy))


def _full(shape: Any, fill_value: Any, *, dtype: Any = None) -> Any:
    return np.broadcast_to(_asarray(fill_value, dtype), shape).copy()


def _reshape(x: Any, /, shape: Any, *, copy: bool | None = None) -> Any:
    return np.reshape(x.copy() if copy else x, shape)


def _argsort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Any:
    if not descending:
        return np.argsort(x, axis, kind="stable")
    backward = np.argsort(np.flip(x, axis), axis, kind="stable")  # so that ties keep their order
    return x.shape[axis] - 1 - np.flip(backward, axis)


def _sort(x: Any, /, *, axis: int = -1, **options: bool) -> Any:
    return np.take_along_axis(x, _argsort(x, axis=axis, **options), axis)


namespace: Any = Namespace(np)
namespace.linalg, namespace.fft = Namespace(np.linalg), Namespace(np.fft)
namespace.special = Special()
for _function in (_asarray, _full, _reshape, _argsort, _sort):
    setattr(namespace, _function.__name__[1:], _giving_variables(_function))


@implements(np.ndarray.__array_namespace__)
def _namespace(api_version: str | None) -> Any:
    np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]  # NumPy checks it
    return namespace


def standard_for_libraries(operator: Callable[..., Any]) -> Callable[..., Any]:
    """`x < y` gives a plain array, but a module that uses `array_namespace` gets a Variable.

    That function, from array-api-compat, refuses a mix of plain arrays and Variables.
    """

    def call(*operands: Any) -> Any:
        result, caller = operator(*operands), getattr(inspect.currentframe(), "f_back", None)
        is_library = caller is not None and "array_namespace" in caller.f_globals
        return _variable(result, None) if is_library else result

    return call


for _name in _LOGICAL_OPERATORS.split():
    setattr(ArrayLike, f"__{_name}__", standard_for_libraries(getattr(ArrayLike, f"__{_name}__")))
