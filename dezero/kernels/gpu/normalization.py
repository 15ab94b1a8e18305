"""Batch, layer, RMS and group normalisation, with a block of threads for each mean and variance."""

import math
from typing import Any

import cupy

from dezero.cuda import Array
from dezero.kernels import normalization as kernels
from dezero.kernels.dispatch import tunes
from dezero.kernels.gpu.launch import Cuda, dense, floats
from dezero.kernels.gpu.reduction import sum_around
from dezero.kernels.reduction import Shape

# x is (outer, blocks, inner), and a block takes its `count` = outer * inner elements. Apart from
# that, x is (-1, channels, run), with one gamma and one beta for each channel.
_SETTINGS = "double eps, Long centered, Long inner, Long channels, Long run, Long count"
_HELPERS = """
#define ELEMENTS(statements) SHARED_OUT(j, count) { \\
    unsigned row = count > inner ? j / (unsigned) inner : 0; \\
    unsigned i = j + (row * (gridDim.x - 1) + blockIdx.x) * (unsigned) inner; \\
    statements; \\
}
#define CHANNEL (i / (unsigned) run % (unsigned) channels)
"""

_normalize = Cuda(
    "normalize",
    f"const T* x, const T* gamma, const T* beta, T* y, T* means, T* variances, {_SETTINGS}",
    """
    T mean = 0, variance = 0;
    if (centered) {
        ELEMENTS(mean += x[i])
        mean = block_sum(mean) / count;
    }
    ELEMENTS(variance += (x[i] - mean) * (x[i] - mean))
    variance = block_sum(variance) / count;
    T inverse = 1 / sqrt(variance + (T) eps);
    ELEMENTS(y[i] = (x[i] - mean) * inverse * gamma[CHANNEL] + beta[CHANNEL])
    if (threadIdx.x == 0) means[blockIdx.x] = mean, variances[blockIdx.x] = variance;
    """,
    _HELPERS,
)

_normalize_backward = Cuda(
    "normalize_backward",
    "const T* gy, const T* x, const T* gamma, const T* means, const T* variances, "
    f"T* gx, T* terms, {_SETTINGS}",
    """
    T mean = means[blockIdx.x], inverse = 1 / sqrt(variances[blockIdx.x] + (T) eps);
    T shift = 0, slope = 0;
    ELEMENTS(T g = gy[i] * gamma[CHANNEL]; shift += g; slope += g * (x[i] - mean) * inverse)
    shift = centered ? block_sum(shift) / count : 0;
    slope = block_sum(slope) / count;
    ELEMENTS(
        T standardized = (x[i] - mean) * inverse;
        gx[i] = (gy[i] * gamma[CHANNEL] - shift - standardized * slope) * inverse;
        terms[i] = gy[i] * standardized
    )
    """,
    _HELPERS,
)

_rescale = cupy.ElementwiseKernel(
    "T x, T gamma, T beta, T mean, T variance, T eps",
    "T y",
    "y = (x - mean) / sqrt(variance + eps) * gamma + beta",
    "rescale",
)


def _layout(x: Array, gamma: Array, axes: Shape) -> tuple[int, int, int] | None:
    """`inner`, `channels` and `run`, if the kernels above can express this normalisation."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    if not kept or kept[-1] - kept[0] >= len(kept) or not 0 < gamma.ndim <= x.ndim:
        return None
    if gamma.shape not in (tail := x.shape[-gamma.ndim :], (*tail[:-1], 1)):
        return None
    return math.prod(x.shape[kept[-1] + 1 :]), gamma.size, x.shape[-1] // gamma.shape[-1]


@tunes(kernels.normalize, "gpu")
def normalize(x: Array, gamma: Array, beta: Array, axes: Shape, eps: float, centered: bool) -> Any:
    usable = floats(x, gamma, beta) and gamma.shape == beta.shape
    if not (usable and (layout := _layout(x, gamma, axes))):
        return NotImplemented
    shape = tuple([1 if axis in axes else n for axis, n in enumerate(x.shape)])
    y, mean, var = (cupy.empty(each, x.dtype) for each in (x.shape, shape, shape))
    arrays = dense(x), dense(gamma), dense(beta), y, mean, var
    _normalize.per_row(mean.size, x.size // mean.size, *arrays, float(eps), int(centered), *layout)
    return y, mean, var


@tunes(kernels.normalize_backward, "gpu")
def normalize_backward(
    gy: Array, x: Array, gamma: Array, mean: Array, var: Array, axes: Shape, eps: float,
    centered: bool,
) -> Any:  # fmt: skip
    if not (floats(gy, x, gamma, mean, var) and (layout := _layout(x, gamma, axes))):
        return NotImplemented
    gy, gx, terms = dense(gy), cupy.empty(x.shape, x.dtype), cupy.empty(x.shape, x.dtype)
    arrays = gy, *map(dense, (x, gamma, mean, var)), gx, terms
    settings = float(eps), int(centered), *layout
    _normalize_backward.per_row(mean.size, x.size // mean.size, *arrays, *settings)
    return gx, sum_around(terms, gamma.shape, layout[2]), sum_around(gy, gamma.shape, layout[2])


@tunes(kernels.rescale, "gpu")
def rescale(x: Array, gamma: Array, beta: Array, mean: Array, var: Array, eps: float) -> Any:
    arrays = x, gamma, beta, mean, var
    return _rescale(*arrays, float(eps)) if floats(*arrays) else NotImplemented
