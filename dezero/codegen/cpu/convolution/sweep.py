"""Windows that treat each channel alone: depthwise convolution, pooling, and their transposes.

Each pixel of the result gathers from its own window, so threads never write to the same place.
Taps that fall outside the image are skipped.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from dezero.codegen.cpu.code import INT32, Integer, KernelCode, Pointer, Register, Vector
from dezero.codegen.cpu.convolution.arguments import (
    ELEMENTS_PER_THREAD,
    TASKS_PER_THREAD,
    Arguments,
    Epilogue,
    EpilogueCode,
    Images,
    count_cuts,
    described,
    integer_at,
    is_within,
    piece,
    threads_for,
)
from dezero.codegen.cpu.convolution.images import channels_last, empty_images
from dezero.codegen.cpu.launch import generated
from dezero.codegen.cpu.tile import vector_lanes
from dezero.cuda import Array
from dezero.kernels.windows import Pair, taps

TAP_NUMBER, WINNER = np.dtype(np.int32), np.dtype(np.uint8)
VECTORS_AT_ONCE = 4  # so that one addition need not wait for the last


class Phase(NamedTuple):
    """Some positions along one axis of the result, and the taps that reach them.

    Of `n` phases, phase `r` has the positions `r + n * q`. For each `t` below `taps`, such a
    position reads the source at `start + stride * q + step * t`, with tap `first + tap_step * t`.
    """

    taps: int
    start: int
    stride: int
    step: int
    first: int
    tap_step: int


def forward_phases(n: int, k: int, s: int, p: int, d: int = 1) -> list[Phase]:
    """Along one axis, from the result's length and the kernel size, stride, pad and dilation."""
    return [Phase(k, -p, s, d, 0, 1)]


def transposed_phases(n: int, k: int, s: int, p: int, d: int = 1) -> list[Phase]:
    """The same windows seen from their pixels: `s` convolutions of stride 1, taken in turn."""
    phases, common = [], math.gcd(s, d)
    for r in range(min(s, n)):
        reaching = [tap for tap in range(k) if (r + p - tap * d) % s == 0]
        first = min(reaching, default=0)
        start = (r + p - first * d) // s
        phases.append(Phase(len(reaching), start, 1, -d // common, first, s // common))
    return phases


@functools.lru_cache(256)
def windows(phases: Callable[..., list[Phase]], size: Pair, kernel: Pair, *settings: Pair) -> Any:
    """The arguments from which `_sweep` learns the windows."""
    down, across = (np.array(axis, np.int64) for axis in map(phases, size, kernel, *settings))
    return down, across, len(down), len(across), kernel[1]


def _in_chunks(code: KernelCode, count: Integer, dtype: Any, body: Callable[..., None]) -> None:
    """Run `body(first, lanes)` over `count` channels: many at once, and fewer at the end."""
    done = Integer(code, 0)
    for lanes in (VECTORS_AT_ONCE * vector_lanes(dtype), vector_lanes(dtype), 1):
        with code.repeat(done, done := count // lanes * lanes, lanes) as c:
            body(c, lanes)


@contextlib.contextmanager
def _lines(y: Images, tasks: Integer) -> Iterator[tuple[Integer, Integer, Integer]]:
    """A loop over the rows of pixels, on all threads. Gives the task, the sample and the row."""
    code = tasks.code
    with code.tasks(tasks) as task:
        first, count = piece(y.samples * y.height, task, tasks)
        with code.repeat(first, first + count) as line:
            yield task, line // y.height, line % y.height


class _Run(NamedTuple):
    """The pixels of one row of the result that have the same phase.

    Attributes:
        first, step: The offset of the first pixel in the result, and from each to the next.
        count: How many there are.
        source_step: How far their windows lie apart in the source.
        taps: `with taps() as (tap, offset, reaches)` is a loop over the taps. `offset` is the
            tap's place in the source for the first pixel, and `reaches(q)` tells whether it is
            inside the image for pixel `q`.
    """

    first: Integer
    step: Integer
    count: Integer
    source_step: Integer
    taps: Callable[[], Any]


@contextlib.contextmanager
def _runs(given: Arguments, x: Images, y: Images) -> Iterator[_Run]:
    """A loop over all of `y`, whose windows lie in `x`."""
    code = given.code
    tables = given.array(np.int64), given.array(np.int64)
    phases_down, phases_across, kernel_width = given.integers(3)

    def phase(table: Pointer, r: Integer) -> Any:
        fields = len(Phase._fields)
        return Phase._make(integer_at(table, r * fields + i) for i in range(fields))

    with _lines(y, code.parts * TASKS_PER_THREAD) as (_, n, i), code.repeat(0, phases_across) as r:
        down, across = phase(tables[0], i % phases_down), phase(tables[1], r)
        top = down.start + down.stride * (i // phases_down)

        @contextlib.contextmanager
        def taps() -> Iterator[tuple[Integer, Integer, Callable[[Integer], Any]]]:
            with code.repeat(0, down.taps) as a:
                row, row_tap = top + down.step * a, down.first + down.tap_step * a
                is_inside = is_within(row, x.height)
                with code.if_then(is_inside, likely=True), code.repeat(0, across.taps) as b:
                    left = across.start + across.step * b
                    yield (
                        row_tap * kernel_width + across.first + across.tap_step * b,
                        x.offset(n, 0, row, left),
                        lambda q: is_within(left + across.stride * q, x.width),
                    )

        count = (y.width - r + phases_across - 1) // phases_across
        step, source_step = phases_across * y.strides[3], across.stride * x.strides[3]
        yield _Run(y.offset(n, 0, i, r), step, count, source_step, taps)


def _sweep(given: Arguments, x: Images, y: Images, gather: Callable[..., None]) -> None:
    """Run `gather(pixel, channel, lanes, window)` for all of `y`; `pixel` is an offset there.

    `with window() as (offset, tap)` is a loop over that pixel's taps, with their offsets in `x`.
    """
    code = given.code
    with _runs(given, x, y) as run, code.repeat(0, run.count) as q:

        @contextlib.contextmanager
        def window() -> Iterator[tuple[Integer, Integer]]:
            with run.taps() as (tap, offset, reaches), code.if_then(reaches(q), likely=True):
                yield offset + q * run.source_step, tap

        pixel = run.first + q * run.step
        _in_chunks(code, y.channels, given.dtype, lambda c, k: gather(pixel, c, k, window))


def _launch(kernel: Any, x: Array, y: Array, *rest: Any) -> None:
    parts = max(x.size, y.size) // ELEMENTS_PER_THREAD
    kernel(x.dtype)(parts, *described(channels_last(x)), *described(y), *rest)


@generated
def _weighted_sum(code: KernelCode, dtype: np.dtype[Any]) -> None:
    given = Arguments(code, dtype)
    x, y, weights = Images(given), Images(given), given.array()
    (tap_stride,), epilogue = given.integers(1), EpilogueCode.read(given)

    def add_up(c: Integer, lanes: int) -> None:
        """Each tap adds to the whole run, which stays in the cache, so the inner loop is short."""
        sums = y.start.at((run.first, 1), (c, 1))
        with code.repeat(0, run.count) as q:
            sums.at((q, run.step)).store(code.vector(0, dtype, lanes))
        with run.taps() as (tap, offset, reaches):
            weight = weights.at((c, 1), (tap, tap_stride)).load(lanes)
            source = x.start.at((c, 1), (offset, 1))
            with code.repeat(0, run.count, hot=True) as q, code.if_then(reaches(q), likely=True):
                place, value = sums.at((q, run.step)), source.at((q, run.source_step)).load(lanes)
                place.store(value.multiply_add(weight, place.load(lanes)))
        with code.repeat(0, run.count) as q:
            place, residual = sums.at((q, run.step)), epilogue.residual_at(run.first + q * run.step)
            place.store(epilogue.apply(place.load(lanes), residual, c))

    with _runs(given, x, y) as run:
        _in_chunks(code, y.channels, dtype, add_up)


def weighted_sum(x: Array, y: Array, weights: Array, epilogue: Epilogue, windows: Any) -> None:
    """Fill `y`. The `weights` are dense: (taps, C), or (C,) if all taps share them."""
    tap_stride = x.shape[1] if weights.ndim > 1 else 0
    finish = epilogue.arguments(x.shape[1], x.dtype)
    _launch(_weighted_sum, x, y, weights, tap_stride, *finish, *windows)


def _tap_numbers(tap: Integer, lanes: int) -> Vector:
    return tap.code.spread(tap.code.trunc(tap, INT32), TAP_NUMBER, lanes)


@generated
def _maximum(code: KernelCode, dtype: np.dtype[Any]) -> None:
    given = Arguments(code, dtype)
    x, y, winners = Images(given), Images(given), given.array(WINNER)

    def gather(pixel: Integer, c: Integer, lanes: int, window: Any) -> None:
        best = Register(code.vector(-math.inf, dtype, lanes))
        winner = Register(code.vector(0, TAP_NUMBER, lanes))
        with window() as (offset, tap):
            value = x.start.at((c, 1), (offset, 1)).load(lanes)
            wins = value.compare(">=", best.get()) | value.compare("!=", value)
            best.set(best.get().where(wins, value))
            winner.set(winner.get().where(wins, _tap_numbers(tap, lanes)))
        y.start.at((pixel, 1), (c, 1)).store(best.get())
        winners.at((pixel, 1), (c, 1)).store(winner.get().convert("trunc", WINNER))

    _sweep(given, x, y, gather)


def _reversed_phases(n: int, k: int, s: int, p: int) -> list[Phase]:
    """Taps from last to first, so that the first of equal values is the last to win."""
    return [Phase(k, k - 1 - p, s, -1, k - 1, -1)]


def maximum(x: Array, counts: Pair, *settings: Pair) -> tuple[Array, Array]:
    """Max pooling's result (N, C, *counts), and the winners."""
    y, winners = (empty_images(x.shape[:2], counts, dtype) for dtype in (x.dtype, WINNER))
    _launch(_maximum, x, y, winners, *windows(_reversed_phases, counts, *settings))
    return y, winners


@generated
def _sum_of_winners(code: KernelCode, dtype: np.dtype[Any]) -> None:
    given = Arguments(code, dtype)
    x, y, winners = Images(given), Images(given), given.array(WINNER)

    def gather(pixel: Integer, c: Integer, lanes: int, window: Any) -> None:
        total = Register(zero := code.vector(0, dtype, lanes))
        with window() as (offset, tap):
            value, winner = (p.at((c, 1), (offset, 1)).load(lanes) for p in (x.start, winners))
            won = winner.convert("zext", TAP_NUMBER).compare("==", _tap_numbers(tap, lanes))
            total.set(total.get() + zero.where(won, value))
        y.start.at((pixel, 1), (c, 1)).store(total.get())

    _sweep(given, x, y, gather)


def sum_of_winners(x: Array, winners: Array, size: Pair, *settings: Pair) -> Array:
    """Images of `size`, in which each pixel has the sum of `x` over the windows that it won."""
    y = empty_images(x.shape[:2], size, x.dtype)
    _launch(
        _sum_of_winners, x, y, channels_last(winners), *windows(transposed_phases, size, *settings)
    )
    return y


@generated
def _weight_sums(code: KernelCode, dtype: np.dtype[Any]) -> None:
    given = Arguments(code, dtype)
    gy, x, sums, table = Images(given), Images(given), given.array(), given.array(np.int64)
    cuts, count, stride_down, stride_across = given.integers(4)

    def add_line(cut: Integer, n: Integer, i: Integer, c: Integer, lanes: int) -> None:
        with code.repeat(0, count) as tap:
            top, left, first, stop = (integer_at(table, 4 * tap + k) for k in range(4))
            row = i * stride_down + top
            with code.if_then(is_within(row, x.height)):
                place = sums.at((cut * count + tap, x.channels), (c, 1))
                total = Register(code.vector(0, dtype, lanes))
                with code.repeat(first, stop, hot=True) as j:
                    pixel = x.at(n, 0, row, j * stride_across + left).at((c, 1)).load(lanes)
                    slope = gy.at(n, 0, i, j).at((c, 1)).load(lanes)
                    total.set(pixel.multiply_add(slope, total.get()))
                place.store(place.load(lanes) + total.get())

    with _lines(gy, cuts) as line:
        _in_chunks(code, x.channels, dtype, functools.partial(add_line, *line))


@functools.lru_cache(256)
def _tap_table(size: Pair, kernel: Pair, stride: Pair, pad: Pair, dilation: Pair) -> Array:
    """For each tap, its place in the first window and the columns of windows that have it."""
    rows = [
        (i * dilation[0] - pad[0], j * dilation[1] - pad[1], columns.start, columns.stop)
        for (i, j), (_, _, columns), _ in taps(size, kernel, stride, pad, dilation)
    ]
    return np.array(rows, np.int64)


def weight_gradient(gy: Array, x: Array, kernel: Pair, stride: Pair, *settings: Pair) -> Array:
    """The gradient (C, 1, *kernel) of a depthwise convolution's filters."""
    table = _tap_table(x.shape[2:], kernel, stride, *settings)
    parts = threads_for(gy.size, ELEMENTS_PER_THREAD)
    cuts = count_cuts(x.shape[1] * len(table), gy.size + x.size, len(gy) * gy.shape[2], parts)
    sums = np.zeros((cuts, len(table), x.shape[1]), x.dtype)
    images = *described(channels_last(gy)), *described(channels_last(x))
    _weight_sums(x.dtype)(parts, *images, sums, table, cuts, len(table), *stride)
    gW = np.empty((x.shape[1], 1, *kernel), x.dtype)
    gW.reshape(len(gW), -1)[...] = sums.sum(axis=0).T
    return gW
