"""The backward pass: a walk from outputs to inputs, latest generation first."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from functools import reduce
from heapq import heappop, heappush
from operator import or_
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray

from dezero.core.config import current, using_state
from dezero.core.dispatch import table
from dezero.core.versions import clock
from dezero.cuda import is_cupy
from dezero.kernels.reduction import sum_to

if TYPE_CHECKING:
    from dezero.core.variable import Variable

_NUMBERS = frozenset({np.float32, np.float64})


def backpropagate(
    seeds: dict[Variable, Any],
    create_graph: bool = False,
    retain_graph: bool = True,
    retain_grad: bool = False,
    *,
    targets: Collection[Variable] | None = None,
    since: int = 0,
    masked: bool = False,
) -> dict[Variable, Any]:
    """Carry the gradients `seeds` back through the graph. No `.grad` is read or written.

    Gradients are raw arrays or, with `create_graph`, Variables. They share memory with nothing,
    except for the Variables that `targets` get.

    Args:
        seeds: The gradient of each Variable to start from.
        create_graph: Run the derivatives on Variables, so that they are differentiable.
        retain_graph: False frees each Function once it has run.
        retain_grad: Also return the gradients of intermediate Variables. Otherwise those
            that hold an old `.grad` are returned with None.
        targets: Stop at these Variables, and compute nothing that does not lead to them.
        since: A time of the clock before which no Function can depend on a target.
        masked: The seeds came through a `where`, so their zeros stay zeros.

    Returns:
        The gradient of each leaf or target that was reached.
    """
    walk = _Walk(create_graph, retain_graph, retain_grad)
    if masked:
        walk.masked.update(seeds)
    if targets is not None:
        walk.targets = set(targets)
        walk.relevant = between(walk.targets, seeds, since)
    for y, gy in seeds.items():
        if walk.relevant is None or y in walk.relevant:
            walk.add(y, y._data, gy, False)
    if create_graph and targets is None:
        with using_state(enable_backprop=True, record=True):
            return walk.run()
    return walk.run()


class _Walk:
    """The state of one backward pass."""

    def __init__(self, create_graph: bool, retain_graph: bool, retain_grad: bool) -> None:
        self.create_graph = create_graph
        self.retain_graph = retain_graph
        self.retain_grad = retain_grad
        self.targets: set[Variable] = set()
        self.relevant: set[Variable] | None = None
        self.grads: dict[Variable, Any] = {}
        self.results: dict[Variable, Any] = {}
        self.heap: list[tuple[int, int, Variable]] = []
        self.pushed = 0  # breaks ties in the heap
        self.owned: set[Variable] = set()  # whose gradient is an array that only this walk holds
        self.masked: set[Variable] = set()  # whose gradient came through a `where`
        self.batched = False  # has the walk entered a call of vmap?
        self.observers = current().observers

    def run(self) -> dict[Variable, Any]:
        usual = self.retain_graph and not (self.retain_grad or self.observers)
        heap, masked = self.heap, self.masked
        while heap:
            y = heappop(heap)[2]
            f: Any = y.creator
            if usual and f.ordinary and f.time == clock.now and not (f._ys or y in masked):
                self.ordinary_step(f, y)
            elif y in self.grads:  # else it went with another output of the same Function
                self.step(f, y)
        for x, gx in self.grads.items():
            as_is = x in self.owned or isinstance(gx, np.generic)
            self.results[x] = gx if as_is or (self.create_graph and self.targets) else gx.copy()
        return self.results

    def ordinary_step(self, f: Any, y: Variable) -> None:
        """Move the gradient of a built-in's one output to its inputs."""
        inputs, relevant, gy = f.inputs, self.relevant, self.grads.get(y)
        if not inputs or y._grad is not None:
            return self.step(f, y)
        del self.grads[y]
        xs, needs = [], []
        for x in inputs:
            xs.append(x._data)
            needs.append(x.requires_grad if relevant is None else x in relevant)
        if self.create_graph:
            gxs = f.vjp_on_variables(needs, gy, y, inputs)
        elif len(xs) == 1 and f.plain_rule and xs[0].dtype.kind == "f":
            gxs = (f.gx(gy, y._data, xs[0]) if needs[0] else None,)
        else:
            gxs = f.vjp(needs, gy, y._data, *xs)
        for i, gx in enumerate(gxs):
            if gx is not None and needs[i]:
                kind = type(gx)
                new = gx.base is None if kind is ndarray else kind not in _NUMBERS and _is_new(gx)
                self.add(inputs[i], xs[i], gx, new and gx is not gy)

    def step(self, f: Any, y: Variable) -> None:
        """The same for any Function, in any mode."""
        inputs = seen = f.inputs
        if not inputs:
            raise RuntimeError(f"{type(f).__name__}: the graph was freed by retain_graph=False")
        if len(f.outputs) == 1:
            outputs, gys = [y], [self.take(y)]
        else:
            outputs = f.revive_outputs()
            gys = [self.take(o) if o in self.grads and o.creator is f else None for o in outputs]
        masked = bool(self.masked) and not self.masked.isdisjoint(outputs)
        if self.relevant is None:
            needs = [x.requires_grad for x in inputs]
        else:
            needs = [x in self.relevant for x in inputs]
        if f.time != clock.now:
            seen = [x.as_of(f.time, type(f).__name__) for x in inputs]
            outputs = [o.as_of(f.time, type(f).__name__) for o in outputs]

        for observer in self.observers:
            observer.enter(f)
        if f.sparse and needs[0] and inputs[0] in self.owned:
            total = f.accumulate(self.grads[inputs[0]], gys[0])
            if total is not None:
                self.grads[inputs[0]], needs[0] = total, False
        if masked and f.nests:  # it runs a backward pass of its own
            gxs = f.pull(needs, gys, seen, outputs, self.create_graph, masked=True)
        elif masked and (unselected := _unselected(f, gys)) is not False:
            with np.errstate(invalid="ignore", divide="ignore"):
                gxs = f.pull(needs, gys, seen, outputs, self.create_graph)
            gxs = [gx if gx is gys[0] else _keep_zeros(gx, unselected) for gx in gxs]
        else:
            gxs = f.pull(needs, gys, seen, outputs, self.create_graph)
        for observer in self.observers:
            observer.backward(f, gxs)

        self.batched |= f.unbatches
        for x, x_then, need, gx in zip(inputs, seen, needs, gxs, strict=False):
            if need and gx is not None:
                fresh = f.builtin and len(gys) == 1 and gx is not gys[0] and _is_new(gx)
                self.add(x, x_then._data, gx, fresh)
        if masked or f.selects:
            self.masked.update(inputs)
        if not self.retain_graph:
            f.release()

    def take(self, y: Variable) -> Any:
        """Remove and return the finished gradient of an intermediate Variable."""
        gy = self.grads.pop(y)
        self.owned.discard(y)
        if self.retain_grad:
            self.results[y] = gy.copy()
        elif y._grad is not None:
            self.results[y] = None
        return gy

    def add(self, x: Variable, value: Any, gx: Any, fresh: bool) -> None:
        """Add `gx` to the gradient of `x`, in the shape and floating dtype of its `value`."""
        if self.batched:
            gx = table["sum_shared"](gx, value)
        if gx.shape != value.shape:
            gx = sum_to(gx, value.shape)
            fresh = type(gx) is ndarray or self.create_graph or is_cupy(gx)
        if gx.dtype is not value.dtype and gx.dtype != value.dtype and value.dtype.kind == "f":
            gx = gx.astype(value.dtype)
        total = self.grads.get(x)
        if total is None:
            if x.creator is not None and x not in self.targets:
                self.pushed += 1
                heappush(self.heap, (-x.generation, self.pushed, x))
        elif x in self.owned and (type(gx) is ndarray or is_cupy(gx)) and gx.dtype == total.dtype:
            total += gx
            return
        else:
            gx = total + gx
            fresh = type(gx) is ndarray or self.create_graph or is_cupy(gx)
            self.owned.discard(x)
        self.grads[x] = gx
        if fresh:
            self.owned.add(x)


def _is_new(gx: Any) -> bool:
    """A built-in returns gy, a view, or a new array that it keeps no hold of. Is it no view?"""
    array = getattr(gx, "_data", gx)
    return (type(array) is ndarray or is_cupy(array)) and array.base is None


def _unselected(f: Any, gys: list[Any]) -> Any:
    """Where the gradient of `f` is zero: element by element, or else as a whole."""
    arrays = [getattr(gy, "_data", gy) for gy in gys if gy is not None]
    if f.elementwise:
        return arrays[0] == 0
    if f.linear_map or f.unbatches or any(map(is_cupy, arrays)):
        return False
    used = reduce(or_, [gy.any() for gy in arrays])
    return not used if type(used) is np.bool_ else ~used  # a stand-in's values are unknown


def _keep_zeros(gx: Any, unselected: Any) -> Any:
    """The branch that `where` did not select contributes 0, even if its derivative is NaN."""
    if gx is None or gx.dtype.kind != "f":
        return gx
    return np.where(unselected & np.isnan(gx), 0, gx)


def between(targets: set[Variable], roots: Iterable[Variable], since: int) -> set[Variable]:
    """The targets, and the Variables on a path from one of them to a root."""
    behind: dict[Variable, tuple[Variable, ...]] = {}
    pending = list(roots)
    while pending:
        y = pending.pop()
        if y not in behind and y not in targets and y.creator and y.creator.time >= since:
            behind[y] = y.creator.inputs
            pending.extend(y.creator.inputs)
    relevant = set(targets)
    for y in sorted(behind, key=lambda y: y.generation):
        if not behind[y] or not relevant.isdisjoint(behind[y]):  # a freed graph must raise
            relevant.add(y)
    return relevant
