"""Batch, layer, RMS and group normalisation."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dezero import cuda
from dezero.core.config import current
from dezero.core.operation import Operation
from dezero.core.variable import Variable, as_input, raw
from dezero.cuda import Array
from dezero.dtypes import float_dtype, is_float
from dezero.kernels import normalization as kernels
from dezero.kernels.reduction import Shape

__all__ = ["BatchNorm", "batch_norm", "batch_nrom", "group_norm", "layer_norm", "rms_norm"]


class Normalization(Operation):
    """(x - mean) / sqrt(var + eps) * gamma + beta, with statistics along `axes` of a view of x."""

    axes: Shape
    centered = True

    def __init__(self, eps: float) -> None:
        if not eps >= 0:
            raise ValueError(f"{type(self).__name__}: eps must not be negative, but is {eps}")
        self.eps = float(eps)

    def layout(self, x: Array, gamma: Array) -> tuple[Shape, Shape]:
        """The shapes in which to view `x`, and `gamma` and `beta`. Raises if they do not fit."""
        raise NotImplementedError

    def views(self, x: Array, gamma: Array, beta: Array) -> tuple[Array, Array, Array]:
        """The inputs as the kernels take them."""
        shape, param_shape = self.layout(x, gamma)
        if beta.shape != gamma.shape:
            raise ValueError(f"gamma has shape {gamma.shape} but beta has {beta.shape}")
        return x.reshape(shape), gamma.reshape(param_shape), beta.reshape(param_shape)

    def normalize(self, x: Array, gamma: Array, beta: Array) -> Array:
        """The result in the shape of `x`. The mean and the variance are left in `cache`."""
        views = self.views(x, gamma, beta)
        y, *self.cache = kernels.normalize(*views, self.axes, self.eps, self.centered)
        return y.reshape(x.shape)

    def gradients(self, gy: Array, x: Array, gamma: Array) -> tuple[Array, Array, Array]:
        """The gradients of the three views."""
        mean, var = self.cache or kernels.moments(x, self.axes, self.centered)
        settings = self.axes, self.eps, self.centered
        return kernels.normalize_backward(gy, x, gamma, mean, var, *settings)

    def vjp(self, needs: Sequence[bool], gy: Array, y: Array, *inputs: Array) -> list[Array]:
        shape, param_shape = self.layout(*inputs[:2])
        x, gamma = inputs[0].reshape(shape), inputs[1].reshape(param_shape)
        gxs = self.gradients(gy.reshape(shape), x, gamma)
        return [gx.reshape(x.shape) for gx, x in zip(gxs, inputs, strict=True)]


def _channels(x: Array, gamma: Array) -> tuple[int, int, int]:
    """The numbers of samples, of channels, and of positions in one channel of one sample."""
    if x.ndim < 2:
        raise ValueError(f"the input must have shape (N, channels, ...), not {x.shape}")
    if math.prod(gamma.shape) != x.shape[1]:
        raise ValueError(f"{x.shape} has {x.shape[1]} channels, but gamma has shape {gamma.shape}")
    return x.shape[0], x.shape[1], math.prod(x.shape[2:])


class BatchNorm(Normalization):
    """Normalises each channel over the batch or, in test mode, by the running statistics."""

    axes = (0, 2)
    fixed: tuple[Array, Array] | None = None  # The statistics that a call in test mode used.

    def __init__(self, mean: Any, var: Any, decay: float = 0.9, eps: float = 2e-5) -> None:
        super().__init__(eps)
        if not 0 <= decay <= 1:
            raise ValueError(f"BatchNorm: decay must lie in [0, 1], but is {decay}")
        self.avg_mean, self.avg_var, self.decay = raw(mean), raw(var), float(decay)

    def layout(self, x: Array, gamma: Array) -> tuple[Shape, Shape]:
        return _channels(x, gamma), (x.shape[1], 1)

    def forward(self, x: Array, gamma: Array, beta: Array) -> Array:
        samples, channels, positions = _channels(x, gamma)
        running = self.avg_mean, self.avg_var
        if not all(hasattr(a, "dtype") and a.ndim and a.size == channels for a in running):
            raise ValueError(f"mean and var must be arrays of shape ({channels},)")
        if current().train:
            self.fixed, y = None, self.normalize(x, gamma, beta)
            self._update(samples * positions, *self.cache)
            return y
        mean, var = (a.reshape(channels, 1).copy() for a in running)  # training will change them
        self.fixed = mean, var
        return kernels.rescale(*self.views(x, gamma, beta), mean, var, self.eps).reshape(x.shape)

    def _update(self, count: int, mean: Array, var: Array) -> None:
        if not is_float(self.avg_mean.dtype) or not is_float(self.avg_var.dtype):
            raise TypeError("mean and var are updated in place, so they must be floating arrays")
        if count:
            unbiased = var * (count / max(count - 1, 1))
            for running, batch in ((self.avg_mean, mean), (self.avg_var, unbiased)):
                kernels.update_average(running, batch.reshape(running.shape), self.decay)

    def gradients(self, gy: Array, x: Array, gamma: Array) -> tuple[Array, Array, Array]:
        if self.fixed is None:
            return super().gradients(gy, x, gamma)
        return kernels.rescale_backward(gy, x, gamma, *self.fixed, self.eps)


def batch_norm(
    x: Any, gamma: Any, beta: Any, mean: Any, var: Any, decay: float = 0.9, eps: float = 2e-5
) -> Variable:
    """Normalise each channel of x (N, C, ...). The other arrays have shape (C,).

    Training uses the batch's statistics and updates `mean` and `var` in place, as
    decay * running + (1 - decay) * batch with the unbiased variance. Test mode uses those.
    """
    return BatchNorm(mean, var, decay, eps)(x, gamma, beta)


batch_nrom = batch_norm  # the book's spelling


class LayerNorm(Normalization):
    """Normalises over as many trailing axes as gamma has."""

    axes = (1,)

    def layout(self, x: Array, gamma: Array) -> tuple[Shape, Shape]:
        if not gamma.ndim or x.shape[-gamma.ndim :] != gamma.shape:
            raise ValueError(f"the input's shape {x.shape} must end in gamma's, {gamma.shape}")
        size = math.prod(gamma.shape)
        return (math.prod(x.shape[: -gamma.ndim]), size), (size,)

    def forward(self, x: Array, gamma: Array, beta: Array) -> Array:
        return self.normalize(x, gamma, beta)


class RMSNorm(LayerNorm):
    """LayerNorm that does not subtract the mean."""

    centered = False


class GroupNorm(Normalization):
    """Normalises each sample over each group of neighbouring channels."""

    axes = (2, 3)

    def __init__(self, groups: int, eps: float) -> None:
        super().__init__(eps)
        self.groups = groups.__index__()

    def layout(self, x: Array, gamma: Array) -> tuple[Shape, Shape]:
        samples, channels, positions = _channels(x, gamma)
        if self.groups < 1 or channels % self.groups:
            raise ValueError(f"{channels} channels do not divide into {self.groups} groups")
        split = self.groups, channels // self.groups
        return (samples, *split, positions), (*split, 1)

    def forward(self, x: Array, gamma: Array, beta: Array) -> Array:
        return self.normalize(x, gamma, beta)


def _with_defaults(x: Any, gamma: Any, beta: Any, axis: slice) -> tuple[Any, Any, Any]:
    """The three inputs, with ones for a missing `gamma` and zeros for a missing `beta`."""
    x = as_input(x)
    xp, dtype = cuda.get_array_module(x), float_dtype(x.dtype)
    if gamma is None:
        gamma = xp.ones(x.shape[axis] if beta is None else np.shape(beta), dtype)
    return x, gamma, xp.zeros(np.shape(gamma), dtype) if beta is None else beta


def layer_norm(x: Any, gamma: Any = None, beta: Any = None, eps: float = 1e-5) -> Variable:
    """Give x (..., D) mean 0 and variance 1 along D, then scale by `gamma` and add `beta` (D,).

    If `gamma` has several axes, as many trailing axes of `x` are normalised together.

    >>> layer_norm(np.array([[1.0, 3.0], [10.0, 50.0]]), eps=0)
    variable([[-1.  1.]
              [-1.  1.]])
    """
    return LayerNorm(eps)(*_with_defaults(x, gamma, beta, slice(-1, None)))


def rms_norm(x: Any, gamma: Any = None, eps: float = 1e-6) -> Variable:
    """x / sqrt(mean(x²) + eps) * gamma for x (..., D), with the axes of `layer_norm`."""
    return RMSNorm(eps)(*_with_defaults(x, gamma, None, slice(-1, None)))


def group_norm(
    x: Any, groups: int, gamma: Any = None, beta: Any = None, eps: float = 1e-5
) -> Variable:
    """Normalise each sample of x (N, C, ...) within `groups` runs of C / groups channels.

    `gamma` and `beta` have shape (C,).
    """
    return GroupNorm(groups, eps)(*_with_defaults(x, gamma, beta, slice(1, 2)))
