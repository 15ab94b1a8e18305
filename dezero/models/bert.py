"""BERT (Devlin et al., 2019), and DistilBERT and RoBERTa, which differ from it in small ways."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

import dezero.functions as F
from dezero import cuda
from dezero.core.variable import Variable
from dezero.cuda import Array
from dezero.layers import EmbedID, LayerNorm, Linear, TransformerBlock
from dezero.models.decoder import check_length, checked_ids
from dezero.models.hub import Checkpoint, Config
from dezero.models.pretrained import ACTIVATIONS, MAX_LAYERS, Pretrained, block_options


class Bert(Pretrained):
    """Token ids (..., L) to hidden states (..., L, dim), or to the logits of a head.

    A "sequence" head gives (..., classes), and a "token" head (..., L, classes).

    Args:
        config: The settings, as a config.json of the transformers library names them.
        dtype: The type of the parameters.
        dropout_ratio: Applies to the embeddings, within each block, and before the classifier.
    """

    ARCHITECTURE, PREFIX = "Bert", "bert."
    HEADS: ClassVar = {
        "Model": "none",
        "ForSequenceClassification": "sequence",
        "ForTokenClassification": "token",
        "ForMaskedLM": "none",
        "ForPreTraining": "none",
    }
    NAMES: ClassVar = {
        "tokens": "embeddings.word_embeddings",
        "positions": "embeddings.position_embeddings",
        "token_types": "embeddings.token_type_embeddings",
        "norm": "embeddings.LayerNorm",
        "blocks/{}/attention/query": "encoder.layer.{}.attention.self.query",
        "blocks/{}/attention/key": "encoder.layer.{}.attention.self.key",
        "blocks/{}/attention/value": "encoder.layer.{}.attention.self.value",
        "blocks/{}/attention/out": "encoder.layer.{}.attention.output.dense",
        "blocks/{}/norm1": "encoder.layer.{}.attention.output.LayerNorm",
        "blocks/{}/fc1": "encoder.layer.{}.intermediate.dense",
        "blocks/{}/fc2": "encoder.layer.{}.output.dense",
        "blocks/{}/norm2": "encoder.layer.{}.output.LayerNorm",
        "pooler": "pooler.dense",
        "classifier": "classifier",
    }
    # Counters, the heads of pre-training, and a pooler that the head does not use.
    SKIPPED = r"embeddings\.\w+_ids|(cls|lm_head|vocab_\w+|pooler)\..*"

    pooler: Linear | None = None
    classifier: Linear | None = None
    token_types: EmbedID | None = None
    first_position = 0

    def __init__(
        self, config: Mapping[str, Any], dtype: Any = np.float32, dropout_ratio: float = 0.0
    ) -> None:
        config = self.adopt(config)
        config.expect(position_embedding_type="absolute", is_decoder=False)
        config.expect(add_cross_attention=False, is_causal=False)
        self.head, self.dropout_ratio = self.head_of(config), dropout_ratio
        config = self._in_berts_words(config)
        options = block_options(config, dtype, dropout_ratio)
        dim, positions = options["dim"], config.size("max_position_embeddings")
        self.context_size = positions - self.first_position
        self.tokens = EmbedID(config.size("vocab_size"), dim, dtype)
        self.positions = EmbedID(positions, dim, dtype)
        if "token_types" in self.NAMES:
            self.token_types = EmbedID(config.size("type_vocab_size", 2), dim, dtype)
        self.norm = LayerNorm(dim, options["eps"], dtype)
        layers = config.size("num_hidden_layers", most=MAX_LAYERS)
        self.blocks = [TransformerBlock(**options, norm_first=False) for _ in range(layers)]
        if self.head == "sequence":
            self.pooler = Linear(dim, dtype=dtype, in_size=dim)
        if self.head != "none":
            self.classifier = Linear(len(self.labels), dtype=dtype, in_size=dim)

    def forward(
        self, input_ids: Any, attention_mask: Any = None, token_type_ids: Any = None
    ) -> Variable:
        """The logits, or without a head the `features`.

        Args:
            input_ids: Integers (..., L).
            attention_mask: 1 at real tokens, and 0 at padding.
            token_type_ids: 0 in the first text of a pair, and 1 in the second. By default 0.
        """
        x = self.features(input_ids, attention_mask, token_type_ids)
        if self.classifier is None:
            return x
        return self.classifier(self._drop(self.pool(x) if self.head == "sequence" else x))

    def features(
        self, input_ids: Any, attention_mask: Any = None, token_type_ids: Any = None
    ) -> Variable:
        """The last hidden states (..., L, dim)."""
        ids = checked_ids(self, input_ids)
        check_length(self, ids.shape[-1])
        x = self.tokens(ids) + self.positions(self._position_ids(ids))
        if self.token_types is not None:
            types = np.zeros_like(ids) if token_type_ids is None else token_type_ids
            x = x + self.token_types(types)
        x = self._drop(self.norm(x))
        for block in self.blocks:
            x = block(x, padding_mask=attention_mask)
        return x

    def pool(self, features: Variable) -> Variable:
        """One vector (..., dim) for a whole text, made from the features of its first token."""
        if self.pooler is None:
            raise ValueError("pool: this checkpoint has no pooler. Use features[..., 0, :]")
        return self._pooler_activation(self.pooler(features[..., 0, :]))

    _pooler_activation = staticmethod(F.tanh)

    def _drop(self, x: Variable) -> Variable:
        return F.dropout(x, self.dropout_ratio) if self.dropout_ratio else x

    def _position_ids(self, ids: Array) -> Array:
        return cuda.get_array_module(ids).arange(ids.shape[-1])

    def _in_berts_words(self, config: Config) -> Config:
        return config

    @classmethod
    def for_checkpoint(cls, checkpoint: Checkpoint, dtype: Any, dropout_ratio: float) -> Self:
        model = cls(checkpoint.config, dtype, dropout_ratio)
        if model.head == "none":
            model.config["architectures"] = [cls.ARCHITECTURE + "Model"]
            if (
                "pooler.dense.weight" in checkpoint.tensors
                and cls.NAMES["pooler"] == "pooler.dense"
            ):
                model.pooler = Linear(model.tokens.out_size, False, dtype, model.tokens.out_size)
        return model


class Roberta(Bert):
    """A `Bert` whose positions skip the padding, and start after the id of the padding token."""

    ARCHITECTURE, PREFIX = "Roberta", "roberta."

    @property
    def first_position(self) -> int:  # type: ignore[override]
        return 1 + (self.config.token_ids("pad_token_id") or (1,))[0]

    def _position_ids(self, ids: Array) -> Array:
        padding = self.first_position - 1
        return np.where(ids == padding, padding, padding + np.cumsum(ids != padding, axis=-1))

    def stored_name(self, path: str) -> str:
        in_head = {"pooler": "classifier.dense", "classifier": "classifier.out_proj"}
        if self.head == "sequence" and path in in_head:
            return in_head[path]
        return super().stored_name(path)


class DistilBert(Bert):
    """A `Bert` without token types, and with a ReLU in its "sequence" head."""

    ARCHITECTURE, PREFIX = "DistilBert", "distilbert."
    NAMES: ClassVar = {
        "tokens": "embeddings.word_embeddings",
        "positions": "embeddings.position_embeddings",
        "norm": "embeddings.LayerNorm",
        "blocks/{}/attention/query": "transformer.layer.{}.attention.q_lin",
        "blocks/{}/attention/key": "transformer.layer.{}.attention.k_lin",
        "blocks/{}/attention/value": "transformer.layer.{}.attention.v_lin",
        "blocks/{}/attention/out": "transformer.layer.{}.attention.out_lin",
        "blocks/{}/norm1": "transformer.layer.{}.sa_layer_norm",
        "blocks/{}/fc1": "transformer.layer.{}.ffn.lin1",
        "blocks/{}/fc2": "transformer.layer.{}.ffn.lin2",
        "blocks/{}/norm2": "transformer.layer.{}.output_layer_norm",
        "pooler": "pre_classifier",
        "classifier": "classifier",
    }

    _pooler_activation = staticmethod(F.relu)

    def _in_berts_words(self, config: Config) -> Config:
        settings = {
            "hidden_size": config.width("dim"),
            "intermediate_size": config.width("hidden_dim"),
            "num_attention_heads": config.size("n_heads"),
            "num_hidden_layers": config.size("n_layers", most=MAX_LAYERS),
            "hidden_act": config.choice("activation", ACTIVATIONS, "gelu"),
            "layer_norm_eps": 1e-12,
        }
        return Config(config | settings, config.source)
