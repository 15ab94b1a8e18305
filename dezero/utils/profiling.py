"""Time and memory by operation."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from dezero import cuda
from dezero.core.config import Observer, observing
from dezero.core.variable import raw
from dezero.core.versions import owner_of
from dezero.utils.text import aligned


@dataclass
class Cost:
    """What one kind of operation took in one direction, over all its calls.

    Attributes:
        calls: How often it ran.
        seconds: Its own time, without that of the operations that it called.
        nbytes: The size of the arrays that it returned. In the forward pass, views of its
            inputs do not count.
    """

    calls: int = 0
    seconds: float = 0.0
    nbytes: int = 0


class Profile(Observer):
    """The result of `profile`. Print it for a table, with the slowest operation first.

    Attributes:
        costs: A `Cost` for each pair of an operation's name and "forward" or "backward".
        seconds: The time of the whole `with` block, once it has ended.
    """

    def __init__(self) -> None:
        self.costs: dict[tuple[str, str], Cost] = defaultdict(Cost)
        self.seconds = 0.0
        self._running: list[tuple[int, float, float]] = []  # id, start, `_charged` at the start
        self._charged = 0.0

    def enter(self, function: Any) -> None:
        self._running.append((id(function), perf_counter(), self._charged))

    def forward(self, function: Any, xs: Sequence[Any], ys: Sequence[Any]) -> None:
        given = {id(owner_of(x.data)) for x in xs}
        self._charge(function, "forward", [y.data for y in ys if id(owner_of(y.data)) not in given])

    def backward(self, function: Any, pull: Callable[..., Any], *args: Any) -> Any:
        self.enter(function)
        gxs = pull(*args)
        self._charge(function, "backward", [raw(gx) for gx in gxs if gx is not None])
        return gxs

    def _charge(self, function: Any, direction: str, arrays: list[Any]) -> None:
        if any(map(cuda.is_cupy, arrays)):
            cuda.cupy.cuda.get_current_stream().synchronize()
        now = perf_counter()
        while (entry := self._running.pop())[0] != id(function):  # Those above it raised.
            pass
        seconds = now - entry[1] - (self._charged - entry[2])
        self._charged += seconds
        cost = self.costs[type(function).__name__, direction]
        cost.calls += 1
        cost.seconds += seconds
        distinct = {
            id(x): min(x.nbytes, owner_of(x).nbytes) for x in arrays if hasattr(x, "nbytes")
        }
        cost.nbytes += sum(distinct.values())

    def table(self) -> str:
        """One row for each operation, with forward and backward side by side."""
        totals: dict[str, float] = defaultdict(float)
        for (name, _), cost in self.costs.items():
            totals[name] += cost.seconds
        rows = [["", f"{'forward':>28}", f"{'backward':>28}"]]
        rows.append(["operation", *[f"{'calls':>8}{'ms':>10}{'MB':>10}"] * 2])
        for name in sorted(totals, key=totals.__getitem__, reverse=True):
            both = [self.costs.get((name, way), Cost()) for way in ("forward", "backward")]
            cells = [f"{c.calls:8}{c.seconds * 1e3:10.2f}{c.nbytes / 1e6:10.2f}" for c in both]
            rows.append([name, *cells])
        lines = aligned(rows, "<>>")
        if self.seconds:
            outside = (self.seconds - self._charged) * 1e3
            lines.append(f"{self.seconds * 1e3:.2f} ms in all, {outside:.2f} outside operations")
        return "\n".join(lines)

    __repr__ = table


@contextmanager
def profile() -> Iterator[Profile]:
    """Measure the operations that this thread runs inside a `with` block.

    >>> import numpy as np
    >>> from dezero import Variable
    >>> with profile() as p:
    ...     np.exp(Variable(np.zeros(1000))).backward()
    >>> p.costs["Exp", "backward"].nbytes
    8000
    """
    result, start = Profile(), perf_counter()
    try:
        with observing(result):
            yield result
    finally:
        result.seconds = perf_counter() - start
