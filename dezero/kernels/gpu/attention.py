"""Attention without a mask of its own, as products around a softmax that works in place."""

from typing import Any

from dezero.cuda import Array
from dezero.kernels import attention as kernels
from dezero.kernels.dispatch import tunes
from dezero.kernels.gpu.launch import floats
from dezero.kernels.gpu.products import product
from dezero.kernels.gpu.softmax import softmax_rows, softmax_rows_backward


def _stacks(mask: Array | None, *arrays: Array) -> list[Array]:
    """The arrays with one leading axis each; none if the reference must serve."""
    if mask is not None or not floats(*arrays) or len({x.shape[:-2] for x in arrays}) > 1:
        return []
    return [x.reshape(-1, *x.shape[-2:]) for x in arrays]


def _weights(q: Array, k: Array, causal: bool, scale: float) -> Array:
    weights = product(q, k.swapaxes(1, 2), scale=scale)
    stack, queries, keys = weights.shape
    softmax_rows.per_row(stack * queries, keys, weights, weights, 1, queries * causal)
    return weights


@tunes(kernels.attention, "gpu")
def attention(q: Array, k: Array, v: Array, mask: Array | None, causal: bool, scale: float) -> Any:
    if not (stacks := _stacks(mask, q, k, v)):
        return NotImplemented
    y = product(_weights(stacks[0], stacks[1], causal, scale), stacks[2])
    return y.reshape(*q.shape[:-1], -1)


@tunes(kernels.attention_backward, "gpu")
def attention_backward(
    gy: Array, q: Array, k: Array, v: Array, mask: Array | None, causal: bool, scale: float
) -> Any:
    if not (stacks := _stacks(mask, gy, q, k, v)):
        return NotImplemented
    shapes, (gy, q, k, v) = (q.shape, k.shape, v.shape), stacks
    weights, gscores = _weights(q, k, causal, scale), product(gy, v.swapaxes(1, 2))
    softmax_rows_backward.per_row(len(q) * q.shape[1], k.shape[1], gscores, weights, gscores)
    gq, gk = product(gscores, k, scale=scale), product(gscores.swapaxes(1, 2), q, scale=scale)
    gxs = gq, gk, product(weights.swapaxes(1, 2), gy)
    return tuple(gx.reshape(shape) for gx, shape in zip(gxs, shapes, strict=True))
