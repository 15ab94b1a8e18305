"""Joins loops, so that values pass from one statement to the next in registers.

A loop sinks into the first step that reads it, or rises into the last that it reads, if that is
a loop over the same elements. Neither move can pass a step that it depends on or that depends on
it, and the steps that are not loops keep their order.
"""

import math
from collections import defaultdict
from dataclasses import replace

from dezero.compiler.lowering.memory import Buffer
from dezero.compiler.lowering.steps import Loop, Product, Schedule, Statement, Step

_MAX_STATEMENTS = 96  # a longer loop runs out of registers, and is slow to compile
_MAX_DELAYED_BYTES = 1 << 20  # that a loop may keep alive by sinking past other work


def fuse(schedule: Schedule) -> Schedule:
    """The schedule with its loops joined, and its updates written to the inputs."""
    kept = {x.buffer for x in (*schedule.inputs.values(), *schedule.constants, *schedule.outputs)}
    steps = _sink(_rise(_sink(schedule.steps, kept)), kept)
    steps = _update_in_place(_add_in_products(_drop_stores(steps, schedule)), schedule.updates)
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
    if math.prod(first.shape) != math.prod(second.shape):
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
    for i, step in enumerate(steps):
        to = max((last_writer[x.buffer] for x in step.reads if x.buffer in last_writer), default=-1)
        host = placed.get(to)
        allowed = isinstance(step, Loop) and isinstance(host, Loop) and host.commits >= step.commits
        both = _join(placed[to], step) if allowed else None
        at = to if both else i
        placed[at] = both or step
        for x in step.writes:
            last_writer[x.buffer] = max(at, last_writer.get(x.buffer, at))
    return list(placed.values())


def _drop_stores(steps: list[Step], schedule: Schedule) -> list[Step]:
    """What no other step reads is not written to memory."""
    needed = {*_readers(steps), *schedule.updates}

    def trimmed(loop: Loop) -> Loop:
        unread = {x.buffer for x in loop.writes if not (x.buffer.external or x.buffer in needed)}
        return replace(loop, unstored=frozenset(unread))

    return [trimmed(step) if isinstance(step, Loop) else step for step in steps]


def _add_in_products(steps: list[Step]) -> list[Step]:
    """A loop that only adds something to a product, such as a bias, is left to the product."""
    placed, readers = dict(enumerate(steps)), _readers(steps)
    for i in range(len(steps)):
        product = placed[i]
        if not isinstance(product, Product) or product.addend or product.c.buffer.external:
            continue
        at, *others = readers[product.c.buffer]
        loop = placed[at]
        if others or not isinstance(loop, Loop) or len(loop.statements) > 1:
            continue
        if (loop.statements[0].name, math.prod(loop.shape)) == ("add", product.c.size) and (
            matrix := loop.reshape(product.c.shape)
        ):
            _, sources, target, _ = matrix.statements[0]
            addends = [x for x in sources if x != product.c]
            if len(addends) == 1 and target.strides[-1] == 1 and target.whole:
                placed[at] = Product(product.a, product.b, target, addends[0])
                del placed[i]
    return list(placed.values())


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
