"""Forward mode: each operation computes its outputs' tangents as soon as it has run."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from dezero.autodiff.boundary import Caller, Tree, as_value, derivatives_like, split_aux, zeros_for
from dezero.autodiff.reverse import transposed
from dezero.autodiff.table import WeakTable
from dezero.core import trees
from dezero.core.config import Observer, current, using_state
from dezero.core.function import Function
from dezero.core.operation import Operation, operand
from dezero.core.variable import Variable, as_input, constant, raw


class Pushing(Function):
    """A Function that is no built-in, yet has a forward rule of its own."""

    def push(
        self,
        tangents: Sequence[Any],
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        create_graph: bool,
    ) -> Sequence[Any]:
        """The counterpart of `pull`: one tangent per output, from one per input."""
        raise NotImplementedError


class Tangents(Observer):
    """One level of forward mode, inside a `with` block.

    A tangent lives as long as its Variable, and no graph is recorded for its sake. Tangents are
    computed in the modes of the code around the block: outer levels differentiate them, while
    this level and inner ones never see them. That keeps perturbations apart.
    """

    def __init__(self, caller: Caller) -> None:
        self.caller, self.table = caller, WeakTable()

    def __enter__(self) -> Self:
        state = current()
        self.record = self.caller.differentiates and state.record
        self.block = using_state(
            enable_backprop=True,
            record=self.record,
            transforms=state.transforms + 1,
            observers=(*state.observers, self),
        )
        self.block.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self.block.__exit__(*exception)
        self.table.clear()
        del self.block  # it refers back to this level

    def seed(self, x: Variable, tangent: Any) -> None:
        """Give `x` a tangent from the caller; None stands for zero."""
        if tangent is not None:
            connected = self.caller.differentiates
            self.table[x] = as_input(tangent) if connected else constant(raw(tangent))

    def of(self, y: Any) -> Any:
        """The tangent of a result, in memory of its own."""
        if y not in self.table:
            return zeros_for(y)
        with self._outside():
            return self.table.get(y).copy()

    def tracks(self, variable: Any) -> bool:
        return variable in self.table

    def forward(self, function: Any, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        tangents = [self.table.get(x) for x in inputs]
        if all(t is None for t in tangents) or not current().enable_backprop:
            return
        with self._outside():
            pushed = _push(function, tangents, inputs, outputs, self.caller.differentiates)
            for y, tangent in zip(outputs, pushed, strict=True):
                if tangent is not None and y.dtype.kind == "f":
                    tangent = np.broadcast_to(as_input(tangent), y.shape)
                    self.table[y] = tangent.astype(y.dtype, copy=False)

    revived = forward

    def _outside(self) -> using_state:
        observers = current().observers
        position = observers.index(self)
        checks = [o for o in observers[position:] if not isinstance(o, Tangents)]
        outer = (*observers[:position], *checks)
        return using_state(observers=outer, record=self.record, exposed=False)


def _push(
    f: Function,
    tangents: Sequence[Any],
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    create_graph: bool,
) -> Sequence[Any]:
    """One tangent per output: by the function's own rule, or else as the vjp of its vjp."""
    if isinstance(f, Pushing):
        return f.push(tangents, inputs, outputs, create_graph)
    if isinstance(f, Operation) and not f.overridden:
        y = outputs[0] if len(outputs) == 1 else tuple(outputs)
        pushed = f.without_cache().jvp(tangents, y, *map(operand, inputs))
        if pushed is not NotImplemented:
            return [pushed] if len(outputs) == 1 else pushed
    needs = [t is not None for t in tangents]
    name = f"{type(f).__name__}.backward"
    pushforward = transposed(lambda gys: f.pull(needs, gys, inputs, outputs, True), outputs, name)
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
        output, aux = split_aux(fun(*trees.unflatten(structure, inputs)), has_aux, "jvp")
        leaves, structure = trees.flatten(output)
        ys = [as_value(y, "jvp: the function's result") for y in leaves]
        dys = [level.of(y) for y in ys]
    pair = caller.release_all(structure, ys), caller.release_all(structure, dys)
    return (*pair, caller.release_tree(aux)) if has_aux else pair
