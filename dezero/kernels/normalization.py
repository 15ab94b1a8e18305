"""Standardising an array along some axes, then scaling and shifting it.

Every normalisation is this on some view of its input. `gamma` and `beta` broadcast to that view,
and statistics keep the reduced axes at length 1.
"""

import math

import numpy as np

from dezero.cuda import Array
from dezero.kernels.dispatch import primitive, tuned_kernel
from dezero.kernels.dtypes import widened
from dezero.kernels.reduction import Shape, sum_to


def _average(x: Array, axes: Shape) -> Array:
    return x.sum(axis=axes, keepdims=True) / max(math.prod([x.shape[i] for i in axes]), 1)


def moments(x: Array, axes: Shape, centered: bool) -> tuple[Array, Array]:
    """The mean and the biased variance; unless `centered`, zero and the mean square."""
    x = widened(x)
    if not centered:
        var = _average(x * x, axes)
        return np.zeros_like(var), var
    mean = _average(x, axes)
    deviation = x - mean
    return mean, _average(deviation * deviation, axes)


@tuned_kernel
def rescale(x: Array, gamma: Array, beta: Array, mean: Array, var: Array, eps: float) -> Array:
    """(x - mean) / sqrt(var + eps) * gamma + beta, for given statistics."""
    y = (widened(x) - mean) / np.sqrt(widened(var) + eps) * gamma + beta
    dtype = np.result_type(x.dtype, gamma.dtype, beta.dtype)
    return y.astype(dtype, copy=False) if x.dtype.kind == "f" else y


@tuned_kernel
def normalize(
    x: Array, gamma: Array, beta: Array, axes: Shape, eps: float, centered: bool
) -> tuple[Array, Array, Array]:
    """`rescale` by the `moments` of `x` itself. Returns the result, the mean and the variance."""
    mean, var = moments(x, axes, centered)
    return rescale(x, gamma, beta, mean, var, eps), mean, var


def rescale_backward(
    gy: Array, x: Array, gamma: Array, mean: Array, var: Array, eps: float
) -> tuple[Array, Array, Array]:
    """The gradients of `rescale` toward x, gamma and beta."""
    gy, inverse = widened(gy), 1 / np.sqrt(widened(var) + eps)
    standardized = (widened(x) - mean) * inverse
    return gy * gamma * inverse, sum_to(gy * standardized, gamma.shape), sum_to(gy, gamma.shape)


@tuned_kernel
def normalize_backward(
    gy: Array, x: Array, gamma: Array, mean: Array, var: Array, axes: Shape, eps: float,
    centered: bool,
) -> tuple[Array, Array, Array]:  # fmt: skip
    """The gradients of `normalize` toward x, gamma and beta."""
    g, ggamma, gbeta = rescale_backward(gy, x, gamma, mean, var, eps)
    deviation = widened(x) - mean
    gx = g - deviation * (_average(g * deviation, axes) / (var + eps))  # through the variance
    return gx - _average(g, axes) if centered else gx, ggamma, gbeta


@primitive()
def update_average(running: Array, batch: Array, decay: float) -> None:
    """Move a running statistic toward a batch's, in place; under vmap, example by example."""
    running *= decay
    running += (1 - decay) * batch
