"""Guards: generated code that tells whether a trace holds for a call, and fetches its inputs."""

import contextlib
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dezero.core.variable import Variable
from dezero.cuda import Array
from dezero.tracing.source import Source

MISS: Any = object()
"""Generated code returns this if its trace does not hold for the call."""

EAGER: Any = object()
"""And this if it would hold, but for arrays that overlap or cannot be written to."""


class Guards:
    """Tests on the value of an expression `place`. Those that keep it return its name."""

    def __init__(self) -> None:
        self.source = Source()
        self.source.namespace["MISS"] = MISS
        self.source.add("try:")
        self._variables: list[str] = []
        self._containers: list[str] = []
        self._optional: list[range] = []

    def let(self, expression: str) -> str:
        """A new name for the value of `expression`."""
        name = f"v{len(self.source.lines)}"
        self.source.add(f"    {name} = {expression}")
        return name

    def require(self, condition: str) -> None:
        """Miss unless `condition` holds."""
        self.source.add(f"    if not ({condition}): return MISS")

    def same(self, place: str, x: Any) -> str:
        """It is this very object."""
        name = self.source.constant(x)
        if place != name:
            self.require(f"{place} is {name}")
        return name

    def equal(self, place: str, x: Any) -> None:
        """It has the type and the value of `x`."""
        if x is None or isinstance(x, bool):
            return self.require(f"{place} is {x}")
        value, kind = self.source.constant(x), self.source.constant(type(x))
        test = f"x == {value}"
        if isinstance(x, float | np.floating) and x == 0:  # -0.0 is equal, but arctan2 tells
            test += f" and {self.source.constant(math.copysign)}(1, x) == {math.copysign(1, x)}"
        self.require(f"(x := {place}) is {value} or (type(x) is {kind} and {test})")

    def of_type(self, place: str, x: Any) -> str:
        """It has the type of `x`."""
        name = self.let(place)
        self.require(f"type({name}) is {self.source.constant(type(x))}")
        return name

    def distinct(self, place: str, x: Any) -> str:
        """It has the type of `x`, and is none of the others that were passed here."""
        name = self.of_type(place, x)
        (self._variables if isinstance(x, Variable) else self._containers).append(name)
        return name

    def array(self, place: str, x: Array) -> str:
        """It is an array with the shape, the dtype and the device of `x`."""
        name, constant = self.of_type(place, x), self.source.constant
        self.require(f"{name}.shape == {x.shape} and {name}.dtype == {constant(x.dtype)}")
        return self.let(f"{constant(np.asarray)}({name})") if type(x) is np.memmap else name

    @contextlib.contextmanager
    def unless_unused(self) -> Iterator[None]:
        """The guards in this block are dropped if no other code uses a value that they name."""
        start = len(self.source.lines)
        yield
        self._optional.append(range(start, len(self.source.lines)))

    def close(self, changed: set[str], body: Sequence[str]) -> None:
        """End the guards, which the statements `body` will follow.

        Two containers may be one unless one of them is among the `changed`.
        """
        lines, optional = self.source.lines, set().union(*self._optional)
        others = [line for i, line in enumerate(lines) if i not in optional]
        used = set(map(int, re.findall(r"\bv(\d+)", " ".join([*others, *body]))))  # by line number
        dropped = set().union(*filter(used.isdisjoint, self._optional))
        lines[:] = [line for i, line in enumerate(lines) if i not in dropped]
        self._variables = [name for name in self._variables if int(name[1:]) not in dropped]
        containers = [] if changed.isdisjoint(self._containers) else self._containers
        for names in (self._variables, containers):
            if len(names) > 1:
                self.require(
                    f"len({{{', '.join(f'id({name})' for name in names)}}}) == {len(names)}"
                )
        self.source.add("except Exception: return MISS")  # such as a deleted attribute

    def require_apart(self, written: list[str], read: list[str], gpu: bool) -> None:
        """Return EAGER if `unsafe`. The usual case, arrays that own their memory, needs no call."""
        doubts = [f"len(own := {{{', '.join(f'id({x})' for x in written)}}}) < {len(written)}"]
        doubts += [f"{x}.base is not None or not {x}.flags.writeable" for x in written]
        doubts += [
            f"(id({x}) in own if (x := {x}.base) is None"
            " else id(x) in own or getattr(x, 'base', None) is not None)"
            for x in read
        ]
        constant, arrays = self.source.constant, (tuple(written), tuple(read))
        test = constant(unsafe) + self.source.nested(arrays, str)
        test = test if gpu else f"({' or '.join(doubts)}) and {test}"
        self.source.add(f"if {test}: return {constant(EAGER)}")


def unsafe(written: Sequence[Array], read: Sequence[Array]) -> bool:
    """Whether one of the arrays `written` is read-only, or shares memory with any other."""
    owners = set()
    for x in written:
        if type(x) is np.ndarray and not x.flags.writeable:
            return True
        owners.add(id(x if x.base is None else _memory(x)))
    suspect = len(owners) < len(written)
    for x in read:
        suspect = suspect or id(x if x.base is None else _memory(x)) in owners
    return suspect and _overlap(written, read)


def _memory(x: Any) -> Any:
    while (base := getattr(x, "base", None)) is not None:
        x = base
    return x


def _overlap(written: Sequence[Array], read: Sequence[Array]) -> bool:
    """Views of one buffer may still be disjoint, as when all parameters lie in a flat one."""
    spans = [(*_span(x), i < len(written)) for i, x in enumerate((*written, *read)) if x.size]
    any_end = written_end = 0
    for start, end, is_written in sorted(spans):
        if start < (any_end if is_written else written_end):
            return True
        any_end, written_end = max(any_end, end), max(written_end, end * is_written)
    return False


def _span(x: Array) -> tuple[int, int]:
    start = x.ctypes.data if type(x) is np.ndarray else x.data.ptr
    reaches = [(n - 1) * stride for n, stride in zip(x.shape, x.strides, strict=True)]
    below, above = sum(min(r, 0) for r in reaches), sum(max(r, 0) for r in reaches)
    return start + below, start + above + x.itemsize
