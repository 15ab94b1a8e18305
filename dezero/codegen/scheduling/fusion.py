"""Joins loops, so that values pass from one statement to the next in registers.

A loop sinks into the first step that reads it, or rises into the last that it reads, if that is
a loop over the same elements. Neither move can pass a step that it depends on or that depends on
it, and the steps that are not loops keep their order. Reductions that read the same array join
too, and a large array that is cheap to compute is computed again rather than stored.
"""

from collections import defaultdict
from dataclasses import replace

from dezero.codegen.scheduling.memory import Buffer, View
from dezero.codegen.scheduling.steps import Loop, Schedule, Statement, Step
from dezero.kernels.dispatch import LARGE

_MAX_STATEMENTS = 96  # a longer loop runs out of registers, and is slow to compile
_MAX_DELAYED_BYTES = 1 << 20  # that a loop may keep alive by sinking past other work
_MAX_REPEATED = 16  # statements that a loop computes again in place of reading their result
_CHEAP = frozenset(
    [
        "add",
        "subtract",
        "multiply",
        "multiply_add",
        "negative",
        "maximum",
        "minimum",
        "where",
        "astype",
        "less",
        "less_equal",
        "greater",
        "greater_equal",
        "equal",
        "not_equal",
        "bitwise_and",
        "bitwise_or",
        "invert",
    ]
)


def fuse(schedule: Schedule) -> Schedule:
    """The schedule with its loops joined, and its updates written to the inputs."""
    kept = {x.buffer for x in (*schedule.inputs.values(), *schedule.constants, *schedule.outputs)}
    steps = _sink(_rise(_sink(schedule.steps, kept)), kept)
    if any(isinstance(step, Loop) and step.size >= LARGE for step in steps):
        steps = _rise(_drop_unread(_recompute(steps), schedule))
    steps = _update_in_place(_drop_stores(steps, schedule), schedule.updates)
    return replace(schedule, steps=[s.collapsed() if isinstance(s, Loop) else s for s in steps])


def _readers(steps: list[Step]) -> dict[Buffer, list[int]]:
    found = defaultdict(list)
    for i, step in enumerate(steps):
        for x in step.reads:
            found[x.buffer].append(i)
    return found


def _join(first: Step, second: Step) -> Loop | None:
    """One loop that does both, if the second needs only the element that the first just made."""
    if not (isinstance(first, Loop) and isinstance(second, Loop)):
        return None
    if len(first.statements) + len(second.statements) > _MAX_STATEMENTS:
        return None
    if first.size != second.size:
        return None
    for shape in sorted({first.shape, second.shape}, key=lambda shape: (-len(shape), shape)):
        if (a := first.reshape(shape)) and (b := second.reshape(shape)):
            buffers = {statement.target.buffer for statement in a.statements}
            ready = {statement.target for statement in a.statements if not statement.reduce}
            if all(x in ready for x in b.reads if x.buffer in buffers):
                return Loop(shape, a.statements + b.statements, a.commits or b.commits)
    return None


def _sink(steps: list[Step], kept: set[Buffer]) -> list[Step]:
    """`kept` are the buffers that live for the whole call in any case."""
    placed = dict(enumerate(steps))
    readers = _readers(steps)
    first_reader: dict[Buffer, int] = {}
    next_other = len(steps)  # the position of the next step that is no loop
    for i, step in reversed(list(enumerate(steps))):
        at, reads, writes = i, step.reads, step.writes
        to = min((first_reader[x.buffer] for x in writes if x.buffer in first_reader), default=None)
        if not isinstance(step, Loop):
            next_other = i
        elif to is not None:
            freed = {x.buffer for x in reads if readers[x.buffer][-1] == i} - kept
            delayed = sum(x.nbytes for x in freed) - sum(x.buffer.nbytes for x in writes)
            affordable = to < next_other or delayed <= _MAX_DELAYED_BYTES
            if affordable and (both := _join(step, placed[to])):
                placed[to], at = both, to
                del placed[i]
        for x in reads:
            first_reader[x.buffer] = min(at, first_reader.get(x.buffer, at))
    return list(placed.values())


def _rise(steps: list[Step]) -> list[Step]:
    placed: dict[int, Step] = {}
    last_writer: dict[Buffer, int] = {}
    last_reducer: dict[Buffer, int] = {}  # of the loops that read all of it
    for i, step in enumerate(steps):
        at = i
        if isinstance(step, Loop):
            earliest = max((last_writer.get(x.buffer, -1) for x in step.reads), default=-1)
            reduced = [x.buffer for x in _large_reads(step)] if _reduces(step) else []
            siblings = [last_reducer.get(buffer, -1) for buffer in reduced]
            for to in (earliest, *(to for to in siblings if to > earliest)):
                host = placed.get(to)
                if (
                    isinstance(host, Loop)
                    and host.commits >= step.commits
                    and (both := _join(host, step))
                ):
                    placed[to], at = both, to
                    break
            last_reducer.update(dict.fromkeys(reduced, at))
        placed.setdefault(at, step)
        for x in step.writes:
            last_writer[x.buffer] = max(at, last_writer.get(x.buffer, at))
    return list(placed.values())


def _reduces(loop: Loop) -> bool:
    return any(statement.reduce for statement in loop.statements)


def _large_reads(loop: Loop) -> list[View]:
    """What a loop reads that is not broadcast."""
    return [x for x in loop.reads if all(x.strides)]


def _recompute(steps: list[Step]) -> list[Step]:
    """A loop computes a cheap array for itself, where that makes it read no more memory."""
    readers, result = _readers(steps), []
    makers: dict[Buffer, Loop] = {}
    for step in steps:
        if isinstance(step, Loop) and step.size >= LARGE:
            for _ in range(2):  # the first round may bring in what the second needs
                for buffer in dict.fromkeys(x.buffer for x in step.reads if x.buffer in makers):
                    stays = buffer.external or not all(
                        isinstance(steps[i], Loop) for i in readers[buffer]
                    )
                    step = _with_own_copy(step, makers[buffer], buffer, stays) or step
            makers |= {s.target.buffer: step for s in step.statements if s.name in _CHEAP}
        result.append(step)
    return result


def _with_own_copy(reader: Loop, maker: Loop, buffer: Buffer, stays: bool) -> Loop | None:
    """The reader, after the maker's statements for `buffer`. `stays`: it is stored in any case."""
    statements = _leading_to(maker, {buffer})
    if len(statements) > _MAX_REPEATED or any(s.name not in _CHEAP for s in statements):
        return None
    recipe = Loop(maker.shape, statements)
    extra = {x.buffer: x.size * x.dtype.itemsize for x in _large_reads(recipe)}
    for x in reader.reads:
        extra.pop(x.buffer, None)
    if sum(extra.values()) > (0 if stays else buffer.nbytes):
        return None
    fresh = {s.target.buffer: Buffer(s.target.buffer.size, s.target.dtype) for s in statements}
    return _join(recipe.renamed(fresh), reader.renamed({buffer: fresh[buffer]}))


def _leading_to(loop: Loop, buffers: set[Buffer]) -> list[Statement]:
    """The statements of a loop that these buffers need."""
    found = []
    sources: set[View] = set()
    for statement in reversed(loop.statements):
        if statement.target.buffer in buffers or statement.target in sources:
            found.append(statement)
            sources.update(statement.sources)
    return found[::-1]


def _drop_unread(steps: list[Step], schedule: Schedule) -> list[Step]:
    """Without the statements whose results nothing reads any more."""
    needed, result = {*schedule.updates, *(y.buffer for y in schedule.outputs)}, []
    for step in reversed(steps):
        if isinstance(step, Loop):
            step = replace(step, statements=_leading_to(step, needed))
        if not isinstance(step, Loop) or step.statements:
            needed.update(x.buffer for x in step.reads)
            result.append(step)
    return result[::-1]


def _drop_stores(steps: list[Step], schedule: Schedule) -> list[Step]:
    """What no other step reads is not written to memory."""
    needed = {*_readers(steps), *schedule.updates}

    def trimmed(loop: Loop) -> Loop:
        unread = {x.buffer for x in loop.writes if not (x.buffer.external or x.buffer in needed)}
        return replace(loop, unstored=frozenset(unread))

    return [trimmed(step) if isinstance(step, Loop) else step for step in steps]


def _update_in_place(steps: list[Step], updates: dict[Buffer, Buffer]) -> list[Step]:
    """Write each new value over the old, or, where the old is still needed, copy it at the end."""
    readers, late = _readers(steps), []

    def redirected(statement: Statement, loop: Loop, position: int) -> Statement:
        draft = statement.target
        if draft.buffer not in updates:
            return statement
        state = draft._replace(buffer=updates[draft.buffer])
        elsewhere = any(x.buffer is state.buffer and x != state for x in loop.reads)
        if elsewhere or any(i > position for i in readers[state.buffer]):
            late.append(Loop(loop.shape, [Statement("copy", (draft,), state)], commits=True))
            return statement
        return statement._replace(target=state)

    placed = [
        replace(step, statements=[redirected(s, step, i) for s in step.statements])
        if isinstance(step, Loop) and step.commits
        else step
        for i, step in enumerate(steps)
    ]
    return [*placed, *late]
