"""Builds a Python function line by line, so that a hot path has no loops or look-ups of ours."""

from collections.abc import Callable, Sequence
from typing import Any


class Source:
    """The body of a function. A program's data enters it by reference only, never as text."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.namespace: dict[str, Any] = {}
        self._names: dict[int, str] = {}

    def add(self, line: str) -> None:
        """Append a statement."""
        self.lines.append(line)

    def constant(self, value: Any) -> str:
        """A name under which the function sees this very object."""
        name = self._names.setdefault(id(value), f"c{len(self._names)}")
        self.namespace[name] = value
        return name

    def nested(self, nest: Any, show: Callable[[Any], str]) -> str:
        """An expression for nested tuples and lists, given one for each thing that they hold."""
        if type(nest) not in (tuple, list):
            return show(nest)
        items = "".join(self.nested(item, show) + ", " for item in nest)
        return f"({items})" if type(nest) is tuple else f"[{items}]"

    def function(self, parameters: Sequence[str]) -> Callable[..., Any]:
        """The finished function."""
        text = "\n    ".join([f"def generated({', '.join(parameters)}):", *self.lines])
        exec(compile(text, "<dezero.compile>", "exec"), self.namespace)
        return self.namespace.pop("generated")
