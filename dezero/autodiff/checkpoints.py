"""Gradient checkpointing: keep no graph of a call, and run it again in the backward pass."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import numpy as np

from dezero.autodiff.boundary import agree
from dezero.autodiff.dual import Dual
from dezero.autodiff.forward import Tangents
from dezero.autodiff.reverse import gradients
from dezero.autodiff.table import WeakTable
from dezero.core import trees
from dezero.core.config import Observer, current, using_state
from dezero.core.function import Function
from dezero.core.variable import Variable
from dezero.core.versions import clock
from dezero.cuda import Array
from dezero.functions.normalization import BatchNorm
from dezero.functions.regularization import Dropout
from dezero.tracing.batched import reopened
from dezero.tracing.tracer import active


def _get_state() -> Any:
    """NumPy's global generator; None while `compile` traces, as nothing is drawn then."""
    return None if active.get() else np.random.get_state(legacy=False)


def _set_state(state: Any) -> None:
    if state is not None:
        np.random.set_state(state)


class _Run(Observer):
    """Finds the differentiable Variables that a call reads, in arguments or anywhere else.

    Attributes:
        masks: Those of dropout, or None where winding NumPy's generator back gives them again.
        skips: Lazy layers draw their weights in one run only. For each such weight, the state of
            the generator when it is first read.
        selects: A `where` was among the operations.
    """

    def __init__(self) -> None:
        self.since, self.made = clock.tick(), WeakTable()
        self.sources: dict[Variable, None] = {}
        self.selects = False
        self.masks: list[Array] = []
        self.skips: dict[Variable, Any] = {}
        self.skipped = {x for o in current().observers if isinstance(o, _Rerun) for x in o.skips}

    def forward(self, function: Any, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        for x in inputs:
            if x.requires_grad and x not in self.made:
                self.sources[x] = None
            if x not in self.skips and (x._assigned_at > self.since or x in self.skipped):
                self.skips[x] = _get_state()
        self.revived(function, inputs, outputs)
        self.selects |= function.selects
        if isinstance(function, Dropout):
            self.masks.append(None if type(function.keep) is np.ndarray else function.keep)

    def revived(self, function: Any, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        for y in outputs:
            self.made[y] = True


class _Rerun(Observer):
    """Gives a call the random numbers of its first run, and spares the running statistics."""

    def __init__(self, first: _Run) -> None:
        self.masks, self.skips = iter(first.masks), dict(first.skips)

    def enter(self, function: Any) -> None:
        if function.inputs:  # a backward step
            return
        if isinstance(function, Dropout) and (keep := next(self.masks, None)) is not None:
            function.keep = keep
        if isinstance(function, BatchNorm):
            function.avg_mean, function.avg_var = function.avg_mean.copy(), function.avg_var.copy()

    def forward(self, function: Any, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        for x in inputs:
            if x in self.skips:
                _set_state(self.skips.pop(x))


@contextmanager
def _random_state(state: Any) -> Iterator[None]:
    now = _get_state()
    _set_state(state)
    try:
        yield
    finally:
        _set_state(now)


class Checkpoint(Function):
    """A whole call as one node, from the Variables that it read to those that it returned."""

    nests = True

    def __init__(self, call: Callable[[], Any]) -> None:
        self.call, self.state = call, current()
        self.random_state = _get_state()

    def run(self) -> Any:
        """Make the call without a graph, and put this node behind its results."""
        self.first = first = _Run()
        with using_state(record=False, observers=(*self.state.observers, first)):
            result = self.call()
        leaves, structure = trees.flatten(result)
        self.places = [i for i, y in enumerate(leaves) if y in first.made and y.requires_grad]
        first.made.clear()
        if not (self.places and first.sources):
            return result
        self.values = tuple(leaves[i]._data for i in self.places)
        self.selects = first.selects
        outputs = self(*first.sources)
        for i, y in zip(self.places, trees.contents(outputs), strict=True):
            leaves[i] = y
        return trees.unflatten(structure, leaves)

    def forward(self, *sources: Array) -> tuple[Array, ...]:
        return self.values

    def pull(
        self,
        needs: Sequence[bool],
        gys: Sequence[Any],
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        create_graph: bool,
        masked: bool = False,
    ) -> Sequence[Any]:
        for x, recorded in zip(inputs, self.inputs, strict=True):
            if x is not recorded:
                raise RuntimeError(x._data.message)  # it was overwritten since
        again = _Run()
        observers = (*current().observers, _Rerun(self.first), again)
        modes = {**self.state._asdict(), "observers": observers}
        with reopened(self.values):
            with _random_state(self.random_state), using_state(**modes):
                leaves = trees.flatten(self.call())[0]
            again.made.clear()
            ys = [y for i, y in enumerate(leaves) if i in self.places]
            self._check(ys, again)
            targets = [x for x, need in zip(inputs, needs, strict=True) if need]
            found = gradients(ys, gys, targets, again.since, create_graph, masked)
        return [found.get(x) for x in inputs]

    def _check(self, ys: list[Any], again: _Run) -> None:
        known = set(self.inputs)
        # Variables that the call makes for itself are new each time, and belong to no graph.
        strangers = [x for x in again.sources if x.creator and x not in known]
        if strangers or len(again.sources) != len(known) or not agree(ys, self.values):
            raise RuntimeError(
                "checkpoint: the function gave another result when backward ran it again. It must "
                "not depend on what has changed since: a loop variable in a closure, a refilled "
                "array, a recurrent layer's state, or a random generator other than np.random"
            )

    def release(self) -> None:
        super().release()
        del self.call, self.values, self.first


def _call(fun: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    state = current()
    forward_mode = any(isinstance(o, Tangents) for o in state.observers) or any(
        isinstance(x, Dual) for x in trees.contents((args, kwargs))
    )
    if forward_mode or not state.record:
        return fun(*args, **kwargs)
    # The caller may go on to change its lists and dicts.
    args, kwargs = trees.replace_contents((args, kwargs), lambda x: x)
    return Checkpoint(lambda: fun(*args, **kwargs)).run()


def checkpoint(fun: Callable[..., Any]) -> Callable[..., Any]:
    """`fun` with the same results and derivatives, but without the memory of its graph.

    The backward pass runs `fun` again, with the same random numbers and the same `Config`.
    Parameters that `fun` reads from a closure or a Layer get their gradients as usual.

    >>> from dezero import grad
    >>> grad(checkpoint(lambda x: np.sin(np.sin(x))))(0.0)
    array(1.)
    """
    if not isinstance(fun, FunctionType):
        # A model finds the Layer in a partial, and can copy and pickle it.
        return functools.partial(_call, fun)
    return functools.wraps(fun, updated=())(lambda *args, **kwargs: _call(fun, *args, **kwargs))
