"""Copies of the program's classes, whose methods are copies too."""

from __future__ import annotations

import abc
import collections
from collections.abc import Callable
from types import GetSetDescriptorType, MemberDescriptorType, SimpleNamespace
from typing import TYPE_CHECKING, Any

from dezero import trees
from dezero.compiler import trust
from dezero.compiler.guards import Place
from dezero.compiler.holders import Holder
from dezero.core.variable import Variable

if TYPE_CHECKING:
    from dezero.compiler.state import State

CONTAINERS = (list, tuple, set, frozenset, dict, collections.OrderedDict, collections.defaultdict)


def native_base(cls: type) -> Any:
    """The class written in C from which `cls` has its memory, if that can be copied; or None."""
    base = next(filter(trust.is_native, cls.__mro__))
    return base if base in (object, type, SimpleNamespace, *CONTAINERS) else None


def quiet_class(meta: Any, name: str, bases: Any, body: Any, **inherited: Any) -> Any:
    """A new class, of which no `__init_subclass__` or metaclass is told."""
    inherited |= {"__slots__": (), "__init_subclass__": lambda cls: None}
    quiet: Any = type("Quiet", (), inherited)
    new: Any = abc.ABCMeta.__new__ if issubclass(meta, abc.ABCMeta) else type.__new__
    cls = new(meta, name, (quiet, *bases), body)
    del quiet.__init_subclass__
    return cls


class _Unread:
    """An attribute of a copied class. Its first use puts the real copy in its place."""

    def __init__(self, load: Callable[[], Any]) -> None:
        self.load = load

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        x = self.load()
        return x.__get__(instance, owner) if hasattr(type(x), "__get__") else x


class _UnreadProperty(_Unread):
    def __set__(self, instance: Any, value: Any) -> None:
        self.load().__set__(instance, value)

    def __delete__(self, instance: Any) -> None:
        self.load().__delete__(instance)


def copy_class(state: State, cls: type) -> Any:
    """A class like the program's `cls`. None if there can be none."""
    if native_base(cls) is None or trust.is_unrepeatable(cls):
        return None
    bases, meta = [state.read_fixed(base) for base in cls.__bases__], state.read_fixed(type(cls))
    place = Place(state.constant(vars(cls)), (id(cls), cls.__name__))
    state.guards.require(f"len({place.code}) == {len(vars(cls))}")
    slots = {"__slots__": vars(cls)["__slots__"]} if "__slots__" in vars(cls) else {}
    copy = state.note(cls, state.constant(cls), _reading_class(state, cls, meta, bases, slots))

    def unread(key: str, x: Any) -> Any:
        def load() -> Any:
            if issubclass(type(vars(copy)[key]), _Unread):
                holder.start[key] = state.read(x, place.at(f"{place.code}[{key!r}]", key))
                type.__setattr__(copy, key, holder.start[key])
            return vars(copy)[key]

        if key.startswith("__") and key.endswith("__") and not hasattr(type(x), "__get__"):
            return x  # what Python and dataclasses record about the class
        return (_UnreadProperty if hasattr(type(x), "__set__") else _Unread)(load)

    def contents() -> dict[str, Any]:
        return {key: x for key, x in vars(copy).items() if key != "__slotnames__"}

    def store(key: str, value: str) -> str:
        return f"type.__setattr__({state.constant(cls)}, {key!r}, {value})"

    made_by_python = MemberDescriptorType, GetSetDescriptorType
    for key, x in list(vars(cls).items()):
        if type(x) not in made_by_python and key not in ("__del__", "_abc_impl"):
            type.__setattr__(copy, key, unread(key, x))
    if node_type := trees.registered(cls):
        parts = [state.read_fixed(part) for part in node_type]
        type.__setattr__(copy, "__tree__", type(node_type)(*parts))
    holder = Holder(contents, store, place)
    state.holders.append(holder)
    return copy


def _reading_class(state: State, cls: type, meta: Any, bases: Any, body: dict[str, Any]) -> type:
    """A class whose instances read each attribute from their originals when it is first used."""
    loaders, is_library = state.loaders, trust.is_pure(cls)

    def __getattribute__(self: Any, name: str) -> Any:
        if name == "__class__" and is_library:
            return cls
        if (load := loaders.get(id(self))) is not None:
            load(name)
        return super(copy.__bases__[0], self).__getattribute__(name)

    inherited: dict[str, Any] = {"__getattribute__": __getattribute__}
    if hasattr(cls, "__del__"):  # what it would release belongs to the original
        inherited["__del__"] = lambda self: None
    body |= {"__module__": cls.__module__, "__qualname__": cls.__qualname__}
    copy = quiet_class(meta, cls.__name__, bases, body, **inherited)
    return copy


def class_for_instances(state: State, cls: type) -> Any:
    """The class of the copy of an instance of `cls`."""
    if not trust.is_pure(cls):
        return state.read_fixed(cls)
    state.shared_classes.update(cls.__mro__)
    if cls in CONTAINERS or issubclass(cls, Variable | tuple):
        return cls
    if cls not in state.subclasses:
        copy = _reading_class(state, cls, type(cls), [cls], {"__slots__": ()})
        state.subclasses[cls] = state.stands_for(cls, state.constant(cls), copy)
    return state.subclasses[cls]
