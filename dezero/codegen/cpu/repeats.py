"""Turns a loop node into one step, whose kernel holds the steps of its body."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from dezero.codegen.cpu.linking import MAX_KERNELS, count_parts
from dezero.codegen.scheduling.arena import Arena
from dezero.codegen.scheduling.kernels import Entry, Place, RepeatKernel
from dezero.codegen.scheduling.lower import Lowering
from dezero.codegen.scheduling.memory import Buffer, View
from dezero.codegen.scheduling.steps import Call, Custom, Schedule, describe
from dezero.ir.loops import Loop
from dezero.ir.program import Node, Program


def lower_loop(outer: Lowering, node: Node, schedule: Callable[[Program], Schedule]) -> bool:
    """Add the steps for a loop node to `outer`. False if its body needs Python."""
    loop: Loop = node.params["loop"]
    carry, outputs = loop.split(loop.body.inputs)[0], loop.body.outputs
    if any(x.number or not x.size for x in (*loop.body.inputs, *node.outputs)):
        return False
    updates = dict(zip(carry, outputs, strict=False))
    body = schedule(replace(loop.body, outputs=outputs[loop.carries :], updates=updates))
    calls = [step for step in body.steps if isinstance(step, Call)]
    if len(body.steps) > MAX_KERNELS or not all(call.condition for call in calls):
        return False

    count = node.args[0]
    reads = [outer.operand(np.int64(count) if type(count) is int else count)]
    reads += [outer.dense(outer.views[x]) for x in node.args[1:]]
    reads += map(outer.constant, body.constants.values())
    results = [View.new(x.shape, x.dtype) for x in carry]
    results += [_stack_of(y, loop.length) for y in body.outputs]
    arena = Arena(body)
    failed, memory = View.new((1,), bool), View.new((arena.size + 1,), np.uint8)
    kernel = _describe(loop, body, arena, len(reads))
    outer.steps.append(Custom(kernel, reads, [*results, memory, failed]))
    again = replace(node.primitive, run=_raise_failure)
    outer.call(node._replace(primitive=again), condition=failed)
    outer.views.update(zip(node.outputs, results, strict=True))
    return True


def _stack_of(row: View, length: Any) -> View:
    buffer = Buffer(length * row.size, row.dtype)
    return View(buffer, (length, *row.shape), (row.size if length > 1 else 0, *row.strides))


def _raise_failure(*args: Any, loop: Loop) -> None:
    """The native loop has given up. NumPy's run of it raises the error that says why."""
    loop.run(*args)
    raise MemoryError("a compiled loop has run out of memory")


def _describe(loop: Loop, body: Schedule, arena: Arena, first_result: int) -> RepeatKernel:
    """The operands are the count, the inputs, the constants, the results, memory and a flag."""
    places: dict[Buffer, Place] = {}
    for i, x in enumerate([*body.inputs.values(), *body.constants]):
        if i < loop.carries:
            places[x.buffer] = Place("carry", x.buffer.nbytes, first_result + i, 1 + i)
        else:
            role = "row" if i < loop.carries + loop.rows else "shared"
            places[x.buffer] = Place(role, x.buffer.nbytes, 1 + i)
    for i, y in enumerate(body.outputs, first_result + loop.carries):
        places[y.buffer] = Place("stack", y.buffer.nbytes, i)
    memory = first_result + loop.carries + len(body.outputs)
    for buffer, offset in arena.offsets.items():
        places.setdefault(buffer, Place("temporary", buffer.nbytes, memory, offset))

    numbers, state = {buffer: i for i, buffer in enumerate(places)}, set(body.updates.values())
    entries = []
    for step in body.steps:
        views: Any
        if isinstance(step, Call):
            kernel, parts, views = None, 1, [step.condition]
        else:
            kernel, views = describe(step, state, flushes=False)
            parts = count_parts(step, kernel)
        operands = tuple([(numbers[x.buffer], x.offset * x.dtype.itemsize) for x in views])
        entries.append(Entry(kernel, parts, operands))
    return RepeatKernel(
        tuple(places.values()), tuple(entries), memory + 1, loop.reverse, loop.stops
    )
