"""im2col and col2im: the windows of images as the rows of a matrix, and back."""

import math
from typing import Any

from dezero.core.dispatch import implements
from dezero.core.operation import LinearMap
from dezero.core.variable import Variable
from dezero.cuda import Array
from dezero.kernels import windows
from dezero.kernels.reduction import Shape, as_shape
from dezero.kernels.windows import checked_pair, count_windows

__all__ = ["Col2im", "Im2col", "col2im", "col2im_array", "im2col", "im2col_array"]


def check_images(shape: Shape) -> None:
    """Raise unless `shape` is that of a batch of images."""
    if len(shape) != 4:
        hint = {2: ": for one grayscale image pass x[None, None]", 3: ": add an axis of length 1"}
        raise ValueError(
            f"the input must have shape (N, C, H, W), not {shape}{hint.get(len(shape), '')}"
        )


class _Patches(LinearMap):
    """The settings that Im2col and Col2im share."""

    def __init__(
        self, kernel_size: Any, stride: Any = 1, pad: Any = 0, to_matrix: bool = True,
        dilation: Any = 1,
    ) -> None:  # fmt: skip
        name = type(self).__name__
        self.kernel_size = checked_pair(name, "kernel_size", kernel_size)
        self.stride = checked_pair(name, "stride", stride)
        self.pad = checked_pair(name, "pad", pad, least=0)
        self.dilation = checked_pair(name, "dilation", dilation)
        self.to_matrix = to_matrix

    def layout(self, shape: Shape) -> tuple[Shape, Shape, Shape]:
        """For images of `shape`: an order of the axes of `unfold`, their lengths, and as merged."""
        check_images(shape)
        counts = count_windows(shape[2:], self.kernel_size, self.stride, self.pad, self.dilation)
        rows, columns = (shape[0], *counts), (shape[1], *self.kernel_size)
        if self.to_matrix:
            return (3, 4, 5, 0, 1, 2), rows + columns, (math.prod(rows), math.prod(columns))
        lengths = (shape[0], *columns, *counts)
        return (3, 0, 1, 2, 4, 5), lengths, lengths

    def unfold(self, x: Array) -> Array:
        axes, _, shape = self.layout(x.shape)
        patches = windows.unfold(x, self.kernel_size, self.stride, self.pad, self.dilation)
        return patches.transpose(axes).reshape(shape)

    def fold(self, col: Array, input_shape: Shape) -> Array:
        axes, lengths, shape = self.layout(input_shape)
        regrouped = self.to_matrix and col.size == math.prod(shape) and col.shape != shape[::-1]
        if col.shape != shape and not regrouped:  # such as (N·OH·OW·C, KH·KW), which programs use
            raise ValueError(f"images {input_shape} need columns {shape}, not {col.shape}")
        patches = col.reshape(lengths).transpose([axes.index(i) for i in range(6)])
        return windows.fold(patches, input_shape[2:], self.stride, self.pad, self.dilation)


class Im2col(_Patches):
    """Copies out each window. Its derivative is Col2im."""

    def forward(self, x: Array) -> Array:
        return self.unfold(x)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return self.fold(gy, x.shape)


class Col2im(_Patches):
    """Adds each window back into its place. Its derivative is Im2col."""

    def __init__(self, input_shape: Any, *settings: Any, **named: Any) -> None:
        super().__init__(*settings, **named)
        self.input_shape = as_shape(input_shape)

    def forward(self, x: Array) -> Array:
        return self.fold(x, self.input_shape)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return self.unfold(gy).reshape(x.shape)


def im2col(
    x: Any, kernel_size: Any, stride: Any = 1, pad: Any = 0, to_matrix: bool = True,
    dilation: Any = 1,
) -> Variable:  # fmt: skip
    """The windows of x (N, C, H, W), as (N·OH·OW, C·KH·KW) or else (N, C, KH, KW, OH, OW).

    >>> import numpy as np
    >>> im2col(np.arange(6).reshape(1, 1, 2, 3), 2)
    variable([[0 1 3 4]
              [1 2 4 5]])
    """
    return Im2col(kernel_size, stride, pad, to_matrix, dilation)(x)


def col2im(
    x: Any, input_shape: Any, kernel_size: Any, stride: Any = 1, pad: Any = 0,
    to_matrix: bool = True, dilation: Any = 1,
) -> Variable:  # fmt: skip
    """The transpose of `im2col`: images of `input_shape`, with overlapping windows added up."""
    return Col2im(input_shape, kernel_size, stride, pad, to_matrix, dilation)(x)


def im2col_array(
    img: Array, kernel_size: Any, stride: Any, pad: Any, to_matrix: bool = True
) -> Array:
    """`im2col` from a plain array to a plain array."""
    return Im2col(kernel_size, stride, pad, to_matrix).forward(img)


def col2im_array(
    col: Array, img_shape: Any, kernel_size: Any, stride: Any, pad: Any, to_matrix: bool = True
) -> Array:
    """`col2im` from a plain array to a plain array."""
    return Col2im(img_shape, kernel_size, stride, pad, to_matrix).forward(col)


@implements(windows.unfold)
def _unfold(x: Any, kernel: Any, stride: Any, pad: Any, dilation: Any) -> Variable:
    return im2col(x, kernel, stride, pad, False, dilation).transpose(1, 2, 3, 0, 4, 5)


@implements(windows.fold)
def _fold(patches: Any, size: Any, stride: Any, pad: Any, dilation: Any) -> Variable:
    col = patches.transpose(3, 0, 1, 2, 4, 5)
    return col2im(col, (*col.shape[:2], *size), col.shape[2:4], stride, pad, False, dilation)
