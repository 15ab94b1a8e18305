"""Checks on the values of arrays. They are kernels so that stand-in arrays can take them over."""

from numpy import ndarray

from dezero import cuda
from dezero.cuda import Array
from dezero.kernels.dispatch import kernel


@kernel
def check_range(x: Array, low: float, high: float, what: str) -> Array:
    """Return `x` if no value lies outside [low, high]; else raise a ValueError about `what`."""
    if type(x) is ndarray and x.size:  # argmin has a fraction of the overhead of min
        inside = low <= x.item(x.argmin()) and x.item(x.argmax()) <= high
    elif cuda.is_cupy(x) and not cuda.check_labels:
        return x
    else:
        inside = not x.size or bool((low <= x.min()) & (x.max() <= high))
    if not inside and (outside := x[(x < low) | (x > high)]).size:  # NaN is left to show itself
        raise ValueError(f"{what} must lie in [{low}, {high}], but one is {outside[0]}")
    return x
