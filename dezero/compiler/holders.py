"""The places that a trace may change, and what traces learn from each other."""

import enum
import operator
from collections.abc import Callable, Container, Iterable
from types import CellType
from typing import Any

from dezero.compiler.guards import Place
from dezero.compiler.trust import VALUES
from dezero.core.node import Node
from dezero.ir.errors import users_line
from dezero.layers import Layer

MISSING: Any = object()


class NewArrays(enum.IntEnum):
    """Which of the arrays that a function makes are Tracers, and so can take traced values.

    As few as possible: the values of a plain array are known, and may be branched on.
    """

    NONE = 0
    ZEROS = 1  # those from `np.zeros` and its like
    ALL = 2  # also the floating ones from any function of `dezero.numpy`


class Memory:
    """What the traces of one function have learnt.

    Attributes:
        values: The number or the string last seen at each path.
        last_change: For messages, the latest of those that differed from one trace to the next.
        changing: The paths of numbers that change, and that Numbers therefore stand for.
        logs: The paths of lists that the function appends to.
        first_keys: By its path, the keys that an object had before a trace changed them.
        new_arrays: The new arrays that must be Tracers.
        opaque: The code of the rules and Functions that must run on the host.
    """

    def __init__(self) -> None:
        self.values: dict[Any, Any] = {}
        self.last_change = "a shape or a Python value that it depends on"
        self.changing: set[Any] = set()
        self.logs: set[Any] = set()
        self.first_keys: dict[Any, list[Any]] = {}
        self.new_arrays = NewArrays.NONE
        self.opaque: set[Any] = set()


class Holder:
    """The items of a copy, or its attributes.

    Args:
        contents: Gives what it holds now.
        store: From a key and an expression to the statement that stores it in the original.
        owner: The class of the original, where that matters.
        unread: The keys that the original has, and that the copy lacks until they are read.
        clear: The statement that empties the original, if it is a dict.

    Attributes:
        start: What it held before the function changed it.
        line: The program's line that first read it.
    """

    def __init__(
        self,
        contents: Callable[[], dict[Any, Any]],
        store: Any,
        place: Place,
        owner: type = object,
        unread: Container[Any] = (),
        clear: str = "",
    ) -> None:
        self.contents, self.store, self.place = contents, store, place
        self.owner, self.unread, self.clear = owner, unread, clear
        self.start, self.line = contents(), users_line() if owner is not Node else ""

    def path_of(self, key: Any) -> tuple[Any, ...]:
        """The path of one item."""
        return self.place.path if self.owner is CellType else (*self.place.path, step_to(key))

    def changes(self) -> dict[Any, Any]:
        """The items that the function has stored."""
        return {k: x for k, x in self.contents().items() if x is not self.start.get(k, MISSING)}

    def is_reshaped(self) -> bool:
        """Whether the function has added keys, removed them or changed their order."""
        now, start = self.contents(), self.start
        if self.clear:
            return len(now) != len(start) or any(map(operator.is_not, now, start))
        added = now.keys() - start.keys()
        return not (start.keys() <= now.keys() and all(key in self.unread for key in added))

    def is_new_at_each_call(self, memory: Memory) -> bool:
        """Likely so for an argument, and for an object that lacks what the last call added.

        It notes the keys in `memory`, for the next trace to compare with.
        """
        keys, path = list(map(step_to, self.start)), self.place.path
        before, memory.first_keys[path] = memory.first_keys.get(path), keys
        return self.place.is_argument or before == keys

    def can_be_refilled(self, memory: Memory) -> bool:
        """Whether a change of its keys can be repeated, and will leave the next call as it was."""
        now, start = self.contents().keys(), self.start.keys()
        if self.clear:
            is_plain = all(isinstance(key, VALUES) for key in now - start)
            return is_plain and (now == start or self.is_new_at_each_call(memory))
        is_data = not issubclass(self.owner, list | set | Layer)
        return is_data and now >= start and self.is_new_at_each_call(memory)

    def has_only_grown(self) -> bool:
        """Whether it is a list to which the function has appended, and done nothing else."""
        longer = self.owner is list and len(self.contents()) > len(self.start)
        return longer and self.changes().keys().isdisjoint(self.start)


def step_to(key: Any) -> Any:
    """What a path holds for a key."""
    return key if isinstance(key, str | int) else id(key)


def attributes_of(x: Any, names: Iterable[str]) -> dict[str, Any]:
    """Those of the slots `names` that are not empty. No code of the program runs."""
    found = {}
    for name in names:
        try:
            found[name] = object.__getattribute__(x, name)
        except (AttributeError, ValueError):  # an empty slot or cell
            continue
    return found
