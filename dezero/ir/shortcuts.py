"""Records the commonest steps of scalar code directly, in a fifth of the time of the general rules.

An unrolled loop has hundreds of thousands of them. Each function here appends the nodes that those
rules would give, and returns the result's Value; or None, if the case is not that simple.
"""

import functools
from typing import Any

import numpy as np

from dezero.ir import primitives as P
from dezero.ir.program import Node, Primitive, Value
from dezero.kernels.reduction import Shape

_ARITHMETIC = {
    f: P.elementwise(f) for f in (np.add, np.subtract, np.multiply, np.divide, np.negative)
}
_FLOATS = frozenset(map(np.dtype, (np.float32, np.float64)))


def _append(nodes: list[Node], primitive: Primitive, args: Any, params: Any, *layout: Any) -> Value:
    nodes.append(Node(primitive, args, params, (y := Value(*layout),)))
    return y


def arithmetic(lead: Any, ufunc: Any, operands: tuple[Any, ...]) -> Value | None:
    """On scalars or vectors of one floating type, which the Tracer `lead` has, and on numbers."""
    dtype, shape, args = lead.dtype, (), []
    if ufunc not in _ARITHMETIC or dtype not in _FLOATS:
        return None
    for x in operands:
        if type(x) is float or type(x) is int:
            args.append(dtype.type(x))
            continue
        is_alike = type(x) is type(lead) and x.trace is lead.trace and x.dtype == dtype
        if not is_alike or x.weak or len(x.shape) > 1 or (shape and x.shape not in ((), shape)):
            return None
        shape = shape or x.shape
        args.append(x.value)
    return _append(lead.trace.nodes, _ARITHMETIC[ufunc], tuple(args), {}, shape, dtype)


@functools.lru_cache(1024)
def _place(shape: Shape, index: tuple[int, ...]) -> tuple[range, ...] | None:
    if len(index) != len(shape) or not all(-n <= i < n for i, n in zip(index, shape, strict=True)):
        return None
    return tuple([range(i % n, i % n + 1) for i, n in zip(index, shape, strict=True)])


def _ranges(shape: Shape, index: tuple[Any, ...]) -> tuple[range, ...] | None:
    return _place(shape, index) if set(map(type, index)) == {int} else None


def element(x: Any, index: tuple[Any, ...]) -> Value | None:
    """`x[i, j]`, for a Tracer and one integer for each axis."""
    if (ranges := _ranges(x.shape, index)) is None:
        return None
    nodes, ones = x.trace.nodes, (1,) * len(index)
    y = _append(nodes, P.slice_, (x.value,), {"ranges": ranges}, ones, x.dtype)
    return _append(nodes, P.reshape, (y,), {"shape": ()}, (), x.dtype)


def among_zeros(x: Any, shape: Shape, index: tuple[Any, ...]) -> Value | None:
    """The gradient of `element`: zeros, with the scalar `x` at one place."""
    if x.shape or (ranges := _ranges(shape, index)) is None:
        return None
    nodes, ones = x.trace.nodes, (1,) * len(index)
    setting = {"shape": shape, "value": x.dtype.type(0), "gpu": x.array_module is not np}
    zeros = _append(nodes, P.full, (), setting, shape, x.dtype)
    y = _append(nodes, P.reshape, (x.value,), {"shape": ones}, ones, x.dtype)
    return _append(nodes, P.set_slice, (zeros, y), {"ranges": ranges}, shape, x.dtype)
