"""How layers create their weights and check their sizes."""

import math
from typing import Any

import numpy as np

from dezero import cuda
from dezero.cuda import Array


def scaled_normal(shape: tuple[int, ...], fan_in: int, dtype: Any, like: Any = None) -> Array:
    """`randn(*shape) * sqrt(1 / fan_in)` on the device of `like`.

    It is drawn from NumPy's global generator on any device, so one seed gives one model.
    """
    weights = np.random.randn(*shape).astype(dtype) * math.sqrt(1 / max(fan_in, 1))
    return cuda.get_array_module(like).asarray(weights)


def check_size(layer: str, **sizes: Any) -> None:
    """Raise unless each size is a positive integer or None."""
    for name, size in sizes.items():
        if size is not None and not (isinstance(size, int | np.integer) and size > 0):
            raise ValueError(f"{layer}: {name} must be a positive integer, not {size!r}")
