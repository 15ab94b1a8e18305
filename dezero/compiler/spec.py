"""Spec, and running a function on Specs: shapes are checked, and nothing is computed."""

import contextlib
import contextvars
import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dezero.compiler.capture import scanned
from dezero.compiler.holders import Memory
from dezero.compiler.state import Scan
from dezero.core.config import using_state
from dezero.core.variable import Variable
from dezero.kernels.reduction import Shape, as_shape
from dezero.tracing import Trace
from dezero.tracing.errors import users_line
from dezero.tracing.ir import Layout

_LARGE = 1 << 18


@dataclasses.dataclass(frozen=True, init=False)
class Spec:
    """The shape and the dtype of an array.

    >>> Spec((32, 784), "float32")
    Spec((32, 784), float32)
    """

    shape: Shape
    dtype: np.dtype[Any]

    def __init__(self, shape: Any = (), dtype: Any = np.float64) -> None:
        try:
            lengths = as_shape(shape)
        except (AttributeError, TypeError):
            raise TypeError(f"Spec: a shape is a tuple of integers, not {shape!r}") from None
        if min(lengths, default=0) < 0:
            raise ValueError(f"Spec: shape {lengths} has a negative length")
        if np.dtype(dtype).kind not in "fiub":
            raise TypeError(f"Spec: dtype {np.dtype(dtype)} does not hold real numbers")
        object.__setattr__(self, "shape", lengths)
        object.__setattr__(self, "dtype", np.dtype(dtype))

    def __repr__(self) -> str:
        return f"Spec({self.shape}, {self.dtype})"


def as_specs(name: str, specs: tuple[Any, ...]) -> tuple[Spec, ...]:
    """`specs`, in which an example array may stand for its own."""
    for spec in specs:
        if not (hasattr(spec, "shape") and hasattr(spec, "dtype")):
            raise TypeError(f"{name}: describe each input as Spec(shape, dtype), not {spec!r}")
    return tuple(Spec(spec.shape, spec.dtype) for spec in specs)


def _layout_made(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Layout | None:
    """What a maker such as `np.zeros` or `np.random.randn` would return, if that is large."""
    name, keyword = function.__name__, "shape" if "shape" in options else "size"
    shape: Any
    if name in ("rand", "randn", "eye"):
        shape, small = (args + args)[:2] if name == "eye" else args, lambda: function(1, **options)
    elif name == "arange" and all(type(n) is int for n in args):
        shape, small = len(range(*args)), lambda: function(1, **options)
    elif options.get(keyword) is not None:
        shape, small = options[keyword], lambda: function(*args, **{**options, keyword: 1})
    elif name in ("empty", "full", "ones", "zeros", "random", "standard_normal") and args:
        shape, small = args[0], lambda: function(1, *args[1:], **options)
    elif name in ("normal", "uniform") and len(args) == 3:
        shape, small = args[2], lambda: function(0, 1, 1)
    else:
        return None
    shape = as_shape(shape)
    return (shape, small().dtype) if math.prod(shape) >= _LARGE else None


@contextlib.contextmanager
def dry_run(f: Callable[..., Any], specs: tuple[Spec, ...]) -> Iterator[Callable[[], Any]]:
    """A function that calls `f` on Variables without values, and returns those and its result.

    Lazy layers get weights without values. After the block, all that `f` changed is undone.
    """
    trace = Trace(keep=lambda kernel, args: False)
    scan = Scan(trace, Memory())

    def make(function: Any, *args: Any, **options: Any) -> Any:
        """A new array. A large one gets no values, and the global generator is left alone."""
        if not hasattr(np, function.__name__) or function.__name__ == "random":
            function = getattr(np.random.RandomState(0), function.__name__, function)
        layout = _layout_made(function, args, options)
        return trace.input(*layout, trace.gpu) if layout else function(*args, **options)

    def call() -> tuple[list[Variable], Any]:
        xs = [Variable(trace.input(spec.shape, spec.dtype, trace.gpu)) for spec in specs]
        try:
            with using_state(enable_backprop=True, record=True):
                return xs, traced(*xs)
        except (ValueError, IndexError) as error:
            if trace.failure is not None:
                raise
            raise ValueError(f"{error}{users_line(error)}") from error

    with scanned(scan, (f, scan.constant(f)), instead=make) as (traced,):
        yield lambda: contextvars.copy_context().run(call)
