"""The intermediate representation: a straight line of primitives on values that never change."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dezero.cuda import Array
from dezero.kernels.dispatch import Kernel
from dezero.kernels.reduction import Shape
from dezero.trees import contents

Layout = tuple[Shape, Any]
"""A shape and a dtype."""


@dataclass(eq=False, slots=True)
class Value:
    """An array that a program takes or computes. It has no strides, and is compared by identity.

    Attributes:
        number: An input that is passed as a Python or NumPy scalar, such as a learning rate.
            Only `astype`, kernels and general NumPy functions take one.
    """

    shape: Shape
    dtype: np.dtype[Any]
    number: bool = False

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)


@dataclass(frozen=True, eq=False, slots=True)
class Primitive:
    """One kind of step.

    Attributes:
        name: NumPy's name for it, or the kernel's.
        kind: "elementwise", "view", "reduction", "structure", "kernel", "function" or "loop".
        run: The implementation, `run(*args, **params)`, on NumPy or CuPy arrays.
        layout: The shape rule. From the same arguments, of which it reads only shapes and dtypes,
            it gives a `Layout`, or a list of them where `run` returns a tuple.
        effect: It checks values, draws random numbers or communicates. Such steps are never
            dropped, merged or reordered among themselves.
        kernel: The Kernel that `run` is, if any.
        prune: From a node and the Values that are needed, a node that computes no others.
    """

    name: str
    kind: str
    run: Callable[..., Any]
    layout: Callable[..., Any]
    effect: bool = False
    kernel: Kernel | None = None
    prune: Callable[[Node, set[Value]], Node] | None = None


class Node(NamedTuple):
    """`outputs = primitive.run(*args, **params)`.

    Attributes:
        args: Values and settings. Those of kernels and functions may be nested in tuples and lists.
        several: `run` returns a tuple.
        writes: For an update kernel, the positions of the arguments that `run` changes in place.
            The node itself changes nothing: its outputs are their new values, in this order.
    """

    primitive: Primitive
    args: tuple[Any, ...]
    params: dict[str, Any]
    outputs: tuple[Value, ...]
    several: bool = False
    writes: tuple[int, ...] = ()

    @property
    def inputs(self) -> list[Value]:
        """The Values that it reads."""
        nested = self.primitive.kind in ("kernel", "function")
        items = contents((self.args, self.params)) if nested else self.args
        return [x for x in items if type(x) is Value]


@dataclass(eq=False)
class Program:
    """What a trace recorded. A back end turns it into `run(*inputs) -> outputs`.

    `run` returns a tuple of new arrays, 0-d for scalars, that share memory with nothing. It writes
    each of `updates` into its input, but only once no node can fail any more. (A place in a
    key-value cache may be written sooner.) It may rely on the inputs' shapes and dtypes, though not
    on their strides, and on an updated input being writable and overlapping no other.

    Attributes:
        constants: Arrays that were made while tracing. Nothing may write to them.
        updates: For each input that is changed in place, its final value.
        gpu: Some arrays are CuPy's.
    """

    inputs: list[Value]
    constants: dict[Value, Array]
    nodes: list[Node]
    outputs: list[Value]
    updates: dict[Value, Value] = field(default_factory=dict)
    gpu: bool = False

    def pruned(self) -> Program:
        """Without the nodes and constants that no output, update or effect needs."""
        live, nodes = {*self.outputs, *self.updates.values()}, []
        for node in reversed(self.nodes):
            if node.primitive.effect or not live.isdisjoint(node.outputs):
                if node.primitive.prune:
                    node = node.primitive.prune(node, live)
                live.update(node.inputs)
                nodes.append(node)
        constants = {x: array for x, array in self.constants.items() if x in live}
        return Program(self.inputs, constants, nodes[::-1], self.outputs, self.updates, self.gpu)

    def is_closed(self) -> bool:
        """Whether it defines every Value that it reads."""
        defined = {*self.inputs, *self.constants, *(y for node in self.nodes for y in node.outputs)}
        read = (x for node in self.nodes for x in node.inputs)
        return defined.issuperset([*read, *self.outputs, *self.updates.values()])

    def __str__(self) -> str:
        names: dict[Value, str] = {}

        def show(x: Any) -> str:
            if type(x) is Value:
                return names.setdefault(x, f"v{len(names)}")
            return f"({', '.join(map(show, x))})" if type(x) in (tuple, list) else repr(x)

        def declare(values: Any) -> str:
            return ", ".join(f"{show(x)}: {x.dtype}{list(x.shape)}" for x in values)

        lines = [f"inputs {declare(self.inputs)}"]
        lines += [f"constants {declare(self.constants)}"] * bool(self.constants)
        for node in self.nodes:
            args = [*map(show, node.args), *(f"{k}={show(v)}" for k, v in node.params.items())]
            lines.append(f"{declare(node.outputs)} = {node.primitive.name}({', '.join(args)})")
        lines += [f"{show(old)} <- {show(new)}" for old, new in self.updates.items()]
        return "\n".join([*lines, f"return {show(self.outputs)}"])
