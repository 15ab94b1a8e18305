"""The base of the optimizers."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Self

import numpy as np

from dezero import cuda
from dezero.core.variable import Parameter
from dezero.core.versions import note_writes_in_place
from dezero.cuda import Array
from dezero.kernels import updates
from dezero.kernels.dtypes import accumulator

Hook = Callable[[list[Parameter]], Any]
Schedule = Callable[[Any], Any]

_queue: ContextVar[list[tuple[Any, ...]] | None] = ContextVar("dezero.updates", default=None)
"""On a GPU, the calls of `apply` that wait to be launched together."""


class Optimizer:
    """Updates the Parameters of a model from their gradients. Subclasses define `update_one`.

    Hyperparameters are attributes, and may be reassigned between steps.

    Attributes:
        target: The model.
        hooks: Called before each update with the Parameters that have gradients.
        state: For each Parameter, what the optimizer remembers: arrays and step counts, by name.
        rate_name: The attribute that holds the learning rate.
        rate_schedule: What `set_schedule` was given, or None.
        schedule_step: The number of updates since then.
    """

    rate_name = "lr"
    rate_schedule: Schedule | None = None
    schedule_step = 0

    def __init__(self) -> None:
        self.target: Any = None
        self.hooks: list[Hook] = []
        self.state: dict[Parameter, dict[str, Any]] = {}

    def setup(self, target: Any) -> Self:
        """Choose the model: anything that has `params()`."""
        if not hasattr(target, "params"):
            raise TypeError(f"setup takes a Layer or a Model, not {type(target).__name__}")
        self.target = target
        return self

    def add_hook(self, f: Hook) -> None:
        """Have `f(params)` called before each update."""
        if not callable(f):
            raise TypeError(f"add_hook takes a function of a list of Parameters, not {f!r}")
        self.hooks.append(f)

    def set_schedule(self, schedule: Schedule | None) -> Self:
        """Scale the rate of the coming updates by `schedule(0)`, `schedule(1)`, and so on.

        Between updates the rate attribute keeps its unscaled value. None removes the schedule.
        """
        if schedule is not None and not callable(schedule):
            raise TypeError(f"set_schedule takes a function of the step, not {schedule!r}")
        if schedule is not None and self.rate_name not in vars(self):
            raise TypeError(
                f"set_schedule: {type(self).__name__} holds no rate in {self.rate_name!r}: "
                "set its rate_name to the attribute that does"
            )
        self.rate_schedule, self.schedule_step = schedule, 0
        return self

    def current_rate(self) -> Any:
        """The learning rate of the next update, with the schedule's factor."""
        rate = getattr(self, self.rate_name)
        if self.rate_schedule is not None:
            rate = rate * self.rate_schedule(self.schedule_step)
        return rate.item() if isinstance(rate, np.generic) else rate  # float32 must stay float32

    def update(self) -> None:
        """Run the hooks, then update each Parameter that has a gradient and is not frozen."""
        if self.target is None:
            raise RuntimeError(f"{type(self).__name__} has no model: call setup(model) first")
        params = [p for p in self.target.params() if p._grad is not None and p.requires_grad]
        for hook in self.hooks:
            hook(params)
            params = [p for p in params if p._grad is not None]
        if self.rate_schedule is None:
            self.update_all(params)
            return
        rate = getattr(self, self.rate_name)
        setattr(self, self.rate_name, self.current_rate())
        try:
            self.update_all(params)
        finally:
            setattr(self, self.rate_name, rate)
        self.schedule_step += 1

    def update_all(self, params: list[Parameter]) -> None:
        """Update the Parameters that the hooks have left. Override it to treat them together."""
        if params and cuda.is_cupy(params[0]._data) and self._can_queue():
            self._update_together(params)
            return
        for param in params:
            self.update_one(param)

    def _can_queue(self) -> bool:
        """A program's own `update_one` or `apply` may read what an update has just written."""
        modules = {getattr(method, "__module__", "") for method in (self.update_one, self.apply)}
        return all(module.startswith(f"{__package__}.") for module in modules)

    def _update_together(self, params: list[Parameter]) -> None:
        calls: list[tuple[Any, ...]] = []
        token = _queue.set(calls)
        try:
            for param in params:
                self.update_one(param)
        finally:
            _queue.reset(token)
            updates.run_all(params[0]._data, calls)

    def update_one(self, param: Parameter) -> None:
        """Update one Parameter from `param.grad`."""
        raise NotImplementedError(f"{type(self).__name__} defines no update_one")

    def state_of(self, param: Parameter, *names: str) -> dict[str, Any]:
        """The state of `param`, in which each of `names` is an array that starts as zeros."""
        state, p = self.state.get(param), param._data
        if state is None:
            state = self.state[param] = {}
        for name in names:
            held: Any = state.get(name)
            if type(held) is not type(p) or held.shape != p.shape or held.dtype is not p.dtype:
                _follow(state, names, p)
                break
        return state

    def apply(self, update: Callable[..., None], param: Parameter, *args: Any) -> None:
        """Run the in-place kernel `update(p, g, *args)` on a Parameter and its gradient."""
        p, g = param._data, param._grad._data  # type: ignore[union-attr]
        kind = p.dtype.char
        if kind not in "fdeg":
            raise TypeError(
                f"{type(self).__name__}: {param.name or 'a Parameter'} is {p.dtype}, not floating"
            )
        if g.shape != p.shape:
            g = gradient(param)
        if type(p) is np.ndarray and not p.flags.writeable:
            p = param.data = p.copy()
        if kind == "e":  # float16 is too narrow for g * g and for eps
            wide = p.astype(np.float32)
            update(wide, g.astype(np.float32), *args)
            p[...] = wide
        elif (queue := _queue.get()) is None:
            update(p, g, *args)
        else:
            queue.append((update, p, g, *args))
        note_writes_in_place(p)

    def keyed_by_id(self) -> dict[str, dict[Parameter, Any]]:
        """The dicts in which a subclass keeps state under `id(param)`, keyed by Parameter instead.

        An id means nothing in a copy or in another process.
        """
        params = {id(p): p for p in self.target.params()} if self.target is not None else {}
        return {
            name: {params[key]: item for key, item in value.items() if key in params}
            for name, value in vars(self).items()
            if isinstance(value, dict) and not params.keys().isdisjoint(value)
        }

    def restore_ids(self, tables: dict[str, dict[Parameter, Any]]) -> None:
        """Refill a subclass's dicts from what `keyed_by_id` returned."""
        for name, table in tables.items():
            held = vars(self).setdefault(name, {})
            for key in [key for key in held if isinstance(key, int)]:
                del held[key]
            held.update({id(param): item for param, item in table.items()})

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, dict[Parameter, Any]]]:
        return vars(self), self.keyed_by_id()

    def __setstate__(self, state: tuple[dict[str, Any], dict[str, dict[Parameter, Any]]]) -> None:
        vars(self).update(state[0])
        self.restore_ids(state[1])


def _follow(state: dict[str, Any], names: tuple[str, ...], p: Array) -> None:
    """Bring the state to the device and the width of `p`. A new shape starts it afresh."""
    if any(name in state and state[name].shape != p.shape for name in names):
        state.clear()
    dtype = accumulator(p.dtype)
    for name in names:
        held = state.get(name)
        if held is None:
            held = np.zeros_like(p, dtype=dtype)
        elif cuda.is_cupy(p) and type(held) is np.ndarray:
            held = cuda.as_cupy(held)
        elif cuda.is_cupy(held) and type(p) is np.ndarray:
            held = cuda.as_numpy(held)
        state[name] = held if held.dtype == dtype else held.astype(dtype)


def gradient(param: Parameter) -> Array:
    """The gradient's array in the Parameter's shape: a hook may have set it to one number."""
    g, shape = param.grad._data, param.shape
    if g.shape == shape:
        return g
    if g.ndim:
        raise ValueError(f"a gradient of shape {g.shape} cannot update a Parameter of {shape}")
    return np.broadcast_to(g, shape)


def check_hyperparameters(optimizer: object, **below_one: bool) -> None:
    """Raise unless each named attribute is at least 0 and, where its flag is set, below 1."""
    for name, bounded in below_one.items():
        value = getattr(optimizer, name)
        if not 0 <= value < (1 if bounded else np.inf):
            limits = "in [0, 1)" if bounded else "finite and not negative"
            raise ValueError(f"{type(optimizer).__name__}: {name} must be {limits}, not {value}")
