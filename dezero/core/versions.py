"""Notices values that were overwritten between a forward pass and its backward.

A clock counts the assignments to any `Variable.data`, and a Function notes the time at which it
ran. If the clock has not moved since, which is usual, backward has nothing to check.
"""

import weakref
from typing import Any, NoReturn

from numpy.lib.mixins import NDArrayOperatorsMixin

from dezero.cuda import Array


class _Clock:
    now = 0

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
    owner = owner_of(array)
    key = id(owner)
    if key not in _written_in_place:
        weakref.finalize(owner, _written_in_place.pop, key)
    _written_in_place[key] = clock.now = clock.now + 1


def note_writes_in_place(*arrays: Array) -> None:
    """The same for several arrays, in less time where they were written to before."""
    now = clock.now = clock.now + 1
    for array in arrays:
        if (key := id(array)) in _written_in_place:  # so it is an owner
            _written_in_place[key] = now
        else:
            note_write_in_place(array)


def written_in_place_since(array: Array, time: int) -> bool:
    """Whether the memory of `array` was changed after `time`."""
    return _written_in_place.get(id(owner_of(array)), 0) > time


class Overwritten(NDArrayOperatorsMixin):
    """Takes the place of a lost value. Its shape and dtype may be known; any other use raises.

    So a derivative need not declare which values it reads, and one that reads none still works.
    """

    def __init__(self, message: str, layout: tuple[tuple[int, ...], Any] | None) -> None:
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
