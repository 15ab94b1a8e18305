"""Cuts a CPU's loops into pieces: for the threads, for the cache, and for accurate sums.

Loops that depend on each other row by row, as those of a softmax do, become one Nest. It runs
them all on a few rows before it goes on to the next, so it passes over memory only once.

A sum down the rows is taken in chunks, which a `Total` then adds up. The chunks depend on the
sizes alone, so results are the same with any number of threads.
"""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from dezero.codegen.scheduling.memory import Buffer, View
from dezero.codegen.scheduling.steps import Loop, Nest, Schedule, Statement, Step, Total
from dezero.kernels.dispatch import LARGE

BLOCK_ELEMENTS = 4096  # a block of a few arrays fits in the first-level cache
WORK_PER_PART = 300_000  # in additions: what repays one more thread
MAX_PARTS = 64
CHUNKS_PER_PART = 4  # so that a slow core can take fewer
MAX_SUM_ROWS = 512  # in a chunk. With more, a float32 sum would lose digits.
MAX_SUM_CHUNKS = 32  # unless accuracy needs more
WORK_PER_SUM = 64  # that a chunk does for each of its sums, or adding those up would dominate
ALIGNMENT = 64  # elements: threads share no cache line, and only the last chunk has a short vector
SUM_GAP = 256  # bytes between the sums of two chunks, or two threads would write to one cache line
COST = {"exp": 12, "tanh": 14, "log": 16, "log1p": 20, "divide": 3, "sqrt": 3}
MEMORY_COST = 2


def nest(schedule: Schedule, any_size: bool = False) -> Schedule:
    """The schedule with its large loops in Nests.

    With `any_size`, small loops are treated alike, so that other sizes need the same kernels.
    """
    uses = Counter(x.buffer for x in _views(schedule.steps))
    steps: list[Step] = []
    for group in _groups(schedule.steps, 0 if any_size else LARGE):
        steps += _cut(group, uses, any_size) if isinstance(group, list) else [group]
    return replace(schedule, steps=steps)


def _groups(steps: list[Step], large: int) -> list[Step | list[Loop]]:
    """The steps, with each loop in a list of those that can run block by block with it."""
    found: list[Step | list[Loop]] = []
    group: list[Loop] = []  # the last of `found`, while it can grow
    for step in steps:
        if not isinstance(step, Loop) or step.commits:
            found.append([step] if isinstance(step, Loop) else step)
            group = []
            continue
        turned = _turned(step) if step.size >= large else [step]
        written = {x.buffer for loop in group for x in loop.writes}
        if written.isdisjoint(x.buffer for x in step.reads):
            if group and len(step.shape) == 1:  # such as a setting's cast: it can go first
                found.insert(-1, [step])
                continue
        elif joined := [x for x in turned if _row_by_row([*group, x])]:
            group.append(joined[0])
            continue
        by_rows = [x for x in turned if any(s.reduce and s.target.strides[0] for s in x.statements)]
        found.append(alone := by_rows[:1] or [step])
        group = alone if by_rows and step.size >= large else []
    return found


def _turned(loop: Loop) -> list[Loop]:
    """The loop with each of its outer axes first, as that is the one which is cut."""
    axes = range(len(loop.shape))
    return [loop, *(loop.transpose((i, *axes[:i], *axes[i + 1 :])) for i in axes[1:-1])]


def _rows(loops: list[Loop]) -> int:
    return min(loop.shape[0] for loop in loops)


def _views(steps: Iterable[Step]) -> list[View]:
    return [x for step in steps for x in (*step.reads, *step.writes)]


def _passed(loops: list[Loop]) -> set[Buffer]:
    """What one of the loops writes and another reads."""
    written = {x.buffer for loop in loops for x in loop.writes}
    return written & {x.buffer for loop in loops for x in loop.reads}


def _row_by_row(loops: list[Loop]) -> bool:
    """Whether what passes between the loops lies row after row, and stays within its row."""
    rows = _rows(loops)
    if rows == 1 or any(loop.shape[0] % rows for loop in loops):
        return False

    def within_its_row(x: View) -> bool:
        row_shape = (x.shape[0] // rows, *x.shape[1:])
        row_size = row_shape[0] * x.strides[0]
        last = x.offset + sum((n - 1) * s for n, s in zip(row_shape, x.strides, strict=True))
        return min(x.strides) >= 0 and last < row_size and row_size * rows == x.buffer.size

    passed = _passed(loops)
    return all(within_its_row(x) for x in _views(loops) if x.buffer in passed)


def _work(loop: Loop) -> int:
    arrays = sum(any(x.strides) for x in _views([loop]))
    return loop.size * (sum(COST.get(s.name, 1) for s in loop.statements) + MEMORY_COST * arrays)


def _power_of_two_below(n: int) -> int:
    return 1 << (max(n, 1).bit_length() - 1)


def _round_up(n: int) -> int:
    return math.ceil(n / ALIGNMENT) * ALIGNMENT


def _count_chunks(rows: int, work: int, sums: list[Statement]) -> int:
    """A power of two divides evenly among the usual numbers of threads."""
    parts = min(work // WORK_PER_PART, MAX_PARTS)
    wanted = parts * CHUNKS_PER_PART if parts > 1 else 1
    if not sums:
        return _power_of_two_below(wanted)
    affordable = work // (WORK_PER_SUM * sum(s.target.buffer.size for s in sums))
    chunks = _power_of_two_below(min(wanted, affordable, MAX_SUM_CHUNKS))
    in_registers = not any(any(s.target.strides) for s in sums)  # and so in float64
    return chunks if in_registers else max(chunks, math.ceil(rows / MAX_SUM_ROWS))


def _cut(loops: list[Loop], uses: Counter[Buffer], any_size: bool) -> list[Step]:
    """The Nest for a group of loops, and the Totals of its sums down the rows."""
    rows, work = _rows(loops), sum(map(_work, loops))
    sums = [s for loop in loops for s in loop.statements if s.reduce and not s.target.strides[0]]
    chunks = _count_chunks(rows, work, sums)
    if len(loops) == chunks == 1 and (not any_size or loops[0].size == 1):
        return [loops[0]]

    row_size, chunk = max(loop.size for loop in loops) // rows, math.ceil(rows / chunks)
    chunk = _round_up(chunk) if row_size == 1 else chunk
    chunks, block = math.ceil(rows / chunk), _power_of_two_below(BLOCK_ELEMENTS // row_size)
    parts = max(1, min(work // WORK_PER_PART, chunks, MAX_PARTS))

    renamed: dict[Buffer, Buffer] = {}
    per_chunk, per_part, totals = {}, {}, []
    for statement in sums:
        buffer = statement.target.buffer
        stride = buffer.size + SUM_GAP // buffer.dtype.itemsize
        partial = View(Buffer(chunks * stride, buffer.dtype), (chunks, buffer.size), (stride, 1))
        renamed[buffer], per_chunk[partial.buffer] = partial.buffer, stride
        totals.append(Total(partial, View(buffer, (buffer.size,), (1,)), str(statement.reduce)))
    uses_here = Counter(x.buffer for x in _views(loops))
    for buffer in _passed(loops):
        if uses_here[buffer] == uses[buffer] and not buffer.external:  # one block of it will do
            size = _round_up(buffer.size // rows * block)
            renamed[buffer] = Buffer(parts * size, buffer.dtype)
            per_part[renamed[buffer]] = size
    loops = [loop.renamed(renamed) for loop in loops]
    return [Nest(loops, rows, chunk, block, parts, per_chunk, per_part), *totals]
