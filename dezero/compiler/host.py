"""A call of opaque code as a step of a program. It runs on the host, between native stretches.

The step makes that one call eagerly, on real Variables, and files its small graph in a list. The
place in that list is one more result. With it, the step for the derivative finds the graph again.
"""

from collections.abc import Callable, Container, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from dezero import trees
from dezero.autodiff.forward import Pushing, push_through
from dezero.autodiff.partial import PartialPass
from dezero.core.config import State, compiled_call, current, using_state
from dezero.core.node import Node
from dezero.core.variable import Variable, as_operand, constant, raw
from dezero.dtypes import as_derivative, float_dtype
from dezero.ir import CompileError, Primitive, Trace
from dezero.ir.errors import Unfollowed
from dezero.ir.program import Layout

GRAPHS = "graphs"
"""The key under which a compiled call keeps that list."""

_graphs: ContextVar[list[tuple[list[Node], list[Node]]]] = ContextVar("dezero.host_graphs")


def with_graphs(graphs: Any, run: Callable[..., Any], *inputs: Any) -> Any:
    """Run a program, whose host calls use the list `graphs`. None will do if it has none."""
    if graphs is None:
        return run(*inputs)
    token, outer = _graphs.set(graphs), compiled_call.set(None)
    try:
        return run(*inputs)
    finally:
        compiled_call.reset(outer)
        _graphs.reset(token)


class Result(NamedTuple):
    """What an opaque call returned when the whole function ran eagerly."""

    structure: Any
    kinds: list[type]  # The class of each leaf.
    layouts: dict[int, Layout]  # By their positions, the leaves that are numbers or arrays.
    settings: dict[int, Any]  # The other leaves.
    without_gradient: set[int]  # The inputs to which its backward gave None.

    @classmethod
    def of(cls, result: Any) -> "Result":
        """The description of `result`."""
        ys, structure = trees.flatten(result)
        layouts = {
            i: (np.shape(y), as_operand(y).dtype)
            for i, y in enumerate(ys)
            if hasattr(y, "dtype") or type(y) in (int, float, bool)
        }
        settings = {i: y for i, y in enumerate(ys) if i not in layouts}
        return cls(structure, list(map(type, ys)), layouts, settings, set())


class HostCall(Pushing):
    """One opaque call in the traced graph. Its derivatives are steps on the host too."""

    def __init__(self, trace: Trace, name: str, result: Result) -> None:
        self.trace, self.name, self.result = trace, name, result

    def run(self, rebuild: Callable[..., Any], arrays: list[Any], xs: list[Variable]) -> Any:
        """Record the call. `rebuild(*arrays)` gives its function, its arguments and `xs`."""
        name, (structure, kinds, layouts, settings, _) = self.name, self.result
        backprop, moving = current().enable_backprop, [x._carries_derivative() for x in xs]
        modes = State(backprop, current().train, backprop)._asdict()
        del modes["custom"]

        def call(*arrays: Any) -> tuple[Any, ...]:
            function, args, xs = rebuild(*map(_own, arrays))
            for x, moves in zip(xs, moving, strict=True):
                x.requires_grad = moves
            with using_state(**modes):
                ys = trees.leaves(function(*args))
            if len(ys) != len(kinds) or any(ys[i] != y for i, y in settings.items()):
                raise CompileError(f"{name} must return the same structure at each call")
            graphs = _graphs.get()
            graphs.append(([x._node for x in xs], [y._node for y in ys if isinstance(y, Variable)]))
            return np.int64(len(graphs) - 1), *(_own(raw(ys[i])) for i in layouts)

        self.place, *found = self._record(
            call, [((), np.dtype(np.int64)), *layouts.values()], arrays
        )
        ys = settings | {
            i: y.as_array() if issubclass(kinds[i], np.ndarray | Variable) else y
            for i, y in zip(layouts, found, strict=True)
        }
        if places := [i for i in layouts if issubclass(kinds[i], Variable)]:
            self.values = tuple([ys[i] for i in places])
            ys |= dict(zip(places, trees.contents(self(*xs)), strict=True))
        return trees.unflatten(structure, [ys[i] for i in range(len(kinds))])

    def forward(self, *xs: Any) -> tuple[Any, ...]:
        return self.values

    def pull(self, backward: Any, needs: Any, gys: Any, xs: Any, ys: Any) -> Any:
        def derive(xs: list[Node], ys: list[Node], gys: Any) -> list[Any]:
            targets = [x for x, need in zip(xs, needs, strict=True) if need]
            return list(map(PartialPass(ys, targets, False).gradients(gys).get, xs))

        wanted = {i for i, need in enumerate(needs) if need} - self.result.without_gradient
        return self._derive(derive, gys, xs, wanted, backward.create_graph)

    def push(self, tangents: Any, xs: Any, ys: Any, create_graph: bool) -> Any:
        def derive(xs: list[Node], ys: list[Node], tangents: Any) -> Sequence[Any]:
            f: Any = ys[0].creator
            given = {x: constant(t) for x, t in zip(xs, tangents, strict=True) if t is not None}
            return push_through(f, list(map(given.get, f.sources)), f.sources, ys, False)

        return self._derive(derive, tangents, ys, range(len(ys)), create_graph)

    def _derive(
        self, derive: Any, given: Any, likes: Any, wanted: Container[int], create_graph: bool
    ) -> list[Any]:
        """Record `derive(xs, ys, given)`, which gives a derivative for each Node in `likes`."""
        if create_graph:
            self.trace.fail(f"it takes a higher derivative of {self.name}", Unfollowed)
        layouts = {
            i: (x.data.shape, float_dtype(x.data.dtype)) for i, x in enumerate(likes) if i in wanted
        }

        def call(place: Any, *given: Any) -> tuple[Any, ...]:
            xs, ys = _graphs.get()[int(place)]
            found, zero = (
                derive(xs, ys, list(map(_own, given))),
                np.zeros_like(ys[0].data, shape=()),
            )
            return tuple(
                [
                    np.broadcast_to(
                        as_derivative(zero if found[i] is None else raw(found[i]), dtype), shape
                    )
                    for i, (shape, dtype) in layouts.items()
                ]
            )

        found = self._record(call, list(layouts.values()), [self.place, *map(raw, given)])
        return list(map(dict(zip(layouts, found, strict=True)).get, range(len(likes))))

    def _record(self, call: Callable[..., Any], layouts: list[Layout], arrays: list[Any]) -> Any:
        primitive = Primitive(self.name, "function", call, lambda *_: layouts, effect=True)
        return self.trace.record(primitive, tuple(arrays), {})


def _own(x: Any) -> Any:
    """Opaque code may keep an array, while the program goes on to use its memory again."""
    return x.copy() if hasattr(x, "strides") else x
