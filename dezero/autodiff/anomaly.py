"""Stops at the first NaN or infinity, and says where it came from."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from dezero.autodiff.custom import CustomJVP, CustomVJP
from dezero.core.config import Observer, observing
from dezero.core.variable import raw
from dezero.tracing.batched import concrete
from dezero.tracing.errors import users_line


class _Watch(Observer):
    """Checks every result. A Function keeps the line that called it, for its backward step."""

    def __init__(self, allow_infinity: bool) -> None:
        self.allow_infinity = allow_infinity
        self.steps: list[Any] = []  # the Functions whose backward is running

    def enter(self, function: Any) -> None:
        if function.inputs:
            self.steps.append(function)

    def forward(self, function: Any, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        function._line = users_line()
        if fault := self._fault(outputs):
            if self.steps:
                self._raise_for_gradient(self.steps[-1], fault)
            shapes = ", ".join(str(x.shape) for x in inputs)
            given = self._fault(inputs)
            cause = f"an input already held {given}" if given else "its inputs were finite"
            raise FloatingPointError(
                f"detect_anomaly: {_name(function)} gave {fault} in the forward pass; {cause} "
                f"(shapes {shapes}). It was called at{function._line}"
            )

    def backward(self, function: Any, gxs: Sequence[Any]) -> None:
        if fault := self._fault(gxs):
            self._raise_for_gradient(function, fault)
        while self.steps and self.steps.pop() is not function:
            pass

    def _raise_for_gradient(self, function: Any, fault: str) -> None:
        self.steps.clear()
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
