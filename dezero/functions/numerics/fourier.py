"""`np.fft`. A transform over several axes is one transform after another."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.fft import fft, hfft, ifft, ihfft, irfft, rfft
from numpy.lib.array_utils import normalize_axis_index

from dezero.core.dispatch import implements
from dezero.core.operation import LinearMap
from dezero.core.variable import Variable
from dezero.cuda import Array
from dezero.dtypes import widened
from dezero.functions.arguments import arange_for, reduced_axes
from dezero.functions.arrays.shape import on_last_axis

# The matrix of the discrete Fourier transform is symmetric, and so is its own transpose. The
# transforms of real signals use half of its rows or half of its columns.
_TRANSPOSES: dict[Any, Any] = {
    fft: fft, ifft: ifft, rfft: fft, ihfft: ifft, irfft: ihfft, hfft: rfft,
}  # fmt: skip
_FROM_HALF_SPECTRUM = (irfft, hfft)


class Fourier(LinearMap):
    """One of NumPy's six transforms, of length `n` along the last axis."""

    def __init__(self, transform: Any, n: int, norm: str | None) -> None:
        self.transform, self.n, self.norm = transform, n, norm

    def forward(self, x: Array) -> Array:
        return self.transform(x, self.n, -1, self.norm)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        gx = _TRANSPOSES[self.transform](gy, self.n, -1, self.norm)
        if self.transform in _FROM_HALF_SPECTRUM:  # where most frequencies stand for two
            k = arange_for(gx, gx.shape[-1])
            gx = np.where((k == 0) | (2 * k == self.n), gx, 2 * gx)
        cut_off = x.shape[-1] - gx.shape[-1]  # by forward, which else has added zeros
        if cut_off > 0:
            return np.concatenate([gx, np.zeros_like(gx, shape=(*x.shape[:-1], cut_off))], -1)
        return gx[..., : x.shape[-1]] if cut_off else gx


def _length(transform: Any, a: Any, axis: int) -> int:
    """The `n` of a transform if none is given."""
    length = a.shape[normalize_axis_index(axis, a.ndim, transform.__name__)]
    return 2 * (length - 1) if transform in _FROM_HALF_SPECTRUM else length


def _on_one_axis(transform: Any) -> Callable[..., Variable]:
    def call(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Variable:
        n = _length(transform, a, axis) if n is None else n
        return on_last_axis(Fourier(transform, n, norm), widened(a), axis)

    return call


def _on_axes(last: Any, others: Any, default_axes: Any) -> Callable[..., Variable]:
    """The transform that is `last` on the last of the axes, and `others` on the rest."""

    def call(a: Any, s: Any = None, axes: Any = default_axes, norm: str | None = None) -> Variable:
        axes = range(-(a.ndim if s is None else len(s)), 0) if axes is None else axes
        lengths = [None] * len(axes) if s is None else s
        if len(lengths) != len(axes):
            raise ValueError(f"fft: s has {len(lengths)} lengths for {len(axes)} axes")
        steps = []
        for i, (n, axis) in enumerate(zip(lengths, axes, strict=True)):
            transform = last if i == len(axes) - 1 else others
            n = _length(transform, a, axis) if n is None else a.shape[axis] if n == -1 else n
            steps.append((transform, n, axis))
        for transform, n, axis in steps if last is irfft else reversed(steps):
            a = transform(a, n, axis, norm)
        return a

    return call


for _transform in _TRANSPOSES:
    implements(_transform)(_on_one_axis(_transform))
for _last, _others in ((fft, fft), (ifft, ifft), (rfft, fft), (irfft, ifft)):
    implements(getattr(np.fft, _last.__name__ + "2"))(_on_axes(_last, _others, (-2, -1)))
    implements(getattr(np.fft, _last.__name__ + "n"))(_on_axes(_last, _others, None))


def _shifted(x: Any, axes: Any, direction: int) -> Variable:
    for axis in reduced_axes(axes, x.ndim):
        x = np.roll(x, direction * (x.shape[axis] // 2), axis)
    return x


implements(np.fft.fftshift)(lambda x, axes=None: _shifted(x, axes, 1))
implements(np.fft.ifftshift)(lambda x, axes=None: _shifted(x, axes, -1))
