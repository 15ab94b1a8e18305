"""StandIn: the base of arrays that record or batch what is done to them.

Operators, methods and NumPy's functions all end in a few primitives (see `lowering.py`), so a
subclass has only to say what applying one of those means.
"""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from dezero.ir.program import Primitive
from dezero.kernels.reduction import Shape
from dezero.trees import contents

rules: dict[Any, Callable[..., Any]] = {}
"""How NumPy's functions break down into primitives. `lowering.py` fills it.

The keys "ufunc" and "function" serve every ufunc, and every function without a rule of its own.
"""

_METHODS = """
    all any argmax argmin argsort clip cumprod cumsum diagonal dot max mean min nonzero prod ravel
    repeat round searchsorted squeeze std sum swapaxes take trace var
"""


class StandIn(NDArrayOperatorsMixin):
    """An array without values. Subclasses give `shape`, `dtype`, `apply` and `refuse`.

    Among the operands of a primitive, the one with the highest `__array_priority__` applies it.
    Priorities stay below 200, which is that of Variables.
    """

    __array_priority__: float = 110
    __hash__ = None  # type: ignore[assignment]
    shape: Shape
    dtype: np.dtype[Any]
    array_module: Any = np
    number = False  # It stands for a Python or NumPy scalar, whose traced value is `example`.
    example: Any = None
    has_values = False  # Can it run a function whose shape depends on the data?
    weak: type | None = None  # int or float, if it is promoted as a Python number is

    def apply(self, primitive: Primitive, args: tuple[Any, ...], params: dict[str, Any]) -> Any:
        """The result of a primitive that has this object among its arguments."""
        raise NotImplementedError

    def refuse(self, what: str) -> NoReturn:
        """Raise, because `what` (such as "float()") needs the array's values."""
        raise NotImplementedError

    def overwrite(self, new: Any) -> None:
        """Take the values of `new`, which has the same shape and dtype, in place."""
        self.refuse("a write in place")

    def as_result(self) -> Any:
        """Itself, as the result of a call that gives a scalar where it has no axes."""
        return self

    def as_array(self) -> Any:
        """Itself as `np.asarray` would give it: a scalar becomes a 0-d array."""
        return self

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if any(map(_outranks, inputs)):
            return NotImplemented
        return rules["ufunc"](ufunc, method, *inputs, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if any(map(_outranks, types)):
            return NotImplemented
        return rules["function"](function, args, dict(options))

    def __array_kernel__(self, kernel: Any, args: tuple[Any, ...]) -> Any:
        return NotImplemented

    def __getitem__(self, index: Any) -> Any:
        return rules[operator.getitem](self, index)

    def __setitem__(self, index: Any, values: Any) -> None:
        rules[operator.setitem](self, index, values)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a 0-d array")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        """The bytes of one element."""
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The bytes of all elements."""
        return self.size * self.itemsize

    @property
    def T(self) -> Any:
        """The axes in reverse order."""
        return self.transpose()

    @property
    def mT(self) -> Any:
        """The last two axes swapped."""
        return rules[np.swapaxes](self, -1, -2)

    real = property(np.real, lambda x, values: x.real.fill(values), doc="The real part.")
    imag = property(np.imag, lambda x, values: x.imag.fill(values), doc="The imaginary part.")

    def conj(self) -> Any:
        """The complex conjugate."""
        return np.conjugate(self)

    conjugate = conj

    def reshape(self, *shape: Any, order: str = "C") -> Any:
        """The same values in a shape given as `2, 3` or as `(2, 3)`."""
        return rules[np.reshape](self, shape[0] if len(shape) == 1 else shape, order)

    def transpose(self, *axes: Any) -> Any:
        """The axes in an order given as `1, 0` or as `(1, 0)`; by default, reversed."""
        return rules[np.transpose](self, axes[0] if len(axes) == 1 else axes or None)

    def astype(self, dtype: Any, order: str = "K", *, copy: bool = True) -> Any:
        """The values in another type."""
        return rules[np.astype](self, dtype, copy=copy)

    def copy(self, order: str = "C") -> Any:
        """The same values in memory of their own."""
        return self.astype(self.dtype)

    def flatten(self, order: str = "C") -> Any:
        """A copy with one axis."""
        return self.copy().reshape(-1, order=order)

    def fill(self, value: Any) -> None:
        """Set every element."""
        self[...] = value

    def sort(self, axis: int = -1, **options: Any) -> None:
        """Sort in place."""
        self[...] = np.sort(self, axis, **options)

    def __copy__(self) -> Any:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        self.refuse("conversion to a NumPy array (np.asarray, np.array, or indexing a plain array)")

    def __bool__(self) -> bool:
        self.refuse("bool() (an `if`, `while`, `and`, `or`, `min` or `max`)")

    def __float__(self) -> float:
        self.refuse("float()")

    def __int__(self) -> int:
        self.refuse("int()")

    def __index__(self) -> int:
        self.refuse("use as a Python integer or as an index of a plain array")

    def __round__(self, digits: int | None = None) -> Any:
        self.refuse("round()")

    def item(self, *index: Any) -> Any:
        """Refused: there are no values."""
        self.refuse("item()")

    def tolist(self) -> Any:
        """Refused: there are no values."""
        self.refuse("tolist()")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.shape}, {self.dtype})"


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **options: rules["function"](function, args, options)


for _name in _METHODS.split():
    setattr(StandIn, _name, _method(getattr(np, _name)))


def _outranks(x: Any) -> bool:
    priority = getattr(x, "__array_priority__", 0)
    return isinstance(priority, int | float) and priority >= 200


def leader(*operands: Any) -> Any:
    """The stand-in of highest priority among nested `operands`, or None."""
    found = [x for x in contents(operands) if isinstance(x, StandIn)]
    return max(found, key=lambda x: x.__array_priority__, default=None)


def bind(primitive: Primitive, *args: Any, **params: Any) -> Any:
    """Apply a primitive to arguments that may be stand-ins, plain arrays, or both."""
    first = leader(args, params)
    return primitive.run(*args, **params) if first is None else first.apply(primitive, args, params)
