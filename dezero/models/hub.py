"""The files of a published model, on the Hugging Face Hub or in a folder: settings and tensors."""

import functools
import json
import math
import re
from collections.abc import Collection, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dezero.cuda import Array
from dezero.kernels import int8
from dezero.optional import require
from dezero.utils.storage import ArrayFile, user_path

WEIGHTS = "model.safetensors"
SHARD_INDEX = "model.safetensors.index.json"

MAX_WIDTH = 1 << 17

PIECE_ELEMENTS = 1 << 19
"""A tensor is read in pieces of this size, so that loading needs little more than the model."""


class Config(dict[str, Any]):
    """The settings in a JSON file. Its methods read one, or raise a ValueError that names it.

    A setting that is null counts as left out.
    """

    def __init__(self, settings: Any = (), source: Any = "the config") -> None:
        super().__init__(settings)
        self.source = source

    def size(self, key: str, default: int | None = None, most: float = math.inf) -> int:
        """A positive integer."""
        value = self.value(key, default)
        if type(value) is bool or not isinstance(value, int | np.integer) or not 0 < value <= most:
            limit = f" up to {most}" if most < math.inf else ""
            raise self.refusal(key, f"it must be a positive integer{limit}")
        return int(value)

    def width(self, key: str, default: int | None = None) -> int:
        """A number of features. Norms and biases take memory before any tensor is checked."""
        return self.size(key, default, MAX_WIDTH)

    def flag(self, key: str, default: bool) -> bool:
        """True or false."""
        return bool(self.choice(key, [True, False], default))

    def section(self, key: str) -> "Config":
        """The settings that are nested under `key`."""
        if not isinstance(settings := self.value(key, {}), dict):
            raise self.refusal(key, "it must be a JSON object")
        return Config(settings, f"{key} of {self.source}")

    def token_ids(self, key: str) -> tuple[int, ...]:
        """No token, one or several."""
        value = self.value(key, [])
        tokens = tuple(value) if isinstance(value, list) else (value,)
        if not all(type(token) is int for token in tokens):
            raise self.refusal(key, "it must be an integer or a list of integers")
        return tokens

    def number(self, key: str, default: float | None = None) -> float:
        """A positive number."""
        value = self.value(key, default)
        if type(value) not in (int, float) or not 0 < value < math.inf:
            raise self.refusal(key, "it must be a positive number")
        return value

    def choice(self, key: str, supported: Collection[Any], default: Any = None) -> Any:
        """One of the supported values."""
        if (value := self.value(key, default)) not in list(supported):
            raise self.refusal(key, "DeZero implements only " + ", ".join(map(repr, supported)))
        return value

    def expect(self, **supported: Any) -> None:
        """Check settings for which only one value, the default, is implemented."""
        for key, value in supported.items():
            self.choice(key, [value], value)

    def value(self, key: str, default: Any) -> Any:
        """Anything."""
        return default if self.get(key) is None else self[key]

    def refusal(self, key: str, reason: str) -> ValueError:
        """The error to raise about a setting."""
        found = f"{key}={self[key]!r}" if key in self else f"no {key}"
        return ValueError(f"{self.source} has {found}, but {reason}")


class Tensor(NamedTuple):
    """An array in a file, which has not been read yet."""

    path: Path
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def pieces(self) -> Iterator[tuple[slice, Array]]:
        """Runs of rows, each with its place."""
        step = max(1, PIECE_ELEMENTS // max(1, math.prod(self.shape[1:])))
        for start in range(0, self.shape[0], step):
            rows = slice(start, min(start + step, self.shape[0]))
            with _open(self.path) as file:  # An open file keeps in memory all that it has given.
                piece = file.read_rows(self.name, rows)
            yield rows, piece

    def read(self, dtype: Any, transposed: bool = False) -> Array:
        """The whole array, or its transpose, in C order."""
        x = np.empty(self.shape[::-1] if transposed else self.shape, dtype)
        try:
            with np.errstate(over="raise"):
                for rows, piece in self.pieces():
                    (x.T if transposed else x)[rows] = piece.astype(dtype, copy=False)
        except FloatingPointError:
            raise ValueError(f"{self.name} has values that are too large for {x.dtype}") from None
        return x

    def read_int8(self) -> tuple[Array, Array]:
        """The values and scales of a matrix's rows. It is never held whole as floats."""
        values = np.empty(self.shape, np.int8)
        scales = np.empty((len(values), int8.count_blocks(self.shape[1])), np.float32)
        for rows, piece in self.pieces():
            values[rows], scales[rows] = int8.quantize(piece)
        return values, scales

    def equals(self, other: "Tensor") -> bool:
        """Whether both hold the same values."""
        pairs = zip(self.pieces(), other.pieces(), strict=True)
        return self.shape == other.shape and all(np.array_equal(a, b) for (_, a), (_, b) in pairs)


def _open(path: Path) -> ArrayFile:
    return ArrayFile(path, max_bytes=path.stat().st_size)  # the format has no compression


class Checkpoint:
    """A published model. Each file is downloaded when it is first needed, and only once.

    Attributes:
        config: Its config.json.
        prefix: What to take off the start of the tensors' names. Set it before reading `tensors`.
    """

    def __init__(
        self, source: str | PathLike[str], revision: str | None = None, needs_config: bool = True
    ) -> None:
        self.source, self.revision, self.prefix = source, revision, ""
        folder = user_path(source)
        self.folder = folder if folder.is_dir() else None
        looks_like_path = folder.is_absolute() or str(source).startswith(".") or folder.exists()
        if not self.folder and (looks_like_path or not isinstance(source, str)):
            raise FileNotFoundError(
                f"from_pretrained: {source} is not a folder. Pass the folder that holds "
                f"config.json and {WEIGHTS}, or the name of a model on the Hub"
            )
        if self.folder and revision is not None:
            raise ValueError(f"from_pretrained: {source} is a folder, which has no revisions")
        config = self.read_json("config.json")
        if config is None and (needs_config or not self.folder):
            raise self.missing("config.json")
        self.config = Config(config or {}, source)

    def find(self, name: str) -> Path | None:
        """The path of one of its files, or None if that cannot be had."""
        if self.folder:
            return self.folder / name if (self.folder / name).is_file() else None
        library = require("huggingface_hub", "hub")
        try:
            return Path(library.hf_hub_download(self.source, name, revision=self.revision))
        except require("huggingface_hub.errors", "hub").EntryNotFoundError:  # also when offline
            return None

    def missing(self, name: str) -> FileNotFoundError:
        """The error to raise about a file that `find` did not find."""
        if self.folder:
            return FileNotFoundError(f"from_pretrained: the folder {self.folder} has no {name}")
        revision = f" --revision {self.revision}" if self.revision else ""
        return FileNotFoundError(
            f"from_pretrained: {name} of {self.source} is not in the cache, and the Hub does not "
            "have it or cannot be reached. If you are offline, fetch the model elsewhere, and pass "
            f"that folder:\n  hf download {self.source}{revision} --include '*.json' "
            "--include '*.jinja' --include '*.safetensors' --local-dir FOLDER"
        )

    def read_json(self, name: str) -> Config | None:
        """The settings in one of its files, or None if there is no such file."""
        if (path := self.find(name)) is None:
            return None
        try:
            settings = json.loads(path.read_bytes())
        except ValueError as error:
            raise ValueError(f"from_pretrained: {path} is not valid JSON ({error})") from error
        if not isinstance(settings, dict):
            raise ValueError(f"from_pretrained: {path} must hold a JSON object")
        return Config(settings, f"{name} of {self.source}")

    @functools.cached_property
    def tensors(self) -> dict[str, Tensor]:
        """The tensors of all shards by name, without the prefix and in today's spelling."""
        tensors: dict[str, Tensor] = {}
        for path in self._weight_files():
            with _open(path) as file:
                for name, layout in file.layouts.items():
                    key = re.sub(r"\.gamma$", ".weight", re.sub(r"\.beta$", ".bias", name))
                    tensor = Tensor(path, name, *(layout or ((0,), np.dtype(bool))))
                    if tensors.setdefault(key.removeprefix(self.prefix), tensor) is not tensor:
                        raise ValueError(f"from_pretrained: {self.source} holds {name} twice")
        return tensors

    def _weight_files(self) -> Iterator[Path]:
        if path := self.find(WEIGHTS):
            yield path
            return
        if (index := self.read_json(SHARD_INDEX)) is None:
            raise self.missing(WEIGHTS)
        shards = index.get("weight_map")
        if not isinstance(shards, Mapping):
            raise index.refusal("weight_map", "it must give the file of each tensor")
        for name in sorted(set(map(str, shards.values()))):
            if not re.fullmatch(r"[^/\\:]+\.safetensors", name):
                raise ValueError(f"{index.source} names {name}, not a .safetensors file beside it")
            if (path := self.find(name)) is None:
                raise self.missing(name)
            yield path
