"""Finds the Functions and custom rules that cannot be traced, such as those that call SciPy.

A trace that fails inside one marks it as opaque. The next eager call notes what it returns, and
the trace after that records it as a step for the host.
"""

import functools
import traceback
from collections.abc import Callable
from typing import Any

from dezero import trees
from dezero.compiler import trust
from dezero.compiler.gradients import connected
from dezero.compiler.holders import attributes_of
from dezero.compiler.host import HostCall, Result
from dezero.compiler.rebuild import Builder
from dezero.compiler.state import State
from dezero.compiler.watch import Watch
from dezero.core.config import Observer, compiled_call, current
from dezero.core.function import Function
from dezero.core.node import Node, next_number
from dezero.core.variable import Variable
from dezero.core.versions import as_of, clock
from dezero.ir import CompileError, StandIn
from dezero.ir.errors import Unfollowed
from dezero.ir.source import Source
from dezero.layers import Layer


class ShapesUnknown(BaseException):
    """An eager call must first show what some opaque code returns."""


def code_of(owner: Any) -> Any:
    """What identifies a rule or a Function, both in a trace and outside."""
    while isinstance(owner, functools.partial):
        owner = owner.func
    if not hasattr(owner, "__code__"):
        owner = type(owner).forward if isinstance(owner, Function) else type(owner).__call__
    return getattr(owner, "__code__", None)


def culprit(error: BaseException) -> Any:
    """The code of the outermost rule or Function of the program in which `error` arose, or None."""
    found, (innermost, _) = None, list(traceback.walk_tb(error.__traceback__))[-1]
    for frame, _ in traceback.walk_stack(innermost):
        if frame.f_code is Watch.run.__code__:
            break
        f: Any = frame.f_locals.get("self")
        if issubclass(type(f), Function) and not f.builtin:
            if not trust.is_pure(type(f)):
                found = code_of(f)
            elif rule := attributes_of(f, ["rule"]):
                found = code_of(rule["rule"])
    return found


class EagerCall(Observer):
    """What an eager call of a compiled function shows. The engine finds it in `compiled_call`.

    Attributes:
        start: The Nodes that the call makes have greater numbers.
        time: The clock of versions.py at its start.
        losses: The Nodes on which it has called `backward()`.
        results: What each call of opaque code returned.
    """

    def __init__(self, opaque: set[Any], results: dict[Any, Result]) -> None:
        self.opaque, self.results, self.start = opaque, results, next_number()
        self.time = clock.now
        self.losses: set[Node] = set()
        self._turns: dict[Any, int] = {}
        self._creators: dict[Any, tuple[Result, list[Node]]] = {}

    def takes(self, owner: Any) -> bool:
        """Whether the calls of a rule or a Function go through `run`."""
        return bool(self.opaque) and code_of(owner) in self.opaque

    def in_graph(self, results: list[Node]) -> set[Node]:
        """Those of the `results` that stay in the graph. The others are returned as constants."""
        found = connected(results, self.start, self.losses)
        earlier = {y for y in results if y.number < self.start and y.requires_grad}
        unchanged = {y for y in earlier if current().record and as_of(y, self) is y}
        return found - earlier | unchanged

    def run(self, owner: Any, function: Callable[..., Any], *args: Any) -> Any:
        """`function(*args)`, which is a call of `owner`."""
        key, token = self._key(owner, args), compiled_call.set(None)
        try:
            result = function(*args)
        finally:
            compiled_call.reset(token)
        noted = self.results[key] = Result.of(result)
        xs = [x._node for x in _variables(args)]
        self._creators |= {y.creator: (noted, xs) for y in _variables(result) if y.creator}
        return result

    def _key(self, owner: Any, args: Any) -> Any:
        """The code, the shapes that it gets, and how often it has got them."""
        leaves = trees.leaves(args, whole=(Layer, Function))
        kind = code_of(owner), *[x.shape for x in leaves if getattr(x, "shape", ())]
        self._turns[kind] = self._turns.get(kind, 0) + 1
        return kind, self._turns[kind]

    def backward(self, function: Any, pull: Callable[..., Any], *args: Any) -> Any:
        gxs = pull(*args)
        if function in self._creators:
            (noted, xs), needs = self._creators[function], args[1]
            triples = zip(function.sources, needs, gxs, strict=True)
            none = {x for x, need, gx in triples if need and gx is None}
            noted.without_gradient.update(i for i, x in enumerate(xs) if x in none)
        return gxs


def _variables(tree: Any) -> list[Variable]:
    found = trees.leaves(tree, whole=(Layer, Function))
    return list({id(x): x for x in found if isinstance(x, Variable)}.values())


class TracedCall(EagerCall):
    """Takes the place of an EagerCall in a trace.

    Attributes:
        called: The opaque rules and Functions that it has recorded.
    """

    def __init__(self, state: State, results: dict[Any, Result]) -> None:
        super().__init__(state.memory.opaque, results)
        self.state = state
        self.called: list[Any] = []

    def follows(self, x: Any) -> bool:
        """Whether `effects` would show a change to `x`."""
        return id(x) in self.state.names

    def effects(self) -> list[Any]:
        """What the call has changed so far."""
        state = self.state
        stores = [(id(h), id(key), id(x)) for h in state.holders for key, x in h.changes().items()]
        updates = [x.value for first, x in state.trace.inputs.items() if x.value is not first]
        return [*stores, *updates, *range(len(state.calls))]

    def run(self, owner: Any, function: Callable[..., Any], *args: Any) -> Any:
        trace, key, name = self.state.trace, self._key(owner, args), code_of(owner).co_qualname
        if (result := self.results.get(key) or self.results.get((key[0], 1))) is None:
            raise ShapesUnknown(f"{name} gets arrays of other shapes at each call")
        is_reused = isinstance(owner, Function) and any(owner is f for f in self.called)
        if self._has_changed_state() or (is_reused and id(owner) not in self.state.names):
            reason = "would run on the host, where it cannot see what the function has changed"
            trace.fail(f"{name} {reason}", Unfollowed)
        self.called.append(owner)

        source, xs = Source(), _variables(args)
        builder = _HostBuilder(self.state, source)
        try:
            parts = builder.express((function, args, xs))
        except CompileError as error:
            trace.fail(f"{name} cannot run on the host: {error}", Unfollowed)
        source.lines += [*builder.statements, f"return {parts}"]
        rebuild = source.function([f"r{i}" for i in range(len(builder.arrays))])
        return HostCall(trace, name, result).run(rebuild, builder.arrays, xs)

    def _has_changed_state(self) -> bool:
        """Other than gradients, running statistics and recurrent states, which layers keep."""
        state = self.state
        for holder in state.holders:
            for key, x in holder.changes().items():
                is_state = x is None or issubclass(type(x), Variable)
                if holder.owner is Node:
                    if key == "data":
                        return True
                elif not (issubclass(holder.owner, Layer) and is_state):
                    return True
        fields = [attributes_of(node, ["data", "requires_grad"]) for node in state.nodes]
        statistics = {id(x.get("data")) for x in fields if not x.get("requires_grad")}
        inputs = state.trace.inputs.items()
        return any(x.value is not first and id(x) not in statistics for first, x in inputs)


class _HostBuilder(Builder):
    """Opaque code gets the program's own objects, but the arrays of this moment of the run."""

    def known(self, x: Any) -> str | None:
        if isinstance(x, Layer):
            raise CompileError("it is given a Layer")
        is_globals = type(x) is dict and "__builtins__" in x
        parts = [] if is_globals else trees.contents(x)
        has_arrays = any(issubclass(type(part), StandIn | Variable | Node) for part in parts)
        if has_arrays or id(x) not in self.state.names:
            return None
        return self.constant(self.state.original(x))
