"""Decoder: what GPT and Llama share, from the ids to the logits and the generated tokens."""

from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any, Self

import numpy as np

from dezero import cuda
from dezero.core.variable import Variable, as_operand, raw
from dezero.cuda import Array
from dezero.dtypes import is_integer
from dezero.kernels.checks import check_range
from dezero.layers import EmbedID, KeyValueCache, Linear
from dezero.models import generation
from dezero.models.hub import Checkpoint, Config
from dezero.models.pretrained import Pretrained


class Decoder(Pretrained):
    """A language model: token ids (..., L) to the logits (..., L, vocab_size) of each next token.

    Attributes:
        context_size: The greatest length L, or None if the positions have no limit.
        head: The output layer, or None if the token embedding serves as that.
        stop_ids: The tokens at which `generate` stops, unless it is given others.
    """

    vocab_size: int
    context_size: int | None = None
    tokens: EmbedID
    blocks: list[Any]
    norm: Any
    head: Linear | None = None
    gives_logits = True
    stop_ids: tuple[int, ...] = ()

    def forward(
        self,
        input_ids: Any,
        attention_mask: Any = None,
        cache: Sequence[KeyValueCache] | None = None,
        position_ids: Any = None,
    ) -> Variable:
        """The logits. A checkpoint without a head gives the `features` instead.

        Args:
            input_ids: Integers (..., L).
            attention_mask: 1 at real tokens and 0 at padding, for the cached tokens and these.
            cache: From `new_cache()`. With it, each call continues the sequence of the one before.
            position_ids: (L,) or (..., L). By default they count all tokens, even the padding.
        """
        x = self.features(input_ids, cache, attention_mask, position_ids)
        return self.logits(x) if self.gives_logits else x

    def features(
        self,
        ids: Any,
        cache: Sequence[KeyValueCache] | None = None,
        attention_mask: Any = None,
        position_ids: Any = None,
    ) -> Variable:
        """The vectors (..., L, dim) from which the logits are computed."""
        name, ids = type(self).__name__, checked_ids(self, ids)
        if cache is not None and not (
            len(cache) == len(self.blocks) and isinstance(cache[0], KeyValueCache)
        ):
            raise ValueError(
                f"{name}: the cache must come from this model's new_cache(). A mask is passed as "
                "attention_mask="
            )
        if position_ids is None:
            start = len(cache[0]) if cache else 0
            check_length(self, start + ids.shape[-1])
            position_ids = cuda.get_array_module(ids).arange(start, start + ids.shape[-1])
        x = self.embed(ids, position_ids)
        for i, block in enumerate(self.blocks):
            own = cache[i] if cache else None
            x = self.run_block(block, x, position_ids, padding_mask=attention_mask, cache=own)
        return self.norm(x)

    def embed(self, ids: Array, positions: Array) -> Variable:
        """The input of the first block."""
        return self.tokens(ids)

    def run_block(self, block: Any, x: Variable, positions: Array, **options: Any) -> Variable:
        """The result of one block."""
        return block(x, positions=positions, **options)

    def logits(self, features: Any) -> Variable:
        """The logits (..., vocab_size) for features (..., dim)."""
        return self.tokens.logits(features) if self.head is None else self.head(features)

    def new_cache(self) -> list[KeyValueCache]:
        """An empty key-value cache for `forward`."""
        return [KeyValueCache() for _ in self.blocks]

    def generate(
        self,
        ids: Any = None,
        max_new_tokens: int = 20,
        temperature: float | None = None,
        top_k: int | None = None,
        stop_id: int | Sequence[int] | None = None,
        top_p: float | None = None,
        attention_mask: Any = None,
        compile: bool | None = None,
        input_ids: Any = None,
    ) -> Any:
        """Continue the prompts. Returns them with the new tokens appended.

        It runs in test mode and records no graph. Each token costs one position's work. Past
        `context_size` the window slides, so there each token costs a whole window's.

        Args:
            ids: The prompts (..., L), for which an array is returned. Or a list of prompts of
                different lengths, for which a list of arrays is returned.
            max_new_tokens: The most tokens to add.
            temperature: Divides the logits before a token is drawn; 0 takes the likeliest. The
                default is 0, or 1 if `top_k` or `top_p` is given.
            top_k: Draw among this many of the likeliest tokens only.
            stop_id: One token or several; by default, `stop_ids`. A sequence that produces one
                repeats it, and generation ends once all have.
            top_p: Draw among the fewest tokens whose probabilities add up to this.
            attention_mask: 1 at the real tokens of `ids`, and 0 at padding on either side.
            compile: Whether to compile the step from one token to the next. By default that is
                done once the model has made enough tokens for it to pay.
            input_ids: A name for `ids`, so that `generate(**tokenizer_output)` works.
        """
        ids = named_ids(ids, input_ids)
        options = temperature, top_k, stop_id, top_p, attention_mask, compile
        columns = [new[..., None] for new in self.stream(ids, max_new_tokens, *options)]

        def extended(prompt: Any, columns: list[Array]) -> Array:
            return np.concatenate([self._on_device(prompt), *columns], axis=-1)

        if _is_ragged(ids):
            return [extended(row, [new[i] for new in columns]) for i, row in enumerate(ids)]
        return extended(ids, columns)

    def stream(
        self,
        ids: Any = None,
        max_new_tokens: int = 20,
        temperature: float | None = None,
        top_k: int | None = None,
        stop_id: int | Sequence[int] | None = None,
        top_p: float | None = None,
        attention_mask: Any = None,
        compile: bool | None = None,
        input_ids: Any = None,
    ) -> Iterator[Array]:
        """As `generate`, but yields each step's tokens at once: an array (...), one per prompt."""
        if not self.gives_logits:
            raise ValueError("generate: this checkpoint has no head, so it gives no logits")
        ids = named_ids(ids, input_ids)
        if _is_ragged(ids):
            if attention_mask is not None:
                raise ValueError("generate: prompts of different lengths take no attention_mask")
            ids, attention_mask = generation.padded([self._on_device(row) for row in ids])
        stop: Any = self.stop_ids if stop_id is None else stop_id
        stop_ids = np.ravel(list(stop) if isinstance(stop, Set) else stop).tolist()
        if not all(type(token) is int for token in stop_ids):
            raise TypeError(f"generate: stop_id must be an integer or several, not {stop_id!r}")
        if not max_new_tokens >= 0:
            raise ValueError(f"generate: max_new_tokens ({max_new_tokens}) must not be negative")
        sampler = generation.Sampler(temperature, top_k, top_p)
        run = generation.Run(self, self._on_device(ids), attention_mask, compile)
        return run.tokens(max_new_tokens, sampler, stop_ids)

    def _on_device(self, ids: Any) -> Array:
        ids = check_range(checked_ids(self, ids), 0, self.vocab_size - 1, "generate: ids")
        return cuda.get_array_module(self.norm.gamma).array(ids, np.int64)

    def __getstate__(self) -> dict[str, Any]:
        """Copies and pickles leave the compiled step behind."""
        state = super().__getstate__()
        state.pop(generation.STEPPER, None)
        return state

    @classmethod
    def from_config(cls, config: Config, dtype: Any, dropout_ratio: float) -> Self:
        """A model with the sizes and the options of a config.json."""
        return cls(config, dtype, dropout_ratio)  # type: ignore[call-arg]

    def add_head(self, tied: bool) -> None:
        """Make the head that the config names."""
        self.gives_logits = self.head_of(self.config) != "none"
        if self.gives_logits and not tied:
            self.head = Linear(self.vocab_size, True, self.norm.dtype, self.tokens.out_size)

    @classmethod
    def for_checkpoint(cls, checkpoint: Checkpoint, dtype: Any, dropout_ratio: float) -> Self:
        config = checkpoint.config
        model = cls.from_config(config, dtype, dropout_ratio)
        tensors, embedding = checkpoint.tensors, model.stored_name("tokens") + ".weight"
        if model.head is None and (head := tensors.get("lm_head.weight")):
            if tensors.setdefault(embedding, head) is head or head.equals(tensors[embedding]):
                del tensors["lm_head.weight"]
            else:  # transformers uses it too, though the config says that the two are tied
                config["tie_word_embeddings"] = False
                model.add_head(tied=False)
        if settings := checkpoint.read_json("generation_config.json"):
            model.side_files = {"generation_config.json": settings}
        model.stop_ids = (settings or config).token_ids("eos_token_id")
        return model


def checked_ids(model: Any, ids: Any) -> Array:
    """Token ids (..., L) as an array. A list goes to the device of the model's `norm`."""
    name, first = type(model).__name__, ids[0] if isinstance(ids, list) and ids else ids
    if isinstance(first, str | Mapping):
        raise TypeError(
            f"{name}: it takes token ids, not a {type(first).__name__}. Give text to a tokenizer, "
            "and spread that one's result with **"
        )
    ids = raw(as_operand(ids, like=model.norm.gamma.values()))
    if not ids.ndim or not ids.shape[-1]:
        raise ValueError(f"{name}: ids must have shape (..., L) with L >= 1, not {ids.shape}")
    if not is_integer(ids.dtype):
        raise TypeError(f"{name}: ids must be integers, not {ids.dtype}")
    return ids


def check_length(model: Any, length: int) -> None:
    """Raise if the model has no positions for so many tokens."""
    if model.context_size is not None and length > model.context_size:
        raise ValueError(
            f"{type(model).__name__}: {length} tokens exceed the context size, "
            f"{model.context_size}: pass at most so many"
        )


def named_ids(ids: Any, input_ids: Any) -> Any:
    """The ids, under our name for them or under that of tokenizers."""
    if (ids is None) == (input_ids is None):
        raise TypeError("pass the token ids once: first, or as input_ids=")
    return input_ids if ids is None else ids


def _is_ragged(ids: Any) -> bool:
    return isinstance(ids, list | tuple) and len(set(map(np.shape, ids))) > 1
