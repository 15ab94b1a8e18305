"""The optimizers' updates. Each changes the parameter `p` and its state arrays in place."""

import numpy as np

from dezero.cuda import Array
from dezero.kernels.dispatch import tuned_kernel


@tuned_kernel
def sgd(p: Array, g: Array, lr: float) -> None:
    """p -= lr g."""
    p -= lr * g


@tuned_kernel
def adam(
    p: Array, g: Array, m: Array, v: Array, lr: float, beta1: float, beta2: float, eps: float
) -> None:
    """Move the averages `m` of g and `v` of g², then p -= lr m / (sqrt(v) + eps)."""
    m *= beta1
    m += (1 - beta1) * g
    v *= beta2
    v += (1 - beta2) * g * g
    p -= lr * m / (np.sqrt(v) + eps)
