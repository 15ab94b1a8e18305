"""Gives all ranks the same weights, even those that the first forward pass has yet to create."""

import functools
import itertools
from typing import Any

import numpy as np

from dezero import cuda
from dezero.core.variable import Parameter, raw
from dezero.cuda import Array
from dezero.distributed import world

_keys = itertools.count()  # the same on every rank, as all wait for the same Parameters in turn
_awaited: dict[Parameter, int] = {}


def on_gpu(model: Any) -> bool:
    """Whether the model's weights, as far as they exist, are CuPy arrays."""
    return any(cuda.is_cupy(param._raw) for param in model.params())


def synchronize(model: Any) -> None:
    """Copy rank 0's weights and running statistics to every rank. Every rank calls it."""
    if world.size() > 1:
        unify(list(model.params()), on_gpu(model))


def unify(params: list[Parameter], gpu: bool) -> bool:
    """Give each Parameter the values of the lowest rank that has any. True if that changed some."""
    world.meet(f"sharing {len(params)} Parameters")
    collect_created(gpu)
    held = world.gather(np.array([param._raw is not None for param in params], bool))
    changed = False
    for param, holders in zip(params, held.T, strict=True):
        if not holders.any():
            _await(param)
            continue
        values = world.broadcast(param._raw, int(holders.argmax()))
        if param._raw is None or not np.array_equal(cuda.as_numpy(param._raw), values):
            _assign(param, values, gpu)
            changed = True
    return changed


def collect_created(gpu: bool) -> None:
    """Take over the lazy weights that only other ranks have needed so far."""
    for param in [param for param, key in _awaited.items() if key in world.created]:
        _assign(param, world.created[_awaited[param]], gpu)


def _assign(param: Parameter, values: Array, gpu: bool) -> None:
    param.data = cuda.as_cupy(values) if gpu else values


def _await(param: Parameter) -> None:
    """Catch the first assignment to `param.data`.

    The first update would be too late: each rank's gradients would belong to different weights.
    """
    if param not in _awaited:
        _awaited[param] = next(_keys)
        cls: Any = type(param)
        param.__class__ = _awaiting(cls)


@functools.cache
def _awaiting(cls: Any) -> Any:
    """A subclass that turns back into `cls` when it gets data. Other Parameters pay nothing."""

    def create(param: Parameter, data: Any) -> None:
        if data is not None:
            param.__class__, data = cls, raw(data)
            _assign(param, world.first_created(_awaited.pop(param), data), cuda.is_cupy(data))

    def plain_copy(param: Parameter, protocol: int) -> tuple[Any, ...]:
        return object.__new__, (cls,), param.__getstate__()

    members = {"data": cls.data.setter(create), "__reduce_ex__": plain_copy}
    return type(cls.__name__, (cls,), members)
