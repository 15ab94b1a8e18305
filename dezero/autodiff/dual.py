"""Dual numbers: forward mode without a transform."""

from typing import Any, NoReturn

import numpy as np

from dezero import cuda, dtypes
from dezero.autodiff.arguments import Caller, zeros_for
from dezero.autodiff.forward import Tangents
from dezero.core.function import Function
from dezero.core.operators import ArrayLike
from dezero.core.variable import Variable, as_input, as_operand, raw
from dezero.cuda import Array
from dezero.dtypes import as_float
from dezero.kernels.reduction import broadcasts_to


class Dual(ArrayLike):
    """A value `x` and its derivative `dx`, which operators and NumPy's functions carry along.

    >>> (2 * Dual(1) + 3) ** 3
    Dual(125.0, 150.0)
    >>> np.sum(Dual([1, 2], dx=[1, 0]) ** 2).dx
    np.float64(2.0)

    All Duals vary with one and the same parameter: nest `jvp` for higher derivatives. A Variable
    that meets a Dual is a constant, unless `x` or `dx` is a Variable too.

    Args:
        x: A number, an array, a list or a Variable. Integers become float64.
        dx: Its derivative, which is broadcast to the shape of `x`.
    """

    def __init__(self, x: Any, dx: Any = 1) -> None:
        if isinstance(x, Dual) or isinstance(dx, Dual):
            raise TypeError("Dual: Duals do not nest. For a higher derivative nest dezero.jvp")
        self._variables = isinstance(x, Variable) or isinstance(dx, Variable)
        self._x: Variable = as_float(as_input(x))
        self._dx: Any = None  # an exact zero, which no infinity turns into NaN
        if type(dx) not in (int, float) or dx != 0:
            dx = as_input(as_operand(dx, self.values()))
            if not broadcasts_to(dx.shape, self.shape):
                raise ValueError(f"Dual: dx has shape {dx.shape} where {self.shape} belongs")
            if dtypes.is_complex(dx.dtype) and not dtypes.is_complex(self.dtype):
                raise TypeError(f"Dual: dx is {dx.dtype}, so x must be complex too: add 0j")
            self._dx = np.broadcast_to(dx, self.shape).astype(self.dtype)

    @property
    def x(self) -> Any:
        """The value: a NumPy scalar, an array or, if one was given, a Variable."""
        return self._shown(self._x)

    @property
    def dx(self) -> Any:
        """The derivative, with the shape and the type of `x`."""
        return self._shown(zeros_for(self._x) if self._dx is None else self._dx)

    def _shown(self, part: Any) -> Any:
        if self._variables:
            return part
        return part._raw[()] if type(part._raw) is np.ndarray else part._raw

    @property
    def array_module(self) -> Any:
        """`numpy` or `cupy`, whichever holds the data."""
        return cuda.get_array_module(self._x)

    def values(self) -> Array:
        return self._x.values()

    def apply(self, function: Function, inputs: tuple[Any, ...]) -> Any:
        inputs = tuple(as_operand(x, self) if type(x) in (list, tuple) else x for x in inputs)
        duals = {id(x): x for x in inputs if isinstance(x, Dual)}
        caller = Caller.passing(variables=any(dual._variables for dual in duals.values()))
        primals = {key: caller.admit(dual._x, "Dual") for key, dual in duals.items()}
        with Tangents(caller) as level:
            for key, dual in duals.items():
                level.seed(primals[key], dual._dx)
            y = function(*[primals.get(id(x), x) for x in inputs])
            if isinstance(y, list):
                return [_paired(output, level) for output in y]
            return _paired(y, level)

    def _border(self) -> NoReturn:
        raise TypeError(
            "converting a Dual to a number or an array would drop its derivative. Use NumPy's "
            "functions on it (np.sin, not math.sin; np.stack joins several), or take .x"
        )

    def __repr__(self) -> str:
        return f"Dual({self.x!s}, {self.dx!s})"


def _paired(y: Variable, level: Tangents) -> Any:
    if not dtypes.is_differentiable(y.dtype):
        return raw(y)
    dual, tangent = object.__new__(Dual), level.of(y) if level.tracks(y._node) else None
    dual._variables = level.caller.variables
    connected = level.caller.differentiates
    dual._x = y if connected else y.detach()
    dual._dx = tangent if connected or tangent is None else tangent.detach()
    return dual
