"""Rules for shapes, slices and indexing."""

import math
from typing import Any

import numpy as np

from dezero.dtypes import is_bool
from dezero.export.arithmetic import usual
from dezero.export.builder import Builder, NoForm, Open, Tensor, rule
from dezero.kernels import checks, indexing, segments

_INT64 = np.dtype(np.int64)
FAR = 1 << 62  # past either end of any axis

rule("reshape")(Builder.reshape)
rule("transpose")(Builder.transpose)


@rule("broadcast_to")
def _broadcast_to(g: Builder, x: Any, shape: Any) -> str:
    return g.op("Expand", x, shape)


@rule("full")
def _full(g: Builder, shape: Any, value: Any, gpu: bool) -> str:
    return g.op("Expand", value, shape)


@rule("concatenate")
def _concatenate(g: Builder, *xs: Tensor, axis: int) -> str:
    return g.op("Concat", *xs, axis=axis)


@rule(checks.check_range)
def _check_range(g: Builder, x: Tensor, *limits: Any) -> Tensor:
    return x


@rule("slice")
def _slice(g: Builder, x: Any, ranges: tuple[slice, ...]) -> str:
    """The ranges come as slices, whose ends may be Open."""
    cuts = [(i, s) for i, s in enumerate(ranges) if s != slice(0, x.shape[i], 1)]
    if not cuts:
        return x.name
    stops = [-FAR if isinstance(s.stop, int) and s.stop < 0 else s.stop for _, s in cuts]
    starts, steps = [s.start for _, s in cuts], [s.step for _, s in cuts]
    return g.op("Slice", x, starts, stops, [i for i, _ in cuts], steps)


@rule(indexing.gather)
def _gather(g: Builder, x: Tensor, *index: Any) -> str:
    """NumPy's rules: slices first, then all arrays and integers at once."""
    items = [part for item in index for part in _as_positions(g, item)]
    at = next((i for i, item in enumerate(items) if item is ...), len(items))
    spare = x.ndim - sum(item is not None and item is not ... for item in items)
    listed = [i for i, item in enumerate(items) if isinstance(item, Tensor)]
    together = listed[-1] - listed[0] < len(listed)
    items[at : at + 1] = [slice(None)] * spare
    name = x.name
    if new_axes := [i for i, item in enumerate(items) if item is None]:
        name = g.op("Unsqueeze", name, new_axes)
    for axis, item in enumerate(items):
        if isinstance(item, slice) and item != slice(None):
            step = 1 if item.step is None else item.step
            first, last = (FAR, -FAR) if isinstance(step, int) and step < 0 else (0, FAR)
            start = first if item.start is None else item.start
            stop = last if item.stop is None else item.stop
            name = g.op("Slice", name, [start], [stop], [axis], [step])
    axes = [i for i, item in enumerate(items) if isinstance(item, Tensor)]
    if len(axes) == 1:
        return g.op("Gather", name, items[axes[0]], axis=axes[0])
    rest = [i for i in range(len(items)) if i not in axes]
    depth, place = max(items[i].ndim for i in axes), axes[0] if together else 0
    joint = g.y.shape[place : place + depth]
    columns = [g.op("Unsqueeze", g.op("Expand", items[i], joint), [-1]) for i in axes]
    name = g.op(
        "GatherND", g.op("Transpose", name, perm=axes + rest), g.op("Concat", *columns, axis=-1)
    )
    order = [*range(depth, depth + place), *range(depth), *range(depth + place, depth + len(rest))]
    return g.op("Transpose", name, perm=order) if place else name


def _as_positions(g: Builder, item: Any) -> list[Any]:
    if item is None or item is ... or isinstance(item, slice):
        return [item]
    item = g.tensor(item)
    if not is_bool(item.dtype):
        return [g.tensor(item, _INT64)]
    if item.array is None or not item.ndim:
        raise NoForm("with this mask")
    return [g.tensor(found, _INT64) for found in item.array.nonzero()]


def positions(g: Builder, shape: Any) -> Tensor:
    """An array of `shape` in which each element holds its own flat position."""
    size = math.prod(shape)
    flat = g.op("Range", np.int64(0), g.tensor(size, _INT64), np.int64(1))
    return g.reshape(Tensor(flat, (size,), _INT64), shape)


def _write(g: Builder, x: Any, places: str, values: Any, **attributes: Any) -> str:
    """`x` with `values` at the flat positions `places`."""
    dtype = usual(g.y.dtype)
    spread = g.op("Expand", g.tensor(values, dtype), g.op("Shape", places))
    flat = [g.op("Reshape", each, [-1]) for each in (g.tensor(x, dtype), places, spread)]
    written = Tensor(g.op("ScatterElements", *flat, **attributes), (None,), dtype)
    return g.narrowed(g.reshape(written, g.y.shape).name, dtype)


def _indexed_positions(g: Builder, index: Any, picked: Any) -> str:
    """The flat positions in `y` that an index picks, in the shape `picked`."""
    y = g.y
    g.y = Tensor("", picked, _INT64)
    places = _gather(g, positions(g, y.shape), *index)
    g.y = y
    return places


@rule("set_slice")
def _set_slice(g: Builder, x: Tensor, values: Tensor, ranges: Any) -> str:
    return _write(g, x, _slice(g, positions(g, x.shape), ranges), values)


@rule("assigned")
def _assigned(g: Builder, x: Tensor, index: Any, values: Any) -> str:
    if sum(not isinstance(item, slice | None) and item is not ... for item in index) > 1:
        shapes = {item.shape for item in index if isinstance(item, Tensor)} - {()}
        if len(shapes) != 1 or not all(isinstance(item, Tensor | int) for item in index):
            raise NoForm("with this mixture of indices")
        return _write(g, x, _indexed_positions(g, index, shapes.pop()), values)
    return _write(g, x, _indexed_positions(g, index, ()), values)


@rule(indexing.scatter)
def _scatter(g: Builder, values: Tensor, shape: Any, *index: Any) -> str:
    zeros = Tensor(g.op("Expand", np.zeros((), g.y.dtype), shape), shape, g.y.dtype)
    return _write(g, zeros, _indexed_positions(g, index, values.shape), values, reduction="add")


@rule(segments.segment_max)
def _segment_max(g: Builder, x: Tensor, ids: Tensor, count: int | Open) -> str:
    lowest = np.array(segments.lowest(x.dtype), x.dtype)
    start = Tensor(g.op("Expand", lowest, g.y.shape), g.y.shape, x.dtype)
    return _write(g, start, _indexed_positions(g, [ids], x.shape), x, reduction="max")


def _top(g: Builder, x: Tensor, axis: int | None) -> Any:
    x, axis = (g.reshape(x, g.y.shape), 0) if axis is None else (x, axis)
    wide = g.tensor(x, usual(x.dtype))
    return g.op("TopK", wide, [x.shape[axis]], axis=axis, largest=0, results=2)


@rule("argsort")
def _argsort(g: Builder, x: Tensor, axis: int | None = -1, **_: Any) -> str:
    return _top(g, x, axis)[1]


@rule("sort")
def _sort(g: Builder, x: Tensor, axis: int | None = -1, **_: Any) -> str:
    return g.narrowed(_top(g, x, axis)[0], usual(x.dtype))


@rule("take_along_axis")
def _take_along_axis(g: Builder, x: Tensor, indices: Tensor, axis: int = -1) -> str:
    if axis is None:
        raise NoForm("with axis=None")
    shape = [*g.y.shape]
    shape[axis] = x.shape[axis]
    places = g.op("Expand", g.tensor(indices, _INT64), g.y.shape)
    return g.op("GatherElements", g.op("Expand", x, shape), places, axis=axis)


@rule("tile")
def _tile(g: Builder, x: Tensor, reps: Any) -> str:
    reps = list(reps) if isinstance(reps, list | tuple) else [reps]
    x = g.reshape(x, (1,) * (g.y.ndim - x.ndim) + x.shape)
    return g.op("Tile", x, [1] * (g.y.ndim - len(reps)) + reps)


@rule("repeat")
def _repeat(g: Builder, x: Tensor, repeats: Any, axis: int | None = None) -> Tensor:
    if not isinstance(repeats, int | Open):
        raise NoForm("with a count for each element")
    shape, end = ((math.prod(x.shape),), 1) if axis is None else (x.shape, axis % x.ndim + 1)
    wide = (*shape[:end], repeats, *shape[end:])
    name = g.op("Expand", g.reshape(x, (*shape[:end], 1, *shape[end:])), wide)
    return g.reshape(Tensor(name, wide, x.dtype), g.y.shape)


@rule("pad")
def _pad(
    g: Builder, x: Tensor, pad_width: Any, mode: str = "constant", constant_values: Any = 0
) -> str:
    if mode not in ("constant", "edge", "reflect", "wrap") or not np.isscalar(constant_values):
        raise NoForm(f"with mode={mode!r} and these values")
    widths = np.broadcast_to(getattr(pad_width, "array", pad_width), (x.ndim, 2))
    return g.op("Pad", x, widths.T.ravel().tolist(), g.tensor(constant_values, x.dtype), mode=mode)


@rule("triu")
def _triu(g: Builder, x: Tensor, k: int = 0, upper: int = 1) -> str:
    x = Tensor(g.op("Expand", x, g.y.shape), g.y.shape, x.dtype) if x.ndim < 2 else x
    return g.within(usual(x.dtype), "Trilu", x, np.int64(k), upper=upper)


@rule("tril")
def _tril(g: Builder, x: Tensor, k: int = 0) -> str:
    return _triu(g, x, k, upper=0)
