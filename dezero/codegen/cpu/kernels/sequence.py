"""Recurrent networks over whole sequences. One kernel for each cell, dtype and pass does all sizes.

Wh is copied into panels once, for all steps. While it fits in a core's cache, each thread takes
some of the samples through the whole sequence, and never waits for another. Otherwise each takes
some of the hidden units, and so only a part of Wh, and every step is a launch of its own.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from dezero.codegen.cpu import elementary
from dezero.codegen.cpu.blocked import WORK_PER_PART, divide_up
from dezero.codegen.cpu.code import Code, Integer, KernelCode, Pointer, Vector
from dezero.codegen.cpu.launch import Launch, generated
from dezero.codegen.cpu.scratch import aligned
from dezero.codegen.cpu.tile import (
    TILE_ROWS,
    Matrix,
    Size,
    Tile,
    emit_tile,
    pack_panels,
    tile_columns,
    vector_lanes,
)
from dezero.codegen.threads import get_num_threads
from dezero.cuda import Array
from dezero.dtypes import is_single_or_double
from dezero.kernels import sequence as kernels
from dezero.kernels.cells import CELLS, Activations
from dezero.kernels.dispatch import tunes
from dezero.kernels.linear import READING_COST, linear

DType = np.dtype[Any]

CACHED_BYTES = 768 << 10  # A Wh that is no larger stays in the cache from step to step.
PREFETCH_PANEL_ROWS = 16


def _sigmoid(x: Vector) -> Vector:
    return x.like(1) / (elementary.exp(x * -1) + 1)


ON_VECTORS = Activations(_sigmoid, elementary.tanh, lambda x, y: x.where(y.compare("<=", 0), 0))


def _first_unit(panel: Size, panels: Size, H: Size, lanes: int) -> Size:
    """The hidden units are shared out among the panels evenly, in whole vectors."""
    return panel * divide_up(H, lanes) // panels * lanes


@generated
def _pack(code: KernelCode, dtype: DType, transposed: bool) -> None:
    """Each gate's square of Wh, or its transpose, as panels (H, `tile_columns`)."""
    Wh, packed = code.operand(0, dtype), code.operand(1, dtype)
    H, gates, panels = map(code.integer, (2, 3, 4))
    lanes, width = vector_lanes(dtype), tile_columns(dtype)
    with code.repeat(*code.share(panels)) as panel, code.repeat(0, gates) as gate:
        first, stop = (_first_unit(p, panels, H, lanes) for p in (panel, panel + 1))
        square = Matrix(Wh.at((gate, H)), *((1, gates * H) if transposed else (gates * H, 1)))
        to = packed.at((panel * gates + gate, H * width))
        pack_panels(to, square.at(0, first), H, code.smaller(stop, H) - first, width)


class _Panel(Matrix):
    """A panel may have left the cache since the last step, so it is asked for ahead of time."""

    def load(self, i: Size, j: Size, lanes: int, dtype: Any, axis: int = 1) -> Vector:
        self.prefetch(i + PREFETCH_PANEL_ROWS, j)
        return super().load(i, j, lanes, dtype, axis)


def _emit_product(code: Code, adds: Integer, *arguments: Any) -> None:
    """c (m, n) = a (m, k) @ a panel (k, n), or c += that. n fills whole vectors."""
    m, n, k, c_start, c_row, a_start, a_row, panel = arguments
    dtype = panel.dtype
    with code.repeat(0, m, TILE_ROWS) as i:
        c, a = Matrix(c_start, c_row).at(i, 0), Matrix(a_start, a_row).at(i, 0)

        def add_up(tile: Tile) -> None:
            with code.if_then(adds > 0):
                for row, sums in zip(tile.rows, tile.sums, strict=True):
                    for (column, lanes), total in zip(tile.vectors, sums, strict=True):
                        total.set(c.load(row, column, lanes, dtype))
            tile.multiply(k, a, _Panel(panel, tile_columns(dtype)))

        emit_tile(code, dtype, code.smaller(m - i, TILE_ROWS), n, add_up, c.store)


class _Steps:
    """What the kernels of both passes share. Their first arguments are those of `_Call.run`.

    Attributes:
        state: Planes (N, `padded`) for what goes from step to step.
        rows, panels: This part's samples and panels, each as a start and a stop.
    """

    OWN_ARGUMENTS = 11  # the position of the first that is not read here

    def __init__(self, code: KernelCode, cell: str, dtype: DType) -> None:
        self.code, self.kind, self.dtype, self.lanes = code, CELLS[cell], dtype, vector_lanes(dtype)
        self.start, self.stop, by_units, self.reverse = map(code.integer, range(4))
        self.N, self.T, self.H, self.count = map(code.integer, range(4, 8))
        self.lengths = code.operand(8, np.dtype(np.int64))
        self.packed, self.state = code.operand(9, dtype), code.operand(10, dtype)
        self.padded = _padded(self.H, dtype)

        def mine(total: Integer, whole: Any) -> list[Integer]:
            pairs = zip((0, total), code.share(total), strict=True)
            return [code.choose(whole, all_of_it, share) for all_of_it, share in pairs]

        self.rows, self.panels = mine(self.N, by_units > 0), mine(self.count, by_units < 1)

    def arrays(self, count: int) -> list[Pointer]:
        return [self.code.operand(self.OWN_ARGUMENTS + i, self.dtype) for i in range(count)]

    def time(self, step: Size) -> Integer:
        return self.code.choose(self.reverse > 0, self.T - 1 - step, step)

    def unit(self, panel: Size) -> Integer:
        return _first_unit(panel, self.count, self.H, self.lanes)

    def plane(self, index: Size) -> Matrix:
        return Matrix(self.state.at((index, self.N * self.padded)), self.padded)

    def at_time(self, x: Pointer, count: int, t: Size) -> list[Matrix]:
        """x (N, T, count * H) at one time, as `count` matrices (N, H)."""
        now = Matrix(x.at((t, count * self.H)), self.T * self.H * count)
        return [now.at(0, self.H * k) for k in range(count)]

    def multiply(self, c: Matrix, a: Matrix, panel: Size, gate: int, adds: bool) -> None:
        """This part's rows of c = a @ one panel of one gate, or of c += that."""
        (top, bottom), first, width = self.rows, self.unit(panel), tile_columns(self.dtype)
        b = self.packed.at((panel * self.kind.gates + gate, self.H * width))
        sizes = bottom - top, self.unit(panel + 1) - first, self.H
        operands = c.pointer(top, first), c.row_stride, a.pointer(top, 0), a.row_stride, b
        self.code.outline(_emit_product, int(adds), *sizes, *operands)

    def is_real(self, n: Integer, t: Integer) -> Any:
        """A condition that fails in the padding after a sample's end."""
        return t < self.code.load(self.lengths.at((n, 1)).address)

    @contextmanager
    def vectors(self, n: Integer) -> Iterator["_Place"]:
        """A loop over this part's units of one sample."""
        start, stop = map(self.unit, self.panels)
        with self.code.repeat(start, stop, self.lanes) as j:
            yield _Place(n, j, self.code.first_lanes(self.H - j, self.lanes))


class _Place:
    """One vector of units of one sample. The last vector of a row may reach past its end."""

    def __init__(self, n: Integer, j: Integer, inside: Vector) -> None:
        self.n, self.j, self.inside = n, j, inside

    def load(self, xs: list[Matrix]) -> list[Vector]:
        return [x.pointer(self.n, self.j).load_where(self.inside) for x in xs]

    def store(self, xs: list[Matrix], values: list[Vector]) -> None:
        for x, value in zip(xs, values, strict=True):
            x.pointer(self.n, self.j).store_where(self.inside, value)

    def prefetch(self, xs: list[Matrix]) -> None:
        """The next sample's, which lies too far away for the processor to foresee."""
        for x in xs:
            x.prefetch(self.n + 1, self.j)


@generated
def _forward(code: KernelCode, cell: str, dtype: DType) -> None:
    """The planes: the state before even steps, that before odd ones, and each gate's h @ Wh."""
    steps = _Steps(code, cell, dtype)
    kind, (b, *results) = steps.kind, steps.arrays(4)
    biases = [Matrix(b.at((k, steps.H)), 0) for k in range(kind.terms)]
    from_h = [steps.plane(2 * kind.states + k) for k in range(kind.gates)]
    zero = code.vector(0, dtype, steps.lanes)
    with code.repeat(steps.start, steps.stop) as step:
        t = steps.time(step)
        y, gates, kept = map(steps.at_time, results, (1, kind.gates, kind.kept), [t] * 3)
        old, new = (
            [steps.plane(s % 2 * kind.states + k) for k in range(kind.states)]
            for s in (step, step + 1)
        )
        with code.repeat(*steps.panels) as panel:
            for gate, sums in enumerate(from_h):
                steps.multiply(sums, old[0], panel, gate, adds=False)
        with code.repeat(*steps.rows) as n, code.if_else(steps.is_real(n, t)) as (real, padding):
            with real, steps.vectors(n) as here:
                here.prefetch(gates + kept + y)
                terms = here.load(biases)
                places = (*range(kind.gates), *kind.from_h)
                for k, term in zip(places, here.load(gates + from_h), strict=True):
                    terms[k] = terms[k] + term
                state, values, saved = kind.step(ON_VECTORS, terms, *here.load(old))
                here.store(y + new + gates + kept, state[:1] + state + values + saved)
            with padding, steps.vectors(n) as here:
                here.store(new + y + kept, here.load(old) + [zero] * (1 + kind.kept))


@generated
def _backward(code: KernelCode, cell: str, dtype: DType) -> None:
    """The planes hold the state's gradient. Of T + 1 steps, each ends the one before it first."""
    steps = _Steps(code, cell, dtype)
    kind, arrays = steps.kind, steps.arrays(4)
    gstate = [steps.plane(k) for k in range(kind.states)]
    zero = code.vector(0, dtype, steps.lanes)
    # A vanishing gradient would lead to subnormal numbers, which are a hundred times as slow.
    negligible = float(np.finfo(dtype).tiny) * 2**20
    with code.repeat(steps.start, steps.stop) as step:
        with code.if_then(step > 0), code.repeat(*steps.panels) as panel:
            earlier = steps.at_time(arrays[3], kind.terms, steps.time(step - 1))
            for gate, k in enumerate(kind.from_h):
                steps.multiply(gstate[0], earlier[k], panel, gate, adds=True)
        t, counts = steps.time(step), (1, kind.gates, kind.kept, kind.terms)
        gy, gates, kept, gterms = map(steps.at_time, arrays, counts, [t] * 4)
        with (
            code.if_then(step < steps.T),
            code.repeat(*steps.rows) as n,
            code.if_else(steps.is_real(n, t)) as (real, padding),
        ):
            with real, steps.vectors(n) as here:
                here.prefetch(gy + gates + kept + gterms)
                gs = [
                    g.where(g.intrinsic("fabs").compare("<", negligible), 0)
                    for g in here.load(gstate)
                ]
                gs[0] = gs[0] + here.load(gy)[0]
                parts, gs = kind.backward(ON_VECTORS, here.load(gates), here.load(kept), *gs)
                here.store(gterms + gstate, parts + [zero if g is None else g for g in gs])
            with padding, steps.vectors(n) as here:
                here.store(gterms, [zero] * kind.terms)


def _padded(H: Size, dtype: DType) -> Size:
    """The length of a plane's rows: an odd number of vectors, so that they do not collide."""
    return (divide_up(H, vector_lanes(dtype)) // 2 * 2 + 1) * vector_lanes(dtype)


def _empty(dtype: DType, *shape: int) -> Array:
    return np.ndarray(shape, dtype, aligned(dtype.itemsize * math.prod(shape)))


class _Call:
    """The plan for one pass over sequences of the shape of x (N, T, ...)."""

    def __init__(self, x: Array, Wh: Array, lengths: Array | None, planes: int) -> None:
        (N, T, _), (H, columns), dtype = x.shape, Wh.shape, Wh.dtype
        threads, step_work = get_num_threads(), (N + READING_COST) * Wh.size
        by_units = min(threads, step_work // WORK_PER_PART, divide_up(H, tile_columns(dtype)))
        by_samples = max(1, min(threads, T * step_work // WORK_PER_PART, N))
        few_samples = len(x) < TILE_ROWS * by_units
        self.by_units = by_units > 1 and (Wh.nbytes > CACHED_BYTES or few_samples)
        self.parts = by_units if self.by_units else by_samples
        unit = self.parts if self.by_units else 1
        panels = min(
            divide_up(H, tile_columns(dtype) * unit) * unit, divide_up(H, vector_lanes(dtype))
        )
        self.Wh, self.sizes = _dense(Wh), (N, T, H, panels)
        self.lengths = np.full(N, T, np.int64) if lengths is None else lengths.astype(np.int64)
        self.packed = _empty(dtype, panels, columns, tile_columns(dtype))
        self.planes = _empty(dtype, planes, N, _padded(H, dtype))
        self.planes.fill(0)
        self.state = self.planes[..., :H]

    def run(self, kernel: Launch, backward: bool, reverse: bool, *arrays: Array) -> None:
        (_, T, H, panels), Wh = self.sizes, self.Wh
        parts = Wh.size * READING_COST // WORK_PER_PART
        _pack(Wh.dtype, backward)(parts, Wh, self.packed, H, Wh.shape[1] // H, panels)
        rest = self.by_units, reverse, *self.sizes, self.lengths, self.packed, self.planes, *arrays
        steps = T + backward
        at_once = 1 if self.by_units else steps
        for start in range(0, steps, at_once):
            kernel(self.parts, start, start + at_once, *rest)


def _dense(x: Array) -> Array:
    return x if x.flags.c_contiguous and x.flags.aligned else x.copy()


def _suits(*arrays: Array) -> bool:
    dtype = arrays[0].dtype
    return is_single_or_double(dtype) and all(x.dtype == dtype and x.size for x in arrays)


@tunes(kernels.sequence, "cpu")
def sequence(
    x: Array, Wx: Array, b: Array, Wh: Array, lengths: Array | None, cell: str, reverse: bool,
    *state: Array,
) -> Any:  # fmt: skip
    if not _suits(x, Wx, b, Wh, *state):
        return NotImplemented
    kind, (N, T, _), H = CELLS[cell], x.shape, len(Wh)
    call = _Call(x, Wh, lengths, 2 * kind.states + kind.gates)
    call.state[: kind.states] = state
    gates = _dense(linear(x, Wx, None))  # Each step writes its gates over its part of this.
    y, kept = _empty(x.dtype, N, T, H), _empty(x.dtype, N, T, kind.kept * H)
    call.run(_forward(cell, x.dtype), False, reverse, _dense(b), y, gates, kept)
    last = call.state[T % 2 * kind.states :][: kind.states]
    return y, *[plane.copy() for plane in last], gates, kept


@tunes(kernels.sequence_backward, "cpu")
def sequence_backward(
    gy: Array, Wh: Array, gates: Array, kept: Array, lengths: Array | None, cell: str,
    reverse: bool, *gstate: Array,
) -> Any:  # fmt: skip
    if not _suits(gy, Wh, gates, kept, *gstate):
        return NotImplemented
    call = _Call(gy, Wh, lengths, len(gstate))
    call.state[...] = gstate
    gterms = _empty(gy.dtype, *gy.shape[:2], CELLS[cell].terms * len(Wh))
    call.run(_backward(cell, gy.dtype), True, not reverse, *map(_dense, (gy, gates, kept)), gterms)
    return gterms, *[plane.copy() for plane in call.state]
