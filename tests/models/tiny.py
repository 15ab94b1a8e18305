"""Small random models, made and saved by the transformers library."""

import json

import numpy as np
import pytest

SIZES = {
    "vocab_size": 23, "hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 4,
    "num_hidden_layers": 2, "max_position_embeddings": 40,
}  # fmt: skip
FAMILY_SIZES = {
    "Llama": SIZES | {"num_key_value_heads": 2},
    "Qwen2": SIZES | {"num_key_value_heads": 2},
    "Bert": SIZES,
    "Roberta": SIZES,
    "DistilBert": {"vocab_size": 23, "dim": 16, "hidden_dim": 24, "n_heads": 4, "n_layers": 2},
    "GPT2": {"vocab_size": 23, "n_embd": 16, "n_head": 4, "n_layer": 2, "n_positions": 40},
    "ViT": SIZES | {"image_size": 12, "patch_size": 4},
}
IDS = np.array([[3, 9, 4, 7, 5, 22, 8], [9, 2, 6, 5, 1, 1, 1], [1, 1, 17, 3, 11, 12, 4]])
REAL = IDS != 1
"""No padding, padding on the right, and padding on the left."""


def libraries():
    pytest.importorskip("safetensors")
    return pytest.importorskip("torch"), pytest.importorskip("transformers")


def publish(folder, architecture, dtype="float32", shard="1GB", **settings):
    """Save a model of that class in `folder`, and return it in float32. All weights are random."""
    torch, transformers = libraries()
    family = next(name for name in FAMILY_SIZES if architecture.startswith(name))
    kind = getattr(transformers, architecture)
    torch.manual_seed(0)
    peer = kind(kind.config_class(**FAMILY_SIZES[family] | settings)).eval()
    with torch.no_grad():
        for param in peer.parameters():
            param.add_(torch.randn_like(param) * 0.3)
    peer.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size=shard)
    return peer if dtype == "float32" else reload(folder, architecture)


def reload(folder, architecture):
    """The model in the transformers library, which must find a use for every tensor."""
    torch, transformers = libraries()
    peer, report = getattr(transformers, architecture).from_pretrained(
        folder, output_loading_info=True, dtype=torch.float32
    )
    assert not any(report.values()), report
    return peer


def run(peer, **inputs):
    """Its logits, or without a head its last hidden states."""
    torch, _ = libraries()
    with torch.no_grad():
        return peer(**{name: torch.tensor(x) for name, x in inputs.items()})[0].numpy()


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
