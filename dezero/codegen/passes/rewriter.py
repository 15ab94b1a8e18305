"""Rebuilds a Program node by node, and never makes the same node twice."""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from dezero.cuda import Array, as_numpy
from dezero.ir import primitives
from dezero.ir.program import Node, Primitive, Program, Value
from dezero.trees import replace_contents

SMALL = 1 << 12
"""Constants of up to this many elements are compared by content, and computed with."""


def _key(x: Any) -> Any:
    """Equal only for arguments that act alike: 1 and 1.0 differ, and so do 0.0 and -0.0."""
    kind = type(x)
    if kind is Value or kind is int or kind is str or isinstance(x, np.dtype):
        return x
    if kind is tuple or kind is list:
        return (kind, *map(_key, x))
    if kind is dict:
        return (kind, *map(_key, x.items()))
    if isinstance(x, np.generic):
        return x.dtype, x.tobytes()
    return kind, repr(x) if kind in (float, complex, range, slice) else id(x)


def count_uses(program: Program) -> Counter[Value]:
    """How many times each Value is read."""
    reads = [x for node in program.nodes for x in node.inputs]
    return Counter([*reads, *program.outputs, *program.updates.values()])


class Rewriter:
    """`rebuild(visit)` gives each old node to `visit`, which returns its new result or None.

    Attributes:
        origin: The node that made each Value, old or new.
    """

    def __init__(self, program: Program) -> None:
        self.program = program
        self.origin = {y: node for node in program.nodes for y in node.outputs}
        self.constants: dict[Value, Array] = {}
        self._nodes: list[Node] = []
        self._made: dict[Hashable, tuple[Value, ...]] = {}
        shared = {x: self.constant(array, x) for x, array in program.constants.items()}
        self._renamed = {x: y for x, y in shared.items() if y is not x}

    def rebuild(self, visit: Callable[[Node], Value | None]) -> Program:
        """The new program, without dead nodes. Where `visit` gives None the node is kept."""
        old = self.program
        for node in old.nodes:
            result = visit(node)
            if result is None:
                self.keep(node)
            else:
                self._renamed[node.outputs[0]] = result
        outputs = list(map(self.new, old.outputs))
        updates = {x: self.new(y) for x, y in old.updates.items() if self.new(y) is not x}
        return Program(old.inputs, self.constants, self._nodes, outputs, updates, old.gpu).pruned()

    def new(self, x: Any) -> Any:
        """What an old Value has become. Settings stay as they are."""
        return self._renamed.get(x, x) if type(x) is Value else x

    def keep(self, node: Node) -> None:
        """Copy an old node into the new program."""
        if any(x in self._renamed for x in node.inputs):
            args, params = replace_contents((node.args, node.params), self.new)
            node = node._replace(args=args, params=params)
        if (made := self._add(node)) is not node.outputs:
            self._renamed.update(zip(node.outputs, made, strict=True))

    def apply(self, primitive: Primitive, *args: Any, **params: Any) -> Value:
        """A new node on new Values."""
        y = Value(*primitive.layout(*args, **params))
        return self._add(Node(primitive, args, params, (y,)))[0]

    def ufunc(self, ufunc: np.ufunc, *args: Any) -> Value:
        return self.apply(primitives.elementwise(ufunc), *args)

    def constant(self, array: Array, name: Value | None = None) -> Value:
        array = as_numpy(array)  # constants are folded on the host
        key = (array.shape, array.dtype, array.tobytes()) if array.size <= SMALL else id(array)
        (x,) = self._made.setdefault(key, (name or Value(array.shape, array.dtype),))
        self.constants.setdefault(x, array)
        return x

    def made_by(self, x: Any, primitive: Primitive) -> Node | None:
        """The node that made `x`, if it is of this primitive."""
        node = self.origin.get(x)
        return node if node and node.primitive is primitive else None

    def uniform_value(self, x: Any) -> Any:
        """The one number that fills `x`, if that is known; otherwise None."""
        while (node := self.origin.get(x)) and node.primitive.kind == "view":
            if node.primitive in (primitives.real, primitives.imag):
                return None
            x = node.args[0]
        known = self.constants.get(self.new(x)) if type(x) is Value else x
        return known.item() if known is not None and known.size == 1 else None

    def _add(self, node: Node) -> tuple[Value, ...]:
        if not node.primitive.effect:
            args = [x if type(x) is Value else _key(x) for x in (*node.args, *node.params.items())]
            key = (node.primitive, *args)
            if key in self._made:
                return self._made[key]
            self._made[key] = node.outputs
        self._nodes.append(node)
        for y in node.outputs:
            self.origin[y] = node
        return node.outputs
