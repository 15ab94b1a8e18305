"""The two ways in which generated kernels get their operands and start.

`Direct` passes addresses and numbers as a kernel's arguments. `Graph` captures a run of kernels
once, so those read what changes from a table on the card.
"""

import contextlib
import functools
import struct
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import cupy
import numpy as np

from dezero.codegen.cuda.grids import THREADS
from dezero.codegen.cuda.source import KERNEL, PREAMBLE, Body, c_type
from dezero.codegen.scheduling.memory import View

OPTIONS = ("--fmad=false",)  # a value that two kernels compute must come out the same in both
MAX_ARGUMENT_BYTES = 4096
SLOT_SHIFT = 40  # a place in a graph's table is (slot << SLOT_SHIFT) + an offset in bytes

Blocks = dict[Any, Any]
"""In one call: the "arena", the "constants", each external Buffer's array and each Number."""


class Number(NamedTuple):
    """The key of a program's input that is a number, in the dtype that a kernel needs."""

    position: int
    dtype: np.dtype[Any]


Place = Callable[[View], tuple[Any, int]]
"""The key of the block that holds a view, and the view's offset there in bytes."""


@functools.cache
def compiled(source: str, name: str) -> Any:
    """CuPy compiles it at its first launch, and keeps the result on disk."""
    return cupy.RawKernel(source, name, options=OPTIONS)


def as_struct(fields: Any) -> Any:
    """Bytes, or the contents of a NumPy array, as one argument that a kernel takes as a struct."""
    return np.frombuffer(fields, f"V{memoryview(fields).nbytes}")


class Direct:
    """One kernel of an eager call. One launch can serve several calls: see `together`."""

    def __init__(self, body: Body, place: Place, may_wait: bool) -> None:
        self.places = [place(x) for x in body.operands]
        self.sizes, self.blocks, self.may_wait = body.sizes, body.grid.blocks, may_wait
        fields, codes, reads = ["unsigned first_block"], "I", []
        for i, (x, (key, _)) in enumerate(zip(body.operands, self.places, strict=True)):
            number = type(key) is Number
            fields.append(f"{c_type(x.dtype)}{'' if number else '*'} p{i}")
            codes += x.dtype.char if number else "P"
            reads.append(f"auto p{i} = {'&' if number else ''}call.p{i};")
        fields += [f"int n{i}" for i in range(len(self.sizes))]
        reads += [f"const int n{i} = call.n{i};" for i in range(len(self.sizes))]
        self.format = struct.Struct(f"{codes}{len(self.sizes)}i0P")
        declarations = "\n".join(reads)
        self.source = f"""{PREAMBLE}
            struct Call {{ {"; ".join(fields)}; }};
            struct Calls {{ Call each[CALLS]; }};
            {KERNEL} fused(const Calls calls) {{
                int k = 0;
                while (k + 1 < CALLS && calls.each[k + 1].first_block <= blockIdx.x) k++;
                const Call call = calls.each[k];
                const unsigned block = blockIdx.x - call.first_block;
                {declarations}
                {body.text}
            }}"""

    def __call__(self, blocks: Blocks) -> None:
        if self.may_wait and (waiting := _waiting.get()) is not None:
            waiting[self.source].append((self, dict(blocks)))
        else:
            _launch([(self, blocks)], 1)

    def pack(self, first_block: int, blocks: Blocks) -> bytes:
        values = [
            blocks[key] if type(key) is Number else blocks[key].data.ptr + offset
            for key, offset in self.places
        ]
        return self.format.pack(first_block, *values, *self.sizes)


@functools.cache
def for_calls(source: str, room: int) -> str:
    """The whole source of a `Direct`, for up to `room` calls in one launch."""
    return f"constexpr int CALLS = {room};{source}"


def _launch(calls: Sequence[tuple[Direct, Blocks]], room: int) -> None:
    packed, total = b"", 0
    for direct, blocks in calls:
        packed += direct.pack(total, blocks)
        total += direct.blocks
    # An unused entry starts after every block.
    arguments = as_struct(packed.ljust(room * direct.format.size, b"\xff"))
    compiled(for_calls(direct.source, room), "fused")((total,), (THREADS,), (arguments,))


_waiting: ContextVar[dict[str, list[tuple[Direct, Blocks]]] | None]
_waiting = ContextVar("waiting", default=None)


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Updates in place, which must not depend on each other, share launches at the block's end."""
    token = _waiting.set(defaultdict(list))
    try:
        yield
    finally:
        try:
            flush()
        finally:
            _waiting.reset(token)


def flush() -> None:
    """Launch the calls that wait in `together`."""
    while waiting := _waiting.get():
        _, calls = waiting.popitem()
        room = MAX_ARGUMENT_BYTES // calls[0][0].format.size
        for start in range(0, len(calls), room):
            _launch(calls[start : start + room], room)


def graph_source(body: Body) -> str:
    """A kernel's source after its name. It takes the table, and each operand's place in it."""
    parameters = "".join(f", long long a{i}" for i in range(len(body.operands)))
    pointers = [
        f"auto p{i} = ({c_type(x.dtype)}*) "
        f"(table[a{i} >> {SLOT_SHIFT}] + (a{i} & {(1 << SLOT_SHIFT) - 1}));"
        for i, x in enumerate(body.operands)
    ]
    head = f"(const long long* table{parameters}) {{ const unsigned block = blockIdx.x;"
    return "\n".join([head, *pointers, body.text, "}"])


class GraphModule:
    """The kernels of a compiled program, in one translation unit. Equal ones are written once."""

    def __init__(self, bodies: Sequence[Body]) -> None:
        sources = list(map(graph_source, bodies))
        names = {source: f"kernel{i}" for i, source in enumerate(dict.fromkeys(sources))}
        self.names = {body: names[source] for body, source in zip(bodies, sources, strict=True)}
        kernels = [f"{KERNEL} {name}{source}" for source, name in names.items()]
        self.source = "\n".join([PREAMBLE, *kernels])

    @functools.cached_property
    def _module(self) -> Any:
        return cupy.RawModule(code=self.source, options=OPTIONS)

    def kernel(self, body: Body) -> Any:
        return self._module.get_function(self.names[body])


class Graph:
    """A run of kernels. Each call sends a table of addresses and numbers, then launches them all.

    The table's first slot holds its own address, through which the kernels reach the numbers.
    """

    def __init__(self, bodies: Sequence[Body], place: Place, module: GraphModule) -> None:
        keys = {place(x)[0]: None for body in bodies for x in body.operands}
        self.arrays = [key for key in keys if type(key) is not Number]
        self.numbers = [key for key in keys if type(key) is Number]
        numbers = "".join(f"{key.dtype.char}0q" for key in self.numbers)  # each padded to a slot
        self.format = struct.Struct(f"{1 + len(self.arrays)}q{numbers}")
        self.table = cupy.empty(self.format.size, np.uint8)
        slots = {key: i for i, key in enumerate((*self.arrays, *self.numbers), 1)}

        def locate(x: View) -> int:
            key, offset = place(x)
            slot, offset = (0, 8 * slots[key]) if type(key) is Number else (slots[key], offset)
            return (slot << SLOT_SHIFT) + offset

        kernels = [module.kernel(body) for body in bodies]  # compiling may not be captured
        with cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            for kernel, body in zip(kernels, bodies, strict=True):
                kernel((body.grid.blocks,), (THREADS,), (self.table, *map(locate, body.operands)))
            self.graph = stream.end_capture()

    def __call__(self, blocks: Blocks) -> None:
        addresses = [blocks[key].data.ptr for key in self.arrays]
        numbers = [blocks[key] for key in self.numbers]
        packed = self.format.pack(self.table.data.ptr, *addresses, *numbers)
        # `asarray` stages the bytes in pinned memory, so the host does not wait for the card.
        self.table[...] = cupy.asarray(np.frombuffer(packed, np.uint8))
        self.graph.launch()
