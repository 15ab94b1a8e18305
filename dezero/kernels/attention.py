"""Scaled dot-product attention of queries q (..., L, D) to keys k (..., S, D) and values v.

The backward kernel computes the weights again, so a graph never holds their L x S elements.
What a mask hides has no effect, even if it is NaN or infinite.
"""

from typing import Any

import numpy as np

from dezero import cuda
from dezero.cuda import Array
from dezero.dtypes import narrowed, widened
from dezero.kernels.dispatch import fused_kernel, kernel, primitive
from dezero.kernels.softmax import softmax_backward

KEYS_PER_ELEMENT = 64  # A query's feature meets so many keys in the time of one elementwise step.


def visible(q: Array, k: Array, mask: Array | None, causal: bool) -> Array | None:
    """Which keys each query may see, or None for all. The last query is level with the last key."""
    if not causal:
        return mask if mask is None or mask.ndim > 1 else mask.reshape(1, -1)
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


def surely_finite(x: Array) -> bool:
    """False for a stand-in or a GPU array, whose values are not at hand."""
    return type(x) is np.ndarray and bool(np.isfinite(x).all())


def visible_product(w: Array, seen: Array | None, x: Array) -> Array:
    """w @ x, for weights that are 0 where `seen` fails. Those terms are left out, not 0 * NaN."""
    if seen is None or surely_finite(x):
        return w @ x
    finite = np.isfinite(x)
    seen = np.broadcast_to(seen, (*seen.shape[:-2], *w.shape[-2:]))
    sees_others = seen.astype(x.dtype) @ (~finite).astype(x.dtype) > 0
    others = np.where(finite, 0, x).sum(axis=-2, keepdims=True)
    return w @ np.where(finite, x, 0) + np.where(sees_others, others, 0)


def mix(weights: Array, seen: Array | None, q: Array, k: Array, v: Array) -> Array:
    """weights @ v, in half precision if that is what the three inputs have."""
    y = visible_product(weights, seen, widened(v))
    return narrowed(y, q) if q.dtype == k.dtype == v.dtype else y


def _work(q: Array, k: Array, *_: Any) -> int:
    return max(k.size, q.size * (1 + k.shape[-2] // KEYS_PER_ELEMENT))


@primitive(_work)
@np.errstate(invalid="ignore", over="ignore")  # in hidden scores
def attention(
    q: Array, k: Array, v: Array, mask: Array | None, causal: bool, scale: float
) -> Array:
    """softmax(q kᵀ scale) v over the `visible` keys."""
    seen = visible(q, k, mask, causal)
    return mix(masked_softmax(scores(q, k, scale), seen), seen, q, k, v)


@primitive(lambda gy, *args: _work(*args))
@np.errstate(invalid="ignore", over="ignore")
def attention_backward(
    gy: Array, q: Array, k: Array, v: Array, mask: Array | None, causal: bool, scale: float
) -> tuple[Array, Array, Array]:
    """The gradients of `attention` toward q, k and v, each with the leading axes of `gy`."""
    gy, q, k, v = map(widened, (gy, q, k, v))
    seen = visible(q, k, mask, causal)
    seen_by = None if seen is None else seen.swapaxes(-1, -2)

    def only_seen(x: Array) -> Array:
        return x if seen is None else np.where(seen, x, 0)

    weights = only_seen(masked_softmax(scores(q, k, scale), seen))
    gscores = only_seen(softmax_backward(only_seen(gy @ v.swapaxes(-1, -2)), weights, -1))
    gq = visible_product(gscores, seen, k) * scale
    gk = visible_product(gscores.swapaxes(-1, -2), seen_by, q) * scale
    return gq, gk, visible_product(weights.swapaxes(-1, -2), seen_by, gy)


@fused_kernel
def rotate(x: Array, cos: Array, sin: Array) -> Array:
    """Turn each pair of features i and i + D / 2 of x (..., D).

    cos is (..., 1, D / 2). sin is (..., 2, D / 2), and has the signs of the two features' terms.
    """
    pairs = widened(x).reshape(*x.shape[:-1], 2, x.shape[-1] // 2)
    return narrowed(pairs * cos + pairs[..., ::-1, :] * sin, x).reshape(x.shape)


@primitive(lambda keys, *_: keys.size)
def store_position(keys: Array, values: Array, slot: Array, key: Array, value: Array) -> None:
    """Write one position into a cache (..., S, D). As a kernel, it makes no copy under compile."""
    keys[..., slot, :] = key
    values[..., slot, :] = value
