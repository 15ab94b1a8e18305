"""Runs a Program on a GPU: generated kernels, and Python calls between them."""

import dataclasses
import itertools
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any

import cupy
import numpy as np

from dezero import cuda
from dezero.codegen.cuda import launch
from dezero.codegen.cuda.grids import Grid, grids
from dezero.codegen.cuda.launch import Blocks, Number
from dezero.codegen.cuda.source import Body, emits
from dezero.codegen.passes import optimize
from dezero.codegen.scheduling.arena import Arena, last_uses
from dezero.codegen.scheduling.fusion import fuse
from dezero.codegen.scheduling.lower import lower
from dezero.codegen.scheduling.memory import Buffer, View, dense_strides
from dezero.codegen.scheduling.steps import Call
from dezero.cuda import Array
from dezero.ir.primitives import astype
from dezero.ir.program import Program, Value
from dezero.ir.replay import replay
from dezero.trees import replace_contents

Run = Callable[..., tuple[Array, ...]]


def build(program: Program) -> Run:
    """`run(*inputs) -> outputs`. A program that also works on the host is replayed instead."""
    run: Run

    def first(*inputs: Any) -> tuple[Array, ...]:
        nonlocal run
        on_gpu = _all_on_gpu(program, inputs)
        run = Executable(Plan(program, eager=False)) if on_gpu else replay(program)
        return run(*inputs)

    run = first
    return lambda *inputs: run(*inputs)


def build_eager(program: Program, inputs: Sequence[Any]) -> Run | None:
    """The same for one eager call of a kernel; None if part of it needs CuPy's own functions."""
    plan = Plan(program, eager=True)
    return Executable(plan) if len(plan.bodies) == len(plan.steps) else None


def _all_on_gpu(program: Program, inputs: Sequence[Any]) -> bool:
    """Whether the arrays that go in, come out or have an effect are all CuPy's."""
    given = dict(zip(program.inputs, inputs, strict=True)) | program.constants
    on_gpu = {x for x, array in given.items() if cuda.is_cupy(array)}
    needed = {*program.outputs, *(x for x in program.inputs if not x.number)}
    for node in program.nodes:
        if node.params.get("gpu") or not on_gpu.isdisjoint(node.inputs):
            on_gpu.update(node.outputs)
        elif node.primitive.effect:
            return False
    return needed <= on_gpu


class Plan:
    """All that can be worked out without a card.

    Attributes:
        eager: The kernels serve any size, and start without a CUDA graph.
        steps: The Grids and Calls, in order.
        bodies: The source of each Grid.
        numbers: By buffer and offset, the views that stand for an input that is a number.
    """

    def __init__(self, program: Program, eager: bool) -> None:
        program, numbers = _cast_numbers_on_host(program if eager else optimize(program))
        self.eager, self.schedule = eager, fuse(lower(program, emits, {}))
        inputs = self.schedule.inputs
        self.numbers = {(inputs[x].buffer, inputs[x].offset): key for x, key in numbers.items()}
        self.steps = grids(self.schedule.steps)
        self.updated = set(self.schedule.updates.values())
        self.bodies = {
            step: Body(step, self.updated, eager) for step in self.steps if isinstance(step, Grid)
        }


def _cast_numbers_on_host(program: Program) -> tuple[Program, dict[Value, Number]]:
    """Each cast of a number, such as a learning rate, becomes one more input, to save a launch."""
    numbers = {x: Number(i, x.dtype) for i, x in enumerate(program.inputs) if x.number}
    nodes, casts = [], {}
    for node in program.nodes:
        if node.primitive is astype and getattr(x := node.args[0], "number", False):
            casts[node.outputs[0]] = Number(numbers[x].position, node.outputs[0].dtype)
        else:
            nodes.append(node)
    inputs = [*program.inputs, *casts]
    return dataclasses.replace(program, inputs=inputs, nodes=nodes), numbers | casts


class Executable:
    """`run(*inputs) -> outputs`, as `Program` describes it, for arrays that are all on the GPU."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.schedule = plan, plan.schedule
        steps: Any = plan.steps
        self.layout = Arena(dataclasses.replace(plan.schedule, steps=steps))
        self.constants: dict[int, Array] = {}  # for each card
        self.stages = self._stages(last_uses(steps))
        self.lock = threading.Lock()  # each graph has one table

    def _stages(self, dying: dict[int, list[Buffer]]) -> list[Any]:
        """What runs, the outputs that must exist before it, and the arrays that it uses last."""
        plan, outputs = self.plan, self.schedule.outputs
        kept = {x.buffer for x in (*self.schedule.inputs.values(), *outputs)}
        module = None if plan.eager else launch.GraphModule(list(plan.bodies.values()))
        stages: list[Any] = []
        start = 0
        for i, (step, following) in enumerate(itertools.pairwise([*plan.steps, None])):
            if module and isinstance(step, Grid) and isinstance(following, Grid):
                continue
            bodies = [plan.bodies[s] for s in plan.steps[start : i + 1] if isinstance(s, Grid)]
            run: Callable[[Blocks], None]
            if isinstance(step, Call):
                run = self._call(step)
            elif module:
                run = launch.Graph(bodies, self.place, module)
            else:
                run = launch.Direct(bodies[0], self.place, len(plan.steps) == 1 and not outputs)
            written = {x.buffer for body in bodies for x in body.grid.writes}
            last_used = [buffer for j in range(start, i + 1) for buffer in dying[j]]
            dead = [buffer for buffer in last_used if buffer.external and buffer not in kept]
            stages.append((run, [y for y in outputs if y.buffer in written], dead))
            start = i + 1
        return stages

    def _constants(self) -> Array:
        card = cupy.cuda.runtime.getDevice()
        if card not in self.constants:
            host = np.zeros(self.layout.constants_size, np.uint8)
            for x, array in self.schedule.constants.items():
                np.ndarray(x.shape, x.dtype, host, self.layout.offsets[x.buffer])[...] = array
            self.constants[card] = cupy.asarray(host)
        return self.constants[card]

    def __call__(self, *inputs: Any) -> tuple[Array, ...]:
        blocks: Blocks = {"constants": self._constants()}
        if self.layout.size:  # Between calls it is back in CuPy's pool, for other functions.
            blocks["arena"] = cupy.empty(self.layout.size, np.uint8)
        for number in self.plan.numbers.values():
            blocks[number] = number.dtype.type(inputs[number.position])
        copied = []
        # The schedule's last inputs are the casts of numbers, which are not given.
        for (x, view), given in zip(self.schedule.inputs.items(), inputs, strict=False):
            if x.number:
                blocks[x] = given
            elif given.flags.c_contiguous:
                blocks[view.buffer] = given
            else:
                blocks[view.buffer] = given.copy()
                copied.append((view.buffer, given))
        with self.lock:
            for run, outputs, dead in self.stages:
                for y in outputs:
                    if y.buffer not in blocks:
                        blocks[y.buffer] = cupy.empty(y.shape, y.dtype)
                run(blocks)
                for buffer in dead:
                    del blocks[buffer]
        for buffer, given in copied:
            if buffer in self.plan.updated:
                launch.flush()
                given[...] = blocks[buffer]
        return tuple([self.array(y, blocks) for y in self.schedule.outputs])

    def place(self, x: View) -> tuple[Any, int]:
        """The key of the block that holds a view, and the view's offset there in bytes."""
        buffer, offset = x.buffer, x.offset * x.dtype.itemsize
        if number := self.plan.numbers.get((buffer, x.offset)):
            return number, 0
        if buffer.external:
            return buffer, offset
        return "constants" if buffer.constant else "arena", self.layout.offsets[buffer] + offset

    def array(self, x: View, blocks: Blocks) -> Array:
        """What a view holds during the call that has these blocks."""
        if not x.size:
            return cupy.empty(x.shape, x.dtype)
        key, offset = self.place(x)
        if type(key) is Number:
            return cupy.full(x.shape, blocks[key], x.dtype)
        block, dense = blocks[key], x.strides == dense_strides(x.shape)
        if dense and key is x.buffer and x.shape == block.shape:
            return block
        return cupy.ndarray(
            x.shape, x.dtype, block.data + offset, None if dense else x.byte_strides
        )

    def _call(self, step: Call) -> Callable[[Blocks], None]:
        function = operator.matmul if step.function is np.matmul else step.function  # more direct
        keys = [self.place(x)[0] for x in step.reads if x.size]
        sources = {key for key in keys if type(key) is not Number}

        def run(blocks: Blocks) -> None:
            def argument(x: Any) -> Any:
                if type(x) is View:
                    return self.array(x, blocks)
                return blocks[x] if type(x) is Value else x

            if step.condition and not (cuda.check_labels and argument(step.condition).item()):
                return
            args, params = replace_contents((step.args, step.params), argument)
            results = function(*args, **params)
            taken = {blocks[key].data.mem.ptr for key in sources}  # a result may be a view
            for y, result in zip(step.writes, results if step.several else [results], strict=False):
                result = cupy.asarray(result, y.dtype, order="C")
                blocks[y.buffer] = result.copy() if result.data.mem.ptr in taken else result
                taken.add(result.data.mem.ptr)

        return run
