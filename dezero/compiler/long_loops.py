"""Finds the functions whose first call is worth tracing: eagerly, a long `scan` takes seconds."""

import functools
from types import CodeType, FunctionType, MethodType
from typing import Any

from dezero.autodiff.control.flow import scan
from dezero.compiler.holders import attributes_of
from dezero.ir import Program
from dezero.ir.errors import is_library
from dezero.layers import Layer

LONG_LOOP = 64
"""A loop with so many steps is compiled at once. A shorter one waits for a second call."""

MAX_SEARCHED = 2000


def may_scan(fun: Any) -> bool:
    """Whether `fun` seems to call `scan`. It is only a guess: a wrong one costs some time."""
    pending = [fun]
    seen: set[int] = set()
    while pending and len(seen) < MAX_SEARCHED:
        x = pending.pop()
        if id(x) in seen:
            continue
        seen.add(id(x))
        kind = type(x)
        if kind is FunctionType:
            names = set() if is_library(x.__code__.co_filename) else _names(x.__code__)
            if x is scan or "scan" in names:
                return True
            pending += [x.__globals__.get(name) for name in names]
            for cell in x.__closure__ or ():
                pending += attributes_of(cell, ["cell_contents"]).values()
        elif kind is MethodType:
            pending += x.__func__, x.__self__
        elif kind is functools.partial:
            pending += x.func, *x.args
        elif issubclass(kind, Layer):
            pending += kind.forward, *vars(x).values()
    return False


def _names(code: CodeType) -> set[str]:
    inner = [_names(x) for x in code.co_consts if type(x) is CodeType]
    return set(code.co_names).union(*inner)


def steps_of(program: Program) -> int:
    """How many steps the longest loop in `program` may take, with those of its inner loops."""
    loops = [node.params["loop"] for node in program.nodes if node.primitive.kind == "loop"]
    return max([(loop.length or 1) * steps_of(loop.body) for loop in loops], default=1)
