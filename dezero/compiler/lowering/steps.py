"""The steps of a schedule. Each says which views it `reads` and `writes`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from dezero.compiler.lowering.kernels import Instruction, LoopKernel, Operand, ProductKernel, Store
from dezero.compiler.lowering.memory import Buffer, View
from dezero.cuda import Array
from dezero.kernels.reduction import Shape
from dezero.tracing.ir import Value, leaves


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
class Product:
    """`c = a @ b + addend`, with the stacks already broadcast."""

    a: View
    b: View
    c: View
    addend: View | None = None

    @property
    def reads(self) -> list[View]:
        return [self.a, self.b, self.addend] if self.addend else [self.a, self.b]

    @property
    def writes(self) -> list[View]:
        return [self.c]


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
        return [x for x in leaves((self.args, self.params, self.condition)) if type(x) is View]


Step = Loop | Product | Call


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


def describe(
    step: Loop | Product, state: set[Buffer]
) -> tuple[LoopKernel | ProductKernel, list[View]]:
    """The kernel that does a step, and its operands. `state` is what the program updates."""
    if isinstance(step, Product):
        views = [step.a, step.b, step.c, *step.reads[2:]]
        addend = step.addend.strides if step.addend else None
        strides = (step.a.strides, step.b.strides, step.c.strides, addend)
        return ProductKernel(step.c.dtype, step.c.shape, step.a.shape[-1], *strides), views
    views, stores = [], []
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
            flush = target.buffer in state and target.dtype in ("float32", "float64")
            stores.append(Store(value, len(views), reduce, flush))
            views.append(target)
    operands = tuple(Operand(x.dtype, x.strides) for x in views)
    return LoopKernel(step.shape, operands, tuple(body), tuple(stores)), views
