"""Low-rank adaptation (Hu et al., 2021): train a small update of a matrix that stays frozen."""

from collections import Counter
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

import dezero.functions as F
from dezero import cuda
from dezero.core.variable import Parameter, Variable
from dezero.cuda import Array
from dezero.dtypes import accumulator, widened
from dezero.functions.networks.dropout import check_ratio
from dezero.layers import weights
from dezero.layers.buffer import Buffer
from dezero.layers.copies import named_layers
from dezero.layers.initializers import check_size, placeholders, scaled_normal
from dezero.layers.layer import Layer
from dezero.layers.linear import Linear
from dezero.layers.quantized import Int8Linear, dequantize, quantize
from dezero.utils.storage import MAX_BYTES, ArrayFile, File, save_arrays

_STATISTICS = ("avg_mean", "avg_var")


class LoRA(Layer):
    """The update x @ A @ B * alpha / rank of a Linear layer. `add_lora` makes these.

    A is (in_size, rank) and B is (rank, out_size). B starts at zero, and so does the update.
    """

    def __init__(self, base: Linear, rank: int, alpha: float, dropout_ratio: float = 0.0) -> None:
        assert base.in_size is not None
        if not 0 < alpha < np.inf:
            raise ValueError(f"LoRA: alpha must be a positive number, not {alpha!r}")
        self.rank, self.alpha, self.dropout_ratio = rank, float(alpha), dropout_ratio
        dtype, xp = accumulator(np.dtype(base.dtype)), cuda.get_array_module(next(base.params()))
        A = scaled_normal((base.in_size, rank), base.in_size, dtype)
        self.A = Parameter(xp.asarray(A), "A")
        self.B = Parameter(xp.zeros((rank, base.out_size), dtype), "B")

    def forward(self, x: Any) -> Variable:
        x = F.dropout(x, self.dropout_ratio) if self.dropout_ratio else x
        return F.linear(F.linear(x, self.A) * (self.alpha / self.rank), self.B)

    def matrix(self) -> Array:
        """The update as one matrix (in_size, out_size)."""
        return self.A.values() * (self.alpha / self.rank) @ self.B.values()


def add_lora(
    model: Layer,
    names: str | Iterable[str] = "*",
    rank: int = 8,
    alpha: float | None = None,
    dropout_ratio: float = 0.0,
) -> list[str]:
    """Freeze the model, and give some of its Linear layers an adapter to train, as `layer.lora`.

    A new head from `from_pretrained(n_classes=)` is not frozen. To train another part whole,
    call its `unfreeze()` afterwards.

    >>> from dezero.layers import TransformerBlock
    >>> add_lora(TransformerBlock(8, heads=2), ["query", "fc*"], rank=2)
    ['attention/query', 'fc1', 'fc2']

    Args:
        model: Any layer. It is changed in place.
        names: How the layers' paths end, such as "query" or "blocks/0/attention/out". `*` stands
            for any text, so the default is every Linear layer.
        rank: The inner size of each update.
        alpha: An update is scaled by alpha / rank. By default `rank`.
        dropout_ratio: Applies to the adapters' input.

    Returns:
        The paths of the layers that got one.
    """
    check_size("add_lora", rank=rank)
    check_ratio("add_lora", dropout_ratio)
    alpha = rank if alpha is None else alpha
    chosen = _choose(model, [names] if isinstance(names, str) else list(names))
    if taken := [path for path, layer in chosen.items() if _has_adapter(layer)]:
        raise ValueError(f"add_lora: {taken[0]} has an adapter: train that, or merge_lora first")
    _attach(model, {layer: LoRA(layer, rank, alpha, dropout_ratio) for layer in chosen.values()})
    return list(chosen)


def save_lora(model: Layer, path: File) -> None:
    """Write the adapters alone, to a `.npz` or `.safetensors` file.

    So that no training is lost, it also gets the Parameters that are not frozen, such as a new
    head's, Buffers, and batch norm's statistics.
    """
    arrays = {
        name: param._raw
        for name, param in model.named_params()
        if param.requires_grad or isinstance(param, Buffer) or param.name in _STATISTICS
    }
    for name, layer in _adapted(model, "save_lora").items():
        own = layer.lora.state_dict() | {"alpha": np.array(layer.lora.alpha)}
        arrays |= {_prefix(name) + key: x for key, x in own.items()}
    save_arrays(weights.with_suffix(path), arrays)


def load_lora(model: Layer, path: File, max_bytes: int = MAX_BYTES) -> None:
    """Add the adapters that `save_lora` wrote, in place of any that the model has.

    As after `add_lora`, the rest of the model is frozen. If the file does not fit, a ValueError
    lists why, and nothing is changed.
    """
    title = f"{path} is not an adapter for this {type(model).__name__}"
    with ArrayFile(weights.with_suffix(path, must_exist=True), max_bytes) as file:
        layouts, adapters = dict(file.layouts), {}
        slots = {k: slot for k, slot in weights.slots_of(model).items() if k in layouts}
        for name, layer in _linear_layers(model).items():
            prefix = _prefix(name)
            A, alpha = layouts.get(prefix + "A"), layouts.get(prefix + "alpha")
            if A and alpha and len(A.shape) == 2 and all(A.shape) and not alpha.shape:
                _check_sized(name, layer)
                stored: Any = file.read(prefix + "alpha")
                with placeholders():
                    adapter = LoRA(layer, A.shape[1], float(stored))
                adapters[layer] = adapter
                slots |= {prefix + k: slot for k, slot in weights.slots_of(adapter).items()}
                del layouts[prefix + "alpha"]
        if not adapters:
            raise ValueError(f"{title}: it holds no adapter for any of its Linear layers")
        weights.load(slots, layouts, file.read, True, title)
    for layer in _linear_layers(model).values():
        _detach(layer)
    _attach(model, adapters)
    loaded: Any = Layer()
    loaded.all = [slot.param for slot in slots.values()]
    loaded.unfreeze()


def merge_lora(model: Layer) -> None:
    """Add each update to its layer's matrix, remove the adapters, and unfreeze the model.

    The results stay the same, up to rounding. An int8 matrix is rounded to int8 again.
    """
    uses = Counter(m for _, x in named_layers(model) for _, m in x.named_members())
    for layer in _adapted(model, "merge_lora").values():
        was_int8 = isinstance(layer, Int8Linear)
        if was_int8:
            dequantize(layer)
        W = (widened(layer.W.values()) + layer.lora.matrix()).astype(layer.W.dtype, copy=False)
        if uses[layer.W] > 1:  # The update is this layer's alone.
            layer.W = Parameter(W, "W")
        else:
            layer.W.data = W
        _detach(layer)
        if was_int8:
            quantize(layer, "int8")
    model.unfreeze()


def _linear_layers(model: Layer) -> dict[str, Any]:
    return {path: layer for path, layer in named_layers(model) if isinstance(layer, Linear)}


def _prefix(path: str) -> str:
    return f"{path}/lora/" if path else "lora/"


def _has_adapter(layer: Layer) -> bool:
    return isinstance(getattr(layer, "lora", None), LoRA)


def _adapted(model: Layer, caller: str) -> dict[str, Any]:
    layers = {path: x for path, x in _linear_layers(model).items() if _has_adapter(x)}
    if not layers:
        raise ValueError(f"{caller}: this {type(model).__name__} has no adapters: see add_lora")
    return layers


def _choose(model: Layer, names: list[str]) -> dict[str, Any]:
    """The Linear layers that the names stand for. Each name must match one."""
    layers = {path: x for path, x in _linear_layers(model).items() if not _is_new_head(x)}
    found: set[str] = set()
    for name in names or [""]:
        pattern = f"*/{name}".replace(".", "/")
        matches = {path for path in layers if fnmatchcase("/" + path.replace(".", "/"), pattern)}
        if not matches:
            known = dict.fromkeys(path.rpartition("/")[2] for path in layers)
            raise ValueError(
                f"add_lora: no Linear layer of this {type(model).__name__} is named {name!r}. "
                f"It has: {', '.join(known) or 'none'}"
            )
        found |= matches
    return {path: _check_sized(path, layer) for path, layer in layers.items() if path in found}


def _check_sized(path: str, layer: Linear) -> Linear:
    if not isinstance(layer, Int8Linear):
        if layer.W._raw is None:
            raise ValueError(f"LoRA: the layer {path} has no weights yet: call the model once")
        layer.in_size = len(layer.W)  # Loading weights into a lazy layer leaves it open.
    return layer


def _is_new_head(layer: Layer) -> bool:
    return vars(layer).get("is_new_head", False)


def _attach(model: Layer, adapters: Mapping[Any, LoRA]) -> None:
    model.freeze()
    for layer, adapter in adapters.items():
        layer.lora = adapter
        layer.register_forward_hook(_add_update)
    for _, layer in named_layers(model):
        if isinstance(layer, LoRA) or _is_new_head(layer):
            layer.unfreeze()


def _detach(layer: Any) -> None:
    if _has_adapter(layer):
        del layer.lora
        layer._forward_hooks = tuple(h for h in layer._forward_hooks if h.function != _add_update)


def _add_update(layer: Any, inputs: tuple[Any, ...], y: Variable) -> Variable:
    return y + layer.lora(*inputs).astype(y.dtype, copy=False)
