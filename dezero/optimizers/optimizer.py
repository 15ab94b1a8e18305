"""The base of the optimizers."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from dezero import cuda
from dezero.core.variable import Parameter
from dezero.core.versions import note_write_in_place
from dezero.cuda import Array
from dezero.kernels.dtypes import accumulator

Hook = Callable[[list[Parameter]], Any]


class Optimizer:
    """Updates the Parameters of a model from their gradients. Subclasses define `update_one`.

    Hyperparameters are attributes, and may be reassigned between steps.

    Attributes:
        target: The model.
        hooks: Called before each update with the Parameters that have gradients.
        state: For each Parameter, what the optimizer remembers: arrays and step counts, by name.
    """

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
        self.hooks.append(f)

    def update(self) -> None:
        """Run the hooks, then update each Parameter that has a gradient and is not frozen."""
        if self.target is None:
            raise RuntimeError(f"{type(self).__name__} has no model: call setup(model) first")
        params = [p for p in self.target.params() if p._grad is not None and p.requires_grad]
        for hook in self.hooks:
            hook(params)
            params = [p for p in params if p._grad is not None]
        for param in params:
            self.update_one(param)

    def update_one(self, param: Parameter) -> None:
        """Update one Parameter from `param.grad`."""
        raise NotImplementedError(f"{type(self).__name__} defines no update_one")

    def state_of(self, param: Parameter, *names: str) -> dict[str, Any]:
        """The state of `param`, in which each of `names` is an array that starts as zeros."""
        state, p = self.state.setdefault(param, {}), param._data
        for name in names:
            held = state.get(name)
            if held is None or held.shape != p.shape:
                state[name] = np.zeros_like(p, dtype=accumulator(p.dtype))
            elif type(held) is not type(p) and cuda.is_cupy(held) != cuda.is_cupy(p):
                state[name] = cuda.as_cupy(held) if cuda.is_cupy(p) else cuda.as_numpy(held)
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
            g = _spread(g, p)
        if type(p) is np.ndarray and not p.flags.writeable:
            p = param.data = p.copy()
        if kind == "e":  # float16 is too narrow for g * g and for eps
            wide = p.astype(np.float32)
            update(wide, g.astype(np.float32), *args)
            p[...] = wide
        else:
            update(p, g, *args)
        note_write_in_place(p)


def _spread(g: Array, p: Array) -> Array:
    """A hook may set a whole gradient to one number."""
    if g.ndim:
        raise ValueError(f"a gradient of shape {g.shape} cannot update a Parameter of {p.shape}")
    return np.broadcast_to(g, p.shape)


def check_hyperparameters(optimizer: object, **below_one: bool) -> None:
    """Raise unless each named attribute is at least 0 and, where its flag is set, below 1."""
    for name, bounded in below_one.items():
        value = getattr(optimizer, name)
        if not 0 <= value < (1 if bounded else np.inf):
            limits = "in [0, 1)" if bounded else "finite and not negative"
            raise ValueError(f"{type(optimizer).__name__}: {name} must be {limits}, not {value}")
