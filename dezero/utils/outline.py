"""What a picture of a graph shows: its nodes, its edges, and the layers that hold them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from dezero import trees
from dezero.core.function import Function
from dezero.core.variable import Parameter, Variable


@dataclass(eq=False)
class Call:
    """One call of a layer, with the nodes and the calls inside it."""

    label: str = ""
    path: tuple["Call", ...] = ()  # from the outermost call to this one
    layer: Any = None
    members: list[Any] = field(default_factory=list)
    folded: bool = False  # drawn as one node


def nodes_behind(outputs: Iterable[Variable]) -> tuple[list[Variable], list[Function]]:
    """The Variables and Functions behind `outputs`, in an order that the graph alone fixes."""
    variables = dict.fromkeys(outputs)
    functions: dict[int, Function] = {}
    pending = list(variables)
    while pending:
        function = pending.pop().creator
        if function is not None and id(function) not in functions:
            functions[id(function)] = function
            variables.update(
                dict.fromkeys((*map(Variable.of, function.live_results()), *function.inputs))
            )
            pending.extend(function.inputs)
    return list(variables), list(functions.values())


class Outline:
    """The graph behind `output`, arranged for drawing. See `get_dot_graph` for the options.

    Attributes:
        top: Holds all that is drawn.
        variables: The Variables that are drawn.
        steps: The Functions and the folded Calls that are drawn.
        edges: Pairs of those.
        boxed_leaves: The ids of the weights and constants that are drawn inside a Call.
    """

    def __init__(self, output: Any, group: bool = False, depth: int | None = None) -> None:
        outputs = dict.fromkeys(y for y in trees.contents(output) if isinstance(y, Variable))
        if not outputs:
            raise TypeError(f"a graph is drawn from a Variable, not from {type(output).__name__}")
        if depth is not None and (type(depth) is not int or depth < 0):
            raise ValueError(f"a graph's depth must be None or an integer from 0, not {depth!r}")
        self.top, self._grouped, self._depth = Call(), group or depth is not None, depth
        self._calls: dict[int, Call] = {}
        self._names: dict[int, dict[int, str]] = {}
        variables, functions = nodes_behind(outputs)
        homes = {id(f): self._call(f.scope if self._grouped else None) for f in functions}

        readers: dict[Variable, list[Call]] = {x: [] for x in variables}
        for f in functions:
            for x in f.inputs:
                readers[x].append(homes[id(f)])
        self.variables, self.boxed_leaves = [], set()
        for x in variables:
            home = homes[id(x.creator)] if x.creator else self._home_of_leaf(x, readers[x])
            if not home.folded or x in outputs or any(call is not home for call in readers[x]):
                self.variables.append(x)
                self._around(home).members.append(x)
                if x.creator is None and self._around(home) is not self.top:
                    self.boxed_leaves.add(id(x))

        shown, steps, self.edges = set(self.variables), {}, []
        seen: set[tuple[int, int]] = set()
        for f in functions:
            home = homes[id(f)]
            step = steps[id(home if home.folded else f)] = home if home.folded else f
            if not home.folded:
                home.members.append(f)
            inputs = [x for x in f.inputs if not (home.folded and homes.get(id(x.creator)) is home)]
            edges: list[tuple[Any, Any]] = [(x, step) for x in inputs if x in shown]
            edges += [(step, y) for y in map(Variable.of, f.live_results()) if y in shown]
            self.edges += [(a, b) for a, b in edges if (id(a), id(b)) not in seen]
            if home.folded:
                seen.update((id(a), id(b)) for a, b in edges)
        self.steps: list[Function | Call] = list(steps.values())

    def _call(self, scope: Any) -> Call:
        """The Call for a Function's `scope`, or the folded one that it lies in."""
        if scope is None:
            return self.top
        if id(scope) not in self._calls:
            outer, layer, kind = self._call(scope[0]), scope[1](), scope[2]
            if outer.folded:
                return outer
            name = self._member_names(outer.layer).get(id(layer))
            call = self._calls[id(scope)] = Call(f"{name}: {kind}" if name else kind, (), layer)
            call.path = (*outer.path, call)
            call.folded = self._depth is not None and len(call.path) > self._depth
            outer.members.append(call)
        return self._calls[id(scope)]

    def _member_names(self, layer: Any) -> dict[int, str]:
        if id(layer) not in self._names:
            members = () if layer is None else layer.named_members()
            self._names[id(layer)] = {id(member): name for name, member in [*members][::-1]}
        return self._names[id(layer)]

    def _home_of_leaf(self, x: Variable, readers: list[Call]) -> Call:
        """Weights and constants lie in the innermost call that holds all their readers."""
        home = self.top
        if isinstance(x, Parameter) or not (x.requires_grad or x.name):
            for calls in zip(*[call.path for call in readers], strict=False):
                home = calls[0] if len(set(calls)) == 1 else home
        return home

    def _around(self, call: Call) -> Call:
        return (self.top, *call.path)[-2] if call.folded else call
