"""Runs one of SciPy's solvers on a user's function, which may read Variables from anywhere."""

import functools
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from dezero import cuda, trees
from dezero.autodiff.arguments import Caller
from dezero.autodiff.arrays import like_arrays
from dezero.autodiff.border import inside_transform
from dezero.autodiff.forward import Tangents
from dezero.core.config import Observer, current, using_state
from dezero.core.node import Node, next_number
from dezero.core.operation import Identity
from dezero.core.operators import ArrayLike
from dezero.core.variable import Variable, as_input, raw
from dezero.ir.batched import Batched, Level
from dezero.ir.standin import StandIn
from dezero.scipy.calls import holds

Plain = Callable[[Any], Any]
"""Turns Variables and batches into the NumPy arrays of the example that is being solved."""


class Reader(Observer):
    """Finds the `sources`: the Nodes with derivatives that some code reads from outside."""

    def __init__(self) -> None:
        self.first_number, self.outer = next_number(), current().observers
        self.sources: dict[Node, None] = {}

    def reading(self) -> using_state:
        """Inside this block the code runs for its values alone."""
        return using_state(record=False, observers=(self,))

    def forward(self, function: Any, xs: Sequence[Node], ys: Sequence[Node]) -> None:
        for x in xs:
            is_new_to_us = x.number < self.first_number and x not in self.sources
            if is_new_to_us and (x.requires_grad or self.tracks(x)) and current().enable_backprop:
                self.sources[x] = None

    def tracks(self, node: Node) -> bool:
        return any(observer.tracks(node) for observer in self.outer)


def as_result(y: Any) -> Any:
    """What a user's function returned, such as a list, as one Variable that a Reader sees."""
    if not isinstance(y := as_input(y), Variable):
        raise TypeError("SciPy's solvers do not take Duals: use dezero.jvp")
    return Identity()(y)


def as_argument(x: Variable) -> Any:
    """`x` as NumPy code inside a transform expects it."""
    return Caller.passing().release(x)


def released(x: Any, arguments: Any) -> Any:
    """A solver's result. Inside a transform it stands for an array, as NumPy's results do."""
    return like_arrays(x, arguments) if current().transforms else x


class _AnotherBatch(Exception):
    """The solver has met a call of `vmap` for which no example is chosen yet."""


def solve(name: str, reader: Reader, arguments: Any, run: Callable[[Plain], Any]) -> Any:
    """The result of `run(plain)`. Under `vmap` it runs once for each example."""

    def for_examples(chosen: dict[Level, int]) -> Any:
        def plain(x: Any) -> Any:
            if not holds(ArrayLike | StandIn | cuda.get_array_module(x).ndarray, x):
                return x
            x = raw(as_result(x)) if holds(ArrayLike | StandIn, x) else x
            while isinstance(x, Batched):
                if x.level not in chosen:
                    raise _AnotherBatch(x.level)
                x = x.data[chosen[x.level]]
            if isinstance(x, StandIn):
                x.refuse(f"scipy.{name}")
            if cuda.is_cupy(x):
                raise TypeError(f"scipy.{name} runs on the CPU: move its arrays with to_cpu()")
            return x

        try:
            # The function sees the other examples' parameters too, which may not suit this state.
            with np.errstate(all="ignore") if chosen else nullcontext():
                return run(plain)
        except _AnotherBatch as error:
            level = error.args[0]
        return _joined(name, level, [for_examples({**chosen, level: i}) for i in range(level.size)])

    with reader.reading(), inside_transform() if holds(ArrayLike, arguments) else nullcontext():
        return for_examples({})


def _joined(name: str, level: Level, results: list[Any]) -> Any:
    """The results of all examples as one batch."""
    first = results[0]
    if isinstance(first, dict):
        joined = {key: _joined(name, level, [each[key] for each in results]) for key in first}
        (first := first.__class__.__new__(first.__class__)).update(joined)
        return first
    if isinstance(first, tuple | list):
        return type(first)(_joined(name, level, list(part)) for part in zip(*results, strict=True))
    if not hasattr(first, "shape"):
        if all(each == first for each in results):
            return first
        if not isinstance(first, int | float):
            return results
    if len(set(map(np.shape, results))) > 1:
        raise ValueError(
            f"vmap: scipy.{name} gives the examples results of different shapes. With solve_ivp, "
            "pass t_eval and no events"
        )
    return level.wrap(np.stack(results))


def on_arrays(function: Any, args: Iterable[Any], plain: Plain) -> Any:
    """`function` as SciPy calls it: with its extra `args` bound, and with plain results."""
    if not callable(function):
        return function

    @functools.wraps(function, ())  # an event has attributes
    def call(*xs: Any) -> Any:
        y = function(*xs, *args)
        return trees.with_children(y, list(map(plain, y))) if type(y) is tuple else plain(y)

    return call


def along(function: Callable[[], Variable], moves: Iterable[tuple[Node, Any]]) -> list[Any]:
    """`function()` and its derivative, when each of these Nodes moves along its tangent."""
    with Tangents(Caller(variables=True, differentiates=True)) as level:
        for node, tangent in moves:
            level.seed(Variable.new_handle(node), tangent)
        y = function()
        return [y, level.of(y)]
