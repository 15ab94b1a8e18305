"""Activations without NumPy's branches and temporaries."""

from typing import Any

import numpy as np

from dezero.cuda import Array
from dezero.kernels import activation
from dezero.kernels.cpu.jit import flat
from dezero.kernels.cpu.threads import parallel, share
from dezero.kernels.dispatch import tunes


@parallel
def _pass_where_positive(
    part: int, parts: int, out: Array, values: Array, gate: Array, zero: float
) -> None:
    start, stop = share(out.size, part, parts)
    out, values, gate = out[start:stop], values[start:stop], gate[start:stop]
    for i in range(out.size):
        value = values[i]
        out[i] = zero if gate[i] <= 0 else value


@tunes(activation.relu_backward, "cpu")
def relu_backward(gy: Array, y: Array) -> Any:
    gx = np.empty_like(gy)
    arrays = flat(gx, gy, y)
    if arrays is None:
        return NotImplemented
    _pass_where_positive(gx.size, *arrays, gy.dtype.type(0))
    return gx


@tunes(activation.relu, "cpu")
def relu(x: Array) -> Any:
    return relu_backward(x, x)
