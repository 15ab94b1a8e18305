"""Convolution with 3×3 filters at stride 1, by Winograd's F(4×4, 3×3) (Lavin and Gray, 2015).

A patch of 4×4 results reads 6×6 pixels. Along one axis, take the 3 taps and the 4 results as the
coefficients of two polynomials. Their product is known from its values at 6 points, so

    sum(result[i] * tap[k] * pixel[i + k]) == sum(evaluate(result) * evaluate(tap) * weigh(pixel))

which needs 36 multiplications for a patch in place of 144. Summed over the channels, those are 36
matrix products, one for each *plane*. The convolution is this sum's derivative by the results, and
the filters' gradient its derivative by the taps.

The transforms mix all pixels of a patch. A NaN or an infinity would spread further than it should,
so the kernels report any in their results, and the caller then turns to `direct`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from dezero.codegen.cpu.blocked import divide_up
from dezero.codegen.cpu.code import (
    CACHE_LINE,
    INT32,
    Integer,
    KernelCode,
    Pointer,
    Register,
    Vector,
)
from dezero.codegen.cpu.convolution.arguments import (
    MULTIPLICATIONS_PER_THREAD,
    Arguments,
    Epilogue,
    EpilogueCode,
    Images,
    Span,
    count_cuts,
    described,
    divide,
    either,
    is_within,
    piece,
    threads_for,
)
from dezero.codegen.cpu.launch import generated
from dezero.codegen.cpu.tile import (
    TILE_ROWS,
    Matrix,
    Tile,
    emit_tile,
    tile_columns,
    transposed,
    vector_lanes,
)
from dezero.cuda import Array
from dezero.kernels.windows import Pair

TAPS, PATCH, POINTS = 3, 4, 6
PLANES = POINTS * POINTS
A, B = 2 / 3, 3 / 2  # The points are 0, ±A, ±B and infinity, with A B = 1. These round least.

# A task transforms up to so many patches at once, and multiplies so many channels at once.
MOST_PATCHES, BLOCK = 66, 64
ROOM = 1 << 14  # for patches times channels
FEWEST_CHANNELS, MOST_CHANNELS = 16, ROOM // TILE_ROWS // BLOCK * BLOCK
START_COST = 8, 8  # the transforms of a task, as so many more rows and columns
FILTER_COST = 250  # to transform a filter takes as long as so many multiplications


def _evaluate(terms: list[Vector]) -> Iterator[Vector]:
    """The values at the six points of the polynomial with these 3 or 4 coefficients.

    Each is computed only when it is asked for, so that few registers are needed at once.
    """
    yield terms[0]
    for point in (A, B):
        even = terms[2].multiply_add(point**2, terms[0])
        odd = terms[3].multiply_add(point**2, terms[1]) if len(terms) > 3 else terms[1]
        yield odd.multiply_add(point, even)
        yield odd.multiply_add(-point, even)
    yield terms[-1]


def _evaluate_transposed(values: list[Vector], count: int) -> list[Vector]:
    """The transpose of `_evaluate` on `count` coefficients."""
    at_zero, a, minus_a, b, minus_b, at_infinity = values
    even, odd = (a + minus_a, b + minus_b), (a - minus_a, b - minus_b)
    terms = [at_zero + even[0] + even[1]]
    for k in range(1, count):
        of_a, of_b = odd if k % 2 else even
        first = of_a.multiply_add(A**k, at_infinity) if k == count - 1 else of_a * A**k
        terms.append(of_b.multiply_add(B**k, first))
    return terms


def _weigh(x: list[Vector]) -> list[Vector]:
    """For each point, the pixels times the coefficients of its Lagrange polynomial."""
    values = [x[2].multiply_add(-(A**2 + B**2), x[0] + x[4])]
    for point, other in ((A, B), (B, A)):
        scale = 1 / (2 * point**2 * (point**2 - other**2))
        even = x[2].multiply_add(-(other**2), x[4]) * scale
        odd = x[1].multiply_add(-(other**2), x[3])
        values += [odd.multiply_add(point * scale, even), odd.multiply_add(-point * scale, even)]
    return [*values, x[3].multiply_add(-(A**2 + B**2), x[1] + x[5])]


def _along_both_axes(
    transform: Callable[..., Any], square: list[Vector], n: int
) -> Iterator[Vector]:
    """Transform a square of side `n`, given in row order, within the registers."""
    columns = [transform(square[j::n]) for j in range(n)]
    for row in zip(*columns, strict=True):
        yield from transform(list(row))


class _Winograd:
    """What the two kernels share. `x` holds the pixels, and `y` the results or their gradient.

    A task first weighs its patches of `x`. Then it takes one panel of y's channels at a time, and
    in that one block of x's channels at a time, so that `right` and `sums` stay in the cache.
    Patches, panels and blocks are given as (start, count).

    Attributes:
        weighed, right, sums: The operands of the products, with a row for each plane.
    """

    def __init__(self, given: Arguments) -> None:
        code, dtype = self.code, self.dtype = given.code, given.dtype
        self.x, self.y, self.filters = Images(given), Images(given), Images(given)
        self.failed = given.array()
        self.top, self.left = given.integers(2)
        self.down, self.across = divide_up(self.y.height, PATCH), divide_up(self.y.width, PATCH)
        self.patches = self.y.samples * self.down * self.across
        self.lanes, self.width = vector_lanes(dtype), tile_columns(dtype)
        self.panels = divide_up(self.y.channels, self.width)
        self.blocks = divide_up(self.x.channels, BLOCK)

        def planes(size: int) -> Matrix:
            size += CACHE_LINE // dtype.itemsize  # or else all planes share a few cache sets
            return Matrix(code.scratch(PLANES * size, dtype), size)

        self.right, self.sums = (planes(MOST_PATCHES * self.width) for _ in range(2))
        self.weighed, self.halfway = planes(ROOM), planes(BLOCK)
        self.zeros, self.nowhere = (code.scratch(TILE_ROWS * BLOCK, dtype) for _ in range(2))
        with code.repeat(0, TILE_ROWS * BLOCK, self.lanes) as k:
            self.zeros.at((k, 1)).store(code.vector(0, dtype, self.lanes))

    def panel(self, index: Integer) -> Span:
        return piece(self.y.channels, index, self.panels, self.lanes)

    def block(self, index: Integer) -> Span:
        return piece(self.x.channels, index, self.blocks, self.lanes)

    def corner(self, patch: Integer) -> tuple[Integer, Integer, Integer]:
        """A patch's sample, first row and first column."""
        line = patch // self.across
        return line // self.down, line % self.down * PATCH, patch % self.across * PATCH

    @contextmanager
    def vectors(self, count: Integer) -> Iterator[Integer]:
        """A loop over at least one vector of channels. The last two may overlap."""
        with self.code.repeat(0, count, self.lanes, hot=True) as c:
            yield self.code.smaller(c, count - self.lanes)

    @contextmanager
    def watching(self) -> Iterator[Callable[[Vector], None]]:
        """Gives a function to call on results. If one is not finite, that sets `failed`."""
        total = Register(self.code.vector(0, self.dtype, self.lanes))
        yield lambda x: total.set(x.multiply_add(0, total.get()))
        is_nan = total.get().sum().compare("!=", 0)
        with self.code.if_then(self.code.extract_element(is_nan.value, INT32(0))):
            self.failed.store(self.code.vector(1, self.dtype, 1))

    def load(self, planes: Matrix, rows: range, c: Integer) -> list[Vector]:
        here = planes.at(0, c)
        return [here.load(k, 0, self.lanes, self.dtype) for k in rows]

    def transform_patches(self, images: Images, patches: Span, channels: Span, to: Matrix) -> None:
        """Weigh `x` or evaluate `y`, into a matrix (patches, channels) in each plane of `to`."""
        code, (first, count) = self.code, channels
        of_x: Any = _weigh, POINTS, self.top, self.left, BLOCK
        of_y: Any = _evaluate, PATCH, 0, 0, self.width
        transform, side, top, left, pitch = of_x if images is self.x else of_y
        with code.repeat(0, patches[1]) as t:
            n, row, column = self.corner(patches[0] + t)
            columns = [column - left + j for j in range(side)]
            with code.repeat(0, side) as i:
                line = images.at(n, first, row - top + i, 0)
                width = code.choose(is_within(row - top + i, images.height), images.width, 0)
                pixels = [
                    either(is_within(j, width), line.at((j, images.strides[3])), self.zeros)
                    for j in columns
                ]
                with self.vectors(count) as c:
                    here, halfway = [p.at((c, 1)) for p in pixels], self.halfway.at(i * POINTS, c)
                    for k, value in enumerate(transform([p.load(self.lanes) for p in here])):
                        halfway.store(k, 0, value)
                    for p in here[-PATCH:]:  # what is new in the next patch
                        p.at((PATCH, images.strides[3])).prefetch()
            with code.repeat(0, POINTS) as j, self.vectors(count) as c:
                values = self.load(self.halfway.at(j, 0), range(0, side * POINTS, POINTS), c)
                place = to.at(j, t * pitch + c)
                for k, value in enumerate(transform(values)):
                    place.store(k * POINTS, 0, value)
                    place.prefetch(k * POINTS, pitch)

    def weighed_block(self, index: Integer, patches: Span) -> Matrix:
        return self.weighed.at(0, index * patches[1] * BLOCK)

    def multiply(self, block: Matrix, strides: Pair, sizes: Any, adds: Any = None) -> None:
        """In each plane, `sums = block @ right`; plus the old sums, where `adds` holds."""
        code, width, (rows, columns, depth) = self.code, self.width, sizes
        with code.repeat(0, PLANES) as k, code.repeat(0, rows, TILE_ROWS) as i:
            left = Matrix(block.pointer(k, 0), *strides).at(i, 0)
            right = Matrix(self.right.pointer(k, 0), width)
            sums = Matrix(self.sums.pointer(k, i * width), width)

            def add_up(tile: Tile) -> None:
                tile.multiply(depth, left, right)

            def finish(row: Any, column: Any, x: Vector) -> None:
                if adds is not None:
                    old = Matrix(either(adds, sums.start, self.zeros), width)
                    x += old.load(row, column, x.lanes, self.dtype)
                sums.store(row, column, x)

            emit_tile(code, self.dtype, code.smaller(rows - i, TILE_ROWS), columns, add_up, finish)

    def tap_runs(self) -> list[Pair]:
        """A filter's nine taps as (start, count), in runs that fit a vector."""
        return [(k, min(self.lanes, TAPS**2 - k)) for k in range(0, TAPS**2, self.lanes)]

    def filters_at(self, start: Pointer, output: Integer, channel: Integer) -> list[Pointer]:
        """The filters of one channel, for a vector of outputs."""
        first = start.at((self.filters.offset(output, channel, 0, 0), 1))
        return [first.at((lane, self.filters.strides[0])) for lane in range(self.lanes)]

    def next_filters(self, outputs: Span, channels: Span) -> Integer:
        """How far it is to the filters of the next block, or else of the next panel."""
        in_this_panel = self.filters.offset(0, channels[1], 0, 0)
        in_next_panel = self.filters.offset(outputs[1], -channels[0], 0, 0)
        return self.code.choose(sum(channels) < self.x.channels, in_this_panel, in_next_panel)

    def transform_filters(self, outputs: Span, channels: Span) -> None:
        """Fill each plane of `right` with a matrix (channels, outputs)."""
        ahead = self.next_filters(outputs, channels)
        with self.code.repeat(0, channels[1]) as c, self.vectors(outputs[1]) as o:
            filters, taps = self.filters_at(self.filters.start, outputs[0] + o, channels[0] + c), []
            for start, count in self.tap_runs():
                lanes = [min(lane, count - 1) for lane in range(self.lanes)]
                lines = [p.at((start, 1)).load(count).pick(lanes) for p in filters]
                taps += transposed(lines)[:count]
            for p in filters:
                p.at((ahead, 1)).prefetch()
            place = self.right.at(0, c * self.width + o)
            for k, value in enumerate(_along_both_axes(_evaluate, taps, TAPS)):
                place.store(k, 0, value)
                place.prefetch(k, 2 * self.width)

    def store_results(self, patches: Span, outputs: Span, epilogue: EpilogueCode) -> None:
        """Transform `sums` into these patches and channels of `y`."""
        code, y, (first, count) = self.code, self.y, outputs
        with self.watching() as watch, code.repeat(0, patches[1]) as t:
            n, row, column = self.corner(patches[0] + t)
            with self.vectors(count) as o:
                for j in range(POINTS):
                    planes = self.load(self.sums, range(j, PLANES, POINTS), t * self.width + o)
                    for k, value in enumerate(_evaluate_transposed(planes, PATCH)):
                        self.halfway.at(0, o).store(k * POINTS + j, 0, value)
            with code.repeat(0, code.smaller(PATCH, y.height - row)) as i:
                line = y.offset(n, 0, row + i, 0)
                with self.vectors(count) as o:
                    values = self.load(self.halfway.at(i * POINTS, 0), range(POINTS), o)
                    results = _evaluate_transposed(values, PATCH)
                    watch(results[0] + results[-1])  # between them, they depend on all six values
                    for j in reversed(range(PATCH)):  # Columns past the edge fall on the last one.
                        pixel = line + code.smaller(column + j, y.width - 1) * y.strides[3]
                        value = epilogue.apply(results[j], epilogue.residual_at(pixel), first + o)
                        place = y.start.at((pixel, 1), (first + o, 1))
                        place.store(value)
                        place.at((PATCH, y.strides[3])).prefetch()

    def add_to_filters(self, start: Pointer, outputs: Span, channels: Span, adds: Any) -> None:
        """Transform `sums` into the filters at `start`; plus the old ones, where `adds` holds."""
        code, lanes, ahead = self.code, self.lanes, self.next_filters(outputs, channels)
        with (
            self.watching() as watch,
            code.repeat(0, channels[1]) as c,
            code.repeat(0, outputs[1], lanes, hot=True) as new,
        ):
            o = code.smaller(new, outputs[1] - lanes)
            planes = self.load(self.sums, range(PLANES), c * self.width + o)
            taps = list(_along_both_axes(lambda x: _evaluate_transposed(x, TAPS), planes, POINTS))
            watch(taps[0] + taps[2] + taps[6] + taps[8])  # the corners depend on every plane
            runs = [
                (k, count, transposed([taps[k + min(lane, count - 1)] for lane in range(lanes)]))
                for k, count in self.tap_runs()
            ]
            for lane, p in enumerate(self.filters_at(start, outputs[0] + o, channels[0] + c)):
                p.at((ahead, 1)).prefetch()
                to = either(o + lane < new, self.nowhere, p)  # where vectors overlap, add only once
                old = either(adds, to, self.zeros)
                for k, count, lines in runs:
                    to.at((k, 1)).store(lines[lane].pick(range(count)) + old.at((k, 1)).load(count))


@generated
def _convolve(code: KernelCode, dtype: np.dtype[Any]) -> None:
    given = Arguments(code, dtype)
    work, epilogue, (down, across) = _Winograd(given), EpilogueCode.read(given), given.integers(2)
    with code.tasks(down * across) as task:
        patches = piece(work.patches, task // across, down, 2)
        first, panels = piece(work.panels, task % across, across)
        with code.repeat(0, work.blocks) as b:
            work.transform_patches(work.x, patches, work.block(b), work.weighed_block(b, patches))
        with code.repeat(first, first + panels) as panel:
            outputs = work.panel(panel)
            with code.repeat(0, work.blocks) as b:
                work.transform_filters(outputs, channels := work.block(b))
                sizes = patches[1], outputs[1], channels[1]
                work.multiply(work.weighed_block(b, patches), (BLOCK, 1), sizes, b > 0)
            work.store_results(patches, outputs, epilogue)


@generated
def _filter_sums(code: KernelCode, dtype: np.dtype[Any]) -> None:
    given = Arguments(code, dtype)
    work, (down, across, cuts, rounds) = _Winograd(given), given.integers(4)
    with code.tasks(cuts * down * across) as task, code.repeat(0, rounds) as turn:
        cut = task // across // down
        patches = piece(work.patches, cut * rounds + turn, cuts * rounds)
        first_block, blocks = piece(work.blocks, task // across % down, down)
        first, panels = piece(work.panels, task % across, across)
        filters = work.filters.at(cut * work.y.channels, 0, 0, 0)
        with code.repeat(0, blocks) as b:
            channels = work.block(first_block + b)
            work.transform_patches(work.x, patches, channels, work.weighed_block(b, patches))
        with code.repeat(first, first + panels) as panel:
            work.transform_patches(work.y, patches, outputs := work.panel(panel), work.right)
            with code.repeat(0, blocks) as b:
                channels = work.block(first_block + b)
                sizes = channels[1], outputs[1], patches[1]
                work.multiply(work.weighed_block(b, patches), (1, BLOCK), sizes)
                work.add_to_filters(filters, outputs, channels, turn > 0)


def _count_patches(shape: Any) -> int:
    return int(shape[0] * divide_up(shape[2], PATCH) * divide_up(shape[3], PATCH))


def pays(channels: int, shape: Any) -> bool:
    """Whether this way is the quicker from images of so many channels to results of `shape`."""
    direct = shape[0] * shape[2] * shape[3] * TAPS**2
    fits = min(channels, shape[1]) >= FEWEST_CHANNELS and channels <= MOST_CHANNELS
    return fits and _count_patches(shape) * PLANES + FILTER_COST < direct


def _threads(x: Array, y: Array) -> int:
    multiplications = PLANES * _count_patches(y.shape) * x.shape[1] * y.shape[1]
    return threads_for(multiplications, MULTIPLICATIONS_PER_THREAD)


def convolve(x: Array, W: Array, y: Array, pad: Pair, epilogue: Epilogue) -> bool:
    """Fill `y`, and tell whether that is its right value. Each filter of `W` is dense."""
    threads, failed, outputs = _threads(x, y), np.zeros(1, x.dtype), y.shape[1]
    width = tile_columns(x.dtype)
    most = min(MOST_PATCHES, ROOM // BLOCK // divide_up(x.shape[1], BLOCK)), outputs + width
    grid = divide(1, (_count_patches(y.shape), outputs), (2, width), most, START_COST, threads)
    images, finish = (
        (*described(x), *described(y), *described(W)),
        epilogue.arguments(outputs, x.dtype),
    )
    _convolve(x.dtype)(threads, *images, failed, *pad, *finish, *grid)
    return not failed[0]


def weight_gradient(gy: Array, x: Array, pad: Pair) -> Array | None:
    """The filters' gradient, or None if it is not finite."""
    threads, failed, patches = _threads(x, gy), np.zeros(1, x.dtype), _count_patches(gy.shape)
    outputs, channels, width = gy.shape[1], x.shape[1], tile_columns(x.dtype)
    size = outputs * channels * TAPS**2
    cuts = count_cuts(size, gy.size + x.size, patches // MOST_PATCHES, threads)
    rounds = divide_up(patches, cuts * MOST_PATCHES)
    most = ROOM // divide_up(patches, cuts * rounds), outputs + width
    grid = divide(cuts, (channels, outputs), (BLOCK, width), most, START_COST, threads)
    sums = np.empty((cuts * outputs, channels, TAPS, TAPS), x.dtype)
    images = *described(x), *described(gy), *described(sums)
    _filter_sums(x.dtype)(threads, *images, failed, *pad, *grid, cuts, rounds)
    if failed[0]:
        return None
    return sums if cuts == 1 else sums.reshape(cuts, outputs, channels, TAPS, TAPS).sum(axis=0)
