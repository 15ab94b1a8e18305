"""The array-like face of a Variable: operators and methods, each a look-up in one table."""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from dezero import cuda
from dezero.core.config import current
from dezero.core.dispatch import call_function, call_ufunc, table
from dezero.dtypes import is_complex
from dezero.kernels.dispatch import TOP_PRIORITY, Kernel
from dezero.kernels.scipy_calls import is_sparse, sparse_product_is_asking

_OPERANDS = (float, int, np.ndarray, np.generic, list, tuple, complex)


def _binary(ufunc: Any, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if (
            type(other) is type(self)
            or isinstance(other, _OPERANDS)
            or hasattr(other, "__array_function__")
            or hasattr(other, "__array__")
        ):
            return table[ufunc](other, self) if reflected else table[ufunc](self, other)
        if is_sparse(other):
            return table[is_sparse](ufunc, *((other, self) if reflected else (self, other)))
        return NotImplemented  # the other operand's class may know what to do

    return method


def _method(function: Any) -> Callable[..., Any]:
    def method(self: Any, *args: Any, **options: Any) -> Any:
        if isinstance(function, np.ufunc):
            return function(self, *args, **options)
        return call_function(function, (self, *args), options)

    method.__name__ = function.__name__
    method.__doc__ = f"`np.{function.__name__}(self, ...)`."
    return method


def _reduced(function: Any, x: Any, axis: Any, second: Any, options: dict[str, Any]) -> Any:
    """As in the book, `keepdims` comes second. An array has `dtype` or `out` there."""
    name = "dtype" if function in (np.sum, np.mean) else "out"
    is_flag = isinstance(second, int | np.bool_)
    return call_function(function, (x, axis), {"keepdims" if is_flag else name: second, **options})


class ArrayLike:
    """Operators and NumPy's methods for a class that has `values()`.

    Comparisons give plain boolean arrays, and objects still hash by identity.
    """

    __array_priority__ = TOP_PRIORITY
    __pandas_priority__ = 5000  # above a DataFrame's, which then leaves `frame * x` to x
    __hash__ = object.__hash__
    _stands_for_array = False  # True for what a transform hands out: see autodiff/arrays.py.

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return self.values().shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements."""
        return self.values().dtype

    def values(self) -> Any:
        """The array, cut off from all derivatives."""
        raise NotImplementedError

    def _ordinary(self) -> Any:
        """The object that operations work on, if this one stands for an array."""
        return self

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
    __and__, __rand__ = _binary(np.bitwise_and), _binary(np.bitwise_and, True)
    __or__, __ror__ = _binary(np.bitwise_or), _binary(np.bitwise_or, True)
    __xor__, __rxor__ = _binary(np.bitwise_xor), _binary(np.bitwise_xor, True)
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
    put, choose, dot = _method(np.put), _method(np.choose), _method(np.dot)
    round, conj, conjugate = _method(np.round), _method(np.conjugate), _method(np.conjugate)

    def __neg__(self) -> Self:
        return table[np.negative](self)

    def __pos__(self) -> Self:
        return self.copy("K")

    def __invert__(self) -> Any:
        return table[np.invert](self)

    def __abs__(self) -> Self:
        return table[np.absolute](self)

    def __getitem__(self, index: Any) -> Self:
        return table[operator.getitem](self, index)

    def __setitem__(self, index: Any, values: Any) -> None:
        table[operator.setitem](self, index, values)

    def __len__(self) -> int:
        if not (shape := self.shape):
            raise TypeError("a 0-d Variable has no length and cannot be iterated over")
        return shape[0]

    def __iter__(self) -> Iterator[Self]:
        return (self[i] for i in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __bool__(self) -> bool:
        return bool(self.values())

    def _border(self) -> Any:
        """The rules by which values leave the graph here."""
        return current().border

    def item(self, *index: Any) -> Any:
        """An element as a Python number; under a transform, as a 0-d Variable."""
        if index:
            index = index[0] if len(index) == 1 else index
            return (self if isinstance(index, tuple) else self.flat)[index].item()
        return self._border().item(self)

    def tolist(self) -> Any:
        """The elements in nested lists, each as `item` gives it."""
        return self._border().tolist(self)

    def __float__(self) -> float:
        return self._border().to_float(self)

    def __complex__(self) -> complex:
        return complex(float(self.real), np.imag(self.values()).item())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if sparse_product_is_asking():
            return np.empty((), object)
        return self._border().to_array(self, dtype, copy)

    def __dlpack__(self, **options: Any) -> Any:
        return np.asarray(self).__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.values().__dlpack_device__()

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self.values().item(), ndigits)

    def __int__(self) -> int:
        return int(self.values().item())

    def __index__(self) -> int:
        return self.values().__index__()

    def __format__(self, spec: str) -> str:
        return format(self.values().item(), spec) if spec else repr(self)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return call_ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return call_function(function, args, dict(kwargs))

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return table[np.ndarray.__array_namespace__](api_version)

    def __array_kernel__(self, kernel: Kernel, args: tuple[Any, ...]) -> Any:
        return table[kernel](*args) if kernel in table else NotImplemented

    @property
    def device(self) -> str:
        """Where the values are: "cpu" or "gpu"."""
        return "cpu" if cuda.get_array_module(self.values()) is np else "gpu"

    def to_device(self, device: str, /, *, stream: None = None) -> Self:
        """The values of a constant on "cpu" or "gpu", as the array API standard has it."""
        return table[np.ndarray.to_device](self, device)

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
        """The real part. If the values are real, the same object."""
        return table[np.real](self)

    @real.setter
    def real(self, values: Any) -> None:
        self.real[...] = values

    @property
    def imag(self) -> Any:
        """The imaginary part. If the values are real, zeros in a plain array."""
        return table[np.imag](self)

    @imag.setter
    def imag(self, values: Any) -> None:
        if not is_complex(self.dtype):
            raise TypeError(f"an array of {self.dtype} has no imaginary part to set")
        self.imag[...] = values

    def flatten(self, order: str = "C") -> Self:
        """A copy with one axis. `F.flatten`, in contrast, keeps the first axis."""
        return self.reshape(-1, order=order).copy()

    def compress(self, condition: Any, axis: int | None = None) -> Self:
        """The entries along `axis` for which `condition` holds."""
        return table[np.compress](condition, self, axis)

    def sort(self, *args: Any, **options: Any) -> None:
        """Sort in place."""
        self[...] = call_function(np.sort, (self, *args), options)

    def partition(self, *args: Any, **options: Any) -> None:
        """Partition in place."""
        self[...] = call_function(np.partition, (self, *args), options)

    def fill(self, value: Any) -> None:
        """Set every element."""
        self[...] = value

    @property
    def flat(self) -> Any:
        """The elements in C order, to read and to write."""
        return table["flat"](self)

    @flat.setter
    def flat(self, values: Any) -> None:
        self.flat[:] = values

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

    def copy(self, order: str = "C") -> Self:
        """The same values in memory of their own, still in the graph."""
        return table[np.copy](self, order)

    def sum(self, axis: Any = None, keepdims: bool = False, **options: Any) -> Self:
        """The sum over `axis`; by default, over all elements."""
        return _reduced(np.sum, self, axis, keepdims, options)

    def mean(self, axis: Any = None, keepdims: bool = False, **options: Any) -> Self:
        """The mean over `axis`; by default, over all elements."""
        return _reduced(np.mean, self, axis, keepdims, options)

    def max(self, axis: Any = None, keepdims: bool = False, **options: Any) -> Self:
        """The maximum over `axis`. Tied maxima share the gradient equally."""
        return _reduced(np.max, self, axis, keepdims, options)

    def min(self, axis: Any = None, keepdims: bool = False, **options: Any) -> Self:
        """The minimum over `axis`. Tied minima share the gradient equally."""
        return _reduced(np.min, self, axis, keepdims, options)

    def matmul(self, other: Any) -> Self:
        """`self @ other`."""
        return table[np.matmul](self, other)


# On an array of objects, as np.array([a, b]) is under a transform, np.sin calls each one's sin().
for _name in (
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2", "hypot", "sqrt", "cbrt"),
    *("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"),
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p"),
):
    setattr(ArrayLike, _name, _method(getattr(np, _name)))
