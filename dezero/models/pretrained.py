"""What all published models share: loading their tensors by name, and saving them again."""

import functools
import json
import re
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

import dezero.functions as F
from dezero import cuda
from dezero.core.variable import Parameter
from dezero.cuda import Array
from dezero.dtypes import is_float
from dezero.kernels import int8
from dezero.layers import EmbedID, Int8EmbedID, Int8Linear, Layer, Linear, LoRA
from dezero.layers.copies import named_layers
from dezero.layers.initializers import check_size, placeholders, scaled_normal
from dezero.layers.quantized import hold_int8
from dezero.layers.weights import fits, format_shape, refuse, slot_of
from dezero.models.hub import WEIGHTS, Checkpoint, Config, Tensor
from dezero.models.model import Model
from dezero.utils.storage import atomic_write, bfloat16, save_arrays, user_path

MAX_LAYERS = 1000

_TANH_GELU = functools.partial(F.gelu, approximate="tanh")
ACTIVATIONS: dict[str, Any] = {
    **dict.fromkeys(["gelu_new", "gelu_fast", "gelu_pytorch_tanh"], _TANH_GELU),
    **{"gelu": F.gelu, "relu": F.relu, "silu": F.silu, "swish": F.silu},
}
_STORED_PARAMETERS = {
    "W": "weight", "b": "bias", "gamma": "weight", "beta": "bias",
    "avg_mean": "running_mean", "avg_var": "running_var",
}  # fmt: skip


def block_options(config: Config, dtype: Any, dropout_ratio: float) -> dict[str, Any]:
    """The arguments of a `TransformerBlock`, from the config of a BERT or a ViT."""
    return {
        "dim": config.width("hidden_size"),
        "heads": config.size("num_attention_heads"),
        "hidden_size": config.width("intermediate_size"),
        "activation": ACTIVATIONS[config.choice("hidden_act", ACTIVATIONS, "gelu")],
        "eps": config.number("layer_norm_eps", 1e-12),
        "dropout_ratio": dropout_ratio,
        "dtype": dtype,
    }


class Place(NamedTuple):
    """Where a stored tensor belongs: in the Parameter `name` of the layer at `path`."""

    path: str
    layer: Layer
    name: str
    transposed: bool

    @property
    def param(self) -> Parameter:
        return getattr(self.layer, self.name)

    def floats(self) -> Array:
        """Its values on the CPU. Those of an int8 matrix are expanded."""
        if self.name == "W" and isinstance(self.layer, Int8Linear | Int8EmbedID):
            return cuda.as_numpy(self.layer.expanded())
        return cuda.as_numpy(self.param.values())

    def __str__(self) -> str:
        return f"{self.path}/{self.name}"


class Pretrained(Model):
    """A family of published models. A subclass builds the layers, and lists their stored names.

    Attributes:
        config: The settings of its config.json.
        side_files: Other settings that were loaded, and are saved again, by the file's name.
    """

    ARCHITECTURE: ClassVar[str]
    """How the names of the family's classes start in transformers, such as "Bert"."""
    HEADS: ClassVar[dict[str, str]]
    """How those names end, such as "ForTokenClassification", and our head for each."""
    NAMES: ClassVar[dict[str, str]]
    """The stored name for each layer's path. `{}` stands for the number of a block."""
    PREFIX: ClassVar[str] = ""
    """In a model with a head, the names of the other tensors start with this."""
    SKIPPED: ClassVar[str] = ""
    """A pattern for stored tensors that have no effect on the result."""
    CLASSIFIER: ClassVar[str] = r"(classifier|classifier\.out_proj|qa_outputs)\.(weight|bias)"
    """A pattern for the tensors that a new head replaces."""
    HEAD_LAYERS: ClassVar[tuple[str, ...]] = ("pooler", "classifier")
    """The Linear layers of a head. A new head keeps those that are stored."""

    config: Config = Config()
    side_files: dict[str, Config] = {}  # noqa: RUF012 (replaced, never changed)

    @classmethod
    def load(
        cls,
        checkpoint: Checkpoint,
        dtype: Any = None,
        quantize: str | None = None,
        n_classes: int | None = None,
        head: str | None = None,
        dropout_ratio: float = 0.0,
    ) -> Self:
        """The work of `from_pretrained`, once the family is known."""
        dtype = _checked_dtype(dtype)
        if quantize not in (None, "int8"):
            raise ValueError(f"from_pretrained: quantize must be None or 'int8', not {quantize!r}")
        check_size("from_pretrained", n_classes=n_classes)
        checkpoint.config.expect(quantization_config={}, pruned_heads={})
        checkpoint.prefix, new_head = cls.PREFIX, n_classes is not None or head is not None
        if new_head:
            cls.change_head(checkpoint.config, head, n_classes and int(n_classes))
        with placeholders():
            model = cls.for_checkpoint(checkpoint, dtype, dropout_ratio)

        places, tensors = model._places(), checkpoint.tensors
        if new_head:
            model._start_new_head(places, tensors, dtype)
        refuse(f"{checkpoint.source} does not fit {cls.__name__}", model._misfits(places, tensors))
        as_int8 = {name for name, x in places.items() if quantize and model._suits_int8(x[0])}
        if quantize and not as_int8:
            raise ValueError(f"from_pretrained: a {cls.__name__} has no matrices to quantize")
        for name, targets in places.items():
            _fill(targets, tensors[name], dtype, name in as_int8)
        return model

    def _suits_int8(self, place: Place) -> bool:
        """The large matrices do. Positions and classifiers are small, and stay exact."""
        is_large = isinstance(place.layer, Linear) or place.path == "tokens"
        return place.name == "W" and is_large and place.path not in self.HEAD_LAYERS

    @classmethod
    def for_checkpoint(cls, checkpoint: Checkpoint, dtype: Any, dropout_ratio: float) -> Self:
        """A model with the layers that the checkpoint needs. Its weights are not yet loaded."""
        raise NotImplementedError

    def adopt(self, config: Mapping[str, Any]) -> Config:
        """Keep the settings that a constructor was given, as `config`."""
        self.config = config if isinstance(config, Config) else Config(config)
        self.config["model_type"] = self.ARCHITECTURE.lower()
        return self.config

    @classmethod
    def head_of(cls, config: Config) -> str:
        """Which of the `HEADS` the config names. The default is the first."""
        heads = {cls.ARCHITECTURE + ending: head for ending, head in cls.HEADS.items()}
        names = [[name] for name in heads]
        return heads[config.choice("architectures", names, names[0])[0]]

    @classmethod
    def change_head(cls, config: Config, head: str | None, n_classes: int | None) -> None:
        """Rewrite the config for another head."""
        endings = {kind: ending for ending, kind in reversed(cls.HEADS.items())}
        if head is None:
            was_token = "ForTokenClassification" in str(config.get("architectures"))
            head = "token" if was_token else "image" if "image" in endings else "sequence"
        if head not in endings or (head == "none") != (n_classes is None):
            raise ValueError(
                f"from_pretrained: {cls.__name__} cannot take head={head!r} with "
                f"n_classes={n_classes}. Its heads are {', '.join(map(repr, endings))}; a "
                "classifier needs n_classes, and the others take none"
            )
        config["architectures"] = [cls.ARCHITECTURE + endings[head]]
        for key in ("id2label", "label2id", "num_labels", "_num_labels", "problem_type"):
            config.pop(key, None)
        if n_classes:
            config["id2label"] = {str(i): f"LABEL_{i}" for i in range(n_classes)}

    @property
    def labels(self) -> list[str]:
        """The name of each of a classifier's logits."""
        if names := self.config.section("id2label"):
            if not all(str(key).isdecimal() for key in names):
                raise self.config.refusal("id2label", "its keys must be the classes' numbers")
            return [names[key] for key in sorted(names, key=int)]
        key = "num_classes" if "num_classes" in self.config else "num_labels"  # timm's, or not
        return [f"LABEL_{i}" for i in range(self.config.size(key, 2, most=10**7))]

    def stored_name(self, path: str) -> str:
        """The name that the layer at `path` has in a checkpoint, without the prefix."""
        pattern = re.sub(r"/\d+/", "/{}/", path)
        if pattern not in self.NAMES:
            raise ValueError(f"transformers has no place for the layer {path}: use save_weights")
        return self.NAMES[pattern].format(*re.findall(r"/(\d+)/", path))

    def stores_transposed(self, path: str) -> bool:
        """Whether a Linear layer's matrix is stored as (out, in), as PyTorch keeps it."""
        return True

    def _places(self) -> dict[str, list[Place]]:
        """The Parameters for each stored name. If there are several, they lie side by side."""
        places: dict[str, list[Place]] = {}
        for path, layer in named_layers(self):
            for name, member in layer.named_members():
                if isinstance(member, LoRA):
                    raise ValueError(
                        f"{path} has a LoRA adapter. Call L.merge_lora(model) first, or save the "
                        "adapters alone with L.save_lora"
                    )
                if isinstance(member, Parameter) and name != "scales":
                    name = "W" if name == "values" else name  # those two are an int8 matrix
                    stored = self.stored_name(path or name)
                    stored += f".{_STORED_PARAMETERS.get(name, name)}" if path else ""
                    turned = name == "W" and isinstance(layer, Linear)
                    place = Place(path, layer, name, turned and self.stores_transposed(path))
                    places.setdefault(stored, []).append(place)
        return places

    def _start_new_head(
        self, places: dict[str, list[Place]], tensors: dict[str, Tensor], dtype: Any
    ) -> None:
        """Forget the stored classifier. What the head then lacks is drawn, and not loaded."""
        for name in list(tensors):
            in_old_head = re.match(r"(pre_)?classifier\.", name) and name not in places
            if in_old_head or re.fullmatch(self.CLASSIFIER, name):
                del tensors[name]
        for path in self.HEAD_LAYERS:
            layer: Any = getattr(self, path, None)
            if layer and (name := self.stored_name(path)) + ".weight" not in tensors:
                layer.W.data = scaled_normal((layer.in_size, layer.out_size), layer.in_size, dtype)
                layer.b.data, layer.is_new_head = np.zeros(layer.out_size, dtype), True
                del places[name + ".weight"], places[name + ".bias"]

    def _misfits(
        self, places: dict[str, list[Place]], tensors: dict[str, Tensor]
    ) -> dict[str, str]:
        problems = {
            tensor.name: "stored, but not in the model"
            for name, tensor in tensors.items()
            if name not in places and not re.fullmatch(self.SKIPPED, name)
        }
        for name, (place, *others) in places.items():
            *lead, last = slot_of(place.layer, place.name, place.param).shape or (None,)
            shape = (*lead, last and last * (1 + len(others)))[:: -1 if place.transposed else 1]
            if (tensor := tensors.get(name)) is None:
                problems[f"{name} for {place}"] = "in the model, but not stored"
            elif not is_float(tensor.dtype) or not fits(tensor.shape, shape):
                problems[f"{tensor.name} for {place}"] = (
                    f"stored as {tensor.dtype} {tensor.shape}, but the model needs floats "
                    + format_shape(shape)
                )
        return problems

    def saved_config(self) -> dict[str, Any]:
        """What `save_pretrained` writes to config.json."""
        if not self.config:
            raise ValueError("save_pretrained: this model has no config. Use save_weights")
        return dict(self.config)

    def save_pretrained(self, folder: str | PathLike[str]) -> None:
        """Write a folder that `from_pretrained` and the transformers library load.

        No file is replaced until all are written and checked. Other files in the folder, such as
        a tokenizer's, are left alone. int8 matrices are written as floats.
        """
        config, arrays = self.saved_config(), {}
        has_prefix = self.PREFIX and self.head_of(Config(config)) != "none"
        for name, places in self._places().items():
            parts = [place.floats() for place in places]
            x = np.concatenate(parts, axis=-1) if len(parts) > 1 else parts[0]
            in_body = not re.match(r"(pre_)?classifier\.|lm_head\.", name)
            arrays[(self.PREFIX if has_prefix and in_body else "") + name] = (
                x.T if places[0].transposed else x
            )
        config["dtype"] = config["torch_dtype"] = x.dtype.name  # for transformers 5 and 4
        folder = user_path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", suffix=".tmp", dir=folder) as draft:
            files = {**self.side_files, "config.json": config}
            for name, settings in files.items():
                text = json.dumps(settings, indent=2, default=lambda number: number.item())
                with atomic_write(Path(draft, name)) as file:
                    file.write(text.encode())
            save_arrays(Path(draft, WEIGHTS), arrays)
            self._check_saved(Checkpoint(draft))
            for name in (WEIGHTS, *files):
                Path(draft, name).replace(folder / name)

    def _check_saved(self, saved: Checkpoint) -> None:
        """Layers may have been replaced. transformers would then draw what it cannot load."""
        saved.prefix = self.PREFIX
        with placeholders():
            described = self.for_checkpoint(saved, np.float32, 0.0)
        if problems := described._misfits(described._places(), saved.tensors):
            raise ValueError(
                "save_pretrained: the layers no longer fit model.config, so nothing was written. "
                "Change that too, or use save_weights. For a new head, use from_pretrained's "
                "n_classes=" + "".join(f"\n  {name}: {text}" for name, text in problems.items())
            )


def _checked_dtype(dtype: Any) -> np.dtype[Any]:
    named = np.float32 if dtype is None else bfloat16() if str(dtype) == "bfloat16" else dtype
    with suppress(TypeError):
        if is_float(np.dtype(named)):
            return np.dtype(named)
    raise ValueError(
        f"from_pretrained: dtype must be a floating type, such as 'bfloat16', not {dtype!r}. For "
        "8 bits, pass quantize='int8'"
    )


def _fill(targets: list[Place], tensor: Tensor, dtype: Any, as_int8: bool) -> None:
    """Read a tensor into the Parameters that it holds, side by side."""
    first = targets[0]
    if as_int8 and (first.transposed or isinstance(first.layer, EmbedID)):
        hold_int8(first.layer, *tensor.read_int8())  # Its rows are stored as int8 needs them.
        return
    x = tensor.read(dtype, first.transposed)
    for place, part in zip(targets, np.split(x, len(targets), axis=-1), strict=True):
        if as_int8:
            hold_int8(place.layer, *int8.quantize(part.T))
        else:
            place.param.data = np.ascontiguousarray(part)
