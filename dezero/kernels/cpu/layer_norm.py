"""Normalising each row of a matrix, while the row is in the first-level cache."""

from typing import Any

import numpy as np

from dezero.cuda import Array
from dezero.kernels.cpu.threads import parallel, share

_CHUNK = 64  # rows that share a partial sum, whatever the number of threads


@parallel
def _forward(
    part: int, parts: int, y: Array, means: Array, variances: Array, x: Array, gamma: Array,
    beta: Array, eps: float, centered: bool,
) -> None:  # fmt: skip
    start, stop = share(len(x), part, parts)
    real, size = x.dtype.type, x.shape[1]
    for i in range(np.uintp(start), np.uintp(stop)):
        mean = residue = squares = real(0)
        if centered:
            for j in range(size):
                mean += x[i, j]
            mean /= real(size)
        for j in range(size):
            deviation = x[i, j] - mean
            residue += deviation
            squares += deviation * deviation
        residue = residue / real(size) if centered else real(0)  # the rounding error of the mean
        means[i, 0] = mean = mean + residue
        variances[i, 0] = var = abs(squares / real(size) - residue * residue)
        inverse = real(1) / np.sqrt(var + eps)
        for j in range(size):
            y[i, j] = (x[i, j] - mean) * inverse * gamma[j] + beta[j]


@parallel
def _backward(
    part: int, parts: int, gx: Array, ggamma: Array, gbeta: Array, gy: Array, x: Array,
    gamma: Array, means: Array, variances: Array, eps: float, centered: bool,
) -> None:  # fmt: skip
    start, stop = share(len(ggamma), part, parts)
    real, size = x.dtype.type, x.shape[1]
    for i in range(np.uintp(start * _CHUNK), np.uintp(min(stop * _CHUNK, len(x)))):
        mean, inverse = means[i, 0], real(1) / np.sqrt(variances[i, 0] + eps)
        chunk, shift, tilt = i // np.uintp(_CHUNK), real(0), real(0)
        for j in range(size):
            product = gy[i, j] * (x[i, j] - mean) * inverse
            ggamma[chunk, j] += product
            gbeta[chunk, j] += gy[i, j]
            shift += gy[i, j] * gamma[j]
            tilt += product * gamma[j]
        shift, tilt = shift / real(size) if centered else real(0), tilt * inverse / real(size)
        for j in range(size):
            gx[i, j] = (gy[i, j] * gamma[j] - shift - (x[i, j] - mean) * tilt) * inverse


def normalize(x: Array, gamma: Array, beta: Array, eps: float, centered: bool) -> Any:
    """The kernel of that name, for x (N, D) along D."""
    y, (mean, var) = np.empty(x.shape, x.dtype), np.empty((2, len(x), 1), x.dtype)
    inputs = map(np.ascontiguousarray, (x, gamma, beta))
    _forward(2 * x.size, y, mean, var, *inputs, x.dtype.type(eps), centered)
    return y, mean, var


def normalize_backward(
    gy: Array, x: Array, gamma: Array, mean: Array, var: Array, eps: float, centered: bool
) -> Any:
    """The kernel of that name, for x (N, D) along D."""
    gx = np.empty(x.shape, x.dtype)
    ggamma, gbeta = np.zeros((2, -(-len(x) // _CHUNK), x.shape[1]), x.dtype)
    inputs = map(np.ascontiguousarray, (gy, x, gamma, mean, var))
    _backward(2 * x.size, gx, ggamma, gbeta, *inputs, x.dtype.type(eps), centered)
    return gx, ggamma.sum(axis=0), gbeta.sum(axis=0)
