"""How layers create their weights and check their sizes."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from dezero import cuda
from dezero.cuda import Array

_drawing = ContextVar("dezero.drawing", default=True)


@contextmanager
def placeholders() -> Iterator[None]:
    """Inside a `with` block, new weights are read-only zeros, for a model about to be loaded.

    They take no time, no memory and no numbers from the random generator.
    """
    token = _drawing.set(False)
    try:
        yield
    finally:
        _drawing.reset(token)


def scaled_normal(shape: tuple[int, ...], fan_in: int, dtype: Any, like: Any = None) -> Array:
    """`randn(*shape) * sqrt(1 / fan_in)` on the device of `like`.

    It is drawn from NumPy's global generator on any device, so one seed gives one model.
    """
    if not _drawing.get():
        return np.broadcast_to(np.zeros((), dtype), shape)
    weights = np.random.randn(*shape).astype(dtype) * math.sqrt(1 / max(fan_in, 1))
    xp = cuda.get_array_module(like)
    return weights if xp is np else xp.asarray(weights)  # under Graph, they are a stand-in


def check_size(layer: str, **sizes: Any) -> None:
    """Raise unless each size is a positive integer or None."""
    for name, size in sizes.items():
        if size is not None and not (isinstance(size, int | np.integer) and size > 0):
            raise ValueError(f"{layer}: {name} must be a positive integer, not {size!r}")
