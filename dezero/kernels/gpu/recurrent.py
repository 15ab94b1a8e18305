"""An LSTM's step: the matrix products, and one launch for everything else."""

from typing import Any

import cupy

from dezero.cuda import Array
from dezero.kernels import recurrent
from dezero.kernels.dispatch import tunes
from dezero.kernels.gpu.activation import HELPERS
from dezero.kernels.gpu.launch import floats
from dezero.kernels.gpu.products import product

# `in` stands for the input gate, as CuPy keeps `i` for the index.
_cell = cupy.ElementwiseKernel(
    "T zf, T zi, T zo, T zu, T bf, T bi, T bo, T bu, T before",
    "T h, T c, T f, T in, T o, T u, T squashed",
    """
    f = sigmoid(zf + bf), in = sigmoid(zi + bi), o = sigmoid(zo + bo), u = tanh(zu + bu);
    c = f * before + in * u;
    squashed = tanh(c);
    h = o * squashed;
    """,
    "lstm_cell",
    preamble=HELPERS,
)

_cell_backward = cupy.ElementwiseKernel(
    "T before, T gh, T gc, T f, T in, T o, T u, T squashed",
    "T gzf, T gzi, T gzo, T gzu, T gbefore",
    """
    T g = gc + gh * o * (1 - squashed * squashed);
    gzf = g * before * f * (1 - f);
    gzi = g * u * in * (1 - in);
    gzo = gh * squashed * o * (1 - o);
    gzu = g * in * (1 - u * u);
    gbefore = g * f;
    """,
    "lstm_cell_backward",
)


@tunes(recurrent.lstm, "gpu")
def lstm(x: Array, h: Array, c: Array, *params: Array) -> Any:
    if not floats(x, h, c, *params):
        return NotImplemented
    pairs = zip(params[0::3], params[2::3], strict=True)
    zs = [product(h, Wh, product(x, Wx), add=True) for Wx, Wh in pairs]
    return _cell(*zs, *params[1::3], c)


@tunes(recurrent.lstm_backward, "gpu")
def lstm_backward(x: Array, h: Array, c: Array, gh: Array, gc: Array, *rest: Array) -> Any:
    if not floats(x, h, c, gh, gc, *rest):
        return NotImplemented
    stack = cupy.empty((4, *h.shape), h.dtype)
    *gzs, gc = _cell_backward(c, gh, gc, *rest[:5], *stack, cupy.empty(h.shape, h.dtype))
    gh = None
    for gz, Wh in zip(gzs, rest[5:], strict=True):
        gh = product(gz, Wh.T, gh, add=gh is not None)
    gates = zip(product(x.T, stack), stack.sum(axis=1), product(h.T, stack), strict=True)
    return *gzs, gh, gc, *[gradient for gate in gates for gradient in gate]
