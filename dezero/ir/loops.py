"""The loop: the one node that holds a Program. Branches are loops of zero steps or one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from dezero import cuda
from dezero.cuda import Array
from dezero.ir.program import Node, Primitive, Program, Value
from dezero.ir.replay import replay
from dezero.kernels.checks import check_range

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Loop:
    """The setting of a loop node: `(*carry, *stacks) = loop(count, *carry, *rows, *shared)`.

    Step t, for t below `count`, runs `body(*carry, *[x[t] for x in rows], *shared)`. That gives
    the next carry, and row t of each stack. What the rows of steps not taken hold is undefined.

    Attributes:
        carries, rows: How many there are of each.
        length: The length of the stacks. None if it is unknown, and so there are no stacks.
        reverse: t counts down.
        stops: The first carry is a flag, and no step is taken once it is False.
        build: Makes the body callable, for a loop that runs in Python.
    """

    body: Program
    carries: int
    rows: int
    length: int | None
    reverse: bool = False
    stops: bool = False
    build: Callable[[Program], Callable[..., Any]] = replay

    def split(self, inputs: Sequence[T]) -> tuple[list[T], list[T], list[T]]:
        """The body's inputs, or what a node passes to them, as carry, rows and shared."""
        items, end = list(inputs), self.carries + self.rows
        return items[: self.carries], items[self.carries : end], items[end:]

    @functools.cached_property
    def step(self) -> Callable[..., Any]:
        """The body as a function."""
        return self.build(self.body)

    def run(self, count: Any, *args: Any) -> tuple[Array, ...]:
        """The loop in Python."""
        pairs = zip(args, self.body.inputs, strict=True)
        carry, rows, shared = self.split([x if v.number else self._passed(x) for x, v in pairs])
        stacks: list[Array] = []
        for t in range(int(count))[:: -1 if self.reverse else 1]:
            if self.stops and not carry[0]:
                break
            results = self.step(*carry, *[self._passed(x[t]) for x in rows], *shared)
            carry, ys = list(map(self._passed, results[: self.carries])), results[self.carries :]
            stacks = stacks or [self._room(y, cuda.get_array_module(y)) for y in ys]
            for stack, y in zip(stacks, ys, strict=True):
                stack[t] = y
        xp = cuda.cupy if self.body.gpu else np
        return *carry, *(stacks or [self._room(y, xp) for y in self.body.outputs[self.carries :]])

    def _passed(self, x: Array) -> Array:
        """Native code takes no scalars. CuPy takes NumPy's scalars, but not its arrays."""
        if self.body.gpu:
            return x[()] if type(x) is np.ndarray and not x.ndim else x
        return np.asarray(x)

    def _room(self, y: Any, xp: Any) -> Array:
        return xp.zeros((self.length, *y.shape), y.dtype)

    def __repr__(self) -> str:
        settings = f"carries={self.carries}, rows={self.rows}, length={self.length}"
        flags = ", reverse" * self.reverse + ", stops" * self.stops
        return f"Loop({settings}{flags}):\n{self.body}".replace("\n", "\n    ")


def _run(*args: Any, loop: Loop) -> tuple[Array, ...]:
    return loop.run(*args)


def _layout(count: Any, *args: Any, loop: Loop) -> list[Any]:
    ys = loop.body.outputs
    stacks = [((loop.length, *y.shape), y.dtype) for y in ys[loop.carries :]]
    return [(y.shape, y.dtype) for y in ys[: loop.carries]] + stacks


def _prune(node: Node, live: set[Value]) -> Node:
    """The loop without the carries, stacks and inputs that no `live` Value needs."""
    loop: Loop = node.params["loop"]
    body, carry = loop.body, loop.body.inputs[: loop.carries]
    wanted = {i for i, y in enumerate(node.outputs) if y in live or (loop.stops and i == 0)}
    while True:  # a carry that is needed may need others
        outputs = sorted(wanted)
        body = replace(loop.body, outputs=[loop.body.outputs[i] for i in outputs]).pruned()
        read = {*body.outputs, *(x for inner in body.nodes for x in inner.inputs)}
        wanted.update(i for i, x in enumerate(carry) if x in read)
        if len(wanted) == len(outputs):
            break
    carried = [i for i in outputs if i < loop.carries]
    others = [i for i, x in enumerate(body.inputs) if i >= loop.carries and x in read]
    body.inputs = [body.inputs[i] for i in carried + others]
    rows = sum(i < loop.carries + loop.rows for i in others)
    args = node.args[0], *[node.args[1 + i] for i in carried + others]
    loop = replace(loop, body=body, carries=len(carried), rows=rows)
    return loop_node(loop, args, tuple([node.outputs[i] for i in outputs]))


_PURE = Primitive("loop", "loop", _run, _layout, prune=_prune)
_WITH_EFFECT = replace(_PURE, effect=True)


def loop_node(loop: Loop, args: tuple[Any, ...], outputs: Any) -> Node:
    """The node that runs `loop`."""
    effect = any(node.primitive.effect for node in loop.body.nodes)
    return Node(_WITH_EFFECT if effect else _PURE, args, {"loop": loop}, outputs, several=True)


def is_repeatable(node: Node) -> bool:
    """Whether running a node again gives the same results, and does nothing else."""
    if node.primitive.kind == "loop":
        return all(map(is_repeatable, node.params["loop"].body.nodes))
    return not node.primitive.effect or node.primitive.kernel is check_range
