"""Optimizer updates in one pass over memory, with no temporaries."""

from typing import Any

import numpy as np

from dezero.cuda import Array
from dezero.kernels import updates
from dezero.kernels.cpu.jit import flat
from dezero.kernels.cpu.threads import parallel, share
from dezero.kernels.dispatch import tunes


@parallel
def _sgd(part: int, parts: int, p: Array, g: Array, lr: float) -> None:
    start, stop = share(p.size, part, parts)
    p, g = p[start:stop], g[start:stop]
    for i in range(p.size):
        p[i] -= lr * g[i]


@tunes(updates.sgd, "cpu")
def sgd(p: Array, g: Array, lr: float) -> Any:
    arrays = flat(p, g)
    if arrays is None or np.ndim(lr):
        return NotImplemented
    return _sgd(p.size, *arrays, p.dtype.type(lr))


@parallel
def _adam(part: int, parts: int, p: Array, g: Array, m: Array, v: Array, settings: Array) -> None:
    start, stop = share(p.size, part, parts)
    p, g, m, v = p[start:stop], g[start:stop], m[start:stop], v[start:stop]
    lr, keep1, take1, keep2, take2, eps, tiny, zero = settings
    for i in range(p.size):
        mi = keep1 * m[i] + take1 * g[i]
        vi = keep2 * v[i] + take2 * g[i] * g[i]
        # The averages of a dead unit decay into subnormal numbers, which are very slow.
        m[i] = mi = zero if abs(mi) < tiny else mi
        v[i] = vi = zero if vi < tiny else vi
        p[i] -= lr * mi / (np.sqrt(vi) + eps)


@tunes(updates.adam, "cpu")
def adam(
    p: Array, g: Array, m: Array, v: Array, lr: float, beta1: float, beta2: float, eps: float
) -> Any:
    arrays = flat(p, g, m, v)
    if arrays is None or np.ndim(lr):
        return NotImplemented
    tiny = np.finfo(p.dtype).tiny * 1e6 if eps > 1e-12 else 0  # its root must vanish beside eps
    settings = [lr, beta1, 1 - beta1, beta2, 1 - beta2, eps, tiny, 0]
    return _adam(p.size, *arrays, np.array(settings, p.dtype))
