"""Settings that change while `fit` runs, as when `on_epoch` freezes a layer or adds a hook.

A program that starts again sets everything up as it was at first, so a resume must make those
changes again. What did not change during the run is left to the program.
"""

import warnings
from typing import Any

import numpy as np

from dezero import cuda
from dezero.core.variable import Parameter, Variable
from dezero.dataloaders import DataLoader
from dezero.layers import Layer
from dezero.layers.state import named_layers
from dezero.optimizers import ClipGrad, FreezeParam, WeightDecay
from dezero.training.parts import numbers_of, set_trained

_HOOKS, _SCHEDULED = "optimizer/hooks", "optimizer/scheduled"
_LOADER_SETTINGS = ("batch_size", "shuffle", "drop_last", "_max_iter")
_BUILT_IN_HOOKS = {cls.__name__: cls for cls in (ClipGrad, WeightDecay)}


class Settings:
    """The settings of one run, each under a name such as `model/l0/dropout_ratio`."""

    def __init__(self, model: Layer, optimizer: Any, loader: DataLoader, loss: Any) -> None:
        self.model, self.optimizer, self.loader, self.loss = model, optimizer, loader, loss
        self.at_start = self._read()

    def changed(self, earlier: dict[str, Any]) -> dict[str, Any]:
        """Those that differ from the start of the run, or that are among the `earlier` changes."""
        return {
            name: value
            for name, value in self._read().items()
            if name in earlier or not _same(value, self.at_start.get(name))
        }

    def replay(self, changes: dict[str, Any], gpu: bool) -> None:
        """Make the changes that `changed` gave."""
        holders, params = self._holders(), dict(self.model.named_params())
        for name, value in changes.items():
            path, _, attribute = name.rpartition("/")
            if name == _HOOKS:
                self.optimizer.hooks[:] = self._rebuild_hooks(value, params)
            elif name == _SCHEDULED and not value:
                self.optimizer.set_schedule(None)
            elif (param_name := name.removeprefix("trained/")) in params:
                set_trained(params[param_name], value)
            elif path == "loader":
                setattr(self.loader, attribute, value)
            elif path in holders:
                vars(holders[path])[attribute] = _copied(value, gpu)

    def _holders(self) -> dict[str, Any]:
        layers = named_layers(self.model).items()
        return {f"model/{path}"[:-1]: layer for path, layer in layers} | {"loss": self.loss}

    def _read(self) -> dict[str, Any]:
        names = {param: name for name, param in self.model.named_params()}
        found: dict[str, Any] = {f"trained/{name}": p.requires_grad for p, name in names.items()}
        for path, holder in self._holders().items():
            for name, value in (numbers_of(holder) | _states_of(holder)).items():
                found[f"{path}/{name}"] = _copied(value, gpu=False)
        found |= {f"loader/{name}": getattr(self.loader, name) for name in _LOADER_SETTINGS}
        found[_SCHEDULED] = self.optimizer.rate_schedule is not None
        found[_HOOKS] = [
            (type(hook).__name__, [names[p] for p in _frozen_by(hook) if p in names])
            for hook in self.optimizer.hooks
        ]
        return found

    def _rebuild_hooks(self, saved: list[Any], params: dict[str, Parameter]) -> list[Any]:
        """Loading the optimizer's state then gives the hooks their rates."""
        unused = list(self.optimizer.hooks)
        hooks: list[Any] = []
        for kind, frozen in saved:
            present = next((hook for hook in unused if type(hook).__name__ == kind), None)
            if kind == FreezeParam.__name__:
                hooks.append(FreezeParam(*[params[name] for name in frozen if name in params]))
            elif present is not None:
                unused.remove(present)
                hooks.append(present)
            elif kind in _BUILT_IN_HOOKS:
                hooks.append(_BUILT_IN_HOOKS[kind](0))
            else:
                warnings.warn(
                    f"fit: the saved run had added a hook of your own ({kind}), and code is not "
                    "saved: call add_hook before fit",
                    stacklevel=5,
                )
        return hooks


def _frozen_by(hook: Any) -> list[Parameter]:
    return hook.params() if type(hook) is FreezeParam else []


def _states_of(holder: Any) -> dict[str, Any]:
    """Attributes such as the `h` of a recurrent layer."""
    held = vars(holder) if isinstance(holder, Layer) else {}
    return {name: x for name, x in held.items() if x is None or type(x) is Variable}


def _copied(value: Any, gpu: bool) -> Any:
    if isinstance(value, Variable):
        return Variable(_copied(value.data, gpu))
    if isinstance(value, np.ndarray) or cuda.is_cupy(value):
        return (cuda.as_cupy(value) if gpu else cuda.as_numpy(value)).copy()
    return value


def _same(a: Any, b: Any) -> bool:
    a, b = (x.data if isinstance(x, Variable) else x for x in (a, b))
    return bool(np.array_equal(a, b) if np.ndarray in (type(a), type(b)) else a == b)
