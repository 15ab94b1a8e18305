"""`x[index] = values`, and NumPy's functions that write into an array."""

import dis
import inspect
import operator
from typing import Any

import numpy as np

from dezero import dtypes
from dezero.core import versions
from dezero.core.border import unfollowed_write
from dezero.core.config import current
from dezero.core.dispatch import implements, table
from dezero.core.operands import as_operand, raw
from dezero.core.operators import ArrayLike
from dezero.core.variable import Parameter, Variable, as_input
from dezero.functions.arguments import arange_for, as_indices
from dezero.functions.arrays.assignment import AddAt, Assign, Write
from dezero.functions.arrays.indexing import frozen_index, get_item
from dezero.functions.arrays.memory import Window, as_window
from dezero.functions.arrays.positions import Index, unravel
from dezero.functions.arrays.views import parent_of
from dezero.functions.elementwise.selection import wrap_or_clip
from dezero.ir.arranging import picked_shape
from dezero.ir.standin import StandIn
from dezero.kernels import indexing
from dezero.kernels.reduction import broadcasts_to

WRITERS = frozenset({np.copyto, np.put, np.putmask, np.place, np.put_along_axis, np.fill_diagonal})


def set_item(x: Any, index: Any, values: Any) -> None:
    """`x[index] = values`."""
    _write(Assign, x, frozen_index(index), values)


@implements(operator.setitem)
def _set_item_unless_shuffled(x: Any, index: Any, values: Any) -> None:
    """NumPy shuffles what is no ndarray by `x[i], x[j] = x[j], x[i]`. Rows are views, so that
    would copy one row over the other.
    """
    is_row = type(index) is int and isinstance(values, Variable) and values.ndim
    if is_row and _is_assigned_by_native_code():
        raise TypeError(
            "NumPy's shuffle would lose rows of an array that can hold a derivative. Write "
            "x[...] = x[rng.permutation(len(x))], or use np.random.shuffle from dezero.numpy"
        )
    set_item(x, index, values)


def _is_assigned_by_native_code() -> bool:
    """Whether the Python code that has led to `__setitem__` shows no such assignment."""
    frame: Any = inspect.currentframe()
    frame = frame.f_back.f_back
    while frame.f_code.co_name == "__setitem__":
        frame = frame.f_back
    code = frame.f_code
    is_statement = dis.opname[code.co_code[frame.f_lasti]] == "STORE_SUBSCR"
    return not (is_statement or {"setitem", "__setitem__"}.intersection(code.co_names))


def _check_target(x: Any, how: str = "an assignment") -> None:
    if not isinstance(x, ArrayLike):
        raise unfollowed_write(how)
    if not isinstance(x, Variable):
        raise TypeError("a Dual cannot be changed in place: use dezero.jvp")


def _write(kind: type[Write], x: Any, index: Index, values: Any) -> None:
    _check_target(x)
    if kind is Assign and isinstance(x, Window) and x.shows(index, values):
        return  # the second half of `x[index] += ...`, whose first half has done the work
    values = _fitted(x, values)
    if _is_a_weight(x, values):
        (indexing.add_at if kind is AddAt else operator.setitem)(x.data, index, raw(values))
        versions.note_write_in_place(x.data)
    elif _is_unknown_mask(index) and kind is Assign and not values.ndim:
        mask = index[0].reshape(index[0].shape + (1,) * (x.ndim - index[0].ndim))
        as_window(x).write(Assign, (...,), np.where(mask, values, x))
    else:
        values = _shaped(values, picked_shape(x.shape, index), exactly=kind is AddAt)
        as_window(x).write(kind, index, values)


def _fitted(x: Variable, values: Any) -> Variable:
    """`values` as they are now, in the dtype of `x`."""
    if not isinstance(values, ArrayLike):
        like = None if x.array_module is np else x.array_module.empty(0, x.dtype)
        values = as_operand(x.dtype.type(values) if type(values) in (int, float) else values, like)
        values = as_input(values.copy() if type(values) is np.ndarray else values)  # it may change
    if not isinstance(values, Variable):
        raise TypeError("a Dual cannot be written into an array: use dezero.jvp")
    values = Variable.new_handle(values._node) if current().enable_backprop else values.detach()
    return values.astype(x.dtype, copy=False)


def _shaped(values: Variable, shape: tuple[int, ...], exactly: bool) -> Any:
    """`values` in a shape that broadcasts to `shape`. They may have more axes, of length 1."""
    extra = values.ndim - len(shape)
    if extra > 0 and values.shape[:extra] == (1,) * extra:
        values = values.reshape(values.shape[extra:])
    if not broadcasts_to(values.shape, shape):
        raise ValueError(f"assignment: values of shape {values.shape} do not fit into {shape}")
    return np.broadcast_to(values, shape) if exactly else values


def _is_unknown_mask(index: Index) -> bool:
    """Under `vmap` and `compile`, the number of elements that a mask picks is not known."""
    return len(index) == 1 and isinstance(index[0], StandIn) and dtypes.is_bool(index[0].dtype)


def _is_a_weight(x: Variable, values: Variable) -> bool:
    """Whether the write sets up a leaf, which stays one, and is no step of a computation."""
    if isinstance(x, Window):
        return False
    base, state = x._node, current()
    while (parent := parent_of(base)) is not None:
        base = parent
    is_parameter = isinstance(base.handle and base.handle(), Parameter)
    is_leaf = base.kind is not None and base.creator is None and not state.transforms
    if is_leaf and not state.enable_backprop and (base.requires_grad or is_parameter):
        return True
    if is_parameter and (not is_leaf or base.requires_grad or values.requires_grad):
        raise TypeError(
            "a write into a Parameter would take it out of training. To set weights, write under "
            "dezero.no_grad(); to compute with changed weights, write into its copy()"
        )
    return is_parameter


def ufunc_at(ufunc: Any, a: Any, indices: Any, *b: Any) -> None:
    """`ufunc.at(a, indices, b)`: a place that is named several times is changed as many times."""
    index = frozen_index(indices)
    _check_target(a, f"np.{ufunc.__name__}.at")
    if ufunc is np.add or ufunc is np.subtract:
        values = _fitted(a, b[0])
        return _write(AddAt, a, index, values if ufunc is np.add else -values)
    places = _coordinates(a, index)
    operands = [np.broadcast_to(_fitted(a, x), picked_shape(a.shape, index)).reshape(-1) for x in b]
    turns = _turns(np.ravel_multi_index(places, a.shape))
    for turn in range(turns.max(initial=-1) + 1):  # In one turn, no place comes twice.
        (now,) = np.nonzero(turns == turn)
        at = tuple(axis[now] for axis in places)
        set_item(a, at, ufunc(get_item(a, at), *[x[now] for x in operands]))


def _coordinates(a: Variable, index: Index) -> tuple[Any, ...]:
    """For each axis of `a`, a vector with the places of the elements of `a[index]`."""
    grids = np.broadcast_arrays(*np.ix_(*map(range, a.shape)))
    return tuple(np.ravel(grid[index]) for grid in grids)


def _turns(places: Any) -> Any:
    """For each entry, how many times its place has come before."""
    order = np.argsort(places, kind="stable")
    turns = np.empty_like(order)
    turns[order] = np.arange(len(order)) - np.searchsorted(places[order], places[order])
    return turns


table[np.ufunc.at] = ufunc_at


@implements(np.copyto)
def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    if hasattr(src, "dtype") and not np.can_cast(src.dtype, dst.dtype, casting):
        raise TypeError(f"cannot write {src.dtype} into {dst.dtype} with casting={casting!r}")
    _check_target(dst)
    set_item(dst, ..., src if where is True else np.where(where, src, dst))


@implements(np.put)
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    """Write `v`, repeated as needed, at places of the flattened array."""
    places = wrap_or_clip(as_indices("put", None, ind), a.size, mode).reshape(-1)
    if places.size and np.size(v):
        if not isinstance(places, StandIn) and not -a.size <= places.min() <= places.max() < a.size:
            raise IndexError(f"put: an index is out of bounds for an array of size {a.size}")
        set_item(a, unravel(places % a.size, a.shape), _repeated(v, places.size))


def _repeated(values: Any, count: int) -> Any:
    return np.resize(as_input(values), count)


@implements(np.putmask)
def _putmask(a: Any, /, mask: Any, values: Any) -> None:
    _copyto(a, _repeated(values, a.size).reshape(a.shape), "unsafe", _mask_for("putmask", a, mask))


@implements(np.place)
def _place(arr: Any, mask: Any, vals: Any) -> None:
    mask = _mask_for("place", arr, mask)
    set_item(arr, mask, _repeated(vals, int(mask.sum())))


def _mask_for(name: str, a: Any, mask: Any) -> Any:
    mask = raw(as_operand(mask))
    if mask.size != a.size:
        raise ValueError(f"{name}: the mask has {mask.size} elements and the array {a.size}")
    return mask.reshape(a.shape).astype(bool)


@implements(np.put_along_axis)
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    if axis is None:
        return put(arr, indices, values)
    index = list(np.ix_(*[arange_for(arr, n) for n in arr.shape]))
    index[axis] = raw(indices)
    set_item(arr, tuple(index), values)


@implements(np.fill_diagonal)
def _fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ValueError(f"fill_diagonal: needs a matrix or axes of one length, not {a.shape}")
    step = sum(a.shape[-1] ** i for i in range(a.ndim))
    end = a.size if wrap or a.ndim > 2 else min(a.size, a.shape[1] ** 2)
    put(a, np.arange(0, end, step), val)


class Flat:
    """`x.flat`: the elements of an array in C order, to read and to write."""

    def __init__(self, x: Any) -> None:
        self.x = x

    def __len__(self) -> int:
        return self.x.size

    def __getitem__(self, index: Any) -> Any:
        places = self._places(index)
        return self.x[unravel(places, self.x.shape)]

    def __setitem__(self, index: Any, values: Any) -> None:
        put(self.x, self._places(index), values)

    def _places(self, index: Any) -> Any:
        if isinstance(index, int | np.integer):
            return range(len(self))[index]
        return np.arange(len(self))[index]


table["flat"] = Flat
