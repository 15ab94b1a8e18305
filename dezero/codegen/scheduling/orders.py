"""Finds the order in which a call's arrays lie in memory, so that loops can follow it.

An order is only a forecast: an array that later comes in another one is copied.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dezero.codegen.scheduling.memory import memory_order
from dezero.cuda import Array
from dezero.ir.program import Node, Program, Value
from dezero.ir.replay import replay
from dezero.kernels.checks import check_range
from dezero.kernels.reduction import Shape

_WORTH_WATCHING = 1 << 12  # elements


def observe_orders(program: Program, inputs: Sequence[Any]) -> dict[Value, Shape]:
    """For the inputs, and for large results of kernels, such as images with their channels last.

    Those kernels are tried on `inputs`. Nothing is changed, drawn or communicated.
    """
    pairs = zip(program.inputs, inputs, strict=True)
    orders = {x: _order(array) for x, array in pairs if x.ndim > 1}

    def rehearsed(node: Node) -> Node:
        primitive = node.primitive

        def watch(*args: Any, **params: Any) -> Any:
            result = primitive.run(*args, **params)
            pairs = zip(node.outputs, result if node.several else [result], strict=True)
            orders.update({y: _order(array) for y, array in pairs if y.ndim > 1})
            return result

        def pretend(*args: Any, **params: Any) -> Any:
            zeros = [np.zeros(y.shape, y.dtype) for y in node.outputs]
            return zeros[0] if len(zeros) == 1 and not node.several else zeros

        if primitive.effect and primitive.kernel is not check_range:
            return node._replace(primitive=replace(primitive, run=pretend, effect=False))
        if _may_permute(node):  # as an effect it survives the pruning
            return node._replace(primitive=replace(primitive, run=watch, effect=True))
        return node

    if any(map(_may_permute, program.nodes)):
        rehearsal = replace(
            program, nodes=list(map(rehearsed, program.nodes)), outputs=[], updates={}
        )
        with contextlib.suppress(Exception):  # if the inputs are at fault, the real call says so
            replay(rehearsal.pruned())(*inputs)
    return orders


def _order(array: Array) -> Shape:
    dense = array.transpose(order := memory_order(array.strides)).flags.c_contiguous
    return order if dense and not array.flags.c_contiguous else tuple(range(array.ndim))


def _may_permute(node: Node) -> bool:
    called = node.primitive.kind in ("kernel", "function") and not node.primitive.effect
    large = any(y.ndim > 2 and y.size >= _WORTH_WATCHING for y in node.outputs)
    return called and large and not node.writes
