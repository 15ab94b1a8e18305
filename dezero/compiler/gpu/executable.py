"""Runs a schedule on a GPU: a CUDA graph for each run of kernels, and Python calls between them."""

import ctypes
import dataclasses
import itertools
import operator
import struct
import threading
from collections.abc import Callable, Sequence
from typing import Any

import cupy
import numpy as np

from dezero import cuda
from dezero.compiler.gpu import loops
from dezero.compiler.lowering.arena import Arena, last_uses
from dezero.compiler.lowering.fusion import fuse
from dezero.compiler.lowering.lower import lower
from dezero.compiler.lowering.memory import Buffer, View, dense_strides
from dezero.compiler.lowering.steps import Call, Schedule, Step, describe
from dezero.compiler.passes import optimize
from dezero.cuda import Array
from dezero.tracing.ir import Program, Value, substitute
from dezero.tracing.replay import replay

Blocks = dict[Any, Any]
"""In one call: the "arena", the "constants", each external Buffer's array and each input number."""

Work = dict[Step, tuple[list[loops.Launch], list[View]]]


def build(program: Program) -> Callable[..., tuple[Array, ...]]:
    """`run(*inputs) -> outputs`. A program that also works on the host is replayed instead."""
    run: Callable[..., tuple[Array, ...]]

    def first(*inputs: Any) -> tuple[Array, ...]:
        nonlocal run
        run = Executable(program) if _all_on_gpu(program, inputs) else replay(program)
        return run(*inputs)

    run = first
    return lambda *inputs: run(*inputs)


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


def plan(program: Program) -> tuple[Schedule, Work, dict[str, str]]:
    """The schedule; each step's kernels and their operands; and a name for each distinct source."""
    constants = {x: cuda.as_numpy(array) for x, array in program.constants.items()}
    program = optimize(dataclasses.replace(program, constants=constants))  # which folds on the host
    schedule = fuse(lower(program, loops.emits, {}))
    state = set(schedule.updates.values())
    described = {s: describe(s, state) for s in schedule.steps if not isinstance(s, Call)}
    made = {kernel: loops.launches(kernel) for kernel in {k: 0 for k, _ in described.values()}}
    sources = dict.fromkeys(launch.source for launches in made.values() for launch in launches)
    work: Work = {step: (made[kernel], views) for step, (kernel, views) in described.items()}
    return schedule, work, {source: f"kernel{i}" for i, source in enumerate(sources)}


class Executable:
    """`run(*inputs) -> outputs`, as `Program` describes it, for arrays that are all on the GPU."""

    def __init__(self, program: Program) -> None:
        self.schedule, self.work, self.names = plan(program)
        self.module = cupy.RawModule(code=loops.module_source(self.names), options=loops.OPTIONS)
        self.layout, inputs = Arena(self.schedule), self.schedule.inputs
        self.numbers = {(view.buffer, view.offset): x for x, view in inputs.items() if x.number}
        self.updated = set(self.schedule.updates.values())
        self.constants = cupy.empty(self.layout.constants_size, np.uint8)
        for x, array in self.schedule.constants.items():
            self.array(x, {"constants": self.constants})[...] = cupy.asarray(array)
        self.stages = self._stages()
        self.lock = threading.Lock()  # each graph has one table

    def _stages(self) -> list[tuple[Callable[[Blocks], None], list[Buffer]]]:
        """Each graph and each call, with the external buffers that are not needed after it."""
        schedule, dying = self.schedule, last_uses(self.schedule.steps)
        kept = {x.buffer for x in (*schedule.inputs.values(), *schedule.outputs)}
        stages: list[Any] = []
        start = 0
        for i, (step, following) in enumerate(itertools.pairwise([*schedule.steps, None])):
            if isinstance(step, Call) or isinstance(following, Call | None):
                steps = schedule.steps[start : i + 1]
                run = self._call(step) if isinstance(step, Call) else _Graph(self, steps)
                dead = [b for j in range(start, i + 1) for b in dying[j] if b.external]
                stages.append((run, [buffer for buffer in dead if buffer not in kept]))
                start = i + 1
        return stages

    def __call__(self, *inputs: Any) -> tuple[Array, ...]:
        # Between calls the arena is back in CuPy's pool, where other functions can use it.
        arena = cupy.empty(self.layout.size, np.uint8)
        blocks: Blocks = {"arena": arena, "constants": self.constants}
        copied = []
        for (x, view), given in zip(self.schedule.inputs.items(), inputs, strict=True):
            if x.number:
                blocks[x] = given
            elif given.flags.c_contiguous:
                blocks[view.buffer] = given
            else:
                blocks[view.buffer] = given.copy()
                copied.append((view.buffer, given))
        with self.lock:
            for run, dead in self.stages:
                run(blocks)
                for buffer in dead:
                    del blocks[buffer]
        for buffer, given in copied:
            if buffer in self.updated:
                given[...] = blocks[buffer]
        return tuple([self.array(y, blocks) for y in self.schedule.outputs])

    def place(self, x: View) -> tuple[Any, int]:
        """The key of the block that holds a view, and the view's offset there in bytes."""
        buffer, offset = x.buffer, x.offset * x.dtype.itemsize
        if number := self.numbers.get((buffer, x.offset)):
            return number, 0
        if buffer.external:
            return buffer, offset
        return "constants" if buffer.constant else "arena", self.layout.offsets[buffer] + offset

    def array(self, x: View, blocks: Blocks) -> Array:
        """What a view holds during the call that has these blocks."""
        if not x.size:
            return cupy.empty(x.shape, x.dtype)
        key, offset = self.place(x)
        block, dense = blocks[key], x.strides == dense_strides(x.shape)
        if dense and key is x.buffer and x.shape == block.shape:
            return block
        return cupy.ndarray(
            x.shape, x.dtype, block.data + offset, None if dense else x.byte_strides
        )

    def _call(self, step: Call) -> Callable[[Blocks], None]:
        function = operator.matmul if step.function is np.matmul else step.function  # more direct
        sources = {self.place(x)[0] for x in step.reads if x.size}

        def run(blocks: Blocks) -> None:
            def argument(x: Any) -> Any:
                if type(x) is View:
                    return self.array(x, blocks)
                return blocks[x] if type(x) is Value else x

            if step.condition and not (cuda.check_labels and argument(step.condition).item()):
                return
            args, params = substitute((step.args, step.params), argument)
            results = function(*args, **params)
            taken = {blocks[key].data.mem.ptr for key in sources}  # a result may be a view
            for y, result in zip(step.writes, results if step.several else [results], strict=False):
                result = cupy.asarray(result, y.dtype, order="C")
                blocks[y.buffer] = result.copy() if result.data.mem.ptr in taken else result
                taken.add(result.data.mem.ptr)

        return run


class _Graph:
    """A run of kernels. Each call sends a table of addresses and numbers, then launches them all.

    The table's first slot holds its own address, through which the kernels reach the numbers.
    """

    def __init__(self, owner: Executable, steps: Sequence[Step]) -> None:
        keys = {owner.place(x)[0]: None for step in steps for x in owner.work[step][1]}
        self.arrays = [key for key in keys if type(key) is not Value]
        self.numbers = [key for key in keys if type(key) is Value]
        self.outputs = [y for y in owner.schedule.outputs if y.buffer in keys]
        numbers = "".join(f"{x.dtype.char}0q" for x in self.numbers)  # each padded to a slot
        self.format = struct.Struct(f"{1 + len(self.arrays)}q{numbers}")
        self.host = ctypes.create_string_buffer(self.format.size)
        self.table = cupy.empty(self.format.size, np.uint8)
        slots = {key: i for i, key in enumerate((*self.arrays, *self.numbers), 1)}

        def locate(x: View) -> int:
            key, offset = owner.place(x)
            slot, offset = (0, 8 * slots[key]) if type(key) is Value else (slots[key], offset)
            return (slot << loops.SLOT_SHIFT) + offset

        calls = [
            (owner.module.get_function(owner.names[source]), grid, list(map(locate, operands)))
            for launches, operands in map(owner.work.__getitem__, steps)
            for source, grid in launches
        ]
        with cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            for function, grid, places in calls:
                function((grid,), (loops.THREADS,), (self.table, *places))
            self.graph = stream.end_capture()

    def __call__(self, blocks: Blocks) -> None:
        for y in self.outputs:
            if y.buffer not in blocks:
                blocks[y.buffer] = cupy.empty(y.shape, y.dtype)
        addresses = [blocks[key].data.ptr for key in self.arrays]
        numbers = [blocks[x] for x in self.numbers]
        self.format.pack_into(self.host, 0, self.table.data.ptr, *addresses, *numbers)
        # CUDA stages a copy from pageable memory before it returns, so `host` can be refilled.
        self.table.data.copy_from_host_async(ctypes.addressof(self.host), self.format.size)
        self.graph.launch()
