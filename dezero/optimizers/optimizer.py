"""The base of the optimizers."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, Self

import numpy as np
from numpy import ndarray

from dezero import cuda
from dezero.core.variable import Parameter, Variable
from dezero.core.versions import note_write_in_place
from dezero.cuda import Array
from dezero.dtypes import accumulator, is_complex, is_differentiable, is_half, is_single_or_double
from dezero.kernels import updates
from dezero.optimizers.checks import check_number
from dezero.optimizers.groups import Group, gathered, overridden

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
        groups: What `add_group` has made. Other Parameters get the optimizer's own settings.
        state: For each Parameter, what the optimizer remembers: arrays and step counts, by name.
        rate_name: The attribute that holds the learning rate.
        rate_schedule: What `set_schedule` was given, or None.
        schedule_step: The number of updates since then.
    """

    rate_name = "lr"
    rate_schedule: Schedule | None = None
    schedule_step = 0
    groups: Sequence[Group] = ()

    def __init__(self) -> None:
        self.target: Any = None
        self.hooks: list[Hook] = []
        self.state: dict[Parameter, dict[str, Any]] = {}

    def setup(self, target: Any) -> Self:
        """Choose what to train: anything that has `params()`, or a list of Parameters and layers.

        The list may also hold dicts, each with the arguments of `add_group`.
        """
        groups = []
        if isinstance(target, list | tuple) and not hasattr(target, "params"):
            parts = [_listed_group(x) if isinstance(x, dict) else x for x in target]
            groups = [x for x in parts if isinstance(x, dict)]
            target = [x["params"] if isinstance(x, dict) else x for x in parts]
        if target is not self.target:
            self.target = target if hasattr(target, "params") else gathered("setup", target)
            self.groups = []
        for group in groups:
            self.add_group(**group)
        return self

    def add_group(self, params: Any, **settings: float) -> Group:
        """Give some of the model's Parameters settings of their own, and return the group.

        Args:
            params: A layer or a Parameter, or a list of them.
            settings: `lr`, `weight_decay`, or any other of this optimizer's hyperparameters. If it
                has no `weight_decay`, then weight_decay * p is added to the gradient after the
                hooks. The group is a dict, in which they can be changed later.
        """
        members = list(gathered("add_group", params).params())
        if not set(members) <= set(self._params()):
            raise ValueError("add_group: a Parameter is not among those that setup was given")
        if any(not set(members).isdisjoint(group["params"]) for group in self.groups):
            raise ValueError("add_group: a Parameter is in another group already")
        for name, value in settings.items():
            known = hasattr(vars(self).get(self._attribute(name)), "__float__")
            if not known and name != "weight_decay":
                raise TypeError(f"add_group: {type(self).__name__} has no setting {name!r}")
            check_number(f"add_group: {name}", value, name in ("beta1", "beta2", "rho"))
        group = {"lr" if name == self.rate_name else name: x for name, x in settings.items()}
        self.groups = [*self.groups, {"params": members} | group]
        return self.groups[-1]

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

    def current_rate(self, group: Group | None = None) -> Any:
        """The learning rate of the next update, or that of a group, with the schedule's factor."""
        rate = (group or {}).get("lr", getattr(self, self.rate_name))
        if self.rate_schedule is not None:
            rate = rate * self.rate_schedule(self.schedule_step)
        return rate.item() if isinstance(rate, np.generic) else rate  # float32 must stay float32

    def update(self) -> None:
        """Run the hooks, then update each Parameter that has a gradient and is not frozen."""
        params = [p for p in self._params() if p._node.grad is not None and p._node.requires_grad]
        for hook in self.hooks:
            hook(self._without_own_decay(params) if hasattr(hook, "decays") else params)
            params = [p for p in params if p._grad is not None]
        for group in self.groups:
            members = set(group["params"])
            self._update_with(group, [p for p in params if p in members])
            params = [p for p in params if p not in members]
        self._update_with({}, params)
        if self.rate_schedule is not None:
            self.schedule_step += 1

    def _params(self) -> Any:
        if self.target is None:
            raise RuntimeError(f"{type(self).__name__} has no model: call setup(model) first")
        return self.target.params()

    def _without_own_decay(self, params: list[Parameter]) -> list[Parameter]:
        """A group's decay takes the place of a WeightDecay hook's."""
        own = {p for group in self.groups if "weight_decay" in group for p in group["params"]}
        return [p for p in params if p not in own]

    def _update_with(self, group: Group, params: list[Parameter]) -> None:
        if not group and self.rate_schedule is None:
            self.update_all(params)
            return
        settings = {self._attribute(name): x for name, x in group.items() if name != "params"}
        if "weight_decay" in settings and not hasattr(self, "weight_decay"):
            add_decay(params, settings.pop("weight_decay"))
        if self.rate_schedule is not None:
            settings[self.rate_name] = self.current_rate(group)
        with overridden(self, settings):
            self.update_all(params)

    def _attribute(self, setting: str) -> str:
        return self.rate_name if setting == "lr" else setting

    def update_all(self, params: list[Parameter]) -> None:
        """Update the Parameters that the hooks have left. Override it to treat them together."""
        if params and cuda.is_cupy(params[0]._node.data) and self._can_queue():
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
            updates.run_all(params[0]._raw, calls)

    def update_one(self, param: Parameter) -> None:
        """Update one Parameter from `param.grad`."""
        raise NotImplementedError(f"{type(self).__name__} defines no update_one")

    def state_of(self, param: Parameter, *names: str) -> dict[str, Any]:
        """The state of `param`, in which each of `names` is an array that starts as zeros."""
        state, p = self.state.get(param), param._node.data
        if state is None:
            state = self.state[param] = {}
        for name in names:
            held: Any = state.get(name)
            if type(held) is not type(p) or held.shape != p.shape or held.dtype is not p.dtype:
                _follow(state, names, p)
                break
        return state

    def apply(self, update: Callable[..., None], param: Parameter, *args: Any) -> None:
        """Run the in-place kernel `update(p, g, *args)` on a Parameter and its gradient.

        The real and the imaginary part of a complex Parameter are updated as two real ones.
        """
        p, g = param._node.array(), param._node.grad
        if isinstance(g, Variable):  # or else it is the array that backward left
            g = g._raw
        if g.shape != p.shape:
            g = gradient(param)
        if type(p) is ndarray and not p.flags.writeable:
            p = param.data = p.copy()
        if not is_single_or_double(p.dtype):
            self._apply_converted(update, param, g, args)
        elif (queue := _queue.get()) is None:
            update(p, g, *args)
        else:
            queue.append((update, p, g, *args))
        note_write_in_place(p)

    def _apply_converted(
        self, update: Callable[..., None], param: Parameter, g: Array, args: tuple[Any, ...]
    ) -> None:
        """`apply` for the less usual dtypes."""
        p = param.values()
        if not is_differentiable(p.dtype):
            raise TypeError(
                f"{type(self).__name__}: {param.name or 'a Parameter'} is {p.dtype}, not floating"
            )
        if is_half(p.dtype):  # too narrow for g * g and for eps
            wide = p.astype(np.float32)
            update(wide, g.astype(np.float32), *args)
            p[...] = wide
        elif is_complex(p.dtype):
            arrays = (p, g.astype(p.dtype, copy=False), *args)
            for part in np.real, np.imag:
                update(*[part(x) if np.iscomplexobj(x) else x for x in arrays])
        else:
            update(p, g, *args)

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


def _listed_group(group: Group) -> Group:
    """Its Parameters may come from a generator, which can be read only once."""
    if "params" not in group:
        raise ValueError(f"setup: a group needs the key 'params', but has only {list(group)}")
    return group | {"params": gathered("setup", group["params"])}


def _follow(state: dict[str, Any], names: tuple[str, ...], p: Array) -> None:
    """Bring the state to the device and the width of `p`. A new shape starts it afresh."""
    if any(name in state and state[name].shape != p.shape for name in names):
        state.clear()
    dtype = accumulator(p.dtype)
    for name in names:
        held = state.get(name)
        if held is None:
            held = np.zeros_like(p, dtype=dtype)
        elif cuda.is_cupy(p) and type(held) is ndarray:
            held = cuda.as_cupy(held)
        elif cuda.is_cupy(held) and type(p) is ndarray:
            held = cuda.as_numpy(held)
        state[name] = held if held.dtype == dtype else held.astype(dtype)


def gradient(param: Parameter) -> Array:
    """The gradient's array in the Parameter's shape: a hook may have set it to one number."""
    g, shape = param.grad._raw, param.shape
    if g.shape == shape:
        return g
    if g.ndim:
        raise ValueError(f"a gradient of shape {g.shape} cannot update a Parameter of {shape}")
    return np.broadcast_to(g, shape)


def add_decay(params: list[Parameter], rate: float) -> None:
    """Add rate * p to each gradient."""
    for param in params:
        decayed = gradient(param) + rate * param.values()
        param.grad = decayed.astype(param.dtype, copy=False)
