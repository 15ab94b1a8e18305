"""Number: the stand-in for a Python number that changes between calls, such as a step count.

It knows its value in the traced call. Arithmetic on it is noted, to be repeated in Python before
each run, and it enters the program as an input. Where code needs the value itself, as an `if`
does, the outcome is noted as a condition under which the trace holds.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from dezero.dtypes import is_integer
from dezero.ir.primitives import astype
from dezero.ir.program import Primitive, Value
from dezero.ir.standin import StandIn
from dezero.ir.tracer import Trace
from dezero.trees import contents, replace_contents


class Step(NamedTuple):
    """`result = function(*args)`. If `result` is no Number, the trace holds only if they agree."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    result: Any


def is_number(x: Any) -> bool:
    """Whether a Number can stand for `x`."""
    return type(x) in (int, float) or issubclass(type(x), np.integer | np.floating)


def _is_scalar(x: Any) -> bool:
    return type(x) in (Number, bool, np.bool_) or is_number(x)


def on_host(function: Callable[..., Any], *args: Any, pin: bool = False) -> Any:
    """`function(*args)`, noted if Numbers are among `args`. With `pin`, the result is plain."""
    numbers = [x for x in contents(args) if type(x) is Number]
    if not numbers:
        return function(*args)
    trace = numbers[0].trace
    try:
        result = function(*replace_contents(args, lambda x: x.example if type(x) is Number else x))
    except Exception:  # The program may catch it, and other values might not raise.
        for x in numbers:
            x.pinned()
        raise
    if trace.open:
        result = Number(trace, result) if is_number(result) and not pin else result
        trace.steps.append(Step(function, args, result))
    return result


def _same(x: Any) -> Any:
    return x


def _scalar(function: Callable[..., Any], *args: Any) -> Any:
    return function(*args)[()]


class Number(StandIn):
    """Stands for `example`: an int, a float or a NumPy scalar."""

    __array_priority__ = 105
    shape, number = (), True

    def __init__(self, trace: Trace, example: Any) -> None:
        self.trace, self.example = trace, example
        self.weak = type(example) if type(example) in (int, float) else None
        self.dtype = np.dtype(type(example))

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # so that isinstance(rate, float) holds
        return type(self.example)

    @functools.cached_property
    def value(self) -> Value:
        """The input of the program through which it is passed."""
        value = Value((), self.dtype, number=True)
        self.trace.inputs[value] = self
        on_host(type, self, pin=True)
        return value

    def pinned(self) -> Any:
        """The plain number. The trace then holds for this value only."""
        return on_host(_same, self, pin=True)

    def apply(self, primitive: Primitive, args: tuple[Any, ...], params: dict[str, Any]) -> Any:
        if primitive.kind in ("view", "reduction"):
            return primitive.run(np.asarray(self), **params)
        if primitive is astype and self.weak is int and is_integer(params["dtype"]):
            args = (on_host(params["dtype"].type, self),)  # which raises if it does not fit
        return self.trace.record(primitive, args, params)

    def as_array(self) -> Any:
        return self.astype(self.dtype).as_array()

    def refuse(self, what: str) -> NoReturn:
        self.trace.fail(f"{what} is not possible with a number that changes between calls")

    def __array_kernel__(self, kernel: Any, args: tuple[Any, ...]) -> Any:
        return kernel(*replace_contents(args, lambda x: x.pinned() if type(x) is Number else x))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "__call__" and not options and all(map(_is_scalar, inputs)):
            return on_host(ufunc, *inputs)
        return super().__array_ufunc__(ufunc, method, *inputs, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function in (np.where, np.clip) and not options and all(map(_is_scalar, args)):
            return on_host(_scalar, function, *args)
        return super().__array_function__(function, types, args, options)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.pinned(), dtype)

    def item(self, *index: Any) -> Any:
        return on_host(operator.methodcaller("item"), self)

    def __round__(self, digits: int | None = None) -> Any:
        return on_host(round, self, digits)

    def __format__(self, spec: str) -> str:
        return format(self.pinned(), spec)

    def __copy__(self) -> Number:
        return self

    def __deepcopy__(self, memo: Any) -> Number:
        return self


def _binary(function: Any, inherited: str, reflected: bool) -> Callable[[Any, Any], Any]:
    def method(self: Number, other: Any) -> Any:
        if _is_scalar(other):
            return on_host(function, other, self) if reflected else on_host(function, self, other)
        if isinstance(other, list | tuple | str):  # [x] * n
            return function(other, self.pinned()) if reflected else function(self.pinned(), other)
        arraylike = hasattr(other, "__array_function__")
        return getattr(StandIn, inherited)(self, other) if arraylike else NotImplemented

    return method


def _unary(function: Any, pin: bool) -> Callable[[Any], Any]:
    return lambda self: on_host(function, self, pin=pin)


_ARITHMETIC = "add sub mul truediv floordiv mod pow lshift rshift and or xor"
for _name in _ARITHMETIC.split():
    _function = getattr(operator, f"__{_name}__")
    setattr(Number, f"__{_name}__", _binary(_function, f"__{_name}__", False))
    setattr(Number, f"__i{_name}__", _binary(_function, f"__{_name}__", False))
    setattr(Number, f"__r{_name}__", _binary(_function, f"__r{_name}__", True))
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Number, f"__{_name}__", _binary(getattr(operator, _name), f"__{_name}__", False))
for _function in (operator.neg, operator.pos, operator.invert, abs, math.floor, math.ceil):
    setattr(Number, f"__{_function.__name__}__", _unary(_function, pin=False))
for _function in (bool, int, float, hash, repr, str, operator.index):
    setattr(Number, f"__{_function.__name__}__", _unary(_function, pin=True))
