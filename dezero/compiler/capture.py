"""Traces one call of a function, and generates the Python function that repeats it.

That function tests the guards, redoes the arithmetic on Numbers, runs the program, stores what the
traced call stored, and builds the result.
"""

import dataclasses
import enum
import operator
from collections.abc import Callable
from typing import Any

from dezero import trees
from dezero.compiler import host
from dezero.compiler.gradients import Forward, Stage, connected, used_inputs
from dezero.compiler.guards import ARGS, EAGER, KWARGS, Place
from dezero.compiler.holders import Holder, Memory, attributes_of
from dezero.compiler.opaque import TracedCall, culprit
from dezero.compiler.rebuild import Builder
from dezero.compiler.state import State
from dezero.compiler.trust import Unrepeatable, is_native
from dezero.compiler.variables import EARLIER_GRAPH
from dezero.compiler.watch import Watch
from dezero.core.config import compiled_call, current, using_state
from dezero.core.node import Node
from dezero.core.variable import Parameter, Variable
from dezero.core.versions import note_writes_in_place
from dezero.ir import CompileError, Program, Trace, Tracer
from dezero.ir.errors import Unfollowed, describe_line
from dezero.ir.numbers import Number, is_number
from dezero.kernels import checks
from dezero.layers import Layer

Build = Callable[[Program], Callable[..., Any]]

MAX_COPIED_CONSTANT = 1 << 16
"""A larger array that is no argument is not copied for the sake of a later backward pass."""

_KEEP_TYPES = (operator.add, operator.sub, operator.mul, operator.truediv)


class Unsettled(Exception):
    """The call changes the structure of its state, as a first call of a lazy layer does.

    Attributes:
        appends: The path of a list that it only appended to, or None.
    """

    def __init__(self, message: str, appends: Any = None) -> None:
        super().__init__(message)
        self.appends = appends


def capture(
    fun: Any, args: Any, kwargs: Any, memory: Memory, results: Any, keep: Any, build: Build
) -> Callable[[Any, Any], Any]:
    """A function of `(args, kwargs)` that does what `fun` does, or returns MISS or EAGER.

    Tracing changes nothing. Raises Unsettled or CompileError if the call cannot be repeated.
    `results` describes what opaque code returned in an eager call.
    """
    while True:
        state = State(Trace(keep), memory)
        writer = _Writer(state, TracedCall(state, results), build, fun)
        try:
            state.run(writer.watch.run, writer.trace_call, fun, args, kwargs)
            if not writer.found_counter:
                return writer.finish()
        except CompileError as error:
            writer.check_lazy_parameters(error)
            raise
        finally:
            state.close()


class _Writer(Builder):
    """Turns the effects and the result of a traced call into statements.

    Attributes:
        changed: The names of the objects that the call stores something in.
        found_counter: The call changes a number that was taken for fixed. It must be traced again.
        forward: What runs the program, if gradients can flow back through the call.
    """

    def __init__(self, state: State, call: TracedCall, build: Build, fun: Any) -> None:
        super().__init__(state, state.guards.source)
        self.trace, self.guards, self.call, self.build = state.trace, state.guards, call, build
        self.watch, code = Watch(state.trace), getattr(fun, "__code__", None)
        self.definition = describe_line(code.co_filename, code.co_firstlineno) if code else ""
        self.changed: set[str] = set()
        self.found_counter = False
        self.forward: Forward | None = None

    def trace_call(self, fun: Callable[..., Any], args: Any, kwargs: Any) -> None:
        """Call the copy of `fun`, and note all that it did."""
        state, custom = self.state, current().custom
        self.guards.equal(f"{self.constant(current)}()", current())
        args = state.read(args, Place("args", ARGS))
        kwargs = state.read(kwargs, Place("kwargs", KWARGS))
        compiled_call.set(self.call)
        with using_state(custom=state.read_fixed(custom) if custom else custom):
            modes = current()
            result = state.read_fixed(fun)(*args, **kwargs)
            if current() is not modes and current() != modes:
                message = f"a compiled function cannot leave Config changed{self.definition}"
                raise CompileError(message)
        for cls in list(state.shared_classes):  # the program may have given them attributes
            if not (is_native(cls) or issubclass(cls, enum.Enum)):
                state.guard_attributes(cls, self.watch.names)
        self._write_steps()
        self._write_effects()
        self._write_result(result)
        if self.watch.catches:
            self._keep_what_may_fail()
        self._write_graph()
        self._write_steps()

    def check_lazy_parameters(self, error: CompileError) -> None:
        """A failure while Parameters are being created may be gone after one eager call."""
        for holder in self.state.holders:
            is_lazy = holder.owner is Node and holder.start.get("data", 0) is None
            if is_lazy and (isinstance(error, Unrepeatable) or "data" in holder.changes()):
                raise Unsettled(str(error)) from None

    def _write_steps(self) -> None:
        names = self.state.names
        for function, args, result in self.trace.steps:
            call = self.constant(function) + self.source.nested(
                args, lambda x: names[id(x)] if type(x) is Number else self.constant(x)
            )
            if type(result) is not Number:
                self.guards.equal(call, result)
            elif function in _KEEP_TYPES:
                self.state.note(result, self.guards.let(call), result)
            else:  # 10 ** n is an int or a float, as n has it
                self.state.note(result, self.guards.of_type(call, result.example), result)
        self.trace.steps.clear()

    def _write_effects(self) -> None:
        # Ask them all before raising, so that one trace notes the keys of each.
        reshaped = filter(Holder.is_reshaped, self.state.holders)
        if unsettled := [x for x in reshaped if not x.can_be_refilled(self.state.memory)]:
            holder = unsettled[0]
            raise Unsettled(
                f"every call adds to or removes from {holder.place}, which a compiled function "
                f"cannot repeat. Do that outside{holder.line}",
                holder.place.path if holder.has_only_grown() else None,
            )
        for holder in self.state.holders:  # which grows if a stored Variable is read
            items = holder.changes()
            if holder.clear and holder.is_reshaped():
                self.statements.append(holder.clear)
                self.changed.add(holder.place.code)
                items = holder.contents()
            for key, x in items.items():
                self._store(holder, key, x)
        for function, args, options in self.state.calls:
            self.statements.append(f"{function}(*{self.express(args)}, **{self.express(options)})")

    def _store(self, holder: Holder, key: Any, x: Any) -> None:
        self.line, old, changing = holder.line, holder.start.get(key), self.state.memory.changing
        self.changed.add(holder.place.code)
        if is_number(old) and is_number(x) and x != old and holder.path_of(key) not in changing:
            changing.add(holder.path_of(key))
            self.found_counter = True
        is_graph = holder.owner is Node and key == "creator" and x is not None
        value = self.constant(EARLIER_GRAPH) if is_graph else self.express(x)
        self.statements.append(holder.store(key, value))

    def _write_result(self, result: Any) -> None:
        ys = [y for y in trees.leaves(result, whole=(Layer,)) if isinstance(y, Variable)]
        in_graph = self.call.in_graph([y._node for y in ys])
        constants = {id(y) for y in ys if y._node not in in_graph}

        def is_copied(x: Any) -> bool:
            if type(x) in (Tracer, tuple, list, dict) or id(x) in constants:
                return True
            return trees.is_node(x) and not (self.known(x) or isinstance(x, Layer))

        self.line = self.definition
        self.result = self.express(result, is_copied)

    def _keep_what_may_fail(self) -> None:
        """In `try: np.linalg.cholesky(A)`, the call counts though its result is not used."""
        for i, node in enumerate(self.trace.nodes):
            if node.primitive.kind == "function" and not node.primitive.effect:
                primitive = dataclasses.replace(node.primitive, effect=True)
                self.trace.nodes[i] = node._replace(primitive=primitive)

    def _write_graph(self) -> None:
        """Give the Nodes that leave the call a creator, through which gradients go back."""
        made = {y: name for y, name in self.nodes.items() if y.creator is not None}
        in_graph = connected(made, self.call.start, self.call.losses)
        outputs = {y: name for y, name in made.items() if y in in_graph}
        sources = {x: name for x, name in self.nodes.items() if x in in_graph and x not in made}
        sources |= {x: self.state.names[id(x)] for x in self.state.nodes if x in in_graph}
        for y in made:
            if y not in outputs or not sources:
                self.statements.append(f"{made[y]}.creator = {self.constant(EARLIER_GRAPH)}")
        if not (outputs and sources):
            return
        arrays = self._arrays_of_variables()
        sources |= {x: self.state.names[id(x)] for x in arrays}  # to notice if they are overwritten
        self.forward = Forward(self.trace, self.arrays, self.build)
        self._write_steps()
        stage = Stage(self.forward, list(sources), list(outputs), list(map(arrays.get, sources)))
        backward = self._trace_backward(stage)
        weights = {array for x, array in arrays.items() if issubclass(x.kind, Parameter)}
        may_change = {
            x
            for x in self.trace.inputs
            if not (x.number or x in weights)
            and (x.size <= MAX_COPIED_CONSTANT or x in self.state.arguments)
        }
        self.forward.prepare(stage, backward, may_change)
        self._write_steps()
        self.statements += [f"kept[{id(x)}] = {self.known(x)}" for x in self.state.numbers()]
        self.statements += [f"kept[{host.GRAPHS!r}] = graphs"] * bool(self.call.called)
        xs, ys = ("".join(f"{name}, " for name in nodes.values()) for nodes in (sources, outputs))
        self.statements.append(f"{self.constant(stage.attach)}(({xs}), ({ys}), kept)")

    def _arrays_of_variables(self) -> dict[Node, Any]:
        """The inputs of the program that are the unchanged data of a Node."""
        data = {x: attributes_of(x, ["data"]).get("data") for x in self.state.nodes}
        values = {x: array.value for x, array in data.items() if type(array) is Tracer}
        return {x: value for x, value in values.items() if value in self.trace.inputs}

    def _trace_backward(self, stage: Stage) -> list[Any]:
        """The usual backward is traced at once, while guards can be added for what it reads."""
        effects = self.call.effects()
        try:
            derivative = stage.derivative(stage.usual_request())
        except Exception as error:
            if culprit(error) and not isinstance(error, NotImplementedError):
                raise
            self.trace.failure = None  # The call may be for inference. If not, backward raises.
            return []
        if self.call.effects() != effects:
            self.trace.fail(f"its backward changes Python state{self.definition}", Unfollowed)
        self.trace.steps += derivative.steps
        derivative.steps.clear()
        return derivative.outputs

    def finish(self) -> Callable[[Any, Any], Any]:
        """The generated function."""
        source, inputs = self.source, self.trace.inputs
        program = self.forward.program if self.forward else self.trace.program(self.arrays)
        if not self.forward:
            program.inputs = used_inputs(program)
        self._write_steps()
        names = {x: self.state.names[id(inputs[x])] for x in program.inputs}
        written = [names[x] for x in program.updates]
        read = [name for x, name in names.items() if not x.number and x not in program.updates]

        for x in inputs.values() if self.trace.relies_on_layout else ():
            if type(x) is Tracer and x.ndim > 1:
                self.guards.require(f"{self.known(x)}.flags.c_contiguous == {x.dense}")
        self.guards.close(self.changed)
        recheck = self.guards.fetcher(list(names.values())) if self.call.called else None
        if written:
            self.guards.require_apart(written, read, program.gpu)
        self._write_run(program, ", ".join(names.values()), recheck)
        if written:
            source.add(f"{self.constant(note_writes_in_place)}({', '.join(written)})")
        source.lines += self.statements
        source.add(f"return {self.result}")
        return source.function(["args", "kwargs"])

    def _write_run(self, program: Program, inputs: str, recheck: Any) -> None:
        add, constant = self.source.add, self.constant
        results = "".join(f"r{i}, " for i in range(len(self.arrays))) + "kept," * bool(self.forward)
        forward = self.forward
        run = constant(forward.keep(forward.copied) if forward else self.build(program))
        if recheck:
            add(f"({results}) = {constant(host.with_graphs)}(graphs := [], {run}, {inputs})")
            found = f"{constant(recheck)}(args, kwargs)"
            add(f"{constant(_check_unchanged)}({found}, [{inputs}], {constant(self.definition)})")
        elif self.watch.catches and not any(map(_draws, program.nodes)):
            add(f"try: ({results}) = {run}({inputs})")  # which has changed nothing if it fails
            add(f"except Exception: return {constant(EAGER)}")
        else:
            add(f"({results}) = {run}({inputs})")


def _draws(node: Any) -> bool:
    return (
        node.primitive.effect
        and node.primitive.kind != "function"
        and (node.primitive.kernel is not checks.check_range)
    )


def _check_unchanged(now: Any, before: list[Any], line: str) -> None:
    if type(now) is not list or not all(
        x is y or (is_number(x) and x == y) for x, y in zip(now, before, strict=True)
    ):
        raise CompileError(
            "a rule or a Function that runs on the host has changed something that the rest of "
            f"the compiled function reads. Return the new value instead{line}"
        )
