"""Finds or makes the machine code for each step of a schedule.

A kernel has its sizes built in, or reads them from one more operand. The second kind serves all
sizes, so eager calls use it, and so do programs that would need too many of the first.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from dezero.codegen.cpu import decoding, loops, products
from dezero.codegen.cpu.code import KernelCode
from dezero.codegen.cpu.library import Library
from dezero.codegen.cpu.repeating import emit_repeat
from dezero.codegen.cpu.tape import word
from dezero.codegen.scheduling import kernels
from dezero.codegen.scheduling.decoding import OneQueryKernel, StoreKernel
from dezero.codegen.scheduling.memory import View
from dezero.codegen.scheduling.steps import (
    Call,
    Custom,
    Indexed,
    Loop,
    Nest,
    Product,
    Schedule,
    Step,
    Total,
    describe,
)
from dezero.kernels.dispatch import LARGE

MANY_KERNELS = 64
"""Beyond this, large loops share their code, which costs them little."""

MAX_KERNELS = 300
"""More would take over ten seconds to compile. A loop whose shapes change at each turn has them."""

_EMITTERS: dict[type, Callable[[KernelCode, Any], None]] = {
    kernels.LoopKernel: loops.emit_loop,
    kernels.NestKernel: loops.emit_nest,
    kernels.TotalKernel: loops.emit_total,
    kernels.IndexedKernel: loops.emit_indexed,
    kernels.ProductKernel: products.emit_product,
    StoreKernel: decoding.emit_store,
    OneQueryKernel: decoding.emit_one_query,
}
_SIZE = np.dtype(np.int64)
_LARGE_STEPS = (Nest, Total, Indexed)


class Launch(NamedTuple):
    """How to run a step. `library` holds the machine code, to which `record` points."""

    record: int
    parts: int
    operands: list[View]
    library: Library


class _Variant(NamedTuple):
    kernel: Any
    sizes_at: int | None  # the operand that holds the sizes, if the kernel has none


Linked = tuple[Schedule, dict[Step, Launch]]
"""A schedule whose constants include the sizes, and a Launch for each step that is no Call."""

_kept: dict[_Variant, Library] = {}


def link_program(schedule: Schedule) -> Linked | None:
    """With code of its own; None if there are too many."""
    described = _describe_all(schedule)
    for general, limit in (
        ((), MANY_KERNELS),
        (_LARGE_STEPS, MAX_KERNELS),
        ((Loop, *_LARGE_STEPS), MAX_KERNELS),
    ):
        sized, work = _generalize(schedule, described, general)
        variants = list(dict.fromkeys(variant for variant, _, _ in work.values()))
        if len(variants) <= limit:
            code = _compile_apart(variants)
            return sized, {
                step: Launch(code[variant][0], parts, operands, code[variant][1])
                for step, (variant, parts, operands) in work.items()
            }
    return None


def link_call(schedule: Schedule) -> Linked:
    """With kernels for any size, which are kept for the life of the process."""
    sized, work = _generalize(schedule, _describe_all(schedule), (Loop, *_LARGE_STEPS))
    launches = {}
    for step, (variant, parts, operands) in work.items():
        library = _kept.get(variant) or _kept.setdefault(variant, _compile([variant]))
        launches[step] = Launch(library.address("kernel0"), parts, operands, library)
    return sized, launches


def _describe_all(schedule: Schedule) -> dict[Step, tuple[Any, list[View]]]:
    state = set(schedule.updates.values())
    return {step: describe(step, state) for step in schedule.steps if not isinstance(step, Call)}


def _generalize(
    schedule: Schedule, described: dict[Step, tuple[Any, list[View]]], general: tuple[type, ...]
) -> tuple[Schedule, dict[Step, tuple[_Variant, int, list[View]]]]:
    """Each step's variant, parts and operands. Steps of the `general` classes lose their sizes."""
    constants, work = dict(schedule.constants), {}
    for step, (kernel, operands) in described.items():
        variant = _Variant(kernel, None)
        if isinstance(step, general):
            unsized, sizes = kernels.without_sizes(kernel)
            table = View.new((len(sizes),), _SIZE)
            table.buffer.constant, constants[table] = True, sizes
            variant, operands = _Variant(unsized, len(operands)), [*operands, table]
        work[step] = variant, count_parts(step, kernel), operands
    return replace(schedule, constants=constants), work


def count_parts(step: Step, kernel: Any) -> int:
    """How many threads a step can keep busy."""
    if isinstance(step, Nest | Custom):
        return step.parts
    if isinstance(step, Total):
        return step.partial.size // LARGE
    if isinstance(step, Indexed):
        return loops.indexed_parts(kernel)
    return products.product_parts(kernel) if isinstance(step, Product) else 1


def _compile_apart(variants: list[_Variant]) -> dict[_Variant, tuple[int, Library]]:
    """Each record and its Library. A loop has its own, which a program of another length shares."""
    alone = [[x] for x in variants if type(x.kernel) is kernels.RepeatKernel]
    others = [x for x in variants if type(x.kernel) is not kernels.RepeatKernel]
    found: dict[_Variant, tuple[int, Library]] = {}
    for group in filter(None, [others, *alone]):
        library = _compile(group)
        found |= {x: (library.address(f"kernel{i}"), library) for i, x in enumerate(group)}
    return found


def _compile(variants: Sequence[_Variant]) -> Library:
    quick = type(variants[0].kernel) is kernels.RepeatKernel
    return Library(repr(variants), functools.partial(_emit, variants), quick)


def _emit(variants: Sequence[_Variant], module: ir.Module) -> None:
    inner: dict[Any, Any] = {}

    def record(kernel: Any) -> Any:
        if kernel not in inner:
            inner[kernel] = emit(f"inner{len(inner)}", kernel, None)
        return inner[kernel]

    def emit(name: str, kernel: Any, sizes_at: int | None) -> Any:
        code = KernelCode(module, name)
        if type(kernel) is kernels.RepeatKernel:
            emit_repeat(code, kernel, record)
        else:
            sized = kernel if sizes_at is None else _with_sizes(code, kernel, sizes_at)
            _EMITTERS[type(kernel)](code, sized)
        code.finish()
        return module.globals[name]

    for i, variant in enumerate(variants):
        emit(f"kernel{i}", *variant)


def _with_sizes(code: KernelCode, kernel: Any, sizes_at: int) -> Any:
    """The kernel with the run-time integers of one operand as its sizes."""
    sizes, position = code.operand(sizes_at, _SIZE).address, itertools.count()
    return kernel.map_sizes(lambda _: word(code, sizes, next(position)))
