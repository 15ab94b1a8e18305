"""A loop under `compile`: one traced step stands for all, and so does its graph.

The derivative is again such a loop. It goes the other way, and its step is an ordinary backward
pass through the graph of the traced step. With `create_graph` that records a graph in turn, so
every order follows. In forward mode, tangents simply travel with the carry.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dezero import trees
from dezero.autodiff.batching import SHARED_SUMS, sum_shared
from dezero.autodiff.control.kinds import Kind, joined
from dezero.autodiff.forward import Tangents
from dezero.autodiff.partial import PartialPass, between, node_of
from dezero.core.backward import BackwardPass
from dezero.core.config import current, using_state
from dezero.core.function import Function
from dezero.core.node import Node, next_number
from dezero.core.variable import Variable, as_input, raw
from dezero.cuda import Array
from dezero.functions.elementwise import masking
from dezero.functions.elementwise.selection import Where
from dezero.ir import Trace, Tracer, Value
from dezero.ir.batched import concrete, levels
from dezero.ir.bodies import Body

Leaves = list[Any]
Step = Callable[[Leaves, Leaves], tuple[Leaves, Leaves]]
"""One step of a loop: from the carry and a row of each input, to the next carry and the outputs."""


def roll(
    trace: Trace, step: Step, init: Leaves, xs: Leaves, follows: Rolled | None = None, **plan: Any
) -> tuple[Leaves, Leaves]:
    """Record a loop, and return its last carry and its stacked outputs.

    A leaf may be None, for zeros. `plan` holds the arguments of `Body`.
    """
    modes = [o for o in current().observers if isinstance(o, Tangents)]

    def step_with_tangents(carry: Leaves, rows: Leaves) -> tuple[Leaves, Leaves]:
        carry, ys = step(_seeded(carry, modes), _seeded(rows, modes))
        return _with_tangents(carry, modes), _with_tangents(ys, modes)

    init, xs = _with_tangents(init, modes), _with_tangents(xs, modes)
    kinds = list(map(Kind.of, init))
    while True:  # A step may widen the carry, as when it adds a Variable to an array.
        loop = Rolled(Body(trace, follows=follows.body if follows else None, **plan), follows)
        try:
            carry, ys = step_with_tangents(*loop.enter(kinds, init, xs))
        except BaseException:
            loop.body.discard()
            raise
        widened = list(map(joined, kinds, map(Kind.of, carry)))
        if widened == kinds:
            last, stacks = loop.leave(carry, ys)
            return _seeded(last, modes), _seeded(stacks, modes)
        loop.body.discard()
        kinds = widened


def _with_tangents(leaves: Leaves, modes: list[Tangents]) -> Leaves:
    """The leaves, and then their tangents. Outer levels have tangents for those too."""
    for level in reversed(modes):
        leaves = leaves + [level.find(x._node) if isinstance(x, Variable) else None for x in leaves]
    return leaves


def _seeded(leaves: Leaves, modes: list[Tangents]) -> Leaves:
    """The inverse of `_with_tangents`."""
    for level in modes:
        leaves, tangents = leaves[: len(leaves) // 2], leaves[len(leaves) // 2 :]
        for x, tangent in zip(leaves, tangents, strict=True):
            if tangent is not None:
                level.table[x._node] = tangent
    return leaves


class Rolled:
    """One loop in the trace, with the graph of its step.

    Attributes:
        follows: The loop whose derivative this is, or None.
        init, carry, new_carry: For each carry, its Node before the loop, at the start of a step
            and at its end. None where it is no Variable.
        rows: For each Node that is a row, the Node of the whole array.
    """

    def __init__(self, body: Body, follows: Rolled | None) -> None:
        self.body, self.trace, self.follows = body, body.trace, follows
        self.rows: dict[Node, Node] = {}

    def enter(self, kinds: list[Any], init: Leaves, xs: Leaves) -> tuple[Leaves, Leaves]:
        """What the step gets: the carry, and a row of each of `xs`."""
        trace, body, row_kinds = self.trace, self.body, list(map(Kind.of, xs))
        firsts = [kind and kind.pack(trace, x) for kind, x in zip(kinds, init, strict=True)]
        stacks: Leaves = [k and k.pack_rows(trace, x) for k, x in zip(row_kinds, xs, strict=True)]
        body.begin()
        self.kinds, self.init, self.first_number = kinds, list(map(node_of, init)), next_number()

        def inside(kind: Kind, value: Value) -> Any:
            data = kind.unpack(trace, value)
            return kind.like(Variable(data, None, kind.requires_grad)) if kind.is_variable else data

        carry = [k and inside(k, body.carried(x)) for k, x in zip(kinds, firsts, strict=True)]
        rows: Leaves = [
            k and inside(k, body.row(x)) for k, x in zip(row_kinds, stacks, strict=True)
        ]
        self.rows = {x._node: all_._node for x, all_ in zip(rows, xs, strict=True) if node_of(x)}
        self.carry = list(map(node_of, carry))
        return carry, rows

    def leave(self, carry: Leaves, ys: Leaves) -> tuple[Leaves, Leaves]:
        """From what the step returned, the last carry and the stacks."""
        trace, kinds = self.trace, self.kinds
        self.new_carry, self.last_number = list(map(node_of, carry)), next_number()
        packed = self._packed(ys)
        new = [kind.pack(trace, x) for kind, x in zip(kinds, carry, strict=True) if kind]
        values = iter(self.body.close(new))
        last = [kind and kind.unpack(trace, next(values)) for kind in kinds]
        stacks = self._stacks(packed)

        places = [i for i, kind in enumerate(kinds) if kind and kind.is_variable]
        stacked = [i for i, y in enumerate(ys) if isinstance(y, Variable)]
        arrays = [last[i] for i in places] + [stacks[i] for i in stacked]
        outputs = iter(Steps(self, places, [ys[i]._node for i in stacked]).attach(arrays))
        for i in places:
            last[i] = kinds[i].like(next(outputs))
        for i in stacked:
            stacks[i] = packed[i][0].like(next(outputs))
        return last, stacks

    def _packed(self, ys: Leaves) -> list[Any]:
        kinds = map(Kind.of, ys)
        return [k and (k, k.pack(self.trace, y)) for k, y in zip(kinds, ys, strict=True)]

    def _stacks(self, packed: list[Any]) -> Leaves:
        values = iter(self.body.stack([pair[1] for pair in packed if pair]))
        return [pair and pair[0].unpack(self.trace, next(values), stacked=True) for pair in packed]

    def stacks_of(self, nodes: list[Node]) -> list[Node]:
        """For Nodes of the step, their values at all steps, as outputs of the loop."""
        arrays = self._stacks(self._packed([x.data for x in nodes]))
        return [y._node for y in Steps(self, [], nodes).attach(arrays)]

    def holds(self, x: Node) -> bool:
        """Whether `x` is a Node of the traced step."""
        if x.creator is None:
            return x in self.rows or x in self.carry
        return self.first_number < x.number < self.last_number


class Steps(Function):
    """A whole loop as one node of the graph. Its inputs: the first carry, the rows, the shared.

    Args:
        places: The carries that are its first outputs.
        stacked: The Nodes of the step whose stacks are its other outputs.
    """

    def __init__(self, loop: Rolled, places: list[int], stacked: list[Node]) -> None:
        self.loop, self.places, self.stacked = loop, places, stacked
        self.rows, self.selects = dict(loop.rows), False
        self.shared: list[Node] = []
        self.starts = [i for i, x in enumerate(loop.init) if x is not None]

    def attach(self, arrays: Leaves) -> list[Variable]:
        """Its outputs, whose `arrays` the loop has already given."""
        if not arrays:
            return []
        outside, earlier = self._outside(), self.loop.follows
        while earlier:  # What it reads of an earlier loop's step is a row of a stack.
            theirs = [x for x in outside if earlier.holds(x)]
            self.rows.update(zip(theirs, earlier.stacks_of(theirs), strict=True))
            earlier = earlier.follows
        self.arrays, self.shared = tuple(arrays), [x for x in outside if x not in self.rows]
        sources = [*(self.loop.init[i] for i in self.starts), *self.rows.values(), *self.shared]
        others = tuple([o for o in current().observers if not isinstance(o, Tangents)])
        with using_state(observers=others):
            return trees.contents(self(*map(Variable.new_handle, sources)))

    def _outside(self) -> list[Node]:
        """The differentiable Nodes from outside that the step's graph leads to."""
        loop, found = self.loop, []
        seen, pending = {None, *loop.carry, *loop.rows}, [*loop.new_carry, *self.stacked]
        while pending:
            x: Any = pending.pop()
            if x not in seen and x.requires_grad:
                if loop.holds(x):
                    pending += x.creator.sources
                    self.selects |= isinstance(x.creator, Where)
                    self.selects |= getattr(x.creator, "selects", False)
                else:
                    found.append(x)
            seen.add(x)
        inner = {x for body in (loop.body, *loop.body.chain()) for x in body.defined()}
        return [x for x in found if not self._is_own_leaf(x, inner)]

    def _is_own_leaf(self, x: Node, inner: set[Any]) -> bool:
        """Whether a step made `x` for itself, so that nobody can ask for its gradient."""
        earlier, data = self.loop.follows, concrete(x.data)
        while earlier and not earlier.holds(x):
            earlier = earlier.follows
        return not earlier and type(data) is Tracer and data.value in inner

    def forward(self, *sources: Array) -> tuple[Array, ...]:
        return self.arrays

    def pull(self, backward: BackwardPass, needs: Any, gys: Any, xs: Any, ys: Any) -> Any:
        loop, body = self.loop, self.loop.body
        if body.length is None:
            loop.trace.fail("reverse mode through a compiled while_loop needs max_steps")
        inner = [*(loop.carry[i] for i in self.starts), *self.rows, *self.shared]
        wanted = {x for x, need in zip(inner, needs, strict=True) if need}
        targets, n = self._targets(wanted), len(loop.carry)
        results = [*loop.new_carry, *self.stacked]
        is_masked = self.selects or not masking.masked(backward).isdisjoint(ys)
        observers = [o for o in backward.observers if type(o) is not masking.Masking]
        if SHARED_SUMS not in observers and any(y and levels(y.data) for y in results):
            observers.append(SHARED_SUMS)  # the pass starts in the middle of a `vmap`

        def step(carry: Leaves, gys: Leaves) -> tuple[Leaves, Leaves]:
            one = PartialPass(results, targets, backward.create_graph, loop.first_number)
            one.observers = tuple(observers)
            if is_masked:
                masking.mask(one, filter(None, results))
            pairs = zip([*carry[:n], *gys], results, strict=True)
            found = one.gradients([_for_node(gy, y) for gy, y in pairs])
            totals = map(_sum, carry[n:], map(found.get, self.shared))
            return [*map(found.get, loop.carry), *totals], list(map(found.get, self.rows))

        form = as_input if backward.create_graph else raw
        gys = [None if gy is None else form(gy) for gy in gys]
        last = dict(zip(self.places, gys, strict=False))
        init = [last.get(i) for i in range(n)] + [None] * len(self.shared)
        plan = {"count": body.count, "length": body.length, "reverse": not body.reverse}
        first, grows = roll(loop.trace, step, init, gys[len(self.places) :], loop, **plan)
        if self.selects:
            masking.mask(backward, xs)
        return [*(first[i] for i in self.starts), *grows, *first[n:]]

    def _targets(self, wanted: set[Node]) -> set[Node]:
        """The `wanted` Nodes of the step, and the carries that pass their effect on."""
        loop, targets = self.loop, set(wanted)
        while True:
            reached = between(targets, filter(None, loop.new_carry), loop.first_number)
            more = {x for x, y in zip(loop.carry, loop.new_carry, strict=True) if y in reached}
            if more <= targets:
                return targets
            targets |= more


def _for_node(gy: Any, y: Node | None) -> Any:
    """A carry may differ between examples although the step returned what they share."""
    return None if gy is None or y is None else sum_shared(gy, y.data)


def _sum(total: Any, term: Any) -> Any:
    return total if term is None else term if total is None else total + term
