"""Holders: the dicts, lists and objects in which a step's state lies, behind one interface."""

from collections.abc import Callable, Collection
from typing import Any

MISSING: Any = type("Missing", (), {})()

Path = tuple[Any, ...]
"""The keys that lead from the compiled function or from its arguments to a value."""


class Memory:
    """What scans of one function have learnt.

    Attributes:
        numbers: The number last seen at each path.
        changing: The paths of numbers that change, and that Numbers therefore stand for.
        logs: The paths of lists that the function appends to.
        traces_new_arrays: `np.zeros` and its like must give Tracers.
    """

    def __init__(self) -> None:
        self.numbers: dict[Path, Any] = {}
        self.changing: set[Path] = set()
        self.logs: set[Path] = set()
        self.traces_new_arrays = False


class Holder:
    """A dict, or the `vars` of an object. It remembers its contents, so that it can be restored.

    Attributes:
        name: The expression for it in generated code.
        before: What it held when it was found.
        traced: What it held when the trace began: stand-ins in place of arrays.
        keys: The only keys that matter; None for all.
        scratch: Keys under which the framework keeps notes that no later call depends on.
    """

    def __init__(
        self, held: Any, name: str, path: Path, keys: Any = None, scratch: Collection[str] = ()
    ) -> None:
        self.held, self.name, self.path, self.keys, self.scratch = held, name, path, keys, scratch
        self.before = self.contents()
        self.traced = dict(self.before)

    def contents(self) -> dict[Any, Any]:
        """What it holds now."""
        if self.keys is None:
            return dict(self.held)
        return {key: self.held[key] for key in self.keys if key in self.held}

    def put(self, key: Any, value: Any) -> None:
        """Set one item, or delete it with MISSING."""
        if value is MISSING:
            del self.held[key]
        else:
            self.held[key] = value

    def place(self, key: Any, constant: Callable[[Any], str]) -> str:
        """The expression for one item."""
        return f"{self.name}[{constant(key)}]"

    def changes(self, since: dict[Any, Any]) -> dict[Any, Any]:
        """The items that are no longer those of `since`, with MISSING for the deleted."""
        now = dict.fromkeys(since, MISSING) | self.contents()
        return {key: x for key, x in now.items() if x is not since.get(key, MISSING)}

    def restore(self) -> None:
        """Put back what it held when it was found."""
        if self.keys is None and list(map(id, self.held)) != list(map(id, self.before)):
            self.held.clear()  # the order counts too
        for key in self.changes(self.before):
            self.put(key, self.before.get(key, MISSING))


class ListHolder(Holder):
    """A list."""

    def contents(self) -> dict[Any, Any]:
        return dict(enumerate(self.held))

    def restore(self) -> None:
        if self.changes(self.before):
            self.held[:] = self.before.values()


class SetHolder(Holder):
    """A set, whose members are the keys."""

    def contents(self) -> dict[Any, Any]:
        return dict.fromkeys(self.held)

    def restore(self) -> None:
        if self.changes(self.before):
            self.held.clear()
            self.held.update(self.before)


class AttributeHolder(Holder):
    """The attributes `keys` of something without `vars`: a closure's cell, or slots."""

    def contents(self) -> dict[Any, Any]:
        found = {}
        for key in self.keys:
            try:
                found[key] = getattr(self.held, key)
            except (AttributeError, ValueError):  # an empty slot or cell
                continue
        return found

    def put(self, key: Any, value: Any) -> None:
        if value is MISSING:
            object.__delattr__(self.held, key)
        else:
            object.__setattr__(self.held, key, value)

    def place(self, key: Any, constant: Callable[[Any], str]) -> str:
        return f"{self.name}.{key}"


class ClassHolder(AttributeHolder):
    """The attributes that a class itself defines."""

    def contents(self) -> dict[Any, Any]:
        return {key: x for key, x in vars(self.held).items() if key in self.keys}

    def put(self, key: Any, value: Any) -> None:
        if value is MISSING:
            delattr(self.held, key)
        else:
            setattr(self.held, key, value)


class VariableHolder(Holder):
    """The `vars` of a Variable, whose fields are quicker to read as attributes."""

    FIELDS = ("_data", "_grad", "requires_grad", "creator")
    SCRATCH = frozenset(
        {"_assigned_at", "_layout", "_layout_since", "_seeded", "generation", "name"}
    )

    def place(self, key: Any, constant: Callable[[Any], str]) -> str:
        if key in self.FIELDS:
            return f"{self.name}.{key}"
        return f"{self.name}.__dict__[{constant(key)}]"


def show_path(path: Path) -> str:
    """A path as messages give it."""
    names = [key for key in path if isinstance(key, str) and key.isidentifier()]
    return ".".join(name for name in names if name not in ("cell_contents", "__wrapped__"))
