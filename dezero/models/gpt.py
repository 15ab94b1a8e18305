"""A GPT language model, with the architecture of GPT-2 so that it can load published weights."""

from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, ClassVar, Self

import numpy as np

import dezero.functions as F
from dezero.core.variable import Variable
from dezero.cuda import Array
from dezero.layers import EmbedID, KeyValueCache, LayerNorm, TransformerBlock
from dezero.layers.initializers import check_size
from dezero.models.decoder import Decoder, named_ids
from dezero.models.hub import Checkpoint, Config
from dezero.models.pretrained import ACTIVATIONS, MAX_LAYERS


class GPT(Decoder):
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

    ARCHITECTURE, PREFIX = "GPT2", "transformer."
    HEADS: ClassVar = {"LMHeadModel": "language", "Model": "none"}
    NAMES: ClassVar = {
        "tokens": "wte",
        "positions": "wpe",
        "blocks/{}/norm1": "h.{}.ln_1",
        "blocks/{}/attention/query": "h.{}.attn.c_attn",
        "blocks/{}/attention/key": "h.{}.attn.c_attn",
        "blocks/{}/attention/value": "h.{}.attn.c_attn",
        "blocks/{}/attention/out": "h.{}.attn.c_proj",
        "blocks/{}/norm2": "h.{}.ln_2",
        "blocks/{}/fc1": "h.{}.mlp.c_fc",
        "blocks/{}/fc2": "h.{}.mlp.c_proj",
        "norm": "ln_f",
        "head": "lm_head",
    }
    SKIPPED = r".*\.attn\.(masked_)?bias"  # the causal mask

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

    def forward(  # type: ignore[override]
        self,
        ids: Any = None,
        cache: Sequence[KeyValueCache] | None = None,
        attention_mask: Any = None,
        position_ids: Any = None,
        input_ids: Any = None,
    ) -> Variable:
        """As `Decoder.forward`, but the cache comes second. `input_ids` is a name for `ids`."""
        return super().forward(named_ids(ids, input_ids), attention_mask, cache, position_ids)

    def embed(self, ids: Array, positions: Array) -> Variable:
        x = self.tokens(ids) + self.positions(positions)
        return F.dropout(x, self.dropout_ratio) if self.dropout_ratio else x

    def run_block(self, block: Any, x: Variable, positions: Array, **options: Any) -> Variable:
        return block(x, **options)  # the positions are already in x

    @classmethod
    def from_pretrained(cls, source: str | PathLike[str], dropout_ratio: float = 0.0) -> Self:
        """A model of the GPT-2 family, such as "distilbert/distilgpt2".

        Unlike that of `models.from_pretrained`, it always gives logits, and has no `stop_ids`.
        """
        checkpoint = Checkpoint(source)
        checkpoint.config["architectures"] = ["GPT2LMHeadModel"]
        model = cls.load(checkpoint, dropout_ratio=dropout_ratio)
        model.stop_ids = ()
        return model

    @classmethod
    def from_config(cls, config: Config, dtype: Any, dropout_ratio: float) -> Self:
        config.expect(model_type="gpt2", add_cross_attention=False, is_causal=True)
        config.expect(scale_attn_weights=True, scale_attn_by_inverse_layer_idx=False)
        dim = config.width("n_embd")
        model = cls(
            vocab_size=config.size("vocab_size"),
            context_size=config.size("n_positions"),
            dim=dim,
            heads=config.size("n_head"),
            layers=config.size("n_layer", most=MAX_LAYERS),
            dropout_ratio=dropout_ratio,
            hidden_size=config.width("n_inner", 4 * dim),
            activation=ACTIVATIONS[config.choice("activation_function", ACTIVATIONS, "gelu_new")],
            eps=config.number("layer_norm_epsilon", 1e-5),
            dtype=dtype,
        )
        model.config = config
        model.add_head(config.flag("tie_word_embeddings", True))
        return model

    def stores_transposed(self, path: str) -> bool:
        return path == "head"  # GPT-2's other matrices are (in, out), as ours are

    def saved_config(self) -> dict[str, Any]:
        if self.config:
            return super().saved_config()
        block = self.blocks[0]  # This model was not loaded, so its layers must tell.
        known = [name for name, function in ACTIVATIONS.items() if function is block.activation]
        if not known:
            raise ValueError(f"save_pretrained: transformers has no name for {block.activation!r}")
        return {
            "model_type": "gpt2", "architectures": ["GPT2LMHeadModel"],
            "vocab_size": self.vocab_size, "n_positions": self.context_size,
            "n_embd": block.attention.dim, "n_head": block.attention.heads,
            "n_layer": len(self.blocks), "n_inner": block.fc1.out_size,
            "activation_function": known[0], "layer_norm_epsilon": self.norm.eps,
            "bos_token_id": None, "eos_token_id": None,
        }  # fmt: skip
