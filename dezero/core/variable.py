"""Variable: a program's handle on a value in the graph."""

from __future__ import annotations

import warnings
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Self
from weakref import ref

import numpy as np
from numpy import ndarray

from dezero import cuda, dtypes
from dezero.core import versions
from dezero.core.backward import BackwardPass
from dezero.core.config import compiled_call, current, layer_scope, using_state
from dezero.core.node import Node, Number, next_number
from dezero.core.operands import as_array, as_data, as_operand, raw, unit_gradient
from dezero.core.operators import ArrayLike
from dezero.cuda import Array

if TYPE_CHECKING:
    from dezero.core.function import Function


def _of_node(field: str, doc: str) -> Any:
    """An attribute that a Variable reads from its Node, and writes to it."""
    return property(attrgetter(f"_node.{field}"), lambda x, v: setattr(x._node, field, v), doc=doc)


class Variable(ArrayLike):
    """An array in a computation graph.

    >>> x = Variable(np.array(3.0))
    >>> y = x * x + x
    >>> y.backward()
    >>> x.grad
    variable(7.0)

    Args:
        data: A NumPy or CuPy array of numbers, or None to fill in later.
        name: A label for pictures of the graph.
        requires_grad: False makes a constant, toward which no gradient is computed.
    """

    # A Variable holds little but `_node`. These read and write the fields of that Node.
    name = _of_node("name", "A label for pictures of the graph, or None.")
    creator = _of_node("creator", "The Function that made it, or None for a leaf.")
    generation = _of_node("generation", "The length of the longest path from a leaf.")
    requires_grad = _of_node("requires_grad", "False for a constant.")
    _seed: Any = None  # A weak reference to the gradient that the program last assigned.

    def __init__(self, data: Array, name: str | None = None, requires_grad: bool = True) -> None:
        if data is not None and not (type(data) is ndarray and dtypes.is_supported(data.dtype)):
            data = as_data(data)
        self._node = node = Node(data, requires_grad)
        node.name, node.handle, node.kind = name, ref(self), type(self)

    @classmethod
    def of(cls, node: Node) -> Variable:
        """The handle on `node`. If the program has dropped it, or moved it on, a new one."""
        x = node.handle() if node.handle else None
        if isinstance(node, Number):  # Programs see the 2 of `2 * x` as a constant Variable.
            x = x if x is not None else constant(as_operand(node.data))
        elif x is None or x._node is not node:
            x = (node.kind or cls).new_handle(node)
        node.handle = ref(x)
        return x

    @classmethod
    def new_handle(cls, node: Node) -> Self:
        """Another handle on `node`, which the node does not know of."""
        x = object.__new__(cls)
        x._node = node
        return x

    @property
    def data(self) -> Array:
        """The array. After an assignment, a backward that needs the old value raises."""
        return self._node.array()

    @data.setter
    def data(self, data: Any) -> None:
        node = self._node
        if data is not None and data is not node.data:
            data = as_data(as_operand(raw(data), like=node.data))
        versions.assign(node, data)

    @property
    def grad(self) -> Any:
        """The gradient, a Variable, or None. One assigned before `backward()` is its seed."""
        node = self._node
        if node.grad is not None and not isinstance(node.grad, Variable):  # as backward left it
            node.grad = constant(node.grad)
        return node.grad

    @grad.setter
    def grad(self, grad: Any) -> None:
        if grad is not None and not isinstance(grad, Variable):
            grad = constant(as_operand(grad, like=self._raw))
        self._node.grad, self._seed = grad, None if grad is None else ref(grad)

    # The same for the package's own use: assigning these checks nothing and moves no clock.
    # The name must not be `_data`, which `np.ma` takes from any object that has it.
    _raw = property(data.fget, lambda x, data: setattr(x._node, "data", data))  # type: ignore[attr-defined]
    _grad = property(grad.fget, lambda x, grad: setattr(x._node, "grad", grad))  # type: ignore[attr-defined]

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        data = self._node.data
        return (self.values() if data is None else data).shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements."""
        data = self._node.data
        return (self.values() if data is None else data).dtype

    @property
    def array_module(self) -> Any:
        """`numpy` or `cupy`, whichever holds the data."""
        return cuda.get_array_module(self._raw)

    def values(self) -> Array:
        """The array; unlike `data`, never None."""
        if (data := self._node.array()) is None:
            raise ValueError(f"Variable {self.name or '(unnamed)'} has no data yet")
        return data

    def backward(
        self, retain_grad: bool = False, create_graph: bool = False, retain_graph: bool = True
    ) -> None:
        """Add the gradient of this Variable's sum to the `.grad` of each leaf behind it.

        Args:
            retain_grad: Also set `.grad` on intermediate Variables.
            create_graph: Record the backward pass, so that gradients can be differentiated.
            retain_graph: False frees the graph on the way; it cannot be run again.
        """
        y = self._node
        if not y.requires_grad:
            warnings.warn(
                "backward() on a constant does nothing: no differentiable Variable leads to it. "
                "To differentiate a gradient, compute it with create_graph=True",
                stacklevel=2,
            )
            return
        if create_graph and not current().record:  # It is recorded even inside `no_grad()`.
            with using_state(enable_backprop=True, record=True):
                return Variable.backward(self, retain_grad, create_graph, retain_graph)
        if not create_graph and (call := compiled_call.get()):  # see compiler/opaque.py
            call.losses.add(y)

        # Start from a gradient that the program has assigned, but not from an earlier result.
        seeded = y.grad is not None and self._seed is not None and self._seed() is y.grad
        gy = self._checked_seed() if seeded else unit_gradient(self.values())
        backward = BackwardPass(create_graph, retain_graph, retain_grad)
        grads = backward.run({y: as_input(gy) if create_graph else raw(gy)})
        if seeded and (retain_grad or y.creator is None):
            del grads[y]  # the seed stays in place
        for x, gx in grads.items():
            store_gradient(x, gx, create_graph)

    def _checked_seed(self) -> Variable:
        """The assigned gradient, in a dtype that can hold negative values."""
        seed = self.grad
        if seed.shape != self.shape:
            raise ValueError(f"backward: the seed has shape {seed.shape}, not {self.shape}")
        has_sign = dtypes.is_differentiable(seed.dtype) or dtypes.is_signed_integer(seed.dtype)
        return seed if has_sign else seed.astype(np.int64)

    def cleargrad(self) -> None:
        """Forget the gradient, which `backward()` would otherwise add to."""
        self._node.grad = None

    def set_creator(self, function: Function) -> None:
        """Record that `function` made this Variable."""
        node = self._node
        node.creator, node.generation = function, function.generation + 1
        node.number = next_number()

    def unchain(self) -> None:
        """Forget the creator, which makes this Variable a leaf."""
        self._node.creator = None

    def unchain_backward(self) -> None:
        """Cut the whole graph behind the creator, as truncated backpropagation does."""
        pending = list(self.creator.sources) if self.creator else []
        while pending:
            x = pending.pop()
            if (function := x.creator) is not None:
                pending.extend(function.sources)
                for y in (x, *function.live_results()):
                    y.creator = None

    def detach(self) -> Variable:
        """A constant that shares this Variable's array."""
        return Variable(self._raw, self.name, requires_grad=False)

    def to_cpu(self) -> None:
        """Move the data and the gradient to NumPy."""
        self._move(cuda.as_numpy)

    def to_gpu(self) -> None:
        """Move the data and the gradient to CuPy."""
        self._move(cuda.as_cupy)

    def _move(self, convert: Any) -> None:
        for x in (self, self._grad):
            if x is not None and x._raw is not None:
                x._raw = convert(x._raw)

    def _carries_derivative(self) -> bool:
        """Whether turning it into a plain array would lose a derivative: see border.py."""
        state, node = current(), self._node
        tracked = node.requires_grad or any(o.tracks(node) for o in state.observers)
        return state.enable_backprop and tracked

    def __repr__(self) -> str:
        return "variable(" + str(self._raw).replace("\n", "\n" + " " * 9) + ")"

    def __getstate__(self) -> dict[str, Any]:
        """Copies and pickles are leaves: they keep the values and leave the graph behind."""
        own = {name: x for name, x in vars(self).items() if name not in ("_node", "_seed")}
        kept = {key: getattr(self, key) for key in ("_grad", "name", "requires_grad")}
        return own | kept | {"_data": self._raw}  # the name that saved pickles use

    def __setstate__(self, state: dict[str, Any]) -> None:
        Variable.__init__(self, None)
        for name, value in state.items():
            setattr(self, "_raw" if name == "_data" else name, value)


class Parameter(Variable):
    """A Variable that layers collect and optimizers update."""

    def __isub__(self, other: Any) -> Any:
        if self._node.grad is not None and layer_scope.get() is None:
            warnings.warn(
                "`p -= ...` makes a new Variable and leaves the Parameter as it was. To update it, "
                "write p.data -= lr * p.grad.data",
                stacklevel=2,
            )
        return self - other


def store_gradient(x: Node, gx: Any, create_graph: bool) -> None:
    """A leaf adds up the gradients of all passes. Any other Node shows only the latest."""
    if gx is None or not x.requires_grad:
        x.grad = None
        return
    if x.grad is not None and x.creator is None:
        gx = gx + (x.grad if create_graph else raw(x.grad))
        if gx.dtype != x.data.dtype:
            gx = dtypes.as_derivative(gx, x.data.dtype)
    if create_graph:
        gx.requires_grad = True  # even a constant gradient can be differentiated
    x.grad = gx


def constant(data: Array) -> Variable:
    """A Variable toward which no gradient is computed."""
    return Variable(data, None, False)


def as_input(x: Any) -> Any:
    """A Variable as it is; an array, a number or a list as a constant Variable."""
    if not isinstance(x, ArrayLike):
        x = as_operand(x)  # which turns a list of Variables into one Variable
        if not isinstance(x, ArrayLike):
            return constant(current().border.constant(x))
    return x._ordinary() if x._stands_for_array else x  # see autodiff/arrays.py


def as_variable(obj: Any) -> Variable:
    """A Variable as it is; an array or a number as a new, differentiable Variable."""
    return obj if isinstance(obj, Variable) else Variable(as_array(obj))


class VariableRef(ref[Any]):
    """A weak reference to a Node that, when called, gives its Variable."""

    def __call__(self) -> Variable | None:
        node = super().__call__()
        return None if node is None else (current().variable_class or Variable).of(node)
