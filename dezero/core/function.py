"""Function: one node of the graph, from input Variables to output Variables."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, Self
from weakref import ref

import numpy as np
from numpy import asarray, ndarray

from dezero import cuda
from dezero.core import trees
from dezero.core.config import Observer, current, layer_scope
from dezero.core.operators import ArrayLike
from dezero.core.user_backward import run_user_backward
from dezero.core.variable import Parameter, Variable, as_array, as_operand, borrowed
from dezero.core.versions import clock
from dezero.cuda import Array

_blank = object.__new__
_ARRAYS = frozenset({np.ndarray, np.float32, np.float64})
_COMMON = frozenset({Variable, Parameter, np.ndarray, float, int})
_RECORD = frozenset({"inputs", "outputs", "generation", "time", "scope", "_ys", "_before"})


class Function:
    """Subclass this to define an operation: `forward` on arrays, `backward` on Variables.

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

    Attributes:
        inputs: The input Variables of the recorded call.
        outputs: Weak references to its outputs, which point back through `creator`.
        generation: The greatest generation among the inputs.
    """

    inputs: tuple[Variable, ...] = ()
    outputs: tuple[ref[Variable], ...] = ()
    generation = 0
    time = 0  # The clock of versions.py at the call.
    scope: Any = None  # The layers that made the call.
    _ys: tuple[Array, ...] = ()  # With several outputs: their arrays, should one be dropped.
    _before: list[Any] | None = None  # What a user's Function held before its forward ran.

    # What the backward pass may assume; see operation.py.
    builtin = elementwise = linear_map = selects = nests = sparse = unbatches = ordinary = False

    def forward(self, *xs: Any, **unused: Any) -> Any:
        """Compute one array, or a tuple of them, from the input arrays."""
        raise NotImplementedError(f"{type(self).__name__} defines no forward")

    def backward(self, *gys: Any, **unused: Any) -> Any:
        """From one gradient per output, compute one per input (None for no gradient)."""
        raise NotImplementedError(f"{type(self).__name__} defines no backward")

    def __call__(self, *inputs: Any) -> Any:
        """Run `forward` and record the call. Returns a Variable, or a list of several."""
        for x in inputs:
            if type(x) is not Variable and type(x) is not Parameter:
                for x in inputs:
                    if type(x) not in _COMMON and _takes_over(x):
                        return x.apply(self, inputs)
                inputs = self.wrap(inputs)
                break
        if self.outputs:
            self._hand_over()
        xs, generation, requires_grad = [], 0, False
        for x in inputs:
            xs.append(x._data)
            if x.requires_grad:
                requires_grad = True
                if x.generation > generation:
                    generation = x.generation

        state = current()
        observers, builtin = state.observers, self.builtin
        if observers or not builtin:
            self._prepare(observers)
        try:
            y = self.forward(*xs)
            if builtin and type(y) in _ARRAYS:  # one output, which needs no checks
                data, y = y if type(y) is ndarray else asarray(y), _blank(Variable)
                y._data, y.requires_grad = data, requires_grad
                outputs: Any = (y,)
            else:
                ys = y if isinstance(y, tuple) else (y,)
                outputs = [Variable(_as_output(y), None, requires_grad) for y in ys]
                y = outputs[0] if len(outputs) == 1 else outputs
        except (TypeError, ValueError, IndexError, AttributeError) as error:
            self._explain(error, xs)
            raise

        if requires_grad and state.record:
            self.inputs, self.generation = inputs, generation
            self.time, self.scope = clock.now, layer_scope.get()
            if y is not outputs:
                self.outputs = (ref(y),)
                y.creator, y.generation, y._grad = self, generation + 1, None
            else:
                self.outputs = tuple(map(ref, outputs))
                self._ys = tuple([output._data for output in outputs])
                for output in outputs:
                    output.set_creator(self)
        if observers:
            for observer in observers:
                observer.forward(self, inputs, outputs)
        return y

    def _prepare(self, observers: tuple[Observer, ...]) -> None:
        if not self.builtin:
            self._before = trees.contents(self.__getstate__())
        for observer in observers:
            observer.enter(self)

    def wrap(self, inputs: tuple[Any, ...]) -> tuple[Variable, ...]:
        """Turn the inputs that are not Variables into constants."""
        wrapped = []
        for x in inputs:
            if not isinstance(x, Variable):
                if not hasattr(x.__class__, "__array_function__"):
                    x = as_operand(x, like=next((v for v in inputs if hasattr(v, "dtype")), None))
                x = x if isinstance(x, Variable) else borrowed(x, self.elementwise)
            wrapped.append(x)
        return tuple(wrapped)

    def pull(
        self,
        needs: Sequence[bool],
        gys: Sequence[Any],
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        create_graph: bool,
    ) -> Sequence[Any]:
        """The engine's way into `backward`: one gradient per input, from one per output.

        Gradients are raw arrays or, with `create_graph`, Variables. None stands for zero, and
        may be returned for an input that `needs` none.
        """
        return run_user_backward(self, needs, gys, inputs, outputs, create_graph)

    def live_outputs(self) -> list[Variable]:
        """The outputs that still exist and still name this Function as their creator."""
        return [y for output in self.outputs if (y := output()) is not None and y.creator is self]

    def revive_outputs(self) -> list[Variable]:
        """All outputs, with those that the program dropped rebuilt: a derivative may read them."""
        found = [output() for output in self.outputs]
        outputs = [Variable(a) if y is None else y for y, a in zip(found, self._ys, strict=True)]
        dropped = [new for new, old in zip(outputs, found, strict=True) if old is None]
        if dropped:
            self.outputs = tuple(map(ref, outputs))
            for y in dropped:
                y.set_creator(self)
            for observer in current().observers:
                observer.revived(self, self.inputs, outputs)
        return outputs

    def release(self) -> None:
        """Let go of what was kept for backward."""
        self.inputs = self._ys = ()

    def snapshot(self) -> Self:
        """A shallow copy that keeps the recorded call."""
        twin = copy.copy(self)
        vars(twin).update(vars(self))
        return twin

    def _hand_over(self) -> None:
        """Called again: leave the previous call to a copy, before `forward` overwrites it."""
        twin, before = self.snapshot(), set(map(id, self._before or ()))
        for name, held in self.__getstate__().items():  # `forward` may also refill a list or a dict
            if type(held) in (list, dict) and not before.issuperset(map(id, trees.contents(held))):
                vars(twin)[name] = held.copy()
        for y in self.live_outputs():
            y.creator = twin
        self.inputs = self.outputs = self._ys = ()

    def _explain(self, error: Exception, xs: list[Array]) -> None:
        """Make an error from `forward` name the operation and, where it is known, the cause."""
        name = type(self).__name__
        if any(x is None for x in xs):
            raise ValueError(f"{name}: an input is a Variable that has no data yet") from error
        if len({cuda.get_array_module(x) for x in xs if hasattr(x, "shape")}) > 1:
            raise TypeError(
                f"{name}: some inputs are on the GPU and some on the CPU. Move them together "
                "with to_gpu() or to_cpu(), or dezero.cuda.as_cupy for a plain array"
            ) from error
        if isinstance(error, np.exceptions.AxisError) and error.axis is not None:
            raise np.exceptions.AxisError(error.axis, error.ndim or 0, name) from None
        if len(error.args) == 1 and not str(error).replace("_", "").lower().startswith(
            name.lower()
        ):
            error.args = (f"{name}: {error.args[0]}",)

    def __getstate__(self) -> dict[str, Any]:
        """Copies and pickles keep the settings and leave the graph behind."""
        return {name: value for name, value in vars(self).items() if name not in _RECORD}


def _takes_over(x: Any) -> bool:
    return isinstance(x, ArrayLike) and not isinstance(x, Variable)  # such as a Dual


def _as_output(y: Any) -> Array:
    if type(y) is ndarray:
        return y
    if y is None or isinstance(y, Variable | list):
        raise TypeError(f"forward must return an array or a tuple of them, not {type(y).__name__}")
    return as_array(y)
