"""Sums and products of two arrays, on all threads where they are long enough to repay that."""

import functools
from collections.abc import Callable

from numpy import ndarray

from dezero.cuda import Array
from dezero.dtypes import unpacked
from dezero.kernels.dispatch import fused_kernel

HUGE = 1 << 18
"""Elements. NumPy does a single operation as well as generated code, only on one thread."""


def _shared_if_huge(operation: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    on_threads = fused_kernel(operation)

    @functools.wraps(operation)
    def call(x: Array, y: Array) -> Array:
        if type(x) is ndarray:
            if x.size >= HUGE:
                return on_threads(x, y)
            if not x.ndim:
                x, y = unpacked(x), unpacked(y)
        elif type(y) is ndarray:
            y = unpacked(y)
        return operation(x, y)

    return call


@_shared_if_huge
def add(x: Array, y: Array) -> Array:
    return x + y


@_shared_if_huge
def subtract(x: Array, y: Array) -> Array:
    return x - y


@_shared_if_huge
def multiply(x: Array, y: Array) -> Array:
    return x * y
