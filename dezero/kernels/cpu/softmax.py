"""Softmax cross-entropy in place in one buffer. exp is NumPy's, which vectorises."""

from typing import Any

import numpy as np

from dezero.cuda import Array
from dezero.kernels import softmax
from dezero.kernels.cpu.jit import is_float, jit
from dezero.kernels.dispatch import tunes


@jit
def _residuals(e: Array, labels: Array, sums: Array) -> None:
    for i in range(e.shape[0]):
        total = 0.0
        for j in range(e.shape[1]):
            total += e[i, j]
        sums[i] = total
        scale = e.dtype.type(1 / total)
        for j in range(e.shape[1]):
            e[i, j] *= scale
        e[i, labels[i]] -= 1


@tunes(softmax.cross_entropy, "cpu")
def cross_entropy(x: Array, labels: Array) -> Any:
    if not is_float(x):
        return NotImplemented
    with np.errstate(over="ignore"):
        p = np.subtract(x, x.max(axis=1, keepdims=True), order="C")
    picked, sums = p[np.arange(len(p)), labels], np.empty(len(p))
    _residuals(np.exp(p, out=p), labels, sums)
    return ((np.log(sums) - picked) / len(p)).sum().astype(x.dtype), p
