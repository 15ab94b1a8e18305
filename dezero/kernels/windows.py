"""Windows that slide over images (N, C, H, W): their geometry, and copying them out and back.

A tap is one position (i, j) inside the window. Every setting is a pair for (height, width).
"""

import itertools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from dezero import cuda
from dezero.cuda import Array
from dezero.dtypes import is_integer_or_bool
from dezero.kernels.dispatch import primitive

Pair = tuple[int, int]
Region = tuple[Any, slice, slice]


def pair(x: Any) -> Pair:
    """An integer or two of them, as a tuple of two.

    >>> pair(3), pair([1, 2])
    ((3, 3), (1, 2))
    """
    try:
        first, second = x if isinstance(x, tuple | list) or np.ndim(x) else (x, x)
        return operator.index(first), operator.index(second)
    except (TypeError, ValueError):
        raise ValueError(f"expected an integer or a pair of integers, not {x!r}") from None


def checked_pair(operation: str, name: str, value: Any, least: int = 1) -> Pair:
    """`pair(value)`, or an error that names the operation and the setting."""
    try:
        checked = pair(value)
    except ValueError as error:
        raise ValueError(f"{operation}: {name}: {error}") from None
    if min(checked) < least:
        raise ValueError(f"{operation}: {name} must be at least {least}, not {value!r}")
    return checked


def get_conv_outsize(
    input_size: int, kernel_size: int, stride: int, pad: int, dilation: int = 1
) -> int:
    """The number of windows along one axis."""
    return (input_size + 2 * pad - dilation * (kernel_size - 1) - 1) // stride + 1


def get_deconv_outsize(size: int, k: int, s: int, p: int, dilation: int = 1) -> int:
    """The shortest axis that holds `size` windows of length `k`, at stride `s` with padding `p`."""
    return s * (size - 1) + dilation * (k - 1) + 1 - 2 * p


def count_windows(size: Any, kernel: Any, stride: Pair, pad: Pair, dilation: Pair = (1, 1)) -> Pair:
    """(OH, OW) for images of `size` (H, W). Raises unless at least one window fits."""
    height, width = map(get_conv_outsize, size, kernel, stride, pad, dilation)
    if min(height, width, *kernel) < 1:
        dilated = "" if dilation == (1, 1) else f" at dilation {dilation}"
        raise ValueError(
            f"a kernel of size {kernel}{dilated} does not fit images of size {size} with pad {pad}"
        )
    return height, width


def check_named_pad(name: str, pad: str, causal: bool = False) -> None:
    """Raise unless `pad` names a kind of padding."""
    names = ("same", "valid", "causal") if causal else ("same", "valid")
    if pad not in names:
        raise ValueError(f"{name}: pad must be a number of zeros or one of {names}, not {pad!r}")


def margins_for(pad: str, size: Any, kernel: Any, stride: Pair, dilation: Pair) -> list[Pair]:
    """The zeros before and after each axis of images of `size`, for a named padding."""
    margins = []
    for n, k, s, d in zip(size, kernel, stride, dilation, strict=True):
        reach = 0 if pad == "valid" else d * (k - 1)
        total = max(reach - (n - 1) % s, 0)  # just enough for ceil(n / s) windows
        margins.append((reach, 0) if pad == "causal" else (total // 2, total - total // 2))
    return margins


def taps(
    size: Any, kernel: Any, stride: Pair, pad: Pair, dilation: Pair = (1, 1)
) -> Iterator[tuple[Pair, Region, Region]]:
    """Each tap in row order, the windows in which it is not padding, and its pixels in those."""

    def along(n: int, k: int, s: int, p: int, d: int) -> Iterator[tuple[int, slice, slice]]:
        count = get_conv_outsize(n, k, s, p, d)
        for tap in range(k):
            offset = tap * d - p  # window w reads pixel w * s + offset
            first = max(0, -(offset // s))
            stop = max(first, min(count, -((offset - n) // s)))
            yield tap, slice(first, stop), slice(first * s + offset, stop * s + offset, s)

    axes = map(along, size, kernel, stride, pad, dilation)
    for (i, rows, ys), (j, columns, xs) in itertools.product(*axes):
        yield (i, j), (..., rows, columns), (..., ys, xs)


def sum_type(*arrays: Array | None) -> np.dtype[Any]:
    """NumPy's promotion, except that integers get 64 bits, as in its sums."""
    dtype = np.result_type(*[x.dtype for x in arrays if x is not None])
    return np.result_type(dtype, np.int64) if is_integer_or_bool(dtype) else dtype


@primitive()
def unfold(x: Array, kernel: Pair, stride: Pair, pad: Pair, dilation: Pair) -> Array:
    """The windows (C, KH, KW, N, OH, OW) of x (N, C, H, W), with zeros for the padding."""
    counts = count_windows(x.shape[2:], kernel, stride, pad, dilation)
    x = x.swapaxes(0, 1)
    patches = cuda.get_array_module(x).zeros((len(x), *kernel, x.shape[1], *counts), x.dtype)
    for (i, j), windows, pixels in taps(x.shape[2:], kernel, stride, pad, dilation):
        patches[:, i, j][windows] = x[pixels]
    return patches


@primitive()
def fold(patches: Array, size: Pair, stride: Pair, pad: Pair, dilation: Pair) -> Array:
    """The transpose of `unfold`: images (N, C, *size), with overlapping windows added up."""
    channels, *kernel, samples = patches.shape[:4]
    x = cuda.get_array_module(patches).zeros((samples, channels, *size), sum_type(patches))
    for (i, j), windows, pixels in taps(size, kernel, stride, pad, dilation):
        x[pixels] += patches[:, i, j][windows].swapaxes(0, 1)
    return x
