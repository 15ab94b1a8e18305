"""What a forward pass itself changes in a model: running statistics and recurrent state."""

from collections.abc import Callable, Iterator
from typing import Any

from dezero.layers.layer import Layer
from dezero.layers.normalization import BatchNorm

MAX_STATISTIC_SIZE = 1 << 16
"""A Parameter with more elements is a weight, which no forward pass writes to."""


def named_layers(model: Layer) -> dict[str, Layer]:
    """Each layer once, under a path such as `body/0/`. The model's own is the empty one."""
    seen = {id(model)}

    def walk(path: str, layer: Layer) -> Iterator[tuple[str, Layer]]:
        yield path, layer
        for name, member in layer.named_members():
            if isinstance(member, Layer) and id(member) not in seen:
                seen.add(id(member))
                yield from walk(f"{path}{name}/", member)

    return dict(walk("", model))


class ForwardState:
    """Finds that state once, so that it can be put aside before each of many steps.

    Attributes:
        recurrent: The layer and the attribute behind each path such as `lstm/h`.
    """

    def __init__(self, model: Layer) -> None:
        self.small = [
            param
            for param in model.params()
            if param._raw is None or param.size <= MAX_STATISTIC_SIZE
        ]
        layers = named_layers(model)
        self.norms = [layer for layer in layers.values() if isinstance(layer, BatchNorm)]
        self.recurrent = {
            path + name: (layer, name)
            for path, layer in layers.items()
            for name in getattr(layer, "_state_names", ())
        }

    def remember(self) -> Callable[[], None]:
        """A function that brings the state back to what it is at this moment."""
        states = [(layer, name, getattr(layer, name)) for layer, name in self.recurrent.values()]
        # In the book's style a statistic is any Parameter that happens to get no gradient.
        statistics: list[tuple[Any, Any]] = [
            (param, param._raw.copy())
            for param in self.small
            if param._grad is None and param._raw is not None
        ]
        unused = [layer for layer in self.norms if layer.avg_mean._raw is None]

        def restore() -> None:
            for layer, name, state in states:
                setattr(layer, name, state)
            for param, old in statistics:
                if old.shape != param.shape or (old != param._raw).any():
                    param.data = old
            for layer in unused:
                layer.reset_statistics()

        return restore
