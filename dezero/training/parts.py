"""What a checkpoint keeps of each kind of object, and how that is put back.

`restorer` checks and changes nothing; the function that it returns changes and checks nothing.
"""

import copy
import inspect
import json
import random
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from dezero import cuda
from dezero.core.variable import Parameter
from dezero.dataloaders import DataLoader
from dezero.dtypes import is_supported
from dezero.layers import Layer
from dezero.layers.state import ForwardState
from dezero.optimizers import CosineDecay, Optimizer, StepDecay, WarmUp
from dezero.training.encoding import is_data

_SCHEDULES = {cls.__name__: cls for cls in (WarmUp, CosineDecay, StepDecay)}
_NOT_STATE = ("target", "hooks", "rate_schedule")


def kind_of(part: Any) -> str:
    """The name that the file gives to what `part` is."""
    kinds = {
        "model": Layer,
        "optimizer": Optimizer,
        "loader": DataLoader,
        "generator": np.random.Generator,  # np.random loads on first use, and takes a while
    }
    return next((kind for kind, cls in kinds.items() if isinstance(part, cls)), "value")


def state_of(part: Any) -> Any:
    """The data from which `part` can go on."""
    match part:
        case Layer():
            return part.state_dict()
        case Optimizer():
            by_id = part.keyed_by_id()
            return {
                "class": type(part).__name__,
                "attributes": _data_attributes(part, skip=(*_NOT_STATE, *by_id)),
                "by_id": by_id,
                "hooks": [(type(hook).__name__, numbers_of(hook)) for hook in part.hooks],
                "schedule": _describe(part.rate_schedule),
            }
        case DataLoader():
            return {"sizes": (part.data_size, part.batch_size), "position": part.get_state()}
        case np.random.Generator():
            return part.bit_generator.state
    return part


def restorer(part: Any, state: Any) -> Callable[[], None]:
    """A function that gives `state` to an optimizer, a loader or a generator."""
    if isinstance(part, Optimizer):
        return _optimizer_restorer(part, state)
    if isinstance(part, DataLoader):
        if state["sizes"] != (sizes := (part.data_size, part.batch_size)):
            saved, given = (
                "{} samples in batches of {}".format(*x) for x in (state["sizes"], sizes)
            )
            raise ValueError(f"it was saved with {saved}, but this loader has {given}")
        return lambda: part.set_state(state["position"])
    copy.deepcopy(part.bit_generator).state = state  # raises if it is another algorithm's
    return lambda: setattr(part.bit_generator, "state", state)


def _optimizer_restorer(optimizer: Optimizer, state: Any) -> Callable[[], None]:
    if state["class"] != type(optimizer).__name__:
        raise ValueError(f"its optimizer is {state['class']}, not {type(optimizer).__name__}")
    schedule = _rebuild(state["schedule"], optimizer.rate_schedule)
    attributes, by_id = {**state["attributes"], "rate_schedule": schedule}, state["by_id"]

    def restore() -> None:
        vars(optimizer).update(attributes)
        optimizer.restore_ids(by_id)
        saved = list(state.get("hooks", ()))
        for hook in optimizer.hooks:
            kinds = [kind for kind, _ in saved]
            if type(hook).__name__ in kinds:
                _set_numbers(hook, saved.pop(kinds.index(type(hook).__name__))[1])
        described, part = state["schedule"], schedule
        while described is not None:
            _set_numbers(part, described.get("numbers", {}))
            described, part = described.get("then"), getattr(part, "then", None)

    return restore


def _set_numbers(holder: Any, numbers: dict[str, Any]) -> None:
    getattr(holder, "__dict__", {}).update(numbers)


def check_hooks(optimizer: Optimizer, state: Any) -> None:
    """Warn if the saved optimizer had hooks that this one lacks."""
    present = Counter(type(hook).__name__ for hook in optimizer.hooks)
    if missing := Counter(kind for kind, _ in state.get("hooks", ())) - present:
        warnings.warn(
            f"load_checkpoint: the saved optimizer had the hooks {list(missing)}, and this one "
            "has not. Code is not saved: call add_hook before loading",
            stacklevel=4,
        )


def progress_of(model: Layer) -> dict[str, Any]:
    """What training, but not prediction, needs to know of a model besides its weights."""
    recurrent = ForwardState(model).recurrent
    return {
        "frozen": [name for name, param in model.named_params() if not param.requires_grad],
        "recurrent": {path: getattr(*place) for path, place in recurrent.items()},
    }


def progress_restorer(model: Layer, progress: Any) -> Callable[[], None]:
    """A function that gives back to `model` what `progress_of` found."""
    frozen, states = set(progress["frozen"]), progress["recurrent"]
    params = dict(model.named_params())
    if thawed := [k for k, param in params.items() if not param.requires_grad and k not in frozen]:
        warnings.warn(
            f"load_checkpoint: {thawed[0]} is frozen here but was not in the saved run, so it will "
            "be trained. To keep it frozen, call freeze() after loading",
            stacklevel=4,
        )

    def restore() -> None:
        for name, param in params.items():
            set_trained(param, name not in frozen)
        for path, (layer, name) in ForwardState(model).recurrent.items():
            setattr(layer, name, states.get(path))

    return restore


def set_trained(param: Parameter, trained: bool) -> None:
    """Freeze or unfreeze one Parameter, so that its layer's `unfreeze` still works."""
    holder = Layer()
    vars(holder)["param"] = param
    (holder.unfreeze if trained else holder.freeze)()
    param.requires_grad = trained


def _data_attributes(x: Any, skip: tuple[str, ...]) -> dict[str, Any]:
    """Other attributes, such as functions, are the program's to supply."""
    return {name: v for name, v in vars(x).items() if name not in skip and is_data(v)}


def numbers_of(holder: Any) -> dict[str, Any]:
    """An object's rates, counts and arrays. What else it holds is the program's to supply."""
    held = {} if inspect.isroutine(holder) else getattr(holder, "__dict__", {})
    return {name: value for name, value in held.items() if _is_numeric(value)}


def _is_numeric(x: Any) -> bool:
    if type(x) is np.ndarray or cuda.is_cupy(x):
        return is_supported(x.dtype)
    return type(x) in (bool, int, float) or isinstance(x, np.number)


def _describe(schedule: Any) -> dict[str, Any] | None:
    if schedule is None:
        return None
    if type(schedule) not in _SCHEDULES.values():
        return {"class": None, "numbers": numbers_of(schedule)}
    settings, then = _data_attributes(schedule, skip=("then",)), getattr(schedule, "then", None)
    return {"class": type(schedule).__name__, "settings": settings, "then": _describe(then)}


def _rebuild(saved: dict[str, Any] | None, present: Any) -> Any:
    """The schedule that was saved. A function of the user's own must be `present` already."""
    if saved is None or saved["class"] is None:
        if saved is not None and present is None:
            raise ValueError(
                "its schedule is a function of yours: call set_schedule before loading"
            )
        return present
    schedule: Any = _SCHEDULES[saved["class"]](**saved["settings"])
    if saved["then"] is not None:
        schedule.then = _rebuild(saved["then"], getattr(present, "then", None))
    return schedule


def random_state(gpu: bool) -> str:
    """The states of the global generators, as JSON.

    CuPy's cannot be read, so it is given a new seed, drawn from itself, which stands for it.
    """
    seed = int(cuda.cupy.random.randint(1 << 30)) if gpu else None
    if gpu:
        cuda.cupy.random.seed(seed)
    states = {"numpy": np.random.get_state(legacy=False), "python": random.getstate(), "cupy": seed}
    return json.dumps(states, default=np.ndarray.tolist)


def set_random_state(states: dict[str, Any], gpu: bool) -> None:
    """Put back what `random_state` described."""
    version, words, spare = states["python"]
    random.setstate((version, tuple(words), spare))
    np.random.set_state(states["numpy"])
    if gpu and states["cupy"] is not None:
        cuda.cupy.random.seed(states["cupy"])
