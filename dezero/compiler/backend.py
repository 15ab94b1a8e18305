"""Turns a Program into a function: native code where that is possible, otherwise a replay."""

import contextlib
import importlib
import importlib.util
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from dezero import cuda
from dezero.compiler.lowering.fusion import fuse
from dezero.compiler.lowering.lower import lower
from dezero.compiler.lowering.orders import observe_orders
from dezero.compiler.lowering.steps import Schedule
from dezero.compiler.passes import optimize, simplify
from dezero.cuda import Array
from dezero.kernels import activation, dispatch, heap, linear, recurrent, reduction, updates
from dezero.kernels.dispatch import LARGE, Kernel
from dezero.kernels.reduction import Shape
from dezero.tracing.ir import Program, Value
from dezero.tracing.replay import replay

Run = Callable[..., tuple[Array, ...]]

# Their references become better code than a call to the tuned version, at any size.
_FUSED_FAMILIES = {module.__name__ for module in (linear, recurrent, reduction, updates)}
_FUSED_KERNELS = {activation.relu, activation.relu_backward, activation.sigmoid}


def has_native() -> bool:
    """False without the extra `fast`, or with `DEZERO_FAST=0`."""
    return os.environ.get("DEZERO_FAST") != "0" and importlib.util.find_spec("llvmlite") is not None


def fuses(gpu: bool) -> bool:
    """Whether programs for that device become fused code."""
    return dispatch.load_tuned("gpu") if gpu else has_native()


def keep(kernel: Kernel, args: Sequence[Any]) -> bool:
    """Whether a call stays one node. If not, its reference is traced, and fuses with the rest."""
    large = kernel.work is not None and kernel.work(*args) >= LARGE
    return large and not (_is_fused(kernel) and fuses(cuda.get_array_module(args[0]) is not np))


def _is_fused(kernel: Kernel) -> bool:
    return kernel.reference.__module__ in _FUSED_FAMILIES or kernel in _FUSED_KERNELS


@contextlib.contextmanager
def warming_up() -> Iterator[None]:
    """For eager calls before a trace: Numba compiles no kernel that native code will replace."""
    token = dispatch.untuned.set(frozenset(filter(_is_fused, dispatch.registry)))
    try:
        yield
    finally:
        dispatch.untuned.reset(token)


def build(program: Program) -> Run:
    """`run(*inputs) -> outputs`, as `Program` describes it.

    Native code is made in the first call, for the memory layouts that this call shows.
    """
    if program.gpu:
        gpu = "dezero.compiler.gpu.executable"
        return importlib.import_module(gpu).build(program) if fuses(True) else replay(program)
    if not has_native():
        return replay(simplify(program))
    run: Run

    def first(*inputs: Any) -> tuple[Array, ...]:
        nonlocal run
        optimized = optimize(program)
        steps = schedule(optimized, observe_orders(optimized, inputs))
        heap.release()  # the arena takes the place of the eager steps' temporaries
        run = _native("executable").executable(steps) or replay(simplify(program))
        return run(*inputs)

    run = first
    return lambda *inputs: run(*inputs)


def schedule(program: Program, orders: dict[Value, Shape]) -> Schedule:
    """The fused steps in which the CPU runs an optimised program."""
    return fuse(lower(program, _native("coverage").emits, orders))


def _native(module: str) -> Any:
    return importlib.import_module(f"dezero.compiler.native.{module}")
