"""Operations that pick each element from one of their inputs."""

from typing import Any

import numpy as np

from dezero.core.backward import BackwardPass
from dezero.core.dispatch import implements, table
from dezero.core.operation import Elementwise
from dezero.core.variable import Variable, as_operand, raw
from dezero.cuda import Array
from dezero.dtypes import finfo, is_complex, is_float, is_half, is_integer
from dezero.functions.arguments import as_indices, as_inputs
from dezero.functions.elementwise import masking
from dezero.kernels import activation
from dezero.kernels.checks import check_range

__all__ = ["Clip", "clip", "maximum", "minimum", "where"]


class Where(Elementwise):
    """x0 where the condition holds, otherwise x1."""

    takes_complex = True

    def __init__(self, condition: Array) -> None:
        self.condition = condition

    def forward(self, x0: Array, x1: Array) -> Array:
        y: Array = np.where(self.condition, x0, x1)
        if type(x0) is float and hasattr(x1, "dtype") and is_half(x1.dtype):
            return y.astype(x1.dtype, copy=False)  # NumPy widens bfloat16 beside a first float
        return y

    def gx0(self, gy: Array, y: Array, x0: Array, x1: Array) -> Array:
        return np.where(self.condition, gy, 0)

    def gx1(self, gy: Array, y: Array, x0: Array, x1: Array) -> Array:
        return np.where(self.condition, 0, gy)

    def pull(self, backward: BackwardPass, *args: Any, **unused: Any) -> Any:
        masking.mask(backward, self.sources)
        return super().pull(backward, *args)


@implements(np.where)
def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    """`x` where `condition` holds, otherwise `y`.

    The branch that is not selected gets gradient 0, even where its own derivative is NaN.
    """
    if x is None and y is None:
        return table[np.nonzero](condition)
    if x is None or y is None:
        raise ValueError("where: give both x and y, or neither")
    like = next((raw(v) for v in (x, y) if hasattr(v, "shape")), None)
    return Where(raw(as_operand(condition, like)).astype(bool))(x, y)


def _share(gy: Array, x: Array, other: Array, y: Array) -> Array:
    """The part of `gy` that goes to `x`: all if it was picked, half in a tie."""
    picked = np.where((x == y) | (x != x), gy, 0)
    return np.where(x == other, picked * 0.5, picked)


class Maximum(Elementwise):
    """The greater of x0 and x1."""

    takes_complex = True

    def forward(self, x0: Array, x1: Array) -> Array:
        return np.maximum(x0, x1)

    def gx0(self, gy: Array, y: Array, x0: Array, x1: Array) -> Array:
        return _share(gy, x0, x1, y)

    def gx1(self, gy: Array, y: Array, x0: Array, x1: Array) -> Array:
        return _share(gy, x1, x0, y)


@implements(np.maximum)
def maximum(x0: Any, x1: Any) -> Variable:
    """The greater of each pair. A tie shares the gradient equally."""
    return Maximum()(x0, x1)


class Minimum(Maximum):
    """The lesser of x0 and x1."""

    def forward(self, x0: Array, x1: Array) -> Array:
        return np.minimum(x0, x1)


@implements(np.minimum)
def minimum(x0: Any, x1: Any) -> Variable:
    """The lesser of each pair. A tie shares the gradient equally."""
    return Minimum()(x0, x1)


class Fmax(Elementwise):
    """The greater of x0 and x1, or the one that is not NaN."""

    takes_complex = True

    def forward(self, x0: Array, x1: Array) -> Array:
        return np.fmax(x0, x1)

    def gx0(self, gy: Array, y: Array, x0: Array, x1: Array) -> Array:
        return np.where(x0 != x0, 0, _share(gy, x0, x1, y))

    def gx1(self, gy: Array, y: Array, x0: Array, x1: Array) -> Array:
        return self.gx0(gy, y, x1, x0)


class Fmin(Fmax):
    """The lesser of x0 and x1, or the one that is not NaN."""

    def forward(self, x0: Array, x1: Array) -> Array:
        return np.fmin(x0, x1)


implements(np.fmax)(lambda x0, x1: Fmax()(x0, x1))
implements(np.fmin)(lambda x0, x1: Fmin()(x0, x1))


class Clip(Elementwise):
    """x limited to constant bounds, either of which may be None."""

    takes_complex = True

    def __init__(self, x_min: Any, x_max: Any) -> None:
        self.x_min, self.x_max = x_min, x_max

    def forward(self, x: Array) -> Array:
        low, high = self.x_min, self.x_max
        if is_integer(x.dtype):  # NumPy refuses a Python integer that the dtype cannot hold
            low = max(low, np.iinfo(x.dtype).min) if type(low) is int else low
            high = min(high, np.iinfo(x.dtype).max) if type(high) is int else high
        return activation.clip(x, low, high)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return activation.clip_backward(gy, x, self.x_min, self.x_max)


def clip(x: Any, x_min: Any, x_max: Any) -> Variable:
    """`x` limited to [x_min, x_max]; None leaves a side open. On a bound, `x` gets the gradient."""
    if all(bound is None or np.isscalar(bound) for bound in (x_min, x_max)):
        return Clip(x_min, x_max)(as_operand(x))
    if x_min is not None:
        x = where(np.less(x, x_min), x_min, x)
    return x if x_max is None else where(np.greater(x, x_max), x_max, x)


@implements(np.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    return clip(a, min if a_min is None else a_min, max if a_max is None else a_max)


@implements(np.select)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError(f"select: got {len(condlist)} conditions and {len(choicelist)} choices")
    *choices, y = as_inputs(*choicelist, default)
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        y = where(condition, choice, y)
    return y


def wrap_or_clip(index: Array, length: int, mode: str) -> Array:
    """An index as NumPy's `mode="wrap"` or `mode="clip"` reads it."""
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    if mode == "clip":
        return np.minimum(np.maximum(index, 0), length - 1)
    return index % length if mode == "wrap" else index


@implements(np.choose)
def _choose(a: Any, choices: Any, *, mode: str = "raise") -> Any:
    choices = as_inputs(*choices)
    index = wrap_or_clip(as_indices("choose", choices[0], a), len(choices), mode)
    index = check_range(index, 0, len(choices) - 1, "choose: the indices")
    return _select([index == i for i in range(len(choices))], choices)


@implements(np.nan_to_num)
def _nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    if not copy:
        x[...] = _nan_to_num(x, True, nan, posinf, neginf).copy()
        return x
    if is_complex(x.dtype):
        real, imag = (_nan_to_num(part, True, nan, posinf, neginf) for part in (x.real, x.imag))
        return real + 1j * imag
    if not is_float(x.dtype):
        return x
    largest = float(finfo(x.dtype).max)
    fills = [nan, largest if posinf is None else posinf, -largest if neginf is None else neginf]
    return _select([x != x, x == np.inf, x == -np.inf], fills, x)
