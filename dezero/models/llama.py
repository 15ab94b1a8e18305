"""Llama (Touvron et al., 2023) and Qwen2, which is Llama with three more biases."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np

import dezero.functions as F
from dezero.core.variable import Variable
from dezero.functions.networks.attention import rotary_frequencies
from dezero.layers import EmbedID, Layer, Linear, MultiHeadAttention, RMSNorm
from dezero.models.decoder import Decoder
from dezero.models.hub import Config
from dezero.models.pretrained import ACTIVATIONS, MAX_LAYERS


class LlamaBlock(Layer):
    """Causal attention with rotary positions, then a gated MLP. Each is added to its input."""

    def __init__(self, attention: MultiHeadAttention, config: Config, dtype: Any) -> None:
        dim, width = attention.dim, config.width("intermediate_size")
        eps, nobias = config.number("rms_norm_eps", 1e-6), not config.flag("mlp_bias", False)
        self.activation = ACTIVATIONS[config.choice("hidden_act", ACTIVATIONS, "silu")]
        self.norm1 = RMSNorm(dim, eps, dtype)
        self.attention = attention
        self.norm2 = RMSNorm(dim, eps, dtype)
        self.gate = Linear(width, nobias, dtype, in_size=dim)
        self.up = Linear(width, nobias, dtype, in_size=dim)
        self.down = Linear(dim, nobias, dtype, in_size=width)

    def forward(self, x: Any, **options: Any) -> Variable:
        x = x + self.attention(self.norm1(x), **options)
        h = self.norm2(x)
        return x + self.down(self.activation(self.gate(h)) * self.up(h))


class Llama(Decoder):
    """A `Decoder` of `LlamaBlock`s. SmolLM2 and many other models are of this family.

    >>> sizes = dict(hidden_size=8, intermediate_size=16, num_attention_heads=2)
    >>> Llama(dict(vocab_size=10, num_hidden_layers=1, **sizes))([[1, 2, 3]]).shape
    (1, 3, 10)

    Args:
        config: The settings, as a config.json of the transformers library names them.
        dtype: The type of the parameters.
        dropout_ratio: Applies to the attention weights.
    """

    ARCHITECTURE, PREFIX = "Llama", "model."
    HEADS: ClassVar = {"ForCausalLM": "language", "Model": "none"}
    NAMES: ClassVar = {
        "tokens": "embed_tokens",
        "blocks/{}/norm1": "layers.{}.input_layernorm",
        "blocks/{}/attention/query": "layers.{}.self_attn.q_proj",
        "blocks/{}/attention/key": "layers.{}.self_attn.k_proj",
        "blocks/{}/attention/value": "layers.{}.self_attn.v_proj",
        "blocks/{}/attention/out": "layers.{}.self_attn.o_proj",
        "blocks/{}/norm2": "layers.{}.post_attention_layernorm",
        "blocks/{}/gate": "layers.{}.mlp.gate_proj",
        "blocks/{}/up": "layers.{}.mlp.up_proj",
        "blocks/{}/down": "layers.{}.mlp.down_proj",
        "norm": "norm",
        "head": "lm_head",
    }
    SKIPPED = r".*rotary_emb\.inv_freq"  # they follow from the config

    def __init__(
        self, config: Mapping[str, Any], dtype: Any = np.float32, dropout_ratio: float = 0.0
    ) -> None:
        config = self.adopt(config)
        layers = config.size("num_hidden_layers", most=MAX_LAYERS)
        config.expect(is_causal=True, layer_types=["full_attention"] * layers)
        config.expect(attention_chunk_size=None, rope_interleaved=False)
        dim, heads = config.width("hidden_size"), config.width("num_attention_heads")
        head_size = config.width("head_dim", dim // heads)
        attention = partial(
            MultiHeadAttention,
            dim,
            heads,
            causal=True,
            dropout_ratio=dropout_ratio,
            dtype=dtype,
            kv_heads=config.size("num_key_value_heads", heads),
            head_size=head_size,
            rotary=partial(F.rotary, frequencies=_frequencies(config, head_size)),
        )
        self.vocab_size = config.size("vocab_size")
        self.tokens = EmbedID(self.vocab_size, dim, dtype, fan_in=dim)
        self.blocks = [LlamaBlock(self._attention(attention), config, dtype) for _ in range(layers)]
        self.norm = RMSNorm(dim, config.number("rms_norm_eps", 1e-6), dtype)
        self.add_head(config.flag("tie_word_embeddings", False))

    def _attention(self, make: Callable[..., MultiHeadAttention]) -> MultiHeadAttention:
        self.config.expect(sliding_window=None)
        return make(nobias=not self.config.flag("attention_bias", False))


class Qwen2(Llama):
    """A `Llama` whose queries, keys and values have biases."""

    ARCHITECTURE = "Qwen2"

    def _attention(self, make: Callable[..., MultiHeadAttention]) -> MultiHeadAttention:
        self.config.expect(use_sliding_window=False)
        attention = make()
        attention.out.b = None
        return attention


def _frequencies(config: Config, head_size: int) -> Any:
    """Those of the rotary positions. Models for long texts lower some or all of them."""
    key = "rope_scaling" if config.get("rope_scaling") else "rope_parameters"  # transformers 4, 5
    outer = {name: config.get(name) for name in ("rope_theta", "partial_rotary_factor")}
    rope = Config(outer | config.section(key), f"{key} of {config.source}")
    rope.expect(partial_rotary_factor=1)
    frequencies = rotary_frequencies(head_size, rope.number("rope_theta", 10000))
    kind = "rope_type" if "rope_type" in rope else "type"
    if rope.choice(kind, ["default", "linear", "llama3"], "default") == "default":
        return frequencies
    kept = 0.0
    if rope[kind] == "llama3":  # Pairs that turn many times within the first context stay as is.
        turns = rope.size("original_max_position_embeddings") * frequencies / (2 * math.pi)
        kept = np.interp(turns, [rope.number(f"{x}_freq_factor") for x in ("low", "high")], [0, 1])
    return frequencies * (kept + (1 - kept) / rope.number("factor"))
