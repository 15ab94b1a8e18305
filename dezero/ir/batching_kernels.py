"""Batch rules for kernels. Most need none, because their references run on stand-ins."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dezero import cuda
from dezero.cuda import Array
from dezero.ir.batched import BatchingError, Deferred, Level, rules
from dezero.ir.batching import batches
from dezero.kernels import checks, convolution, indexing, pooling, random, segments, windows
from dezero.kernels.dispatch import Kernel
from dezero.kernels.reduction import Shape
from dezero.kernels.scipy_calls import call_scipy


@batches("kernel")
def _kernel(level: Level, kernel: Kernel, args: tuple[Any, ...]) -> Any:
    updates_in_place = kernel.reference.__annotations__.get("return", "") in (None, "None")
    if not updates_in_place:
        try:
            return kernel.reference(*args)
        except BatchingError:  # it needs concrete arrays
            pass
    return level.loop(kernel, *args)


def _draw(kernel: Kernel, level: Level, like: Array, shape: Shape, *bounds: int) -> Array:
    return level.wrap(kernel(like.data, (level.size, *shape), *bounds))


for _each in random.DRAWS:
    batches(_each)(functools.partial(_draw, _each))


@batches(checks.check_range)
def _check_range(level: Level, x: Array, *limits: Any) -> Array:
    return level.wrap(checks.check_range(x.data, *limits))


@batches(call_scipy)
def _scipy(level: Level, f: Any, shape: Shape, dtype: Any, takes_stacks: bool, *xs: Any) -> Array:
    if not takes_stacks:
        return level.loop(call_scipy, f, shape, dtype, False, *xs)
    stacks = [level.aligned(x, len(shape)) for x in xs]
    return level.wrap(call_scipy(f, (level.size, *shape), dtype, True, *stacks))


def _by_samples(kernel: Kernel, images: int) -> Callable[..., Any]:
    """For a kernel whose first arguments are images (N, ...): the examples join the samples."""

    def rule(level: Level, *args: Any) -> Any:
        if any(map(level.owns, args[images:])):
            return level.loop(kernel, *args)
        samples = len(args[0])
        joined = [
            level.unwrap(x).reshape(level.size * samples, *x.shape[1:]) for x in args[:images]
        ]

        def split(y: Array) -> Array:
            return level.wrap(y.reshape(level.size, samples, *y.shape[1:]))

        y = kernel(*joined, *args[images:])
        return tuple(map(split, y)) if isinstance(y, tuple) else split(y)

    return rule


for _kernels, _images in [
    ((convolution.conv2d, convolution.deconv2d), 1),
    ((pooling.max_pool, pooling.average_pool, pooling.average_unpool), 1),
    ((pooling.pick, pooling.unpick), 2),
]:
    rules.update({kernel: _by_samples(kernel, _images) for kernel in _kernels})


# These references fill an array of their own, into which CuPy would not take a stand-in.
rules[windows.unfold] = lambda level, *args: level.loop(windows.unfold, *args)
rules[windows.fold] = lambda level, *args: level.loop(windows.fold, *args)


@batches(convolution.conv2d_backward_weight)
def _filters(level: Level, gy: Array, x: Array, size: Shape, *settings: Any) -> Array:
    kernel = convolution.conv2d_backward_weight

    def examples() -> Array:
        return level.loop(kernel, gy, x, size, *settings).data

    def summed() -> Array:
        joined = [level.unwrap(a).reshape(level.size * len(a), *a.shape[1:]) for a in (gy, x)]
        return kernel(*joined, size, *settings)

    if level.open or not (level.owns(gy) and gy.dtype == x.dtype):
        return level.wrap(examples())
    return Deferred(level, (gy.shape[1], x.shape[1] // settings[-1], *size), gy, examples, summed)


@batches(indexing.gather)
def _gather(level: Level, x: Array, *index: Any) -> Array:
    if indexing.is_basic(index):
        return level.wrap(x.data[:, *index])
    if not any(map(level.owns, index)):
        y = indexing.gather(np.moveaxis(x.data, 0, -1), *_with_batch_last(index))
        return level.wrap(np.moveaxis(y, -1, 0))
    if any(map(_is_mask, index)):
        return level.loop(indexing.gather, x, *index)
    rows, index, front, place = _per_example(level, x.ndim, index)
    y = indexing.gather(level.unwrap(x), rows, *index)
    return level.wrap(np.moveaxis(y, front, place))


@batches(indexing.scatter)
def _scatter(level: Level, values: Array, shape: Shape, *index: Any) -> Array:
    if indexing.is_basic(index):
        return level.wrap(indexing.scatter(values.data, (level.size, *shape), slice(None), *index))
    if not any(map(level.owns, index)):
        last = np.moveaxis(values.data, 0, -1)
        y = indexing.scatter(last, (*shape, level.size), *_with_batch_last(index))
        return level.wrap(np.moveaxis(y, -1, 0))
    if any(map(_is_mask, index)):
        return level.loop(indexing.scatter, values, shape, *index)
    rows, index, front, place = _per_example(level, len(shape), index)
    moved = np.moveaxis(level.unwrap(values), place, front)

    def examples() -> Array:
        return indexing.scatter(moved, (level.size, *shape), rows, *index)

    def summed() -> Array:
        return indexing.scatter(moved, (1, *shape), rows * 0, *index)[0]

    if level.open or not level.owns(values):
        return level.wrap(examples())
    return Deferred(level, shape, values, examples, summed)


@batches(segments.segment_max)
def _segment_max(level: Level, x: Array, ids: Array, count: int) -> Array:
    """Each example's segments get numbers of their own."""
    first = count * cuda.get_array_module(x).arange(level.size)[:, None]
    rows = level.unwrap(x).reshape(level.size * len(x), *x.shape[1:])
    y = segments.segment_max(rows, (level.unwrap(ids) + first).reshape(-1), level.size * count)
    return level.wrap(y.reshape(level.size, count, *x.shape[1:]))


def _is_mask(item: Any) -> bool:
    return isinstance(item, bool) or getattr(item, "dtype", None) == np.bool_


def _with_batch_last(index: tuple[Any, ...]) -> tuple[Any, ...]:
    """A last axis stays last, wherever NumPy puts the axes of the index arrays."""
    return (*index, *[...] * all(item is not ... for item in index), slice(None))


def _per_example(level: Level, ndim: int, index: tuple[Any, ...]) -> tuple[Any, ...]:
    """An index that differs between examples, as one index into the whole batch.

    Returns the index of the batch axis, the rest of the index, the axes of the result that the
    index arrays then make, and where those belong in an example's result.
    """
    arrays = [i for i, item in enumerate(index) if not _is_basic(item)]
    depth = max(np.ndim(index[i]) for i in arrays)
    skipped = ndim - sum(item is not None and item is not ... for item in index)
    adjacent = arrays[-1] - arrays[0] < len(arrays)  # else NumPy puts their axes first
    before = sum(skipped if item is ... else 1 for item in index[: arrays[0]]) if adjacent else 0
    xp = cuda.get_array_module(next(filter(level.owns, index)))
    rows = xp.arange(level.size).reshape(level.size, *(1,) * depth)
    front = list(range(1, depth + 1))
    return rows, [level.aligned(item, depth) for item in index], front, [i + before for i in front]


def _is_basic(item: Any) -> bool:
    return item is None or item is ... or isinstance(item, slice)
