"""Turns a Program into a function: native code where that is possible, otherwise a replay."""

import dataclasses
import importlib
import importlib.util
import os
from collections.abc import Callable, Sequence
from typing import Any

from dezero.compiler.lowering.fusion import fuse
from dezero.compiler.lowering.lower import lower
from dezero.compiler.lowering.memory import memory_order
from dezero.compiler.lowering.steps import Schedule
from dezero.compiler.passes import optimize, simplify
from dezero.cuda import Array
from dezero.kernels import activation, linear, recurrent, reduction, updates
from dezero.kernels.dispatch import LARGE, Kernel
from dezero.kernels.reduction import Shape
from dezero.tracing.ir import Node, Program, Value
from dezero.tracing.replay import replay

Run = Callable[..., tuple[Array, ...]]

# Their references become better code than a call to the tuned version, at any size.
_FUSED_FAMILIES = {module.__name__ for module in (linear, recurrent, reduction, updates)}
_FUSED_KERNELS = {activation.relu, activation.relu_backward, activation.sigmoid}


def has_native() -> bool:
    """False without the extra `fast`, or with `DEZERO_FAST=0`."""
    return os.environ.get("DEZERO_FAST") != "0" and importlib.util.find_spec("llvmlite") is not None


def keep(kernel: Kernel, args: Sequence[Any]) -> bool:
    """Whether a call stays one node. If not, its reference is traced, and fuses with the rest."""
    large = kernel.work is not None and kernel.work(*args) >= LARGE
    fuses = kernel.reference.__module__ in _FUSED_FAMILIES or kernel in _FUSED_KERNELS
    return large and not (fuses and has_native())


def build(program: Program) -> Run:
    """`run(*inputs) -> outputs`, as `Program` describes it.

    Native code is made in the first call, for the memory layouts that this call shows.
    """
    if program.gpu:
        return replay(program)
    if not has_native():
        return replay(simplify(program))
    program = optimize(program)
    run: Run

    def first(*inputs: Any) -> tuple[Array, ...]:
        nonlocal run
        pairs = zip(program.inputs, inputs, strict=True)
        orders = {x: _order(array) for x, array in pairs if x.ndim > 1}
        # Effects must happen once, so a call that is watched is the real one.
        outputs = (
            _watch(program, orders)(*inputs) if any(map(_may_permute, program.nodes)) else None
        )
        run = _native("executable").executable(schedule(program, orders))
        return run(*inputs) if outputs is None else outputs

    run = first
    return lambda *inputs: run(*inputs)


def schedule(program: Program, orders: dict[Value, Shape]) -> Schedule:
    """The fused steps in which the CPU runs an optimised program."""
    return fuse(lower(program, _native("coverage").emits, orders))


def _native(module: str) -> Any:
    return importlib.import_module(f"dezero.compiler.native.{module}")


def _order(array: Array) -> Shape:
    dense = array.transpose(order := memory_order(array.strides)).flags.c_contiguous
    return order if dense and not array.flags.c_contiguous else tuple(range(array.ndim))


def _may_permute(node: Node) -> bool:
    """Whether it may return a large array in an order of its own, such as channels last."""
    large = any(y.ndim > 2 and y.size >= LARGE // 8 for y in node.outputs)
    return large and node.primitive.kind in ("kernel", "function") and not node.writes


def _watch(program: Program, orders: dict[Value, Shape]) -> Run:
    """A replay that notes in `orders` how kernels and functions lay their results out."""

    def watched(node: Node) -> Node:
        def run(*args: Any, **params: Any) -> Any:
            result = node.primitive.run(*args, **params)
            pairs = zip(node.outputs, result if node.several else [result], strict=True)
            orders.update({y: _order(array) for y, array in pairs if y.ndim > 1})
            return result

        return node._replace(primitive=dataclasses.replace(node.primitive, run=run))

    nodes = [watched(node) if _may_permute(node) else node for node in program.nodes]
    return replay(dataclasses.replace(program, nodes=nodes))
