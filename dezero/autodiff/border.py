"""The border of the graph inside a transform, where code that was written for arrays runs."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from traceback import walk_tb
from typing import Any
from weakref import WeakValueDictionary, finalize

import numpy as np

from dezero import cuda, dtypes
from dezero.autodiff.arrays import Element, TracedArray, traced
from dezero.core.border import Border, DroppedDerivative, dropped_derivative, unfollowed_write
from dezero.core.config import current, using_state
from dezero.core.operation import Elementwise
from dezero.core.variable import Variable
from dezero.core.versions import owner_of
from dezero.cuda import Array
from dezero.functions.arrays.memory import set_class
from dezero.ir.batched import Batched, concrete

SMALL_MATRIX = 1024
MAX_COPIED_MATRIX = 1 << 16
"""A copy of a larger matrix would cost several times the product that it goes into."""

_LIBRARIES = {"numpy": "NumPy", "scipy": "SciPy"}
_STALE_BITS = 0x7FD5_A000
STALE = np.uint32(_STALE_BITS).view(np.float32)
"""A NaN with a mark in its spare bits, which arithmetic hands on."""


class TransformBorder(Border):
    """Such code does not know that it has Variables. No conversion may cut off a derivative.

    Attributes:
        copies: The latest copy of each matrix, by the id of the original.
        locked: The arrays that are read-only until the transform returns.
        spoiled: The arrays that hold `STALE` values until then, and `before` what they held.
        batches: Likewise the arrays of a `vmap`, each with what it held.
    """

    def __init__(self) -> None:
        self.copies: WeakValueDictionary[int, Array] = WeakValueDictionary()
        self.locked: WeakValueDictionary[int, Array] = WeakValueDictionary()
        self.spoiled: WeakValueDictionary[int, Array] = WeakValueDictionary()
        self.before: dict[int, Array] = {}
        self.batches: list[tuple[Batched, Batched]] = []
        self.has_spoiled = False

    def constant(self, array: Array, function: Any = None) -> Array:
        """A copy, because NumPy code often refills an array after it has used it."""
        is_numpy = type(array) is np.ndarray
        if not (current().record and (array.flags.writeable if is_numpy else cuda.is_cupy(array))):
            return array
        if isinstance(function, Elementwise) or array.ndim < 2 or array.size <= SMALL_MATRIX:
            return array.copy()
        if not is_numpy:
            return array
        if array.size > MAX_COPIED_MATRIX:
            for each in (owner_of(array), array):
                if each.flags.writeable:
                    each.flags.writeable, self.locked[id(each)] = False, each
            return array
        copy = self.copies.get(id(array))  # a loop that multiplies by it needs just one
        if copy is None or copy.dtype != array.dtype or not np.array_equal(copy, array):
            self.copies[id(array)] = copy = array.copy("K")
        return copy

    def spoil(self, array: Array) -> None:
        """Fill a plain array with NaNs, because `array += x` has put the sum elsewhere.

        Other names for the array, and its views, miss the update. None may be read unnoticed.
        """
        if isinstance(array, Batched):
            if dtypes.is_differentiable(array.dtype):
                self.batches.append((array, array.copy()))
                array[...], self.has_spoiled = STALE, True
            return
        owner = owner_of(array)
        if array.flags.writeable and dtypes.is_differentiable(owner.dtype):
            if self.spoiled.get(key := id(owner)) is not owner:
                self.spoiled[key], self.before[key] = owner, owner.copy()
                finalize(owner, self.before.pop, key, None)
            array[...], self.has_spoiled = STALE, True

    def check(self, results: Iterable[Variable]) -> None:
        """Raise if a result of the function was computed from a spoiled array."""
        error = unfollowed_write("`array += x`, or its kin,")
        for y in results if self.has_spoiled else ():
            values = concrete(y.values())
            if type(values) is np.ndarray and (nans := values[np.isnan(values)].real).size:
                if (nans.astype(np.float32).view(np.uint32) & 0x7FFF_FFFF == _STALE_BITS).any():
                    raise error
                warnings.warn(f"NaN, perhaps because {error}", stacklevel=2)

    def restore(self) -> None:
        """Undo what was done to the program's arrays."""
        for array in list(self.locked.values()):  # each owner comes before its views
            array.flags.writeable = True
        for key, array in list(self.spoiled.items()):
            np.copyto(array, self.before.pop(key), where=np.isnan(array))
        for batch, values in reversed(self.batches):
            batch[...] = values

    def new_array(self, x: Any) -> Any:
        return traced(x, is_array=True)

    def to_array(self, x: Any, dtype: Any, copy: bool | None) -> Array:
        """A scalar goes into an array of objects, so that `np.array([a, b])` holds Variables.

        A complex one does not: NumPy's `norm` and `imag` would take the objects for real numbers.
        """
        if dtype is not None and dtypes.is_integer_or_bool(np.dtype(dtype)):  # which are flat
            return np.array(x.values(), dtype)
        is_real_scalar = not x.shape and not dtypes.is_complex(x.dtype)
        if not (is_real_scalar and dtype in (None, object) and x._carries_derivative()):
            return super().to_array(x, dtype, copy)
        box = np.empty((), object)
        box[()] = x
        if isinstance(x, TracedArray):
            set_class(x, Element)
        return box

    def to_float(self, x: Any) -> float:
        if x._carries_derivative():
            raise dropped_derivative("float(), or a write into a plain array,")
        return super().to_float(x)

    def item(self, x: Any) -> Any:
        return x.reshape(())[()] if x._carries_derivative() else super().item(x)

    def tolist(self, x: Any) -> Any:
        if not x._carries_derivative():
            return super().tolist(x)
        return [row.tolist() for row in x] if x.ndim else x


@contextmanager
def inside_transform(**modes: Any) -> Iterator[TransformBorder]:
    """The state in which a transform calls the user's function."""
    border = TransformBorder()
    try:
        with using_state(transforms=current().transforms + 1, border=border, **modes):
            yield border
    except (TypeError, ValueError) as error:
        is_dropped = any(isinstance(e, DroppedDerivative) for e in (error, error.__cause__))
        if (is_dropped or "dtype('O')" in str(error)) and (library := _failing_library(error)):
            raise DroppedDerivative(
                f"{library}'s function has no rule, and would drop this Variable's derivative. "
                "Some work with `import dezero.numpy as np` or when imported from dezero.scipy: "
                "docs/numpy.md and docs/scipy.md list them. To leave the graph on purpose, pass "
                "dezero.stop_gradient(x)"
            ).with_traceback(error.__traceback__) from None
        if isinstance(error.__cause__, DroppedDerivative):  # NumPy's words for it hide the cure
            raise unfollowed_write().with_traceback(error.__traceback__) from None
        if border.locked and "read-only" in str(error):
            error.add_note(
                "A large plain matrix that went into a product must keep its values until the "
                "transform returns. Write into a copy, or use `import dezero.numpy as np`"
            )
        raise
    finally:
        border.restore()


def _failing_library(error: BaseException) -> str | None:
    """The library in whose function the error arose, if the program had called one."""
    library = None
    for frame, _ in walk_tb(error.__traceback__):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package != "dezero":
            library = (library or _LIBRARIES[package]) if package in _LIBRARIES else None
    return library


def on_plain_values() -> AbstractContextManager[None]:
    """The state for a user's rule that gets arrays, whatever transform is around it."""
    return using_state(transforms=0, border=Border(), variable_class=None)
