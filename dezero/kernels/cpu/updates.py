"""Optimizer updates in one pass over memory, with no temporaries."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dezero.cuda import Array
from dezero.kernels import updates
from dezero.kernels.cpu.jit import flat, is_float, jit
from dezero.kernels.cpu.threads import parallel, share
from dezero.kernels.dispatch import tunes


def _run(loop: Callable[..., None], arrays: tuple[Array, ...], *settings: Any) -> Any:
    """Run `loop` on the parameter, its gradient and its state, which `arrays` holds in order."""
    p = arrays[0]
    if any(getattr(setting, "ndim", 0) for setting in settings):
        return NotImplemented
    if (views := flat(*arrays)) is not None:
        return loop(p.size, *views, np.array(settings, p.dtype))
    if not is_float(p) or any((x.shape, x.dtype) != (p.shape, p.dtype) for x in arrays):
        return NotImplemented
    # Layouts differ. Copying beats the reference, and keeps the rounding the same for any layout.
    dense = tuple(np.ascontiguousarray(x) for x in arrays)
    _run(loop, dense, *settings)
    for i, (x, copy) in enumerate(zip(arrays, dense, strict=True)):
        if i != 1 and copy is not x:
            x[...] = copy
    return None


def _negligible(p: Array, eps: Any) -> Any:
    """An average below this may be taken as 0, because its root vanishes beside `eps`."""
    return np.finfo(p.dtype).tiny * 1e6 * (eps > 1e-12) if is_float(p) else 0


@jit
def _flushed(x: Any, tiny: Any) -> Any:
    """The state of a dead unit decays into subnormal numbers, which are very slow."""
    return tiny - tiny if abs(x) < tiny else x


@parallel
def _sgd(part: int, parts: int, p: Array, g: Array, settings: Array) -> None:
    start, stop = share(p.size, part, parts)
    p, g, lr = p[start:stop], g[start:stop], settings[0]
    for i in range(p.size):
        p[i] -= lr * g[i]


@tunes(updates.sgd, "cpu")
def sgd(p: Array, g: Array, lr: float) -> Any:
    return _run(_sgd, (p, g), lr)


@parallel
def _momentum(part: int, parts: int, p: Array, g: Array, v: Array, settings: Array) -> None:
    start, stop = share(p.size, part, parts)
    p, g, v = p[start:stop], g[start:stop], v[start:stop]
    lr, keep, tiny = settings
    for i in range(p.size):
        v[i] = vi = _flushed(keep * v[i] - lr * g[i], tiny)
        p[i] += vi


@tunes(updates.momentum, "cpu")
def momentum(p: Array, g: Array, v: Array, lr: float, keep: float) -> Any:
    return _run(_momentum, (p, g, v), lr, keep, _negligible(p, 1))


@parallel
def _rmsprop(part: int, parts: int, p: Array, g: Array, v: Array, settings: Array) -> None:
    start, stop = share(p.size, part, parts)
    p, g, v = p[start:stop], g[start:stop], v[start:stop]
    lr, keep, take, eps, tiny = settings
    for i in range(p.size):
        v[i] = vi = _flushed(keep * v[i] + take * g[i] * g[i], tiny)
        p[i] -= lr * g[i] / (np.sqrt(vi) + eps)


@tunes(updates.rmsprop, "cpu")
def rmsprop(p: Array, g: Array, v: Array, lr: float, keep: float, take: float, eps: float) -> Any:
    return _run(_rmsprop, (p, g, v), lr, keep, take, eps, _negligible(p, eps))


@parallel
def _adadelta(
    part: int, parts: int, p: Array, g: Array, v: Array, u: Array, settings: Array
) -> None:
    start, stop = share(p.size, part, parts)
    p, g, v, u = p[start:stop], g[start:stop], v[start:stop], u[start:stop]
    lr, keep, take, eps, tiny = settings
    for i in range(p.size):
        v[i] = vi = _flushed(keep * v[i] + take * g[i] * g[i], tiny)
        dx = np.sqrt((u[i] + eps) / (vi + eps)) * g[i]
        u[i] = _flushed(keep * u[i] + take * dx * dx, tiny)
        p[i] -= lr * dx


@tunes(updates.adadelta, "cpu")
def adadelta(p: Array, g: Array, v: Array, u: Array, lr: float, rho: float, eps: float) -> Any:
    return _run(_adadelta, (p, g, v, u), lr, rho, 1 - rho, eps, _negligible(p, eps))


@parallel
def _adam(part: int, parts: int, p: Array, g: Array, m: Array, v: Array, settings: Array) -> None:
    start, stop = share(p.size, part, parts)
    p, g, m, v = p[start:stop], g[start:stop], m[start:stop], v[start:stop]
    shrink, lr, keep1, take1, keep2, take2, eps, tiny = settings
    for i in range(p.size):
        m[i] = mi = _flushed(keep1 * m[i] + take1 * g[i], tiny)
        v[i] = vi = _flushed(keep2 * v[i] + take2 * g[i] * g[i], tiny)
        p[i] = shrink * p[i] - lr * mi / (np.sqrt(vi) + eps)


@tunes(updates.adamw, "cpu")
def adamw(p: Array, g: Array, m: Array, v: Array, shrink: float, *settings: float) -> Any:
    lr, beta1, beta2, eps = settings
    averages = beta1, 1 - beta1, beta2, 1 - beta2
    return _run(_adam, (p, g, m, v), shrink, lr, *averages, eps, _negligible(p, eps))


@tunes(updates.adam, "cpu")
def adam(p: Array, g: Array, m: Array, v: Array, *settings: float) -> Any:
    return adamw(p, g, m, v, 1, *settings)


@jit
def _sum_of_squares(g: Array) -> Any:
    total = 0.0
    for i in range(g.size):
        total += np.float64(g[i]) * np.float64(g[i])
    return total


@tunes(updates.sum_of_squares, "cpu")
def sum_of_squares(g: Array) -> Any:
    return np.float64(_sum_of_squares(g.ravel("K"))) if is_float(g) else NotImplemented
