"""How a function of NumPy becomes one of `dezero.numpy`."""

import functools
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from dezero import dtypes, trees
from dezero.autodiff.arrays import TracedArray, like_arrays, writable
from dezero.autodiff.vectorize import Mapped
from dezero.core.config import compiled_call, current
from dezero.core.dispatch import may_return_arguments, table
from dezero.core.operands import as_operand
from dezero.core.operators import ArrayLike
from dezero.core.versions import owner_of
from dezero.functions.array_api import standard_for_libraries
from dezero.ir.standin import StandIn
from dezero.passthrough import pass_through

# To these functions, a list is several arrays and not one.
_TAKE_SEVERAL = {
    *(np.concatenate, np.stack, np.hstack, np.vstack, np.dstack, np.column_stack, np.select),
    *(np.choose, np.lexsort, np.piecewise, np.histogramdd, np.linalg.multi_dot),
}
_TAKE_ANYTHING = {np.block, np.apply_along_axis, np.isscalar, np.iterable, np.savez}
_UFUNC_METHODS = ("accumulate", "at", "outer", "reduce", "reduceat")
_UFUNC_ATTRIBUTES = (
    "identity",
    "nargs",
    "nin",
    "nout",
    "ntypes",
    "resolve_dtypes",
    "signature",
    "types",
)


def in_transform() -> bool:
    """Whether `grad`, `vmap` or one of their kin is running this code."""
    state = current()
    return state.transforms > 0 or any(isinstance(o, Mapped) for o in state.observers)


def holds_variable(x: Any) -> bool:
    """Whether `x` is a Variable, or a list or an array of objects with one inside."""
    if type(x) in (list, tuple):
        return any(map(holds_variable, x))
    if type(x) is np.ndarray and x.dtype.hasobject:
        return any(map(holds_variable, x.flat))
    return isinstance(x, ArrayLike)


def stacked(x: Any) -> Any:
    """A list that holds Variables as one Variable; anything else as it is."""
    if isinstance(x, ArrayLike) or not holds_variable(x):
        return x
    items = x.tolist() if type(x) is np.ndarray else x
    return like_arrays(as_operand(items), items)


def _each_stacked(x: Any) -> Any:
    return [stacked(item) for item in x] if type(x) in (list, tuple) else x


class Integers(np.ndarray[Any, Any]):
    """Integers or booleans made in a transform. Floats computed from them can take derivatives."""

    def as_array(self) -> Any:
        """The plain array, which is what operations work on."""
        return self.view(np.ndarray)

    def astype(self, *args: Any, **options: Any) -> Any:
        return made_writable(self.as_array().astype(*args, **options), self)

    def __array_ufunc__(self, ufunc: Any, method: Any, *inputs: Any, **options: Any) -> Any:
        return _call(getattr(ufunc, method), inputs, options)

    def __repr__(self) -> str:
        return repr(self.as_array())


def _plain(x: Any) -> Any:
    return x.as_array() if type(x) is Integers else x


def _marked(result: Any) -> Any:
    """What was computed from Variables, with its arrays of integers and booleans as Integers.

    Not under `compile`: its trace has stand-ins there, and must do what its first call did.
    """
    if isinstance(result, tuple):
        return trees.with_children(result, list(map(_marked, result)))
    if type(result) is not np.ndarray or not in_transform() or compiled_call.get():
        return result
    return result.view(Integers) if dtypes.is_integer_or_bool(result.dtype) else result


def _call(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    args, kwargs = trees.replace_contents((args, kwargs), _plain)
    result = function(*args, **kwargs)
    if isinstance(result, StandIn) and in_transform() and function not in may_return_arguments:
        is_new = not any(x is result for x in trees.contents((args, kwargs)))
        return writable(result) if is_new and result.ndim else result
    return made_writable(result, (args, kwargs))


def made_writable(result: Any, arguments: Any) -> Any:
    """`result`, with its new floating arrays able to take derivatives.

    A view of a plain argument stays plain, because a write must reach that argument too.
    """
    if not in_transform():
        return result
    if isinstance(result, tuple | list):
        return trees.with_children(result, [made_writable(y, arguments) for y in result])
    if type(result) is not np.ndarray:
        return result
    if dtypes.is_integer_or_bool(result.dtype):
        return result.view(Integers)
    given = [x for x in trees.contents(arguments) if isinstance(x, np.ndarray)]
    if any(x is result or np.may_share_memory(x, result) for x in given):
        return result
    return writable(result) if owner_of(result).flags.owndata else result


def wrapped(function: Any, version: Callable[..., Any] | None = None) -> Any:
    """`function` for `dezero.numpy`. If Variables are among the arguments, `version` serves."""
    prepare = _each_stacked if function in _TAKE_SEVERAL else stacked

    def call(*args: Any, **kwargs: Any) -> Any:
        if not (any(map(holds_variable, args)) or any(map(holds_variable, kwargs.values()))):
            return _call(function, args, kwargs) if in_transform() else function(*args, **kwargs)
        args, kwargs = trees.replace_contents((args, kwargs), _plain)
        if function not in _TAKE_ANYTHING:
            args = tuple(map(prepare, args))
            kwargs = {name: x if name == "out" else prepare(x) for name, x in kwargs.items()}
        return _marked(with_variables(args, kwargs))

    def with_variables(args: Any, kwargs: Any) -> Any:
        if version is not None:
            return version(*args, **kwargs)
        # NumPy looks for Variables in some of a function's arguments only.
        given = [x for x in (*args, *kwargs.values()) if isinstance(x, ArrayLike)]
        if given and function in table and not isinstance(function, np.ufunc):
            return given[0].__array_function__(function, (), args, kwargs)
        return function(*args, **kwargs)

    functools.update_wrapper(call, function, updated=())
    if isinstance(function, np.ufunc):
        vars(call).update({name: wrapped(getattr(function, name)) for name in _UFUNC_METHODS})
        vars(call).update({name: getattr(function, name) for name in _UFUNC_ATTRIBUTES})
    return call


def _marking(method: Callable[..., Any]) -> Callable[..., Any]:
    return functools.wraps(method)(lambda *args, **kwargs: _marked(method(*args, **kwargs)))


for _name in ("dot", "mean", "std", "var"):
    setattr(Integers, _name, wrapped(getattr(np, _name)))

# A program may start from `u = (x > 0).astype(float)`, and write into that.
for _name in ("__lt__", "__le__", "__gt__", "__ge__", "__eq__", "__ne__"):
    setattr(TracedArray, _name, standard_for_libraries(_marking(getattr(TracedArray, _name))))
TracedArray.astype = _marking(TracedArray.astype)  # type: ignore[method-assign]


def stand_for(module: ModuleType, names: dict[str, Any], versions: Mapping[Any, Any]) -> None:
    """Give our module, whose globals are `names`, all of `module`, with its functions wrapped."""
    pass_through(names, module)
    original = names["__getattr__"]

    def look_up(name: str) -> Any:
        found = original(name)
        if callable(found) and not isinstance(found, type):
            found = wrapped(found, versions.get(found))
            found.__module__, found.__qualname__ = names["__name__"], name  # where pickle finds it
        names[name] = found
        return found

    names["__getattr__"] = look_up
