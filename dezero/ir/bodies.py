"""Records the body of a loop: it is traced in line, and then cut out of the trace.

A backward loop simply uses the Tracers of the forward body that it needs. When it is cut out, each
of those becomes a stack: one more output of the forward loop, and one more input of its own.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dezero.ir import primitives as P
from dezero.ir.loops import Loop, is_repeatable, loop_node
from dezero.ir.program import Node, Program, Value
from dezero.ir.tracer import Trace

UNLIMITED = np.iinfo(np.int64).max


class Body:
    """All that the trace records from `begin` until `close`. Most arguments are as in `Loop`.

    Args:
        count: The number of steps, or with `stops` their limit: an int or a Value.
        follows: The body of an earlier loop over the same steps, whose Values this one may read.
        recomputes: Those that follow this body compute its Values again, from its carry.
    """

    def __init__(
        self,
        trace: Trace,
        count: Any,
        length: int | None,
        reverse: bool = False,
        stops: bool = False,
        follows: Body | None = None,
        recomputes: bool = False,
    ) -> None:
        self.trace, self.count, self.length = trace, count, length
        self.reverse, self.stops = reverse, stops
        self.follows, self.recomputes = follows, recomputes
        self.carry: dict[Value, Value] = {}  # For each Value inside, its first value.
        self.stacks: dict[Value, Value] = {}  # For each Value inside, the stack of all steps'.
        self.nodes: list[Node] = []
        self._start, trace.has_loops = len(trace.nodes), True

    def begin(self) -> None:
        """What was recorded so far stays before the loop."""
        self._start = len(self.trace.nodes)

    def carried(self, first: Value) -> Value:
        """A new carry."""
        self.carry[x := Value(first.shape, first.dtype)] = first
        return x

    def row(self, stack: Value) -> Value:
        """Each step's row of an array from outside."""
        self.stacks[x := Value(stack.shape[1:], stack.dtype)] = stack
        return x

    def discard(self) -> None:
        """Forget what was recorded."""
        del self.trace.nodes[self._start :]

    def close(self, new_carry: Sequence[Value]) -> list[Value]:
        """Put a loop node in the place of what was recorded, and return its last carry."""
        recorded, outputs = self.trace.nodes[self._start :], list(new_carry)
        self.discard()
        if self.stops:  # it counts its steps, for the loops that follow it
            steps = self.carried(self.trace.value_of(np.zeros((), np.int64)))
            outputs.append(after := Value((), steps.dtype))
            recorded.append(Node(P.elementwise(np.add), (steps, np.int64(1)), {}, (after,)))
        self._keep_inside(recorded)
        defined = self.defined()
        read = dict.fromkeys([*(x for node in self.nodes for x in node.inputs), *outputs])
        free = {x: None for x in read if x not in defined}
        for earlier in self.chain():
            self._take_from(earlier, free)

        known, rows = self.trace.constants, dict(self.stacks)
        self._rows = list(rows)
        constants = {x: known[x] for x in free if x in known}
        shared = [x for x in free if x not in known]
        inputs = [*self.carry, *rows, *shared]
        self.program = Program(inputs, constants, self.nodes, outputs, {}, self.trace.gpu)
        loop = Loop(self.program, len(self.carry), len(rows), self.length, self.reverse, self.stops)
        last = [Value(x.shape, x.dtype) for x in self.carry]
        self._outputs = list(last)  # a list until the node is pruned, as `stack` extends it
        args = self.count, *self.carry.values(), *rows.values(), *shared
        self.trace.nodes.append(loop_node(loop, args, self._outputs))
        if self.stops:
            self.count = last.pop()
        return last

    def _keep_inside(self, recorded: list[Node]) -> None:
        """Views of outer arrays, which Tracers may remember, and casts of numbers stay outside."""
        inside = {*self.defined(), *(x for body in self.chain() for x in body.defined())}
        for node in recorded:
            casts_number = node.primitive is P.astype and any(x.number for x in node.inputs)
            if casts_number or (node.primitive.kind == "view" and node.args[0] not in inside):
                self.trace.nodes.append(node)
            else:
                self.nodes.append(node)
                inside.update(node.outputs)

    def chain(self) -> Iterator[Body]:
        """The bodies that this one follows, latest first."""
        body = self.follows
        while body:
            yield body
            body = body.follows

    def _take_from(self, earlier: Body, free: dict[Value, None]) -> None:
        """Define the `free` Values of an earlier body: by its nodes again, or else as rows."""
        varying, again = earlier._varying(), []
        for node in reversed(earlier.nodes):
            if any(y in free for y in node.outputs) and earlier._repeats(node, varying):
                again.append(node)
                free.update(dict.fromkeys(node.inputs))
                for y in node.outputs:
                    free.pop(y, None)
        self.nodes[:0] = reversed(again)
        theirs = earlier.defined()
        for x in [x for x in free if x in theirs]:
            self.stacks[x] = earlier._own_stack(x)
            del free[x]

    def _varying(self) -> set[Value]:
        """The Values that may differ from step to step."""
        varying = {*self.carry, *self._rows}
        for node in self.nodes:
            costly = node.primitive.effect or node.primitive.kind == "loop"
            if costly or not varying.isdisjoint(node.inputs):
                varying.update(node.outputs)
        return varying

    def _repeats(self, node: Node, varying: set[Value]) -> bool:
        """Whether to compute a node's results again, rather than keep those of all steps."""
        if node.primitive.kind == "view":
            x = node.args[0]
            if x in self.stacks or node.outputs[0].size >= x.size:
                return True
        return is_repeatable(node) if self.recomputes else varying.isdisjoint(node.outputs)

    def defined(self) -> set[Value]:
        """The Values that exist only inside."""
        return {*self.carry, *self.stacks, *(y for node in self.nodes for y in node.outputs)}

    def stack(self, xs: Sequence[Value]) -> list[Value]:
        """For each Value that the closed body could read, what it was at each step."""
        owners = {x: body for body in [self, *self.chain()][::-1] for x in body.defined()}
        return [owners[x]._own_stack(x) if x in owners else self._repeated(x) for x in xs]

    def _own_stack(self, x: Value) -> Value:
        if x not in self.stacks:
            self.stacks[x] = self._new_stack(x)
            self.program.outputs.append(x)
            self._outputs.append(self.stacks[x])
        return self.stacks[x]

    def _repeated(self, x: Value) -> Value:
        y = self._new_stack(x)
        self.trace.nodes.append(Node(P.broadcast_to, (x,), {"shape": y.shape}, (y,)))
        return y

    def _new_stack(self, x: Value) -> Value:
        assert self.length is not None
        return Value((self.length, *x.shape), x.dtype)
