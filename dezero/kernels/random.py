"""The one place where operations draw random numbers."""

import os

import numpy as np

from dezero import cuda
from dezero.cuda import Array
from dezero.kernels.dispatch import primitive
from dezero.kernels.reduction import Shape


def seed(n: int | None) -> None:
    """Seed NumPy's global generator and, if there is a GPU, CuPy's for every card."""
    np.random.seed(n)
    if cuda.gpu_enable:
        # `cupy.random.seed` reaches only the current card. This way, each card's generator is
        # seeded at its next draw, and a card that is never used is not woken.
        os.environ["CUPY_SEED"] = str(np.random.randint(1 << 31) if n is None else n)
        cuda.cupy.random.reset_states()


@primitive()
def uniform(like: Array, shape: Shape) -> Array:
    """float64 in [0, 1), from the global generator of the device that holds `like`."""
    return cuda.get_array_module(like).random.random_sample(shape)


@primitive()
def normal(like: Array, shape: Shape) -> Array:
    """Likewise, float64 with mean 0 and variance 1."""
    return cuda.get_array_module(like).random.standard_normal(shape)


@primitive()
def integers(like: Array, shape: Shape, low: int, high: int) -> Array:
    """Likewise, int64 in [low, high)."""
    return cuda.get_array_module(like).random.randint(low, high, shape, np.int64)


DRAWS = {uniform: np.dtype(np.float64), normal: np.dtype(np.float64), integers: np.dtype(np.int64)}
"""The kernels above, with the dtypes that they give."""
