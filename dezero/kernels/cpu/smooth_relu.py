"""GELU and SiLU in one pass over memory."""

from typing import Any

import numpy as np

from dezero.cuda import Array
from dezero.kernels import smooth_relu
from dezero.kernels.cpu.elementary import erfc_and_bell, exp, sigmoid
from dezero.kernels.cpu.jit import flat, inner
from dezero.kernels.cpu.threads import parallel, share
from dezero.kernels.dispatch import tunes
from dezero.kernels.error_function import SLOPE
from dezero.kernels.smooth_relu import ROOT_HALF, SATURATED

_COST = 4  # of one element, beside a plain pass over memory


@inner
def _clip(x: float, low: float, high: float) -> float:
    return low if x < low else high if x > high else x


@parallel
def _gelu(part: int, parts: int, y: Array, x: Array) -> None:
    start, stop = share(x.size, part, parts)
    y, x, real = y[start:stop], x[start:stop], x.dtype.type
    for i in range(x.size):
        z = _clip(x[i], real(-SATURATED), real(np.inf))
        y[i] = z * (real(0.5) * erfc_and_bell(z * real(-ROOT_HALF))[0])


@parallel
def _gelu_backward(part: int, parts: int, gx: Array, x: Array, gy: Array) -> None:
    start, stop = share(x.size, part, parts)
    gx, x, gy, real = gx[start:stop], x[start:stop], gy[start:stop], x.dtype.type
    for i in range(x.size):
        z = _clip(x[i], real(-SATURATED), real(SATURATED)) * real(-ROOT_HALF)
        erfc, bell = erfc_and_bell(z)
        gx[i] = gy[i] * real(0.5) * (erfc - real(SLOPE) * z * bell)


@parallel
def _swish(part: int, parts: int, y: Array, x: Array, a: float, b: float) -> None:
    start, stop = share(x.size, part, parts)
    y, x, real = y[start:stop], x[start:stop], x.dtype.type
    for i in range(x.size):
        z = _clip(x[i], real(-SATURATED), real(SATURATED))
        y[i] = (x[i] if z > 0 else z) * sigmoid(z * (a + b * z * z))


@parallel
def _swish_backward(
    part: int, parts: int, gx: Array, x: Array, gy: Array, a: float, b: float
) -> None:
    start, stop = share(x.size, part, parts)
    gx, x, gy, real = gx[start:stop], x[start:stop], gy[start:stop], x.dtype.type
    for i in range(x.size):
        z = _clip(x[i], real(-SATURATED), real(SATURATED))
        e = exp(-abs(z * (a + b * z * z)))
        high = real(1) / (real(1) + e)  # sigmoid(|u|); e times it is sigmoid(-|u|)
        gate = e * high if z < 0 else high
        gx[i] = gy[i] * (gate + e * high * high * z * (a + real(3) * b * z * z))


def _map(loop: Any, inputs: tuple[Array, ...], *numbers: float) -> Any:
    out = np.empty_like(inputs[0])
    arrays = flat(out, *inputs)
    if arrays is None:
        return NotImplemented
    loop(_COST * out.size, *arrays, *map(out.dtype.type, numbers))
    return out


@tunes(smooth_relu.gelu, "cpu")
def gelu(x: Array) -> Any:
    return _map(_gelu, (x,))


@tunes(smooth_relu.gelu_backward, "cpu")
def gelu_backward(gy: Array, x: Array) -> Any:
    return _map(_gelu_backward, (x, gy))


@tunes(smooth_relu.swish, "cpu")
def swish(x: Array, a: float, b: float) -> Any:
    return _map(_swish, (x,), a, b)


@tunes(smooth_relu.swish_backward, "cpu")
def swish_backward(gy: Array, x: Array, a: float, b: float) -> Any:
    return _map(_swish_backward, (x, gy), a, b)
