"""The arrays that transforms hand to NumPy code.

Under a transform a function must compute what it computes without one. So where it would hold a
NumPy array, it gets a `TracedArray`: a Variable that behaves as that array would. Above all, `+=`
writes in place, while on other Variables it makes a new one.
"""

import functools
import sys
import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from dezero import cuda, dtypes, trees
from dezero.core.config import current
from dezero.core.dispatch import may_return_arguments, table, writes
from dezero.core.node import Node
from dezero.core.operation import Identity
from dezero.core.operators import ArrayLike
from dezero.core.variable import Variable, constant
from dezero.functions.arguments import cast
from dezero.functions.arrays.memory import Window, as_window, handle_of, set_class
from dezero.functions.arrays.writing import WRITERS
from dezero.ir.batched import Batched
from dezero.ir.standin import StandIn

SMALL = 1024
"""Elements. A smaller array takes little more memory than the Function that made it."""

_CONSTANTS = (float, int, np.ndarray, np.float64, np.float32)
_ABOUT_LAYOUT = frozenset({"flags", "itemsize", "nbytes", "strides"})


class TracedArray(Variable):
    """Stands for a NumPy array or scalar inside a transform."""

    _stands_for_array = True
    _is_0d_array = False  # Without axes it is a scalar, unless this is set.

    def _is_array(self) -> bool:
        return bool(self.shape) or self._is_0d_array

    def _ordinary(self) -> Variable:
        """The same elements as an ordinary Variable, which is what operations work on."""
        if isinstance(self, Window):
            return self.sibling(Variable)
        return Variable.new_handle(self._node)

    def as_array(self) -> Any:
        """The values for `Variable(x)`, which takes only those without a derivative."""
        if self._carries_derivative():
            raise TypeError("Variable(x) would drop the derivative of x: use x as it is")
        return self.values()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        array = super().__array__(dtype, copy)
        return _read_only(array) if array is self.values() else array

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in WRITERS:
            return super().__array_function__(function, types, args, kwargs)
        is_about_memory = function in may_return_arguments or writes(function, args, kwargs)
        if not is_about_memory and _are_constants((args, kwargs)):
            return _on_values(function, args, kwargs)
        options = {name: x if name == "out" else _ordinary(x) for name, x in kwargs.items()}
        result = super().__array_function__(function, types, _ordinary(args), options)
        return like_arrays(result, (args, kwargs))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        target = inputs[0] if method == "at" else kwargs.get("out", (None,))[0]
        is_usual = target is None and method == "__call__" and ufunc in table
        if not (is_usual or isinstance(target, Variable)) and _are_constants((inputs, kwargs)):
            return _on_values(getattr(ufunc, method), inputs, kwargs)
        result = super().__array_ufunc__(ufunc, method, *inputs, **kwargs)
        if result is target:
            return result
        result, border = like_arrays(result, (inputs, kwargs)), current().border
        if (
            type(target) in (np.ndarray, Batched)
            and isinstance(result, TracedArray)
            and hasattr(border, "spoil")
        ):
            border.spoil(target)
        return result

    def __getattr__(self, name: str) -> Any:
        """The rest of an array's attributes, such as `tobytes`, if no derivative is lost."""
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'TracedArray' object has no attribute {name!r}")
        if name not in _ABOUT_LAYOUT and self._carries_derivative():
            raise AttributeError(f"ndarray.{name} is not supported on an array with a derivative")
        return getattr(_read_only(self.values()), name)

    def __getitem__(self, index: Any) -> Self:
        y = super().__getitem__(index)
        set_class(y, TracedArray)
        if index is ... or (type(index) is tuple and index and index[-1] is ...):
            y._is_0d_array = True
        return y

    def __setitem__(self, index: Any, values: Any) -> None:
        super().__setitem__(index, _unread(values))

    shape = property(Variable.shape.fget, lambda x, shape: setattr(as_window(x), "shape", shape))  # type: ignore[attr-defined]

    def astype(  # type: ignore[override]
        self, dtype: Any, order: Any = "K", *, copy: bool = True, casting: Any = "unsafe"
    ) -> Any:
        """The values in another type. Integers and booleans are plain arrays."""
        if not dtypes.is_differentiable(np.dtype(dtype)):
            values = self.values().astype(dtype)
            return values if self._is_array() else values[()]
        y = cast(self._ordinary(), dtype, casting)
        copy = order if isinstance(order, bool) else copy  # as Variable.astype takes it
        if order in ("C", "F") or (copy and y.dtype == self.dtype):
            y = y.copy(order if isinstance(order, str) else "K")
        return like_arrays(y, (self,))

    def view(self, *args: Any, **options: Any) -> Any:
        """A view of all elements. Another dtype is possible only if no derivative is lost."""
        return self.__getattr__("view")(*args, **options) if args or options else self[...]

    def __copy__(self) -> Self:
        return traced(self._ordinary().copy("K"), self._is_array())

    def __deepcopy__(self, memo: Any) -> Self:
        return self.__copy__()


class Element(TracedArray):
    """A scalar in an array of objects, such as plain NumPy makes of `[a, b]`.

    `np.mean` and `np.std` of those convert their result to a float, unless it is an array.
    """

    __class__ = property(lambda self: np.ndarray)


class Temporary(TracedArray):
    """A large sum or product whose values no derivative needs so far, such as `a + b` in
    `a + b + c`. If the program drops it in that state, the graph lets go of the values too.

    Its Node is hidden. Whatever asks for that may read the values, and ends the state.
    """

    _hidden: Node

    def __getattr__(self, name: str) -> Any:
        if name != "_node":
            return super().__getattr__(name)
        self.__class__ = TracedArray  # type: ignore[assignment]
        self._node = node = vars(self).pop("_hidden")
        return node

    def __del__(self) -> None:
        self._hidden.data = _placeholder(self._hidden.data.shape, self._hidden.data.dtype)


@functools.lru_cache(64)
def _placeholder(shape: tuple[int, ...], dtype: Any) -> Any:
    return np.broadcast_to(dtype.type(np.nan), shape)


def _unread(x: Any) -> Any:
    """`x` for an operation whose derivative does not read it."""
    if type(x) is not Temporary:
        return x
    return Variable.new_handle(x._hidden)


def _may_be_dropped(node: Node) -> bool:
    """An observer may read any value, and so may the derivative of half-precision arithmetic."""
    if type(node.data) is not np.ndarray or node.data.size < SMALL or node.creator is None:
        return False
    return not (current().observers or dtypes.is_narrow(node.data.dtype))


def _is_constant(x: Any) -> bool:
    return type(x) in _CONSTANTS or (type(x) is TracedArray and not x._node.requires_grad)


def _method(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(self: TracedArray, *args: Any, **kwargs: Any) -> Any:
        return like_arrays(method(self._ordinary(), *args, **kwargs), (self, *args))

    return call


def _operator(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    is_sum, is_product = name in ("add", "sub"), name == "mul"

    def call(self: TracedArray, other: Any) -> Any:
        is_usual = type(other) in _CONSTANTS or isinstance(other, TracedArray)
        if not is_usual or type(self) is Element or type(other) is Element:
            if type(other) is np.matrix and is_product:
                raise TypeError("with np.matrix, * is a matrix product: use np.array, and write @")
            return like_arrays(method(self, other), (self, other))
        if is_sum or (is_product and _is_constant(other)):
            y = method(_unread(self), _unread(other))
        else:
            y = method(self, other)
        if type(y) is not Variable:
            return like_arrays(y, ())
        y.__class__, node = TracedArray, y._node
        if (is_sum or is_product) and _may_be_dropped(node):
            y.__class__, vars(y)["_hidden"] = Temporary, vars(y).pop("_node")
        return y

    return call


def _augmented(name: str) -> Callable[[Any, Any], Any]:
    def update(self: Any, other: Any) -> Any:
        result = getattr(self, f"__{name}__")(other)
        # An array gives way to a Variable on the right, and a scalar cannot be changed.
        if not (isinstance(result, TracedArray) and self._is_array()):
            return result
        values = _unread(result)
        if values.shape != self.shape:
            raise ValueError(f"a result of shape {values.shape} cannot update {self.shape}")
        table[np.copyto](self, values)
        return self

    return update


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "divmod"):
    for _side in (f"__{_name}__", f"__r{_name}__"):
        setattr(TracedArray, _side, _operator(_name, getattr(Variable, _side)))
    if _name != "divmod":
        setattr(TracedArray, f"__i{_name}__", _augmented(_name))
_AS_THEY_ARE = ("apply", "astype", "fill", "item", "partition", "put", "sort", "tolist", "values")
for _name in ("__neg__", "__pos__", "__abs__", "detach", *vars(ArrayLike)):
    _member = getattr(Variable, _name, None)
    if _name in ("T", "mT", "real", "imag"):
        setattr(TracedArray, _name, property(_method(_member.fget), _member.fset))  # type: ignore[union-attr]
    elif _name in ("__neg__", "__pos__", "__abs__") or (
        callable(_member) and not _name.startswith("_") and _name not in _AS_THEY_ARE
    ):
        setattr(TracedArray, _name, _method(_member))  # type: ignore[arg-type]


def _ordinary(arguments: Any) -> Any:
    return trees.replace_contents(
        arguments, lambda x: x._ordinary() if isinstance(x, TracedArray) else x
    )


def is_true_variable(x: Any) -> bool:
    """Whether `x` would be a Variable without the transforms too."""
    return isinstance(x, ArrayLike) and not x._stands_for_array


def like_arrays(result: Any, arguments: Any) -> Any:
    """What a NumPy call returns: arrays, unless a true Variable is among its `arguments`."""
    kinds = set(map(type, trees.contents(arguments)))
    if np.matrix in kinds:
        warnings.warn(
            "np.matrix counts as a plain array here: * does not multiply matrices", stacklevel=3
        )
    if any(issubclass(kind, ArrayLike) and not kind._stands_for_array for kind in kinds):
        return result
    is_element = any(issubclass(kind, Element) for kind in kinds)

    def as_array(y: Any) -> Any:
        if not isinstance(y, Variable):
            return writable(y) if getattr(y, "ndim", 0) else y
        if not isinstance(y, Window) and isinstance(same := handle_of(y._node), TracedArray):
            return same  # as from a reshape to the same shape
        if not isinstance(y, TracedArray):
            set_class(y, Element if is_element and not y.shape else TracedArray)
        return y

    if isinstance(result, tuple | list):
        return trees.with_children(result, list(map(as_array, result)))
    return as_array(result)


def traced(x: Variable, is_array: bool = False) -> Any:
    """`x`, which nothing else holds, as a TracedArray. Without axes, a scalar unless `is_array`."""
    set_class(x, TracedArray)
    if is_array and not x.shape:
        vars(x)["_is_0d_array"] = True
    return x


def own_copy(x: Variable) -> Any:
    """A Variable like `x`, with its value now. A write to one does not reach the other."""
    y = Identity()(x)
    return traced(y, x._is_array()) if isinstance(x, TracedArray) else y


def is_plain_array(x: Any) -> bool:
    """Whether `x` is an array of NumPy or CuPy, or a stand-in for one, and not a scalar."""
    if isinstance(x, StandIn):
        return not (x.number or getattr(x, "scalar", False))
    return type(x) is np.ndarray or cuda.is_cupy(x)


def writable(array: Any) -> Any:
    """A plain floating array as a constant that can take derivatives; anything else as it is."""
    if is_plain_array(array) and dtypes.is_differentiable(array.dtype):
        return traced(constant(array), is_array=True)
    return array


def other_argument(x: Any) -> Any:
    """An argument that a transform does not differentiate by, as the function gets it.

    A program that has imported `dezero.numpy` may write derivatives into it. The function then
    works on a copy, which is made at the first write.
    """
    if type(x) is tuple:
        return tuple(map(other_argument, x))
    if isinstance(x, TracedArray):
        return own_copy(x)
    return writable(x) if "dezero.numpy" in sys.modules and is_plain_array(x) and x.ndim else x


def _are_constants(arguments: Any) -> bool:
    found = [x for x in trees.contents(arguments) if isinstance(x, ArrayLike)]
    return all(isinstance(x, TracedArray) and not x._carries_derivative() for x in found)


def _on_values(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Without a derivative at stake, any NumPy function will do."""

    def values(x: Any) -> Any:
        return _read_only(x.values()) if isinstance(x, Variable) else x

    args, kwargs = trees.replace_contents((args, kwargs), values)
    result = function(*args, **kwargs)
    return result if "out" in kwargs else like_arrays(result, ())


def _read_only(array: Any) -> Any:
    """The graph holds this memory, and would not see a write."""
    if type(array) is np.ndarray:
        array = array.view()
        array.flags.writeable = False
    return array
