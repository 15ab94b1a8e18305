"""Local rewrites: constants are computed, views of views are joined, idle steps disappear."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dezero.codegen.passes.rewriter import SMALL, Rewriter
from dezero.ir import primitives as P
from dezero.ir.program import Node, Primitive, Program, Value


def simplify(program: Program) -> Program:
    """Also removes repeated and dead work, as every rewrite does."""
    new = Rewriter(program)

    def visit(node: Node) -> Value | None:
        if node.primitive.kind in ("kernel", "function", "loop") or len(node.outputs) != 1:
            return None
        return _rewritten(new, node.primitive, *map(new.new, node.args), **node.params)

    return new.rebuild(visit)


def _rewritten(new: Rewriter, primitive: Primitive, *args: Any, **params: Any) -> Value | None:
    rule = _RULES.get(primitive)
    if rule and (result := rule(new, *args, **params)):
        return result
    known = all(x in new.constants for x in args if type(x) is Value)
    if not known or primitive is P.broadcast_to:
        return None
    if math.prod(primitive.layout(*args, **params)[0]) > SMALL:
        return None
    with np.errstate(all="ignore"):
        arrays = [new.constants[x] if type(x) is Value else x for x in args]
        return new.constant(primitive.run(*arrays, **params))


def _simplest(new: Rewriter, primitive: Primitive, *args: Any, **params: Any) -> Value:
    return _rewritten(new, primitive, *args, **params) or new.apply(primitive, *args, **params)


def _full(new: Rewriter, shape: Any, value: Any, gpu: bool) -> Value:
    return _simplest(new, P.broadcast_to, new.constant(value), shape=shape)


def _astype(new: Rewriter, x: Any, dtype: Any) -> Value | None:
    return x if type(x) is Value and x.dtype == dtype and not x.number else None


def _broadcast_to(new: Rewriter, x: Value, shape: Any) -> Value | None:
    return x if x.shape == shape else None


def _reshape(new: Rewriter, x: Value, shape: Any) -> Value | None:
    if inner := new.made_by(x, P.reshape):
        return _simplest(new, P.reshape, inner.args[0], shape=shape)
    return x if x.shape == shape else None


def _transpose(new: Rewriter, x: Value, axes: Any) -> Value | None:
    if inner := new.made_by(x, P.transpose):
        both = tuple(inner.params["axes"][axis] for axis in axes)
        return _simplest(new, P.transpose, inner.args[0], axes=both)
    return x if axes == tuple(range(x.ndim)) else None


def _slice(new: Rewriter, x: Value, ranges: tuple[range, ...]) -> Value | None:
    """A slice within one piece of a concatenation is a slice of that piece."""
    if inner := new.made_by(x, P.concatenate):
        axis, start = inner.params["axis"], 0
        for piece in inner.args:
            r = range(ranges[axis].start - start, ranges[axis].stop - start, ranges[axis].step)
            if r and all(0 <= end < piece.shape[axis] for end in (r[0], r[-1])):
                return _simplest(
                    new, P.slice_, piece, ranges=(*ranges[:axis], r, *ranges[axis + 1 :])
                )
            start += piece.shape[axis]
    return x if ranges == tuple(map(range, x.shape)) else None


def _set_slice(new: Rewriter, x: Value, values: Any, ranges: tuple[range, ...]) -> Value | None:
    """Where all is replaced, as in the gradient of `x[::-1]`, the values are only turned round."""
    if type(values) is Value and values.shape == x.shape and values.dtype == x.dtype:
        return _simplest(new, P.slice_, values, ranges=ranges)
    return None


def _reduction(new: Rewriter, x: Value, axes: Any) -> Value | None:
    return x if all(x.shape[axis] == 1 for axis in axes) else None


def _matmul(new: Rewriter, x: Value, y: Value) -> Value | None:
    """With nothing to sum over it is an outer product, which fuses."""
    return new.ufunc(np.multiply, x, y) if x.shape[-1] == 1 else None


def _multiply(new: Rewriter, *xs: Any) -> Value | None:
    shape = P.broadcast("multiply", *[x.shape for x in xs])
    for x, other in (xs, xs[::-1]):
        if type(x) is Value and x.dtype.kind == "f" and new.uniform_value(other) == 1:
            return _simplest(new, P.broadcast_to, x, shape=shape)
    return None


def _power(new: Rewriter, x: Any, exponent: Any) -> Value | None:
    """Small constant powers by multiplication, and the square root as NumPy takes it."""
    if type(x) is not Value or x.dtype.kind != "f" or exponent.shape:
        return None
    n = new.uniform_value(exponent)
    if n == 0.5:
        return new.ufunc(np.sqrt, x)
    if n not in (-2, -1, 1, 2, 3, 4):
        return None
    y = base = x if n > 0 else new.ufunc(np.reciprocal, x)
    for _ in range(int(abs(n)) - 1):
        y = new.ufunc(np.multiply, y, base)
    return y


_RULES: dict[Primitive, Callable[..., Value | None]] = {
    P.full: _full,
    P.astype: _astype,
    P.broadcast_to: _broadcast_to,
    P.reshape: _reshape,
    P.transpose: _transpose,
    P.slice_: _slice,
    P.set_slice: _set_slice,
    P.matmul: _matmul,
    P.elementwise(np.multiply): _multiply,
    P.elementwise(np.power): _power,
    **dict.fromkeys((P.sum_, P.prod, P.max_, P.min_), _reduction),
}
