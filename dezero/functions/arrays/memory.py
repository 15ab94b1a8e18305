"""Writing into Variables, with NumPy's rules for views and aliases.

Nodes do not change, so a write makes a new Node for the whole array. The first write to a Variable
gives it a `Memory`, which always knows the latest Node. From then on the Variable and its views
are windows on that Memory: each time that one is used, it reads its elements from there.
"""

import copy
import functools
from collections.abc import Callable
from typing import Any
from weakref import ref

import numpy as np

from dezero import cuda
from dezero.core.config import current, using_state
from dezero.core.node import Node
from dezero.core.variable import Variable
from dezero.cuda import Array
from dezero.functions.arguments import on_device_of, permuted
from dezero.functions.arrays.assignment import Assign, Write
from dezero.functions.arrays.indexing import GetItem, Read
from dezero.functions.arrays.positions import Index, after, as_slices, positions_of, unravel
from dezero.functions.arrays.views import Step, children_of, parent_of
from dezero.ir.standin import leader
from dezero.kernels import indexing

SMALL_PART = 4
"""An operation gets a copy of a view that is so many times smaller than its array.

A larger view shares the memory, and the next write copies the whole array. Either way the copying
costs no more than a few times the operation itself.
"""


class Memory:
    """The latest value of an array that has been written to.

    Attributes:
        node: That value.
        first: The value before all writes, if that is a leaf.
        private: No operation has been given the Node's memory, so a write may reuse it.
    """

    def __init__(self, node: Node) -> None:
        self.node, self.first = node, node if node.kind and not node.creator else None
        self.shape, self.dtype, self.size = node.data.shape, node.data.dtype, node.data.size
        self.private = False

    @functools.cached_property
    def positions(self) -> Array:
        """The number of each element."""
        return positions_of(self.node.data)

    def write(self, kind: type[Write], index: Index, values: Variable) -> None:
        """Change the array at an index of its own."""
        write = kind(index, in_place=self.private)
        self.node = self.keeping_graph(write, Variable.new_handle(self.node), values)._node
        self.private = True

    def read(self, index: Index, copy: bool) -> Variable:
        """The array at an index of its own."""
        self.private = self.private and copy
        return (Read if copy else GetItem)(index)(Variable.new_handle(self.node))

    def keeping_graph(self, f: Callable[..., Variable], *args: Any) -> Variable:
        """`f(*args)`. `no_grad` must not cut the graph behind the other elements."""
        if current().enable_backprop:
            return f(*args)
        with using_state(enable_backprop=True, record=self.node.creator is not None):
            return f(*args)

    def locate(self, places: Array) -> tuple[Index, list[int] | None]:
        """An index of the array for these positions. If slices will do, also their axes."""
        is_view = type(places) is np.ndarray and np.may_share_memory(places, self.positions)
        if is_view and (found := as_slices(places, self.shape)):
            return found
        if not np.ndim(places):
            return unravel(int(places), self.shape), None
        index = np.unravel_index(places, self.shape) if self.shape else ()
        return tuple([on_device_of(self.node.data, i) for i in index]), None


class Window(Variable):
    """A Variable on a `Memory`: all of it, or a view."""

    _memory: Memory
    _view: Array = None  # The positions of its elements; None for the whole array.
    _index: Index | None = None  # The slices that give it from the whole array, if known.
    _part = ""  # "real" or "imag", if it shows just that of complex elements.
    _name: str | None = None
    _last_read: Any = None  # The Node that it read last, from which Node and in which State.

    @property
    def _node(self) -> Node:
        memory, last = self._memory, self._last_read
        if self._view is None:
            memory.private = False
            node = memory.node
        elif last is not None and last[1]() is memory.node and last[2] is current():
            node = last[0]
        else:
            node = memory.keeping_graph(self._read)._node
            self._last_read = node, ref(memory.node), current()
        node.handle, node.name = ref(self), node.name or self._name
        return node

    @_node.setter
    def _node(self, node: Node) -> None:
        """Stop being a window."""
        _assign_class(self, type(self).__bases__[1])
        for name in ("_memory", "_view", "_index", "_part", "_name", "_last_read"):
            vars(self).pop(name, None)
        self._node = node

    def _read(self) -> Variable:
        small = self._view.size * SMALL_PART < self._memory.size
        if self._index is not None:
            return self._memory.read(self._index, copy=small)
        return self._my_part(self._read_by_positions(small))

    def _read_by_positions(self, small: bool) -> Any:
        memory, view = self._memory, self._view
        in_order = view.flags.c_contiguous and memory.positions.flags.c_contiguous
        if in_order and view.size == memory.size:
            return memory.read((...,), copy=False).reshape(view.shape)
        index, axes = memory.locate(view)
        if axes is None:
            return np.broadcast_to(memory.read(index, copy=True), view.shape)
        y = memory.read(index, copy=small)
        return permuted(y, axes + [i for i in range(y.ndim) if i not in axes]).reshape(view.shape)

    def _my_part(self, y: Any) -> Any:
        return getattr(y, self._part) if self._part else y

    @property
    def shape(self) -> tuple[int, ...]:
        return self._memory.shape if self._view is None else self._view.shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        view = after(lambda a: a.reshape(shape), self.positions())
        if view is None:
            raise AttributeError(f"the shape cannot be set to {shape} without a copy: use reshape")
        self._view, self._index, self._last_read = view, None, None

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype = self._memory.dtype
        return np.finfo(dtype).dtype if self._part else dtype

    @property
    def array_module(self) -> Any:
        return cuda.get_array_module(self._memory.node.data)

    @property
    def grad(self) -> Any:
        """For a leaf that was written to: the gradient toward the values that it had at first."""
        own, first = Variable.new_handle(self._node).grad, self._memory.first
        if own is None and first is not None and self._view is None:
            return Variable.new_handle(first).grad
        return own

    @grad.setter
    def grad(self, grad: Any) -> None:
        self.cleargrad()
        vars(Variable)["grad"].fset(self, grad)

    def cleargrad(self) -> None:
        self._node.grad = None
        if self._view is None and self._memory.first is not None:
            self._memory.first.grad = None

    @property
    def data(self) -> Array:
        return self._node.array()

    @data.setter
    def data(self, data: Any) -> None:
        node = self._node
        if data is node.data and self._view is not None:  # `v.data -= ...` may have changed a copy
            self[...] = data
            return
        if data is not node.data:  # another array, which its views do not share
            first = self._memory.first if self._view is None else None
            self._node = node = first or node  # a leaf is a leaf again
        Variable.new_handle(node).data = data

    def __reduce_ex__(self, protocol: Any) -> Any:
        plain = self.sibling(type(self).__bases__[1])
        plain._node = self._node
        return copy.copy, (plain,)

    def positions(self) -> Array:
        """The number that each of its elements has in the whole array."""
        return self._memory.positions if self._view is None else self._view

    def sibling(self, cls: type) -> Any:
        """Another window on the same elements, of the class `cls`."""
        window: Any = object.__new__(_window_class(cls))
        window._memory, window._view = self._memory, self._view
        window._index, window._part = self._index, self._part
        return window

    def view_by(self, step: Step) -> Variable | None:
        """The window that `step` makes of this one; None if it makes a copy."""
        view = after(step, self.positions())
        if view is None:
            return None
        window = self.sibling(Variable)
        window._view = view
        window._index = step if self._view is None and isinstance(step, tuple) else None
        window._part = step if isinstance(step, str) else self._part
        return window

    def pick(self, index: Index) -> Variable:
        """`self[index]`, for an index that gives a number or a copy."""
        if self._view is None:
            return self._memory.read(index, copy=True)
        if leader(index) is not None:
            return GetItem(index)(self)
        picked = self._view[_on_host(index)]
        y = self._memory.read(self._memory.locate(np.array(picked))[0], copy=True)
        return self._my_part(y if y.shape == picked.shape else np.broadcast_to(y, picked.shape))

    def write(self, kind: type[Write], index: Index, values: Any) -> None:
        """Assign or add `values`, whose shape broadcasts to that of `self[index]`."""
        memory = self._memory
        if self._view is None:
            return memory.write(kind, index, values)
        if not self._view.flags.writeable:
            raise ValueError("assignment destination is read-only")
        if self._part:
            return self._write_part(kind, index, values)
        if self._index is not None and len(index) == 1 and index[0] is ...:
            return memory.write(kind, self._index, values)
        if leader(index) is not None:  # under vmap or compile, where the places are not known
            return self.write(Assign, (...,), kind(index, in_place=False)(self, values))
        places = self._view[_on_host(index)]
        if not places.size:
            return None
        if not memory.shape:
            return memory.write(kind, (...,), values.reshape(-1)[-1])
        index, axes = memory.locate(places)
        if axes is not None and (values.ndim or kind is not Assign):
            lengths = [n for n in places.shape if n > 1]
            values = np.broadcast_to(values, places.shape).reshape(lengths)
            region = [lengths[axes.index(i)] if i in axes else 1 for i in range(len(memory.shape))]
            values = permuted(values, np.argsort(axes).tolist()).reshape(region)
        memory.write(kind, index, values)

    def _write_part(self, kind: type[Write], index: Index, values: Any) -> None:
        both = self.sibling(Variable)
        both._part = ""
        real, imag = (values, 0) if self._part == "real" else (0, values)
        if kind is Assign:
            old = both[index]
            real, imag = (values, old.imag) if self._part == "real" else (old.real, values)
        both.write(kind, index, real + 1j * imag)

    def shows(self, index: Index, other: Any) -> bool:
        """Whether `other` is the very view `self[index]`."""
        if not (isinstance(other, Window) and other._memory is self._memory):
            return False
        if other._view is None or other._part != self._part or not indexing.is_basic(index):
            return False
        view, theirs = self.positions()[index], other._view
        same_layout = (view.shape, view.strides) == (theirs.shape, theirs.strides)
        return same_layout and view.size > 0 and view.flat[0] == theirs.flat[0]


def _on_host(index: Index) -> Index:
    return tuple([i.get() if cuda.is_cupy(i) else i for i in index])


@functools.cache
def _window_class(cls: type) -> type:
    """The class of a Variable of the class `cls` once it is a window."""
    return type(cls.__name__, (Window, cls), {"__module__": cls.__module__})


def set_class(x: Variable, cls: type) -> None:
    """Make `x` a `cls`. A window stays a window."""
    _assign_class(x, _window_class(cls) if isinstance(x, Window) else cls)


_assign_class: Callable[[Any, type], None] = vars(object)["__class__"].__set__


def _enter_memory(x: Any, memory: Memory, view: Array = None, part: str = "") -> None:
    x._name = vars(x).pop("_node").name
    cls: type = type(x)
    _assign_class(x, _window_class(cls))
    x._memory, x._view, x._part = memory, view, part


def base_of(node: Node) -> Node:
    """The Node whose memory `node` is a view of, or else itself."""
    path = [node]
    while (parent := parent_of(path[-1])) is not None:
        path.append(parent)
    base = path.pop()
    positions = positions_of(base.data) if path else None
    for node in reversed(path):
        positions = after(node.links.step, positions)
        if positions is None:  # as when `reshape` had to copy
            base, positions = node, positions_of(node.data)
    return base


def as_window(x: Any) -> Window:
    """Make `x` a window, and with it all Variables that share its memory."""
    if isinstance(x, Window):
        return x
    first: Any = handle_of(x._node)
    if first is not x:  # a second handle, such as an operation gets for an array in a transform
        if first is None or not first._stands_for_array:
            _enter_memory(x, Memory(x._node))
        else:
            _enter_memory(x, as_window(first)._memory, first._view, first._part)
        return x
    memory = Memory(base_of(x._node))
    pending = [(memory.node, None, "")]
    while pending:
        node, view, part = pending.pop()
        for child in children_of(node):
            step = child.links.step
            child_view = after(step, memory.positions if view is None else view)
            if child_view is None:
                child.links.parent = None
            else:
                pending.append((child, child_view, step if isinstance(step, str) else part))
        if (handle := handle_of(node)) is not None:
            _enter_memory(handle, memory, view, part)
        node.links = None
    return x


def handle_of(node: Node) -> Variable | None:
    """The Variable that `node` knows as its own, if that is still on it."""
    x = node.handle() if node.handle else None
    return x if x is not None and vars(x).get("_node") is node else None
