"""Makes a schedule callable: native stretches, and between them the calls that need Python."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from dezero.compiler.lowering.arena import Arena, last_uses
from dezero.compiler.lowering.kernels import LoopKernel, ProductKernel
from dezero.compiler.lowering.memory import Buffer, View
from dezero.compiler.lowering.steps import Call, Schedule, Step, describe
from dezero.compiler.native import scratch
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

MAX_KERNELS = 300
"""More would take over ten seconds to compile. A loop whose shapes change at each turn has them."""


def executable(schedule: Schedule) -> Callable[..., tuple[Array, ...]] | None:
    """`run(*inputs) -> outputs`, as `Program` describes it; None beyond `MAX_KERNELS`."""
    state = set(schedule.updates.values())
    work = {step: describe(step, state) for step in schedule.steps if not isinstance(step, Call)}
    kernels = list(dict.fromkeys(kernel for kernel, _ in work.values()))
    if len(kernels) > MAX_KERNELS:
        return None
    library = Library(repr(kernels), functools.partial(_emit, kernels))
    code = {k: (library.address(f"kernel{i}"), _parts(k)) for i, k in enumerate(kernels)}
    run = _Writer(schedule, {s: (*code[k], views) for s, (k, views) in work.items()}).function()
    vars(run)["library"] = library  # which holds the machine code
    return run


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
    """Writes the Python side of a step. Each external buffer is a local variable there.

    `launches` has, for each loop and product, its kernel's address, its parts and its operands.
    """

    def __init__(
        self, schedule: Schedule, launches: dict[Any, tuple[int, int, list[View]]]
    ) -> None:
        self.schedule, self.launches = schedule, launches
        self.source, self.plan = Source(), Arena(schedule)
        self.name = self.source.constant
        self.blocks: dict[Buffer, str] = {}
        self.fresh: set[Buffer] = set()  # the outputs whose block is made in their own shape
        self.outputs = {y.buffer: y for y in schedule.outputs}
        self.parameters = {x: f"x{i}" for i, x in enumerate(schedule.inputs)}
        self.constants = scratch.aligned(self.plan.constants_size)
        for x, array in schedule.constants.items():
            viewer(x, self.plan.offsets[x.buffer])(self.constants)[...] = array

    def function(self) -> Callable[..., tuple[Array, ...]]:
        schedule, add, lender = self.schedule, self.source.add, scratch.shared()
        add(f"arena = {self.name(lender.take)}({self.plan.size})")
        self.receive_inputs()
        self.run_steps()
        add(f"{self.name(lender.spare.append)}(arena)")
        updated = set(schedule.updates.values())
        for x, view in schedule.inputs.items():
            if view.buffer in updated and view.size > 1:
                given, block = self.parameters[x], self.blocks[view.buffer]
                add(f"if {block} is not {given}: {given}[...] = {block}")
        for y in schedule.outputs:
            self.allocate(y.buffer)
        add(f"return ({''.join(self.result(y) + ', ' for y in schedule.outputs)})")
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
        if buffer not in self.blocks:
            y = self.outputs[buffer]
            shape = y.transpose(axes).shape if (axes := block_axes(y)) else y.shape
            self.define(buffer, f"{self.name(np.empty)}({shape}, {self.name(y.dtype)})")
            self.fresh.add(buffer)

    def result(self, y: View) -> str:
        is_block = y.buffer in self.fresh and not block_axes(y)
        return self.blocks[y.buffer] if is_block else self.show(y)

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
                address, parts, operands = self.launches[step]
                tape.add(address, parts, list(map(locate, operands)))
            elif step.condition:
                checks.append((tape.add(0, 1, [locate(step.condition)]), step))
        self.source.add("at = 0")
        play = f"{self.name(player())}({self.name(tape.finish())}, at, ({', '.join(slots)},))"
        self.source.add(f"while at := {play}:" if checks else play)
        for position, check in checks:
            self.source.add(f"    if at == {position}: {self.invocation(check)}")
