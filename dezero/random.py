"""Random arrays that may be drawn inside `compile`, `vmap` and `checkpoint`.

They come from the global generator, which `dezero.seed` sets. On a CPU they are the numbers that
`np.random.normal`, `np.random.uniform` and `np.random.randint` would give.
"""

from typing import Any

import numpy as np

from dezero import cuda, dtypes
from dezero.core.function import Function
from dezero.core.variable import as_operand, raw
from dezero.cuda import Array
from dezero.ir.batched import Level
from dezero.ir.tracer import Tracer, active
from dezero.kernels import random
from dezero.kernels.dispatch import Kernel
from dezero.kernels.reduction import Shape, as_shape, broadcasts_to

__all__ = ["integers", "normal", "uniform"]


class Draw(Function):
    """One draw. It is a Function so that `vmap` and `checkpoint` hear of it.

    Attributes:
        levels: The calls of `vmap` around it. Each of their examples gets numbers of its own.
        keep: The numbers. A checkpoint sets them, to give its second run those of the first.
    """

    keep: Array = None

    def __init__(self, kernel: Kernel, xp: Any, shape: Shape, *bounds: int) -> None:
        self.kernel, self.xp, self.settings = kernel, xp, (shape, *bounds)
        self.levels: list[Level] = []

    def forward(self) -> Array:
        if self.keep is None:
            self.keep = self.kernel(self._empty(), *self.settings)
        return self.keep.copy()

    def _empty(self) -> Array:
        """An array that sends the kernel to the right device, trace and examples."""
        x = self.xp.empty(0)
        if trace := active.get():
            x = Tracer(trace, trace.value_of(x), gpu=cuda.is_cupy(x))
        for level in self.levels:
            x = level.wrap(np.broadcast_to(x, (level.size, 0)))
        return x


def normal(
    loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = None, like: Any = None
) -> Any:
    """`loc + scale * noise`, for standard normal noise. Gradients reach `loc` and `scale`.

    >>> normal(size=(2, 3)).shape, normal((2, 3)).shape, normal(like=np.ones(4, "float32")).dtype
    ((2, 3), (2, 3), dtype('float32'))

    Args:
        loc: The mean. A tuple of integers in its place, with no other size, is the size.
        scale: The standard deviation.
        size: The shape. By default that of `like`, or else of `loc` and `scale` together.
        dtype: By default that of `like`, `loc` and `scale` if they are floating; or else float64.
        like: An array or a Variable whose shape, dtype and device to take.
    """
    loc, scale, noise = _noise(random.normal, loc, scale, size, dtype, like)
    return loc + scale * noise


def uniform(
    low: Any = 0.0, high: Any = 1.0, size: Any = None, dtype: Any = None, like: Any = None
) -> Any:
    """Numbers spread evenly between `low` and `high`. The other arguments are as in `normal`."""
    low, high, noise = _noise(random.uniform, low, high, size, dtype, like)
    return low + (high - low) * noise


def integers(
    low: int, high: int | None = None, size: Any = None, dtype: Any = np.int64, like: Any = None
) -> Array:
    """Integers from `low` up to but not including `high`; without `high`, from 0 up to `low`.

    `like` gives the device, and the shape if there is no `size`.

    >>> integers(3, 4, size=2)
    array([3, 3])
    """
    low, high = (0, low) if high is None else (low, high)
    if not (isinstance(low, int | np.integer) and isinstance(high, int | np.integer)):
        raise TypeError(f"integers: the bounds must be integers, not {low!r} and {high!r}")
    if not dtypes.is_integer(dtype):
        raise TypeError(f"integers: dtype must be an integer type, not {np.dtype(dtype)}")
    if not np.iinfo(dtype).min <= low < high <= np.iinfo(dtype).max + 1:
        raise ValueError(f"integers: [{low}, {high}) is empty, or does not fit {np.dtype(dtype)}")
    shape = _shape("integers", size, like)
    draw = Draw(random.integers, cuda.get_array_module(like), shape, low, high)
    return raw(draw()).astype(dtype, copy=False)


def _noise(kernel: Kernel, a: Any, b: Any, size: Any, dtype: Any, like: Any) -> tuple[Any, ...]:
    """The two parameters of a distribution, and standard noise that fits them."""
    if type(a) is tuple and size is None and like is None and all(type(n) is int for n in a):
        a, size = 0.0, a
    arrays = [x for x in (like, a, b) if hasattr(x, "dtype") and x.__class__ not in (int, float)]
    if dtype is None:
        floating = [x.dtype for x in arrays if dtypes.is_float(x.dtype)]
        dtype = np.result_type(*floating) if floating else np.float64
    if not dtypes.is_float(dtype):
        raise TypeError(f"{kernel.__name__}: dtype must be a floating type, not {np.dtype(dtype)}")
    xp = cuda.get_array_module(arrays[0] if arrays else None)
    shape = _shape(kernel.__name__, size, like, a, b)
    noise = raw(Draw(kernel, xp, shape)()).astype(dtype, copy=False)
    return *(as_operand(x, noise).astype(dtype, copy=False) for x in (a, b)), noise


def _shape(name: str, size: Any, like: Any, *parameters: Any) -> Shape:
    needed = np.broadcast_shapes(*map(np.shape, parameters))
    shape = as_shape(size) if size is not None else needed if like is None else np.shape(like)
    if min(shape, default=0) < 0 or not broadcasts_to(needed, shape):
        raise ValueError(f"{name}: cannot draw shape {shape} with parameters of shape {needed}")
    return shape
