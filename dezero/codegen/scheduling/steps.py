"""The steps of a schedule. Each says which views it `reads` and `writes`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from dezero.codegen.scheduling.kernels import (
    IndexedKernel,
    Instruction,
    LoopKernel,
    NestKernel,
    Operand,
    ProductKernel,
    Store,
    TotalKernel,
)
from dezero.codegen.scheduling.memory import Buffer, View
from dezero.cuda import Array
from dezero.ir.program import Value
from dezero.kernels.reduction import Shape
from dezero.trees import contents


class Statement(NamedTuple):
    """`target = name(*sources)` at each index of a loop; "copy" passes its source on.

    With `reduce`, the ufunc of that name combines what falls on one element of the target.
    """

    name: str
    sources: tuple[View, ...]
    target: View
    reduce: str | None = None


@dataclass(eq=False, frozen=True)
class Loop:
    """Statements whose views all have `shape`, with its axes in the order of memory.

    Attributes:
        commits: It changes the program's state, so it stays after every step that can fail.
        unstored: Targets that only this loop reads, and that so never leave the registers.
    """

    shape: Shape
    statements: list[Statement]
    commits: bool = False
    unstored: frozenset[Buffer] = frozenset()

    @functools.cached_property
    def reads(self) -> list[View]:
        made = {statement.target for statement in self.statements}
        return list({x: None for s in self.statements for x in s.sources if x not in made})

    @functools.cached_property
    def writes(self) -> list[View]:
        return [s.target for s in self.statements if s.target.buffer not in self.unstored]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def map_views(self, change: Callable[[View], View]) -> Loop:
        statements = [
            Statement(name, tuple(map(change, sources)), change(target), reduce)
            for name, sources, target, reduce in self.statements
        ]
        return replace(self, shape=statements[0].target.shape, statements=statements)

    def transpose(self, axes: Sequence[int]) -> Loop:
        return self.map_views(lambda x: x.transpose(axes))

    def renamed(self, buffers: dict[Buffer, Buffer]) -> Loop:
        """The same loop with other buffers in the place of some."""
        return self.map_views(
            lambda x: x._replace(buffer=buffers[x.buffer]) if x.buffer in buffers else x
        )

    def reshape(self, shape: Shape) -> Loop | None:
        """The same loop over another shape of its size, if every view allows that."""
        if shape == self.shape:
            return self
        statements = []
        for name, sources, target, reduce in self.statements:
            views: list[Any] = [x.reshape(shape) for x in (target, *sources)]
            if None in views:
                return None
            statements.append(Statement(name, tuple(views[1:]), views[0], reduce))
        return Loop(shape, statements, self.commits, self.unstored)

    def collapsed(self) -> Loop:
        """With neighbouring axes made one wherever that is possible."""
        loop = self
        for axis in reversed(range(len(self.shape) - 1)):
            shape = loop.shape
            loop = (
                loop.reshape((*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :]))
                or loop
            )
        return loop


@dataclass(eq=False)
class Nest:
    """Loops that run together on up to `parts` threads. See `NestKernel` and `Operand`."""

    loops: list[Loop]
    rows: int
    chunk: int
    block: int
    parts: int
    per_chunk: dict[Buffer, int]
    per_part: dict[Buffer, int]

    @property
    def reads(self) -> list[View]:
        return [x for loop in self.loops for x in loop.reads]

    @property
    def writes(self) -> list[View]:
        return [x for loop in self.loops for x in loop.writes]


@dataclass(eq=False)
class Total:
    """Combines the rows of `partial` into `target` by the ufunc `reduce`."""

    partial: View
    target: View
    reduce: str

    @property
    def reads(self) -> list[View]:
        return [self.partial]

    @property
    def writes(self) -> list[View]:
        return [self.target]


@dataclass(eq=False)
class Indexed:
    """`rows = table[ids]`, or with `adds`, `np.add.at(table, ids, rows)`. All are in C's order."""

    table: View
    rows: View
    ids: View
    adds: bool

    @property
    def reads(self) -> list[View]:
        return [self.table, self.rows, self.ids] if self.adds else [self.table, self.ids]

    @property
    def writes(self) -> list[View]:
        return [self.table if self.adds else self.rows]


@dataclass(eq=False)
class Product:
    """a @ b, with the stacks already broadcast.

    The first statement of `epilogue` copies the sums, which lie in no memory, to `c`.
    With `scales`, b holds int8 values, and the step is `kernels.int8.product`.
    """

    a: View
    b: View
    epilogue: Loop
    scales: View | None = None
    transposed: bool = False

    @classmethod
    def into(cls, c: View, a: View, b: View) -> Product:
        """Plainly `c = a @ b`."""
        return cls(a, b, Loop(c.shape, [Statement("copy", (View.new(c.shape, c.dtype),), c)]))

    @property
    def c(self) -> View:
        return self.epilogue.statements[0].target

    @property
    def factors(self) -> list[View]:
        return [self.a, self.b, self.scales] if self.scales else [self.a, self.b]

    @property
    def reads(self) -> list[View]:
        return [*self.factors, *self.epilogue.reads[1:]]

    @property
    def writes(self) -> list[View]:
        return self.epilogue.writes


@dataclass(eq=False)
class Custom:
    """A `kernel` with loops of its own, on up to `parts` threads. It takes `reads + writes`."""

    kernel: Any
    reads: list[View]
    writes: list[View]
    parts: int = 1


@dataclass(eq=False)
class Call:
    """`writes = function(*args, **params)` in Python, which may fail.

    Attributes:
        args: Views, the Values of inputs that are numbers, and settings; they may be nested.
        several: The function returns a tuple.
        condition: A flag that must be set for the call to be made.
    """

    function: Callable[..., Any]
    args: tuple[Any, ...]
    params: dict[str, Any]
    writes: list[View]
    several: bool = False
    condition: View | None = None

    @property
    def reads(self) -> list[View]:
        return [x for x in contents((self.args, self.params, self.condition)) if type(x) is View]


Step = Loop | Nest | Total | Indexed | Product | Custom | Call


@dataclass(eq=False)
class Schedule:
    """A Program as steps on memory.

    Attributes:
        inputs: Where each input lies, in the Program's order.
        outputs: Each is all of an external buffer.
        updates: For the buffer that takes an input's new value, the input's buffer.
    """

    steps: list[Step]
    inputs: dict[Value, View]
    constants: dict[View, Array]
    outputs: list[View]
    updates: dict[Buffer, Buffer]


def describe(step: Step, state: set[Buffer], flushes: bool = True) -> tuple[Any, list[View]]:
    """The kernel that does a step, and its operands.

    `state` is what the program updates. With `flushes`, subnormal numbers go there as zeros.
    """
    if isinstance(step, Nest):
        described = [_describe_loop(loop, state, flushes, step) for loop in step.loops]
        nest = NestKernel(tuple(loop for loop, _ in described), step.rows, step.chunk, step.block)
        return nest, [x for _, views in described for x in views]
    if isinstance(step, Total):
        sizes = *step.partial.shape, step.partial.strides[0]
        return TotalKernel(step.target.dtype, step.reduce, *sizes), [step.partial, step.target]
    if isinstance(step, Indexed):
        table, count = step.table, step.ids.size
        sizes = count, table.shape[0], step.rows.size // count
        return IndexedKernel(table.dtype, *sizes, step.adds), [table, step.rows, step.ids]
    if isinstance(step, Product):
        epilogue, (_, *views) = _describe_loop(step.epilogue, state, flushes, None)
        factors = tuple([Operand(x.dtype, x.strides) for x in step.factors])
        product = ProductKernel(step.a.shape[-1], factors, step.transposed, epilogue)
        return product, [*step.factors, *views]
    if isinstance(step, Custom):
        return step.kernel, [*step.reads, *step.writes]
    assert isinstance(step, Loop)
    return _describe_loop(step, state, flushes, None)


def _describe_loop(
    step: Loop, state: set[Buffer], flushes: bool, nest: Nest | None
) -> tuple[LoopKernel, list[View]]:
    views: list[View] = []
    stores = []
    body: list[Instruction] = []
    values: dict[View, int] = {}
    for name, sources, target, reduce in step.statements:
        for x in sources:
            if x not in values:
                values[x] = len(body)
                body.append(Instruction("load", x.dtype, (len(views),)))
                views.append(x)
        if name != "copy":
            body.append(Instruction(name, target.dtype, tuple(values[x] for x in sources)))
        value = values[sources[0]] if name == "copy" else len(body) - 1
        if target.buffer not in state:  # of which later statements still mean the old value
            values[target] = value
        if target.buffer not in step.unstored:
            # The averages of a dead unit decay into subnormal numbers, which are very slow.
            flush = flushes and target.buffer in state and target.dtype in ("float32", "float64")
            stores.append(Store(value, len(views), reduce, flush))
            views.append(target)
    per_chunk, per_part = (nest.per_chunk, nest.per_part) if nest else ({}, {})
    operands = tuple(
        Operand(x.dtype, x.strides, per_chunk.get(x.buffer, 0), per_part.get(x.buffer, 0))
        for x in views
    )
    return LoopKernel(step.shape, operands, tuple(body), tuple(stores)), views
