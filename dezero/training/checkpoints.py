"""Checkpoints: all that a run needs to go on, in one file.

docs/reference/checkpoint-format.md gives the format.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from dezero import cuda
from dezero.core.variable import Parameter
from dezero.cuda import Array
from dezero.distributed import DataParallel, world
from dezero.distributed.weights import on_gpu
from dezero.layers import Layer
from dezero.optimizers import Optimizer
from dezero.training import parts
from dezero.training.encoding import decode, encode
from dezero.utils.storage import MAX_BYTES, ArrayFile, PathLike, save_arrays

VERSION = 2
_HEADER = "dezero.checkpoint"


def save_checkpoint(
    path: PathLike, model: Layer, optimizer: Any = None, loader: Any = None, **more: Any
) -> None:
    """Save a run. If this fails or is killed, the file that was there before stays whole.

    With a `DataParallel` optimizer, call it on every rank; rank 0 writes.

    Args:
        path: The file, named exactly so.
        model: Its weights, running statistics, recurrent state and frozen layers are saved.
        optimizer: Its state, hyperparameters and schedule are saved.
        loader: Its place in the epoch is saved.
        more: Further layers, optimizers, loaders and `np.random.Generator`s; and values, such as
            `epoch=3`: numbers, strings and arrays, in lists, tuples and dicts.
    """
    given, parallel = _named(
        "save_checkpoint", {"model": model, "optimizer": optimizer, "loader": loader} | more
    )
    states = [parts.random_state(_uses_gpu(given))]
    together = parallel and world.meet(world.SAVING)
    if together:
        own = np.array(states[0].encode())
        states = [world.broadcast(own, root).item() for root in range(world.size())]
    if not together or world.rank() == 0:
        arrays: dict[str, Array] = {_HEADER: None}
        saved = {}
        for name, part in given.items():
            names = {param: key for key, param in _parameters(part).items()}
            state = encode(parts.state_of(part), name, arrays, names)
            saved[name] = {"kind": parts.kind_of(part), "state": state}
            if isinstance(part, Layer):
                saved[name]["progress"] = encode(parts.progress_of(part), name, arrays, {})
        header = {"version": VERSION, "parts": saved, "random": list(map(json.loads, states))}
        arrays[_HEADER] = np.frombuffer(json.dumps(header).encode(), np.uint8)
        save_arrays(path, arrays)
    if together:
        world.meet("the end of save_checkpoint")  # so that any rank may now read the file


def load_checkpoint(
    path: PathLike,
    model: Layer | None = None,
    optimizer: Any = None,
    loader: Any = None,
    *,
    max_bytes: int = MAX_BYTES,
    **more: Any,
) -> dict[str, Any]:
    """Restore the objects given, named as for `save_checkpoint`, and return the saved values.

    The random state, the recurrent state and what is frozen are restored too, unless only models
    are given. Arrays go to the model's device. If anything does not fit, a ValueError says what,
    and nothing is changed.

    Args:
        max_bytes: Refuse a file whose arrays take more memory than this.
    """
    return restore(
        path, {"model": model, "optimizer": optimizer, "loader": loader} | more, max_bytes
    )


def restore(
    path: PathLike, objects: dict[str, Any], max_bytes: int, for_fit: bool = False
) -> dict[str, Any]:
    """The work of `load_checkpoint`. `fit` sees to frozen layers and missing hooks itself."""
    given, parallel = _named("load_checkpoint", objects)
    with ArrayFile(path, max_bytes) as file, _explained(path):
        header = _read_header(file)
        saved = header["parts"]
        if for_fit and "others" not in saved:  # version 1 left them out
            given.pop("others", None)
        values = {
            name: decode(entry["state"], file.read, {})
            for name, entry in saved.items()
            if entry["kind"] == "value"
        }
        states = {name: _read_state(file, saved, name, part) for name, part in given.items()}
        models = {name: part for name, part in given.items() if isinstance(part, Layer)}
        restorers = [parts.restorer(given[k], x) for k, x in states.items() if k not in models]
        for name, model in models.items():
            if restorers and not for_fit and "progress" in saved[name]:
                progress = decode(saved[name]["progress"], _reader(file, on_gpu(model)), {})
                restorers.append(parts.progress_restorer(model, progress))
        for name, part in given.items():
            if isinstance(part, Optimizer) and not for_fit:
                parts.check_hooks(part, states[name])
        _load_models([(models[name], states[name]) for name in models])
        for restorer in restorers:
            restorer()
        rank = world.rank() if parallel else 0
        if restorers and rank < len(header["random"]):
            parts.set_random_state(header["random"][rank], _uses_gpu(given))
    return values


def _named(caller: str, objects: dict[str, Any]) -> tuple[dict[str, Any], bool]:
    """The objects by name, with optimizers unwrapped; and whether other ranks take part."""
    given, parallel = dict(objects), False
    for name, part in given.items():
        if isinstance(part, DataParallel):
            given[name], parallel = part.optimizer, world.size() > 1
        if isinstance(given[name], Optimizer) and part.target is None:
            raise ValueError(f"{caller}: {name} has no model: call setup(model) first")
    for name in ("model", "optimizer", "loader"):
        if given[name] is None:
            del given[name]
        elif parts.kind_of(given[name]) != name:
            raise TypeError(f"{caller}: the {name} cannot be a {type(given[name]).__name__}")
    return given, parallel


def _uses_gpu(given: dict[str, Any]) -> bool:
    return any(on_gpu(part) for part in given.values() if isinstance(part, Layer))


def _parameters(part: Any) -> dict[str, Parameter]:
    """The Parameters that an optimizer's state may refer to, by name."""
    if not isinstance(part, Optimizer):
        return {}
    if isinstance(part.target, Layer):
        return dict(part.target.named_params())
    return {str(i): param for i, param in enumerate(part.target.params())}


@contextmanager
def _explained(path: PathLike) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"cannot load the checkpoint {path}: {error}") from None
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"cannot load the checkpoint {path}: it is damaged ({error!r})") from error


def _read_header(file: ArrayFile) -> Any:
    if _HEADER not in file.layouts:
        raise ValueError("save_checkpoint did not write it. For weights, use load_weights")
    header = json.loads(np.asarray(file.read(_HEADER)).tobytes())
    if header["version"] not in range(1, VERSION + 1):
        raise ValueError(
            f"it has format version {header['version']}, and this dezero reads up to "
            f"{VERSION}: upgrade dezero"
        )
    return header


def _read_state(file: ArrayFile, saved: dict[str, Any], name: str, part: Any) -> Any:
    kind = parts.kind_of(part)
    if kind == "value":
        raise ValueError(f"{name} cannot be filled in: saved values are returned in a dict")
    if name not in saved or saved[name]["kind"] != kind:
        raise ValueError(f"it holds no {kind} named '{name}', only {', '.join(saved)}")
    gpu = kind == "optimizer" and on_gpu(part.target)
    return decode(saved[name]["state"], _reader(file, gpu), _parameters(part))


def _reader(file: ArrayFile, gpu: bool) -> Callable[[str], Array]:
    place = cuda.as_cupy if gpu else cuda.as_numpy
    return lambda key: place(file.read(key))


def _load_models(pairs: list[tuple[Layer, Any]]) -> None:
    """Load all or none."""
    before = [(param, param._raw) for model, _ in pairs for param in model.params()]
    try:
        for model, state in pairs:
            model.load_state_dict(state)
    except ValueError:
        for param, data in before:
            param._raw = data
        raise
