"""The Vision Transformer (Dosovitskiy et al., 2021)."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

import dezero.functions as F
from dezero.core.variable import Parameter, Variable, as_input, as_operand
from dezero.cuda import Array
from dezero.layers import Conv2d, LayerNorm, Linear, TransformerBlock
from dezero.layers.initializers import scaled_normal
from dezero.models import images
from dezero.models.hub import Checkpoint
from dezero.models.pretrained import MAX_LAYERS, Pretrained, block_options
from dezero.transforms import Image, as_size

PREPROCESSOR = "preprocessor_config.json"


class ViT(Pretrained):
    """Images (N, C, H, W) from `preprocess` to logits (N, classes), or else to hidden states.

    Each patch of an image becomes a token. One more token, the first, stands for the whole image.

    Args:
        config: The settings, as a config.json of the transformers library names them.
        dtype: The type of the parameters.
        dropout_ratio: Applies within each block.
    """

    ARCHITECTURE, PREFIX = "ViT", "vit."
    HEADS: ClassVar = {"Model": "none", "ForImageClassification": "image"}
    NAMES: ClassVar = {
        "patches": "embeddings.patch_embeddings.projection",
        "class_token": "embeddings.cls_token",
        "positions": "embeddings.position_embeddings",
        "blocks/{}/norm1": "encoder.layer.{}.layernorm_before",
        "blocks/{}/attention/query": "encoder.layer.{}.attention.attention.query",
        "blocks/{}/attention/key": "encoder.layer.{}.attention.attention.key",
        "blocks/{}/attention/value": "encoder.layer.{}.attention.attention.value",
        "blocks/{}/attention/out": "encoder.layer.{}.attention.output.dense",
        "blocks/{}/norm2": "encoder.layer.{}.layernorm_after",
        "blocks/{}/fc1": "encoder.layer.{}.intermediate.dense",
        "blocks/{}/fc2": "encoder.layer.{}.output.dense",
        "norm": "layernorm",
        "classifier": "classifier",
    }
    SKIPPED = r"pooler\.dense\..*"  # neither the hidden states nor the logits pass through it

    classifier: Linear | None = None

    def __init__(
        self, config: Mapping[str, Any], dtype: Any = np.float32, dropout_ratio: float = 0.0
    ) -> None:
        config = self.adopt(config)
        config.expect(is_causal=False)
        options = block_options(config, dtype, dropout_ratio)
        dim, channels = options["dim"], config.size("num_channels", 3)
        size, patch = (as_size(key, config.get(key)) for key in ("image_size", "patch_size"))
        self.image_shape = (channels, *size)
        length = 1 + (size[0] // patch[0]) * (size[1] // patch[1])
        self.patches = Conv2d(dim, patch, patch, dtype=dtype, in_channels=channels)
        self.class_token = Parameter(scaled_normal((1, 1, dim), dim, dtype), "class_token")
        self.positions = Parameter(scaled_normal((1, length, dim), dim, dtype), "positions")
        layers = config.size("num_hidden_layers", most=MAX_LAYERS)
        self.blocks = [TransformerBlock(**options) for _ in range(layers)]
        if not config.flag("qkv_bias", True):
            for block in self.blocks:
                block.attention.query.b = block.attention.key.b = block.attention.value.b = None
        self.norm = LayerNorm(dim, options["eps"], dtype)
        if self.head_of(config) == "image":
            self.classifier = Linear(len(self.labels), dtype=dtype, in_size=dim)

    def forward(self, pixel_values: Any) -> Variable:
        """The logits, or without a head the `features`."""
        x = self.features(pixel_values)
        return x if self.classifier is None else self.classifier(x[:, 0])

    def features(self, pixel_values: Any) -> Variable:
        """The last hidden states (N, 1 + patches, dim)."""
        x = as_input(as_operand(pixel_values, like=self.positions.values()))
        if x.shape[1:] != self.image_shape:
            raise ValueError(
                f"ViT: images must have shape (N, {str(self.image_shape)[1:]}, not {x.shape}: use "
                "model.preprocess(image)[None]"
            )
        _, length, dim = self.positions.shape
        x = self.patches(x.astype(self.positions.dtype, copy=False))
        x = x.transpose(0, 2, 3, 1).reshape(len(x), length - 1, dim)
        x = F.concatenate([F.broadcast_to(self.class_token, (len(x), 1, dim)), x], axis=1)
        x = x + self.positions
        for block in self.blocks:
            x = block(x)
        return self.norm(x)

    def preprocess(self, image: Image) -> Array:
        """A Pillow image as float32 (C, H, W), by the checkpoint's preprocessor_config.json."""
        if PREPROCESSOR not in self.side_files:
            raise FileNotFoundError(f"preprocess: this model came without a {PREPROCESSOR}")
        return images.as_in_transformers(image, self.side_files[PREPROCESSOR], self.image_shape[0])

    @classmethod
    def for_checkpoint(cls, checkpoint: Checkpoint, dtype: Any, dropout_ratio: float) -> Self:
        model = cls(checkpoint.config, dtype, dropout_ratio)
        if (settings := checkpoint.read_json(PREPROCESSOR)) is not None:
            model.side_files = {PREPROCESSOR: settings}
        return model
