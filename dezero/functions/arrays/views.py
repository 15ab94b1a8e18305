"""Notes which Variables are views of which, so that a later write can reach all of them.

Most Variables are never written to, so this only keeps links between Nodes. `memory.py` follows
them at the first write.
"""

from collections.abc import Callable
from typing import Any
from weakref import ref

import numpy as np

from dezero.core import dispatch
from dezero.core.node import Node
from dezero.core.operation import Identity
from dezero.core.variable import Variable

Step = Callable[[Any], Any] | tuple[Any, ...] | str
"""How a view follows from its array: a function such as `lambda a: a.T`, which may also give a
copy; an index of slices and integers; or "real" or "imag"."""

_VIEWS = """
    array_split astype atleast_1d atleast_2d atleast_3d broadcast_arrays broadcast_to diag diagonal
    dsplit einsum expand_dims flip fliplr flipud hsplit imag matrix_transpose moveaxis ravel real
    reshape rollaxis rot90 split squeeze swapaxes transpose unstack vsplit
"""
dispatch.may_return_arguments.update(
    [getattr(np, name) for name in _VIEWS.split()],
    [np.linalg.diagonal, np.linalg.matrix_transpose, np.lib.stride_tricks.sliding_window_view],
)


class Links:
    """The place of one Node among the views of an array.

    Attributes:
        parent: A weak reference to the Node that it may be a view of, by `step`.
        parent_data: The parent's array at that time. The program may assign another.
        kept: The parent, if that keeps no graph alive. Otherwise its graph is what keeps it.
        children: Weak references to the Nodes that may be views of it.
    """

    parent: Any = None
    step: Any = None
    parent_data: Any = None
    kept: Node | None = None
    children: Any = ()
    _tidy_at = 16

    def add_child(self, child: Node) -> None:
        if not self.children or len(self.children) > self._tidy_at:
            self.children = [alive for alive in self.children if alive()]
            self._tidy_at = 2 * len(self.children) + 16
        self.children.append(ref(child))


def viewed(x: Any, step: Step, operation: Callable[[Any], Any], by_gathering: bool = False) -> Any:
    """`operation(x)`, which does to a Variable what `step` does to an array.

    With `by_gathering` the operation copies the elements, although NumPy's result is a view.
    """
    if hasattr(type(x), "view_by"):  # `x` has been written to
        view = x.view_by(step)
        return unshared(operation(x)) if view is None else view
    y = operation(x)
    if isinstance(x, Variable) and isinstance(y, Variable):
        parent, node = x._node, y._node
        if node is not parent and (by_gathering or not _is_a_copy(node.data, parent.data)):
            node.links = links = Links()
            links.parent, links.step, links.parent_data = ref(parent), step, parent.data
            links.kept = None if parent.creator else parent
            parent.links = parent.links or Links()
            parent.links.add_child(node)
    return y


def _is_a_copy(y: Any, x: Any) -> bool:
    """Whether the array `y` is known to lie in other memory than `x`.

    Then a link would only keep `x` alive. Where this cannot be seen, the first write finds out.
    """
    if type(x) is not np.ndarray:
        return isinstance(x, np.generic)
    return y.base is not x and y.size > 0 and not np.may_share_memory(x, y)


def layout_of(x: Any) -> Any:
    """An array with the flags and the order of strides that NumPy would have for `x`."""
    values = x.positions() if hasattr(type(x), "view_by") else x.values()
    if not hasattr(values, "flags"):
        values.refuse("an order that depends on how the elements lie in memory")
    return values


def unshared(y: Any, since: int = 0) -> Any:
    """A result that is no view of anything, where NumPy's would have memory of its own.

    A Variable whose Node is older than the number `since` is an argument that came back as it was.
    """
    if type(y) in (tuple, list):
        return type(y)(unshared(part, since) for part in y)
    if not isinstance(y, Variable):
        return y
    if hasattr(type(y), "view_by") or y._node.number < since:
        return Identity()(y)
    y._node.links = None
    return y


dispatch.table["unshared"] = unshared


def parent_of(node: Node) -> Node | None:
    """The Node that `node` may be a view of, unless one of the two has got a new `.data`."""
    links = node.links
    if links is None or links.parent is None or node.replaced is not None:
        return None
    parent = links.parent()
    return parent if parent is not None and parent.data is links.parent_data else None


def children_of(node: Node) -> list[Node]:
    """The Nodes that may be views of `node`."""
    children = [alive() for alive in node.links.children] if node.links else []
    return [child for child in children if child is not None and parent_of(child) is node]
