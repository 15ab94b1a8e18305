"""Keeps the NaN of a branch that `where` did not select out of the gradient.

In `where(x > 0, sqrt(x), 0)` the gradient that reaches `sqrt` is 0 for a negative x. But there the
derivative of `sqrt` is NaN, and 0 times NaN is NaN. So behind a `where`, zeros stay zeros.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from dezero import cuda, dtypes
from dezero.core.backward import BackwardPass
from dezero.core.config import Observer
from dezero.core.node import Node
from dezero.core.operands import raw
from dezero.core.operation import Elementwise, LinearMap


class Masking(Observer):
    """Joins a backward pass at its first `where`.

    Attributes:
        masked: The Nodes whose gradient came through a `where`.
    """

    def __init__(self) -> None:
        self.masked: set[Node] = set()

    def backward(self, function: Any, pull: Callable[..., Any], *args: Any) -> Any:
        _, _, gys, _, _ = args
        results = function.live_results()
        if self.masked.isdisjoint(results):
            return pull(*args)
        self.masked.update(function.sources)
        unselected = _unselected(function, gys)
        if unselected is False:
            gxs = pull(*args)
        else:
            with np.errstate(invalid="ignore", divide="ignore"):
                gxs = pull(*args)
            gxs = [gx if gx is gys[0] else _keep_zeros(gx, unselected) for gx in gxs]
        self.masked.difference_update(results)
        return gxs


def mask(backward: BackwardPass, nodes: Iterable[Node]) -> None:
    """From here on, zeros in the gradients of `nodes` stay zeros."""
    if not (backward.observers and isinstance(backward.observers[0], Masking)):
        backward.observers = (Masking(), *backward.observers)  # the others see what it leaves
    masked(backward).update(nodes)


def masked(backward: BackwardPass) -> set[Node]:
    """The Nodes that `mask` has named in this pass, and those behind them that are still to do."""
    first = backward.observers[0] if backward.observers else None
    return first.masked if isinstance(first, Masking) else set()


def _unselected(function: Any, gys: Sequence[Any]) -> Any:
    """Where the gradient of the function is zero: element by element, or else as a whole."""
    arrays = [raw(gy) for gy in gys if gy is not None]
    if isinstance(function, Elementwise):
        return arrays[0] == 0
    if isinstance(function, LinearMap) or any(map(cuda.is_cupy, arrays)):
        return False
    used = reduce(or_, [gy.any() for gy in arrays])
    return not used if type(used) is np.bool_ else ~used  # a stand-in's values are unknown


def _keep_zeros(gx: Any, unselected: Any) -> Any:
    if gx is None or not dtypes.is_differentiable(gx.dtype):
        return gx
    return np.where(unselected & np.isnan(gx), 0, gx)
