"""The copy of a module's globals, in which a name is looked up when the function first uses it."""

from __future__ import annotations

import builtins
from types import ModuleType
from typing import TYPE_CHECKING, Any

from dezero.compiler import standins
from dezero.compiler.guards import Place
from dezero.compiler.holders import Holder
from dezero.ir.errors import Unfollowed, is_library

if TYPE_CHECKING:
    from dezero.compiler.state import State


def is_copy(namespace: dict[str, Any]) -> bool:
    """Whether these are the globals of a copied function."""
    return type(namespace.get("__builtins__")) is Namespace


class Namespace(dict[str, Any]):
    """Serves as the builtins of `globals`, so that Python asks it for each name that is missing.

    Attributes:
        globals: The globals of the copied functions.
    """

    def __init__(self, state: State, original: dict[str, Any]) -> None:
        self.state, self.original = state, original
        self.place = Place(state.constant(original), (id(original),))
        self.globals = {"__builtins__": self, "__name__": original.get("__name__")}
        self.update(__import__=self._import, globals=self.read_all)
        self.holder = Holder(self._contents, self._store, self.place, unread=original)
        state.holders.append(self.holder)
        state.note(original, self.place.code, self.globals)

    @classmethod
    def of(cls, state: State, original: dict[str, Any]) -> Namespace:
        """The one copy of the globals `original`."""
        if id(original) not in state.namespaces:
            state.namespaces[id(original)] = cls(state, original)
        return state.namespaces[id(original)]

    def _contents(self) -> dict[str, Any]:
        return {key: x for key, x in self.globals.items() if key != "__warningregistry__"}

    def _store(self, key: str, value: str) -> str:
        return f"{self.place.code}[{key!r}] = {value}"

    def __missing__(self, key: str) -> Any:
        if key in self.original:
            return self.read(key, self.place)
        self.state.guards.require(f"{key!r} not in {self.place.code}")
        self[key] = standins.builtin(self.state, key)
        return self[key]

    def read(self, key: str, place: Place) -> Any:
        """The global `key`. `place` names the module for messages."""
        if key not in self.globals:
            x = self.state.read(self.original[key], place.at(f"{self.place.code}[{key!r}]", key))
            self.globals[key] = self.holder.start[key] = x
        return self.globals[key]

    def read_all(self) -> dict[str, Any]:
        """What `globals()` gives."""
        self.state.guards.require(f"len({self.place.code}) == {len(self.original)}")
        for key in [key for key in self.original if not key.startswith(("__", "@"))]:
            self.read(key, self.place)
        return self.globals

    def _import(self, name: str, _: Any = None, __: Any = None, *rest: Any, **options: Any) -> Any:
        return self.state.read_fixed(
            builtins.__import__(name, self.original, None, *rest, **options)
        )

    @classmethod
    def module(cls, state: State, module: Any) -> ModuleType:
        """What stands for a module."""
        namespace, name = cls.of(state, vars(module)), getattr(module, "__name__", "cupy")
        place = namespace.place.at(state.constant(module), *name.split("."))

        class Module(ModuleType):
            def __getattribute__(self, key: str) -> Any:
                if key in ("__dict__", "__class__"):
                    return namespace.read_all() if key == "__dict__" else ModuleType
                if key in vars(module) or key in namespace.globals:
                    return namespace.read(key, place)
                if not hasattr(module, key):  # which imports what a package loads at first use
                    state.guards.require(f"{key!r} not in {namespace.place.code}")
                x = getattr(module, key)
                return (
                    namespace.read(key, place) if key in vars(module) else state.read_fixed(x, key)
                )

            def __setattr__(self, key: str, value: Any) -> None:
                if is_library(getattr(module, "__file__", None) or "<frozen >"):
                    state.trace.fail(f"it assigns to {name}.{key}", Unfollowed)
                namespace.globals[key] = value

        return Module(name)
