"""Convolution and transposed convolution."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from dezero.core.dispatch import implements
from dezero.core.operation import Bilinear, Operation
from dezero.core.variable import Variable, as_input
from dezero.cuda import Array
from dezero.functions.linalg.products import linear
from dezero.functions.networks.patches import check_images, im2col
from dezero.kernels import convolution as kernels
from dezero.kernels.windows import (
    Pair,
    check_named_pad,
    checked_pair,
    count_windows,
    get_conv_outsize,
    get_deconv_outsize,
    margins_for,
    sum_type,
)

__all__ = ["Conv2d", "Deconv2d", "conv1d", "conv2d", "conv2d_simple", "deconv1d", "deconv2d"]


class _Filter(Operation):
    """Bilinear in x and the filters W, plus an optional bias for each channel of the result."""

    takes_complex = True

    def __init__(self, stride: Any = 1, pad: Any = 0, dilation: Any = 1, groups: int = 1) -> None:
        name = type(self).__name__
        self.stride = checked_pair(name, "stride", stride)
        self.pad = checked_pair(name, "pad", pad, least=0)
        self.dilation = checked_pair(name, "dilation", dilation)
        if not (isinstance(groups, int | np.integer) and groups > 0):
            raise ValueError(f"{name}: groups must be a positive integer, not {groups!r}")
        self.groups = int(groups)

    @property
    def settings(self) -> tuple[Pair, Pair, Pair, int]:
        """The last arguments of each kernel."""
        return self.stride, self.pad, self.dilation, self.groups

    def check(self, x: Array, W: Array, b: Array, transposed: bool) -> None:
        """Raise unless the channels of the inputs agree."""
        check_images(x.shape)
        if W.ndim != 4:
            layout = "in, out" if transposed else "out, in"
            raise ValueError(f"W must have shape ({layout}, KH, KW), not {W.shape}")
        if len(W) % self.groups:
            raise ValueError(f"the {len(W)} filters do not divide into {self.groups} groups")
        channels = W.shape[1] * self.groups, len(W)
        takes, gives = channels[::-1] if transposed else channels
        if x.shape[1] != takes:
            grouped = f" in {self.groups} groups" if self.groups > 1 else ""
            hint = ". Put the channels on axis 1" if x.shape[3] == takes else ""
            raise ValueError(
                f"x {x.shape} has {x.shape[1]} channels, but W {W.shape}{grouped} takes {takes}"
                + hint
            )
        if b is not None and b.shape != (gives,):
            raise ValueError(f"the bias must have shape ({gives},), not {b.shape}")

    def gx2(self, gy: Array, y: Array, x: Array, W: Array, b: Array) -> Array:
        return kernels.sum_channels(gy)

    def jvp(self, tangents: Sequence[Array], y: Array, x: Array, W: Array, *b: Array) -> Array:
        tx, tW, *tb = tangents
        pairs = [(u, v) for u, v in ((tx, W), (x, tW)) if u is not None and v is not None]
        terms = [copy.copy(self)(*pair) for pair in pairs]
        terms += [t[:, None, None] for t in tb if t is not None]
        return np.broadcast_to(sum(terms[1:], terms[0]), y.shape)


class Conv2d(_Filter):
    """The correlation of each filter with each window."""

    def forward(self, x: Array, W: Array, b: Array = None) -> Array:
        self.check(x, W, b, transposed=False)
        count_windows(x.shape[2:], W.shape[2:], self.stride, self.pad, self.dilation)
        return kernels.conv2d(x, W, b, *self.settings)

    def gx0(self, gy: Array, y: Array, x: Array, W: Array, *b: Array) -> Array:
        return kernels.deconv2d(gy, W, None, x.shape[2:], *self.settings)

    def gx1(self, gy: Array, y: Array, x: Array, W: Array, *b: Array) -> Array:
        return kernels.conv2d_backward_weight(gy, x, W.shape[2:], *self.settings)


def _padded_conv2d(x: Any, W: Any, b: Any, stride: Any, pad: str, *rest: Any) -> Variable:
    """The kernels add as many zeros after as before. Any others are added here."""
    x, W, f = as_input(x), as_input(W), Conv2d(stride, 0, *rest)
    f.check(x, W, None, transposed=False)
    margins = margins_for(pad, x.shape[2:], W.shape[2:], f.stride, f.dilation)
    if any(before != after for before, after in margins):
        return f(np.pad(x, [(0, 0), (0, 0), *margins]), W, b)
    return Conv2d(stride, [before for before, _ in margins], *rest)(x, W, b)


@implements(kernels.conv2d)
def conv2d(
    x: Any, W: Any, b: Any = None, stride: Any = 1, pad: Any = 0, dilation: Any = 1, groups: int = 1
) -> Variable:
    """x (N, C, H, W) under the filters W (O, C / groups, KH, KW), plus b (O,): (N, O, OH, OW).

    `stride`, `pad` and `dilation` are integers or (height, width) pairs. With `groups`, each run
    of O / groups filters sees only its own run of C / groups channels.

    `pad="same"` adds the zeros that make (OH, OW) equal to (H, W) / stride, rounded up. If their
    number is odd, the extra one comes at the end. "valid" adds none.

    >>> conv2d(np.arange(6.0).reshape(1, 1, 2, 3), np.ones((1, 1, 2, 2)))
    variable([[[[ 8. 12.]]]])
    """
    if isinstance(pad, str):
        check_named_pad("conv2d", pad)
        return _padded_conv2d(x, W, b, stride, pad, dilation, groups)
    return Conv2d(stride, pad, dilation, groups)(x, W, b)


def conv2d_simple(x: Any, W: Any, b: Any = None, stride: Any = 1, pad: Any = 0) -> Variable:
    """`conv2d`, composed from `im2col` and `linear`."""
    x, W, f = as_input(x), as_input(W), Conv2d(stride, pad)
    f.check(x, W, None, transposed=False)
    col = im2col(x, W.shape[2:], stride, pad)
    y = linear(col, W.reshape(len(W), col.shape[1]).T.astype(sum_type(x, W)), b)
    counts = count_windows(x.shape[2:], W.shape[2:], f.stride, f.pad)
    return y.reshape(len(x), *counts, len(W)).transpose(0, 3, 1, 2)


def conv1d(
    x: Any, W: Any, b: Any = None, stride: int = 1, pad: Any = 0, dilation: int = 1, groups: int = 1
) -> Variable:
    """x (N, C, L) under the filters W (O, C / groups, K), plus b (O,): (N, O, OL).

    `pad` is as in `conv2d`, or "causal": all zeros come first, so no output sees a later input.

    >>> conv1d(np.array([[[1.0, 2.0, 4.0]]]), np.ones((1, 1, 2)), pad="causal")
    variable([[[1. 3. 6.]]])
    """
    x, W = _as_images("conv1d", x, W, "O, C")
    if isinstance(pad, str):
        check_named_pad("conv1d", pad, causal=True)
        y = _padded_conv2d(x, W, b, (1, stride), pad, (1, dilation), groups)
    else:
        y = conv2d(x, W, b, (1, stride), (0, pad), (1, dilation), groups)
    return y.reshape(*y.shape[:2], y.shape[3])


def _as_images(name: str, x: Any, W: Any, channels: str) -> list[Variable]:
    """Signals and their filters as images of height 1."""
    x, W = as_input(x), as_input(W)
    if x.ndim != 3 or W.ndim != 3:
        raise ValueError(
            f"{name}: needs x (N, C, L) and W ({channels}, K), not {x.shape} and {W.shape}"
        )
    return [v.reshape(*v.shape[:2], 1, v.shape[2]) for v in (x, W)]


class Deconv2d(_Filter):
    """The transpose of Conv2d in x: each element adds its multiple of a filter to its window."""

    def __init__(
        self, stride: Any = 1, pad: Any = 0, outsize: Any = None, dilation: Any = 1, groups: int = 1
    ) -> None:
        super().__init__(stride, pad, dilation, groups)
        self.outsize = None if outsize is None else checked_pair("Deconv2d", "outsize", outsize, 0)

    def forward(self, x: Array, W: Array, b: Array = None) -> Array:
        self.check(x, W, b, transposed=True)
        geometry = W.shape[2:], self.stride, self.pad, self.dilation
        least = tuple(map(get_deconv_outsize, x.shape[2:], *geometry))
        if min(*x.shape[2:], *W.shape[2:], *(() if self.outsize else least)) < 1:
            raise ValueError(f"x {x.shape} and W {W.shape} with pad {self.pad} leave no output")
        size = self.outsize or least
        if tuple(map(get_conv_outsize, size, *geometry)) != x.shape[2:]:
            most = tuple(n + s - 1 for n, s in zip(least, self.stride, strict=True))
            raise ValueError(f"for x {x.shape}, outsize must be from {least} to {most}, not {size}")
        return kernels.deconv2d(x, W, b, size, *self.settings)

    def gx0(self, gy: Array, y: Array, x: Array, W: Array, *b: Array) -> Array:
        return kernels.conv2d(gy, W, None, *self.settings)

    def gx1(self, gy: Array, y: Array, x: Array, W: Array, *b: Array) -> Array:
        return kernels.conv2d_backward_weight(x, gy, W.shape[2:], *self.settings)


def deconv2d(
    x: Any, W: Any, b: Any = None, stride: Any = 1, pad: Any = 0, outsize: Any = None,
    dilation: Any = 1, groups: int = 1,
) -> Variable:  # fmt: skip
    """The transposed convolution of x (N, C, H, W) with W (C, O / groups, KH, KW), plus b (O,).

    The result is (N, O, *outsize). With a stride, several sizes convolve to (H, W): `outsize`
    chooses among them, and is by default the smallest. With `pad="same"`, it is by default
    (H, W) * stride.
    """
    if not isinstance(pad, str) or pad == "valid":
        return Deconv2d(stride, 0 if isinstance(pad, str) else pad, outsize, dilation, groups)(
            x, W, b
        )
    check_named_pad("deconv2d", pad)
    x, W, f = as_input(x), as_input(W), Deconv2d(stride, 0, outsize, dilation, groups)
    f.check(x, W, None, transposed=True)
    size = f.outsize or tuple(n * s for n, s in zip(x.shape[2:], f.stride, strict=True))
    if tuple(-(-n // s) for n, s in zip(size, f.stride, strict=True)) != x.shape[2:]:
        raise ValueError(f"deconv2d: outsize {size} / stride, rounded up, must be {x.shape[2:]}")
    (top, bottom), (left, right) = margins_for(pad, size, W.shape[2:], f.stride, f.dilation)
    f.outsize = top + size[0] + bottom, left + size[1] + right
    return f(x, W, b)[:, :, top : top + size[0], left : left + size[1]]


def deconv1d(
    x: Any, W: Any, b: Any = None, stride: int = 1, pad: Any = 0, outsize: int | None = None,
    dilation: int = 1, groups: int = 1,
) -> Variable:  # fmt: skip
    """`deconv2d` for x (N, C, L) and W (C, O / groups, K): the result is (N, O, outsize)."""
    x, W = _as_images("deconv1d", x, W, "C, O")
    pad, size = pad if isinstance(pad, str) else (0, pad), None if outsize is None else (1, outsize)
    y = deconv2d(x, W, b, (1, stride), pad, size, (1, dilation), groups)
    return y.reshape(*y.shape[:2], y.shape[3])


@implements(kernels.deconv2d)
def _deconv2d(x: Any, W: Any, b: Any, size: Pair, stride: Pair, pad: Pair, *rest: Any) -> Variable:
    return deconv2d(x, W, b, stride, pad, size, *rest)


class Conv2dGradW(Bilinear):
    """The transpose of Conv2d in W, from the gradient of its result and its images."""

    def __init__(self, kernel_size: Pair, *settings: Any) -> None:
        self.kernel_size, self.settings = kernel_size, settings

    def forward(self, maps: Array, x: Array) -> Array:
        return kernels.conv2d_backward_weight(maps, x, self.kernel_size, *self.settings)

    def gx0(self, gW: Array, W: Array, maps: Array, x: Array) -> Array:
        return kernels.conv2d(x, gW, None, *self.settings)

    def gx1(self, gW: Array, W: Array, maps: Array, x: Array) -> Array:
        return kernels.deconv2d(maps, gW, None, x.shape[2:], *self.settings)


@implements(kernels.conv2d_backward_weight)
def _conv2d_backward_weight(gy: Any, x: Any, *settings: Any) -> Variable:
    return Conv2dGradW(*settings)(gy, x)
