"""What a kernel computes, apart from where its operands lie.

Descriptions are plain tuples, so the steps of an unrolled loop share a kernel by comparing equal.
"""

from typing import Any, NamedTuple

import numpy as np

from dezero.kernels.reduction import Shape


class Operand(NamedTuple):
    """An array that a kernel reads or writes, with a stride in elements for each axis."""

    dtype: np.dtype[Any]
    strides: Shape


class Instruction(NamedTuple):
    """A ufunc by name, "where" or "astype" on earlier instructions; or "load" of an operand."""

    name: str
    dtype: np.dtype[Any]
    args: tuple[int, ...]


class Store(NamedTuple):
    """Write the result of instruction `value` to an operand.

    With `reduce` ("add", "maximum" or "minimum"), the operand has stride 0 along the axes that
    are reduced. With `flush`, subnormal numbers may be written as zero.
    """

    value: int
    operand: int
    reduce: str | None = None
    flush: bool = False


class LoopKernel(NamedTuple):
    """At each index of `shape`: run `body`, then `stores`. The last axis is the innermost."""

    shape: Shape
    operands: tuple[Operand, ...]
    body: tuple[Instruction, ...]
    stores: tuple[Store, ...]


class ProductKernel(NamedTuple):
    """c (..., M, N) = a (..., M, K) @ b (..., K, N), plus `addend` (..., M, N) if there is one.

    Its operands are a, b, c and the addend, given by their strides. Along the last axis c has
    no gaps.
    """

    dtype: np.dtype[Any]
    shape: Shape
    depth: int
    a: Shape
    b: Shape
    c: Shape
    addend: Shape | None
