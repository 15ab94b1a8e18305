"""Shares a schedule's loops among a card's threads. Each `Grid` becomes one launch.

A loop is seen as rows of terms. In a reduction, a row is all that falls on one result. A few
threads of one block, the `lanes`, share a row. They can wait for each other, so loops that pass
values on within each row, as those of a softmax do, run in the same launch.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from dezero.codegen.scheduling.memory import Buffer, View
from dezero.codegen.scheduling.steps import Call, Loop, Product, Statement, Step
from dezero.kernels.reduction import Shape

THREADS = 256  # in a block
FULL_CARD = 1 << 17  # threads
MAX_TERMS_PER_THREAD = 256  # beyond this, several blocks share a row if the card has room
MAX_OPERANDS = 100  # a kernel's arguments may take 4 kB
COALESCED = 8  # so many neighbouring threads should read neighbouring elements


class Phase(NamedTuple):
    """A loop, and the axes along which its terms run. The other axes number the rows."""

    loop: Loop
    term_axes: Shape

    @property
    def row_axes(self) -> Shape:
        return tuple(axis for axis in range(len(self.loop.shape)) if axis not in self.term_axes)

    @property
    def terms(self) -> int:
        return math.prod(self.loop.shape[axis] for axis in self.term_axes)

    @property
    def rows(self) -> int:
        return self.loop.size // self.terms


@dataclass(eq=False)
class Grid:
    """Phases that run one after another on the same rows.

    Attributes:
        adjacent: A row's terms lie side by side in memory, so its lanes are neighbours too.
        chunks: The blocks that share a row. Each writes a partial result of its own.
    """

    phases: list[Phase]
    adjacent: bool
    lanes: int
    chunks: int

    @property
    def blocks(self) -> int:
        return math.ceil(self.phases[0].rows / (THREADS // self.lanes)) * self.chunks

    @property
    def reads(self) -> list[View]:
        return [x for phase in self.phases for x in phase.loop.reads]

    @property
    def writes(self) -> list[View]:
        return [x for phase in self.phases for x in phase.loop.writes]


def grids(steps: list[Step]) -> list[Grid | Call]:
    """The steps, with their loops and small products in Grids."""
    result: list[Grid | Call] = []
    for step in steps:
        if isinstance(step, Call):
            result.append(step)
            continue
        assert isinstance(step, Loop | Product)
        for phase in _phases(_as_loop(step) if isinstance(step, Product) else step):
            last = result[-1] if result else None
            if isinstance(last, Grid) and (joining := _joining(last, phase)):
                last.phases.append(joining)
            else:
                result += _new_grids(phase)
    return result


def _as_loop(product: Product) -> Loop:
    """A sum of products over one more axis, which goes last if its terms lie side by side."""
    a, b, c = product.a, product.b, product.c
    axis = len(c.shape) - (b.strides[-2] != 1)

    def with_depth(values: Shape, depth: int) -> Shape:
        return (*values[:axis], depth, *values[axis:])

    shape = with_depth(c.shape, a.shape[-1])
    terms = View.new(shape, c.dtype)
    a = a._replace(shape=shape, strides=with_depth((*a.strides[:-1], 0), a.strides[-1]))
    b_strides = with_depth((*b.strides[:-2], 0, b.strides[-1]), b.strides[-2])
    target = c._replace(shape=shape, strides=with_depth(c.strides, 0))
    statements = [
        Statement("multiply", (a, b._replace(shape=shape, strides=b_strides)), terms),
        Statement("copy", (terms,), target, "add"),
    ]
    return Loop(shape, statements, unstored=frozenset([terms.buffer]))


def _reduced_axes(statement: Statement) -> Shape:
    return tuple(axis for axis, stride in enumerate(statement.target.strides) if not stride)


def _phases(loop: Loop) -> Iterator[Phase]:
    """One phase for each set of axes along which the loop reduces."""
    sets = sorted({_reduced_axes(s) for s in loop.statements if s.reduce}) or [()]
    # The plain stores wait for the last phase, as they may overwrite what the others read.
    plain = frozenset(s.target.buffer for s in loop.statements if not s.reduce)
    for axes in sets:
        statements = [s for s in loop.statements if not s.reduce or _reduced_axes(s) == axes]
        unstored = loop.unstored if axes == sets[-1] else loop.unstored | plain
        yield Phase(replace(loop, statements=statements, unstored=unstored), axes)


def _new_grids(phase: Phase) -> list[Grid]:
    """A Grid for the phase and, if blocks share its rows, one that combines their results."""
    rows, terms = phase.rows, phase.terms
    adjacent = len(phase.loop.shape) - 1 in phase.term_axes
    wanted = max(FULL_CARD // rows, COALESCED if adjacent else 1)
    most = THREADS if adjacent else THREADS // min(rows, COALESCED)
    lanes = 1 << (max(min(wanted, most, terms // 2), 1).bit_length() - 1)
    chunks = min(math.ceil(terms / (lanes * MAX_TERMS_PER_THREAD)), FULL_CARD // (rows * lanes))
    if chunks <= 1:
        return [Grid([phase], adjacent, lanes, 1)]
    partials, totals = {}, []
    for statement in phase.loop.statements:
        if statement.reduce:
            result = statement.target.buffer
            partials[result] = Buffer(chunks * rows, result.dtype)
            source = View(partials[result], (chunks, rows), (rows, 1))
            target = View(result, (chunks, rows), (0, 1))
            totals.append(Statement("copy", (source,), target, statement.reduce))
    first = Grid([phase._replace(loop=phase.loop.renamed(partials))], adjacent, lanes, chunks)
    return [first, *_new_grids(Phase(Loop((chunks, rows), totals), (0,)))]


def _joining(grid: Grid, phase: Phase) -> Phase | None:
    """The phase with the grid's rows, if each row needs nothing that another row writes."""
    first, loop = grid.phases[0], phase.loop
    operands = len(grid.reads + grid.writes + loop.reads + loop.writes)
    if grid.chunks > 1 or first.loop.commits or loop.commits or operands > MAX_OPERANDS:
        return None
    choices = [phase]
    if not any(statement.reduce for statement in loop.statements):  # any axes may be its terms
        axes = range(len(loop.shape))
        subsets = (s for n in range(len(axes) + 1) for s in itertools.combinations(axes, n))
        choices = [Phase(loop, subset) for subset in subsets]
    for choice in choices:
        fits = choice.rows == first.rows and choice.terms <= first.terms
        if fits and all(_reads_own_row(choice, writer) for writer in grid.phases):
            return choice
    return None


def _reads_own_row(reader: Phase, writer: Phase) -> bool:
    for x, y in itertools.product(reader.loop.reads, writer.loop.writes):
        if x.buffer is y.buffer:
            rows, terms = _walk(x, reader.row_axes), _walk(x, reader.term_axes)
            if x.offset != y.offset or rows != _walk(y, writer.row_axes):
                return False
            if any(stride for _, stride in terms) and terms != _walk(y, writer.term_axes):
                return False
    return True


def _walk(x: View, axes: Shape) -> list[tuple[int, int]]:
    """The lengths and strides along `axes`, in a form that is equal if the elements are."""
    runs: list[tuple[int, int]] = []
    for length, stride in ((x.shape[axis], x.strides[axis]) for axis in axes):
        if runs and runs[-1][1] == length * stride:
            runs[-1] = (runs[-1][0] * length, stride)
        elif length > 1:
            runs.append((length, stride))
    return runs
