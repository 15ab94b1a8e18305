"""Translates the configuration and the weights of GPT-2, as published, into those of `GPT`."""

import functools
import re
from os import PathLike
from typing import Any

import numpy as np

import dezero.functions as F
from dezero.cuda import Array

_TANH_GELU = functools.partial(F.gelu, approximate="tanh")
_ACTIVATIONS = {
    **dict.fromkeys(["gelu_new", "gelu_fast", "gelu_pytorch_tanh"], _TANH_GELU),
    **{"gelu": F.gelu, "relu": F.relu, "silu": F.silu, "swish": F.silu},
}
# For each setting: its default, and then the other values that are supported.
_SUPPORTED: dict[str, list[Any]] = {
    "model_type": ["gpt2"],
    "activation_function": list(_ACTIVATIONS),
    "tie_word_embeddings": [True],
    "scale_attn_weights": [True],
    "scale_attn_by_inverse_layer_idx": [False],
    "add_cross_attention": [False],
}
_SIZES = {
    "vocab_size": "vocab_size", "context_size": "n_positions", "dim": "n_embd", "heads": "n_head",
    "layers": "n_layer",
}  # fmt: skip
_NAMES = {
    "wte": "tokens", "wpe": "positions", "ln_f": "norm", "ln_1": "norm1", "ln_2": "norm2",
    "attn.c_attn": "attention", "attn.c_proj": "attention/out", "mlp.c_fc": "fc1",
    "mlp.c_proj": "fc2",
}  # fmt: skip


def options(source: str | PathLike[str], config: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `GPT` for a configuration of the transformers library."""
    for key, values in _SUPPORTED.items():
        if config.get(key, values[0]) not in values:
            raise ValueError(
                f"from_pretrained: {source} has {key}={config[key]!r}, but GPT supports "
                + ", ".join(map(repr, values))
            )
    if missing := [key for key in _SIZES.values() if type(config.get(key)) is not int]:
        raise ValueError(f"from_pretrained: {source} states no integer for {', '.join(missing)}")
    return {name: config[key] for name, key in _SIZES.items()} | {
        "hidden_size": config.get("n_inner"),
        "activation": _ACTIVATIONS[config.get("activation_function", "gelu_new")],
        "eps": config.get("layer_norm_epsilon", 1e-5),
    }


def renamed(stored: dict[str, Array]) -> dict[str, Array]:
    """GPT-2's arrays under the names of `GPT`. Both hold matrices as (in, out)."""
    arrays = {}
    for key, x in stored.items():
        match = re.fullmatch(r"(?:transformer\.)?(?:h\.(\d+)\.)?(.+)\.(weight|bias)", key)
        if re.search(r"\.attn\.(masked_)?bias$|^lm_head\.weight$", key):
            continue  # the causal mask, and a copy of the token embedding
        if match is None or match[2] not in _NAMES:
            arrays[key] = x  # for load_state_dict to name
            continue
        block, layer, kind = match.groups()
        path = (f"blocks/{block}/" if block else "") + _NAMES[layer]
        name = (("gamma", "beta") if "norm" in path else ("W", "b"))[kind == "bias"]
        if layer == "attn.c_attn":
            parts = zip(("query", "key", "value"), np.array_split(x, 3, axis=-1), strict=True)
            arrays |= {f"{path}/{role}/{name}": part for role, part in parts}
        else:
            arrays[f"{path}/{name}"] = x
    return arrays
