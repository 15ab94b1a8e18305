"""Model, and the models that are a chain of layers."""

import re
from collections.abc import Callable, Iterator, Sequence
from os import PathLike
from typing import Any

import dezero.functions as F
from dezero.core.config import using_config
from dezero.core.variable import Variable
from dezero.layers import Layer, Linear
from dezero.layers.state import ForwardState
from dezero.utils.plot import Picture, plot_dot_graph


class Model(Layer):
    """A Layer that is a whole network."""

    def plot(
        self, *inputs: Any, to_file: str | PathLike[str] = "model.png", **options: Any
    ) -> Picture:
        """Draw the graph of one call on `inputs`. `options` go to `plot_dot_graph`."""
        # Operations on constants alone record nothing, and would be missing from the picture.
        arrays = [hasattr(x, "shape") and not isinstance(x, Variable) for x in inputs]
        xs = [Variable(x) if array else x for x, array in zip(inputs, arrays, strict=True)]
        restore = ForwardState(self).remember()  # drawing a model must not train its batch norm
        try:
            with using_config("enable_backprop", True):
                return plot_dot_graph(self(*xs), to_file=to_file, **options)
        finally:
            restore()


class _Chain(Model):
    """Holds the list `layers`, whose items are also the attributes `l0`, `l1`, ..."""

    layers: list[Any]

    def _position(self, name: str) -> int | None:
        match = re.fullmatch(r"l(0|[1-9]\d*)", name)
        return (
            int(match[1]) if match and int(match[1]) < len(vars(self).get("layers", ())) else None
        )

    def __getattr__(self, name: str) -> Any:
        position = self._position(name)
        return object.__getattribute__(self, name) if position is None else self.layers[position]

    def __setattr__(self, name: str, value: Any) -> None:
        if name[:1] == "l" and (position := self._position(name)) is not None:
            self.layers[position] = value
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if (position := self._position(name)) is not None:
            del self.layers[position]
        else:
            super().__delattr__(name)

    def _member_name(self, path: str, attribute: str | None) -> str:
        listed = path.removeprefix("layers/")
        return "l" + listed if listed != path else attribute or path


class Sequential(_Chain):
    """Calls layers, or plain functions, one after another.

    It can be indexed as a list is. A slice is a Sequential that shares the layers.

    >>> model = Sequential(Linear(8), F.relu, Linear(2))
    >>> model[-1] = Linear(5)
    >>> len(model), model[0].out_size, len(model[:-1])
    (3, 8, 2)
    """

    def __init__(self, *layers: Callable[..., Any]) -> None:
        self.layers = _callables(layers)

    def __getitem__(self, index: int | slice) -> Any:
        return Sequential(*self.layers[index]) if isinstance(index, slice) else self.layers[index]

    def __setitem__(self, index: int | slice, value: Any) -> None:
        several = isinstance(index, slice)
        self.layers[index] = _callables(value) if several else _callables([value])[0]

    def __delitem__(self, index: int | slice) -> None:
        del self.layers[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.layers)

    def __len__(self) -> int:
        return len(self.layers)

    def __bool__(self) -> bool:
        return True  # even if empty: `if model:` asks whether there is one

    def append(self, layer: Callable[..., Any]) -> None:
        """Add a layer at the end."""
        self.layers += _callables([layer])

    def forward(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x


def _callables(layers: Any) -> list[Any]:
    layers = list(layers)
    for layer in layers:
        if not callable(layer):
            raise TypeError(f"Sequential: {layer!r} is not callable; unpack a list with *")
    return layers


class MLP(_Chain):
    """Linear layers of the given output sizes, with `activation` after all but the last."""

    def __init__(
        self, fc_output_sizes: Sequence[int], activation: Callable[..., Any] = F.sigmoid
    ) -> None:
        self.activation = activation
        self.layers = [Linear(size) for size in fc_output_sizes]
        if not self.layers:
            raise ValueError("MLP: needs at least one output size")

    def forward(self, x: Any) -> Variable:
        *hidden, last = self.layers
        for layer in hidden:
            x = self.activation(layer(x))
        return last(x)
