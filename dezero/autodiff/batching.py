"""Where batching meets the graph: operations into and out of a batch, and their derivatives."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from dezero import dtypes, trees
from dezero.core.backward import BackwardPass
from dezero.core.config import Observer
from dezero.core.dispatch import call_function, no_derivative, table
from dezero.core.operation import LinearMap
from dezero.core.operators import ArrayLike
from dezero.core.variable import constant, raw
from dezero.cuda import Array
from dezero.ir.batched import Batched, Level, levels
from dezero.ir.batching import batches
from dezero.ir.program import Primitive
from dezero.trees import contents, replace_contents


class Batch(LinearMap):
    """An array (size, ...) as a batch of examples (...)."""

    def __init__(self, level: Level) -> None:
        self.level = level

    def forward(self, x: Array) -> Array:
        return self.level.wrap(x)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return unbatch(gy, self.level)


class Unbatch(LinearMap):
    """A batch of examples (...) as an array (size, ...)."""

    def __init__(self, level: Level) -> None:
        self.level = level

    def forward(self, x: Array) -> Array:
        return self.level.unwrap(x)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return batch(gy, self.level)

    def pull(self, backward: BackwardPass, *args: Any, **unused: Any) -> Any:
        if SHARED_SUMS in backward.observers:
            return super().pull(backward, *args)
        backward.observers = (*backward.observers, SHARED_SUMS)
        return SHARED_SUMS.backward(self, super().pull, backward, *args)


class _SharedSums(Observer):
    """Joins a backward pass when it enters a call of `vmap`, and applies `sum_shared`."""

    def backward(self, function: Any, pull: Callable[..., Any], *args: Any) -> Any:
        pairs = zip(pull(*args), function.sources, strict=False)
        return [None if gx is None else sum_shared(gx, x.data) for gx, x in pairs]


SHARED_SUMS = _SharedSums()


def batch(x: Any, level: Level) -> Any:
    """`Batch`, on an array or a Variable."""
    return Batch(level)(x) if isinstance(x, ArrayLike) else level.wrap(x)


def unbatch(x: Any, level: Level) -> Any:
    """`Unbatch`, on an array or a Variable."""
    return Unbatch(level)(x) if isinstance(x, ArrayLike) else level.unwrap(x)


def sum_shared(gradient: Any, value: Array) -> Any:
    """`gradient`, summed over the finished batches whose examples shared `value`.

    While a `vmap` runs, each of its examples has a gradient of its own. Seen from outside, sharing
    is broadcasting, and its derivative is a sum.
    """
    x, own = raw(gradient), levels(value)
    while isinstance(x, Batched):
        if x.level.open or x.level in own:
            x = x.data
        else:
            gradient = x.total() if x is gradient else unbatch(gradient, x.level).sum(axis=0)
            x = raw(gradient)
    return gradient


@batches("function")
def _any_function(lead: Batched, primitive: Primitive, *args: Any, **options: Any) -> Any:
    """A NumPy function without a batch rule: its version for Variables, or else a loop.

    That version, of `einsum` or `pad` for instance, is made of operations that do have rules.
    """
    level, function = lead.level, primitive.run
    batched = filter(level.owns, contents((args, options)))
    floating = all(dtypes.is_differentiable(x.dtype) for x in batched)
    if floating and function in table and function not in no_derivative | level.composing:
        level.composing.add(function)
        try:
            with suppress(TypeError, ValueError):  # it may not take all of NumPy's options
                wrapped = replace_contents(
                    (args, options), lambda x: constant(x) if level.owns(x) else x
                )
                results, structure = trees.flatten(call_function(function, *wrapped))
                return trees.unflatten(structure, map(raw, results))
        finally:
            level.composing.remove(function)
    return level.loop(function, *args, **options)
