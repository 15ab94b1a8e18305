"""Traces one call of a function, and generates the Python function that repeats it.

That function tests the guards, redoes the arithmetic on Numbers, runs the program, stores what the
traced call stored, and builds the result.
"""

import contextlib
import contextvars
import functools
import threading
from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from dezero import cuda
from dezero.compiler.holders import (
    MISSING,
    Holder,
    ListHolder,
    Memory,
    Path,
    VariableHolder,
    show_path,
)
from dezero.compiler.intercept import EARLIER_GRAPH, Unrepeatable, intercepting
from dezero.compiler.output import Outlet
from dezero.compiler.state import ATOMS, Scan
from dezero.core import trees
from dezero.core.config import current
from dezero.core.variable import Variable
from dezero.core.versions import note_writes_in_place
from dezero.tracing import CompileError, Program, Trace, Tracer
from dezero.tracing.errors import describe_line
from dezero.tracing.numbers import Number, is_number

Build = Callable[[Program], Callable[..., Any]]

tracing_lock = threading.RLock()
"""Held while stand-ins lie in a program's objects."""


class Unsettled(Exception):
    """The call changes the structure of its state, as a first call of a lazy layer does.

    Attributes:
        appends: The path of a list that it only appended to, or None.
    """

    def __init__(self, message: str, appends: Path | None = None) -> None:
        super().__init__(message)
        self.appends = appends


class Staged:
    """The base of results that hold a part of the trace, to be run later."""

    def stage(self, trace: Trace) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        """A function that rebuilds it after each run, and the arguments for that."""
        raise NotImplementedError


@contextlib.contextmanager
def scanned(scan: Scan, *roots: tuple[Any, str], instead: Any = None) -> Iterator[list[Any]]:
    """What stands for each root, given with its name. Afterwards all state is as it was."""
    with tracing_lock:
        try:
            standins = [scan.visit(x, name, (i,)) for i, (x, name) in enumerate(roots)]
            with intercepting(scan.trace, instead, scan.memory.traces_new_arrays):
                yield standins
        except Exception as error:
            if scan.trace.failure in (None, error):
                raise
        finally:
            scan.restore()
            scan.trace.open = False
    if scan.trace.failure is not None:  # even if the function caught it, or NumPy did
        raise scan.trace.failure


def capture(
    fun: Callable[..., Any], args: Any, kwargs: Any, memory: Memory, keep: Any, build: Build
) -> Callable[[Any, Any], Any]:
    """A function of `(args, kwargs)` that does what `fun` does, or returns MISS or EAGER.

    Tracing changes nothing. Raises Unsettled or CompileError if the call cannot be repeated.
    """
    while True:
        scan = Scan(Trace(keep), memory)
        scan.guards.equal(f"{scan.constant(current)}()", current())
        roots = (args, "args"), (kwargs, "kwargs"), (fun, scan.constant(fun))
        with scanned(scan, *roots) as (traced_args, traced_kwargs, traced_fun):
            writer = _Writer(scan, _definition(fun))
            try:
                result = contextvars.copy_context().run(
                    writer.call, traced_fun, traced_args, traced_kwargs
                )
            except CompileError:
                writer.check_lazy_parameters()
                raise
            learnt = len(memory.changing)
            writer.write(result)
            if len(memory.changing) == learnt:  # or else a counter came to light
                break
    return writer.finish(build)


def _definition(fun: Any) -> str:
    code = getattr(fun, "__code__", None)
    return describe_line(code.co_filename, code.co_firstlineno) if code else ""


class _Writer:
    """Turns the effects and the result of a traced call into statements."""

    def __init__(self, scan: Scan, line: str) -> None:
        self.scan, self.trace, self.line = scan, scan.trace, line
        self.constant, self.names = scan.constant, scan.names
        self.outputs: list[Any] = []
        self.statements: list[str] = []
        self.changed: set[str] = set()
        self.expressed: list[Any] = []  # kept alive, as `names` goes by id

    def call(self, fun: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """The traced call."""
        state = current()
        result = fun(*args, **kwargs)
        if current() != state:
            raise CompileError(f"a compiled function cannot leave Config changed{self.line}")
        return result

    def check_lazy_parameters(self) -> None:
        """A failure while Parameters are being created may be gone after one eager call."""
        variables = [holder for holder in self.scan.holders if isinstance(holder, VariableHolder)]
        lazy = [holder.held["_data"] for holder in variables if holder.before["_data"] is None]
        failure = self.trace.failure
        if any(isinstance(failure, Unrepeatable) or data is not None for data in lazy):
            self.trace.failure = None
            raise Unsettled(str(failure))

    def write(self, result: Any) -> None:
        """Note all that the call did."""
        for holder in self.scan.holders:
            changes = holder.changes(holder.traced)
            for key in changes.keys() - set(holder.scratch):
                self._check_structure(holder, key, changes)
        self._write_steps()
        for holder in self.scan.holders:
            for key, x in holder.changes(holder.traced).items():
                if key not in holder.scratch:
                    self._store(holder, key, x)
        for function, args, options in self.scan.output.calls:
            self.statements.append(
                f"{function}(*{self._express(args)}, **{self._express(options)})"
            )
        self.statements.append(f"return {self._express(result, returned=True)}")
        self._write_steps()  # those of a staged result
        self.program = self.trace.program(self.outputs)

    def _write_steps(self) -> None:
        guards = self.scan.guards
        for function, args, result in self.trace.steps:
            call = self.constant(function) + guards.source.nested(args, self._on_host)
            if type(result) is Number:
                self.names[id(result)] = guards.let(call)
                self.expressed.append(result)
            else:
                guards.equal(call, result)
        self.trace.steps.clear()

    def _on_host(self, x: Any) -> str:
        return self.names[id(x)] if type(x) is Number else self.constant(x)

    def _check_structure(self, holder: Holder, key: Any, changes: dict[Any, Any]) -> None:
        if key in holder.traced and changes[key] is not MISSING:
            return
        only_new = changes.keys().isdisjoint(holder.traced)
        path = (*holder.path, key)
        raise Unsettled(
            f"every call adds to or removes from {show_path(path) or 'an argument'}, which a "
            f"compiled function cannot repeat. Do that outside{self.scan.line_of(path)}",
            holder.path if only_new and isinstance(holder, ListHolder) else None,
        )

    def _store(self, holder: Holder, key: Any, x: Any) -> None:
        place, path = holder.place(key, self.constant), (*holder.path, key)
        self.changed.add(holder.name.removesuffix(".__dict__"))
        if is_number(holder.traced[key]) and is_number(x) and x != holder.traced[key]:
            self.scan.memory.changing.add(path)
        if isinstance(holder, VariableHolder) and key == "_data":
            place = f"{holder.name}.data"  # so that an older graph notices
        elif isinstance(holder, VariableHolder) and key == "_grad":
            self.statements.append(f"{holder.name}._seeded = {holder.held.get('_seeded', False)}")
        elif isinstance(holder, VariableHolder) and key == "creator" and x is not None:
            return self.statements.append(f"{place} = {self.constant(EARLIER_GRAPH)}")
        self.statements.append(f"{place} = {self._express(x, line=self.scan.line_of(path))}")

    def _output(self, x: Any) -> str:
        self.outputs.append(x)
        scalar = type(x) is Tracer and x.scalar and x.array_module is np
        return f"r{len(self.outputs) - 1}" + "[()]" * scalar

    def _express(self, x: Any, returned: bool = False, line: str = "") -> str:
        """An expression for `x`: a copy if it is `returned`; if it is stored, the same object."""
        if type(x) is Number:
            return self.names[id(x)]
        if type(x) is Outlet:
            return x.expression
        if type(x) is not Tracer and isinstance(x, ATOMS):
            return self.constant(x)
        copied = type(x) is Tracer or isinstance(x, Variable | list | dict)
        if id(x) in self.names and not (returned and copied):
            return self.names[id(x)]
        expression = self._construct(x, returned, line or self.line)
        if returned:
            return expression
        self.expressed.append(x)
        self.names[id(x)] = name = f"s{len(self.expressed)}"
        self.statements.append(f"{name} = {expression}")
        if isinstance(x, Variable) and x.creator is not None:
            self.statements.append(f"{name}.creator = {self.constant(EARLIER_GRAPH)}")
        if isinstance(x, Variable) and x.grad is not None:
            self.statements.append(f"{name}._grad = {self._express(x.grad)}")
        return name

    def _construct(self, x: Any, returned: bool, line: str) -> str:
        def express(item: Any) -> str:
            return self._express(item, returned, line)

        if type(x) is Tracer:
            if returned or x.base is None or id(x.base) not in self.names:
                return self._output(x)
            view: Any = x._view  # a stored view must go on sharing memory with its array
            take_view = functools.partial(view.primitive.run, **view.params)
            return f"{self.constant(take_view)}({express(x.parent)})"
        if isinstance(x, np.ndarray) or cuda.is_cupy(x):
            return f"{self.constant(x.copy())}.copy()"
        if isinstance(x, Variable):
            kind, tracked = (Variable, False) if returned else (type(x), x.requires_grad)
            data = express(x._data)
            if (
                kind is not Variable
                or x.name is not None
                or type(x._data) is not Tracer
                or x._data.scalar
            ):
                return f"{self.constant(kind)}({data}, {express(x.name)}, {tracked})"
            name = f"s{len(self.statements)}_"  # `__init__` would cost three times as much
            self.statements.append(
                f"{name} = {self.constant(object.__new__)}({self.constant(kind)}); "
                f"{name}._data = {data}; {name}.requires_grad = {tracked}"
            )
            return name
        if type(x) in (tuple, list):
            return self.scan.guards.source.nested(type(x)(map(express, x)), str)
        if type(x) is dict:
            return f"{{{', '.join(f'{express(k)}: {express(v)}' for k, v in x.items())}}}"
        if type(x) is SimpleNamespace:
            return f"{self.constant(SimpleNamespace)}(**{express(vars(x))})"
        if isinstance(x, Staged):
            function, args = x.stage(self.trace)
            return f"{self.constant(function)}(*{self._express(args)})"
        if isinstance(x, type | ModuleType) or (isinstance(x, FunctionType) and not x.__closure__):
            return self.constant(x)
        leaves, structure = trees.flatten(x)
        if structure is None:
            raise CompileError(
                f"a compiled function cannot {'return' if returned else 'store'} a new "
                f"{type(x).__name__}, only numbers, arrays, Variables and trees of them{line}"
            )
        return f"{self.constant(trees.unflatten)}({self.constant(structure)}, {express(leaves)})"

    def finish(self, build: Build) -> Callable[[Any, Any], Any]:
        """The generated function."""
        program, source = self.program, self.scan.guards.source
        used = {x for node in program.nodes for x in node.inputs}
        used.update(program.outputs, program.updates, program.updates.values())
        program.inputs = [x for x in program.inputs if x in used]
        names = {x: self.names[id(self.trace.inputs[x])] for x in program.inputs}
        written = [names[x] for x in program.updates]
        read = [name for x, name in names.items() if not x.number and x not in program.updates]

        self.scan.guards.close(self.changed, [*names.values(), *self.statements])
        if written:
            self.scan.guards.require_apart(written, read, program.gpu)
        results = "".join(f"r{i}, " for i in range(len(self.outputs)))
        source.add(f"({results}) = {self.constant(build(program))}({', '.join(names.values())})")
        if written:
            source.add(f"{self.constant(note_writes_in_place)}({', '.join(written)})")
        source.lines += self.statements
        return source.function(["args", "kwargs"])
