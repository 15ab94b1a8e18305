"""Between what a program holds and the bare Values that go into and out of a loop node."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from dezero import cuda
from dezero.autodiff.arrays import is_true_variable, traced
from dezero.autodiff.control.checks import shape_of
from dezero.autodiff.control.effects import refuse
from dezero.core.operands import raw
from dezero.core.operators import ArrayLike
from dezero.core.variable import Variable
from dezero.ir import Trace, Tracer, Value
from dezero.ir.batched import Level, levels
from dezero.ir.primitives import full
from dezero.kernels.reduction import Shape


class Kind(NamedTuple):
    """All that a traced body can find out about a carry, and so relies on at every step.

    Attributes:
        weak: int or float, if it is a Python number, whose dtype adapts to that of arrays.
        levels: Those of `vmap` at which it differs between examples, latest first.
        is_true_variable: It is a Variable that does not stand for an array, as a TracedArray does.
    """

    shape: Shape
    dtype: np.dtype[Any]
    weak: type | None
    levels: tuple[Level, ...]
    is_variable: bool
    is_true_variable: bool
    requires_grad: bool
    gpu: bool

    @classmethod
    def of(cls, x: Any) -> Kind | None:
        """None stays None. It stands for a derivative that is zero."""
        if x is None:
            return None
        is_variable = isinstance(x, Variable)
        if isinstance(x, ArrayLike) and not is_variable:
            refuse("a compiled loop or branch cannot carry a Dual: use dezero.jvp")
        data = raw(x)
        weak = (
            type(x)
            if type(x) in (int, float)
            else None
            if is_variable
            else getattr(x, "weak", None)
        )
        dtype = data.dtype if hasattr(data, "dtype") else np.result_type(data)
        flags = is_variable, is_true_variable(x), is_variable and x.requires_grad
        gpu = cuda.get_array_module(data) is not np
        return cls(shape_of(x), dtype, weak, tuple(levels(data)), *flags, gpu)

    def like(self, x: Variable) -> Any:
        """A new Variable, in the class that this kind has."""
        return x if self.is_true_variable else traced(x)

    def pack(self, trace: Trace, x: Any) -> Value:
        """`x` as a Value of this kind, with one leading axis for each level."""
        if x is None:
            zeros = {"shape": self.shape, "value": self.dtype.type(0), "gpu": self.gpu}
            x = trace.record(full, (), zeros)
        x = raw(x)
        if not hasattr(x, "refuse"):
            x = cuda.cupy.asarray(x, self.dtype) if self.gpu else np.asarray(x, self.dtype)
        elif x.dtype != self.dtype or x.number:
            x = x.astype(self.dtype)
        for level in self.levels:
            x = level.unwrap(x)
        return trace.value_of(x)

    def unpack(self, trace: Trace, value: Value, stacked: bool = False) -> Any:
        """The stand-in for a packed Value, or for a stack of them."""
        x: Any = Tracer(trace, value, self.gpu)
        if not value.shape and not self.is_variable:
            x.scalar, x.weak = True, self.weak
        if stacked and self.levels:
            x = np.moveaxis(x, 0, len(self.levels))
        for level in reversed(self.levels):
            x = level.wrap(x)
        return x

    def pack_rows(self, trace: Trace, xs: Any) -> Value:
        """An array of this kind as a Value whose first axis is still that of the steps."""
        x: Any = Tracer(trace, self.pack(trace, xs), self.gpu)
        return (np.moveaxis(x, len(self.levels), 0) if self.levels else x).value


def joined(a: Kind | None, b: Kind | None) -> Kind | None:
    """The kind that can hold both."""
    if a is None or b is None or a == b:
        return a or b
    dtype = np.result_type(*[x.weak() if x.weak else x.dtype for x in (a, b)])
    both = sorted({*a.levels, *b.levels}, key=lambda level: -level.priority)
    weak = a.weak and b.weak and (float if float in (a.weak, b.weak) else int)
    return Kind(a.shape, dtype, weak, tuple(both), *map(operator.or_, a[4:], b[4:]))
