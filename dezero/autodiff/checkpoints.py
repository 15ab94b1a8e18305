"""Gradient checkpointing: keep no graph of a call, and run it again in the backward pass."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FunctionType
from typing import Any
from weakref import WeakSet

import numpy as np

from dezero import trees
from dezero.autodiff.arguments import agree, settled
from dezero.autodiff.arrays import TracedArray, like_arrays, own_copy
from dezero.autodiff.dual import Dual
from dezero.autodiff.forward import Tangents
from dezero.autodiff.partial import PartialPass, node_of
from dezero.core.backward import BackwardPass
from dezero.core.config import Observer, current, using_state
from dezero.core.function import Function
from dezero.core.node import Node, next_number
from dezero.core.variable import Variable
from dezero.core.versions import clock
from dezero.cuda import Array
from dezero.functions.arrays.assignment import Write
from dezero.functions.arrays.memory import Window
from dezero.functions.elementwise import masking
from dezero.functions.elementwise.selection import Where
from dezero.functions.networks.dropout import Dropout
from dezero.functions.networks.normalization import BatchNorm
from dezero.functions.networks.state import Store
from dezero.ir.batched import reopened
from dezero.ir.tracer import active
from dezero.random import Draw


def _get_state() -> Any:
    """NumPy's global generator; None while `compile` traces, as nothing is drawn then."""
    return None if active.get() else np.random.get_state(legacy=False)


def _set_state(state: Any) -> None:
    if state is not None:
        np.random.set_state(state)


class _Run(Observer):
    """Finds the differentiable Nodes that a call reads, in arguments or anywhere else.

    Attributes:
        masks: Each draw, or None where winding NumPy's generator back gives it again.
        skips: Lazy layers draw their weights in one run only. For each such weight, the state of
            the generator when it is first read.
        selects: A `where` was among the operations.
        buffers: The Node that each Buffer had before the call changed it.
    """

    def __init__(self) -> None:
        self.time, self.first_number = clock.now, next_number()
        self.made: WeakSet[Node] = WeakSet()
        self.sources: dict[Node, None] = {}
        self.selects = False
        self.buffers: dict[Variable, Node] = {}
        self.masks: list[Array] = []
        self.skips: dict[Node, Any] = {}
        self.skipped = {x for o in current().observers if isinstance(o, _Rerun) for x in o.skips}

    def has_made(self, x: Node | None) -> bool:
        """Whether an operation of this call made `x`."""
        return x is not None and (
            x in self.made or bool(x.creator and x.number > self.first_number)
        )

    def forward(self, function: Any, xs: Sequence[Node], ys: Sequence[Node]) -> None:
        if isinstance(function, Write) and xs[0].number < self.first_number:
            raise TypeError(
                "checkpoint: the function writes into an array from outside, which a second run "
                "would change again. Pass the array as an argument, or write into a copy"
            )
        for x in xs:
            if x.requires_grad and not self.has_made(x):
                self.sources[x] = None
            just_drawn = x.replaced is not None and x.replaced.time > self.time
            if x not in self.skips and (just_drawn or x in self.skipped):
                self.skips[x] = _get_state()
        self.made.update(ys)
        if isinstance(function, Store):
            self.buffers.setdefault(function.target, function.target._node)
        self.selects |= isinstance(function, Where) or getattr(function, "selects", False)
        if isinstance(function, Dropout | Draw):
            self.masks.append(None if type(function.keep) is np.ndarray else function.keep)


class _Rerun(Observer):
    """Gives a call the random numbers of its first run, and spares the running statistics."""

    def __init__(self, first: _Run) -> None:
        self.masks, self.skips = iter(first.masks), dict(first.skips)

    def enter(self, function: Any) -> None:
        if isinstance(function, Dropout | Draw) and (keep := next(self.masks, None)) is not None:
            function.keep = keep
        if isinstance(function, BatchNorm):
            function.avg_mean, function.avg_var = function.avg_mean.copy(), function.avg_var.copy()

    def forward(self, function: Any, xs: Sequence[Node], ys: Sequence[Node]) -> None:
        for x in xs:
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


@contextmanager
def _buffers(nodes: dict[Variable, Node]) -> Iterator[None]:
    now = {buffer: buffer._node for buffer in nodes}
    for buffer, node in nodes.items():
        buffer._node = node
    try:
        yield
    finally:
        for buffer, node in now.items():
            buffer._node = node


class Checkpoint(Function):
    """A whole call as one node, from the Variables that it read to those that it returned."""

    def __init__(self, call: Callable[[], Any]) -> None:
        self.call, self.state = call, current()
        self.random_state = _get_state()

    def run(self) -> Any:
        """Make the call without a graph, and put this node behind its results."""
        self.first = first = _Run()
        with using_state(record=False, observers=(*self.state.observers, first)):
            result = self.call()
        leaves, structure = trees.flatten(result)
        self.places = [
            i for i, y in enumerate(leaves) if first.has_made(node_of(y)) and y.requires_grad
        ]
        first.made.clear()
        if not (self.places and first.sources):
            return result
        self.values = tuple(leaves[i]._raw for i in self.places)
        self.selects = first.selects
        outputs = self(*map(Variable.new_handle, first.sources))
        for i, y in zip(self.places, trees.contents(outputs), strict=True):
            leaves[i] = like_arrays(y, leaves[i])
        return trees.unflatten(structure, leaves)

    def forward(self, *sources: Array) -> tuple[Array, ...]:
        return self.values

    def pull(self, backward: BackwardPass, needs: Any, gys: Any, xs: Any, ys: Any) -> Any:
        for x, recorded in zip(xs, self.sources, strict=True):
            if x is not recorded:
                raise RuntimeError(x.data.message)  # it was overwritten since
        again = _Run()
        observers = (*current().observers, _Rerun(self.first), again)
        modes = {**self.state._asdict(), "observers": observers}
        with reopened(self.values), _buffers(self.first.buffers):
            with _random_state(self.random_state), using_state(**modes):
                leaves = trees.flatten(self.call())[0]
            again.made.clear()
            outputs = [y for i, y in enumerate(leaves) if i in self.places]
            self._check(outputs, again)
            targets = [x for x, need in zip(xs, needs, strict=True) if need]
            results = list(map(node_of, outputs))
            inner = PartialPass(results, targets, backward.create_graph, again.first_number)
            if not masking.masked(backward).isdisjoint(ys):
                masking.mask(inner, results)
            found = inner.gradients(gys)
        if self.selects:
            masking.mask(backward, xs)
        return [found.get(x) for x in xs]

    def _check(self, ys: list[Any], again: _Run) -> None:
        known = set(self.sources)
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
    # The caller may go on to change its lists, dicts and arrays. Each run writes into copies.
    given = trees.contents((args, kwargs))
    kept = trees.replace_contents((args, kwargs), lambda x: own_copy(x) if _is_array(x) else x)

    def call() -> tuple[Any, list[Any]]:
        copies = trees.replace_contents(kept, lambda x: own_copy(x) if _is_array(x) else x)
        result = settled(fun(*copies[0], **copies[1]))
        return result, [
            own_copy(y) if isinstance(y, Window) else None for y in trees.contents(copies)
        ]

    result, written = Checkpoint(call).run()
    for x, y in zip(given, written, strict=True):
        if y is not None:
            x[...] = y
    return result


def _is_array(x: Any) -> bool:
    return isinstance(x, TracedArray | Window)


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
