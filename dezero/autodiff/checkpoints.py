"""Gradient checkpointing: keep no graph of a call, and run it again in the backward pass."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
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


class _FirstRun(Observer):
    """Finds the differentiable Variables that a call reads, in arguments or anywhere else."""

    def __init__(self) -> None:
        self.sources: dict[Variable, None] = {}
        self.made = WeakTable()
        self.masks: list[Array] = []

    def forward(self, function: Any, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        self.sources.update({x: None for x in inputs if x.requires_grad and x not in self.made})
        for y in outputs:
            self.made[y] = True
        if isinstance(function, Dropout):  # only NumPy's generator can be wound back
            self.masks.append(None if type(function.keep) is np.ndarray else function.keep)


class _SecondRun(Observer):
    """Gives dropout its masks again, and keeps batch norm from counting a batch twice."""

    def __init__(self, masks: Sequence[Array]) -> None:
        self.masks = iter(masks)

    def enter(self, function: Any) -> None:
        if function.inputs:  # a backward step
            return
        if isinstance(function, Dropout) and (keep := next(self.masks, None)) is not None:
            function.keep = keep
        if isinstance(function, BatchNorm):
            function.avg_mean, function.avg_var = function.avg_mean.copy(), function.avg_var.copy()


@contextmanager
def _random_state(state: Any) -> Iterator[None]:
    now = np.random.get_state(legacy=False)
    np.random.set_state(state)
    try:
        yield
    finally:
        np.random.set_state(now)


class Checkpoint(Function):
    """A whole call as one node, from the Variables that it read to those that it returned."""

    def __init__(self, call: Callable[[], Any]) -> None:
        self.call, self.state = call, current()
        self.random_state = np.random.get_state(legacy=False)

    def run(self) -> Any:
        """Make the call without a graph, and put this node behind its results."""
        first = _FirstRun()
        with using_state(record=False, observers=(*self.state.observers, first)):
            result = self.call()
        leaves, structure = trees.flatten(result)
        self.places = [i for i, y in enumerate(leaves) if y in first.made and y.requires_grad]
        first.made.clear()
        if not (self.places and first.sources):
            return result
        self.masks, self.values = first.masks, tuple(leaves[i]._data for i in self.places)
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
    ) -> Sequence[Any]:
        for x, recorded in zip(inputs, self.inputs, strict=True):
            if x is not recorded:
                raise RuntimeError(x._data.message)  # it was overwritten since
        since, reads = clock.tick(), _FirstRun()
        observers = (*current().observers, _SecondRun(self.masks), reads)
        modes = {**self.state._asdict(), "observers": observers}
        with reopened(self.values):
            with _random_state(self.random_state), using_state(**modes):
                leaves = trees.flatten(self.call())[0]
            reads.made.clear()
            ys = [y for i, y in enumerate(leaves) if i in self.places]
            self._check(ys, reads)
            targets = [x for x, need in zip(inputs, needs, strict=True) if need]
            found = gradients(ys, gys, targets, since, create_graph)
        return [found.get(x) for x in inputs]

    def _check(self, ys: list[Any], reads: _FirstRun) -> None:
        known = set(self.inputs)
        # Variables that the call makes for itself are new each time, and belong to no graph.
        strangers = [x for x in reads.sources if x.creator and x not in known]
        if strangers or len(reads.sources) != len(known) or not agree(ys, self.values):
            raise RuntimeError(
                "checkpoint: the function gave another result when backward ran it again. It must "
                "not depend on what has changed since: a loop variable in a closure, a refilled "
                "array, a recurrent layer's state, or a random generator other than np.random"
            )

    def release(self) -> None:
        super().release()
        del self.call, self.values, self.masks


def checkpoint(fun: Callable[..., Any]) -> Callable[..., Any]:
    """`fun` with the same results and derivatives, but without the memory of its graph.

    The backward pass runs `fun` again, with the same random numbers and the same `Config`.
    Parameters that `fun` reads from a closure or a Layer get their gradients as usual.

    >>> from dezero import grad
    >>> grad(checkpoint(lambda x: np.sin(np.sin(x))))(0.0)
    array(1.)
    """

    @functools.wraps(fun, updated=())
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        state = current()
        forward_mode = any(isinstance(o, Tangents) for o in state.observers) or any(
            isinstance(x, Dual) for x in trees.contents((args, kwargs))
        )
        if forward_mode or not state.record:
            return fun(*args, **kwargs)
        # The caller may go on to change its lists and dicts.
        args, kwargs = trees.replace_contents((args, kwargs), lambda x: x)
        return Checkpoint(lambda: fun(*args, **kwargs)).run()

    return checkpointed
