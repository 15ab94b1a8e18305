"""Trees: nested tuples, lists, dicts, dataclasses and registered classes, with values as leaves."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

Flatten = Callable[[Any], tuple[Iterable[Any], Any]]
Unflatten = Callable[[Any, Sequence[Any]], Any]

_registered: dict[type, tuple[Flatten, Unflatten]] = {}


def register_tree(cls: type, flatten: Flatten, unflatten: Unflatten) -> None:
    """Let transforms look inside instances of `cls` and of its subclasses.

    Args:
        cls: The class.
        flatten: From an instance to `(children, static)`, where `static` is all the rest.
        unflatten: From `(static, children)` to a new instance.
    """
    _registered[cls] = (flatten, unflatten)
    _handlers.cache_clear()


class Structure(NamedTuple):
    """A tree without its leaves. A leaf's own structure is None."""

    kind: type
    static: Any
    children: tuple["Structure | None", ...]


def _rebuild_dict(static: Any, children: Sequence[Any]) -> Any:
    empty, keys = static
    rebuilt = copy.copy(empty)
    rebuilt.update(zip(keys, children, strict=True))
    return rebuilt


def _split_dict(node: Any) -> tuple[Iterable[Any], Any]:
    empty = copy.copy(node)  # keeps the class, and a defaultdict's factory
    empty.clear()
    return node.values(), (empty, tuple(node))


def _split_dataclass(node: Any) -> tuple[Iterable[Any], Any]:
    names = tuple(field.name for field in dataclasses.fields(node))
    return [getattr(node, name) for name in names], (type(node), names)


def _rebuild_dataclass(static: Any, children: Sequence[Any]) -> Any:
    cls, names = static
    node = object.__new__(cls)  # __post_init__ has no business checking a gradient
    for name, child in zip(names, children, strict=True):
        object.__setattr__(node, name, child)
    return node


def _rebuild_sequence(cls: Any, children: Sequence[Any]) -> Any:
    return cls._make(children) if hasattr(cls, "_make") else cls(children)


@functools.lru_cache(1024)
def _handlers(cls: type) -> tuple[Flatten, Unflatten] | None:
    for base in cls.__mro__:
        if base in _registered:
            return _registered[base]
    return (_split_dataclass, _rebuild_dataclass) if dataclasses.is_dataclass(cls) else None


register_tree(tuple, lambda node: (node, type(node)), _rebuild_sequence)
register_tree(list, lambda node: (node, type(node)), _rebuild_sequence)
register_tree(dict, _split_dict, _rebuild_dict)
register_tree(type(None), lambda node: ((), None), lambda static, children: None)


def flatten(tree: Any, whole: tuple[type, ...] = ()) -> tuple[list[Any], Structure | None]:
    """The leaves of `tree` in order, and its structure. Classes in `whole` count as leaves.

    >>> leaves, structure = flatten({"a": 1, "b": (2, 3)})
    >>> unflatten(structure, [10 * leaf for leaf in leaves])
    {'a': 10, 'b': (20, 30)}
    """
    leaves: list[Any] = []
    return leaves, _collect(tree, leaves, whole)


def _collect(node: Any, leaves: list[Any], whole: tuple[type, ...]) -> Structure | None:
    handlers = _handlers(node.__class__)
    if handlers is None or isinstance(node, whole):
        leaves.append(node)
        return None
    children, static = handlers[0](node)
    return Structure(type(node), static, tuple([_collect(x, leaves, whole) for x in children]))


def unflatten(structure: Structure | None, leaves: Iterable[Any]) -> Any:
    """The tree of `structure` that holds `leaves`."""
    return _build(structure, iter(leaves))


def _build(structure: Structure | None, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    handlers: Any = _handlers(structure.kind)
    return handlers[1](structure.static, [_build(child, leaves) for child in structure.children])


def align(
    structure: Structure | None, tree: Any, what: str, spread: tuple[type, ...] = ()
) -> list[Any]:
    """What `tree` holds at each leaf of `structure`; a ValueError about `what` if they differ.

    Dicts are matched by key, and a list may stand for a plain tuple. An instance of a class in
    `spread` serves all the leaves below its place.

    >>> align(flatten({"a": 1, "b": (2, 3)})[1], {"b": 0, "a": 5}, "axes", spread=(int,))
    [5, 0, 0]
    """
    if structure is None:
        return [tree]
    if isinstance(tree, spread):
        return [tree] * _count(structure)
    if structure.kind is type(None):
        return []
    parts = _parts(structure, tree, what)
    return [
        leaf
        for child, (name, part) in zip(structure.children, parts, strict=True)
        for leaf in align(child, part, what + name, spread)
    ]


def _count(structure: Structure | None) -> int:
    return 1 if structure is None else sum(map(_count, structure.children))


def _parts(structure: Structure, node: Any, what: str) -> list[tuple[str, Any]]:
    """The children of `node` in the order of `structure`, each with its subscript."""
    kind, split = structure.kind, (_handlers(structure.kind) or (None,))[0]
    if split is _split_dict and isinstance(node, dict):
        keys = structure.static[1]
        if set(keys) != set(node):
            raise ValueError(f"{what} must have the keys {list(keys)}, not {list(node)}")
        return [(f"[{key!r}]", node[key]) for key in keys]
    if split is None or not (type(node) is kind or {kind, type(node)} == {tuple, list}):
        raise ValueError(
            f"{what} must have the structure {kind.__name__}, not {type(node).__name__}"
        )
    children = list(split(node)[0])
    if len(children) != len(structure.children):
        raise ValueError(f"{what} must hold {len(structure.children)} items, not {len(children)}")
    if split is _split_dataclass:
        return [(f".{name}", x) for name, x in zip(structure.static[1], children, strict=True)]
    return [(f"[{i}]", x) for i, x in enumerate(children)]


def contents(node: Any) -> list[Any]:
    """What nested plain tuples, lists and dicts hold. Other objects are not looked into."""
    if type(node) not in (tuple, list, dict):
        return [node]
    return [x for item in (node.values() if type(node) is dict else node) for x in contents(item)]


def replace_contents(node: Any, function: Callable[[Any], Any]) -> Any:
    """Nested plain tuples, lists and dicts, with `function` applied to what they hold."""
    if type(node) is dict:
        return {key: replace_contents(item, function) for key, item in node.items()}
    if type(node) in (tuple, list):
        return type(node)([replace_contents(item, function) for item in node])
    return function(node)
