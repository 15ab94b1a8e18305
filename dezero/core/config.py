"""The modes that operations run in. Each thread and each asyncio task has its own."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from dezero.core.border import Border
from dezero.core.node import Node


class Observer:
    """Is told of each Function that runs. Forward mode, profiling and NaN checks are Observers."""

    def enter(self, function: Any) -> None:
        """The function's `forward` is about to run."""

    def forward(self, function: Any, xs: Sequence[Node], ys: Sequence[Node]) -> None:
        """The function has computed `ys` from `xs`."""

    def backward(self, function: Any, pull: Callable[..., Any], *args: Any) -> Any:
        """Run the function's derivative. `pull` and its arguments are as in `Function.pull`."""
        return pull(*args)

    def tracks(self, node: Node) -> bool:
        """Whether the observer would lose a derivative if `node` became a plain array."""
        return False


class State(NamedTuple):
    """One setting of all the modes."""

    enable_backprop: bool = True
    train: bool = True
    record: bool = True  # Follows enable_backprop, but forward mode needs no graph.
    transforms: int = 0  # How many calls of grad, jvp and their kin enclose this code.
    custom: Mapping[str, Any] = {}  # Settings that a program adds to Config.

    # The hooks through which other parts of the package change what the engine does.
    observers: tuple[Observer, ...] = ()
    border: Border = Border()
    variable_class: Any = None  # A subclass of Variable for operations to return, or None.


_state = ContextVar("dezero.state", default=State())  # noqa: B039 (a State is immutable)
current = _state.get

layer_scope: ContextVar[Any] = ContextVar("dezero.layer_scope", default=None)
"""The layers being called, as nested (outer scope, weak reference, class name); or None."""

compiled_call: ContextVar[Any] = ContextVar("dezero.compiled_call", default=None)
"""While a compiled function runs as Python code, what watches it: see compiler/opaque.py."""


class using_state:
    """Change fields of the `State` inside a `with` block."""

    def __init__(self, **changes: Any) -> None:
        self.changes = changes

    def __enter__(self) -> None:
        self.token = _state.set(current()._replace(**self.changes))

    def __exit__(self, *exception: object) -> None:
        _state.reset(self.token)


def observing(observer: Observer) -> AbstractContextManager[None]:
    """Add an observer inside a `with` block."""
    return using_state(observers=(*current().observers, observer))


class _Config:
    """`enable_backprop`: do operations record a graph? `train`: are layers in training mode?"""

    enable_backprop: bool
    train: bool

    def __getattr__(self, name: str) -> Any:
        state = current()
        if name in ("enable_backprop", "train"):
            return getattr(state, name)
        if name not in state.custom:
            raise AttributeError(f"Config has no setting {name!r}: try enable_backprop or train")
        return state.custom[name]

    def __setattr__(self, name: str, value: Any) -> None:
        state = current()
        if name == "enable_backprop":
            _state.set(state._replace(enable_backprop=value, record=value))
        elif name == "train":
            _state.set(state._replace(train=value))
        else:
            _state.set(state._replace(custom={**state.custom, name: value}))


Config = _Config()


@contextmanager
def using_config(name: str, value: Any) -> Iterator[None]:
    """Set `Config.<name>` inside a `with` block."""
    before, record = getattr(Config, name), current().record
    setattr(Config, name, value)
    try:
        yield
    finally:
        setattr(Config, name, before)
        if name == "enable_backprop":
            _state.set(current()._replace(record=record))


def no_grad() -> AbstractContextManager[None]:
    """Record no graph inside a `with` block."""
    return using_config("enable_backprop", False)


def test_mode() -> AbstractContextManager[None]:
    """Inside a `with` block, switch dropout off and let batch norm use its running statistics."""
    return using_config("train", False)


test_mode.__test__ = False  # type: ignore[attr-defined]  # pytest would collect it by its name
