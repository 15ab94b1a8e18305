"""Scaled dot-product attention of queries q (..., L, D) to keys k (..., S, D) and values v.

The backward kernel computes the weights again, so a graph never holds their L x S elements.
"""

import numpy as np

from dezero import cuda
from dezero.cuda import Array
from dezero.kernels.dispatch import kernel, tuned_kernel
from dezero.kernels.dtypes import widened
from dezero.kernels.softmax import softmax_backward


def visible(q: Array, k: Array, mask: Array | None, causal: bool) -> Array | None:
    """Which keys each query may see, or None for all. The last query is level with the last key."""
    if not causal:
        return mask
    xp, queries, keys = cuda.get_array_module(q), q.shape[-2], k.shape[-2]
    past = xp.arange(keys) <= xp.arange(keys - queries, keys)[:, None]
    return past if mask is None else past & mask


@kernel
@np.errstate(over="ignore")  # a gap too wide to hold is a weight of 0
def masked_softmax(x: Array, mask: Array | None) -> Array:
    """Softmax along the last axis, over the places where `mask` holds. A row with none is 0."""
    x = x if mask is None else np.where(mask, x, -np.inf)
    if not x.size:
        return x * 0
    top = x.max(axis=-1, keepdims=True)
    empty = top == -np.inf
    e = np.exp(x - np.where(empty, 0, top))
    return e / (e.sum(axis=-1, keepdims=True) + empty)


def scores(q: Array, k: Array, scale: float) -> Array:
    """The scaled product (..., L, S) of each query with each key, in float32 or float64."""
    return (widened(q) * scale) @ widened(k).swapaxes(-1, -2)


def mix(weights: Array, q: Array, k: Array, v: Array) -> Array:
    """weights @ v, in half precision if that is what the three inputs have."""
    y = weights @ widened(v)
    return y.astype(np.float16) if q.dtype == k.dtype == v.dtype == np.float16 else y


@tuned_kernel
def attention(
    q: Array, k: Array, v: Array, mask: Array | None, causal: bool, scale: float
) -> Array:
    """softmax(q kᵀ scale) v over the `visible` keys."""
    return mix(masked_softmax(scores(q, k, scale), visible(q, k, mask, causal)), q, k, v)


@tuned_kernel
def attention_backward(
    gy: Array, q: Array, k: Array, v: Array, mask: Array | None, causal: bool, scale: float
) -> tuple[Array, Array, Array]:
    """The gradients of `attention` toward q, k and v, each with the leading axes of `gy`."""
    gy, q, k, v = map(widened, (gy, q, k, v))
    weights = masked_softmax(scores(q, k, scale), visible(q, k, mask, causal))
    gscores = softmax_backward(gy @ v.swapaxes(-1, -2), weights, -1)
    gq, gk = gscores @ k * scale, gscores.swapaxes(-1, -2) @ q * scale
    return gq, gk, weights.swapaxes(-1, -2) @ gy
