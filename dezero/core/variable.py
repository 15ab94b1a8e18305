"""Variable: an array that remembers the Function that made it."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from dezero import cuda
from dezero.core.backward import backpropagate
from dezero.core.config import current, using_state
from dezero.core.dispatch import table
from dezero.core.operators import ArrayLike
from dezero.core.versions import Overwritten, clock, note_write_in_place, written_in_place_since
from dezero.cuda import Array
from dezero.kernels.dtypes import unpacked

if TYPE_CHECKING:
    from dezero.core.function import Function


class Variable(ArrayLike):
    """An array in a computation graph.

    >>> x = Variable(np.array(3.0))
    >>> y = x * x + x
    >>> y.backward()
    >>> x.grad
    variable(7.0)

    Args:
        data: A NumPy or CuPy array of real numbers, or None to fill in later.
        name: A label for pictures of the graph.
        requires_grad: False makes a constant, toward which no gradient is computed.
    """

    creator: Function | None = None
    generation = 0
    name: str | None = None
    _grad: Variable | None = None
    _seeded = False  # Did the user assign `.grad`?
    _assigned_at = 0  # When `.data` was last assigned,
    _layout: tuple[tuple[int, ...], Any] | None = None  # the last shape and dtype that it had,
    _layout_since = 0  # and when it got those.

    def __init__(self, data: Array, name: str | None = None, requires_grad: bool = True) -> None:
        if (type(data) is not np.ndarray or data.dtype.kind not in "fiub") and data is not None:
            data = _checked(data)
        self._data: Array = data
        self.requires_grad = requires_grad
        self.creator, self.generation, self._grad, self.name = None, 0, None, name

    @property
    def data(self) -> Array:
        """The array. After an assignment, a backward that needs the old value raises."""
        return self if current().exposed and self._data is not None else self._data

    @data.setter
    def data(self, data: Any) -> None:
        old = self._data
        if data is old is not None:  # x.data -= ...
            note_write_in_place(old)
            return
        self._assigned_at = clock.tick()
        if old is not None:
            self._layout = (old.shape, old.dtype)
        if data is not None:
            data = _checked(as_operand(raw(data), like=old))
            if self._layout is not None and data.shape != self._layout[0]:
                self._layout_since = self._assigned_at
        self._data = data

    @property
    def grad(self) -> Any:
        """The gradient, a Variable, or None. One assigned before `backward()` is its seed."""
        return self._grad

    @grad.setter
    def grad(self, grad: Any) -> None:
        if grad is not None and not isinstance(grad, Variable):
            grad = constant(as_operand(grad, like=self._data))
        self._grad, self._seeded = grad, grad is not None

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return (self._data if self._data is not None else self.values()).shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements."""
        return (self._data if self._data is not None else self.values()).dtype

    @property
    def array_module(self) -> Any:
        """`numpy` or `cupy`, whichever holds the data."""
        return cuda.get_array_module(self._data)

    def values(self) -> Array:
        """The array; unlike `data`, never None."""
        if self._data is None:
            raise ValueError(f"Variable {self.name or '(unnamed)'} has no data yet")
        return self._data

    def set_creator(self, function: Function) -> None:
        """Record that `function` made this Variable."""
        self.creator = function
        self.generation = function.generation + 1

    def unchain(self) -> None:
        """Forget the creator, which makes this Variable a leaf."""
        self.creator = None

    def unchain_backward(self) -> None:
        """Cut the whole graph behind the creator, as truncated backpropagation does."""
        pending = list(self.creator.inputs) if self.creator else []
        while pending:
            x = pending.pop()
            if (function := x.creator) is not None:
                pending.extend(function.inputs)
                for y in (x, *function.live_outputs()):
                    y.unchain()

    def detach(self) -> Variable:
        """A constant that shares this Variable's array."""
        return Variable(self._data, self.name, requires_grad=False)

    def cleargrad(self) -> None:
        """Forget the gradient, which `backward()` would otherwise add to."""
        self._grad = None

    def backward(
        self, retain_grad: bool = False, create_graph: bool = False, retain_graph: bool = True
    ) -> None:
        """Add the gradient of this Variable's sum to the `.grad` of each leaf behind it.

        Args:
            retain_grad: Also set `.grad` on intermediate Variables.
            create_graph: Record the backward pass, so that gradients can be differentiated.
            retain_graph: False frees the graph on the way; it cannot be run again.
        """
        if not self.requires_grad:
            warnings.warn(
                "backward() on a constant does nothing: no differentiable Variable leads to it. "
                "To differentiate a gradient, compute it with create_graph=True",
                stacklevel=2,
            )
            return
        seeded = self._seeded and self._grad is not None
        if seeded and self.grad.shape != self.shape:
            raise ValueError(f"backward: the seed has shape {self.grad.shape}, not {self.shape}")
        seed = self.grad.values() if seeded else unpacked(unit_gradient(self.values()))
        if create_graph:
            seed = self.grad if seeded else constant(seed)
        if seed.dtype.kind in "ub":  # a gradient needs a sign
            seed = seed.astype(np.int64)
        grads = backpropagate({self: seed}, create_graph, retain_graph, retain_grad)
        if seeded and (retain_grad or self.creator is None):
            del grads[self]  # the seed stays in place
        if create_graph:
            with using_state(enable_backprop=True, record=True):
                for x, gx in grads.items():
                    x._store(gx)
                    if gx is not None:
                        x.grad.requires_grad = True  # even if constant, it is there to be used
        else:
            for x, gx in grads.items():
                x._store(gx)

    def _store(self, grad: Any) -> None:
        if self._grad is not None and self.creator is None:
            grad = grad + (self._grad if isinstance(grad, Variable) else self._grad.values())
            if grad.dtype != self.dtype and self.dtype.kind == "f":
                grad = grad.astype(self.dtype)
        if grad is not None and not isinstance(grad, Variable):
            grad = Variable(grad, None, False)
        self._grad, self._seeded = grad, False

    def as_of(self, time: int, reader: str) -> Variable:
        """This Variable if it still has the value it had at `time`; else one that raises on use."""
        if self._assigned_at <= time and not written_in_place_since(self._data, time):
            return self
        layout = self._layout if self._data is None else (self.shape, self.dtype)
        lost = Variable(None, self.name, self.requires_grad)
        lost._data = Overwritten(
            f"{reader}: backward needs {self.name or 'a value'} as it was in the forward pass, but "
            "its .data was changed since. Call backward() before the update, or run forward again",
            layout if self._layout_since <= time else None,
        )
        return lost

    def to_cpu(self) -> None:
        """Move the data and the gradient to NumPy."""
        self._move(cuda.as_numpy)

    def to_gpu(self) -> None:
        """Move the data and the gradient to CuPy."""
        self._move(cuda.as_cupy)

    def _move(self, convert: Any) -> None:
        for x in (self, self._grad):
            if x is not None and x._data is not None:
                x._data = convert(x._data)

    def item(self) -> Any:
        """The only element as a Python number; under a transform, as a 0-d Variable."""
        if self._is_transformed():
            return self.reshape(())
        return self._export("item()", refuse=False).item()

    def tolist(self) -> Any:
        """The elements in nested lists, each as `item` gives it."""
        if self._is_transformed():
            return [row.tolist() for row in self] if self.ndim else self
        return self._export("tolist()", refuse=False).tolist()

    def __float__(self) -> float:
        return float(self._export("float()", self._is_transformed()).item())

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self.values().item(), ndigits)

    def __int__(self) -> int:
        return int(self.values().item())

    def __index__(self) -> int:
        return self.values().__index__()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        scalar = self._is_transformed() and not self.shape and not current().exposed
        if scalar and dtype in (None, object):
            boxed = np.empty((), object)  # So np.array([a, b]) holds Variables: see `as_operand`.
            boxed[()] = self
            return boxed
        values = self._export("conversion to a NumPy array", self._carries_derivative())
        return np.asarray(values, dtype=dtype, copy=copy)

    def _carries_derivative(self) -> bool:
        state = current()
        tracked = self.requires_grad or any(o.tracks(self) for o in state.observers)
        return state.enable_backprop and tracked

    def _is_transformed(self) -> bool:
        return current().transforms > 0 and self._carries_derivative()

    def _export(self, how: str, refuse: bool) -> Array:
        if refuse or current().exposed:
            raise TypeError(
                f"{how} would drop this Variable's derivative. Write np.stack([a, b]) for "
                "np.array([a, b]), A @ x for A.dot(x) and np.sin for math.sin, or take .data to "
                "leave the graph on purpose"
            )
        return self.values()

    def __format__(self, spec: str) -> str:
        return format(self.values().item(), spec) if spec else repr(self)

    def __repr__(self) -> str:
        return "variable(" + str(self._data).replace("\n", "\n" + " " * 9) + ")"

    def __getstate__(self) -> dict[str, Any]:
        """Copies and pickles are leaves: they keep the values and leave the graph behind."""
        times = {"_assigned_at": 0, "_layout_since": 0}
        return {**vars(self), **times, "creator": None, "generation": 0}


class Parameter(Variable):
    """A Variable that layers collect and optimizers update."""


def _checked(data: Any) -> Array:
    if type(data) is np.float64 or type(data) is np.float32:
        return np.asarray(data)
    if hasattr(data, "as_array"):  # a stand-in, perhaps for a scalar
        data = data.as_array()
    elif isinstance(data, (np.generic, np.matrix)):
        data = np.asarray(data)
    elif (
        isinstance(data, ArrayLike)
        or hasattr(type(data), "mask")
        or not hasattr(data, "__array_function__")
    ):
        raise TypeError(
            f"a Variable holds a plain NumPy or CuPy array, not {type(data).__name__}: "
            "wrap numbers and lists in np.array(...)"
        )
    if data.dtype.kind not in "fiub":
        kind = "complex numbers" if data.dtype.kind == "c" else "data"
        raise TypeError(f"{kind} of dtype {data.dtype} cannot be differentiated: use real numbers")
    return data


def constant(data: Array) -> Variable:
    """A Variable toward which no gradient is computed."""
    return Variable(data, None, False)


def borrowed(data: Array, any_size: bool = False) -> Variable:
    """A constant of the caller's array. NumPy code refills its buffers, so transforms copy it.

    A large matrix is left shared: a loop that multiplies by it would keep a copy for each step.
    """
    state = current()
    if state.transforms and _holds_objects(data):
        return as_input(data)
    if state.transforms and state.record and _refillable(data):
        data = data.copy() if any_size or data.ndim < 2 or data.size <= 1024 else data
    return Variable(data, None, False)


def _holds_objects(data: Any) -> bool:
    return type(data) is np.ndarray and data.dtype.hasobject


def _refillable(data: Array) -> bool:
    return data.flags.writeable if type(data) is np.ndarray else cuda.is_cupy(data)


def raw(x: Any) -> Any:
    """The array inside a Variable; anything else as it is."""
    return x.values() if isinstance(x, ArrayLike) else x


def unit_gradient(y: Array) -> Array:
    """Ones like `y`. For integers they are int64, which has a sign and room to grow."""
    dtype = y.dtype if y.dtype.kind == "f" else np.int64
    return np.array(1, dtype) if type(y) is np.ndarray and not y.ndim else np.ones_like(y, dtype)


def as_operand(x: Any, like: Array = None) -> Any:
    """Arrays and Variables as they are; numbers and lists as arrays on the device of `like`.

    A Python number takes the dtype that NumPy would give it beside `like`. A list that holds
    Variables is stacked into one, as is an array that NumPy has filled with them.
    """
    x = x.tolist() if _holds_objects(x) else x
    if hasattr(type(x), "__array_function__"):
        if like is None or x.__class__ not in (int, float):
            return x
        number: Any = x  # a stand-in for a Python number
        return number.astype(np.result_type(like.dtype, x))
    if type(x) in (list, tuple) and (held := _first_variable(x)) is not None:
        return table[np.stack]([as_operand(item, held) for item in x])
    weak = like is not None and type(x) in (int, float)
    array = np.asarray(x, np.result_type(like.dtype, x) if weak else None)
    return cuda.get_array_module(like).asarray(_checked(array))


def _first_variable(x: Any) -> Any:
    if type(x) in (list, tuple):
        return next((found for found in map(_first_variable, x) if found is not None), None)
    return x if isinstance(x, ArrayLike) else None


def as_input(x: Any) -> Any:
    """A Variable as it is; an array, a number or a list as a constant Variable."""
    if isinstance(x, ArrayLike) or isinstance(x := as_operand(x), ArrayLike):
        return x
    return borrowed(x)


def as_array(x: Any, array_module: Any = np) -> Array:
    """A number as a 0-d array; anything else as it is."""
    return array_module.array(x) if np.isscalar(x) else x


def as_variable(obj: Any) -> Variable:
    """A Variable as it is; an array or a number as a new, differentiable Variable."""
    return obj if isinstance(obj, Variable) else Variable(as_array(obj))
