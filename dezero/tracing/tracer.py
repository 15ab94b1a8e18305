"""Tracer: the stand-in that records. Trace: what has been recorded so far."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NoReturn

import numpy as np

from dezero import cuda
from dezero.cuda import Array
from dezero.kernels import indexing, random
from dezero.kernels.dispatch import LARGE, Kernel
from dezero.kernels.reduction import Shape
from dezero.tracing import primitives as P
from dezero.tracing.arranging import as_index, with_region
from dezero.tracing.device import traced_cupy
from dezero.tracing.errors import CompileError, users_line
from dezero.tracing.general import trial
from dezero.tracing.ir import Node, Primitive, Program, Value, leaves, substitute
from dezero.tracing.kernels import declared
from dezero.tracing.standin import StandIn, bind

Keep = Callable[[Kernel, tuple[Any, ...]], bool]
"""Whether a call of a kernel stays one node. Otherwise its reference is traced."""

active: ContextVar[Trace | None] = ContextVar("dezero.trace", default=None)
"""The trace that `compile` or `Graph` is making in this thread."""


def keep_tuned(kernel: Kernel, args: tuple[Any, ...]) -> bool:
    """Keep the calls that are large enough for a tuned version to serve them."""
    return kernel.work is not None and kernel.work(*args) >= LARGE


class Trace:
    """Collects the nodes that its Tracers record.

    Attributes:
        inputs: Each input, with the stand-in for it.
        steps: What `Number`s computed on the host.
        failure: The first CompileError, which the traced code may have caught.
        open: False once the traced function has returned.
    """

    def __init__(self, keep: Keep = keep_tuned) -> None:
        self.keep = keep
        self.inputs: dict[Value, Any] = {}
        self.constants: dict[Value, Array] = {}
        self.nodes: list[Node] = []
        self.steps: list[Any] = []
        self.failure: CompileError | None = None
        self.open, self.gpu = True, False

    def input(self, shape: Shape, dtype: Any, gpu: bool = False) -> Tracer:
        """A Tracer for a new input."""
        x = Tracer(self, Value(shape, np.dtype(dtype)), gpu)
        self.inputs[x.value], self.gpu = x, self.gpu or gpu
        return x

    def fail(self, reason: str, kind: type[CompileError] = CompileError) -> NoReturn:
        """Raise a CompileError at the user's line."""
        error = kind(reason + users_line())
        self.failure = self.failure or error
        raise error

    def value_of(self, x: Any) -> Any:
        """The Value for a stand-in or an array; anything else as it is."""
        if isinstance(x, StandIn):
            if getattr(x, "trace", None) is not self:
                self.fail("an array that was left over from another trace is used")
            return x.value  # type: ignore[attr-defined]
        if isinstance(x, np.ndarray) or cuda.is_cupy(x):
            value, self.gpu = Value(x.shape, x.dtype), self.gpu or cuda.is_cupy(x)
            self.constants[value] = x.copy()  # the traced code may go on to change it
            return value
        return x

    def record(self, primitive: Primitive, args: tuple[Any, ...], params: dict[str, Any]) -> Any:
        """Append a node, and return a Tracer for its output or a tuple of them."""
        if not self.open:
            self.fail("an array that was traced by dezero.compile is used after the trace")
        layout = primitive.layout(*args, **params)
        several = type(layout) is list
        outputs = tuple([Value(*each) for each in (layout if several else [layout])])
        arrays = [x for x in leaves((args, params)) if hasattr(x, "shape")]
        gpu = params.get("gpu") or any(cuda.get_array_module(x) is not np for x in arrays)
        if primitive.kind == "function":
            primitive, params = _verified(primitive, outputs), substitute(params, self.value_of)
        self.nodes.append(
            Node(primitive, substitute(args, self.value_of), params, outputs, several)
        )
        ys = [Tracer(self, y, gpu) for y in outputs]
        dense = all(getattr(x, "dense", True) for x in arrays) and primitive.kind != "kernel"
        for y in ys:
            y.dense, y.scalar = dense or y.ndim < 2, not y.ndim and primitive.kind != "structure"
        return tuple(ys) if several else ys[0]

    def call(self, kernel: Kernel, args: tuple[Any, ...]) -> Any:
        """Record a call of a kernel, as one node or as what its reference does."""
        if kernel is indexing.gather or kernel is indexing.scatter:
            lead = 1 if kernel is indexing.gather else 2
            x, index = args[0], as_index(args[lead:])
            if indexing.is_basic(index) and kernel is indexing.gather:
                return x[index]
            if indexing.is_basic(index):
                return with_region(np.zeros_like(x, shape=args[1]), index, x)
            args = (*args[:lead], *index)
        elif kernel is random.uniform:  # it takes only the device from its first argument
            args = (args[0].array_module.empty(0), *args[1:])
        if kernel in declared:
            return self.record(declared[kernel], args, {})

        before = {i: x.value for i, x in enumerate(args) if type(x) is Tracer}
        start, failure = len(self.nodes), self.failure
        try:
            result = kernel.reference(*args)
        except CompileError:  # It needs concrete arrays, and nobody has declared its shape rule.
            del self.nodes[start:]
            self.failure = failure
            return self.record(_undeclared(kernel), args, {})
        if not any(n.primitive.effect for n in self.nodes[start:]) and self.keep(kernel, args):
            self._merge(kernel, args, before, result, start)
        return result

    def _merge(
        self,
        kernel: Kernel,
        args: tuple[Any, ...],
        before: dict[int, Value],
        result: Any,
        start: int,
    ) -> None:
        """Replace the nodes that a kernel's reference recorded by one, where that is possible."""
        writes = tuple([i for i, value in before.items() if args[i].value is not value])
        several = type(result) is tuple
        ys = [args[i] for i in writes] if result is None else list(result if several else [result])
        if not ys or any(type(y) is not Tracer for y in ys) or bool(writes) != (result is None):
            return
        made = {y for node in self.nodes[start:] for y in node.outputs}
        if writes and any(y.parent is not None for y in ys):
            return
        if len({y.value for y in ys} & made) == len(ys):
            operands = [before.get(i) or substitute(x, self.value_of) for i, x in enumerate(args)]
            outputs = tuple([y.value for y in ys])
            if made.isdisjoint(leaves(operands)):
                node = Node(_undeclared(kernel), tuple(operands), {}, outputs, several, writes)
                self.nodes[start:] = [node]
                for y in ys:
                    y.parent, y.dense = None, y.dense and (y.ndim < 2 or bool(writes))

    def program(self, outputs: Sequence[Any]) -> Program:
        """What was recorded, with these stand-ins or arrays as outputs."""
        values = list(map(self.value_of, outputs))
        updates = {x: held.value for x, held in self.inputs.items() if held.value is not x}
        inputs = list(self.inputs)
        return Program(inputs, self.constants, self.nodes, values, updates, self.gpu).pruned()


_whole: dict[Kernel, Primitive] = {}  # one each, as the passes compare them by identity


def _undeclared(kernel: Kernel) -> Primitive:
    if kernel not in _whole:
        layout = functools.partial(trial, kernel.reference)
        _whole[kernel] = Primitive(kernel.__name__, "kernel", kernel, layout, kernel=kernel)
    return _whole[kernel]


def _verified(primitive: Primitive, outputs: tuple[Value, ...]) -> Primitive:
    """A trial cannot prove that a function's shapes are independent of the data: each run does."""
    line, expected = users_line(), [(y.shape, y.dtype) for y in outputs]

    def run(*args: Any, **params: Any) -> Any:
        result = primitive.run(*args, **params)
        several = isinstance(result, tuple | list)
        ys = [
            y if hasattr(y, "dtype") else np.asarray(y) for y in (result if several else [result])
        ]
        if [(y.shape, y.dtype) for y in ys] != expected:
            raise CompileError(f"the shape or dtype of {primitive.name} depends on the data{line}")
        return tuple(ys) if several else ys[0]

    return dataclasses.replace(primitive, run=run)


class Tracer(StandIn):
    """Stands for an array. A write in place gives it a new Value, which its views then follow.

    Attributes:
        parent: The Tracer that this is a view of, or None.
        dense: It is surely C-contiguous, so that NumPy would reshape it without a copy.
        scalar: NumPy would have given a scalar, which `+=` replaces and does not change.
    """

    parent: Tracer | None = None
    dense, scalar = True, False

    def __init__(self, trace: Trace, value: Value, gpu: bool) -> None:
        self.trace, self.shape, self.dtype = trace, value.shape, value.dtype
        self.array_module = traced_cupy if gpu else np
        self._value: Value | None = value
        self._view: Node | None = None  # how it derives from `parent`
        self._shares = True  # False if it may be a copy of `parent` instead

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # so that isinstance(x, np.ndarray) takes the eager branch
        return np.ndarray if self.array_module is np and not self.scalar else Tracer

    @property
    def value(self) -> Value:
        """What it holds now."""
        view = self._view
        if view and self.parent is not None and self.parent.value is not view.args[0]:
            self._value = self.trace.record(view.primitive, (self.parent,), view.params).value
            self._view = self.trace.nodes[-1]
            self._value = self._value if self._shares else None
        if self._value is None:
            self.trace.fail(
                "an array is read after a write to a reshaped array that may or may not share "
                "its memory: copy it before the write"
            )
        return self._value

    @property
    def base(self) -> Tracer | None:
        """As in NumPy: the array that owns the memory, if this is a view."""
        parent = self.parent
        return parent if parent is None or parent.parent is None else parent.base

    def apply(self, primitive: Primitive, args: tuple[Any, ...], params: dict[str, Any]) -> Any:
        y = self.trace.record(primitive, args, params)
        if primitive.kind == "view":
            y.scalar, y.dense = False, y.ndim < 2 or (primitive is P.reshape and self.dense)
            if not self.scalar:
                y.parent, y._view = self, self.trace.nodes[-1]
                only_ones = [n for n in y.shape if n != 1] == [n for n in self.shape if n != 1]
                y._shares = primitive is not P.reshape or self.dense or only_ones
        elif primitive is P.astype or primitive is P.where:
            y.scalar = self.scalar and primitive is P.astype
        return y

    def __array_kernel__(self, kernel: Kernel, args: tuple[Any, ...]) -> Any:
        return self.trace.call(kernel, args)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if self.scalar and options.get("out", (None,))[0] is self:
            del options["out"]
        return super().__array_ufunc__(ufunc, method, *inputs, **options)

    def as_result(self) -> Tracer:
        if not self.ndim:
            self._value, self.parent, self.scalar = self.value, None, True
        return self

    def as_array(self) -> Tracer:
        if not self.scalar:
            return self
        return Tracer(self.trace, self.value, self.array_module is not np)

    def overwrite(self, new: Any) -> None:
        if isinstance(new, StandIn) and new.__array_priority__ > self.__array_priority__:
            new.refuse("a write into an array that is not batched")
        value = self.trace.value_of(new if isinstance(new, StandIn) else np.asarray(new))
        parent, view = self.parent, self._view
        if parent is None or view is None:
            self._value = value
            return
        new = Tracer(self.trace, value, self.array_module is not np)
        if not self._shares:
            while parent.parent is not None:
                parent = parent.parent
            self._value, self.parent, parent._value = value, None, None
        elif view.primitive is P.reshape:
            parent.overwrite(new.reshape(parent.shape))
        elif view.primitive is P.transpose:
            parent.overwrite(new.transpose(np.argsort(view.params["axes"])))
        elif view.primitive is P.slice_:
            parent.overwrite(bind(P.set_slice, parent, new, **view.params))
        else:
            raise ValueError("assignment destination is read-only")

    def refuse(self, what: str) -> NoReturn:
        self.trace.fail(
            f"{what} needs the values of an array, which are not known while a function is "
            "traced. Compute with NumPy calls such as np.where, or return the array and look at "
            "it outside"
        )

    def __str__(self) -> str:
        self.refuse("printing")

    def __format__(self, spec: str) -> str:
        self.refuse("formatting")


def trace_program(f: Callable[..., Any], *arrays: Array, keep: Keep = keep_tuned) -> Program:
    """Record `f`, a function from arrays to an array or a tuple of them.

    >>> print(trace_program(lambda x: np.exp(x) + 1, np.zeros(3)))
    inputs v0: float64[3]
    v1: float64[3] = exp(v0)
    v2: float64[3] = add(v1, np.float64(1.0))
    return (v2)
    """
    trace = Trace(keep)
    result = f(*[trace.input(x.shape, x.dtype, cuda.is_cupy(x)) for x in arrays])
    return trace.program([] if result is None else result if type(result) is tuple else [result])
