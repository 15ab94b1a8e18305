"""Resizing signals (N, C, L), images (N, C, H, W) and volumes: interpolation, adaptive pooling."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np

from dezero.core.dispatch import implements
from dezero.core.operation import LinearMap
from dezero.core.variable import Variable, as_input
from dezero.cuda import Array
from dezero.dtypes import as_float
from dezero.functions.arguments import on_device_of
from dezero.functions.networks.pooling import pooling
from dezero.kernels import resizing as kernels
from dezero.kernels.reduction import Shape

__all__ = ["adaptive_average_pooling", "adaptive_pooling", "interpolate"]

MAX_PIXELS = 1 << 32  # in one channel of one sample

_MODES = {
    "nearest": ("nearest", None),
    "linear": ("linear", None),
    "bilinear": ("linear", 2),
    "trilinear": ("linear", 3),
    "bicubic": ("cubic", 2),
    "area": ("area", None),
}
"""The kernel's mode for each of PyTorch's names, and the number of axes that the name implies."""


class Resize(LinearMap):
    """Gives the last axes a new size. Its derivative is ResizeBackward."""

    def __init__(self, size: Shape, *settings: Any) -> None:
        self.size, self.settings = size, settings

    def forward(self, x: Array) -> Array:
        return kernels.resize(x, self.size, *self.settings)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return kernels.resize_backward(as_float(gy), x.shape[-len(self.size) :], *self.settings)


class ResizeBackward(Resize):
    """The transpose of Resize, which is its derivative."""

    def forward(self, x: Array) -> Array:
        return kernels.resize_backward(x, self.size, *self.settings)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return kernels.resize(gy, x.shape[-len(self.size) :], *self.settings)


implements(kernels.resize)(lambda x, *rest: Resize(*rest)(x))
implements(kernels.resize_backward)(lambda gy, *rest: ResizeBackward(*rest)(gy))


def _for_each_axis(name: str, setting: str, value: Any, x: Variable, kind: Any) -> list[Any]:
    """One positive number for each axis after the channels."""
    if x.ndim < 3 or 0 in x.shape[2:]:
        raise ValueError(
            f"{name}: x must have shape (N, C, L) or (N, C, H, W) and hold pixels, not {x.shape}"
        )
    values = list(value) if np.ndim(value) else [value] * (x.ndim - 2)
    valid = all(isinstance(n, kind) and n > 0 and math.isfinite(n) for n in values)
    if len(values) != x.ndim - 2 or not valid:
        raise ValueError(
            f"{name}: for x {x.shape}, {setting} must be a positive "
            f"{'integer' if kind is Integral else 'number'} or {x.ndim - 2} of them, not {value!r}"
        )
    return values


def _checked_size(name: str, size: Any, x: Variable) -> Shape:
    if isinstance(size, tuple | list) and len(size) == x.ndim - 2:
        size = [old if new is None else new for old, new in zip(x.shape[2:], size, strict=True)]
    size = tuple(map(int, _for_each_axis(name, "size", size, x, Integral)))
    if math.prod(size) > MAX_PIXELS:
        raise ValueError(f"{name}: a size of {size} has more than {MAX_PIXELS:,} pixels")
    return size


def interpolate(
    x: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool = False,
) -> Variable:
    """x (N, C, ...) with a new size along the axes after the channels, as in PyTorch.

    >>> interpolate(np.array([[[0.0, 4.0]]]), scale_factor=2, mode="linear")
    variable([[[0. 1. 3. 4.]]])

    Args:
        x: Signals (N, C, L), images (N, C, H, W) or volumes (N, C, D, H, W).
        size: The new length of each of those axes, or one for all. None keeps an axis's length.
        scale_factor: In place of `size`, what to multiply the lengths by. They are rounded down.
        mode: "nearest", which also serves integer masks; "linear" along each axis, also called
            "bilinear" and "trilinear"; "bicubic"; or "area", which averages.
        align_corners: For the linear and cubic modes: the centers of the first and last pixels
            stay in place, rather than the outer edges.
    """
    x, name, scales = as_input(x), "interpolate", None
    if (size is None) == (scale_factor is None):
        raise ValueError(f"{name}: give either size or scale_factor")
    if mode not in _MODES:
        raise ValueError(f"{name}: mode must be one of {', '.join(_MODES)}, not {mode!r}")
    kind, axes = _MODES[mode]
    if axes not in (None, x.ndim - 2):
        raise ValueError(f"{name}: {mode!r} needs N, C and {axes} more axes, not {x.shape}")
    if align_corners and kind in ("nearest", "area"):
        raise ValueError(f"{name}: align_corners is for the linear and cubic modes, not {mode!r}")
    if size is None:
        scales = tuple(map(float, _for_each_axis(name, "scale_factor", scale_factor, x, Real)))
        size = [math.floor(n * scale) for n, scale in zip(x.shape[2:], scales, strict=True)]
        if 0 in size:
            raise ValueError(f"{name}: scale_factor {scale_factor} leaves no pixel of {x.shape}")
    x = x if kind == "nearest" else as_float(x)
    return Resize(_checked_size(name, size, x), kind, scales, bool(align_corners))(x)


def adaptive_average_pooling(x: Any, size: Any) -> Variable:
    """The means of x (N, C, ...) over windows that are chosen to give (N, C, *size).

    Of m windows on an axis of length n, the i-th goes from floor(i n / m) to ceil((i + 1) n / m).

    >>> adaptive_average_pooling(np.arange(5.0).reshape(1, 1, 5), 2)
    variable([[[1. 3.]]])
    """
    x = as_input(x)
    size = _checked_size("adaptive_average_pooling", size, x)
    if max(size) == 1:
        return x.mean(axis=tuple(range(2, x.ndim)), keepdims=True)
    return interpolate(x, size, mode="area")


def adaptive_pooling(x: Any, size: Any) -> Variable:
    """The maxima of x (N, C, L) or (N, C, H, W) over the windows of `adaptive_average_pooling`."""
    x = as_input(x)
    size = _checked_size("adaptive_pooling", size, x)
    if x.ndim == 3:
        return adaptive_pooling(x[:, :, None], (1, *size))[:, :, 0]
    for axis, new in enumerate(size, start=2):
        if x.shape[axis] % new:  # Lay the windows side by side. A short one repeats its start.
            positions, weights = kernels.taps(x.shape[axis], new, False, "area", None, False)
            windows = np.where(weights > 0, positions, positions[:, :1])
            x = np.take(x, on_device_of(x, windows.ravel()), axis=axis)
    window = [old // new for old, new in zip(x.shape[2:], size, strict=True)]
    return pooling(x, window, window)
