"""Scaled dot-product attention, and rotary positions."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dezero import cuda
from dezero.core.config import current
from dezero.core.dispatch import implements
from dezero.core.operation import LinearMap, Operation
from dezero.core.variable import Variable, as_input, as_operand, raw
from dezero.cuda import Array
from dezero.dtypes import accumulator, float_dtype, is_bool, is_float
from dezero.functions.networks.dropout import check_ratio, dropout
from dezero.kernels import attention as kernels
from dezero.kernels.reduction import Shape, broadcasts_to
from dezero.kernels.softmax import softmax_backward

__all__ = ["rotary", "scaled_dot_product_attention"]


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


def _as_mask(name: str, mask: Any, like: Variable) -> Array:
    mask = raw(as_operand(mask, like=like.values()))
    if is_float(mask.dtype):  # 0 could mean "hidden" as well as "add nothing"
        raise TypeError(
            f"attention: the {name} must be boolean, true where a query may see a key, not "
            f"{mask.dtype}: use mask.astype(bool), or bias= for numbers to add to the scores"
        )
    return mask.astype(bool)  # a copy: programs refill their buffers


def _per_sample(name: str, x: Array, shape: Shape) -> Array:
    """x (N, S) as (N, 1, ..., S), to go with `shape`. NumPy would put the new axes first."""
    spread = (*x.shape[:-1], *[1] * (len(shape) - x.ndim), *x.shape[-1:])
    if x.shape[-1:] != shape[-1:] or not broadcasts_to(spread, shape):
        expected = (*shape[:-1][:1], shape[-1])
        raise ValueError(f"{name} must have shape {expected} or {shape[-1:]}, not {x.shape}")
    return x.reshape(spread)


def _count_groups(q: Shape, k: Shape, v: Shape) -> int:
    if min(len(q), len(k), len(v)) < 3 or k[-3] != v[-3] or not k[-3] or q[-3] % k[-3]:
        raise ValueError(
            f"attention: with grouped=True, queries {q}, keys {k} and values {v} must have shapes "
            "(..., heads, L, D), (..., groups, S, D) and (..., groups, S, E), where the groups "
            "divide the heads"
        )
    return k[-3]


def _in_groups(x: Any, groups: int) -> Any:
    """x (..., heads, M, N) as (..., groups, heads / groups, M, N), so that keys broadcast."""
    if x is None or x.ndim < 3:
        return x
    groups = 1 if x.shape[-3] == 1 else groups
    return x.reshape(*x.shape[:-3], groups, x.shape[-3] // groups, *x.shape[-2:])


def _guarded_scores(q: Variable, k: Variable, scale: float) -> Array:
    """Scores whose gradients are not 0 * NaN where a mask hides a query or key that is NaN."""
    finite_q, finite_k = np.isfinite(raw(q)), np.isfinite(raw(k))
    scores = kernels.scores(np.where(finite_q, q, 0), np.where(finite_k, k, 0), scale)
    finite = finite_q.all(axis=-1)[..., None] & finite_k.all(axis=-1)[..., None, :]
    return np.where(finite, scores, np.nan)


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
    padding_mask: Any = None,
    grouped: bool = False,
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
            that sees none gives zeros. What is hidden may be NaN.
        causal: Also hide later keys. If L < S, the queries are the last L positions.
        bias: Numbers to add to the scores (..., L, S). They can be learned.
        scale: By default 1 / sqrt(D).
        dropout_ratio: The share of the weights to drop while training.
        padding_mask: (N, S), where N is the first axis: true at real keys, false at padding.
        grouped: The axis before the last two holds the heads, and there are fewer of them in `k`
            and `v`. Each serves a run of the heads in `q`.
    """
    q, k, v = as_input(q), as_input(k), as_input(v)
    shapes = [q.shape, k.shape, v.shape]
    if grouped:
        groups = _count_groups(*shapes)
        shapes[1:] = [(*x.shape[:-3], q.shape[-3], *x.shape[-2:]) for x in (k, v)]
    shape, ratio = _scores_shape(*shapes), check_ratio("attention", dropout_ratio)
    scale = 1 / math.sqrt(max(q.shape[-1], 1)) if scale is None else float(scale)
    if mask is not None:
        mask = _as_mask("mask", mask, like=q)
        _check_fits("mask", mask, shape)
    if padding_mask is not None:
        real = _as_mask("padding_mask", padding_mask, like=q)
        real = _per_sample("attention: padding_mask", real, (*shape[:-2], shape[-1]))[..., None, :]
        mask = real if mask is None else mask & real
    if bias is not None:
        bias = as_input(as_operand(bias, like=q.values()))
        if is_bool(bias.dtype):
            raise TypeError("attention: the bias is added to the scores: pass booleans as mask=")
        _check_fits("bias", bias, shape)
    if not grouped:
        return _attend(q, k, v, mask, bias, bool(causal), scale, ratio)
    q, k, v, mask, bias = (_in_groups(x, groups) for x in (q, k, v, mask, bias))
    return _attend(q, k, v, mask, bias, bool(causal), scale, ratio).reshape(
        *shape[:-1], v.shape[-1]
    )


def _attend(
    q: Any, k: Any, v: Any, mask: Any, bias: Any, causal: bool, scale: float, ratio: float
) -> Variable:
    if bias is None and not (ratio and current().train):
        return Attention(mask, causal, scale)(q, k, v)

    seen = kernels.visible(q, k, mask, causal)
    hides_nan = seen is not None and not all(kernels.surely_finite(raw(x)) for x in (q, k, v))
    scores = _guarded_scores(q, k, scale) if hides_nan else kernels.scores(q, k, scale)
    scores = np.broadcast_to(scores, _scores_shape(q.shape, k.shape, v.shape))
    if bias is not None:
        scores = scores + bias.astype(scores.dtype, copy=False)
    weights = MaskedSoftmax(seen)(scores)
    weights = dropout(weights, ratio) if ratio else weights
    return kernels.mix(weights, seen if hides_nan else None, q, k, v)


class Rotate(LinearMap):
    """Turns pairs of features by fixed angles. The gradient is turned back."""

    def __init__(self, cos: Array, sin: Array) -> None:
        self.cos, self.sin = cos, sin

    def forward(self, x: Array) -> Array:
        return kernels.rotate(x, self.cos, self.sin)

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return kernels.rotate(gy, self.cos, -self.sin)


implements(kernels.rotate)(lambda x, cos, sin: Rotate(cos, sin)(x))


def rotary_frequencies(features: int, base: float) -> Array:
    """The angle by which each pair of features turns from one position to the next."""
    return float(base) ** (-np.arange(0, features, 2) / max(features, 1))


def rotary(
    x: Any, positions: Any = None, base: float = 10000.0, frequencies: Any = None
) -> Variable:
    """Rotary positions (Su et al., 2021) for queries or keys x (..., L, D).

    Features i and i + D / 2 form a pair, which is turned by the position times its frequency. The
    product of a query and a key then depends on their distance, and not on where they are.

    >>> rotary(np.array([[1.0, 0.0]]), [1]).data.round(2)  # the cosine and sine of 1
    array([[0.54, 0.84]])

    Args:
        x: Queries or keys, with an even D.
        positions: (L,), or (N, L) where N is the first axis. By default 0, 1, 2...
        base: Pair i has the frequency base ** (-2 i / D).
        frequencies: D / 2 numbers to use in place of those.
    """
    x = as_input(x)
    if x.ndim < 2 or x.shape[-1] % 2:
        raise ValueError(f"rotary: x must have shape (..., L, D) with an even D, not {x.shape}")
    if not base > 0:
        raise ValueError(f"rotary: base must be positive, not {base}")
    xp, dtype = cuda.get_array_module(x), accumulator(float_dtype(x.dtype))
    frequencies = rotary_frequencies(x.shape[-1], base) if frequencies is None else frequencies
    positions = xp.arange(x.shape[-2]) if positions is None else positions
    positions, frequencies = (_constant(a, like=x).astype(dtype) for a in (positions, frequencies))
    if frequencies.shape != (x.shape[-1] // 2,):
        raise ValueError(
            f"rotary: x of shape {x.shape} needs {x.shape[-1] // 2} frequencies, not an array of "
            f"shape {frequencies.shape}"
        )
    positions = _per_sample("rotary: positions", positions, x.shape[:-1])
    angles = positions[..., None, None] * frequencies
    sin = np.sin(angles)
    return Rotate(np.cos(angles), np.concatenate([-sin, sin], axis=-2))(x)


def _constant(a: Any, like: Variable) -> Array:
    """Positions or frequencies as an array on the device of `like`."""
    if isinstance(a, Variable) and is_float(a.dtype) and a._carries_derivative():
        raise TypeError("rotary: positions and frequencies get no gradient: pass their .data")
    a = raw(as_operand(a, like=like.values()))
    return cuda.get_array_module(like).asarray(a) if type(a) is np.ndarray else a
