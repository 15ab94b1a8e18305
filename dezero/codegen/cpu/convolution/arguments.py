"""What the kernels of this package take: images, an epilogue, and a division of the work."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from dezero.codegen.cpu import blocked
from dezero.codegen.cpu.blocked import divide_up
from dezero.codegen.cpu.code import INT, Integer, KernelCode, Pointer, Vector
from dezero.codegen.cpu.tape import word
from dezero.codegen.threads import get_num_threads
from dezero.cuda import Array
from dezero.kernels.windows import Pair

MULTIPLICATIONS_PER_THREAD = 1 << 18
ELEMENTS_PER_THREAD = 1 << 14

# Cores differ in speed, so each thread takes several tasks. At the end, the others wait for about
# this share of one.
TASKS_PER_THREAD, LAST_TASK_WAIT = 6, 0.4


Span = tuple[Integer, Integer]


class Arguments:
    """Reads a kernel's arguments from first to last."""

    def __init__(self, code: KernelCode, dtype: np.dtype[Any]) -> None:
        self.code, self.dtype, self._positions = code, dtype, itertools.count()

    def array(self, dtype: Any = None) -> Pointer:
        return self.code.operand(next(self._positions), np.dtype(dtype or self.dtype))

    def integers(self, count: int) -> list[Integer]:
        return [self.code.integer(next(self._positions)) for _ in range(count)]


def described(x: Array) -> tuple[Any, ...]:
    """The arguments from which a kernel makes `Images`."""
    return x, *x.shape, *x.strides


class Images:
    """An array of four axes, in a kernel. Its strides count elements."""

    def __init__(self, arguments: Arguments, dtype: Any = None) -> None:
        code, self.start = arguments.code, arguments.array(dtype)
        self.samples, self.channels, self.height, self.width = arguments.integers(4)
        item = INT(self.start.dtype.itemsize)
        self.strides = [Integer(code, code.sdiv(n, item)) for n in arguments.integers(4)]

    def offset(self, n: Any, c: Any, i: Any, j: Any) -> Integer:
        return self.start.code.linear(*zip((n, c, i, j), self.strides, strict=True))

    def at(self, n: Any, c: Any, i: Any, j: Any) -> Pointer:
        return self.start.at((self.offset(n, c, i, j), 1))


def is_within(index: Integer, length: Integer) -> Any:
    """Whether 0 <= index < length."""
    return index.code.icmp_unsigned("<", index, length)


def either(condition: Any, first: Pointer, second: Pointer) -> Pointer:
    """`first if condition else second`, with no branch."""
    address = first.code.select(condition, first.address, second.address)
    return Pointer(first.code, address, first.dtype)


def integer_at(table: Pointer, index: Any) -> Integer:
    return word(table.code, table.address, index)


@functools.lru_cache(64)
def filled(count: int, value: float, dtype: np.dtype[Any]) -> Array:
    """`np.full`, shared between calls: nothing may write to it."""
    return np.full(count, value, dtype)


class Epilogue(NamedTuple):
    """Each sum is stored as clip(sum * scale + shift + residual, low, high).

    `scale` and `shift` have one element for each channel, and `residual` has the result's strides.
    """

    scale: Array | None = None
    shift: Array | None = None
    residual: Array | None = None
    low: float = -math.inf
    high: float = math.inf

    def arguments(self, channels: int, dtype: np.dtype[Any]) -> tuple[Any, ...]:
        """What `EpilogueCode` reads. Ones and zeros stand for what is missing, to save branches."""
        scale, shift, residual, low, high = self
        zeros, bounds = filled(channels, 0, dtype), _bounds(low, high, dtype)
        scale = filled(channels, 1, dtype) if scale is None else scale
        addend = (zeros, 0) if residual is None else (residual, 1)
        return scale, zeros if shift is None else shift, zeros, bounds, *addend


@functools.lru_cache(64)
def _bounds(low: float, high: float, dtype: np.dtype[Any]) -> Array:
    """These bounds, and then two that clip nothing. As numbers they would take up registers."""
    return np.array([low, high, -math.inf, math.inf], dtype)


class EpilogueCode(NamedTuple):
    """An `Epilogue` in a kernel. Without a residual, `step` is 0 and all pixels read the zeros."""

    scale: Pointer
    shift: Pointer
    zeros: Pointer
    bounds: Pointer
    residual: Pointer
    step: Integer

    @classmethod
    def read(cls, given: Arguments) -> "EpilogueCode":
        return cls._make([*(given.array() for _ in range(5)), *given.integers(1)])

    def for_block(self, result: Pointer, is_first: Any, is_last: Any) -> "EpilogueCode":
        """For a sum that is made in blocks: later ones add to `result`, and only the last clips."""
        return self._replace(
            shift=either(is_first, self.shift, self.zeros),
            bounds=either(is_last, self.bounds, self.bounds.at((2, 1))),
            residual=either(is_first, self.residual, result),
            step=result.code.choose(is_first, self.step, 1),
        )

    def residual_at(self, pixel: Any) -> Pointer:
        """`pixel` is the offset of a pixel's first channel in the result."""
        return self.residual.at((pixel, self.step))

    def apply(self, sums: Vector, residual: Pointer, channel: Any) -> Vector:
        """The results for the channels from `channel` on. NaN fails both tests, and so stays."""
        scale, shift, addend = (
            vector.at((channel, 1)).load(sums.lanes)
            for vector in (self.scale, self.shift, residual)
        )
        low, high = (self.bounds.at((k, 1)).load(sums.lanes, stride=0) for k in range(2))
        y = sums.multiply_add(scale, shift) + addend
        y = y.where(y.compare("<", low), low)
        return y.where(y.compare(">", high), high)


def threads_for(work: int, per_thread: int) -> int:
    return max(1, min(get_num_threads(), work // per_thread))


def count_cuts(results: int, operands: int, most: int, threads: int) -> int:
    """Into how many parts to cut a long sum, from how many elements it writes and reads.

    Each part has results of its own, and one thread adds them up, so they must be few.
    """
    return max(1, min(most, TASKS_PER_THREAD * threads, operands // (8 * results)))


def piece(total: Any, index: Any, count: Any, unit: int = 1) -> Span:
    """The start and length of one of `count` near-equal pieces, cut at multiples of `unit`."""
    start, stop = blocked.piece(total.code, total, unit, index, count)
    return start, stop - start


@functools.lru_cache(1024)
def divide(count: int, sizes: Pair, units: Pair, most: Pair, start: Pair, threads: int) -> Pair:
    """Into how many pieces to cut the rows and the columns of `count` products, to end soonest.

    A piece is made of whole `units`, and is no larger than `most`. To `start` on one costs as much
    as so many more rows and columns.
    """
    rows, columns = map(divide_up, sizes, units)
    fewest_down = divide_up(rows, most[0] // units[0])
    fewest_across = divide_up(columns, most[1] // units[1])
    waiting = LAST_TASK_WAIT if threads > 1 else 0
    times = {}
    for across in range(
        fewest_across, min(columns, fewest_across + TASKS_PER_THREAD * threads) + 1
    ):
        for more in range(TASKS_PER_THREAD):
            rounds = divide_up(count * fewest_down * across, threads) + more
            down = min(rows, rounds * threads // (count * across))
            height = divide_up(rows, down) * units[0] + start[0]
            width = divide_up(columns, across) * units[1] + start[1]
            tasks = divide_up(count * down * across, threads) + waiting
            times[down, across] = tasks * height * width
    return min(times, key=times.__getitem__)
