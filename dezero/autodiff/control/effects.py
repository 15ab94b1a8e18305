"""What the step of a compiled loop changes, besides its carry.

Traced once, such a change would happen once and not at each step. So the state of layers, such as
an LSTM's `h`, and arrays that are written in place become part of the carry. Any other change
means that the function cannot be compiled.
"""

import functools
from collections import deque
from collections.abc import Callable, Iterator
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any, NoReturn

import numpy as np

from dezero import trees
from dezero.autodiff.arguments import is_numeric
from dezero.autodiff.arrays import TracedArray, is_plain_array, own_copy
from dezero.autodiff.control.checks import Form, check_dtypes
from dezero.core.config import compiled_call
from dezero.core.function import Function
from dezero.core.variable import Variable, raw
from dezero.functions.arrays.memory import Window
from dezero.ir import StandIn, Trace, Tracer
from dezero.ir.batched import concrete
from dezero.ir.errors import Unfollowed
from dezero.ir.tracer import active

Leaves = list[Any]


def refuse(reason: str) -> NoReturn:
    """Give up the trace. The compiled function then runs as Python code, with a warning."""
    trace = active.get()
    assert trace is not None
    trace.fail(reason, Unfollowed)


def snapshot(x: Any) -> Any:
    """`x` as it is now, so that `carry += x` changes no array of the caller's and no earlier y."""
    if isinstance(x, Variable):
        return own_copy(x) if x.shape or isinstance(x, Window | TracedArray) else x
    return x.copy() if is_plain_array(x) else x


class NewState(Exception):
    """The step has changed state that was not yet carried, so it must be traced again."""


class StartsEmpty(Exception):
    """The step has filled in state that was None, so the first step is unlike the others."""


class CarriedState:
    """The state that one loop is known to change.

    Args:
        name: Names the loop in messages.
        functions: The program's functions that its step calls.
    """

    def __init__(self, trace: Trace, name: str, *functions: Any) -> None:
        self.trace, self.name, self.functions = trace, name, functions
        self.places: dict[tuple[int, str], tuple[Any, str, Form]] = {}

    def read(self) -> Leaves:
        """The arrays that the state holds now."""
        return [
            x for owner, key, form in self.places.values() for x in form.match(_get(owner, key))
        ]

    def write(self, leaves: Leaves) -> None:
        """Give the state these arrays."""
        rest = iter(leaves)
        for owner, key, form in self.places.values():
            value = form.tree([next(rest) for _ in form.leaves])
            owner.overwrite(value) if type(owner) is Tracer else setattr(owner, key, value)

    def around(self, step: Callable[..., Any]) -> Callable[..., Any]:
        """`step`, with the state at the end of its carry, and with no effect of its own."""

        def pure_step(carry: Leaves, rows: Leaves) -> tuple[Leaves, Leaves]:
            trace, start = self.trace, len(self.trace.nodes)
            own = len(carry) - sum(len(form.leaves) for _, _, form in self.places.values())
            given = [concrete(raw(x)) for x in (*carry, *rows)]
            inner = {x.value for x in given if type(x) is Tracer}
            before, outer_writes, trace.writes = _Snapshot(self.functions), trace.writes, []
            try:
                self.write(carry[own:])
                new, ys = step(carry[:own], rows)
                check_dtypes(carry[own:], state := self.read(), f"{self.name}: a layer's state")
                new, ys = list(map(snapshot, new + state)), list(map(snapshot, ys))
            finally:
                writes, trace.writes = trace.writes, outer_writes
                inner.update(y for node in trace.nodes[start:] for y in node.outputs)
                changed = _undo(writes, inner)
            self._learn(changed)
            if before.differs():
                refuse(
                    f"the function given to {self.name} changes Python state or prints, which a "
                    "native loop would not repeat. Put what changes into the carry"
                )
            return new, ys

        return pure_step

    def _learn(self, changed: dict[tuple[int, str], tuple[Any, str]]) -> None:
        new = {name: place for name, place in changed.items() if name not in self.places}
        if any(not trees.leaves(_get(*place)) for place in new.values()):
            raise StartsEmpty
        for name, (owner, key) in new.items():
            self.places[name] = owner, key, Form(_get(owner, key), f"{self.name}: a layer's {key}")
        if new:
            raise NewState


def _get(owner: Any, key: str) -> Any:
    return (
        Tracer(owner.trace, owner.value, owner.array_module is not np)
        if not key
        else getattr(owner, key)
    )


def _undo(writes: list[Any], inner: set[Any]) -> dict[tuple[int, str], tuple[Any, str]]:
    """Take back the writes to arrays and layers from outside, and return their places."""
    places, first = {}, {(id(owner), key): (owner, old) for owner, key, old in reversed(writes)}
    for name, (owner, old) in first.items():
        key = name[1]
        if type(owner) is Tracer:
            if old in inner:
                continue
            owner._value = old
        else:
            new = getattr(owner, key)
            if new is old or not (_is_state(old) and _is_state(new)):
                continue
            object.__setattr__(owner, key, old)
        places[name] = owner, key
    return places


def _is_state(x: Any) -> bool:
    return all(is_numeric(y) and hasattr(y, "shape") for y in trees.leaves(x))


class _Snapshot:
    """What some functions can reach through their closures, as it is now.

    `compile` keeps track of the objects that existed before the call. This adds the call's own.
    """

    def __init__(self, functions: tuple[Any, ...]) -> None:
        self.call = compiled_call.get()
        self.effects = self.call and self.call.effects()
        self.seen: dict[int, tuple[Any, list[Any]]] = {}
        pending = list(functions)
        while pending:
            x = pending.pop()
            if id(x) not in self.seen and not (self.call and self.call.follows(x)):
                self.seen[id(x)] = x, _parts(x)
                pending += self.seen[id(x)][1]

    def differs(self) -> bool:
        """Whether anything has changed since."""
        if self.call and self.call.effects() != self.effects:
            return True
        return any(
            isinstance(x, Iterator) or list(map(_mark, _parts(x))) != list(map(_mark, parts))
            for x, parts in self.seen.values()
        )


def _mark(x: Any) -> Any:
    return x if type(x) is bytes else id(x)


def _parts(x: Any) -> list[Any]:
    """What `x` holds, as far as a step could change it."""
    kind = type(x)
    if issubclass(kind, StandIn | Function | ModuleType | type):
        return []
    if issubclass(kind, Variable):
        return [x._memory.node if isinstance(x, Window) else x._node]
    if kind is np.ndarray:
        return [x.tobytes()]
    if kind is FunctionType:
        return [*(x.__closure__ or ()), *(x.__defaults__ or ())]
    if kind is CellType:
        return [] if x == CellType() else [x.cell_contents]
    if kind is MethodType:
        return [x.__self__, x.__func__]
    if kind is functools.partial:
        return [x.func, x.args, x.keywords]
    if issubclass(kind, dict):
        return [*x.keys(), *x.values()]
    if issubclass(kind, list | tuple | set | deque):
        return list(x)
    attributes = getattr(x, "__dict__", {})
    return [value for key, value in attributes.items() if not key.startswith("_last_")]
