"""How the functions of this package take their arguments, and get their values from SciPy."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dezero import trees
from dezero.autodiff.arrays import like_arrays
from dezero.core.operation import Elementwise
from dezero.core.operators import ArrayLike
from dezero.core.variable import raw
from dezero.cuda import Array
from dezero.ir.standin import StandIn
from dezero.kernels.scipy_calls import call_scipy


def holds(kind: Any, arguments: Any) -> bool:
    """Whether there is a `kind` among the arguments, their lists or their arrays of objects."""
    return any(
        holds(kind, x.tolist())
        if type(x) is np.ndarray and x.dtype.hasobject
        else isinstance(x, kind)
        for x in trees.contents(arguments)
    )


def extends(original: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make a function that is `original` on plain data, and the decorated one on Variables."""

    def decorate(ours: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original, ("__doc__",), ())
        def function(*args: Any, **kwargs: Any) -> Any:
            if holds(ArrayLike, (args, kwargs)):
                return like_arrays(ours(*args, **kwargs), (args, kwargs))
            if holds(StandIn, (args, kwargs)):  # the arrays of vmap and compile
                return trees.replace_contents(ours(*args, **kwargs), raw)
            return original(*args, **kwargs)

        function.__name__ = function.__qualname__ = original.__name__
        function.__module__ = ours.__module__
        return function

    return decorate


class WithValue(Elementwise):
    """The second input, with the derivatives of the first."""

    takes_complex = True

    def forward(self, formula: Array, value: Array) -> Array:
        return value

    def gx0(self, gy: Array, y: Array, formula: Array, value: Array) -> Array:
        return gy


def with_scipys_value(formula: Any, function: Callable[..., Any], *xs: Any) -> Any:
    """SciPy's `function(*xs)`, with the derivatives of a `formula` for it."""
    value = call_scipy(function, formula.shape, formula.dtype, False, *map(raw, xs))
    return WithValue()(formula, value)
