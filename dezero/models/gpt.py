"""A GPT language model, with the architecture of GPT-2 so that it can load published weights."""

from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, Self

import numpy as np

import dezero.functions as F
from dezero import cuda
from dezero.core.config import no_grad, test_mode
from dezero.core.variable import Variable, as_operand, raw
from dezero.cuda import Array
from dezero.kernels import random
from dezero.kernels.checks import check_range
from dezero.kernels.softmax import softmax
from dezero.layers import EmbedID, KeyValueCache, LayerNorm, TransformerBlock
from dezero.layers.initializers import check_size, placeholders
from dezero.models import gpt2_files, hub
from dezero.models.model import Model


class GPT(Model):
    """Maps token ids (..., L) to the logits (..., L, vocab_size) of each next token.

    Token and position embeddings feed causal `TransformerBlock`s and a layer norm. The token
    embedding also serves as the output layer.

    >>> model = GPT(vocab_size=10, context_size=8, dim=16, heads=2, layers=1)
    >>> model([[1, 2, 3]]).shape
    (1, 3, 10)
    >>> model.generate([1, 2, 3], max_new_tokens=4).shape
    (7,)

    Args:
        vocab_size: The number of different tokens.
        context_size: The greatest length L.
        dim: The number of features.
        heads: The number of attention heads, which must divide `dim`.
        layers: The number of blocks.
        dropout_ratio: Applies to the embeddings and within each block.
        hidden_size: The width of each block's MLP; by default, 4 * dim.
        activation: The MLPs' activation function.
        eps: That of the layer norms.
        dtype: The type of the parameters.
    """

    def __init__(
        self,
        vocab_size: int,
        context_size: int,
        dim: int,
        heads: int,
        layers: int,
        dropout_ratio: float = 0.0,
        hidden_size: int | None = None,
        activation: Callable[..., Any] = F.gelu,
        eps: float = 1e-5,
        dtype: Any = np.float32,
    ) -> None:
        check_size("GPT", vocab_size=vocab_size, context_size=context_size, dim=dim, layers=layers)
        self.vocab_size, self.context_size = vocab_size, context_size
        # As the output layer, the token embedding needs the scale of a Linear layer's weights.
        self.tokens = EmbedID(vocab_size, dim, dtype, fan_in=dim)
        self.positions = EmbedID(context_size, dim, dtype, fan_in=dim)
        self.dropout_ratio = dropout_ratio
        self.blocks = [
            TransformerBlock(dim, heads, True, dropout_ratio, hidden_size, activation, eps, dtype)
            for _ in range(layers)
        ]
        self.norm = LayerNorm(dim, eps, dtype)

    def forward(self, ids: Any, cache: Sequence[KeyValueCache] | None = None) -> Variable:
        """The logits. With a `new_cache()`, each call continues the sequence of the one before."""
        return F.linear(self.features(ids, cache), self.tokens.W.T)

    def features(self, ids: Any, cache: Sequence[KeyValueCache] | None = None) -> Variable:
        """The vectors (..., L, dim) from which the logits are computed."""
        ids = self._checked(ids)
        if cache is not None and len(cache) != len(self.blocks):
            raise ValueError("GPT: the cache must come from this model's new_cache()")
        start = len(cache[0]) if cache else 0
        stop = start + ids.shape[-1]
        if stop > self.context_size:
            raise ValueError(
                f"GPT: {stop} tokens exceed the context size, {self.context_size}: pass the last "
                f"{self.context_size}"
            )
        x = self.tokens(ids) + self.positions.W[start:stop]
        x = F.dropout(x, self.dropout_ratio) if self.dropout_ratio else x
        for i, block in enumerate(self.blocks):
            x = block(x, cache=cache[i] if cache else None)
        return self.norm(x)

    def _checked(self, ids: Any) -> Array:
        ids = raw(as_operand(ids, like=self.tokens.W.values()))
        if not ids.ndim or not ids.shape[-1]:
            raise ValueError(f"GPT: ids must have shape (..., L) with L >= 1, not {ids.shape}")
        if ids.dtype.kind not in "iu":
            raise TypeError(f"GPT: ids must be integers, not {ids.dtype}")
        return ids

    def new_cache(self) -> list[KeyValueCache]:
        """An empty key-value cache for `forward`."""
        return [KeyValueCache() for _ in self.blocks]

    def generate(
        self,
        ids: Any,
        max_new_tokens: int = 20,
        temperature: float | None = None,
        top_k: int | None = None,
        stop_id: int | None = None,
    ) -> Array:
        """Continue ids (..., L). Returns them with the new tokens appended, as an array.

        A key-value cache makes each token cost one position's work. Past `context_size` the window
        slides, which moves every position, so there each token costs a whole window's.

        Args:
            ids: The prompts.
            max_new_tokens: The most tokens to add.
            temperature: Divides the logits before a token is drawn; 0 takes the likeliest. The
                default is 0, or 1 if `top_k` is given.
            top_k: Draw among this many of the likeliest tokens only.
            stop_id: A sequence that produces this token repeats it; generation ends once all have.
        """
        temperature = float(top_k is not None) if temperature is None else temperature
        check_size("generate", top_k=top_k)
        if not (max_new_tokens >= 0 and temperature >= 0):
            raise ValueError(
                f"generate: max_new_tokens ({max_new_tokens}) and temperature ({temperature}) "
                "must not be negative"
            )
        ids = check_range(self._checked(ids), 0, self.vocab_size - 1, "generate: ids")
        ids = cuda.get_array_module(self.tokens.W).array(ids, np.int64)
        cache, stopped = self.new_cache(), np.zeros_like(ids[..., :1], bool)
        with no_grad(), test_mode():
            for _ in range(max_new_tokens):
                if ids.shape[-1] <= self.context_size:
                    x = self.features(ids[..., len(cache[0]) :], cache)
                else:
                    x = self.features(ids[..., -self.context_size :])
                new = _draw(F.linear(x[..., -1, :], self.tokens.W.T).values(), temperature, top_k)
                if stop_id is not None:
                    new = np.where(stopped, stop_id, new)
                    stopped = new == stop_id
                ids = np.concatenate([ids, new], axis=-1)
                if stopped.all():
                    break
        return ids

    @classmethod
    def from_pretrained(cls, source: str | PathLike[str], dropout_ratio: float = 0.0) -> Self:
        """A model of the GPT-2 family, such as "distilbert/distilgpt2". It needs the extra `hub`.

        Args:
            source: A name on the Hugging Face Hub, or a folder with `config.json` and
                `model.safetensors`.
            dropout_ratio: For fine-tuning. The configuration's own ratios are not applied.
        """
        options = gpt2_files.options(source, hub.read_config(source))
        arrays = gpt2_files.renamed(hub.read_arrays(source))
        if options["layers"] > len(arrays):
            raise ValueError(
                f"from_pretrained: {source} lacks weights for {options['layers']} blocks"
            )
        with placeholders():
            model = cls(**options, dropout_ratio=dropout_ratio)
        model.load_state_dict(arrays)
        return model


def _draw(logits: Array, temperature: float, top_k: int | None) -> Array:
    """One token (..., 1) for each row of logits (..., V)."""
    if np.isnan(logits).any():
        raise ValueError("generate: the logits are NaN: the model's training may have diverged")
    if not temperature:
        return logits.argmax(axis=-1)[..., None]
    logits = logits.astype(np.float64)
    if top_k is not None and top_k < logits.shape[-1]:
        least = np.partition(logits, -top_k, axis=-1)[..., -top_k, None]
        logits = np.where(logits < least, -np.inf, logits)
    totals = softmax(logits / temperature, -1).cumsum(axis=-1)
    point = random.uniform(totals, (*totals.shape[:-1], 1)) * totals[..., -1:]
    return (totals <= point).sum(axis=-1, keepdims=True)
