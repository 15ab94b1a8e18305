"""Standardising an array along some axes, then scaling and shifting it.

Every normalisation is this on some view of its input. `gamma` and `beta` broadcast to that view,
and statistics keep the reduced axes at length 1.
"""

import math

import numpy as np

from dezero.cuda import Array
from dezero.dtypes import is_float, widened
from dezero.kernels.dispatch import fused_kernel, primitive
from dezero.kernels.reduction import Shape, sum_to, total


def _count(x: Array, axes: Shape) -> int:
    return max(math.prod([x.shape[i] for i in axes]), 1)


def _average(x: Array, axes: Shape) -> Array:
    return total(x, axes, keepdims=True) / _count(x, axes)


def _inverse_deviation(var: Array, eps: float) -> Array:
    return 1 / np.sqrt(widened(var) + eps)


def moments(x: Array, axes: Shape, centered: bool) -> tuple[Array, Array]:
    """The mean and the biased variance; unless `centered`, zero and the mean square."""
    x = widened(x)
    if not centered:
        var = _average(x * x, axes)
        return np.zeros_like(var), var
    if 0 not in axes:
        mean = _average(x, axes)
        deviation = x - mean
        return mean, _average(deviation * deviation, axes)
    # A batch does not fit in the cache, so take both sums in one pass, about a point that is near
    # enough to lose no digits. The mean of an eighth is within three standard deviations.
    origin = _average(x[: len(x) // 8 + 2], axes)
    deviation = x - origin
    shift = _average(deviation, axes)
    return origin + shift, _average(deviation * deviation, axes) - shift * shift


@fused_kernel
def rescale(x: Array, gamma: Array, beta: Array, mean: Array, var: Array, eps: float) -> Array:
    """(x - mean) / sqrt(var + eps) * gamma + beta, for given statistics."""
    y = (widened(x) - mean) * (_inverse_deviation(var, eps) * gamma) + beta
    dtype = np.result_type(x.dtype, gamma.dtype, beta.dtype)
    return y.astype(dtype, copy=False) if is_float(x.dtype) else y


@fused_kernel
def normalize(
    x: Array, gamma: Array, beta: Array, axes: Shape, eps: float, centered: bool
) -> tuple[Array, Array, Array]:
    """`rescale` by the `moments` of `x` itself. Returns the result, the mean and the variance."""
    mean, var = moments(x, axes, centered)
    return rescale.reference(x, gamma, beta, mean, var, eps), mean, var


@fused_kernel
def rescale_backward(
    gy: Array, x: Array, gamma: Array, mean: Array, var: Array, eps: float
) -> tuple[Array, Array, Array]:
    """The gradients of `rescale` toward x, gamma and beta."""
    gy, inverse = widened(gy), _inverse_deviation(var, eps)
    standardized = (widened(x) - mean) * inverse
    return gy * (gamma * inverse), sum_to(gy * standardized, gamma.shape), sum_to(gy, gamma.shape)


@fused_kernel
def normalize_backward(
    gy: Array, x: Array, gamma: Array, mean: Array, var: Array, axes: Shape, eps: float,
    centered: bool,
) -> tuple[Array, Array, Array]:  # fmt: skip
    """The gradients of `normalize` toward x, gamma and beta."""
    gy, inverse = widened(gy), _inverse_deviation(var, eps)
    deviation, count = widened(x) - mean, _count(x, axes)
    # All four sums below include the axes that gamma does not vary along, so take those once.
    lengths = (1,) * (x.ndim - gamma.ndim) + gamma.shape
    shared = tuple([i for i in axes if lengths[i] == 1])
    plain, weighted = (
        total(g, shared, keepdims=True) if shared else g for g in (gy, gy * deviation)
    )
    through_variance = total(weighted * gamma, axes, keepdims=True) * (inverse * inverse / count)
    through_mean = total(plain * gamma, axes, keepdims=True) / count if centered else None
    ggamma, gbeta = sum_to(weighted * inverse, gamma.shape), sum_to(plain, gamma.shape)
    gx = gy * gamma - deviation * through_variance
    return (gx - through_mean if centered else gx) * inverse, ggamma, gbeta


@primitive()
def update_average(running: Array, batch: Array, decay: float) -> None:
    """Move a running statistic toward a batch's, in place; under vmap, example by example."""
    running *= decay
    running += (1 - decay) * batch
