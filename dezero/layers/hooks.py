"""Functions that run before or after a layer's `forward`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from dezero.layers.layer import Layer


class Hook:
    """It hides the function, which may be a layer, from the search for Parameters."""

    def __init__(self, function: Callable[..., Any], before: bool) -> None:
        if not callable(function):
            raise TypeError(f"a hook must be callable, not {function!r}")
        self.function, self.before = function, before

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)


class HookHandle:
    """Adds a hook to a layer, until `remove()` or the end of a `with` block."""

    def __init__(self, layer: Layer, hook: Hook) -> None:
        self.layer, self.hook = layer, hook
        layer._forward_hooks += (hook,)

    def remove(self) -> None:
        """Stop calling the hook."""
        self.layer._forward_hooks = tuple(
            hook for hook in self.layer._forward_hooks if hook is not self.hook
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()


def forward_with_hooks(layer: Layer, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """`layer.forward`, between its hooks. A hook that returns None changes nothing."""
    hooks = layer._forward_hooks
    for hook in hooks:
        if hook.before and (changed := hook(layer, inputs)) is not None:
            inputs = changed if isinstance(changed, tuple) else (changed,)
    outputs = layer.forward(*inputs, **options)
    for hook in hooks:
        if not hook.before and (changed := hook(layer, inputs, outputs)) is not None:
            outputs = changed
    return outputs
