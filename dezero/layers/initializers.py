"""How layers create their weights and check their sizes."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from dezero import cuda
from dezero.cuda import Array

_placeholder: ContextVar[Any] = ContextVar("dezero.placeholder", default=None)


def _zeros(shape: tuple[int, ...], dtype: Any) -> Array:
    return np.broadcast_to(np.zeros((), dtype), shape)


@contextmanager
def placeholders(make: Any = _zeros) -> Iterator[None]:
    """Inside a `with` block, new weights are read-only zeros, for a model about to be loaded.

    They take no time, no memory and no numbers from the random generator. `make(shape, dtype)`
    gives them.
    """
    token = _placeholder.set(make)
    try:
        yield
    finally:
        _placeholder.reset(token)


def scaled_normal(shape: tuple[int, ...], fan_in: int, dtype: Any, like: Any = None) -> Array:
    """`randn(*shape) * sqrt(1 / fan_in)` on the device of `like`.

    It is drawn from NumPy's global generator on any device, so one seed gives one model.
    """
    if make := _placeholder.get():
        return make(shape, dtype)
    weights = np.random.randn(*shape).astype(dtype) * math.sqrt(1 / max(fan_in, 1))
    return cuda.get_array_module(like).asarray(weights)


def check_size(layer: str, **sizes: Any) -> None:
    """Raise unless each size is a positive integer or None."""
    for name, size in sizes.items():
        if size is not None and not (isinstance(size, int | np.integer) and size > 0):
            raise ValueError(f"{layer}: {name} must be a positive integer, not {size!r}")


def check_flag(layer: str, cure: str, **flags: Any) -> None:
    """Warn of a number in the place of True or False: it was meant for another argument."""
    for name, flag in flags.items():
        if flag and not isinstance(flag, bool | np.bool_):
            warnings.warn(
                f"{layer}: {flag!r} is in the place of {name}, and counts as True. {cure}",
                stacklevel=3,
            )
