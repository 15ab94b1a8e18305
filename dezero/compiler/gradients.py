"""Lets gradients flow back through a compiled call, which is one Function in the caller's graph.

The trace has built the usual graph, with Tracers for arrays. A backward pass through that graph
records the program of the backward. With `create_graph` it also builds the graph of the next order.
"""

from __future__ import annotations

import contextvars
import itertools
import os
import threading
from collections.abc import Callable, Collection, Container, Iterable, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple
from weakref import ref

from dezero import trees
from dezero.autodiff.partial import PartialPass
from dezero.compiler import host
from dezero.core.backward import BackwardPass
from dezero.core.config import State, current, using_state
from dezero.core.function import Function
from dezero.core.node import Node, next_number
from dezero.core.variable import Variable, as_input, raw
from dezero.core.versions import as_of, clock
from dezero.dtypes import float_dtype
from dezero.functions.elementwise import masking
from dezero.ir import CompileError, Program, Trace, Tracer, Value
from dezero.ir.numbers import Number
from dezero.ir.replay import replay
from dezero.ir.tracer import active

Kept = dict[Any, Any]
"""What a call keeps for backward: arrays by their Value, and numbers by the id of their Number."""


def connected(results: Collection[Node], start: int, losses: Container[Node]) -> set[Node]:
    """The Nodes through which a gradient can go from `results` to something outside a call.

    The call began at Node number `start`, and ran `backward()` on the `losses`. Those count as
    constants. So does a result whose Parameters the call has updated since.
    """
    found: set[Node] = set()
    pending = [y for y in results if y not in losses and y.requires_grad and y.creator]
    if not current().record:
        return found
    behind: set[Node] = set()
    while pending:
        if (y := pending.pop()) not in behind:
            behind.add(y)
            if y.number > start and y.creator:
                pending += [x for x in y.creator.sources if x.requires_grad]
    outdated: set[Node] = set()
    for y in sorted(behind, key=attrgetter("number")):
        if y.number < start or (f := y.creator) is None:
            if y.number < start or (y.handle and y.handle() is not None):
                found.add(y)
            continue
        sources = [x for x in f.sources if x.requires_grad]
        is_changed = f.time != clock.now and any(as_of(x, f) is not x for x in sources)
        if is_changed or not outdated.isdisjoint(sources):
            outdated.add(y)
        elif not found.isdisjoint(sources):
            found.add(y)
    return found


class Forward:
    """Runs the traced call, and returns its results and then what it keeps.

    Until a backward has come, it keeps only what could not be computed again, so that a call for
    inference loses no time. From then on it keeps all that the backward reads.

    Attributes:
        program: The traced call alone.
        keeps_all: A backward has come.
        results_read: The values that the call computes and the backward reads.
    """

    def __init__(self, trace: Trace, outputs: list[Any], build: Any) -> None:
        self.trace, self.build = trace, build
        self.program, self.length = trace.program(outputs), len(trace.nodes)
        self.keeps_all = False
        self.locks: dict[int, Any] = {}

    def prepare(self, stage: Stage, backward: list[Value], may_change: Container[Value]) -> None:
        """Choose what to keep, given the results of the `backward` of `stage`.

        The inputs that `may_change` before that runs are copied.
        """
        nodes = self.trace.nodes[: self.length]
        drawn = {y for node in nodes if node.primitive.effect for y in node.outputs}
        stored = {y for node in nodes if node.primitive.kind != "view" for y in node.outputs}
        values = [self.trace.value_of(y.data) for y in stage.ys]
        needed = self.part([*values, *backward], drawn).inputs
        read = self.part(backward, stored).inputs
        used = {*used_inputs(self.program), *needed}
        self.program.inputs = [x for x in self.trace.inputs if x in used]
        self.copied = [
            x for x in needed if x in drawn or x in may_change or x in self.program.updates
        ]
        self.results_read = [y for y in read if y in stored and y not in drawn]

    def keep(self, kept: list[Value]) -> Forward:
        """Build the program that returns these values too."""
        nodes, outputs = self.trace.nodes[: self.length], [*self.program.outputs, *kept]
        program = replace(
            self.program, nodes=nodes, outputs=outputs, constants=self.trace.constants
        )
        self.plan = self.build(program.pruned()), [*self.program.inputs, *kept]
        return self

    def keep_all(self) -> None:
        """A backward has come, so more will."""
        if not self.keeps_all and self.results_read:
            self.keep([*self.copied, *self.results_read])
        self.keeps_all = True

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        (run, values), count = self.plan, len(self.program.outputs)
        results = run(*inputs)
        return *results[:count], dict(zip(values, inputs + results[count:], strict=True))

    def part(self, outputs: Iterable[Value], known: Container[Value]) -> Program:
        """The part of the trace that computes `outputs`, given the Values that are `known`."""
        live, nodes, constants = dict.fromkeys(outputs := list(outputs)), [], self.trace.constants
        for position, node in reversed(list(enumerate(self.trace.nodes))):
            if any(y in live and y not in known for y in node.outputs):
                if position < self.length and node.primitive.effect:
                    raise CompileError(
                        f"this derivative of a compiled function would run {node.primitive.name} "
                        "a second time. Compile the whole step, with its backward()"
                    )
                nodes.append(node)
                live.update(dict.fromkeys(node.inputs))
        made = {y for node in nodes for y in node.outputs}
        inputs = [x for x in live if x not in made and x not in constants]
        return Program(inputs, constants, nodes[::-1], outputs, {}, self.trace.gpu).pruned()


def used_inputs(program: Program) -> list[Value]:
    """The inputs that `program` reads, writes or returns."""
    used = {x for node in program.nodes for x in node.inputs}
    used.update(program.outputs, program.updates, program.updates.values())
    return [x for x in program.inputs if x in used]


class Request(NamedTuple):
    """What a backward pass asks of a call. Each is traced when it first comes."""

    dtypes: tuple[Any, ...]  # For each output, that of its gradient; None if it has none.
    needs: tuple[bool, ...]  # For each input, whether it needs a gradient.
    masked: tuple[bool, ...] = ()  # The outputs whose gradient came through a `where`.
    create_graph: bool = False
    retain_grad: bool = False  # The outputs need theirs too, as one may depend on another.


class Derivative(NamedTuple):
    """One traced backward pass."""

    seeds: list[Value]
    outputs: list[Value]
    places: list[int]  # For each of `outputs`, its position among the call's inputs and outputs.
    masked: list[int]  # The inputs that a `where` lies behind.
    steps: list[Any]  # What it computes from Numbers.
    next_order: Stage | None
    runs: dict[int, tuple[Callable[..., Any], list[Value]]]  # By how much the call has kept.


class Stage:
    """The traced graph between the Nodes `xs` and the Nodes `ys`.

    Attributes:
        arrays: For each of `xs`, the input of the program that its data is, if any.
    """

    def __init__(self, forward: Forward, xs: list[Node], ys: list[Node], arrays: list[Any]) -> None:
        self.forward, self.xs, self.ys, self.arrays = forward, xs, ys, arrays
        self.derivatives: dict[Request, Derivative] = {}

    def usual_request(self) -> Request:
        """A first derivative, from all outputs to all inputs."""
        dtypes = tuple([float_dtype(y.data.dtype) for y in self.ys])
        return Request(dtypes, tuple([x.requires_grad for x in self.xs]))

    def attach(self, xs: tuple[Node, ...], ys: Sequence[Node], kept: Kept) -> None:
        """Record in the real graph that a call has computed `ys` from `xs`."""
        f = CompiledCall(self, kept)
        f.sources, f._results, f.time = xs, tuple(map(ref, ys)), clock.now
        generation = max([x.generation for x in xs]) + 1
        for y in ys:
            y.creator, y.generation, y.number, y.requires_grad = f, generation, next_number(), True
        if len(ys) > 1:
            f.several_outputs = tuple([(y.data, y.number) for y in ys])

    def derivative(self, request: Request) -> Derivative:
        """The traced backward pass that serves `request`."""
        if (found := self.derivatives.get(request)) is None:
            # A lock for each process, as a fork may copy one that is held.
            with self.forward.locks.setdefault(os.getpid(), threading.RLock()):
                found = contextvars.copy_context().run(self._trace, request)
                self.derivatives[request] = found
        return found

    def _trace(self, request: Request) -> Derivative:
        trace, state = self.forward.trace, current()
        gys = {
            y: Variable(Tracer(trace, Value(y.data.shape, dtype), trace.gpu))
            for y, dtype in zip(self.ys, request.dtypes, strict=True)
            if dtype is not None
        }
        seeds = [raw(gy).value for gy in gys.values()]
        targets = [x for x, need in zip(self.xs, request.needs, strict=True) if need]
        wanted = [*self.xs, *self.ys * request.retain_grad]
        was_open, trace.steps = trace.open, []
        active.set(trace)
        try:
            trace.open = True
            with using_state(**State(train=state.train, custom=state.custom)._asdict()):
                backward = PartialPass(list(gys), targets, request.create_graph, since=0)
                backward.retain_grad = request.retain_grad
                if request.masked:
                    masking.mask(backward, itertools.compress(self.ys, request.masked))
                found = backward.gradients(list(gys.values()))
                places = [i for i, x in enumerate(wanted) if found.get(x) is not None]
                gxs = [as_input(found[wanted[i]]) for i in places]
                outputs = [trace.value_of(raw(gx)) for gx in gxs]
        finally:
            steps, trace.open, trace.steps = trace.steps, was_open, []
        masked = [i for i, x in enumerate(self.xs) if x in masking.masked(backward)]
        next_order = None
        if request.create_graph:
            xs = [*self.xs, *(gy._node for gy in gys.values())]
            next_order = Stage(self.forward, xs, [gx._node for gx in gxs], self.arrays)
        return Derivative(seeds, outputs, places, masked, steps, next_order, {})


class CompiledCall(Function):
    """One call of a compiled function, or of one of its derivatives."""

    def __init__(self, stage: Stage, kept: Kept) -> None:
        self.stage, self.kept = stage, kept

    def pull(self, backward: BackwardPass, needs: Any, gys: Any, xs: Any, ys: Any) -> Any:
        masked = masking.masked(backward)
        request = Request(
            tuple([None if gy is None else gy.dtype for gy in gys]),
            tuple(needs),
            tuple([y() in masked for y in self._results]) if masked else (),
            backward.create_graph,
            backward.retain_grad and len(ys) > 1,
        )
        derivative, gys = self.stage.derivative(request), [gy for gy in gys if gy is not None]
        kept = self.kept | dict(zip(derivative.seeds, map(raw, gys), strict=True))
        results = self._run(derivative, kept, xs)
        if derivative.next_order is not None:
            results = list(map(Variable, results))
            sources = (*self.sources, *(gy._node for gy in gys))
            derivative.next_order.attach(sources, [gx._node for gx in results], kept)
        if derivative.masked:
            masking.mask(backward, [self.sources[i] for i in derivative.masked])
        gxs: list[Any] = [None] * len(xs)
        for place, gx in zip(derivative.places, results, strict=True):
            if place < len(xs):
                gxs[place] = gx
            else:
                backward._results[self.all_results()[place - len(xs)]] = gx
        return gxs

    def _run(self, derivative: Derivative, kept: Kept, xs: Sequence[Node]) -> Sequence[Any]:
        forward = self.stage.forward
        _redo_steps(derivative.steps, kept)
        if len(kept) not in derivative.runs:
            program = forward.part(derivative.outputs, kept)
            # The first has to repeat the forward pass, and is not worth native code.
            build = forward.build if forward.keeps_all or not forward.results_read else replay
            derivative.runs[len(kept)] = build(program), program.inputs
        run, inputs = derivative.runs[len(kept)]
        if xs is not self.sources:
            for x, recorded, array in zip(xs, self.sources, self.stage.arrays, strict=False):
                if x is not recorded and array in inputs and array not in forward.copied:
                    raise RuntimeError(x.data.message)  # it was overwritten since
        numbers = forward.trace.inputs
        arrays = [kept[id(numbers[x]) if x.number else x] for x in inputs]
        results = host.with_graphs(kept.get(host.GRAPHS), run, *arrays)
        forward.keep_all()
        return results

    def release(self) -> None:
        super().release()
        del self.kept


def _redo_steps(steps: list[Any], kept: Kept) -> None:
    """The arithmetic that a backward does on numbers that change between calls."""
    for function, args, result in steps:
        values = trees.replace_contents(args, lambda x: kept[id(x)] if type(x) is Number else x)
        if type(result) is Number:
            kept[id(result)] = function(*values)
        elif function(*values) != result:
            raise CompileError(
                "a higher derivative of a compiled function depends on a number that has changed "
                "since it was traced. Pass that number as an array"
            )
