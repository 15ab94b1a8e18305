"""Chooses the schedule for each convolution and pooling."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dezero.codegen.cpu.convolution import direct, sweep, winograd
from dezero.codegen.cpu.convolution.arguments import Epilogue, filled
from dezero.codegen.cpu.convolution.images import channels_last, empty_images
from dezero.cuda import Array
from dezero.dtypes import is_half, is_single_or_double
from dezero.kernels import convolution, pooling
from dezero.kernels.dispatch import Kernel, tunes
from dezero.kernels.windows import Pair, count_windows


def _tunes_floats(kernel: Kernel, count: int) -> Callable[[Callable[..., Any]], Any]:
    """`tunes`, for calls whose first `count` arguments are None or floats of one dtype, not empty.

    Half precision is computed in float32.
    """

    def register(function: Callable[..., Any]) -> Any:
        @functools.wraps(function)
        def run(*args: Any) -> Any:
            dtype = args[0].dtype
            for x in args[:count]:
                if x is not None and (x.dtype != dtype or not x.size):
                    return NotImplemented
            if not is_half(dtype):
                return function(*args) if is_single_or_double(dtype) else NotImplemented
            single, half = np.empty((), np.float32), np.empty((), dtype)
            wide = [x if x is None else convolution.convert(x, single) for x in args[:count]]
            y = function(*wide, *args[count:])
            if isinstance(y, tuple):
                return convolution.convert(y[0], half), *y[1:]
            return y if y is NotImplemented else convolution.convert(y, half)

        return tunes(kernel, "cpu")(run)

    return register


def _dense(x: Array | None) -> Any:
    return x if x is None or (x.flags.c_contiguous and x.flags.aligned) else x.copy()


def _is_depthwise(x: Array, y: Array, groups: int) -> bool:
    return bool(x.shape[1] == y.shape[1] == groups > 1)


def _suits_winograd(
    x: Array, y: Array, kernel: Pair, stride: Pair, pad: Pair, dilation: Pair, groups: int
) -> bool:
    plain = kernel == (3, 3) and stride == dilation == (1, 1) and groups == 1
    return plain and winograd.pays(x.shape[1], y.shape)


def _convolve_depthwise(
    phases: Any, x: Array, W: Array, y: Array, epilogue: Epilogue, *settings: Any
) -> Array:
    windows = sweep.windows(phases, y.shape[2:], W.shape[2:], *settings[:-1])
    sweep.weighted_sum(x, y, W.reshape(len(W), -1).T.copy(), epilogue, windows)
    return y


def _convolve(x: Array, W: Array, epilogue: Epilogue, *settings: Any) -> Array:
    W, (stride, pad, dilation, groups) = _dense(W), settings
    counts = count_windows(x.shape[2:], W.shape[2:], stride, pad, dilation)
    y = empty_images((len(x), len(W)), counts, x.dtype)
    if _is_depthwise(x, y, groups):
        return _convolve_depthwise(sweep.forward_phases, x, W, y, epilogue, *settings)
    suits = _suits_winograd(x, y, W.shape[2:], *settings)
    if not (suits and winograd.convolve(channels_last(x), W, y, pad, epilogue)):
        direct.convolve(x, W, y, epilogue, *settings)
    return y


@_tunes_floats(convolution.conv2d, 3)
def conv2d(x: Array, W: Array, b: Array | None, *settings: Any) -> Array:
    return _convolve(x, W, Epilogue(shift=_dense(b)), *settings)


@_tunes_floats(convolution.conv2d_fused, 5)
def conv2d_fused(
    x: Array, W: Array, scale: Array | None, shift: Array | None, residual: Array | None,
    low: float, high: float, *settings: Any,
) -> Array:  # fmt: skip
    residual = None if residual is None else channels_last(residual)
    return _convolve(x, W, Epilogue(_dense(scale), _dense(shift), residual, low, high), *settings)


@_tunes_floats(convolution.deconv2d, 3)
def deconv2d(x: Array, W: Array, b: Array | None, size: Pair, *settings: Any) -> Any:
    W, epilogue, (_, pad, _, groups) = _dense(W), Epilogue(shift=_dense(b)), settings
    y = empty_images((len(x), W.shape[1] * groups), size, x.dtype)
    if _is_depthwise(x, y, groups):
        return _convolve_depthwise(sweep.transposed_phases, x, W, y, epilogue, *settings)
    if _suits_winograd(x, y, W.shape[2:], *settings):
        # With both images turned upside down, the transpose is a convolution by the same taps.
        source, target = (images[:, :, ::-1, ::-1] for images in (channels_last(x), y))
        if winograd.convolve(source, W.swapaxes(0, 1), target, (2 - pad[0], 2 - pad[1]), epilogue):
            return y
    return y if direct.deconvolve(x, W, y, epilogue, *settings) else NotImplemented


@_tunes_floats(convolution.conv2d_backward_weight, 2)
def conv2d_backward_weight(gy: Array, x: Array, kernel: Pair, *settings: Any) -> Array:
    _, pad, _, groups = settings
    if _is_depthwise(x, gy, groups):
        return sweep.weight_gradient(gy, x, kernel, *settings[:-1])
    if _suits_winograd(x, gy, kernel, *settings):
        gW = winograd.weight_gradient(channels_last(gy), channels_last(x), pad)
        if gW is not None:
            return gW
    return direct.weight_gradient(gy, x, kernel, *settings)


@_tunes_floats(pooling.max_pool, 1)
def max_pool(x: Array, kernel: Pair, stride: Pair, pad: Pair) -> Any:
    if math.prod(kernel) - 1 > np.iinfo(sweep.WINNER).max:
        return NotImplemented
    return sweep.maximum(x, count_windows(x.shape[2:], kernel, stride, pad), kernel, stride, pad)


@_tunes_floats(pooling.unpick, 1)
def unpick(y: Array, winners: Array, *settings: Pair) -> Any:
    if winners.dtype != sweep.WINNER or winners.shape != y.shape:
        return NotImplemented
    return sweep.sum_of_winners(y, winners, *settings)


def _average(phases: Any, x: Array, size: Pair, kernel: Pair, *settings: Pair) -> Array:
    y = empty_images(x.shape[:2], size, x.dtype)
    ones, share = (filled(x.shape[1], n, x.dtype) for n in (1, 1 / math.prod(kernel)))
    sweep.weighted_sum(x, y, ones, Epilogue(share), sweep.windows(phases, size, kernel, *settings))
    return y


@_tunes_floats(pooling.average_pool, 1)
def average_pool(x: Array, *settings: Pair) -> Array:
    return _average(sweep.forward_phases, x, count_windows(x.shape[2:], *settings), *settings)


@_tunes_floats(pooling.average_unpool, 1)
def average_unpool(y: Array, size: Pair, *settings: Pair) -> Array:
    return _average(sweep.transposed_phases, y, size, *settings)
