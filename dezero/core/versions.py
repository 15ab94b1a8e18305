"""Notices values that were overwritten between a forward pass and its backward.

A clock counts the assignments to any `Variable.data`, and a Function notes the time at which it
ran. If the clock has not moved since, which is usual, backward has nothing to check.
"""

import weakref
from typing import Any, NamedTuple, NoReturn

from numpy.lib.mixins import NDArrayOperatorsMixin

from dezero.core.node import Node
from dezero.cuda import Array


class _Clock:
    def __init__(self) -> None:
        self.now = 0

    def tick(self) -> int:
        self.now += 1
        return self.now


clock = _Clock()

# By the id of the array that owns the memory, so that views (W.T, x.detach()) are covered too.
_written_in_place: dict[int, int] = {}


def owner_of(array: Array) -> Array:
    """The array whose memory `array` is a view of, or else itself."""
    base = getattr(array, "base", None)
    return base if type(base) is type(array) else array


def note_write_in_place(array: Array) -> None:
    """Record that the memory of `array` has just been changed."""
    key = id(array)
    if key not in _written_in_place:  # or else it is known to be an owner
        owner = owner_of(array)
        key = id(owner)
        if key not in _written_in_place:
            weakref.finalize(owner, _written_in_place.pop, key)
    _written_in_place[key] = clock.tick()


def note_writes_in_place(*arrays: Array) -> None:
    """The same for several arrays, in less time where they were written to before."""
    now = clock.tick()
    for array in arrays:
        if (key := id(array)) in _written_in_place:
            _written_in_place[key] = now
        else:
            note_write_in_place(array)


Layout = tuple[tuple[int, ...], Any]  # a shape and a dtype


class Replacement(NamedTuple):
    """The last assignment of a new array to a Variable's `.data`."""

    time: int
    layout: Layout | None  # The last one that it had before.
    reshaped_at: int  # When an assignment last changed the shape.


def assign(node: Node, data: Array) -> None:
    """`x.data = data`: the one way in which a program changes the value of a Node."""
    old, now = node.data, clock.tick()
    if old is not None and data is old:  # x.data -= ...
        note_write_in_place(old)
        return
    _, layout, reshaped_at = node.replaced or (0, None, 0)
    if old is not None:
        layout = old.shape, old.dtype
    if data is not None and layout is not None and data.shape != layout[0]:
        reshaped_at = now
    node.data, node.replaced = data, Replacement(now, layout, reshaped_at)


def as_of(node: Node, function: Any) -> Node:
    """`node` if it still has the value that `function` saw; or else one that raises on use."""
    replaced_at, layout, reshaped_at = node.replaced or (0, None, 0)
    written_at = _written_in_place.get(id(owner_of(node.data)), 0)
    if max(replaced_at, written_at) <= function.time:
        return node
    if node.data is not None:
        layout = node.data.shape, node.data.dtype
    message = (
        f"{type(function).__name__}: backward needs {node.name or 'a value'} as it was in the "
        "forward pass, but its .data was changed since. Call backward() before the update, or run "
        "forward again"
    )
    lost = Overwritten(message, layout if reshaped_at <= function.time else None)
    return Node(lost, node.requires_grad)


class Overwritten(NDArrayOperatorsMixin):
    """Takes the place of a lost value. Its shape and dtype may be known; any other use raises.

    So a derivative need not declare which values it reads, and one that reads none still works.
    """

    def __init__(self, message: str, layout: Layout | None) -> None:
        self.message = message
        if layout is not None:
            self.shape, self.dtype = layout
            self.ndim = len(self.shape)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(self.message)

    def __len__(self) -> int:
        return self.shape[0]

    __array__ = __array_ufunc__ = __array_function__ = _refuse
    __getattr__ = __getitem__ = __bool__ = __float__ = _refuse
