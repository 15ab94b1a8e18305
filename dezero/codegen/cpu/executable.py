"""Makes a schedule callable: native stretches, and between them the calls that need Python."""

import itertools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from dezero.codegen.cpu import scratch
from dezero.codegen.cpu.arrays import adopter, block_axes, full_strides, viewer
from dezero.codegen.cpu.launch import play
from dezero.codegen.cpu.linking import Linked, link_call, link_program
from dezero.codegen.cpu.tape import Tape
from dezero.codegen.scheduling.arena import Arena, last_uses
from dezero.codegen.scheduling.memory import Buffer, View
from dezero.codegen.scheduling.steps import Call, Schedule, Step
from dezero.cuda import Array
from dezero.ir.program import Value
from dezero.ir.source import Source


def executable(schedule: Schedule) -> Callable[..., tuple[Array, ...]] | None:
    """`run(*inputs) -> outputs`, as `Program` describes it; None if it has too many kernels."""
    linked = link_program(schedule)
    return None if linked is None else _Writer(linked, eager=False).function()


def eager_executable(schedule: Schedule) -> Callable[..., tuple[Array, ...]]:
    """Likewise for one call of a kernel. Its inputs must always have the schedule's strides."""
    return _Writer(link_call(schedule), eager=True).function()


def _is_native(step: Step) -> bool:
    return not isinstance(step, Call) or step.condition is not None


class _Writer:
    """Writes the Python side of a step. Each external buffer is a local variable there."""

    def __init__(self, linked: Linked, eager: bool) -> None:
        schedule, self.launches = linked
        self.schedule, self.eager = schedule, eager
        self.seen_by_calls = {
            x.buffer for s in schedule.steps if isinstance(s, Call) for x in s.reads
        }
        self.source, self.plan = Source(), Arena(schedule)
        self.name = self.source.constant
        self.blocks: dict[Buffer, str] = {}
        self.fresh: set[Buffer] = set()  # the outputs that are made as they are returned
        self.outputs = {y.buffer: y for y in schedule.outputs}
        self.parameters = {x: f"x{i}" for i, x in enumerate(schedule.inputs)}
        self.constants = scratch.aligned(self.plan.constants_size)
        for x, array in schedule.constants.items():
            viewer(x, self.plan.offsets[x.buffer])(self.constants)[...] = array

    def function(self) -> Callable[..., tuple[Array, ...]]:
        schedule, add = self.schedule, self.source.add
        # Eager calls last as long as the process, so they must not keep the shared memory alive.
        lender = scratch.shared() if self.plan.size and not self.eager else None
        if lender:
            add(f"arena = {self.name(lender.take)}({self.plan.size})")
        elif self.plan.size:
            add(f"arena = {self.name(np.empty)}({self.plan.size // 8})")
        self.receive_inputs()
        self.run_steps()
        if lender:
            add(f"{self.name(lender.spare.append)}(arena)")
        updated = set(schedule.updates.values())
        for x, view in schedule.inputs.items():
            given, block = self.parameters[x], self.blocks[view.buffer]
            if view.buffer in updated and block != given:
                add(f"if {block} is not {given}: {given}[...] = {block}")
        for y in schedule.outputs:
            self.allocate(y.buffer)
        add(f"return ({''.join(self.result(y) + ', ' for y in schedule.outputs)})")
        run = self.source.function(list(self.parameters.values()))
        vars(run)["libraries"] = {launch.library for launch in self.launches.values()}
        return run if all(map(_is_native, schedule.steps)) else np.errstate(all="ignore")(run)

    def receive_inputs(self) -> None:
        """An input with other strides than at first is copied."""
        numbers = defaultdict(list)
        for x, view in self.schedule.inputs.items():
            given = self.parameters[x]
            if x.number:
                numbers[view.buffer].append(given)
            elif self.eager or x.size <= 1:
                self.blocks[view.buffer] = given
            else:
                if axes := block_axes(view):
                    self.source.add(f"{given} = {given}.transpose({axes})")
                self.define(view.buffer, f"{self.name(np.ascontiguousarray)}({given})")
        for buffer, names in numbers.items():
            items = "".join(f"{name}, " for name in names)
            self.define(buffer, f"{self.name(np.array)}(({items}), {self.name(buffer.dtype)})")

    def run_steps(self) -> None:
        schedule, done = self.schedule, 0
        dying = last_uses(schedule.steps)
        kept = {x.buffer for x in (*schedule.inputs.values(), *schedule.outputs)}
        for _, group in itertools.groupby(schedule.steps, lambda step: _is_native(step) or step):
            steps = list(group)
            if isinstance(steps[0], Call) and not steps[0].condition:
                self.call(steps[0])
            else:
                self.stretch(steps)
            for position in range(done, done := done + len(steps)):
                for buffer in dying[position]:
                    if buffer.external and buffer not in kept:
                        self.source.add(f"del {self.blocks[buffer]}")

    def define(self, buffer: Buffer, expression: str) -> None:
        self.blocks[buffer] = f"b{len(self.blocks)}"
        self.source.add(f"{self.blocks[buffer]} = {expression}")

    def allocate(self, buffer: Buffer) -> None:
        """Make an output's block, unless that is done."""
        if buffer in self.blocks:
            return
        y = self.outputs[buffer]
        axes, dtype = block_axes(y), self.name(y.dtype)
        if not axes or buffer in self.seen_by_calls:
            shape = y.transpose(axes).shape if axes else y.shape
            self.define(buffer, f"{self.name(np.empty)}({shape}, {dtype})")
        else:  # It owns its memory, so the backward pass need not copy it.
            strides = full_strides(y)
            self.define(buffer, f"{self.name(np.ndarray)}({y.shape}, {dtype}, strides={strides})")
        if not (axes and buffer in self.seen_by_calls):
            self.fresh.add(buffer)

    def result(self, y: View) -> str:
        return self.blocks[y.buffer] if y.buffer in self.fresh else self.show(y)

    def home(self, buffer: Buffer) -> tuple[str, int]:
        """The name of the block that holds a buffer, and the byte at which it starts there."""
        if buffer.external:
            self.allocate(buffer)
            return self.blocks[buffer], 0
        return self.name(self.constants) if buffer.constant else "arena", self.plan.offsets[buffer]

    def show(self, x: Any) -> str:
        """The expression for an argument of a call."""
        if type(x) is not View:
            return self.parameters[x] if type(x) is Value else self.name(x)
        block, start = self.home(x.buffer)
        return f"{self.name(viewer(x, start))}({block})"

    def invocation(self, step: Call) -> str:
        args = [self.source.nested(x, self.show) for x in step.args]
        args += [f"{key}={self.source.nested(x, self.show)}" for key, x in step.params.items()]
        return f"{self.name(step.function)}({', '.join(args)})"

    def call(self, step: Call) -> None:
        self.source.add(f"result = {self.invocation(step)}")
        others = list(dict.fromkeys(self.home(x.buffer)[0] for x in step.reads))
        for i, y in enumerate(step.writes):
            result = f"result[{i}]" if step.several else "result"
            self.define(y.buffer, f"{self.name(adopter(y))}({result}, {', '.join(others)})")
            others.append(self.blocks[y.buffer])
        self.source.add("del result")

    def stretch(self, steps: list[Step]) -> None:
        tape, checks = Tape(), []
        slots: dict[str, int] = {}

        def locate(x: View) -> tuple[int, int]:
            block, start = self.home(x.buffer)
            return slots.setdefault(block, len(slots)), start + x.offset * x.dtype.itemsize

        for step in steps:
            if not isinstance(step, Call):
                record, parts, operands, _ = self.launches[step]
                tape.add(record, parts, list(map(locate, operands)))
            elif step.condition:
                checks.append((tape.add(0, 1, [locate(step.condition)]), step))
        self.source.add("at = 0")
        call = f"{self.name(play)}({self.name(tape.finish())}, at, {', '.join(slots)})"
        self.source.add(f"while at := {call}:" if checks else call)
        for position, check in checks:
            self.source.add(f"    if at == {position}: {self.invocation(check)}")
