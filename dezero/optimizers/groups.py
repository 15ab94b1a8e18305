"""Parameters that are given in a list, and groups of them that have settings of their own."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from dezero.core.variable import Parameter
from dezero.layers import Layer

Group = dict[str, Any]
"""A list of Parameters under "params", and the hyperparameters that differ for them."""


def gathered(caller: str, given: Any) -> Layer:
    """A Layer that holds a Parameter or a layer, or any iterable of them."""
    several = isinstance(given, Iterable) and not _has_params(given)
    if isinstance(given, set | frozenset):
        raise TypeError(f"{caller}: a set has no order, which a checkpoint needs. Pass a list")
    holder, held = Layer(), list(given) if several else [given]
    if wrong := [x for x in held if not _has_params(x)]:
        raise TypeError(
            f"{caller} takes a Layer or a Model, or a list of Parameters and layers, not "
            f"{type(wrong[0]).__name__}"
        )
    if not held:
        raise ValueError(f"{caller}: the list of Parameters is empty")
    vars(holder)["held"] = [x if isinstance(x, Parameter | Layer) else [*x.params()] for x in held]
    return holder


def _has_params(x: Any) -> bool:
    return isinstance(x, Parameter) or hasattr(x, "params")


@contextmanager
def overridden(optimizer: Any, settings: dict[str, Any]) -> Iterator[None]:
    """Within the block, the optimizer's attributes have these values."""
    before = {name: getattr(optimizer, name) for name in settings}
    try:
        for name, value in settings.items():
            setattr(optimizer, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(optimizer, name, value)
