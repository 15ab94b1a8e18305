"""Forward mode: each operation computes its outputs' tangents as soon as it has run."""

from collections.abc import Callable, Sequence
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from dezero import dtypes, trees
from dezero.autodiff.arguments import (
    Caller,
    Tree,
    as_value,
    derivatives_like,
    handed_over,
    settled,
    split_aux,
    zeros_for,
)
from dezero.autodiff.border import inside_transform
from dezero.autodiff.reverse import transposed
from dezero.core.backward import BackwardPass
from dezero.core.config import Observer, current, using_state
from dezero.core.function import Function
from dezero.core.node import Node
from dezero.core.operation import Operation, operands
from dezero.core.variable import Variable, as_input, constant, raw


class Pushing(Function):
    """A Function that is no built-in, yet has a forward rule of its own."""

    def push(
        self,
        tangents: Sequence[Any],
        xs: Sequence[Node],
        ys: Sequence[Node],
        create_graph: bool,
    ) -> Sequence[Any]:
        """The counterpart of `pull`: one tangent per output, from one per input."""
        raise NotImplementedError


class Tangents(Observer):
    """One level of forward mode, inside a `with` block.

    A tangent lives as long as its Node, and no graph is recorded for its sake. Tangents are
    computed in the modes of the code around the block: outer levels differentiate them, while
    this level and inner ones never see them. That keeps perturbations apart.
    """

    def __init__(self, caller: Caller) -> None:
        self.caller = caller
        self.table: WeakKeyDictionary[Node, Any] = WeakKeyDictionary()
        # For a Function with several outputs, the tangents by the Nodes' numbers. An output that
        # the program has dropped is made again if a derivative reads it.
        self.of_outputs: WeakKeyDictionary[Any, dict[int, Variable]] = WeakKeyDictionary()

    def __enter__(self) -> Self:
        state = current()
        self.record = self.caller.differentiates and state.record
        observers = (*state.observers, self)
        self.block = inside_transform(enable_backprop=True, record=self.record, observers=observers)
        self.border = self.block.__enter__()
        return self

    def __exit__(self, *exception: Any) -> None:
        self.table.clear()
        self.of_outputs.clear()
        vars(self).pop("block").__exit__(*exception)  # it refers back to this level

    def seed(self, x: Variable, tangent: Any) -> None:
        """Give `x` a tangent from the caller; None stands for zero."""
        if tangent is not None:
            connected = self.caller.differentiates
            self.table[x._node] = as_input(tangent) if connected else constant(raw(tangent))

    def of(self, y: Any) -> Any:
        """The tangent of a result, in memory of its own."""
        if not self.tracks(y._node):
            return zeros_for(y)
        with self._outside():
            return self.find(y._node).copy()

    def find(self, node: Node) -> Any:
        """The tangent of a Node, or None."""
        tangent = self.table.get(node)
        if tangent is None and node.creator and node.creator.several_outputs:
            return self.of_outputs.get(node.creator, {}).get(node.number)
        return tangent

    def tracks(self, node: Node) -> bool:
        return self.find(node) is not None

    def forward(self, function: Any, xs: Sequence[Node], ys: Sequence[Node]) -> None:
        tangents = list(map(self.find, xs))
        if all(t is None for t in tangents) or not current().enable_backprop:
            return
        with self._outside():
            pushed = push_through(function, tangents, xs, ys, self.caller.differentiates)
            for y, tangent in zip(ys, pushed, strict=True):
                if tangent is not None and dtypes.is_differentiable(y.data.dtype):
                    tangent = np.broadcast_to(as_input(tangent), y.data.shape)
                    self.table[y] = dtypes.as_derivative(tangent, y.data.dtype)
        if function.several_outputs:
            found = {y.number: self.table[y] for y in ys if y in self.table}
            self.of_outputs.setdefault(function, {}).update(found)

    def _outside(self) -> using_state:
        observers = current().observers
        position = observers.index(self)
        checks = [o for o in observers[position:] if not isinstance(o, Tangents)]
        outer = (*observers[:position], *checks)
        return using_state(observers=outer, record=self.record, variable_class=None)


def push_through(
    f: Function,
    tangents: Sequence[Any],
    inputs: Sequence[Node],
    outputs: Sequence[Node],
    create_graph: bool,
) -> Sequence[Any]:
    """One tangent per output: by the function's own rule, or else as the vjp of its vjp."""
    if isinstance(f, Pushing):
        return f.push(tangents, inputs, outputs, create_graph)
    if isinstance(f, Operation) and not f.overridden:
        ys = operands(outputs)
        y = ys[0] if len(ys) == 1 else tuple(ys)
        pushed = f.without_cache().jvp(tangents, y, *operands(inputs))
        if pushed is not NotImplemented:
            return [pushed] if len(outputs) == 1 else pushed
    needs = [t is not None for t in tangents]
    name = f"{type(f).__name__}.backward"

    def pullback(gys: Sequence[Any]) -> Sequence[Any]:
        return f.pull(BackwardPass(create_graph=True), needs, gys, inputs, outputs)

    pushforward = transposed(pullback, operands(outputs), name)
    return pushforward(tangents, create_graph)


def jvp(
    fun: Callable[..., Any],
    primals: Sequence[Tree],
    tangents: Sequence[Tree],
    has_aux: bool = False,
) -> tuple[Any, ...]:
    """`fun(*primals)` and its derivative along `tangents`, then `aux` if `has_aux`.

    On numbers and arrays no graph is kept, so memory does not grow with the number of steps.

    >>> jvp(lambda a, b: a * b, (2.0, 5.0), (1.0, 0.0))
    (array(10.), array(5.))

    Args:
        fun: A function of numbers, arrays, or trees of them.
        primals: Its arguments, as a tuple or a list.
        tangents: One direction for each, with its structure and shapes. None stands for zero.
        has_aux: `fun` returns `(output, aux)`.
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError(
            "jvp: primals and tangents must be tuples with one entry per argument, as in "
            f"jvp(f, (x,), (v,)), not {type(primals).__name__} and {type(tangents).__name__}"
        )
    caller = Caller.passing(primals, tangents)
    leaves, structure = trees.flatten(tuple(primals))
    inputs = [caller.admit(x, "jvp") for x in leaves]
    moving = [x if x is not leaf else None for x, leaf in zip(inputs, leaves, strict=True)]
    directions = derivatives_like(moving, structure, tuple(tangents), "jvp: tangents")
    with Tangents(caller) as level:
        for x, direction in zip(inputs, directions, strict=True):
            level.seed(x, direction)
        result = fun(*trees.unflatten(structure, handed_over(inputs, leaves)))
        output, aux = split_aux(settled(result), has_aux, "jvp")
        leaves, structure = trees.flatten(output)
        ys = [as_value(y, "jvp: the function's result") for y in leaves]
        level.border.check(ys)
        dys = [level.of(y) for y in ys]
    pair = caller.release_all(structure, ys), caller.release_all(structure, dys)
    return (*pair, caller.release_tree(aux)) if has_aux else pair
