"""Multi-head attention, and the transformer block that is built on it."""

from collections.abc import Callable
from typing import Any

import numpy as np

import dezero.functions as F
from dezero.core.variable import Variable, as_input, as_operand
from dezero.functions.regularization import check_ratio
from dezero.layers.initializers import check_size
from dezero.layers.layer import Layer
from dezero.layers.linear import Linear
from dezero.layers.normalization import LayerNorm


class KeyValueCache:
    """The keys and values that one attention layer has seen, so that a sequence can be continued.

    Its length is the number of positions so far.
    """

    def __init__(self) -> None:
        self.keys: Any = None
        self.values: Any = None

    def __len__(self) -> int:
        return 0 if self.keys is None else self.keys.shape[-2]

    def joined(self, keys: Any, values: Any) -> tuple[Any, Any]:
        """The stored keys and values (..., heads, S, D), followed by these."""
        if self.keys is None:
            return keys, values
        if keys.shape[:-2] != self.keys.shape[:-2]:
            raise ValueError(
                f"KeyValueCache: it holds keys of shape {self.keys.shape}, which {keys.shape} "
                "cannot continue: use a new cache for each batch"
            )
        return F.concatenate([self.keys, keys], -2), F.concatenate([self.values, values], -2)


class MultiHeadAttention(Layer):
    """Attention of x (..., L, dim) to itself or to another sequence; the result has its shape.

    The Linear layers `query`, `key` and `value` feed `heads` heads of dim / heads features each,
    and `out` mixes their results.

    Args:
        dim: The number of features.
        heads: The number of heads, which must divide `dim`.
        causal: Hide later positions from earlier ones.
        dropout_ratio: The share of the attention weights to drop while training.
        nobias: Leave out the biases of the four Linear layers.
        dtype: The type of the parameters.
    """

    def __init__(
        self,
        dim: int,
        heads: int,
        causal: bool = False,
        dropout_ratio: float = 0.0,
        nobias: bool = False,
        dtype: Any = np.float32,
    ) -> None:
        check_size("MultiHeadAttention", dim=dim, heads=heads)
        if dim % heads:
            raise ValueError(f"MultiHeadAttention: {dim} features do not divide into {heads} heads")
        self.dim, self.heads, self.causal = dim, heads, causal
        self.dropout_ratio = check_ratio("MultiHeadAttention", dropout_ratio)
        self.query, self.key, self.value, self.out = (
            Linear(dim, nobias, dtype, in_size=dim) for _ in range(4)
        )

    def forward(
        self,
        x: Any,
        key: Any = None,
        value: Any = None,
        *,
        mask: Any = None,
        bias: Any = None,
        cache: KeyValueCache | None = None,
    ) -> Variable:
        """Let each position of x (..., L, dim) gather from a sequence of S positions.

        Args:
            x: The sequence that asks.
            key: The sequence (..., S, dim) that it attends to; by default, `x`.
            value: What it gathers there; by default, `key`.
            mask: True where a position may see another: (L, S), or (N, L, S) for each sample, or
                (N, heads, L, S). Any axis may have length 1, so padding is `real[:, None, :]`.
                A position that sees nothing gathers zeros.
            bias: Numbers to add to the scores, in a shape that broadcasts to (..., heads, L, S).
            cache: Holds the earlier positions, which count toward S, and receives these.
        """
        x = as_input(x)
        key = x if key is None else as_input(key)
        value = key if value is None else as_input(value)
        q, k = self._heads(self.query, x), self._heads(self.key, key)
        v = self._heads(self.value, value)
        if cache is not None:
            k, v = cache.joined(k, v)
        if mask is not None and (mask := as_operand(mask, like=x.values())).ndim == x.ndim:
            mask = mask[..., None, :, :]  # the same for each head
        y = F.scaled_dot_product_attention(
            q, k, v, mask, causal=self.causal, bias=bias, dropout_ratio=self.dropout_ratio
        ).swapaxes(-2, -3)
        if cache is not None:  # only now, so that a refused call leaves it as it was
            cache.keys, cache.values = k, v
        return self.out(y.reshape(*y.shape[:-2], self.dim))

    def _heads(self, projection: Layer, x: Variable) -> Variable:
        """x (..., L, dim), projected and split into (..., heads, L, dim / heads)."""
        if x.ndim < 2 or x.shape[-1] != self.dim or x.dtype.kind == "b":
            raise ValueError(
                f"MultiHeadAttention: a sequence must be numbers (..., length, {self.dim}), not "
                f"{x.dtype} {x.shape}; a mask is passed as mask="
            )
        split = projection(x).reshape(*x.shape[:-1], self.heads, self.dim // self.heads)
        return split.swapaxes(-2, -3)


class TransformerBlock(Layer):
    """A pre-norm block on x (..., L, dim): attention, then an MLP, each added to its input.

        x = x + attention(norm1(x))
        x = x + fc2(activation(fc1(norm2(x))))

    >>> TransformerBlock(8, heads=2, causal=True)(np.zeros((3, 5, 8), np.float32)).shape
    (3, 5, 8)

    Args:
        dim: The number of features.
        heads: The number of attention heads, which must divide `dim`.
        causal: Hide later positions from earlier ones.
        dropout_ratio: Applies to the attention weights and to both terms that are added.
        hidden_size: The width of the MLP; by default, 4 * dim.
        activation: The MLP's activation function.
        eps: That of the two layer norms.
        dtype: The type of the parameters.
    """

    def __init__(
        self,
        dim: int,
        heads: int,
        causal: bool = False,
        dropout_ratio: float = 0.0,
        hidden_size: int | None = None,
        activation: Callable[..., Any] = F.gelu,
        eps: float = 1e-5,
        dtype: Any = np.float32,
    ) -> None:
        check_size("TransformerBlock", dim=dim, heads=heads, hidden_size=hidden_size)
        self.dropout_ratio = check_ratio("TransformerBlock", dropout_ratio)
        self.activation = activation
        self.norm1 = LayerNorm(dim, eps, dtype)
        self.attention = MultiHeadAttention(dim, heads, causal, dropout_ratio, dtype=dtype)
        self.norm2 = LayerNorm(dim, eps, dtype)
        self.fc1 = Linear(hidden_size or 4 * dim, dtype=dtype, in_size=dim)
        self.fc2 = Linear(dim, dtype=dtype, in_size=self.fc1.out_size)

    def forward(
        self, x: Any, mask: Any = None, *, bias: Any = None, cache: KeyValueCache | None = None
    ) -> Variable:
        """The block's result, in the shape of `x`. The options go to `MultiHeadAttention`."""
        x = as_input(x)
        x = x + self._drop(self.attention(self.norm1(x), mask=mask, bias=bias, cache=cache))
        return x + self._drop(self.fc2(self.activation(self.fc1(self.norm2(x)))))

    def _drop(self, x: Variable) -> Variable:
        return F.dropout(x, self.dropout_ratio) if self.dropout_ratio else x
