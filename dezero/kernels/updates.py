"""The optimizers' updates. Each changes the parameter `p` and its state arrays in place."""

from typing import Any

import numpy as np

from dezero.cuda import Array
from dezero.dtypes import is_complex
from dezero.kernels.dispatch import fused_kernel, kernel


@fused_kernel
def sgd(p: Array, g: Array, lr: float) -> None:
    """p -= lr g."""
    p -= lr * g


@fused_kernel
def momentum(p: Array, g: Array, v: Array, lr: float, keep: float) -> None:
    """v = keep v - lr g, then p += v."""
    v *= keep
    v -= lr * g
    p += v


@fused_kernel
def rmsprop(p: Array, g: Array, v: Array, lr: float, keep: float, take: float, eps: float) -> None:
    """v = keep v + take g², then p -= lr g / (sqrt(v) + eps). AdaGrad keeps and takes 1."""
    v *= keep
    v += take * g * g
    p -= lr * g / (np.sqrt(v) + eps)


@fused_kernel
def adadelta(p: Array, g: Array, v: Array, u: Array, lr: float, rho: float, eps: float) -> None:
    """p -= lr dx with dx = sqrt((u + eps) / (v + eps)) g, where `v` averages g² and `u` dx²."""
    v *= rho
    v += (1 - rho) * g * g
    dx = np.sqrt((u + eps) / (v + eps)) * g
    u *= rho
    u += (1 - rho) * dx * dx
    p -= lr * dx


@fused_kernel
def adam(
    p: Array, g: Array, m: Array, v: Array, lr: float, beta1: float, beta2: float, eps: float
) -> None:
    """Move the averages `m` of g and `v` of g², then p -= lr m / (sqrt(v) + eps)."""
    m *= beta1
    m += (1 - beta1) * g
    v *= beta2
    v += (1 - beta2) * g * g
    p -= lr * m / (np.sqrt(v) + eps)


@fused_kernel
def adamw(p: Array, g: Array, m: Array, v: Array, shrink: float, *settings: float) -> None:
    """p *= shrink, then `adam` with its four `settings`."""
    p *= shrink
    adam.reference(p, g, m, v, *settings)


@fused_kernel
def move_towards(average: Array, p: Array, share: float) -> None:
    """average += share (p - average)."""
    average += share * (p - average)


@kernel
def run_all(like: Array, calls: list[tuple[Any, ...]]) -> None:
    """Make each call `(update, p, g, ...)`. On the device of `like`, one launch may serve many."""
    for update, *args in calls:
        update(*args)


@fused_kernel
def sum_of_squares(g: Array) -> Array:
    """The sum of |g|², in float64: the gradients that most need clipping overflow in float32."""
    wide = (abs(g) if is_complex(g.dtype) else g).astype(np.float64)
    return (wide * wide).sum()
