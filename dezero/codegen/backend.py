"""Turns a Program into a function: native code where that is possible, otherwise a replay."""

import importlib
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dezero import cuda
from dezero.codegen.passes import optimize, simplify
from dezero.codegen.passes.contract import contract
from dezero.codegen.scheduling.fusion import fuse
from dezero.codegen.scheduling.lower import Lowering, lower
from dezero.codegen.scheduling.nests import nest
from dezero.codegen.scheduling.orders import observe_orders
from dezero.codegen.scheduling.products import add_epilogues, read_half_precision
from dezero.codegen.scheduling.steps import Schedule
from dezero.cuda import Array
from dezero.ir.program import Node, Program, Value
from dezero.ir.replay import replay
from dezero.kernels import dispatch, heap, linear
from dezero.kernels.dispatch import LARGE, Kernel
from dezero.kernels.reduction import Shape

Run = Callable[..., tuple[Array, ...]]


def has_native() -> bool:
    """False without the extra `fast`, or with `DEZERO_FAST=0`."""
    return os.environ.get("DEZERO_FAST") != "0" and dispatch.load_tuned("cpu")


def fuses(gpu: bool) -> bool:
    """Whether programs for that device become fused code."""
    return dispatch.load_tuned("gpu") if gpu else has_native()


def keep(kernel: Kernel, args: Sequence[Any]) -> bool:
    """Whether a call stays one node. If not, its reference is traced, and fuses with the rest."""
    large = kernel.work is not None and kernel.work(*args) >= LARGE
    opens = kernel.fused or kernel.reference.__module__ == linear.__name__  # products are steps too
    return large and not (opens and fuses(cuda.get_array_module(args[0]) is not np))


def build(program: Program) -> Run:
    """`run(*inputs) -> outputs`, as `Program` describes it.

    Native code is made in the first call, for the memory layouts that this call shows.
    """
    if program.gpu:
        gpu = "dezero.codegen.cuda.executable"
        whole = fuses(True) and not any(node.primitive.kind == "loop" for node in program.nodes)
        built = importlib.import_module(gpu).build(program) if whole else replay(program)
        return cuda.with_linalg_errors(built)
    if not has_native():
        return replay(simplify(program))
    run: Run

    def first(*inputs: Any) -> tuple[Array, ...]:
        nonlocal run
        if interpreted := _native("scalars").interpreted(program):
            run = interpreted
            return run(*inputs)
        optimized = optimize(program)
        steps = schedule(optimized, observe_orders(optimized, inputs))
        heap.release()  # the arena takes the place of the eager steps' temporaries
        run = _native("executable").executable(steps) or replay(simplify(program))
        return run(*inputs)

    run = first
    return lambda *inputs: run(*inputs)


def schedule(program: Program, orders: dict[Value, Shape]) -> Schedule:
    """The fused steps in which the CPU runs an optimised program."""
    steps = lower(contract(program), _native("coverage").emits, orders, loops=_lower_loop)
    return nest(add_epilogues(fuse(read_half_precision(steps))))


def _lower_loop(outer: Lowering, node: Node) -> None:
    """A native loop. If its body needs Python, a loop in Python around the compiled body."""
    if not _native("repeats").lower_loop(outer, node, lambda body: schedule(body, {})):
        outer.call(node._replace(params={"loop": replace(node.params["loop"], build=build)}))


def _native(module: str) -> Any:
    return importlib.import_module(f"dezero.codegen.cpu.{module}")
