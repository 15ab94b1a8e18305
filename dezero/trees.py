"""Trees: values nested in tuples, lists, mappings, dataclasses and registered classes.

A container is a *node*, and what is not a node is a *leaf*. This module alone knows how to take a
node apart and how to put it together again.

>>> tree = {"W": 1, "hidden": [2, 3]}
>>> list(paths(tree))
[(('W',), 1), (('hidden', 0), 2), (('hidden', 1), 3)]
>>> map_leaves(lambda x: 10 * x, tree)
{'W': 10, 'hidden': [20, 30]}
"""

import copy
import dataclasses
import functools
from collections import UserDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import NoneType
from typing import Any, NamedTuple

Flatten = Callable[[Any], tuple[Iterable[Any], Any]]
Unflatten = Callable[[Any, Sequence[Any]], Any]
Keys = Callable[[Any], Iterable[Any]]
Children = list[tuple[Any, Any]]
Path = tuple[Any, ...]
Classes = tuple[type, ...]


class _NodeType(NamedTuple):
    """How to handle one class of nodes: see `register_tree`."""

    flatten: Flatten
    unflatten: Unflatten
    keys: Keys | None


_registered: dict[type, _NodeType] = {}


def register_tree(
    cls: type, flatten: Flatten, unflatten: Unflatten, keys: Keys | None = None
) -> None:
    """Let transforms look inside instances of `cls` and of its subclasses.

    Args:
        cls: The class.
        flatten: From an instance to `(children, static)`, where `static` is all the rest.
        unflatten: From `(static, children)` to a new instance.
        keys: From an instance to the names of its children. By default they are numbered.
    """
    _registered[cls] = _NodeType(flatten, unflatten, keys)
    forget_classes()


def registered(cls: type) -> _NodeType | None:
    """What was registered for this very class. The copies that `compile` makes carry their own."""
    return _registered.get(cls) or vars(cls).get("__tree__")


@functools.lru_cache(1024)
def _node_type(cls: type) -> _NodeType | None:
    for base in cls.__mro__:
        if node_type := registered(base):
            return node_type
    if dataclasses.is_dataclass(cls):
        return _DATACLASS
    return _MAPPING if issubclass(cls, Mapping) else None


forget_classes = _node_type.cache_clear
"""Lets go of the classes that were met so far, so that short-lived ones can be collected."""


def _split_sequence(node: Any) -> tuple[Iterable[Any], type]:
    return node, type(node)


def _rebuild_sequence(cls: Any, children: Sequence[Any]) -> Any:
    return cls._make(children) if hasattr(cls, "_make") else cls(children)  # named tuples


def _split_dict(node: Any) -> tuple[Iterable[Any], Any]:
    empty = copy.copy(node)  # keeps the class and its attributes, such as a defaultdict's factory
    empty.clear()
    return node.values(), (empty, tuple(node))


def _rebuild_dict(static: Any, children: Sequence[Any]) -> Any:
    empty, keys = static
    node = copy.copy(empty)
    for key, child in zip(keys, children, strict=True):
        node[key] = child
    return node


def _split_mapping(node: Any) -> tuple[Iterable[Any], Any]:
    """There is no general way to make another of a Mapping's class, so it comes back as a dict."""
    return _split_dict(dict(node))


def _field_names(node: Any) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(node))


def _split_dataclass(node: Any) -> tuple[Iterable[Any], Any]:
    names = _field_names(node)
    return [getattr(node, name) for name in names], (type(node), names)


def _rebuild_dataclass(static: Any, children: Sequence[Any]) -> Any:
    cls, names = static
    node = object.__new__(cls)  # not __init__, whose checks are for values and not for gradients
    for name, child in zip(names, children, strict=True):
        object.__setattr__(node, name, child)
    return node


_DATACLASS = _NodeType(_split_dataclass, _rebuild_dataclass, _field_names)
_MAPPING = _NodeType(_split_mapping, _rebuild_dict, iter)
register_tree(tuple, _split_sequence, _rebuild_sequence)
register_tree(list, _split_sequence, _rebuild_sequence)
register_tree(dict, _split_dict, _rebuild_dict, iter)
register_tree(UserDict, _split_dict, _rebuild_dict, iter)
register_tree(NoneType, lambda node: ((), None), lambda static, children: None)


def is_node(x: Any) -> bool:
    """Whether `x` has children. None is a node with no children, and so not a leaf."""
    return _node_type(x.__class__) is not None


def children(node: Any) -> Children | None:
    """A `(key, child)` pair for each child of `node`, or None if it is a leaf."""
    node_type = _node_type(node.__class__)
    if node_type is None:
        return None
    values = node.values() if node_type.flatten is _split_dict else node_type.flatten(node)[0]
    if node_type.keys is None:
        return list(enumerate(values))
    return list(zip(node_type.keys(node), values, strict=True))


def with_children(node: Any, new: Sequence[Any]) -> Any:
    """A node like `node` that holds the children `new`."""
    node_type: Any = _node_type(node.__class__)
    return node_type.unflatten(node_type.flatten(node)[1], new)


def paths(
    tree: Any, look_inside: Callable[[Any], Children | None] = children, start: Path = ()
) -> Iterator[tuple[Path, Any]]:
    """Each leaf in order, with the keys that lead to it from `start`.

    Pass your own `look_inside`, in place of `children`, to choose what counts as a node.
    """
    found = look_inside(tree)
    if found is None:
        yield start, tree
        return
    for key, child in found:
        yield from paths(child, look_inside, (*start, key))


class Structure(NamedTuple):
    """A tree without its leaves. A leaf's own structure is None."""

    kind: type
    static: Any
    children: tuple["Structure | None", ...]


def flatten(tree: Any, whole: Classes = ()) -> tuple[list[Any], Structure | None]:
    """The leaves of `tree` in order, and its structure. Classes in `whole` count as leaves.

    >>> found, structure = flatten({"a": 1, "b": (2, 3)})
    >>> unflatten(structure, reversed(found))
    {'a': 3, 'b': (2, 1)}
    """
    found: list[Any] = []
    return found, _collect(tree, found, whole)


def _collect(node: Any, found: list[Any], whole: Classes) -> Structure | None:
    node_type = _node_type(node.__class__)
    if node_type is None or isinstance(node, whole):
        found.append(node)
        return None
    values, static = node_type.flatten(node)
    return Structure(type(node), static, tuple([_collect(x, found, whole) for x in values]))


def unflatten(structure: Structure | None, leaves: Iterable[Any]) -> Any:
    """The tree of `structure` that holds `leaves`."""
    return _build(structure, iter(leaves))


def _build(structure: Structure | None, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    node_type: Any = _node_type(structure.kind)
    return node_type.unflatten(structure.static, [_build(x, leaves) for x in structure.children])


def leaves(tree: Any, whole: Classes = ()) -> list[Any]:
    """The leaves of `tree` in order. Classes in `whole` count as leaves."""
    return flatten(tree, whole)[0]


def map_leaves(function: Callable[[Any], Any], tree: Any, whole: Classes = ()) -> Any:
    """A tree like `tree` that holds `function(leaf)` for each leaf."""
    found, structure = flatten(tree, whole)
    return unflatten(structure, map(function, found))


def align(structure: Structure | None, tree: Any, what: str, spread: Classes = ()) -> list[Any]:
    """What `tree` holds at each leaf of `structure`; a ValueError about `what` if they differ.

    Mappings are matched by key, and a list may stand for a plain tuple. An instance of a class in
    `spread` serves all the leaves below its place.

    >>> align(flatten({"a": 1, "b": (2, 3)})[1], {"b": 0, "a": 5}, "axes", spread=(int,))
    [5, 0, 0]
    """
    if structure is None:
        return [tree]
    if isinstance(tree, spread):
        return [tree] * _count_leaves(structure)
    if structure.kind is NoneType:
        return []
    matched = _matching_children(structure, tree, what)
    return [
        leaf
        for child, (subscript, part) in zip(structure.children, matched, strict=True)
        for leaf in align(child, part, what + subscript, spread)
    ]


def _count_leaves(structure: Structure | None) -> int:
    return 1 if structure is None else sum(map(_count_leaves, structure.children))


def _matching_children(structure: Structure, node: Any, what: str) -> Children:
    """The children of `node` in the order of `structure`, each with a subscript for messages."""
    kind = structure.kind
    node_type: Any = _node_type(kind)
    if node_type.unflatten is _rebuild_dict and isinstance(node, Mapping):
        keys = structure.static[1]
        if set(keys) != set(node):
            raise ValueError(f"{what} must have the keys {list(keys)}, not {list(node)}")
        return [(f"[{key!r}]", node[key]) for key in keys]
    if type(node) is not kind and {kind, type(node)} != {tuple, list}:
        raise ValueError(
            f"{what} must have the structure {kind.__name__}, not {type(node).__name__}"
        )
    found = children(node) or []
    if len(found) != len(structure.children):
        raise ValueError(f"{what} must hold {len(structure.children)} items, not {len(found)}")
    return [(f".{key}" if node_type is _DATACLASS else f"[{key!r}]", x) for key, x in found]


# The arguments of an operation are simpler than trees: only plain tuples, lists and dicts nest.
# Anything else, such as None or a dataclass, is one argument and must reach the operation as it is.
_PLAIN_CONTAINERS = frozenset({tuple, list, dict})


def contents(node: Any) -> list[Any]:
    """What nested plain tuples, lists and dicts hold."""
    if type(node) not in _PLAIN_CONTAINERS:
        return [node]
    found = []
    for item in node.values() if type(node) is dict else node:
        if type(item) in _PLAIN_CONTAINERS:
            found += contents(item)
        else:
            found.append(item)
    return found


def replace_contents(node: Any, function: Callable[[Any], Any]) -> Any:
    """Nested plain tuples, lists and dicts, with `function` applied to what they hold."""
    if type(node) not in _PLAIN_CONTAINERS:
        return function(node)
    if type(node) is dict:
        return {key: replace_contents(item, function) for key, item in node.items()}
    return type(node)([replace_contents(item, function) for item in node])
