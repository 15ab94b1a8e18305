"""Any convolution, as a matrix product that finds its elements through tables of offsets.

Element (i, p) of a matrix of patches lies at the offset of window i plus the offset of tap p. So
the product can multiply by that matrix, or by its transpose, although it is never built.
"""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from dezero.codegen.cpu.blocked import divide_up
from dezero.codegen.cpu.code import CACHE_LINE, Code, Integer, KernelCode, Pointer, Vector
from dezero.codegen.cpu.convolution import sweep
from dezero.codegen.cpu.convolution.arguments import (
    MULTIPLICATIONS_PER_THREAD,
    Arguments,
    Epilogue,
    EpilogueCode,
    count_cuts,
    divide,
    filled,
    integer_at,
    piece,
    threads_for,
)
from dezero.codegen.cpu.convolution.images import channels_last, empty_images, transpose
from dezero.codegen.cpu.launch import generated
from dezero.codegen.cpu.tile import (
    PREFETCH_ROWS,
    TILE_ROWS,
    TILE_VECTORS,
    Matrix,
    Tile,
    emit_tile,
    pack_panels,
    tile_columns,
    vector_lanes,
)
from dezero.cuda import Array
from dezero.kernels.windows import Pair

MOST_ROWS, MOST_DEPTH = 96 * TILE_ROWS, 384
MANY_ROWS = 16 * TILE_ROWS
START_COST = 8, 2  # to copy b and to read a, as so many more rows and columns
TERMS_PER_TURN = 4
BLOCK_BYTES = 192 << 10  # of the right operand, copied so that it stays in the second-level cache
FEW_CHANNELS = 8  # Fewer do not repay a copy with the channels last.
OFFSET = np.dtype(np.int64)


class Index(NamedTuple):
    """One index of the product, which runs over three nested axes of two arrays.

    The strides count bytes.
    """

    lengths: tuple[int, ...]
    strides: tuple[int, ...]
    other_strides: tuple[int, ...]


def _fill_tables(index: Any, span: Any, tables: list[Pointer]) -> None:
    """Write each array's offsets for the (start, count) of an `Index`."""
    (_, middle, inner), (start, count), code = index[0], span, tables[0].code
    with code.repeat(start // inner, divide_up(start + count, inner)) as line:
        outer, first = (line // middle, line % middle), line * inner - start
        with code.repeat(code.larger(first, 0), code.smaller(first + inner, count)) as k:
            for table, strides in zip(tables, index[1:], strict=True):
                offset = code.linear(*zip((*outer, k - first), strides, strict=True))
                code.store(offset, table.at((k, 1)).address)


def _pack(
    code: Code, to: Pointer, b: Pointer, offsets: Pointer, step: Integer, is_dense: Integer,
    depth: Integer, columns: Integer,
) -> None:  # fmt: skip
    """Copy b (depth, columns) as panels. Its rows lie at `offsets`, with no gaps if `is_dense`."""
    width, lanes = tile_columns(to.dtype), vector_lanes(to.dtype)
    with code.if_then(is_dense.differs(0)):
        pack_panels(to, Matrix(b.at((integer_at(offsets, 0), 1)), 1, step), depth, columns, width)
        code.ret_void()
    whole = columns // lanes * lanes
    adjacent = code.choose(step.equals(1), whole, 0)

    def place(j: Integer) -> Pointer:
        return to.at((j // width * width, depth), (p, width), (j % width, 1))

    with code.repeat(0, depth) as p:
        row = b.at((integer_at(offsets, p), 1))
        later = b.at((integer_at(offsets, code.smaller(p + PREFETCH_ROWS, depth - 1)), 1))
        for start, stop, stride in ((0, adjacent, 1), (adjacent, whole, step)):
            with code.repeat(start, stop, lanes) as j:
                later.at((j, stride)).prefetch()
                place(j).store(row.at((j, stride)).load(lanes, stride))
        with code.if_then(whole < columns):
            rest = place(whole)
            rest.store(code.vector(0, to.dtype, lanes))
            with code.repeat(whole, columns) as j:
                rest.at((j - whole, 1)).store(row.at((j, step)).load(1))


def _multiply_block(
    code: Code, a: Pointer, packed: Pointer, c: Pointer, a_rows: Pointer, a_terms: Pointer,
    c_rows: Pointer, rows: Integer, columns: Integer, depth: Integer, first_channel: Integer,
    next_a: Pointer, a_step: Integer, next_b: Pointer, b_step: Integer, *stage: Any,
) -> None:  # fmt: skip
    """The tiles of one block.

    Meanwhile they fetch what comes next into the cache: rows of a from `next_a` on, `a_step`
    apart, and columns of b from `next_b` on, `b_step` apart.
    """
    dtype, width, epilogue = a.dtype, tile_columns(a.dtype), EpilogueCode(*stage)
    for constant in (c_rows, epilogue.scale, epilogue.shift, epilogue.bounds):
        constant.address.add_attribute("noalias")  # so that a tile reads each number only once
    next_rows = integer_at(c_rows, code.smaller(TILE_ROWS, rows - 1)) - integer_at(c_rows, 0)
    with code.repeat(0, rows, TILE_ROWS) as i, code.repeat(0, columns, width) as j:

        def add_up(tile: Tile) -> None:
            lines = [a.at((integer_at(a_rows, i + row), 1)) for row in tile.rows]
            panel = Matrix(packed.at((j, depth)), width)
            fetched = code.smaller(i // TILE_ROWS * TILE_VECTORS, width - TILE_VECTORS)
            later_a, later_b = next_a.at((i, a_step)), Matrix(next_b, b_step).at(j + fetched, 0)

            def add_term(p: Integer) -> None:
                offset = integer_at(a_terms, p)
                tile.add(
                    lambda r: lines[r].at((offset, 1)).load(1),
                    lambda column, lanes: panel.load(p, column, lanes, dtype),
                )

            unrolled: Any = 0
            if (len(tile.rows), len(tile.vectors)) == (TILE_ROWS, TILE_VECTORS):
                unrolled = depth // TERMS_PER_TURN * TERMS_PER_TURN
                with code.repeat(0, unrolled, TERMS_PER_TURN, hot=True) as p:
                    for k in range(TERMS_PER_TURN):
                        add_term(p + k)
                    for k in range(0, TERMS_PER_TURN * TILE_ROWS, CACHE_LINE // dtype.itemsize):
                        later_a.at((p, TILE_ROWS), (k, 1)).prefetch()
                    for k in range(TILE_VECTORS):
                        later_b.prefetch(k, p)
            with code.repeat(unrolled, depth) as p:
                add_term(p)

        def finish(row: Any, column: Any, sums: Vector) -> None:
            pixel, channel = integer_at(c_rows, i + row), first_channel + j + column
            y = epilogue.apply(sums, epilogue.residual_at(pixel), channel)
            c.at((pixel, 1)).at((channel, 1)).store(y)
            if isinstance(column, int) and column * dtype.itemsize % CACHE_LINE == 0:
                for line in (c.at((pixel, 1)), epilogue.residual_at(pixel)):
                    line.at((channel + next_rows, 1)).prefetch()

        sizes = code.smaller(rows - i, TILE_ROWS), code.smaller(columns - j, width)
        emit_tile(code, dtype, *sizes, add_up, finish)


@generated
def _product(code: KernelCode, dtype: np.dtype[Any]) -> None:
    given, width = Arguments(code, dtype), tile_columns(dtype)
    a, b, c, epilogue = given.array(), given.array(), given.array(), EpilogueCode.read(given)
    rows, terms = ([given.integers(3) for _ in Index._fields] for _ in range(2))
    n, b_step, is_dense, groups, a_group, b_group, c_group, c_cut = given.integers(8)
    down, across, cuts, blocks, a_lead = given.integers(5)
    m, k = (math.prod(index[0]) for index in (rows, terms))
    a_rows, c_rows = (code.scratch(MOST_ROWS, OFFSET) for _ in range(2))
    a_terms, b_terms = (code.scratch(MOST_DEPTH, OFFSET) for _ in range(2))
    packed = code.scratch(BLOCK_BYTES // dtype.itemsize, dtype)

    with code.tasks(groups * cuts * down * across) as task:
        first_column, columns = piece(n, task % across, across, width)
        first_row, height = piece(m, task // across % down, down, TILE_ROWS)
        cut, group = task // across // down % cuts, task // across // down // cuts
        left, result = a.at((group, a_group)), c.at((cut, c_cut))
        right = b.at((group, b_group), (first_column, b_step))
        first_channel = group * c_group + first_column
        _fill_tables(rows, (first_row, height), [a_rows, c_rows])
        with code.repeat(0, blocks) as block:
            first_term, depth = span = piece(
                k, cut * blocks + block, cuts * blocks, vector_lanes(dtype)
            )
            _fill_tables(terms, span, [a_terms, b_terms])
            code.outline(_pack, packed, right, b_terms, b_step, is_dense, depth, columns)
            # After the last block, this thread's next task is likely to be `parts` further on.
            next_task = code.parts * columns * b_step
            next_b = right.at((code.choose(block + 1 < blocks, first_term + depth, next_task), 1))
            next_a = left.at((integer_at(a_rows, 0) + integer_at(a_terms, 0), 1), (a_lead, depth))
            ahead = next_a, code.choose(a_lead > 0, depth, 0), next_b, b_step
            stage = epilogue.for_block(result, block.equals(0), block.equals(blocks - 1))
            operands = left, packed, result, a_rows, a_terms, c_rows
            sizes = height, columns, depth, first_channel
            code.outline(_multiply_block, *operands, *sizes, *ahead, *stage)


def _in_elements(index: Index, item: int) -> list[int]:
    """An `Index` as nine integers. Axes of length 1 go first, so that the inner loop is long."""
    axes = [
        (n, s // item, t // item) if n > 1 else (1, 0, 0) for n, s, t in zip(*index, strict=True)
    ]
    axes.sort(key=lambda axis: axis[0] > 1)
    return [x for field in zip(*axes, strict=True) for x in field]


def _has_no_gaps(item: int, *indices: Index, other: bool = False) -> bool:
    """Whether nested indices pass over adjacent elements, in their first array or the `other`."""
    lengths = [n for index in indices for n in index.lengths]
    strides = [s for index in indices for s in (index.other_strides if other else index.strides)]
    dense = [math.prod(lengths[i + 1 :]) * item for i in range(len(lengths))]
    return all(n == 1 or s == t for n, s, t in zip(lengths, strides, dense, strict=True))


@functools.lru_cache(1024)
def _plan(
    dtype: np.dtype[Any], rows: Index, terms: Index, columns: Pair, groups: tuple[int, ...],
    cuts: int, threads: int,
) -> tuple[int, ...]:  # fmt: skip
    """The integers that `_product` takes."""
    item, width, lanes = dtype.itemsize, tile_columns(dtype), vector_lanes(dtype)
    m, k, (n, b_step) = math.prod(rows.lengths), math.prod(terms.lengths), columns
    blocks = divide_up(k, cuts * MOST_DEPTH)
    depth = divide_up(k, cuts * blocks * lanes) * lanes
    most = MOST_ROWS, BLOCK_BYTES // item // depth
    grid = divide(groups[0] * cuts, (m, n), (TILE_ROWS, width), most, START_COST, threads)
    is_dense = _has_no_gaps(item, terms, other=True)
    a_lead = 0  # If a block of a is one stretch of memory, it is fetched so many rows ahead.
    if blocks == 1 and _has_no_gaps(item, rows, terms):
        a_lead = 2 * TILE_ROWS
    if grid[0] == 1 and _has_no_gaps(item, terms, rows):
        a_lead = m
    steps = [step // item for step in groups[1:]]
    return (
        *_in_elements(rows, item), *_in_elements(terms, item), n, b_step // item, is_dense,
        groups[0], *steps, n, m * n * groups[0], *grid, cuts, blocks, a_lead,
    )  # fmt: skip


def _multiply(
    arrays: Any, rows: Index, terms: Index, columns: Pair, groups: Any, epilogue: Epilogue,
    cuts: int = 1,
) -> None:  # fmt: skip
    """c = a @ b for each group, where `arrays` are a, b and c. The groups lie side by side in c.

    Args:
        rows: Over a and c.
        terms: Over a and b.
        columns: Their number in one group, and their stride in b.
        groups: Their number, and their strides in a and in b.
        cuts: The terms are cut into so many parts, whose dense sums follow one another in c.
    """
    dtype, channels = arrays[0].dtype, columns[0] * groups[0]
    work = math.prod(rows.lengths) * math.prod(terms.lengths) * channels
    threads = threads_for(work, MULTIPLICATIONS_PER_THREAD)
    plan = _plan(dtype, rows, terms, columns, groups, cuts, threads)
    _product(dtype)(threads, *arrays, *epilogue.arguments(channels, dtype), *plan)


def _padded(x: Array, before: Any, after: Any) -> Array:
    """`x` with so many rows and columns of zeros around it, channels last if it has many."""
    samples, channels, height, width = x.shape
    if not any((*before, *after)):
        return x if channels < FEW_CHANNELS and x.flags.aligned else channels_last(x)
    size = before[0] + height + after[0], before[1] + width + after[1]
    if channels < FEW_CHANNELS:
        out = np.zeros((samples, channels, *size), x.dtype)
        out[:, :, before[0] : before[0] + height, before[1] : before[1] + width] = x
        return out
    line = CACHE_LINE // x.itemsize
    gap = 0 if channels % (2 * line) else line  # or else a window's pixels share few cache sets
    out = empty_images((samples, channels + gap), size, x.dtype)[:, :channels]
    shifted = sweep.windows(sweep.forward_phases, size, (1, 1), (1, 1), tuple(before))
    sweep.weighted_sum(x, out, filled(channels, 1, x.dtype), Epilogue(), shifted)
    return out


def _pixels(x: Array, step: Pair = (1, 1)) -> tuple[int, ...]:
    """The strides from sample to sample, row to row and column to column."""
    return x.strides[0], x.strides[2] * step[0], x.strides[3] * step[1]


def _window(x: Array, step: Pair = (1, 1)) -> tuple[int, ...]:
    """The strides from channel to channel, row to row and column to column."""
    return x.strides[1], x.strides[2] * step[0], x.strides[3] * step[1]


def convolve(
    x: Array, W: Array, y: Array, epilogue: Epilogue, stride: Pair, pad: Pair, dilation: Pair,
    groups: int,
) -> None:  # fmt: skip
    """Fill `y`. Rows are windows, terms are their channels and taps, and columns are filters."""
    x, n = _padded(x, pad, pad), len(W) // groups
    rows = Index((len(y), *y.shape[2:]), _pixels(x, stride), _pixels(y))
    terms = Index(W.shape[1:], _window(x, dilation), _window(W))
    steps = W.shape[1] * x.strides[1], n * W.strides[0]
    _multiply((x, W, y), rows, terms, (n, W.strides[0]), (groups, *steps), epilogue)


def deconvolve(
    x: Array, W: Array, y: Array, epilogue: Epilogue, stride: Pair, pad: Pair, dilation: Pair,
    groups: int,
) -> bool:  # fmt: skip
    """Fill `y` with one convolution for each of its phases, so that no sums overlap.

    Returns False if it cannot: the zeros around `x` would turn an infinite weight into NaN.
    """
    axes = list(zip(W.shape[2:], stride, pad, dilation, x.shape[2:], y.shape[2:], strict=True))
    before = [max(0, ((k - 1) * d - p) // s) for k, s, p, d, _, _ in axes]
    after = [max(0, (length - 1 + p) // s + 1 - count) for _, s, p, _, count, length in axes]
    if any((*before, *after)) and not np.isfinite(W).all():
        return False
    x, channels = _padded(x, before, after), len(W) // groups
    steps = channels * x.strides[1], channels * W.strides[0]
    phases = map(sweep.transposed_phases, y.shape[2:], W.shape[2:], stride, pad, dilation)
    for (i, down), (j, across) in itertools.product(*map(enumerate, phases)):
        part = y[:, :, i :: stride[0], j :: stride[1]]
        if not (down.taps and across.taps):
            part[...] = 0 if epilogue.shift is None else epilogue.shift[:, None, None]
            continue
        source = x[:, :, before[0] + down.start :, before[1] + across.start :]
        taps = W[:, :, down.first :: down.tap_step, across.first :: across.tap_step].swapaxes(0, 1)
        rows = Index((len(y), *part.shape[2:]), _pixels(x), _pixels(part))
        terms = Index(
            (channels, *taps.shape[2:]), _window(x, (down.step, across.step)), _window(taps)
        )
        columns = W.shape[1], W.strides[1]
        _multiply((source, taps, part), rows, terms, columns, (groups, *steps), epilogue)
    return True


def weight_gradient(
    gy: Array, x: Array, kernel: Pair, stride: Pair, pad: Pair, dilation: Pair, groups: int
) -> Array:
    """Rows are a window's taps and channels, terms are windows, and columns are filters."""
    gy, x, item = channels_last(gy), _padded(x, pad, pad), x.itemsize
    outputs, channels, positions = gy.shape[1], x.shape[1] // groups, (len(gy), *gy.shape[2:])
    shape, size = (outputs, channels, *kernel), outputs * channels * math.prod(kernel)
    threads = threads_for(size * math.prod(positions), MULTIPLICATIONS_PER_THREAD)
    cuts = count_cuts(size, gy.size + x.size, math.prod(positions) // MOST_DEPTH, threads)
    # With one tap, the filters can be the rows, which saves turning the result over. The columns
    # are copied, though, and that takes many rows to repay.
    if kernel == (1, 1) and groups == 1 and outputs >= min(channels, MANY_ROWS):
        sums = np.empty((cuts, *shape), x.dtype)
        rows = Index((1, 1, outputs), (0, 0, item), (0, 0, channels * item))
        terms = Index(positions, _pixels(gy), _pixels(x, stride))
        _multiply((gy, x, sums), rows, terms, (channels, x.strides[1]), (1, 0, 0), Epilogue(), cuts)
        return sums.sum(axis=0) if cuts > 1 else sums[0]
    sums, n = np.empty((cuts, channels, *kernel, outputs), x.dtype), outputs // groups
    across_channels, *across_taps = _window(x, dilation)
    rows = Index(
        (*kernel, channels), (*across_taps, across_channels), (*sums.strides[2:4], sums.strides[1])
    )
    terms = Index(positions, _pixels(x, stride), _pixels(gy))
    steps = channels * x.strides[1], n * item
    _multiply((x, gy, sums), rows, terms, (n, item), (groups, *steps), Epilogue(), cuts)
    gW, total = np.empty(shape, x.dtype), sums.sum(axis=0) if cuts > 1 else sums
    transpose(total.reshape(1, -1, outputs), gW.reshape(1, outputs, -1))
    return gW
