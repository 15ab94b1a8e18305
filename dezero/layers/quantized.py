"""Linear layers and embeddings whose weights are stored as int8, in a quarter of the memory."""

from collections import Counter
from typing import Any, NoReturn, TypeVar

import dezero.functions as F
from dezero.core.variable import Parameter, Variable
from dezero.cuda import Array
from dezero.dtypes import is_float
from dezero.kernels import int8
from dezero.layers.copies import named_layers
from dezero.layers.embedding import EmbedID
from dezero.layers.layer import Layer
from dezero.layers.linear import Linear

AnyLayer = TypeVar("AnyLayer", bound=Layer)


class _Int8Weights:
    """In place of `W`, the constant Parameters `values` and `scales`: see `F.int8_linear`."""

    values: Parameter
    scales: Parameter
    dtype: Any

    def __init__(self, *args: Any, **options: Any) -> None:
        raise TypeError(f"{type(self).__name__}: make a float layer, and call L.quantize on it")

    @property
    def W(self) -> NoReturn:
        raise AttributeError(
            f"{type(self).__name__} has no W, since its weights are int8. Call the layer, or use "
            "embedding.logits(x) for x @ W.T. L.dequantize(layer) brings W back"
        )

    def _rows(self) -> Array:
        return int8.expand(self.values.values(), self.scales.values()).astype(self.dtype)


class Int8Linear(_Int8Weights, Linear):  # type: ignore[misc]
    """What `quantize` turns a `Linear` into. Gradients reach its input and its bias."""

    def forward(self, x: Any) -> Variable:
        return F.int8_linear(x, self.values, self.scales, self.b)

    def expanded(self) -> Array:
        """The weights (in_size, out_size) as a new array of floats."""
        return self._rows().T


class Int8EmbedID(_Int8Weights, EmbedID):  # type: ignore[misc]
    """What `quantize` turns an `EmbedID` into."""

    def forward(self, x: Any) -> Variable:
        rows = int8.expand(F.embed_id(x, self.values), F.embed_id(x, self.scales))
        return rows if rows.dtype == self.dtype else rows.astype(self.dtype)

    def logits(self, x: Any) -> Variable:
        return F.int8_linear(x, self.values, self.scales)

    def expanded(self) -> Array:
        """The weights (in_size, out_size) as a new array of floats."""
        return self._rows()


def quantize(model: AnyLayer, scheme: str = "int8") -> AnyLayer:
    """Store the weights of each `Linear` and `EmbedID` in `model` as int8, and return `model`.

    The layers are changed in place. Each 64 weights that feed one output share a scale, so a
    weight is off by at most 1/254 of the largest in its block. The weights no longer train, but
    gradients pass through them. Subclasses of the two layers, and weights that several layers
    share, stay as they are.

    >>> layer = quantize(Linear(3, in_size=128))
    >>> layer.values.dtype, layer.values.shape, layer.scales.shape
    (dtype('int8'), (3, 128), (3, 2))
    >>> layer([1.0] * 128).shape
    (3,)

    Raises:
        ValueError: If a layer has no weights yet, or ones that are not finite. Nothing changes.
    """
    if scheme != "int8":
        raise ValueError(f"quantize: the only scheme is 'int8', not {scheme!r}")
    layers = dict(named_layers(model))
    holders = Counter(id(x) for layer in layers.values() for _, x in layer.named_members())
    converted: list[tuple[Any, tuple[Array, Array]]] = []
    for path, layer in layers.items():
        if type(layer) in (Linear, EmbedID) and holders[id(vars(layer)["W"])] == 1:
            try:
                converted.append((layer, _quantized_weights(layer)))
            except ValueError as error:
                raise ValueError(f"quantize: {path or type(layer).__name__}: {error}") from None
    for layer, (values, scales) in converted:
        hold_int8(layer, values, scales)
    return model


def hold_int8(layer: Any, values: Array, scales: Array) -> None:
    """Give a `Linear` or an `EmbedID` these weights in place of its `W`."""
    layer.dtype = vars(layer).pop("W").dtype
    layer.values = Parameter(values, "values", requires_grad=False)
    layer.scales = Parameter(scales, "scales", requires_grad=False)
    layer.__class__ = Int8Linear if isinstance(layer, Linear) else Int8EmbedID


def _quantized_weights(layer: Any) -> tuple[Array, Array]:
    if (W := layer.W._raw) is None:
        raise ValueError("it has no weights yet: give it in_size, or call the model once")
    if not is_float(W.dtype):
        raise ValueError(f"its weights must be real floats, not {W.dtype}")
    return int8.quantize(W.T if type(layer) is Linear else W)


def dequantize(model: AnyLayer) -> AnyLayer:
    """Turn the int8 layers in `model` back into float layers that train, and return `model`.

    They compute what the int8 layers did: the digits that `quantize` dropped do not come back.
    """
    layers: list[Any] = [x for _, x in named_layers(model) if isinstance(x, _Int8Weights)]
    for layer in layers:
        W = Parameter(layer.expanded().copy(), name="W")
        del layer.values, layer.scales
        layer.__class__ = Linear if isinstance(layer, Linear) else EmbedID
        layer.W = W
    return model
