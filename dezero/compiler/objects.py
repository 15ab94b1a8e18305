"""Copies of containers and of the instances of Python classes."""

from __future__ import annotations

import collections
import sys
from types import MemberDescriptorType
from typing import TYPE_CHECKING, Any

from dezero.compiler import trust
from dezero.compiler.classes import CONTAINERS, class_for_instances, native_base
from dezero.compiler.guards import Place
from dezero.compiler.holders import Holder, attributes_of, step_to
from dezero.compiler.standins import Sealed
from dezero.compiler.variables import copy_node, plain_class
from dezero.core.function import RECORD, Function
from dezero.core.variable import Parameter, Variable
from dezero.functions.arrays.memory import Window
from dezero.layers import Layer
from dezero.layers.layer import LAST_CALL, find_members
from dezero.optimizers import Optimizer

if TYPE_CHECKING:
    from dezero.compiler.state import State

MAX_FOLLOWED_VALUES = 32
"""A longer container of numbers or strings is data, and is compared as a whole."""

_READS_ALL = ("__dict__", "__reduce__", "__reduce_ex__", "__getstate__")


def scratch_of(cls: type) -> set[str]:
    """The attributes in which the framework keeps notes that no later call depends on."""
    if issubclass(cls, Function):
        return {*RECORD, "cache"}
    return (
        {"_node", "_seed", *Window.__annotations__, "_part"}
        if issubclass(cls, Variable)
        else set(LAST_CALL)
    )


def slots_of(cls: type) -> list[str]:
    """The names of the slots of its instances."""
    if not hasattr(cls, "__slots__"):
        return []
    found = {key: x for base in reversed(cls.__mro__) for key, x in vars(base).items()}
    return [
        key for key, x in found.items() if type(x) is MemberDescriptorType and key != "__dict__"
    ]


def copy_object(state: State, x: Any, place: Place) -> Any:
    """The copy of a container or of an instance of a Python class; None for anything else."""
    kind, guards = type(x), state.guards
    base = native_base(kind)
    if base is None or trust.is_unrepeatable(x):
        return None
    # Most objects may be new ones at each call. For these, identity is the quicker test.
    is_lasting = issubclass(kind, Layer | Parameter | Optimizer)
    name = guards.same(place.code, x) if is_lasting else guards.of_type(place.code, x)
    keeps_rates = place.numbers_change and not issubclass(kind, Layer | Variable)
    needs_values = place.needs_values or kind.__module__.startswith(("scipy.", "numpy."))
    place = Place(name, place.path, keeps_rates or issubclass(kind, Optimizer), needs_values)
    cls = class_for_instances(state, plain_class(kind))
    if base in (tuple, frozenset):
        copy = base.__new__(cls, _read_sequence(state, x, base, place))
        if kind is base:  # Python shares equal tuples as it pleases, so identity means nothing.
            return copy
        state.note(x, name, copy)
    else:
        copy = state.note(x, guards.distinct(name, kind), base.__new__(cls))
    if base in (list, set):
        base.__init__(copy, _read_sequence(state, x, base, place))
        _hold_sequence(state, copy, base, place)
    elif issubclass(base, dict):
        copy_items(state, x, copy, place)
        if base is collections.defaultdict:
            copy.default_factory = state.read(
                x.default_factory, place.at(f"{name}.default_factory")
            )
    if issubclass(kind, Variable):
        copy_node(state, x, copy, place)
    if kind not in CONTAINERS:
        _copy_attributes(state, x, copy, place)
    return copy


def _is_data(values: list[Any]) -> bool:
    return len(values) > MAX_FOLLOWED_VALUES and all(isinstance(x, trust.VALUES) for x in values)


def _read_sequence(state: State, x: Any, base: Any, place: Place) -> list[Any]:
    items, name = list(base.__iter__(x)), place.code
    if type(x) not in (list, tuple):
        name = state.guards.let(f"[*{base.__name__}.__iter__({name})]")
    if _is_data(items):
        state.guards.items(name, items)
        return items
    state.guards.require(f"len({name}) == {len(items)}")
    if base in (set, frozenset) and all(isinstance(item, trust.VALUES) for item in items):
        state.guards.items(name, items)
        return x
    return [state.read(item, place.at(f"{name}[{i}]", i)) for i, item in enumerate(items)]


def _hold_sequence(state: State, copy: Any, base: Any, place: Place) -> None:
    def contents() -> dict[Any, Any]:
        items = base.__iter__(copy)
        return dict(enumerate(items)) if base is list else dict.fromkeys(items)

    def store(i: int, value: str) -> str:
        return f"list.__setitem__({place.code}, {i}, {value})"

    state.holders.append(Holder(contents, store, place, owner=base))


def copy_items(state: State, x: Any, copy: Any, place: Place) -> None:
    """Fill the dict `copy` from the dict `x`."""
    guards, base, name = state.guards, native_base(type(x)), place.code
    keys, values = list(base.keys(x)), list(base.values(x))
    plain = name if type(x) is dict else guards.let(f"dict({state.constant(base)}.items({name}))")
    if _is_data(keys) or not keys:
        guards.items(plain, keys) if keys else guards.require(f"not {plain}")
    else:
        guards.require(f"tuple({plain}) == {state.constant(tuple(keys))}")
    if is_data := _is_data(values):
        guards.items(f"{plain}.values()", values)
    original_keys = {}
    for key, value in zip(keys, values, strict=True):
        is_plain = isinstance(key, trust.VALUES)
        copied_key = key if is_plain else state.read_fixed(key)
        if not is_data:
            value = state.read(value, place.at(f"{plain}[{state.constant(key)}]", step_to(key)))
        base.__setitem__(copy, copied_key, value)
        original_keys[copied_key] = key

    def store(key: Any, value: str) -> str:
        key = state.constant(original_keys.get(key, key))
        if type(x) is dict:
            return f"{name}[{key}] = {value}"
        return f"{state.constant(base)}.__setitem__({name}, {key}, {value})"

    clear = f"{state.constant(base)}.clear({name})"
    state.holders.append(Holder(lambda: dict(base.items(copy)), store, place, clear=clear))


def _copy_attributes(state: State, x: Any, copy: Any, place: Place) -> None:
    """Until an attribute of the copy is read, it holds a Sealed."""
    guards, name, scratch = state.guards, place.code, scratch_of(type(x))
    own = attributes_of(x, ["__dict__"]).get("__dict__")
    if own is x:  # a dict whose items are its attributes
        return object.__setattr__(copy, "__dict__", copy)
    slots, copied = slots_of(type(x)), attributes_of(copy, ["__dict__"]).get("__dict__", {})
    found = attributes_of(x, slots) | {k: v for k, v in (own or {}).items() if k not in scratch}
    if own is not None:
        table = guards.let(f"{name}.__dict__")
        is_uncalled = isinstance(x, Layer) and scratch.isdisjoint(own)
        if is_uncalled or isinstance(x, Function):  # It may gain or lose the record of a call.
            own_keys = f"{table}.keys() - {state.constant(scratch)}"
            guards.require(f"len({own_keys}) == {len(own.keys() - scratch)}")
        else:
            guards.require(f"len({table}) == {len(own)}")
    get_slot, searches = state.constant(object.__getattribute__), set()
    unread = Sealed(state, None, f"the attributes of {place}")

    def put(key: str, value: Any) -> None:
        object.__setattr__(copy, key, value) if key in slots else copied.update({key: value})

    def contents() -> dict[str, Any]:
        return attributes_of(copy, slots) | {k: v for k, v in copied.items() if k not in scratch}

    def store(key: str, value: str) -> str:
        if key in slots:
            return f"object.__setattr__({name}, {key!r}, {value})"
        return f"{table}[{key!r}] = {value}"

    def load(key: str) -> None:
        if key in _READS_ALL:
            is_search = isinstance(x, Layer) and _is_search_for_parameters(sys._getframe(1))
            for each in found if is_search not in searches else ():
                if not is_search or _may_hold_parameters(found[each]):
                    load(each)
            searches.add(is_search)
        elif (attributes_of(copy, [key]) if key in slots else copied).get(key) is unread:
            code = f"{get_slot}({name}, {key!r})" if key in slots else f"{table}[{key!r}]"
            holder.start[key] = state.read(found[key], place.at(code, key))
            put(key, holder.start[key])
        elif key in slots and key not in found:
            guards.require(f"not {state.constant(attributes_of)}({name}, [{key!r}])")

    for key in found:
        put(key, unread)
    holder = Holder(contents, store, place, owner=type(x))
    state.holders.append(holder)
    state.loaders[id(copy)] = load
    if type(copy) is plain_class(type(x)):  # The library's own class cannot wait for a read.
        for key in found:
            load(key)


def _is_search_for_parameters(frame: Any) -> bool:
    """A Layer looks through its attributes for Parameters only, and not at a log of losses."""
    while frame.f_code.co_name == "__getattribute__":
        frame = frame.f_back
    code = frame.f_code
    return code.co_filename == find_members.__code__.co_filename and code.co_name != "__getstate__"


def _may_hold_parameters(x: Any) -> bool:
    is_empty = x is None or (type(x) in (list, dict) and not x)
    return is_empty or any(find_members(x))
