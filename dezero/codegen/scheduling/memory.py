"""Buffers, and strided views of them. Offsets and strides count elements."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dezero.kernels.reduction import Shape


@dataclass(eq=False, slots=True)
class Buffer:
    """Room for `size` elements.

    An `external` buffer is an array of its own, which changes from call to call: an input, an
    output or the result of a Python call. A `constant` lies in a block with the program's other
    constants, and the rest in the arena.
    """

    size: int
    dtype: np.dtype[Any]
    external: bool = False
    constant: bool = False

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


def memory_order(strides: Sequence[int]) -> Shape:
    """The axes, from the one with the longest stride to the one with the shortest."""
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))


@functools.lru_cache(1024)
def dense_strides(shape: Shape, order: Shape | None = None) -> Shape:
    """The strides that leave no gaps, with the axes nested in `order`, by default as in C."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step if shape[axis] > 1 else 0
        step *= shape[axis]
    return tuple(strides)


class View(NamedTuple):
    """An array within a buffer. An axis of length 1 has stride 0, so equal views compare equal."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def new(cls, shape: Shape, dtype: Any, order: Shape | None = None) -> View:
        """All of a new buffer."""
        return cls(Buffer(math.prod(shape), np.dtype(dtype)), shape, dense_strides(shape, order))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.buffer.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def byte_strides(self) -> Shape:
        return tuple(stride * self.dtype.itemsize for stride in self.strides)

    @property
    def whole(self) -> bool:
        """Whether this is each element of the buffer once, with no axis reversed."""
        dense = dense_strides(self.shape, memory_order(self.strides))
        return self.size == self.buffer.size and self.strides == dense

    def transpose(self, axes: Sequence[int]) -> View:
        shape, strides = (tuple(xs[axis] for axis in axes) for xs in (self.shape, self.strides))
        return View(self.buffer, shape, strides, self.offset)

    def broadcast_to(self, shape: Shape) -> View:
        if shape == self.shape:
            return self
        strides = (0,) * (len(shape) - len(self.shape)) + self.strides
        return View(self.buffer, shape, strides, self.offset)

    def slice(self, ranges: Sequence[range]) -> View:
        """The elements at these positions along each axis."""
        pairs = list(zip(ranges, self.strides, strict=True))
        strides = tuple(r.step * stride if len(r) > 1 else 0 for r, stride in pairs)
        offset = self.offset + sum(r.start * stride for r, stride in pairs)
        return View(self.buffer, tuple(map(len, ranges)), strides, offset)

    def reshape(self, shape: Shape) -> View | None:
        """The same elements, in C order, in another shape; None if that takes a copy."""
        runs: list[tuple[int, int]] = []  # the length and stride of evenly spaced stretches
        for n, stride in zip(self.shape, self.strides, strict=True):
            if runs and runs[-1][1] == n * stride:
                runs[-1] = (runs[-1][0] * n, stride)
            elif n > 1:
                runs.append((n, stride))
        strides, left, stride = [], 1, 0
        for n in reversed(shape):
            while n > 1 and left == 1:
                left, stride = runs.pop()
            if left % n:
                return None
            strides.append(stride if n > 1 else 0)
            left, stride = left // n, stride * n
        return View(self.buffer, shape, tuple(reversed(strides)), self.offset)
