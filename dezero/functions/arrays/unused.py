"""Keeps the NaN of an element that was overwritten, or not picked, out of the gradient.

After `y = sin(x) / x; y[x == 0] = 1` the gradient that reaches the division is 0 where x is. But
there its derivative is NaN, and 0 times NaN is NaN. `masking.py` mends that for the whole graph
behind a `where`. Writes are too common for that, so this looks only at the formula for the array.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from dezero import dtypes
from dezero.core.backward import BackwardPass
from dezero.core.config import Observer
from dezero.core.node import Node
from dezero.core.operands import raw
from dezero.core.operation import Elementwise
from dezero.functions.elementwise.arithmetic import Add, Mul, Neg, Sub
from dezero.functions.elementwise.masking import Masking

MAX_FORMULA = 32
"""So many operations before the write are looked at."""


class KeepingZeros(Observer):
    """Where the gradient of one of these elementwise `functions` is 0, it gives 0 and not NaN."""

    def __init__(self) -> None:
        self.functions: set[Any] = set()

    def backward(self, function: Any, pull: Callable[..., Any], *args: Any) -> Any:
        if function not in self.functions:
            return pull(*args)
        backward, _, (gy,), _, _ = args
        self.functions.remove(function)
        if not self.functions:
            backward.observers = tuple(o for o in backward.observers if o is not self)
        with np.errstate(invalid="ignore", divide="ignore"):
            gxs = pull(*args)
        return [
            np.where((raw(gy) == 0) & np.isnan(gx), 0, gx) if _has_nan(gx) else gx for gx in gxs
        ]


def _has_nan(gx: Any) -> bool:
    """True too if the values are not known, or not at hand."""
    if gx is None or not dtypes.is_differentiable(gx.dtype):
        return False
    return type(raw(gx)) is not np.ndarray or bool(np.isnan(raw(gx)).any())


def ignore_unused(backward: BackwardPass, x: Node) -> None:
    """The elements of `x` that the program has not used must not spoil the gradient."""
    nodes = [x]
    formula: set[Any] = set()
    for node in nodes:  # which grows
        f = node.creator
        if isinstance(f, Elementwise) and f not in formula and len(formula) < MAX_FORMULA:
            formula.add(f)
            nodes += [x for x in f.sources if x.creator and x.data.ndim]
    formula = {f for f in formula if type(f) not in (Add, Sub, Neg) and not f.several_outputs}
    if any(type(f) is not Mul for f in formula):
        observer = next((o for o in backward.observers if type(o) is KeepingZeros), None)
        if observer is None:
            observer = KeepingZeros()  # after a Masking, and before `vmap` sums its examples
            everyone = (observer, *backward.observers)
            backward.observers = tuple(sorted(everyone, key=lambda o: type(o) is not Masking))
        observer.functions |= formula
