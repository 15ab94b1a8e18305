"""Multi-head attention, and the transformer block that is built on it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import dezero.functions as F
from dezero import cuda
from dezero.core.variable import Variable, as_input, as_operand, raw
from dezero.cuda import Array
from dezero.dtypes import is_bool
from dezero.functions.networks.dropout import check_ratio
from dezero.kernels.attention import store_position
from dezero.layers.initializers import check_flag, check_size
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


class FixedCache(KeyValueCache):
    """Continues `cache`, one position at a time, in arrays of `size` places. It keeps no graph.

    Its shapes never change, so a compiled step serves every position. The caller sets `slot`, an
    array of one integer, to the place of the next position, and hides the empty places by a mask.
    """

    def __init__(self, cache: KeyValueCache, size: int, slot: Array) -> None:
        def with_room(x: Array) -> Array:
            longer = cuda.get_array_module(x).zeros((*x.shape[:-2], size, x.shape[-1]), x.dtype)
            longer[..., : len(cache), :] = x
            return longer

        self.keys, self.values = with_room(raw(cache.keys)), with_room(raw(cache.values))
        self.slot = slot

    def joined(self, keys: Any, values: Any) -> tuple[Any, Any]:
        store_position(self.keys, self.values, self.slot, raw(keys), raw(values))
        return self.keys, self.values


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
        kv_heads: The number of heads of keys and values, which must divide `heads`. Each serves a
            group of query heads. By default, `heads`.
        head_size: The number of features of a head, if it is not dim / heads.
        rotary: A function such as `F.rotary`, applied to the queries and keys with their positions.
    """

    def __init__(
        self,
        dim: int,
        heads: int,
        causal: bool = False,
        dropout_ratio: float = 0.0,
        nobias: bool = False,
        dtype: Any = np.float32,
        kv_heads: int | None = None,
        head_size: int | None = None,
        rotary: Callable[[Any, Any], Any] | None = None,
    ) -> None:
        check_size(
            "MultiHeadAttention", dim=dim, heads=heads, kv_heads=kv_heads, head_size=head_size
        )
        cure = "Give the arguments after heads by name, as in dropout_ratio=0.1"
        check_flag("MultiHeadAttention", cure, causal=causal, nobias=nobias)
        if dim % heads and head_size is None:
            raise ValueError(f"MultiHeadAttention: {dim} features do not divide into {heads} heads")
        if heads % (kv_heads or heads):
            raise ValueError(f"MultiHeadAttention: kv_heads={kv_heads} must divide heads={heads}")
        if rotary is not None and not callable(rotary):
            raise TypeError(f"MultiHeadAttention: rotary must be like F.rotary, not {rotary!r}")
        self.dim, self.heads, self.causal, self.rotary = dim, heads, causal, rotary
        self.kv_heads, self.head_size = kv_heads or heads, head_size or dim // heads
        self.dropout_ratio = check_ratio("MultiHeadAttention", dropout_ratio)
        self.query, self.key, self.value = (
            Linear(count * self.head_size, nobias, dtype, in_size=dim)
            for count in (heads, self.kv_heads, self.kv_heads)
        )
        self.out = Linear(dim, nobias, dtype, in_size=heads * self.head_size)

    def forward(
        self,
        x: Any,
        key: Any = None,
        value: Any = None,
        *,
        mask: Any = None,
        bias: Any = None,
        cache: KeyValueCache | None = None,
        padding_mask: Any = None,
        positions: Any = None,
    ) -> Variable:
        """Let each position of x (..., L, dim) gather from a sequence of S positions.

        Args:
            x: The sequence that asks.
            key: The sequence (..., S, dim) that it attends to; by default, `x`.
            value: What it gathers there; by default, `key`.
            mask: True where a position may see another: (L, S), or (N, L, S) for each sample, or
                (N, heads, L, S). Any axis may have length 1. A position that sees nothing gathers
                zeros.
            bias: Numbers to add to the scores, in a shape that broadcasts to (..., heads, L, S).
            cache: Holds the earlier positions, which count toward S, and receives these.
            padding_mask: (N, S): true at the real positions of `key`, false at its padding.
            positions: (L,) or (N, L), for `rotary`. By default they count on from the cache's.
        """
        x = as_input(x)
        key = x if key is None else as_input(key)
        value = key if value is None else as_input(value)
        q, k = self._heads(self.query, x), self._heads(self.key, key)
        v = self._heads(self.value, value)
        if self.rotary is not None:
            q, k = (self.rotary(h, _positions(h, positions, cache)) for h in (q, k))
        elif positions is not None:
            raise ValueError("MultiHeadAttention: positions= needs a layer made with rotary=")
        if cache is not None:
            k, v = cache.joined(k, v)
        if mask is not None and (mask := as_operand(mask, like=x.values())).ndim == x.ndim:
            mask = mask[..., None, :, :]  # the same for each head
        if padding_mask is not None and np.ndim(padding_mask) >= key.ndim:
            raise ValueError(
                f"MultiHeadAttention: a padding_mask of shape {np.shape(padding_mask)} does not "
                f"fit a sequence of shape {key.shape}: it has one value for each position"
            )
        y = F.scaled_dot_product_attention(
            *(q, k, v, mask),
            causal=self.causal,
            bias=bias,
            dropout_ratio=self.dropout_ratio,
            padding_mask=padding_mask,
            grouped=self.kv_heads != self.heads,
        ).swapaxes(-2, -3)
        if cache is not None:  # only now, so that a refused call leaves it as it was
            cache.keys, cache.values = k, v
        return self.out(y.reshape(*y.shape[:-2], self.heads * self.head_size))

    def _heads(self, projection: Layer, x: Variable) -> Variable:
        """x (..., L, dim), projected and split into (..., heads, L, head_size)."""
        if x.ndim < 2 or x.shape[-1] != self.dim or is_bool(x.dtype):
            raise ValueError(
                f"MultiHeadAttention: a sequence must be numbers (..., length, {self.dim}), not "
                f"{x.dtype} {x.shape}; a mask is passed as mask="
            )
        y = projection(x)
        y = y.reshape(*x.shape[:-1], y.shape[-1] // self.head_size, self.head_size)
        return y.swapaxes(-2, -3)


def _positions(x: Variable, given: Any, cache: KeyValueCache | None) -> Any:
    start = 0 if cache is None else len(cache)
    return cuda.get_array_module(x).arange(start, start + x.shape[-2]) if given is None else given


class TransformerBlock(Layer):
    """A block on x (..., L, dim): attention, then an MLP, each added to its input.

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
        eps: That of the layer norms.
        dtype: The type of the parameters.
        norm_first: False applies each norm after the sum, as BERT does: norm1(x + attention(x)).
        cross_attention: Make a decoder block. Between its two parts, it attends to a `memory`.
        attention_options: For the attention to x itself: `kv_heads`, `head_size` or `rotary`.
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
        norm_first: bool = True,
        cross_attention: bool = False,
        **attention_options: Any,
    ) -> None:
        check_size("TransformerBlock", dim=dim, heads=heads, hidden_size=hidden_size)
        cure = "Give the arguments after heads by name, as in hidden_size=2048"
        check_flag("TransformerBlock", cure, causal=causal)
        self.dropout_ratio = check_ratio("TransformerBlock", dropout_ratio)
        self.activation, self.norm_first = activation, norm_first
        self.norm1 = LayerNorm(dim, eps, dtype)
        self.attention = MultiHeadAttention(
            dim, heads, bool(causal), dropout_ratio, dtype=dtype, **attention_options
        )
        self.cross_attention = None
        if cross_attention:
            self.cross_norm = LayerNorm(dim, eps, dtype)
            self.cross_attention = MultiHeadAttention(dim, heads, False, dropout_ratio, dtype=dtype)
        self.norm2 = LayerNorm(dim, eps, dtype)
        self.fc1 = Linear(hidden_size or 4 * dim, dtype=dtype, in_size=dim)
        self.fc2 = Linear(dim, dtype=dtype, in_size=self.fc1.out_size)

    def forward(
        self,
        x: Any,
        mask: Any = None,
        *,
        bias: Any = None,
        cache: KeyValueCache | None = None,
        padding_mask: Any = None,
        positions: Any = None,
        memory: Any = None,
        memory_padding_mask: Any = None,
    ) -> Variable:
        """The block's result, in the shape of `x`.

        A decoder block takes a `memory` (..., S, dim), such as an encoder's result, and its
        padding mask. The other options go to `MultiHeadAttention`.
        """
        if (memory is None) != (self.cross_attention is None):
            raise ValueError("TransformerBlock: memory= and cross_attention=True go together")
        options = {"bias": bias, "cache": cache, "padding_mask": padding_mask}
        attend = partial(self.attention, mask=mask, positions=positions, **options)
        x = self._add(as_input(x), attend, self.norm1)
        if self.cross_attention is not None:
            attend = partial(self.cross_attention, key=memory, padding_mask=memory_padding_mask)
            x = self._add(x, attend, self.cross_norm)
        return self._add(x, lambda h: self.fc2(self.activation(self.fc1(h))), self.norm2)

    def _add(self, x: Variable, part: Callable[[Any], Any], norm: Layer) -> Variable:
        """x + part(x), with the norm before the part or after the sum."""
        y = part(norm(x) if self.norm_first else x)
        y = x + (F.dropout(y, self.dropout_ratio) if self.dropout_ratio else y)
        return y if self.norm_first else norm(y)
