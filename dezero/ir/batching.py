"""Batch rules for the array primitives: how each is done for all examples in one call.

A rule strips one level off its arguments. What is left may be arrays or other stand-ins.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dezero.cuda import Array
from dezero.ir import primitives
from dezero.ir.batched import Batched, Deferred, rules
from dezero.ir.program import Primitive
from dezero.ir.standin import StandIn, bind
from dezero.kernels.dispatch import F
from dezero.kernels.reduction import Shape, broadcast_stacks


def batches(*keys: Any) -> Callable[[F], F]:
    """Make the decorated function the batch rule of `keys`."""

    def register(rule: F) -> F:
        rules.update(dict.fromkeys(keys, rule))
        return rule

    return register


@batches("elementwise")
def _elementwise(lead: Batched, primitive: Primitive, *xs: Any, **params: Any) -> Any:
    level, shape = lead.level, primitives.broadcast(primitive.name, *[x.shape for x in xs])
    if primitive.run is np.multiply and not level.open and len(shape) == 2:
        for column, row in (xs, xs[::-1]):  # an outer product may be a shared matrix's gradient
            if column.shape == (shape[0], 1) and row.shape in (shape[1:], (1, shape[1])):
                return _matmul(lead, primitives.matmul, column, row.reshape(1, shape[1]))
    y = bind(primitive, *[level.aligned(x, len(shape)) for x in xs], **params)
    return tuple(map(level.wrap, y)) if isinstance(y, tuple) else level.wrap(y)


@batches(primitives.reshape)
def _reshape(x: Batched, primitive: Primitive, _: Batched, shape: Shape) -> Array:
    primitive.layout(x, shape)
    return x if shape == x.shape else x.level.wrap(x.data.reshape(x.level.size, *shape))


@batches(primitives.broadcast_to)
def _broadcast_to(x: Batched, primitive: Primitive, _: Batched, shape: Shape) -> Array:
    primitive.layout(x, shape)
    return x.level.wrap(np.broadcast_to(x.level.aligned(x, len(shape)), (x.level.size, *shape)))


@batches(primitives.transpose)
def _transpose(x: Batched, primitive: Primitive, _: Batched, axes: Shape) -> Array:
    return x.level.wrap(x.data.transpose(0, *[axis + 1 for axis in axes]))


@batches(primitives.real, primitives.imag)
def _part(x: Batched, primitive: Primitive, _: Batched) -> Array:
    return x.level.wrap(primitive.run(x.data))


@batches(primitives.slice_, primitives.set_slice)
def _slice(lead: Batched, primitive: Primitive, *xs: Any, ranges: tuple[range, ...]) -> Array:
    level = lead.level
    values = [level.aligned(x, len(ranges)) for x in xs[1:]]
    ranges = (range(level.size), *ranges)
    return level.wrap(bind(primitive, level.unwrap(xs[0]), *values, ranges=ranges))


@batches("reduction")
def _reduce(x: Batched, primitive: Primitive, _: Batched, **params: Any) -> Array:
    primitive.layout(x, **params)
    if "axis" in params:
        return x.level.wrap(bind(primitive, x.data, axis=params["axis"] + 1))
    return x.level.wrap(bind(primitive, x.data, axes=tuple(i + 1 for i in params["axes"])))


@batches(primitives.concatenate)
def _concatenate(lead: Batched, primitive: Primitive, *xs: Any, axis: int) -> Array:
    primitive.layout(*xs, axis=axis)
    return lead.level.wrap(bind(primitive, *map(lead.level.unwrap, xs), axis=axis + 1))


@batches(primitives.full)
def _full(like: Batched, primitive: Primitive, shape: Shape, **params: Any) -> Array:
    """One array for each example, since each may write its own values into it."""
    params = {**params, "shape": (like.level.size, *shape)}
    if isinstance(like.data, StandIn):
        return like.level.wrap(like.data.apply(primitive, (), params))
    return like.level.wrap(primitive.run(**params))


@batches(primitives.matmul)
def _matmul(lead: Batched, primitive: Primitive, x: Any, y: Any) -> Array:
    level, (shape, _) = lead.level, primitive.layout(x, y)
    if not level.owns(y) and y.ndim == 2:  # one tall product, not one per example
        return level.wrap((_rows(x.data) @ y).reshape(level.size, *shape))
    if not level.owns(x) and x.ndim == 2:
        return _matmul(lead, primitive, y.mT, x.T).mT

    def examples() -> Array:
        a, b = level.aligned(x, len(shape)), level.aligned(y, len(shape))
        return a * b if x.shape[-1] == 1 else a @ b

    def summed() -> Array:
        return _rows(x.data.swapaxes(1, 2)).T @ _rows(y.data)

    if level.open or len(shape) > 2:
        return level.wrap(examples())
    return Deferred(level, shape, x, examples, summed)


def _rows(x: Array) -> Array:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


_STACKED = "cholesky det eig eigh eigvals eigvalsh inv pinv qr slogdet svd"


@batches(*[getattr(np.linalg, name) for name in _STACKED.split()], np.linalg.solve)
def _on_stacks(lead: Batched, primitive: Primitive, *args: Any, **options: Any) -> Any:
    """Linear algebra takes stacks of matrices as it is."""
    level, matrices = lead.level, args[: 2 if primitive.run is np.linalg.solve else 1]
    settings = (*args[len(matrices) :], *options.values())
    if any(map(level.owns, settings)) or np.ndim(args[0]) < 2:
        return level.loop(primitive.run, *args, **options)
    if np.ndim(matrices[-1]) == 1:
        return np.linalg.solve(args[0], args[1][:, None])[..., 0]
    ndim = max(map(np.ndim, matrices))
    stacks = broadcast_stacks(*[level.aligned(x, ndim) for x in matrices])
    y = primitive.run(*stacks, *args[len(matrices) :], **options)
    return getattr(y, "_make", tuple)(map(level.wrap, y)) if isinstance(y, tuple) else level.wrap(y)


@batches(*[getattr(np.fft, name) for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")])
def _fourier(
    lead: Batched, primitive: Primitive, a: Any, n: Any = None, axis: int = -1, norm: Any = None
) -> Array:
    axis = np.lib.array_utils.normalize_axis_index(axis, a.ndim)
    return lead.level.wrap(primitive.run(a.data, n, axis + 1, norm))


@batches(np.sort, np.argsort, np.cumsum, np.cumprod)
def _along_axis(lead: Batched, primitive: Primitive, x: Any, *args: Any, **options: Any) -> Any:
    default = -1 if primitive.run in (np.sort, np.argsort) else None
    axis = args[0] if args else options.pop("axis", default)
    x, axis = (x.reshape(-1), 0) if axis is None else (x, axis)
    axis = np.lib.array_utils.normalize_axis_index(axis, x.ndim)
    return lead.level.wrap(primitive.run(x.data, axis + 1, *args[1:], **options))
