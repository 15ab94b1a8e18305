"""Convolution layers. Without `in_channels`, `W` is created at the first call."""

import functools
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

import dezero.functions as F
from dezero.core.variable import Parameter, Variable
from dezero.kernels.windows import check_named_pad, checked_pair
from dezero.layers.initializers import check_flag, check_size, scaled_normal
from dezero.layers.layer import Layer

_ORDER = (
    "The order is (out_channels, kernel_size, stride, pad), so PyTorch's (m, n, k) is "
    "(n, kernel_size=k, in_channels=m) here"
)


def _looks_like_pytorchs(second: Any, third: Any) -> bool:
    """Whether two arguments make more sense as (channels, kernel) than as (kernel, stride)."""
    if np.ndim(second):
        return False
    third = np.max(third)
    odd_stride = third > 1 and third % 2 and third != second
    wide_even_kernel = second >= 8 and second % 2 == 0 and second not in (third, 2 * third)
    return bool(odd_stride or wide_even_kernel or third > max(second, 2))


def _checks_order(init: Callable[..., None]) -> Callable[..., None]:
    """Only a wrapper sees which arguments came without their names."""

    @functools.wraps(init)
    def checked(self: Any, *args: Any, **options: Any) -> None:
        name = type(self).__name__
        if len(args) >= 2 and "kernel_size" in options:
            raise TypeError(f"{name}: got two values for kernel_size. {_ORDER}")
        init(self, *args, **options)
        if len(args) >= 3 and _looks_like_pytorchs(*args[1:3]):
            warnings.warn(
                f"{name}{args[:3]} has a kernel of {args[1]} and a stride of {args[2]}. {_ORDER}. "
                f"If you mean that stride, write stride={args[2]}",
                stacklevel=2,
            )

    return checked


class _Convolution(Layer):
    """Holds the filters `W`, the bias `b` and the settings of one convolution."""

    _axes: tuple[str, ...] = ("H", "W")
    _transposed = False

    @_checks_order
    def __init__(
        self,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        pad: Any = 0,
        nobias: bool = False,
        dtype: Any = np.float32,
        in_channels: int | None = None,
        dilation: Any = 1,
        groups: int = 1,
    ) -> None:
        name = type(self).__name__
        check_size(name, out_channels=out_channels, in_channels=in_channels, groups=groups)
        check_flag(name, _ORDER, nobias=nobias)
        settings = {"kernel_size": kernel_size, "stride": stride, "pad": pad, "dilation": dilation}
        if isinstance(pad, str):
            check_named_pad(
                name, settings.pop("pad"), len(self._axes) == 1 and not self._transposed
            )
        for setting, value in settings.items():
            checked_pair(name, setting, value, least=0 if setting == "pad" else 1)
            if len(self._axes) == 1 and np.ndim(value):
                raise ValueError(f"{name}: {setting} must be one integer, not {value!r}")
        self.in_channels, self.out_channels, self.dtype = in_channels, out_channels, dtype
        self.kernel_size, self.stride, self.pad = kernel_size, stride, pad
        self.dilation, self.groups = dilation, groups
        self._per_group(out_channels)
        self.W = Parameter(None, name="W")
        self.b = None if nobias else Parameter(np.zeros(out_channels, dtype), name="b")
        if in_channels is not None:
            self._initialize(in_channels)

    def _per_group(self, channels: int) -> int:
        if channels % self.groups:
            name = type(self).__name__
            raise ValueError(f"{name}: {channels} channels do not divide into {self.groups} groups")
        return channels // self.groups

    def _shape(self, in_channels: int | None) -> tuple[Any, ...]:
        sides = self.out_channels, in_channels
        first, second = sides[::-1] if self._transposed else sides
        kernel = np.broadcast_to(self.kernel_size, len(self._axes)).tolist()
        return first, second and self._per_group(second), *kernel

    def _initialize(self, in_channels: int, like: Any = None) -> None:
        shape = self._shape(in_channels)
        fan_in = self._per_group(in_channels) * math.prod(shape[2:])
        self.in_channels = in_channels
        self.W.data = scaled_normal(shape, fan_in, self.dtype, like)

    def lazy_shape(self, name: str) -> tuple[int | None, ...] | None:
        return self._shape(self.in_channels) if name == "W" else None

    def _apply(self, function: Any, x: Any, **options: Any) -> Variable:
        if self.W._raw is None:
            if np.ndim(x) != 2 + len(self._axes):
                name, expected = type(self).__name__, f"(N, C, {', '.join(self._axes)})"
                raise ValueError(f"{name}: the input must have shape {expected}, not {np.shape(x)}")
            self._initialize(np.shape(x)[1], like=x)
        settings = {"dilation": self.dilation, "groups": self.groups, **options}
        return function(x, self.W, self.b, self.stride, self.pad, **settings)


class Conv2d(_Convolution):
    """`F.conv2d` of x (N, in_channels, H, W), with W (out, in / groups, KH, KW).

    >>> Conv2d(8, kernel_size=3, stride=2, pad=1)(np.zeros((5, 3, 32, 32), np.float32)).shape
    (5, 8, 16, 16)
    """

    def forward(self, x: Any) -> Variable:
        return self._apply(F.conv2d, x)


class Deconv2d(_Convolution):
    """`F.deconv2d` of x (N, in_channels, H, W), with W (in, out / groups, KH, KW)."""

    _transposed = True

    def forward(self, x: Any, outsize: Any = None) -> Variable:
        return self._apply(F.deconv2d, x, outsize=outsize)


class Conv1d(_Convolution):
    """`F.conv1d` of x (N, in_channels, L), with W (out, in / groups, K). `pad` may be "causal"."""

    _axes = ("L",)

    def forward(self, x: Any) -> Variable:
        return self._apply(F.conv1d, x)


class Deconv1d(_Convolution):
    """`F.deconv1d` of x (N, in_channels, L), with W (in, out / groups, K)."""

    _axes = ("L",)
    _transposed = True

    def forward(self, x: Any, outsize: int | None = None) -> Variable:
        return self._apply(F.deconv1d, x, outsize=outsize)
