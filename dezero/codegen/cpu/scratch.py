"""The memory of the arenas. All compiled functions share it, so variants cost none of their own."""

import weakref

import numpy as np

from dezero.codegen.scheduling.arena import ALIGNMENT
from dezero.cuda import Array


def aligned(size: int) -> Array:
    """So many bytes, starting on a cache line."""
    memory = np.empty(size + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:size]


class Scratch:
    """Lends each running call a block, which it gives back by appending it to `spare`."""

    def __init__(self) -> None:
        self.spare: list[Array] = []

    def take(self, size: int) -> Array:
        try:
            if len(block := self.spare.pop()) >= size:
                return block
        except IndexError:  # testing first would race with other threads
            pass
        return aligned(size)


_living: weakref.WeakValueDictionary[None, Scratch] = weakref.WeakValueDictionary()


def shared() -> Scratch:
    """The one Scratch, which is freed with the last compiled function."""
    return _living.setdefault(None, Scratch())
