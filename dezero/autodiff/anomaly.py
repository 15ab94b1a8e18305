"""Stops at the first NaN or infinity, and says where it came from."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from dezero.autodiff.custom import CustomJVP, CustomVJP
from dezero.core.config import Observer, observing
from dezero.core.node import Node
from dezero.core.variable import raw
from dezero.ir.batched import concrete
from dezero.ir.errors import users_line


class _Watch(Observer):
    """Checks every result. A Function keeps the line that called it, for its backward step."""

    def __init__(self, allow_infinity: bool) -> None:
        self.allow_infinity = allow_infinity
        self.steps: list[Any] = []  # the Functions whose backward is running

    def forward(self, function: Any, xs: Sequence[Node], ys: Sequence[Node]) -> None:
        function._line = users_line()
        if fault := self._fault([y.data for y in ys]):
            if self.steps:
                self._raise_for_gradient(self.steps[-1], fault)
            shapes = ", ".join(str(np.shape(x.data)) for x in xs)
            given = self._fault([x.data for x in xs])
            cause = f"an input already held {given}" if given else "its inputs were finite"
            raise FloatingPointError(
                f"detect_anomaly: {_name(function)} gave {fault} in the forward pass; {cause} "
                f"(shapes {shapes}). It was called at{function._line}"
            )

    def backward(self, function: Any, pull: Callable[..., Any], *args: Any) -> Any:
        self.steps.append(function)
        try:
            gxs = pull(*args)
        finally:
            self.steps.pop()
        if fault := self._fault(gxs):
            self._raise_for_gradient(function, fault)
        return gxs

    def _raise_for_gradient(self, function: Any, fault: str) -> None:
        line = getattr(function, "_line", None)
        origin = (
            f"It was called at{line}"
            if line
            else ("To see the line that called it, run the forward pass under detect_anomaly too")
        )
        raise FloatingPointError(
            f"detect_anomaly: {_name(function)} gave {fault} in the backward pass. {origin}"
        )

    def _fault(self, values: Sequence[Any]) -> str | None:
        for x in (concrete(raw(x)) for x in values if x is not None):
            if not np.isfinite(x).all():
                if np.isnan(x).any():
                    return "NaN"
                if not self.allow_infinity:
                    return "infinity"
        return None


def _name(function: Any) -> str:
    return function.name if isinstance(function, CustomVJP | CustomJVP) else type(function).__name__


@contextmanager
def detect_anomaly(allow_infinity: bool = False) -> Iterator[None]:
    """Inside a `with` block, raise FloatingPointError at the first NaN or infinity.

    The message names the operation, and the line of the program that called it, even if the fault
    appears only in its gradient. Every result is checked, so code runs more slowly.

    Args:
        allow_infinity: Stop at NaN alone, for code that masks with infinities on purpose.
    """
    with observing(_Watch(allow_infinity)), np.errstate(all="ignore"):
        yield
