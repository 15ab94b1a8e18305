"""The array-like face of a Variable: operators and methods, each a look-up in one table."""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, Self

import numpy as np

from dezero.core.dispatch import call_function, call_ufunc, table
from dezero.kernels.dispatch import TOP_PRIORITY, Kernel

_PYTHON_OPERANDS = (float, int, np.generic, list, tuple, complex)


def _binary(ufunc: Any, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if not (hasattr(other, "__array_function__") or isinstance(other, _PYTHON_OPERANDS)):
            return NotImplemented  # the other operand's class may know what to do
        return table[ufunc](other, self) if reflected else table[ufunc](self, other)

    return method


def _method(function: Any) -> Callable[..., Any]:
    def method(self: Any, *args: Any, **options: Any) -> Any:
        if isinstance(function, np.ufunc):
            return function(self, *args, **options)
        return call_function(function, (self, *args), options)

    method.__name__ = function.__name__
    method.__doc__ = f"`np.{function.__name__}(self, ...)`."
    return method


class ArrayLike:
    """Operators and NumPy's methods for a class that has `shape` and `dtype`.

    Comparisons give plain boolean arrays, and objects still hash by identity.
    """

    __array_priority__ = TOP_PRIORITY
    __hash__ = object.__hash__

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        raise NotImplementedError

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements."""
        raise NotImplementedError

    def values(self) -> Any:
        """The array, cut off from all derivatives."""
        raise NotImplementedError

    def apply(self, function: Any, inputs: tuple[Any, ...]) -> Any:
        """Run a Function that has this object, which is no Variable, among its inputs."""
        raise NotImplementedError

    __add__, __radd__ = _binary(np.add), _binary(np.add, True)
    __sub__, __rsub__ = _binary(np.subtract), _binary(np.subtract, True)
    __mul__, __rmul__ = _binary(np.multiply), _binary(np.multiply, True)
    __truediv__, __rtruediv__ = _binary(np.divide), _binary(np.divide, True)
    __floordiv__, __rfloordiv__ = _binary(np.floor_divide), _binary(np.floor_divide, True)
    __mod__, __rmod__ = _binary(np.remainder), _binary(np.remainder, True)
    __pow__, __rpow__ = _binary(np.power), _binary(np.power, True)
    __matmul__, __rmatmul__ = _binary(np.matmul), _binary(np.matmul, True)
    __divmod__, __rdivmod__ = _binary(np.divmod), _binary(np.divmod, True)
    __lt__, __le__ = _binary(np.less), _binary(np.less_equal)
    __gt__, __ge__ = _binary(np.greater), _binary(np.greater_equal)
    __eq__, __ne__ = _binary(np.equal), _binary(np.not_equal)

    prod, cumsum, cumprod = _method(np.prod), _method(np.cumsum), _method(np.cumprod)
    var, std, clip = _method(np.var), _method(np.std), _method(np.clip)
    ravel, squeeze, repeat = _method(np.ravel), _method(np.squeeze), _method(np.repeat)
    take, diagonal, trace = _method(np.take), _method(np.diagonal), _method(np.trace)
    all, any, nonzero = _method(np.all), _method(np.any), _method(np.nonzero)
    argmax, argmin, argsort = _method(np.argmax), _method(np.argmin), _method(np.argsort)
    argpartition, searchsorted = _method(np.argpartition), _method(np.searchsorted)
    round = _method(np.round)

    def __neg__(self) -> Self:
        return table[np.negative](self)

    def __pos__(self) -> Self:
        return self

    def __abs__(self) -> Self:
        return table[np.absolute](self)

    def __getitem__(self, index: Any) -> Self:
        return table[operator.getitem](self, index)

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise TypeError(
            "a Variable cannot be changed in place, because its graph would not see it: build a "
            "new one with np.where, np.stack or np.concatenate, or write to x.data"
        )

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d Variable has no length and cannot be iterated over")
        return self.shape[0]

    def __iter__(self) -> Iterator[Self]:
        return (self[i] for i in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __bool__(self) -> bool:
        return bool(self.values())

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return call_ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return call_function(function, args, dict(kwargs))

    def __array_kernel__(self, kernel: Kernel, args: tuple[Any, ...]) -> Any:
        return table[kernel](*args) if kernel in table else NotImplemented

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def T(self) -> Self:
        """The axes in reverse order."""
        return self.transpose()

    @property
    def mT(self) -> Self:
        """The last two axes swapped."""
        return self.swapaxes(-1, -2)

    @property
    def real(self) -> Self:
        """The same object: its values are real."""
        return self

    @property
    def imag(self) -> Any:
        """Zeros, as a plain array."""
        return np.zeros_like(self.values())

    def flatten(self, order: str = "C") -> Self:
        """A copy with one axis. `F.flatten`, in contrast, keeps the first axis."""
        return self.reshape(-1, order=order).copy()

    def compress(self, condition: Any, axis: int | None = None) -> Self:
        """The entries along `axis` for which `condition` holds."""
        return table[np.compress](condition, self, axis)

    def sort(self, *args: Any, **options: Any) -> NoReturn:
        """Refused, because it would work in place."""
        raise TypeError("a Variable cannot be sorted in place: use x = np.sort(x)")

    def reshape(self, *shape: Any, order: str = "C") -> Self:
        """The same values in a shape given as `2, 3` or as `(2, 3)`."""
        return table[np.reshape](self, shape[0] if len(shape) == 1 else shape, order)

    def transpose(self, *axes: Any) -> Self:
        """The axes in an order given as `1, 0` or as `(1, 0)`; by default, reversed."""
        return table[np.transpose](self, axes[0] if len(axes) == 1 else axes or None)

    def swapaxes(self, axis1: int, axis2: int) -> Self:
        """Two axes exchanged."""
        return table[np.swapaxes](self, axis1, axis2)

    def astype(self, dtype: Any, copy: bool = True) -> Self:
        """The values in another type. Rounding to integers or booleans gives a constant."""
        return table[np.astype](self, dtype, copy=copy)

    def copy(self) -> Self:
        """The same values in memory of their own, still in the graph."""
        return self.astype(self.dtype)

    conj = conjugate = copy

    def sum(self, axis: Any = None, keepdims: bool = False, **options: Any) -> Self:
        """The sum over `axis`; by default, over all elements."""
        return call_function(np.sum, (self, axis), {"keepdims": keepdims, **options})

    def mean(self, axis: Any = None, keepdims: bool = False, **options: Any) -> Self:
        """The mean over `axis`; by default, over all elements."""
        return call_function(np.mean, (self, axis), {"keepdims": keepdims, **options})

    def max(self, axis: Any = None, keepdims: bool = False, **options: Any) -> Self:
        """The maximum over `axis`. Tied maxima share the gradient equally."""
        return call_function(np.max, (self, axis), {"keepdims": keepdims, **options})

    def min(self, axis: Any = None, keepdims: bool = False, **options: Any) -> Self:
        """The minimum over `axis`. Tied minima share the gradient equally."""
        return call_function(np.min, (self, axis), {"keepdims": keepdims, **options})

    def matmul(self, other: Any) -> Self:
        """`self @ other`."""
        return table[np.matmul](self, other)

    def dot(self, other: Any) -> Self:
        """`np.dot(self, other)`."""
        return table[np.dot](self, other)


# On an array of objects, as np.array([a, b]) is under a transform, np.sin calls each one's sin().
for _name in (
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2", "hypot", "sqrt", "cbrt"),
    *("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"),
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p"),
):
    setattr(ArrayLike, _name, _method(getattr(np, _name)))
