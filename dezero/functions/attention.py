"""Scaled dot-product attention."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dezero.core.config import current
from dezero.core.dispatch import implements
from dezero.core.operation import Operation
from dezero.core.variable import Variable, as_input, as_operand, raw
from dezero.cuda import Array
from dezero.functions.regularization import check_ratio, dropout
from dezero.kernels import attention as kernels
from dezero.kernels.reduction import Shape, broadcasts_to
from dezero.kernels.softmax import softmax_backward

__all__ = ["scaled_dot_product_attention"]


class MaskedSoftmax(Operation):
    """Softmax along the last axis where a mask holds, and 0 elsewhere."""

    def __init__(self, mask: Array | None) -> None:
        self.mask = mask

    def forward(self, x: Array) -> Array:
        return kernels.masked_softmax(x, self.mask)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return softmax_backward(gy, y, -1)

    def jvp(self, tangents: Sequence[Array], y: Array, x: Array) -> Array:
        return self.gx(tangents[0], y, x)  # the Jacobian is symmetric


implements(kernels.masked_softmax)(lambda x, mask: MaskedSoftmax(mask)(x))


class Attention(Operation):
    """softmax(q kᵀ scale) v as one operation."""

    def __init__(self, mask: Array | None, causal: bool, scale: float) -> None:
        self.mask, self.causal, self.scale = mask, causal, scale

    def forward(self, q: Array, k: Array, v: Array) -> Array:
        return kernels.attention(q, k, v, self.mask, self.causal, self.scale)

    def vjp(self, needs: Sequence[bool], gy: Array, y: Array, *qkv: Array) -> Sequence[Array]:
        return kernels.attention_backward(gy, *qkv, self.mask, self.causal, self.scale)


def _scores_shape(q: Shape, k: Shape, v: Shape) -> Shape:
    """(..., L, S), if queries, keys and values of these shapes fit together."""
    shapes = f"attention: queries {q}, keys {k} and values {v}"
    if min(len(q), len(k), len(v)) < 2 or q[-1] != k[-1] or k[-2] != v[-2]:
        raise ValueError(f"{shapes} must have shapes (..., L, D), (..., S, D) and (..., S, E)")
    try:
        return (*np.broadcast_shapes(q[:-2], k[:-2], v[:-2]), q[-2], k[-2])
    except ValueError:
        raise ValueError(f"{shapes} have leading axes that do not broadcast") from None


def _check_fits(name: str, x: Any, shape: Shape) -> None:
    if not broadcasts_to(x.shape, shape):
        raise ValueError(
            f"attention: a {name} of shape {x.shape} does not broadcast to the scores, {shape}"
        )


def scaled_dot_product_attention(
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    *,
    causal: bool = False,
    bias: Any = None,
    scale: float | None = None,
    dropout_ratio: float = 0.0,
) -> Variable:
    """softmax(q kᵀ scale + bias) v, of shape (..., L, E). Leading axes broadcast.

    >>> q = k = np.zeros((3, 4))
    >>> scaled_dot_product_attention(q, k, [[2.0], [4.0], [9.0]], causal=True).T
    variable([[2. 3. 5.]])

    Args:
        q: Queries (..., L, D).
        k: Keys (..., S, D).
        v: Values (..., S, E).
        mask: Booleans that broadcast to (..., L, S), true where a query may see a key. A query
            that sees none gives zeros.
        causal: Also hide later keys. If L < S, the queries are the last L positions.
        bias: Numbers to add to the scores (..., L, S). They can be learned.
        scale: By default 1 / sqrt(D).
        dropout_ratio: The share of the weights to drop while training.
    """
    q, k, v = as_input(q), as_input(k), as_input(v)
    shape, ratio = _scores_shape(q.shape, k.shape, v.shape), check_ratio("attention", dropout_ratio)
    scale = 1 / math.sqrt(max(q.shape[-1], 1)) if scale is None else float(scale)
    if mask is not None:
        mask = raw(as_operand(mask, like=q.values()))
        if mask.dtype.kind == "f":  # 0 could mean "hidden" as well as "add nothing"
            raise TypeError(
                f"attention: the mask must be boolean, true where a query may see a key, not "
                f"{mask.dtype}: use mask.astype(bool), or bias= for numbers to add to the scores"
            )
        _check_fits("mask", mask, shape)
        mask = mask.astype(bool)  # a copy: programs refill their buffers
    if bias is None and not (ratio and current().train):
        return Attention(mask, bool(causal), scale)(q, k, v)

    scores = np.broadcast_to(kernels.scores(q, k, scale), shape)
    if bias is not None:
        bias = as_input(as_operand(bias, like=q.values()))
        if bias.dtype.kind == "b":
            raise TypeError("attention: the bias is added to the scores: pass booleans as mask=")
        _check_fits("bias", bias, shape)
        scores = scores + bias.astype(scores.dtype, copy=False)
    weights = MaskedSoftmax(kernels.visible(q, k, mask, causal))(scores)
    return kernels.mix(dropout(weights, ratio) if ratio else weights, q, k, v)
