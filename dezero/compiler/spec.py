"""Spec, and running a function on Specs: shapes are checked, and nothing is computed."""

import contextvars
import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from dezero import trees
from dezero.compiler.holders import Memory
from dezero.compiler.state import State
from dezero.core.config import using_state
from dezero.core.variable import Parameter, Variable, as_input, raw
from dezero.dtypes import is_supported
from dezero.ir import Program, Trace
from dezero.ir.errors import users_line
from dezero.ir.program import Layout
from dezero.ir.tracer import Keep, active, keep_tuned
from dezero.kernels.reduction import Shape, as_shape
from dezero.layers.initializers import placeholders

_LARGE = 1 << 18
_MAKERS = ("arange", "empty", "eye", "full", "ones", "zeros")


@dataclasses.dataclass(frozen=True, init=False)
class Spec:
    """The shape and the dtype of an array. For `export_onnx`, a length of None is left open.

    >>> Spec((32, 784), "float32")
    Spec((32, 784), float32)
    """

    shape: Shape
    dtype: np.dtype[Any]

    def __init__(self, shape: Any = (), dtype: Any = np.float64) -> None:
        try:
            given = shape if isinstance(shape, tuple | list) else as_shape(shape)
            lengths: Any = tuple(None if n is None else operator.index(n) for n in given)
        except (AttributeError, TypeError):
            raise TypeError(f"Spec: a shape is a tuple of integers, not {shape!r}") from None
        if any(n is not None and n < 0 for n in lengths):
            raise ValueError(f"Spec: shape {lengths} has a negative length")
        if not is_supported(dtype):
            raise TypeError(f"Spec: dtype {np.dtype(dtype)} does not hold numbers")
        object.__setattr__(self, "shape", lengths)
        object.__setattr__(self, "dtype", np.dtype(dtype))

    def __repr__(self) -> str:
        return f"Spec({self.shape}, {self.dtype})"


def as_specs(name: str, specs: tuple[Any, ...]) -> tuple[Spec, ...]:
    """`specs`, in which an example array may stand for its own."""
    for spec in specs:
        if not (hasattr(spec, "shape") and hasattr(spec, "dtype")):
            raise TypeError(f"{name}: describe each input as Spec(shape, dtype), not {spec!r}")
        if None in spec.shape:
            raise TypeError(f"{name}: {spec} needs every length. Only export_onnx takes None")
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


def trace(f: Callable[..., Any], *specs: Any, keep: Keep = keep_tuned) -> tuple[Program, Any]:
    """The Program of a pure function of arrays, and the structure of its result.

    No state is looked for: the arrays that `f` reads, such as weights, become constants. `keep`
    chooses the kernels that stay one node each.

    >>> print(trace(lambda x: np.exp(x), Spec(3))[0])
    inputs v0: float64[3]
    v1: float64[3] = exp(v0)
    return (v1)
    """
    recording = Trace(keep)
    xs = [recording.input(spec.shape, spec.dtype) for spec in as_specs("trace", specs)]

    def call() -> Any:
        active.set(recording)
        with using_state(enable_backprop=False, record=False):
            return f(*xs)

    ys, structure = trees.flatten(contextvars.copy_context().run(call))
    return recording.program([raw(as_input(y)) for y in ys]), structure


def dry_run(
    f: Callable[..., Any], specs: tuple[Spec, ...]
) -> tuple[list[Variable], Any, list[Any]]:
    """Call a copy of `f` on Variables without values.

    Returns those, the result, and the program's own Parameters that the call has found. The copies
    of lazy layers get weights without values.
    """
    recording = Trace(keep=lambda kernel, args: False)

    def new_array(shape: Shape, dtype: Any) -> Any:
        return recording.input(shape, dtype, recording.gpu)

    def make(function: Any, *args: Any, **options: Any) -> Any:
        """A new array. A large one gets no values, and the global generator is left alone."""
        if not hasattr(np, function.__name__) or function.__name__ == "random":
            function = getattr(np.random.RandomState(0), function.__name__, function)
        layout = _layout_made(function, args, options)
        return new_array(*layout) if layout else function(*args, **options)

    def call() -> tuple[list[Variable], Any]:
        xs = [Variable(new_array(spec.shape, spec.dtype)) for spec in specs]
        try:
            with using_state(enable_backprop=True, record=True), placeholders(new_array):
                return xs, state.read_fixed(f)(*xs)
        except (ValueError, IndexError) as error:
            if recording.failure is not None:
                raise
            raise ValueError(f"{error}{users_line(error)}") from error

    state, random_state = State(recording, Memory(), make), np.random.get_state()
    makers = {name: functools.partial(make, getattr(np, name)) for name in _MAKERS}
    recording.array_makers = SimpleNamespace(**vars(np) | makers)
    try:
        xs, result = state.run(call)
        for node, field in itertools.product(state.nodes, ("data", "name", "requires_grad")):
            getattr(node, field)  # read while that is possible, for pictures of the graph
        found = [state.original(node.handle()) for node in state.nodes]
        return xs, result, [x for x in found if isinstance(x, Parameter)]
    finally:
        state.close()
        np.random.set_state(random_state)  # a lazy layer may have drawn its weights
