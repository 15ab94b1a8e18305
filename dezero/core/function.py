"""Function: one step of the graph, from input Variables to output Variables."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NoReturn, Self
from weakref import ref

from numpy import ndarray

from dezero import dtypes
from dezero.core import user_backward
from dezero.core.backward import BackwardPass
from dezero.core.config import compiled_call, current, layer_scope
from dezero.core.errors import check_real, explain
from dezero.core.node import SCALARS, Node
from dezero.core.operands import as_data, as_operand, as_result
from dezero.core.operators import ArrayLike
from dezero.core.variable import Variable, VariableRef
from dezero.core.versions import clock
from dezero.cuda import Array

_blank = object.__new__
"""Makes an object without its `__init__`. That of Variable would make another Node."""

_READY = SCALARS | {ndarray}
"""A built-in's result of one of these types needs no check or conversion."""

RECORD = frozenset(
    {"sources", "generation", "time", "scope", "several_outputs", "_results", "_inputs", "_before"}
)
"""The attributes in which a Function records its call. The others are its own."""


class Function:
    """Subclass this to define an operation: `forward` on arrays, `backward` on Variables.

    >>> import numpy as np
    >>> class Square(Function):
    ...     def forward(self, x):
    ...         return x * x
    ...
    ...     def backward(self, gy):
    ...         return 2 * self.inputs[0] * gy
    >>> x = Variable(np.array(3.0))
    >>> Square()(x).backward()
    >>> x.grad
    variable(6.0)
    """

    builtin = False  # True for an Operation, unless a subclass has replaced its `backward`.
    takes_complex = True  # False if its derivatives hold for real inputs only.

    # The record of a call.
    sources: tuple[Node, ...] = ()  # The Nodes that went in.
    _results: Any = ()  # The one that came out, or a tuple. Weakly, as they point back to it.
    several_outputs: tuple[tuple[Array, int], ...] = ()  # To make dropped ones again, if several.
    time = 0  # The clock of versions.py at the call.
    scope: Any = None  # The layers that made the call, for pictures of the graph.
    _before: list[Any] | None = None  # What it held before `forward` ran: see user_backward.py.

    def forward(self, *xs: Any, **unused: Any) -> Any:
        """Compute one array, or a tuple of them, from the input arrays."""
        raise NotImplementedError(f"{type(self).__name__} defines no forward")

    def backward(self, *gys: Any, **unused: Any) -> Any:
        """From one gradient per output, compute one per input (None for no gradient)."""
        raise NotImplementedError(f"{type(self).__name__} defines no backward")

    def __call__(self, *inputs: Any) -> Any:
        """Run `forward` and record the call. Returns a Variable, or a list of several."""
        # 1. Take the Nodes and the arrays out of the inputs.
        sources, xs = [], []
        generation = 0  # That of the outputs. It stays 0 if all inputs are constants.
        for x in inputs:
            node = x._node if isinstance(x, Variable) else self.as_node(x, inputs)
            if node is None:
                return self.call_otherwise(x, inputs)
            sources.append(node)
            xs.append(node.data)
            if node.requires_grad and node.generation >= generation:
                generation = node.generation + 1

        # 2. Run `forward`.
        state, builtin = current(), self.builtin
        if not self.takes_complex:
            check_real(type(self).__name__, *xs)
        if self._results:  # It has been called before.
            self._leave_call_to_a_copy()
        if not builtin:  # A user's `forward` gets true arrays, and we note what it keeps.
            if (call := compiled_call.get()) and call.takes(self):  # see compiler/opaque.py
                return call.run(self, Function.__call__, self, *inputs)
            xs, self._before = [node.array() for node in sources], user_backward.held_by(self)
        if observers := state.observers:
            for observer in observers:
                observer.enter(self)
        try:
            y = self.forward(*xs)
        except (TypeError, ValueError, IndexError, AttributeError) as error:
            explain(error, type(self).__name__, xs)
            raise

        # 3. Put each result into a new Node, and link the Nodes and the Function.
        requires_grad = generation > 0
        if requires_grad and state.record:
            creator, self.sources, self.time = self, tuple(sources), clock.now
            if scope := layer_scope.get():
                self.scope = scope
        else:
            creator, generation = None, 0
        kind = state.variable_class or Variable
        if isinstance(y, tuple):
            ys = [Node(as_result(part, self), requires_grad, creator, generation) for part in y]
            result = kind.of(ys[0]) if len(ys) == 1 else [kind.of(node) for node in ys]
            if creator is not None:
                self._set_results(ys)
        else:
            data = y if builtin and type(y) in _READY else as_result(y, self)
            output, result = Node(data, requires_grad, creator, generation), _blank(kind)
            result._node, output.handle = output, ref(result)
            if creator is not None:
                self._results = ref(output)
        if observers:
            for observer in observers:
                observer.forward(self, sources, ys if isinstance(y, tuple) else [output])
        return result

    def as_node(self, x: Any, inputs: tuple[Any, ...]) -> Node | None:
        """A constant Node for `x`, an array, a number or a list among the `inputs`.

        None means that the call must go through `call_otherwise`.
        """
        if x is None:  # an optional input, such as a bias
            return None if self.builtin and inputs[-1] is None else Node(None, False)
        if not (type(x) is ndarray and dtypes.is_supported(x.dtype)):
            x = as_operand(x, like=next((v for v in inputs if hasattr(v, "dtype")), None))
            if isinstance(x, ArrayLike):  # a list of Variables, now stacked; or a Dual
                return x._node if isinstance(x, Variable) else None
            x = as_data(x)
        return Node(current().border.constant(x, self), False)

    def call_otherwise(self, x: Any, inputs: tuple[Any, ...]) -> Any:
        """Make the call although the input `x` has no Node."""
        if x is None:
            return self(*inputs[:-1])  # without the missing last input
        return as_operand(x).apply(self, inputs)  # A Dual of forward mode takes the call over.

    def pull(
        self,
        backward: BackwardPass,
        needs: Sequence[bool],
        gys: Sequence[Any],
        xs: Sequence[Node],
        ys: Sequence[Node],
    ) -> Sequence[Any]:
        """What the backward pass calls: one gradient per input, from one per output.

        `xs` and `ys` are the Nodes that went in and came out, and `gys` the gradients of `ys`.
        None stands for zero, and will do for an input that `needs` none. A gradient that the
        Function keeps for itself must be returned as a view, so that the pass copies it.
        """
        return user_backward.run(self, needs, gys, xs, ys, backward.create_graph, Opaque)

    @cached_property
    def generation(self) -> int:
        """The greatest generation among the inputs."""
        return max((x.generation for x in self.sources), default=0)

    @property
    def inputs(self) -> tuple[Variable, ...]:
        """The input Variables of the recorded call."""
        kind = current().variable_class or Variable
        self._inputs = tuple(map(kind.of, self.sources))  # kept, to be the same ones next time
        return self._inputs

    @inputs.setter
    def inputs(self, xs: Iterable[Any]) -> None:
        self.sources = tuple(x._node for x in xs if isinstance(x, Variable))

    @property
    def outputs(self) -> tuple[Any, ...]:
        """Weak references to the output Variables of the recorded call."""
        return tuple(VariableRef(y) if (y := result()) else result for result in self._references())

    @outputs.setter
    def outputs(self, references: Iterable[Any]) -> None:
        self._set_results([y()._node for y in references if callable(y)])

    def _set_results(self, ys: Sequence[Node]) -> None:
        self._results = tuple(map(ref, ys))
        self.several_outputs = tuple([(y.data, y.number) for y in ys if len(ys) > 1])

    def _references(self) -> tuple[Any, ...]:
        """`_results` as a tuple. A single reference is kept without one, to save memory."""
        return self._results if type(self._results) is tuple else (self._results,)

    def live_results(self) -> list[Node]:
        """The Nodes that came out, as far as they still exist and have not been unchained."""
        return [y for result in self._references() if (y := result()) and y.creator is self]

    def all_results(self) -> list[Node]:
        """The Nodes that came out. One that the program has dropped is made again, as it was."""
        nodes: list[Any] = [result() for result in self._references()]
        for i, (data, number) in enumerate(self.several_outputs):
            if nodes[i] is None:
                nodes[i] = Node(data, True, self, self.generation + 1)
                nodes[i].number = number
        self._results = tuple(map(ref, nodes))
        return nodes

    def release(self) -> None:
        """Let go of what was kept for backward."""
        self.sources = self.several_outputs = self._inputs = ()

    def snapshot(self) -> Self:
        """A shallow copy that keeps the recorded call."""
        twin = copy.copy(self)
        vars(twin).update(vars(self))
        return twin

    def _leave_call_to_a_copy(self) -> None:
        """It is called again, and `forward` is about to overwrite what the last call needs."""
        twin = self.snapshot()
        vars(twin).update(user_backward.refilled_containers(self))
        for y in self.live_results():
            y.creator = twin
        for name in RECORD - {"_before"}:
            vars(self).pop(name, None)

    def __getstate__(self) -> dict[str, Any]:
        """Copies and pickles keep the settings and leave the graph behind."""
        return {name: value for name, value in vars(self).items() if name not in RECORD}


class Opaque(Function):
    """A value that depends on the inputs in an unknown way. Differentiating it raises."""

    def __init__(self, value: Array, message: str) -> None:
        self.value, self.message = value, message

    def forward(self, *xs: Array) -> Array:
        return self.value

    def pull(self, *args: Any, **unused: Any) -> NoReturn:
        raise RuntimeError(self.message)
