"""Tracer: the stand-in that records. Trace: what has been recorded so far."""

from __future__ import annotations

import dataclasses
import functools
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NoReturn

import numpy as np

from dezero import cuda
from dezero.cuda import Array
from dezero.dtypes import is_float
from dezero.ir import primitives as P
from dezero.ir import shortcuts
from dezero.ir.arranging import as_index, with_region
from dezero.ir.device import traced_cupy
from dezero.ir.errors import CompileError, Unfollowed, users_line
from dezero.ir.general import trial
from dezero.ir.kernel_shapes import declared
from dezero.ir.program import Node, Primitive, Program, Value
from dezero.ir.standin import StandIn, bind
from dezero.kernels import indexing, random
from dezero.kernels.dispatch import LARGE, Kernel
from dezero.kernels.reduction import Shape
from dezero.kernels.scipy_calls import call_scipy, is_sparse, sparse_product_is_asking
from dezero.trees import contents, replace_contents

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
        writes: Inside a loop's step, what it has overwritten: a Layer, the attribute's name and its
            old value, or a Tracer, "" and its old Value. Otherwise None.
        has_loops: The body of a loop or of a branch has been recorded.
        open: False once the traced function has returned.
        relies_on_layout: Whether a reshape made a view or a copy has mattered to the result.
    """

    array_makers: Any = None  # Where only shapes count: NumPy, but its large arrays get no values.

    def __init__(self, keep: Keep = keep_tuned) -> None:
        self.keep = keep
        self.inputs: dict[Value, Any] = {}
        self.constants: dict[Value, Array] = {}
        self.nodes: list[Node] = []
        self.steps: list[Any] = []
        self.writes: list[tuple[Any, str, Any]] | None = None
        self.has_loops = False
        self.failure: CompileError | None = None
        self.open, self.gpu, self.relies_on_layout = True, False, False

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
        arrays = [x for x in contents((args, params)) if hasattr(x, "shape")]
        gpu = params.get("gpu") or any(map(_is_on_gpu, arrays))
        if primitive.kind == "function":
            primitive, params = (
                _verified(primitive, outputs),
                replace_contents(params, self.value_of),
            )
        self.nodes.append(
            Node(primitive, replace_contents(args, self.value_of), params, outputs, several)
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
        elif kernel in random.DRAWS:  # it takes only the device from its first argument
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
            operands = [
                before.get(i) or replace_contents(x, self.value_of) for i, x in enumerate(args)
            ]
            outputs = tuple([y.value for y in ys])
            if made.isdisjoint(contents(operands)):
                node = Node(_undeclared(kernel), tuple(operands), {}, outputs, several, writes)
                self.nodes[start:] = [node]
                for y in ys:
                    y.parent, y.dense = None, y.dense and (y.ndim < 2 or bool(writes))

    def program(self, outputs: Sequence[Any]) -> Program:
        """What was recorded, with these stand-ins or arrays as outputs."""
        values = list(map(self.value_of, outputs))
        updates = {x: held.value for x, held in self.inputs.items() if held.value is not x}
        inputs = list(self.inputs)
        program = Program(inputs, self.constants, self.nodes, values, updates, self.gpu).pruned()
        if self.has_loops and not program.is_closed():
            self.fail(
                "an array from inside scan, cond or while_loop is used outside: return it instead",
                Unfollowed,
            )
        return program


def _is_on_gpu(x: Any) -> bool:
    return cuda.is_cupy(x) or getattr(x, "array_module", np) is not np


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


# What Python's operators compute. On Python numbers they give Python numbers.
_OPERATORS: set[Any] = {np.add, np.subtract, np.multiply, np.divide, np.floor_divide, np.remainder}
_OPERATORS |= {np.power, np.negative, np.absolute}


def _is_weak(x: Any) -> bool:
    return type(x) in (int, float) or getattr(x, "weak", None) is not None


def _with_derivatives(tree: Any) -> list[Any]:
    """The Variables in `tree` that carry a derivative."""
    variables = [x for x in contents(tree) if hasattr(type(x), "_carries_derivative")]
    return [x for x in variables if x._carries_derivative()]


def _in_transform(variable: Any) -> bool:
    return hasattr(variable._border(), "spoil")


class Tracer(StandIn):
    """Stands for an array. A write in place gives it a new Value, which its views then follow.

    Attributes:
        parent: The Tracer that this is a view of, or None.
        dense: It is surely C-contiguous, so that NumPy would reshape it without a copy.
        scalar: NumPy would have given a scalar, which `+=` replaces and does not change.
        is_stale: After `self += variable` has put the sum elsewhere, whether that still matters.
    """

    parent: Tracer | None = None
    dense, scalar = True, False
    is_stale: Callable[[], bool] | None = None

    def __init__(self, trace: Trace, value: Value, gpu: bool) -> None:
        self.trace, self.shape, self.dtype = trace, value.shape, value.dtype
        self.array_module = traced_cupy if gpu else np
        self._value: Value | None = value
        self._view: Node | None = None  # how it derives from `parent`
        self._shares = True  # False if it may be a copy of `parent` instead

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # so that isinstance(x, np.ndarray) takes the eager branch
        is_array = self.array_module is np and not self.scalar
        # SciPy's sparse products would hand a real array straight to C.
        asker = sys._getframe(1).f_globals.get("__name__") or ""
        return np.ndarray if is_array and not asker.startswith("scipy.sparse.") else Tracer

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.empty((), object) if sparse_product_is_asking() else super().__array__()

    @property
    def value(self) -> Value:
        """What it holds now."""
        if self.is_stale and self.is_stale():
            self.trace.fail("it reads an alias of an array after `array += variable`", Unfollowed)
        view = self._view
        if view and self.parent is not None and self.parent.value is not view.args[0]:
            self.trace.relies_on_layout |= view.primitive is P.reshape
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
    def array_makers(self) -> Any:
        """What `cuda.get_array_module` gives in place of `array_module`, if anything."""
        return self.trace.array_makers if self.size > LARGE and self.array_module is np else None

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
        if args[0] is self and self.trace.open:
            if kernel is indexing.gather and (y := shortcuts.element(self, args[1:])):
                return self._beside(y)
            if kernel is indexing.scatter and (y := shortcuts.among_zeros(self, args[1], args[2:])):
                return self._beside(y)
        return self.trace.call(kernel, args)

    def _beside(self, value: Value) -> Tracer:
        """A Tracer for a result in memory of its own, on the same device."""
        y = Tracer(self.trace, value, self.array_module is not np)
        y.scalar = not value.shape
        return y

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        is_plain = method == "__call__" and not (options or self.trace.gpu) and self.trace.open
        if is_plain and (value := shortcuts.arithmetic(self, ufunc, inputs)):
            return self._beside(value)
        if is_plain and any(map(is_sparse, inputs)):
            return self._sparse_product(ufunc, *inputs)
        if self.scalar and options.get("out", (None,))[0] is self:
            del options["out"]
        if options.get("out", (None,))[0] is self:
            for x in filter(_in_transform, _with_derivatives(inputs)):
                return self._augmented(x, ufunc, method, inputs, options)
        y = super().__array_ufunc__(ufunc, method, *inputs, **options)
        if self.weak and ufunc in _OPERATORS and all(map(_is_weak, inputs)):
            y.weak = float if is_float(y.dtype) else int  # as for the counter of a loop
        return y

    def _augmented(self, x: Any, ufunc: Any, method: str, inputs: Any, options: Any) -> Any:
        """`self += x` in a transform gives a new Variable, which other names for `self` miss."""
        own, border = self.copy(), x._border()
        inputs = [own if each is self else each for each in inputs]
        y = x.__array_ufunc__(ufunc, method, *inputs, **options | {"out": (own,)})
        owner = self if self.base is None else self.base
        owner.is_stale = lambda: x._border() is border
        return y

    def __setitem__(self, index: Any, values: Any) -> None:
        if any(x.ndim or _in_transform(x) for x in _with_derivatives(values)):
            self.trace.fail("it writes a value with a derivative into an array", Unfollowed)
        super().__setitem__(index, values)

    def _sparse_product(self, ufunc: Any, a: Any, b: Any) -> Any:
        """SciPy computes it at each run, with a copy of the matrix."""
        A = b if a is self else a
        star_is_product = sys.modules["scipy.sparse"].isspmatrix(A)
        if not (ufunc is np.matmul or (ufunc is np.multiply and star_is_product)) or not self.ndim:
            self.refuse(f"np.{ufunc.__name__} with a sparse matrix")
        A = A.copy()

        def product(x: Array) -> Any:
            return x @ A if a is self else A @ x

        y = product(np.zeros(self.shape, self.dtype))
        return call_scipy(product, y.shape, y.dtype, False, self)

    def as_result(self) -> Tracer:
        if not self.ndim:
            self._value, self.parent, self.scalar = self.value, None, True
        return self

    def as_array(self) -> Tracer:
        if not self.scalar:
            return self
        y = Tracer(self.trace, self.value, self.array_module is not np)
        y.weak = self.weak
        return y

    def overwrite(self, new: Any) -> None:
        if isinstance(new, StandIn) and new.__array_priority__ > self.__array_priority__:
            new.refuse("a write into an array that is not batched")
        value = self.trace.value_of(new if isinstance(new, StandIn) else np.asarray(new))
        parent, view = self.parent, self._view
        if parent is None or view is None:
            if self.trace.writes is not None:
                self.trace.writes.append((self, "", self._value))
            self._value = value
            return
        new = Tracer(self.trace, value, self.array_module is not np)
        self.trace.relies_on_layout |= view.primitive is P.reshape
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
        elif view.primitive in (P.real, P.imag):
            parts = (new, parent.imag) if view.primitive is P.real else (parent.real, new)
            parent.overwrite(bind(P.from_parts, *parts))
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
