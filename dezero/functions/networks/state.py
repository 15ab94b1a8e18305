"""Changing a layer's state during its forward pass."""

from weakref import ref

from dezero.core.node import Node
from dezero.core.operation import Identity
from dezero.core.variable import Variable
from dezero.cuda import Array
from dezero.ir.batched import Batched, BatchingError


class Store(Identity):
    """Gives `target` new values. As an operation, `checkpoint` sees it and can undo it."""

    def __init__(self, target: Variable) -> None:
        self.target = target


def store(target: Variable, values: Array) -> None:
    """Make `target` a constant with these values. A graph that used the old ones keeps them."""
    if isinstance(values, Batched):
        raise BatchingError(
            "vmap: a Buffer has one value for all examples, and cannot take one from each. Run "
            "the layer in test_mode(), or update the Buffer outside vmap"
        )
    node = Node(Store(target)(values).values(), False)
    node.name, node.kind, node.handle = target.name, type(target), ref(target)
    target._node = node
