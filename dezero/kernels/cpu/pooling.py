"""Max pooling and its gradient on channels-last images, eight channels at a time."""

from typing import Any

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic

from dezero.cuda import Array
from dezero.kernels import pooling
from dezero.kernels.cpu.images import at, channels_last, empty_images
from dezero.kernels.cpu.jit import is_float
from dezero.kernels.cpu.simd import Vectors, advance
from dezero.kernels.cpu.threads import parallel
from dezero.kernels.dispatch import tunes
from dezero.kernels.windows import Pair, count_windows

_LANES = 8
_MAX_TAPS = 256  # so that a winner is one byte


def _along_channels(step: Any) -> Any:
    """An intrinsic that emits `step` for each whole vector of channels, then for each left over."""

    @intrinsic
    def visit(typing: Any, count: Any, x: Any, y: Any, winners: Any, tap: Any, first: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
            count, *pointers, tap, first = args
            whole = builder.and_(count, count.type(-_LANES))
            for lanes, start, stop in ((_LANES, count.type(0), whole), (1, whole, count)):
                values = Vectors(builder, pointers[0].type.pointee, lanes)
                labels = Vectors(builder, tap.type, lanes)
                with cgutils.for_range_slice(builder, start, stop, count.type(lanes)) as (c, _):
                    here = [builder.gep(pointer, [c]) for pointer in pointers]
                    step(builder, values, labels, *here, labels.spread(tap), first)

        return numba.void(numba.intp, x, y, winners, numba.uint8, numba.boolean), generate

    return visit


@_along_channels
def _compete(
    builder: Any, values: Vectors, labels: Vectors, x: Any, y: Any, winners: Any, tap: Any,
    first: Any,
) -> None:  # fmt: skip
    """Where x is the first, or larger than y, or the first NaN: y = x and winners = tap."""
    with builder.if_else(first) as (yes, no):
        with yes:
            values.store(values.load(x), y)
            labels.store(tap, winners)
        with no:
            new, best = values.load(x), values.load(y)
            wins = builder.fcmp_unordered(">", new, best)
            wins = builder.and_(wins, builder.fcmp_ordered("==", best, best))
            values.store(builder.select(wins, new, best), y)
            labels.store(builder.select(wins, tap, labels.load(winners)), winners)


@_along_channels
def _reward(
    builder: Any, values: Vectors, labels: Vectors, x: Any, y: Any, winners: Any, tap: Any, _: Any
) -> None:
    """x += y where winners == tap."""
    won = builder.icmp_unsigned("==", labels.load(winners), tap)
    share = builder.select(won, values.load(y), values.type(None))
    values.store(builder.fadd(values.load(x), share), x)


@parallel
def _visit_taps(
    part: int, parts: int, zero: Any, addresses: Any, shape: Any, counts: Pair, kernel: Pair,
    stride: Pair, pad: Pair, backward: bool,
) -> None:  # fmt: skip
    samples, channels, height, width = shape
    for n in range(samples * part // parts, samples * (part + 1) // parts):
        x = advance(at(addresses[0], zero), n * height * width * channels)
        if backward:
            for k in range(height * width * channels):
                x[k] = zero
        for row in range(counts[0]):
            for column in range(counts[1]):
                window = ((n * counts[0] + row) * counts[1] + column) * channels
                y = advance(at(addresses[1], zero), window)
                winners = advance(at(addresses[2], np.uint8(0)), window)
                top, left, first = row * stride[0] - pad[0], column * stride[1] - pad[1], True
                for i in range(max(0, -top), min(kernel[0], height - top)):
                    for j in range(max(0, -left), min(kernel[1], width - left)):
                        pixel = advance(x, ((top + i) * width + left + j) * channels)
                        if backward:
                            _reward(channels, pixel, y, winners, i * kernel[1] + j, first)
                        else:
                            _compete(channels, pixel, y, winners, i * kernel[1] + j, first)
                        first = False


def _run(x: Array, y: Array, winners: Array, *settings: Any) -> None:
    addresses = tuple(array.ctypes.data for array in (x, y, winners))
    _visit_taps(x.size, x.dtype.type(0), addresses, x.shape, y.shape[2:], *settings)


@tunes(pooling.max_pool, "cpu")
def max_pool(x: Array, kernel: Pair, stride: Pair, pad: Pair) -> Any:
    if not is_float(x) or kernel[0] * kernel[1] > _MAX_TAPS:
        return NotImplemented
    counts = count_windows(x.shape[2:], kernel, stride, pad)
    y, winners = (empty_images(x.shape[:2], counts, dtype) for dtype in (x.dtype, np.uint8))
    _run(channels_last(x), y, winners, kernel, stride, pad, False)
    return y, winners


@tunes(pooling.unpick, "cpu")
def unpick(y: Array, winners: Array, size: Pair, *settings: Pair) -> Any:
    if not is_float(y) or winners.dtype != np.uint8:
        return NotImplemented
    x = empty_images(y.shape[:2], size, y.dtype)
    _run(x, channels_last(y), channels_last(winners), *settings, True)
    return x
