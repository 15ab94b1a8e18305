"""The array primitives, each with its implementation and its shape rule.

Arguments are in a normal form, which `lowering.py` brings about:

    any ufunc(*xs)             Operands have the dtypes of the ufunc's loop, and broadcast.
    where(condition, x, y)     Likewise. An elementwise operand may be a NumPy scalar.
    astype(x, dtype=)          Always a copy.
    reshape, broadcast_to(x, shape=)    transpose(x, axes=)
    real, imag(x)              Views of the parts of a complex `x`.
    from_parts(real, imag)     The complex array of two that have one shape and one dtype.
    slice(x, ranges=)          One `range` of positions for each axis.
    sum, prod, max, min(x, axes=)       Sorted axes, which stay with length 1. The dtype stays.
    argmax, argmin(x, axis=)            Likewise, but the result is `intp`.
    matmul(x, y)               One dtype, and at least two axes each; stacks broadcast.
    concatenate(*xs, axis=)    One dtype.
    full(shape=, value=, gpu=)          `value` is a NumPy scalar.
    set_slice(x, values, ranges=)       A copy of `x`, with that slice replaced by `values`.
"""

import functools
import math
import sys
from typing import Any

import numpy as np

from dezero.cuda import Array
from dezero.dtypes import real_dtype
from dezero.ir.program import Layout, Primitive
from dezero.kernels.reduction import Shape, broadcasts_to, total


def broadcast(name: str, *shapes: Shape) -> Shape:
    """The shape that `shapes` broadcast to. Unlike NumPy's, it may be too large to allocate."""
    result = max(shapes, key=len)
    for shape in shapes:
        if shape and shape != result:
            padded = (1,) * (len(result) - len(shape)) + shape
            result = tuple([m if n == 1 else n for n, m in zip(result, padded, strict=True)])
            if not broadcasts_to(shape, result):
                raise ValueError(f"{name}: {' and '.join(map(str, shapes))} do not broadcast")
    return result


@functools.cache
def elementwise(ufunc: Any) -> Primitive:
    """The primitive of a ufunc."""

    def layout(*xs: Array) -> Any:
        shape = broadcast(ufunc.__name__, *[x.shape for x in xs])
        dtypes = ufunc.resolve_dtypes((*[x.dtype for x in xs], *[None] * ufunc.nout))[ufunc.nin :]
        return (shape, dtypes[0]) if ufunc.nout == 1 else [(shape, dtype) for dtype in dtypes]

    return Primitive(ufunc.__name__, "elementwise", ufunc, layout)


def _where(condition: Array, x: Array, y: Array) -> Layout:
    return broadcast("where", condition.shape, x.shape, y.shape), x.dtype


def _astype(x: Array, dtype: Any) -> Array:
    return x.astype(dtype) if hasattr(x, "astype") else dtype.type(x)


def _from_parts(real: Array, imag: Array) -> Array:
    z = np.zeros_like(real, np.result_type(real.dtype, 1j))
    z.real, z.imag = real, imag  # real + 1j * imag would turn an infinity into NaN
    return z


from_parts = Primitive(
    "from_parts", "elementwise", _from_parts, lambda x, _: (x.shape, np.result_type(x.dtype, 1j))
)
where = Primitive("where", "elementwise", np.where, _where)
astype = Primitive("astype", "elementwise", _astype, lambda x, dtype: (x.shape, dtype))


def _reshape(x: Array, shape: Shape) -> Layout:
    if math.prod(shape) != math.prod(x.shape) or min(shape, default=0) < 0:
        raise ValueError(f"reshape: {x.shape} cannot take the shape {shape}")
    return shape, x.dtype


def _broadcast_to(x: Array, shape: Shape) -> Layout:
    if not broadcasts_to(x.shape, shape):
        raise ValueError(f"broadcast_to: {x.shape} does not broadcast to {shape}")
    return shape, x.dtype


def as_slices(ranges: tuple[range, ...]) -> tuple[slice, ...]:
    """The index that picks these positions."""
    return tuple(
        slice(r.start, None if r.stop < 0 else r.stop, r.step) if r else slice(0) for r in ranges
    )


reshape = Primitive("reshape", "view", lambda x, shape: x.reshape(shape), _reshape)
broadcast_to = Primitive("broadcast_to", "view", np.broadcast_to, _broadcast_to)
transpose = Primitive(
    "transpose",
    "view",
    lambda x, axes: x.transpose(axes),
    lambda x, axes: (tuple([x.shape[i] for i in axes]), x.dtype),
)
slice_ = Primitive(
    "slice",
    "view",
    lambda x, ranges: x[as_slices(ranges)],
    lambda x, ranges: (tuple(map(len, ranges)), x.dtype),
)
real = Primitive("real", "view", lambda x: x.real, lambda x: (x.shape, real_dtype(x.dtype)))
imag = Primitive("imag", "view", lambda x: x.imag, real.layout)


def _reduced(name: str, x: Array, axes: Shape) -> Shape:
    if name not in ("sum", "prod") and any(x.shape[i] == 0 for i in axes):
        raise ValueError(f"{name}: shape {x.shape} has no elements along axes {axes}")
    return tuple([1 if i in axes else n for i, n in enumerate(x.shape)])


def _reduction(name: str) -> Primitive:
    def run(x: Array, axes: Shape) -> Array:
        y = total(x, axes, True) if name == "sum" else getattr(x, name)(axis=axes, keepdims=True)
        return y.astype(x.dtype, copy=False)

    return Primitive(name, "reduction", run, lambda x, axes: (_reduced(name, x, axes), x.dtype))


def _search(name: str) -> Primitive:
    return Primitive(
        name,
        "reduction",
        lambda x, axis: getattr(x, name)(axis=axis, keepdims=True),
        lambda x, axis: (_reduced(name, x, (axis,)), np.dtype(np.intp)),
    )


sum_, prod, max_, min_ = map(_reduction, ("sum", "prod", "max", "min"))
argmax, argmin = map(_search, ("argmax", "argmin"))


def _matmul(x: Array, y: Array) -> Layout:
    stack = broadcast("matmul", x.shape[:-2], y.shape[:-2])
    return (*stack, x.shape[-2], y.shape[-1]), x.dtype


def _concatenate(*xs: Array, axis: int) -> Layout:
    if len({(len(x.shape), x.shape[:axis], x.shape[axis + 1 :]) for x in xs}) > 1:
        shapes = " and ".join(str(x.shape) for x in xs)
        raise ValueError(f"concatenate: {shapes} must differ only along axis {axis}")
    shape = xs[0].shape
    return (*shape[:axis], sum(x.shape[axis] for x in xs), *shape[axis + 1 :]), xs[0].dtype


def _full(shape: Shape, value: Any, gpu: bool) -> Array:
    return (sys.modules["cupy"] if gpu else np).full(shape, value, value.dtype)


def _set_slice(x: Array, values: Array, ranges: tuple[range, ...]) -> Array:
    y = x.copy()
    y[as_slices(ranges)] = values
    return y


matmul = Primitive("matmul", "structure", np.matmul, _matmul)
concatenate = Primitive(
    "concatenate", "structure", lambda *xs, axis: np.concatenate(xs, axis), _concatenate
)
full = Primitive("full", "structure", _full, lambda shape, value, gpu: (shape, value.dtype))
set_slice = Primitive("set_slice", "structure", _set_slice, lambda x, *_, **__: (x.shape, x.dtype))
