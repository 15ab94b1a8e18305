"""Runs a schedule on a GPU: a CUDA graph for each run of kernels, and Python calls between them."""

import ctypes
import dataclasses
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
"""During one call: the array of each external Buffer, and the value of each input number."""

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


def _view(x: View, block: Array, start: int = 0) -> Array:
    """`x` as an array, where its buffer begins `start` bytes into `block`."""
    if not x.size:
        return cupy.empty(x.shape, x.dtype)
    if not x.offset and x.buffer.external and _is_all_of(x, block):
        return block
    address = block.data + start + x.offset * x.dtype.itemsize
    strides = None if x.strides == dense_strides(x.shape) else x.byte_strides
    return cupy.ndarray(x.shape, x.dtype, address, strides)


def _is_all_of(x: View, block: Array) -> bool:
    return x.shape == block.shape and x.strides == dense_strides(x.shape)


class Executable:
    """`run(*inputs) -> outputs`, as `Program` describes it, for arrays that are all on the GPU."""

    def __init__(self, program: Program) -> None:
        self.schedule, self.work, self.names = plan(program)
        self.module = cupy.RawModule(code=loops.module_source(self.names), options=loops.OPTIONS)
        self.layout = Arena(self.schedule)
        self.arena = cupy.empty(self.layout.size + self.layout.constants_size + 1, "u1")
        self.lock = threading.Lock()  # there is one arena
        for x, array in self.schedule.constants.items():
            self.array(x, {})[...] = cupy.asarray(array)
        self.numbers = {
            (view.buffer, view.offset): x for x, view in self.schedule.inputs.items() if x.number
        }
        self.updated = set(self.schedule.updates.values())
        self.stages = self._stages()

    def _stages(self) -> list[tuple[Callable[[Blocks], None], list[Buffer]]]:
        """Each graph and each call, with the external buffers that are not needed after it."""
        schedule, dying = self.schedule, last_uses(self.schedule.steps)
        kept = {x.buffer for x in (*schedule.inputs.values(), *schedule.outputs)}
        stages: list[Any] = []
        start = 0
        for i, step in enumerate(schedule.steps):
            following = schedule.steps[i + 1 : i + 2]
            if isinstance(step, Call) or not following or isinstance(following[0], Call):
                steps = schedule.steps[start : i + 1]
                run = self._call(step) if isinstance(step, Call) else _Graph(self, steps)
                dead = [b for j in range(start, i + 1) for b in dying[j] if b.external]
                stages.append((run, [buffer for buffer in dead if buffer not in kept]))
                start = i + 1
        return stages

    def __call__(self, *inputs: Any) -> tuple[Array, ...]:
        blocks: Blocks = {}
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

    def array(self, x: View, blocks: Blocks) -> Array:
        """What a view holds during the call that has these blocks."""
        if x.buffer.external:
            return _view(x, blocks.get(x.buffer))
        return _view(x, self.arena, self.start(x.buffer) if x.size else 0)

    def start(self, buffer: Buffer) -> int:
        """Where in the arena a buffer begins. The constants come last."""
        return self.layout.offsets[buffer] + self.layout.size * buffer.constant

    def _call(self, step: Call) -> Callable[[Blocks], None]:
        fixed = {x: self.array(x, {}) for x in step.reads if not x.buffer.external}
        function = operator.matmul if step.function is np.matmul else step.function  # more direct
        sources = {x.buffer for x in step.reads if x.buffer.external}

        def run(blocks: Blocks) -> None:
            def argument(x: Any) -> Any:
                if type(x) is View:
                    return fixed[x] if x in fixed else self.array(x, blocks)
                return blocks[x] if type(x) is Value else x

            if step.condition and not (cuda.check_labels and argument(step.condition).item()):
                return
            args, params = substitute((step.args, step.params), argument)
            results = function(*args, **params)
            taken = {x.data.mem.ptr for x in (self.arena, *map(blocks.__getitem__, sources))}
            for y, result in zip(step.writes, results if step.several else [results], strict=False):
                result = cupy.asarray(result, y.dtype, order="C")
                blocks[y.buffer] = result.copy() if result.data.mem.ptr in taken else result
                taken.add(result.data.mem.ptr)

        return run


class _Graph:
    """A run of kernels. Each call sends a table of addresses and numbers, then launches them all.

    The table's first two slots hold the addresses of the arena and of the table itself.
    """

    def __init__(self, owner: Executable, steps: Sequence[Step]) -> None:
        def holder(x: View) -> Any:
            return owner.numbers.get((x.buffer, x.offset), x.buffer)

        held = {holder(x): None for step in steps for x in owner.work[step][1]}
        self.numbers = [x for x in held if type(x) is Value]
        self.arrays = [x for x in held if type(x) is Buffer and x.external]
        self.outputs = [y for y in owner.schedule.outputs if y.buffer in held]
        numbers = "".join(f"{x.dtype.char}0q" for x in self.numbers)
        self.format = struct.Struct(f"{2 + len(self.arrays)}q{numbers}")
        self.host = ctypes.create_string_buffer(self.format.size)
        self.table = cupy.empty(self.format.size, "u1")
        self.fixed = owner.arena.data.ptr, self.table.data.ptr
        slots = {x: i for i, x in enumerate((*self.arrays, *self.numbers), 2)}

        def locate(x: View) -> int:
            offset = x.offset * x.dtype.itemsize
            if type(holder(x)) is Value:
                return (1 << loops.SLOT_SHIFT) + 8 * slots[holder(x)]
            if x.buffer.external:
                return (slots[x.buffer] << loops.SLOT_SHIFT) + offset
            return owner.start(x.buffer) + offset

        calls = [
            (owner.module.get_function(owner.names[source]), blocks, list(map(locate, operands)))
            for launches, operands in map(owner.work.__getitem__, steps)
            for source, blocks in launches
        ]
        with cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            for function, blocks, places in calls:
                function((blocks,), (loops.THREADS,), (self.table, *places))
            self.graph = stream.end_capture()

    def __call__(self, blocks: Blocks) -> None:
        for y in self.outputs:
            if y.buffer not in blocks:
                blocks[y.buffer] = cupy.empty(y.shape, y.dtype)
        addresses = [blocks[buffer].data.ptr for buffer in self.arrays]
        numbers = [blocks[x] for x in self.numbers]
        self.format.pack_into(self.host, 0, *self.fixed, *addresses, *numbers)
        # CUDA stages a copy from pageable memory before it returns, so `host` can be refilled.
        self.table.data.copy_from_host_async(ctypes.addressof(self.host), self.format.size)
        self.graph.launch()
