"""Guards: generated code that tells whether a trace holds for a call, and fetches its inputs."""

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from dezero.cuda import Array
from dezero.ir.source import Source

MISS: Any = object()
"""Generated code returns this if its trace does not hold for the call."""

EAGER: Any = object()
"""And this if it would hold, but for arrays that overlap or cannot be written to."""

ARGS, KWARGS = ("args",), ("kwargs",)
_FEW = 4  # So many objects are told apart faster pair by pair than through a set.


class Place(NamedTuple):
    """Where a value was found.

    Attributes:
        code: The expression that gives it in generated code.
        path: The keys that lead to it. They are the same in each trace of a function.
        numbers_change: Numbers here are expected to change, as those of an optimizer do.
        needs_values: Arrays here belong to a library that cannot work on Tracers.
    """

    code: str
    path: tuple[Any, ...]
    numbers_change: bool = False
    needs_values: bool = False

    def at(self, code: str, *keys: Any) -> "Place":
        """A place inside this one."""
        return Place(code, (*self.path, *keys), self.numbers_change, self.needs_values)

    @property
    def is_argument(self) -> bool:
        """Whether it lies in the arguments of the call."""
        return self.path[:1] in (ARGS, KWARGS)

    def __str__(self) -> str:
        names = [key for key in self.path if isinstance(key, str) and key.isidentifier()]
        return ".".join(names[self.is_argument :]) or (
            "an argument" if self.is_argument else "a value"
        )

    def describe(self, x: Any) -> str:
        """The value `x` at this place, as messages give it."""
        return f"{self}()" if callable(x) else f"{self}, a {type(x).__name__}"


class Guards:
    """Tests on the value of an expression `place`. Those that keep it return its name."""

    def __init__(self) -> None:
        self.source = Source()
        self.source.namespace["MISS"] = MISS
        self.source.add("try:")
        self._by_kind: defaultdict[Any, list[str]] = defaultdict(list)

    def let(self, expression: str) -> str:
        """A new name for the value of `expression`."""
        if expression.isidentifier():
            return expression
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
        if (name,) not in (ARGS, KWARGS):
            self.require(f"type({name}) is {self.source.constant(type(x))}")
        return name

    def distinct(self, name: str, kind: Any) -> str:
        """The object `name` is none of the others of its kind that were passed here."""
        self._by_kind[kind].append(name)
        return name

    def items(self, place: str, items: Iterable[Any]) -> None:
        """Iterating over it gives these values."""
        self.require(f"{self.source.constant(_are)}({place}, {self.source.constant(list(items))})")

    def contents(self, name: str, x: Array) -> None:
        """The array `name` has the values of `x`."""
        self.require(f"{name}.tobytes() == {self.source.constant(x.tobytes())}")

    def array(self, place: str, x: Array) -> str:
        """It is an array with the shape, the dtype and the device of `x`."""
        name, constant = self.of_type(place, x), self.source.constant
        self.require(f"{name}.shape == {x.shape}")
        self.require(f"(x := {name}.dtype) is {constant(x.dtype)} or x == {constant(x.dtype)}")
        return self.let(f"{constant(np.asarray)}({name})") if type(x) is np.memmap else name

    def close(self, changed: set[str]) -> None:
        """End the guards. Two lists or dicts may be one, unless one of them is `changed`."""
        for kind, names in self._by_kind.items():
            all_fixed = all(name in self.source.namespace for name in names)
            if all_fixed or (kind in (list, dict) and changed.isdisjoint(names)):
                continue
            if len(names) > _FEW:
                self.require(f"len({{{', '.join(f'id({x})' for x in names)}}}) == {len(names)}")
            elif len(names) > 1:
                self.require(" and ".join(f"{a} is not {b}" for a, b in combinations(names, 2)))
        self.source.add("except Exception: return MISS")  # such as a deleted attribute

    def fetcher(self, names: list[str]) -> Callable[[Any, Any], Any]:
        """The guards alone, as a function that returns the values of `names`, or MISS."""
        source = Source()
        source.lines = [*self.source.lines, f"return [{', '.join(names)}]"]
        source.namespace = self.source.namespace
        return source.function(["args", "kwargs"])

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


def _are(found: Any, items: list[Any]) -> bool:
    """Unlike `==`, `repr` tells 1 from 1.0 and 0.0 from -0.0."""
    if len(found) != len(items):
        return False
    return all(map(operator.is_, found, items)) or repr(list(found)) == repr(items)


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
