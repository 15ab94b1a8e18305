"""Makes a schedule callable: native stretches, and between them the calls that need Python."""

import functools
import itertools
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from dezero.compiler.lowering.arena import ALIGNMENT, Arena, last_uses
from dezero.compiler.lowering.kernels import LoopKernel, ProductKernel
from dezero.compiler.lowering.memory import Buffer, View
from dezero.compiler.lowering.steps import Call, Schedule, Step, describe
from dezero.compiler.native.arrays import adopter, block_axes, viewer
from dezero.compiler.native.code import KernelCode
from dezero.compiler.native.library import Library
from dezero.compiler.native.loops import emit_loop, loop_parts
from dezero.compiler.native.products import emit_product, product_parts
from dezero.compiler.native.tape import Tape, player
from dezero.cuda import Array
from dezero.kernels import pool
from dezero.tracing.ir import Value
from dezero.tracing.source import Source

Kernel = LoopKernel | ProductKernel


def executable(schedule: Schedule) -> Callable[..., tuple[Array, ...]]:
    """`run(*inputs) -> outputs`, as `Program` describes it."""
    return _Writer(schedule).function()


def _emit(kernels: Sequence[Kernel], module: ir.Module) -> None:
    for i, kernel in enumerate(kernels):
        code = KernelCode(module, f"kernel{i}")
        if isinstance(kernel, LoopKernel):
            emit_loop(code, kernel)
        else:
            emit_product(code, kernel)
        code.ret_void()


def _parts(kernel: Kernel) -> int:
    wanted = loop_parts(kernel) if isinstance(kernel, LoopKernel) else product_parts(kernel)
    return min(wanted, pool.MAX_THREADS) if pool.address else 1


def _is_native(step: Step) -> bool:
    return not isinstance(step, Call) or step.condition is not None


class _Writer:
    """Writes the Python side of a step. Each external buffer is a local variable there."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule, self.source, self.plan = schedule, Source(), Arena(schedule)
        self.name = self.source.constant
        self.blocks: dict[Buffer, str] = {}
        self.fresh: set[Buffer] = set()  # the outputs whose block is made in their own shape
        self.outputs = {y.buffer: y for y in schedule.outputs}
        self.parameters = {x: f"x{i}" for i, x in enumerate(schedule.inputs)}

        state = set(schedule.updates.values())
        self.work = {s: describe(s, state) for s in schedule.steps if not isinstance(s, Call)}
        kernels = list(dict.fromkeys(kernel for kernel, _ in self.work.values()))
        library = Library(repr(kernels), functools.partial(_emit, kernels))
        self.name(library)  # the function keeps the machine code alive
        self.entries = {
            k: (library.address(f"kernel{i}"), _parts(k)) for i, k in enumerate(kernels)
        }

        memory = np.empty(self.plan.size + ALIGNMENT, np.uint8)
        self.arena = memory[-memory.ctypes.data % ALIGNMENT :]
        for x, array in schedule.constants.items():
            self.in_arena(x)[...] = array

    def function(self) -> Callable[..., tuple[Array, ...]]:
        schedule, add = self.schedule, self.source.add
        add(f"with {self.name(threading.Lock())}:")  # there is one arena
        self.receive_inputs()
        self.run_steps()
        updated = set(schedule.updates.values())
        for x, view in schedule.inputs.items():
            if view.buffer in updated and view.size > 1:
                given, block = self.parameters[x], self.blocks[view.buffer]
                add(f"if {block} is not {given}: {given}[...] = {block}")
        for y in schedule.outputs:
            self.allocate(y.buffer)
        add(f"return ({''.join(self.result(y) + ', ' for y in schedule.outputs)})")
        self.source.lines[1:] = [f"    {line}" for line in self.source.lines[1:]]
        run = self.source.function(list(self.parameters.values()))
        return run if all(map(_is_native, schedule.steps)) else np.errstate(all="ignore")(run)

    def receive_inputs(self) -> None:
        """An input with other strides than at first is copied."""
        numbers = defaultdict(list)
        for x, view in self.schedule.inputs.items():
            given = self.parameters[x]
            if x.number:
                numbers[view.buffer].append(given)
                continue
            if axes := block_axes(view):
                self.source.add(f"{given} = {given}.transpose({axes})")
            dense = f"{self.name(np.ascontiguousarray)}({given})" if x.size > 1 else given
            self.define(view.buffer, dense)
        for buffer, names in numbers.items():
            place = self.name(self.in_arena(View(buffer, (buffer.size,), (1,))))
            self.source.add(f"{place}[:] = {', '.join(names)}")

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
        if buffer not in self.blocks:
            y = self.outputs[buffer]
            shape = y.transpose(axes).shape if (axes := block_axes(y)) else y.shape
            self.define(buffer, f"{self.name(np.empty)}({shape}, {self.name(y.dtype)})")
            self.fresh.add(buffer)

    def result(self, y: View) -> str:
        return (
            self.blocks[y.buffer] if y.buffer in self.fresh and not block_axes(y) else self.show(y)
        )

    def in_arena(self, x: View) -> Array:
        return viewer(x, self.plan.offsets[x.buffer])(self.arena)

    def show(self, x: Any) -> str:
        """The expression for an argument of a call."""
        if type(x) is not View:
            return self.parameters[x] if type(x) is Value else self.name(x)
        if x.buffer.external:
            return f"{self.name(viewer(x))}({self.blocks[x.buffer]})"
        return self.name(self.in_arena(x))

    def invocation(self, step: Call) -> str:
        args = [self.source.nested(x, self.show) for x in step.args]
        args += [f"{key}={self.source.nested(x, self.show)}" for key, x in step.params.items()]
        return f"{self.name(step.function)}({', '.join(args)})"

    def call(self, step: Call) -> None:
        self.source.add(f"result = {self.invocation(step)}")
        sources = {x.buffer: None for x in step.reads if x.buffer.external}
        others = [self.name(self.arena), *(self.blocks[buffer] for buffer in sources)]
        for i, y in enumerate(step.writes):
            result = f"result[{i}]" if step.several else "result"
            self.define(y.buffer, f"{self.name(adopter(y))}({result}, {', '.join(others)})")
            others.append(self.blocks[y.buffer])
        self.source.add("del result")

    def stretch(self, steps: list[Step]) -> None:
        tape, slots, checks = Tape(), {self.name(self.arena): 0}, []

        def locate(x: View) -> tuple[int, int]:
            offset = x.offset * x.dtype.itemsize
            if not x.buffer.external:
                return 0, self.plan.offsets[x.buffer] + offset
            self.allocate(x.buffer)
            return slots.setdefault(self.blocks[x.buffer], len(slots)), offset

        for step in steps:
            if not isinstance(step, Call):
                kernel, operands = self.work[step]
                tape.add(*self.entries[kernel], list(map(locate, operands)))
            elif step.condition:
                checks.append((tape.add(0, 1, [locate(step.condition)]), step))
        self.source.add("at = 0")
        play = f"{self.name(player())}({self.name(tape.finish())}, at, ({', '.join(slots)},))"
        self.source.add(f"while at := {play}:" if checks else play)
        for position, check in checks:
            self.source.add(f"    if at == {position}: {self.invocation(check)}")
