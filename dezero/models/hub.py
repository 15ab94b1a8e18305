"""Reads a published model, from the Hugging Face Hub or from a folder. It needs the extra `hub`."""

import json
from os import PathLike
from pathlib import Path
from typing import Any

from dezero.cuda import Array
from dezero.optional import require
from dezero.utils.storage import load_arrays


def find(source: str | PathLike[str], name: str) -> Path:
    """The file `name` of a local folder, or of a model on the Hub, which is downloaded once."""
    folder = Path(source).expanduser()
    if folder.is_dir():
        if not (folder / name).is_file():
            raise FileNotFoundError(f"from_pretrained: the folder {folder} has no {name}")
        return folder / name
    looks_like_path = folder.is_absolute() or str(source).startswith(".") or folder.exists()
    if looks_like_path or not isinstance(source, str):
        raise FileNotFoundError(
            f"from_pretrained: {source} is not a folder. Pass the folder that holds config.json "
            "and model.safetensors, or the name of a model on the Hub"
        )
    return Path(require("huggingface_hub", "hub").hf_hub_download(source, name))


def read_config(source: str | PathLike[str]) -> dict[str, Any]:
    """The model's `config.json`."""
    path = find(source, "config.json")
    try:
        config = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"from_pretrained: {path} is not valid JSON ({error})") from error
    if not isinstance(config, dict):
        raise ValueError(f"from_pretrained: {path} must hold a JSON object")
    return config


def read_arrays(source: str | PathLike[str]) -> dict[str, Array]:
    """The NumPy arrays of the model's `model.safetensors`, by name."""
    path = find(source, "model.safetensors")
    return load_arrays(path, max_bytes=path.stat().st_size)  # the format has no compression
