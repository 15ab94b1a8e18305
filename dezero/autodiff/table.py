"""A table of notes on Variables that keeps none of them alive."""

from functools import partial
from typing import Any
from weakref import ref


class WeakTable:
    """Like `weakref.WeakKeyDictionary`, but by identity: `==` on Variables compares values."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[ref[Any], Any]] = {}

    def __setitem__(self, key: Any, value: Any) -> None:
        self._entries[id(key)] = ref(key, partial(self._entries.pop, id(key))), value

    def __contains__(self, key: Any) -> bool:
        return id(key) in self._entries

    def get(self, key: Any) -> Any:
        """The note on `key`, or None."""
        entry = self._entries.get(id(key))
        return None if entry is None else entry[1]

    def clear(self) -> None:
        """Drop all notes now. They refer back to the table, and would wait for the collector."""
        self._entries.clear()
