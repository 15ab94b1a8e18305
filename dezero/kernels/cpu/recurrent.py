"""An LSTM's step in four loops. Threads share out the gates."""

from typing import Any

import numpy as np

from dezero.cuda import Array
from dezero.kernels import recurrent
from dezero.kernels.cpu.elementary import sigmoid, tanh
from dezero.kernels.cpu.gemm import FROM_ZERO, gemm, suit
from dezero.kernels.cpu.jit import ONE, ZERO, jit
from dezero.kernels.cpu.simd import pointer
from dezero.kernels.cpu.threads import parallel, share
from dezero.kernels.dispatch import tunes


def _dense(x: Array) -> Array:
    return x if x.flags.carray else x.copy()


@parallel
def _gates(part: int, parts: int, out: Array, x: Array, h: Array, Wx: Any, b: Any, Wh: Any) -> None:
    (n, inputs), width = x.shape, h.shape[1]
    for k in range(*share(4, part, parts)):
        z, bias = pointer(out[k]), pointer(b[k])
        wx, wh = pointer(Wx[k]), pointer(Wh[k])
        gemm(n, width, inputs, pointer(x), inputs, ONE, wx, width, ONE, z, width, bias, ZERO)
        gemm(n, width, width, pointer(h), width, ONE, wh, width, ONE, z, width, z, width)
        if k < 3:
            for j in range(h.size):
                z[j] = sigmoid(z[j])
        else:
            for j in range(h.size):
                z[j] = tanh(z[j])


@jit
def _new_state(new_h: Array, new_c: Array, kept: Array, c: Array) -> None:
    f, i, o, u = pointer(kept[0]), pointer(kept[1]), pointer(kept[2]), pointer(kept[3])
    squashed, old, cell, hidden = pointer(kept[4]), pointer(c), pointer(new_c), pointer(new_h)
    for j in range(c.size):
        cell[j] = f[j] * old[j] + i[j] * u[j]
    for j in range(c.size):
        squashed[j] = tanh(cell[j])
        hidden[j] = o[j] * squashed[j]


@tunes(recurrent.lstm, "cpu")
def lstm(x: Array, h: Array, c: Array, *params: Array) -> Any:
    x = _dense(x)
    if not (x.shape[1] and suit(x, h, c, *params)):
        return NotImplemented
    kept, new_h, new_c = np.empty((5, *h.shape), h.dtype), np.empty_like(h), np.empty_like(h)
    work = min(h.size * h.shape[1], 4 << 16)
    _gates(work, kept, x, h, params[0::3], params[1::3], params[2::3])
    _new_state(new_h, new_c, kept, c)
    return new_h, new_c, kept[0], kept[1], kept[2], kept[3], kept[4]


@jit
def _cell_backward(gz: Array, old_gc: Array, c: Array, gh: Array, gc: Array, kept: Any) -> None:
    f, i, o, u = pointer(kept[0]), pointer(kept[1]), pointer(kept[2]), pointer(kept[3])
    gf, gi, go, gu = pointer(gz[0]), pointer(gz[1]), pointer(gz[2]), pointer(gz[3])
    squashed, old, total = pointer(kept[4]), pointer(c), pointer(old_gc)
    hidden, cell, one = pointer(gh), pointer(gc), c.dtype.type(1)
    for j in range(c.size):  # Loops with few arrays each, which LLVM is willing to vectorise.
        total[j] = cell[j] + hidden[j] * o[j] * (one - squashed[j] * squashed[j])
        go[j] = hidden[j] * squashed[j] * o[j] * (one - o[j])
    for j in range(c.size):
        gi[j] = total[j] * u[j] * i[j] * (one - i[j])
        gu[j] = total[j] * i[j] * (one - u[j] * u[j])
    for j in range(c.size):
        gf[j] = total[j] * old[j] * f[j] * (one - f[j])
        total[j] *= f[j]


@parallel
def _gates_backward(
    part: int, parts: int, gWx: Array, gb: Array, gWh: Array, terms: Array,
    gz: Array, x: Array, h: Array, Wh: Any,
) -> None:  # fmt: skip
    (n, inputs), width = x.shape, h.shape[1]
    for k in range(*share(4, part, parts)):
        g, gwx, gwh, term = pointer(gz[k]), pointer(gWx[k]), pointer(gWh[k]), pointer(terms[k])
        gemm(inputs, width, n, pointer(x), ONE, inputs, g, width, ONE, gwx, width, g, FROM_ZERO)
        gemm(width, width, n, pointer(h), ONE, width, g, width, ONE, gwh, width, g, FROM_ZERO)
        gemm(n, width, width, g, width, ONE, pointer(Wh[k]), ONE, width, term, width, g, FROM_ZERO)
        for row in range(n):
            for j in range(width):
                gb[k, j] += gz[k, row, j]


@jit
def _sum_of_gates(total: Array, terms: Array) -> None:
    f, i, o, u = pointer(terms[0]), pointer(terms[1]), pointer(terms[2]), pointer(terms[3])
    out = pointer(total)
    for j in range(total.size):
        out[j] = f[j] + i[j] + o[j] + u[j]


@tunes(recurrent.lstm_backward, "cpu")
def lstm_backward(x: Array, h: Array, c: Array, gh: Array, gc: Array, *rest: Array) -> Any:
    x = _dense(x)
    if not (x.shape[1] and suit(x, h, c, gh, gc, *rest)):
        return NotImplemented
    (n, width), dtype = h.shape, h.dtype
    gz, terms = np.empty((4, n, width), dtype), np.empty((4, n, width), dtype)
    gWx, gWh = np.empty((4, x.shape[1], width), dtype), np.empty((4, width, width), dtype)
    gb, old_gh, old_gc = np.zeros((4, width), dtype), np.empty_like(h), np.empty_like(h)
    _cell_backward(gz, old_gc, c, gh, gc, rest[:5])
    work = min(h.size * width, 4 << 16)
    _gates_backward(work, gWx, gb, gWh, terms, gz, x, h, rest[5:])
    _sum_of_gates(old_gh, terms)
    gparams = [g[k] for k in range(4) for g in (gWx, gb, gWh)]
    return gz[0], gz[1], gz[2], gz[3], old_gh, old_gc, *gparams
