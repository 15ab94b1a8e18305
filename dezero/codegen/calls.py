"""The Program of one eager call of a kernel, from which a device generates its code."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dezero import cuda
from dezero.codegen.passes import simplify
from dezero.cuda import Array
from dezero.ir.errors import CompileError
from dezero.ir.numbers import Number
from dezero.ir.program import Program
from dezero.ir.source import Source
from dezero.ir.tracer import Trace, Tracer
from dezero.kernels.dispatch import Kernel

Run = Callable[..., tuple[Array, ...]]
Build = Callable[[Program, list[Any]], Run | None]
"""Makes `run(*inputs) -> outputs` from a Program and examples of its inputs, or declines."""

MAX_PLANS = 512  # for each kernel
_FLOATS = frozenset({float, np.float32, np.float64})


def from_reference(kernel: Kernel, build: Build) -> Callable[..., Any]:
    """A tuned version of `kernel`, made from its reference.

    The reference is traced once for each set of shapes, layouts, dtypes and settings. Floats are
    inputs, so they may change freely, unless the reference branches on one.
    """
    plans: dict[tuple[Any, ...], Callable[..., Any]] = {}
    varying = _FLOATS

    def tuned(*args: Any) -> Any:
        nonlocal varying
        array = type(args[0])
        key = tuple([
            (x.shape, x.strides, x.dtype) if (kind := type(x)) is array
            else kind if kind in varying else (x, kind)
            for x in args
        ])  # fmt: skip
        plan = plans.get(key)
        if plan is None:
            plan = _plan(kernel, args, varying, build)
            if plan is None:
                varying = frozenset()
                return tuned(*args)
            if len(plans) >= MAX_PLANS:
                plans.clear()
            plans[key] = plan
        return plan(*args)

    return tuned


def _decline(*args: Any) -> Any:
    return NotImplemented


def _plan(
    kernel: Kernel, args: tuple[Any, ...], varying: frozenset[type], build: Build
) -> Callable[..., Any] | None:
    """What does the calls that are like this one; None if that depends on a float's value."""
    trace = Trace(keep=lambda *_: False)

    def stand_in(x: Any) -> Any:
        if type(x) is type(args[0]):
            return trace.input(x.shape, x.dtype, cuda.is_cupy(x))
        return Number(trace, x) if type(x) in varying else x

    stand_ins = list(map(stand_in, args))
    try:
        result = kernel.reference(*stand_ins)
    except CompileError:
        return _decline
    results = [] if result is None else list(result) if type(result) is tuple else [result]
    program = simplify(trace.program(results))

    source, parameters = Source(), [f"a{i}" for i in range(len(args))]
    names = {id(x): name for x, name in zip(stand_ins, parameters, strict=True)}
    given = {id(x): example for x, example in zip(stand_ins, args, strict=True)}
    for i, (function, operands, y) in enumerate(trace.steps):  # such as 1 - beta
        if type(y) is Number:
            shown = [names[id(x)] if type(x) is Number else source.constant(x) for x in operands]
            names[id(y)], given[id(y)] = f"n{i}", y.example
            source.add(f"n{i} = {source.constant(function)}({', '.join(shown)})")
        elif function is not type:
            return None
    run = build(program, [given[id(x)] for x in trace.inputs.values()])
    if run is None:
        return _decline
    if not trace.gpu:  # CuPy's arrays can all be written
        for x in program.updates:
            source.add(
                f"if not {names[id(trace.inputs[x])]}.flags.writeable: return NotImplemented"
            )
    inputs = ", ".join(names[id(x)] for x in trace.inputs.values())
    source.add(f"ys = {source.constant(run)}({inputs})")
    scalars = [type(y) is Tracer and y.scalar and not trace.gpu for y in results]
    returned = ", ".join(f"ys[{i}]" + "[()]" * scalar for i, scalar in enumerate(scalars))
    source.add(f"return {returned}" + "," * (type(result) is tuple))
    return source.function(parameters)
