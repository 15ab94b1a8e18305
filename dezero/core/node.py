"""Node: one value in the graph."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any

import numpy as np

from dezero.cuda import Array

if TYPE_CHECKING:
    from dezero.core.function import Function

SCALARS = frozenset({np.float64, np.float32})
"""What NumPy gives for arithmetic on 0-d arrays. They are several times as quick to work with."""

NUMBERS = frozenset({float, int, complex})

next_number = itertools.count().__next__
"""Returns 0, then 1, then 2, and so on."""


class Node:
    """An array, and the Function that made it.

    A graph consists of Nodes and Functions. No operation changes a Node: a new value is a new
    Node. A Variable is the program's handle on one, and may move on to another:

        Variable --_node--> Node --creator--> Function --sources--> Nodes --creator--> ...
    """

    __slots__ = (
        "__weakref__", "creator", "data", "generation", "grad", "handle", "kind", "links", "name",
        "number", "replaced", "requires_grad",
    )  # fmt: skip

    def __init__(
        self, data: Array, requires_grad: bool, creator: Function | None = None, generation: int = 0
    ) -> None:
        self.data = data  # An array, or a NumPy scalar.
        self.requires_grad = requires_grad
        self.creator = creator  # None for a leaf.
        self.generation = generation  # The length of the longest path from a leaf.
        self.number = next_number()  # Later Nodes have greater numbers.
        self.handle: Any = None  # A weak reference to its Variable.
        self.replaced: Any = None  # Set if the program assigns `.data`: see versions.py.
        self.links: Any = None  # Set if it is a view or has views: see functions/arrays/views.py.

        # These outlive the Variable: `function.inputs` makes a new one that shows them again.
        self.name: str | None = None
        self.grad: Any = None  # A Variable; or an array, until the program asks for it.
        self.kind: Any = None  # The Variable's class, such as Parameter; None for a result.

    def array(self) -> Array:
        """`data` as programs see it: a scalar becomes a 0-d array when it is first asked for."""
        if type(self.data) in SCALARS:
            self.data = np.asarray(self.data)
        return self.data


class Number:
    """Takes the place of a Node for a Python number, as in `2 * x`, in a third of the memory."""

    __slots__ = ("__weakref__", "data", "handle")
    requires_grad = False
    creator = replaced = name = grad = None
    generation = number = 0

    def __init__(self, data: float) -> None:
        self.data, self.handle = data, None
