"""The one place where operations draw random numbers."""

import numpy as np

from dezero import cuda
from dezero.cuda import Array
from dezero.kernels.dispatch import primitive
from dezero.kernels.reduction import Shape


def seed(n: int) -> None:
    """Seed NumPy's global generator and, if there is a GPU, CuPy's."""
    np.random.seed(n)
    if cuda.gpu_enable:
        cuda.cupy.random.seed(n)


@primitive()
def uniform(like: Array, shape: Shape) -> Array:
    """float64 in [0, 1), from the global generator of the device that holds `like`."""
    return cuda.get_array_module(like).random.random_sample(shape)
