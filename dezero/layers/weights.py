"""Matches stored arrays with a layer's Parameters. All is checked before anything is changed."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dezero import cuda
from dezero.core.variable import Parameter
from dezero.cuda import Array
from dezero.dtypes import accumulator
from dezero.utils.storage import File, Layout

if TYPE_CHECKING:
    from dezero.layers.layer import Layer


class Slot(NamedTuple):
    """A Parameter, and what may be loaded into it. None stands for what is not yet known."""

    param: Parameter
    shape: tuple[int | None, ...] | None
    dtype: Any


def slot_of(layer: Layer, name: str, param: Parameter) -> Slot:
    """The slot of the Parameter that `layer` holds under `name`."""
    if param._raw is None:
        return Slot(param, layer.lazy_shape(name), getattr(layer, "dtype", None))
    return Slot(param, param.shape, param.dtype)


def slots_of(layer: Layer, outer: tuple[int, ...] = ()) -> dict[str, Slot]:
    """Each Parameter under every path to it that runs through no layer twice."""
    slots: dict[str, Slot] = {}
    outer = (*outer, id(layer))
    for name, member in layer.named_members():
        if isinstance(member, Parameter):
            found = {name: slot_of(layer, name, member)}
        else:
            inner = {} if id(member) in outer else slots_of(member, outer)
            found = {f"{name}/{path}": slot for path, slot in inner.items()}
        for path, slot in found.items():
            if slots.setdefault(path, slot).param is not slot.param:
                raise ValueError(f"{type(layer).__name__} has two Parameters named {path}")
    return slots


def with_suffix(path: File, must_exist: bool = False) -> File:
    """`path` with `.npz` added unless it has a known suffix, as `np.savez` does."""
    if not isinstance(path, str | os.PathLike):
        return path
    if Path(path).suffix.lower() in (".npz", ".safetensors"):
        return path
    longer = os.fspath(path) + ".npz"
    return path if must_exist and not os.path.exists(os.path.expanduser(longer)) else longer


def load(
    slots: Mapping[str, Slot],
    layouts: Mapping[str, Layout | None],
    read: Callable[[str], Array],
    strict: bool,
    title: str,
) -> list[str]:
    """Fill `slots` with the arrays that `read` gives. Returns the names that did not match."""
    problems = _mismatches(slots, layouts)
    if strict:
        refuse(title, problems)
    wanted = {name: x for name, x in layouts.items() if x is not None and name not in problems}
    # The book's package widens a float32 model to float64. If that is undone for some weights, it
    # is also undone for those that state no dtype, such as a lazy BatchNorm's.
    known = [(x.dtype, slots[name].dtype) for name, x in wanted.items()]
    casts = {old: new for old, new in known if new is not None and old != new}
    loaded: dict[Parameter, tuple[str, Array]] = {}
    conflicts = {}
    for name, layout in wanted.items():
        param, _, dtype = slots[name]
        dtype = casts.get(layout.dtype, layout.dtype) if dtype is None else dtype
        try:
            with np.errstate(over="raise"):
                x = read(name).astype(dtype, order="C", copy=False)
        except FloatingPointError:
            conflicts[name] = f"its values are too large for {np.dtype(dtype)}"
            continue
        first, twin = loaded.setdefault(param, (name, x))
        if twin is not x and not np.array_equal(twin, x, equal_nan=True):
            conflicts[name] = f"tied to {first} in the model, but their stored values differ"
    refuse(title, conflicts)

    held = (slot.param._raw for slot in slots.values() if slot.param._raw is not None)
    any_data = next(held, None)  # a lazy Parameter goes to the device of the others
    moved = {
        param: cuda.get_array_module(any_data if param._raw is None else param).asarray(x)
        for param, (_, x) in loaded.items()
    }
    for param, x in moved.items():
        param.data = x
    return list(problems)


def _mismatches(slots: Mapping[str, Slot], layouts: Mapping[str, Layout | None]) -> dict[str, str]:
    present = {slot.param for name, slot in slots.items() if name in layouts}
    problems = {}
    for name, slot in slots.items():
        if slot.param not in present:  # one name is enough for a tied Parameter
            problems[name] = "in the model, but not stored"
        elif name in layouts and (problem := _mismatch(slot, layouts[name])):
            problems[name] = problem
    return problems | {
        name: "stored, but not in the model" for name in layouts if name not in slots
    }


def _mismatch(slot: Slot, layout: Layout | None) -> str | None:
    if layout is None:
        return None if slot.param._raw is None else "stored before its layer's first call"
    if slot.shape is not None and not fits(layout.shape, slot.shape):
        return f"stored with shape {layout.shape}, but the model needs {format_shape(slot.shape)}"
    dtype = np.dtype(float if slot.dtype is None else slot.dtype)
    if not np.can_cast(accumulator(layout.dtype), accumulator(dtype), "same_kind"):
        return f"stored as {layout.dtype}, but the model needs {dtype}"
    return None


def fits(shape: tuple[int, ...], needed: tuple[int | None, ...]) -> bool:
    """Whether `shape` is the one that is needed, in which None stands for any length."""
    pairs = zip(needed, shape, strict=False)
    return len(shape) == len(needed) and all(n in (None, m) for n, m in pairs)


def format_shape(shape: tuple[int | None, ...] | None) -> str:
    """A shape as text, with `?` for what the first call will decide."""
    return str(shape).replace("None", "?")


def refuse(title: str, problems: Mapping[str, str]) -> None:
    """Raise a ValueError that lists the problems by name, if there are any."""
    if problems:
        lines = "".join(f"\n  {name}: {problem}" for name, problem in problems.items())
        raise ValueError(f"{title}, so nothing was loaded:{lines}")
