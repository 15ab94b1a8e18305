"""Reading an array at an index, and its transpose: adding into an array at an index."""

from typing import Any

import numpy as np

from dezero import cuda
from dezero.cuda import Array
from dezero.kernels.dispatch import primitive, tuned_kernel
from dezero.kernels.reduction import Shape


def is_basic(index: tuple[Any, ...]) -> bool:
    """Whether `index` holds no array, so that it names each element at most once."""
    return all(i is None or i is ... or isinstance(i, int | slice) for i in index)


@primitive()
def gather(x: Array, *index: Any) -> Array:
    """`x[index]`. As a kernel it also works where only the index is a stand-in."""
    return x[index]


@primitive()
def scatter(values: Array, shape: Shape, *index: Any) -> Array:
    """Zeros of `shape` with `values` added at `index`; repeated positions add up."""
    out = cuda.get_array_module(values).zeros(shape, values.dtype)
    add_at(out, index, values)
    return out


def add_at(out: Array, index: tuple[Any, ...], values: Array) -> None:
    """`out[index] += values` in place, counting repeated positions each time."""
    if is_basic(index):
        out[index] += values
    elif out.dtype == np.float16:  # a long run of small terms would be rounded away
        wide = out.astype(np.float32)
        add_at(wide, index, values.astype(np.float32))
        out[...] = wide
    elif len(index) == 1 and index[0].dtype.kind in "iu":
        add_rows(values, out, index[0])
    else:
        cuda.get_array_module(out).add.at(out, index, values)


@tuned_kernel
def add_rows(values: Array, out: Array, ids: Array) -> None:
    """`add_at` for one array of integers, as in the gradient of an embedding."""
    cuda.get_array_module(out).add.at(out, ids, values)
