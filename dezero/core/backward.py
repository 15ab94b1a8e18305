"""The backward pass: a walk through the graph from the outputs to the leaves."""

from __future__ import annotations

from collections.abc import Container, Sequence
from functools import partial
from heapq import heappop, heappush
from typing import Any

from numpy import ndarray

from dezero import cuda, dtypes
from dezero.core.config import Observer, current
from dezero.core.node import SCALARS, Node
from dezero.core.operands import raw
from dezero.core.versions import as_of, clock
from dezero.kernels import arithmetic
from dezero.kernels.reduction import sum_to


class BackwardPass:
    """One walk through a graph. It keeps the gradients in a table, and touches no `.grad`.

    Gradients are plain arrays. With `create_graph` they are Variables, so that computing them
    records a new graph.

    Args:
        create_graph: Run the derivatives on Variables.
        retain_graph: False frees each Function once it has run.
        retain_grad: Also return the gradients of the Nodes on the way.
        ends: Nodes at which to stop, as if they were leaves.

    Attributes:
        grads: For each Node, the sum of the gradients that have reached it so far.
        owned: The Nodes whose sum nothing else holds, so that it may be changed in place.
        observers: They are wrapped around each derivative. A Function's `pull` may add one.
    """

    def __init__(
        self,
        create_graph: bool = False,
        retain_graph: bool = True,
        retain_grad: bool = False,
        ends: Container[Node] = (),
    ) -> None:
        self.create_graph = create_graph
        self.retain_graph = retain_graph
        self.retain_grad = retain_grad
        self.ends = ends
        self.grads: dict[Node, Any] = {}
        self.owned: set[Node] = set()
        self.observers: tuple[Observer, ...] = current().observers
        self._heap: list[tuple[int, Node]] = []  # The Nodes that wait for their turn.
        self._results: dict[Node, Any] = {}  # What `run` will return.

    def run(self, seeds: dict[Node, Any]) -> dict[Node, Any]:
        """From the gradients of some outputs, those of the leaves behind them.

        A Node on the way whose `.grad` is now out of date is listed too, with None.

        For real values this is just `walk`. The gradient of a complex value is dL/dRe + i dL/dIm,
        whose conjugate follows the chain rule of real numbers.
        """
        return _conjugate_all(self.walk(_conjugate_all(seeds)))

    def walk(self, seeds: dict[Node, Any]) -> dict[Node, Any]:
        """Apply the chain rule from the latest Node back to the leaves, as the tutorial does."""
        for y, gy in seeds.items():
            self.add(y, y.data, gy)
        while self._heap:
            y = heappop(self._heap)[1]  # The latest Node: all that used it have had their turn.
            if y in self.grads:  # or else it went with another output of the same Function
                self.step(y)
        return self._finish(seeds)

    def step(self, y: Node) -> None:
        """Carry the gradient of `y` back through the Function that made it."""
        f: Any = y.creator
        xs = sources = f.sources
        if not sources:
            raise RuntimeError(f"{type(f).__name__}: the graph was freed by retain_graph=False")

        # 1. Take the gradients of its outputs from the table. They are complete by now.
        if f.several_outputs:
            ys = f.all_results()
            gys = [self.grads.pop(y, None) if self._goes_on(y) else None for y in ys]
        else:
            ys, gys = [y], [self.grads.pop(y)]
        if self.retain_grad or y.grad is not None or len(ys) > 1:
            self._report(ys, gys)
        if f.time != clock.now:  # Some `.data` was changed since `f` ran, perhaps one of these.
            xs, ys = [as_of(x, f) for x in xs], [as_of(y, f) for y in ys]

        # 2. Have it compute those of its inputs, and add them to the table.
        needs, pull = self.needs(sources), f.pull
        if self.observers:
            for observer in self.observers:  # Each is wrapped around the one before.
                pull = partial(observer.backward, f, pull)
        i = 0
        for gx in pull(self, needs, gys, xs, ys):
            if gx is not None and needs[i]:
                self.add(sources[i], xs[i].data, gx)
            i += 1  # noqa: SIM113 (enumerate would add a tenth to the time of a small step)

        if self.owned:
            self.owned.difference_update(ys)
        if not self.retain_graph:
            f.release()

    def needs(self, xs: Sequence[Node]) -> list[bool]:
        """Which of these Nodes want a gradient. `grad` overrides it to ask for fewer."""
        return [x.requires_grad for x in xs]

    def add(self, x: Node, value: Any, gx: Any) -> None:
        """Add `gx` to the gradient of `x`, in the shape and the dtype of its `value`."""
        if not (type(gx) is type(value) and type(gx) in SCALARS):  # which would fit already
            if gx.shape != value.shape:  # `x` was broadcast
                gx = sum_to(gx, value.shape)
            if gx.dtype is not value.dtype:
                gx = dtypes.as_derivative(gx, value.dtype)
        total = self.grads.get(x)
        if total is None:  # The first gradient to arrive: `x` now waits for its turn.
            self.grads[x] = gx
            if x.creator is not None and x not in self.ends:
                heappush(self._heap, (-x.number, x))
        elif x in self.owned and _is_array(total) and _is_array(gx) and gx.dtype == total.dtype:
            total += gx
        else:
            self.grads[x] = arithmetic.add(total, gx)
            self.owned.add(x)

    def _goes_on(self, y: Node) -> bool:
        """Whether the walk goes on behind `y`."""
        return y.creator is not None and y not in self.ends

    def _report(self, ys: Sequence[Node], gys: Sequence[Any]) -> None:
        """Note what `.grad` is to become for these Nodes, which are no leaves."""
        for y, gy in zip(ys, gys, strict=True):
            if gy is not None and self.retain_grad:
                self._results[y] = gy.copy()
            elif gy is not None and y.grad is not None:
                self._results[y] = None  # It is from an earlier pass.

    def _finish(self, seeds: dict[Node, Any]) -> dict[Node, Any]:
        """Give each leaf's gradient memory of its own. `Add` passes one array to both inputs."""
        taken = set(map(id, map(raw, seeds.values()) if self.create_graph else seeds.values()))
        for x, gx in self.grads.items():
            if type(gx) not in SCALARS:  # which cannot be changed, and so may be shared
                array = raw(gx) if self.create_graph else gx
                is_array = type(array) is ndarray or cuda.is_cupy(array)
                if not is_array or array.base is not None or id(array) in taken:
                    gx = gx.copy()
                taken.add(id(array))
            self._results[x] = gx
        return self._results


def _conjugate_all(grads: dict[Node, Any]) -> dict[Node, Any]:
    """`grads` itself, unless one of them is complex."""
    for g in grads.values():
        if g is not None and dtypes.is_complex(g.dtype):
            return {x: dtypes.conjugated(g) for x, g in grads.items()}
    return grads


def _is_array(x: Any) -> bool:
    """A true array, and no Variable, scalar or stand-in."""
    return type(x) is ndarray or cuda.is_cupy(x)
