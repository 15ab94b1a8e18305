"""Gives each Value a place in memory, and each node its steps. Views take none."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dezero.compiler.lowering.memory import Buffer, View, dense_strides, memory_order
from dezero.compiler.lowering.steps import Call, Loop, Product, Schedule, Statement, Step
from dezero.cuda import Array
from dezero.kernels.checks import check_range
from dezero.kernels.reduction import Shape
from dezero.tracing import primitives as P
from dezero.tracing.ir import Node, Program, Value, substitute

_REDUCERS = {P.sum_: "add", P.max_: "maximum", P.min_: "minimum"}


def lower(program: Program, emits: Callable[[Node], bool], orders: dict[Value, Shape]) -> Schedule:
    """One step or a few for each node, not yet fused.

    Args:
        emits: Whether the back end has code for a node. The others are called in Python.
        orders: The memory order of inputs and of the results of calls, where it is not C's.
    """
    return _Lowering(program, orders).schedule(emits)


def _common_order(views: Sequence[View]) -> Shape:
    """The memory order of those views that are not broadcast; C's unless they all agree."""
    if views[0].strides == dense_strides(views[0].shape):
        return tuple(range(len(views[0].shape)))
    orders = {
        tuple(axis for axis in memory_order(x.strides) if x.shape[axis] > 1)
        for x in views
        if all(stride or n == 1 for n, stride in zip(x.shape, x.strides, strict=True))
    }
    axes = range(len(views[0].shape))
    if len(orders) != 1:
        return tuple(axes)
    (order,) = orders
    return (*(axis for axis in axes if axis not in order), *order)


def _on_copies(node: Node) -> Callable[..., tuple[Array, ...]]:
    """An update kernel as a function that returns the new values."""

    def run(*args: Any) -> tuple[Array, ...]:
        copies = {i: np.copy(args[i]) for i in node.writes}
        node.primitive.run(*[copies.get(i, x) for i, x in enumerate(args)])
        return tuple(copies.values())

    return run


class _Lowering:
    def __init__(self, program: Program, orders: dict[Value, Shape]) -> None:
        self.program, self.orders = program, orders
        self.steps: list[Step] = []
        self.constants: dict[View, Array] = {}
        self.scalars: dict[tuple[Any, bytes], View] = {}
        self.copies: dict[View, View] = {}
        self.right_uses = Counter(n.args[1] for n in program.nodes if n.primitive is P.matmul)
        self.views = {x: self.external(x) for x in program.inputs}
        for dtype in {x.dtype for x in program.inputs if x.number}:
            self.numbers([x for x in program.inputs if x.number and x.dtype == dtype])
        self.views |= {x: self.constant(array) for x, array in program.constants.items()}

    def schedule(self, emits: Callable[[Node], bool]) -> Schedule:
        program = self.program
        for node in program.nodes:
            y = None
            if all(x.size for x in (*node.inputs, *node.outputs)):
                if node.primitive.kind == "view":
                    y = self.view(node, self.views[node.args[0]])
                elif emits(node):
                    y = self.compute(node)
            if y is None:
                self.call(node)
            else:
                self.views[node.outputs[0]] = y
        inputs = {x: self.views[x] for x in program.inputs}
        outputs, taken = [], {x.buffer for x in (*inputs.values(), *self.constants)}
        for y in map(self.views.__getitem__, program.outputs):
            if not y.whole or y.buffer in taken:
                y = self.copy(y, _common_order([y]))
            y.buffer.external = True
            taken.add(y.buffer)
            outputs.append(y)
        updates = {}
        for x, new in program.updates.items():
            if x.size:
                draft = self.copy(self.views[new], memory_order(inputs[x].strides), commits=True)
                updates[draft.buffer] = inputs[x].buffer
        return Schedule(self.steps, inputs, self.constants, outputs, updates)

    def external(self, x: Value) -> View:
        view = View.new(x.shape, x.dtype, self.orders.get(x))
        view.buffer.external = True
        return view

    def numbers(self, xs: list[Value]) -> None:
        """Inputs that are numbers lie side by side, so that one array brings them all."""
        buffer = Buffer(len(xs), xs[0].dtype, external=True)
        self.views |= {x: View(buffer, (), (), i) for i, x in enumerate(xs)}

    def constant(self, array: Array) -> View:
        view = View.new(array.shape, array.dtype)
        view.buffer.constant = True
        self.constants[view] = array
        return view

    def operand(self, x: Any) -> View:
        """Numbers lie in memory too, so that steps which differ only in them share a kernel."""
        if type(x) is Value:
            return self.views[x]
        if (key := (x.dtype, x.tobytes())) not in self.scalars:
            self.scalars[key] = self.constant(x)
        return self.scalars[key]

    def loop(self, statement: Statement, order: Shape, commits: bool = False) -> None:
        name, sources, target, reduce = statement
        axes = [axis for axis in order if target.shape[axis] > 1]

        def arranged(x: View) -> View:
            return x.transpose(axes) if axes else View(x.buffer, (1,), (0,), x.offset)

        if not axes or axes != list(range(len(order))):
            statement = Statement(name, tuple(map(arranged, sources)), arranged(target), reduce)
        self.steps.append(Loop(statement.target.shape, [statement], commits))

    def copy(self, x: View, order: Shape | None = None, commits: bool = False) -> View:
        y = View.new(x.shape, x.dtype, order)
        if x.size:
            self.loop(Statement("copy", (x,), y), memory_order(y.strides), commits)
        return y

    def call(self, node: Node, condition: View | None = None) -> None:
        def place(x: Any) -> Any:
            return self.views[x] if type(x) is Value and not x.number else x

        args, params = substitute((node.args, node.params), place)
        results = [] if condition else [self.external(y) for y in node.outputs]
        self.views.update(zip(node.outputs, results, strict=False))
        function = _on_copies(node) if node.writes else node.primitive.run
        several = node.several or bool(node.writes)
        self.steps.append(Call(function, args, params, results, several, condition))

    def view(self, node: Node, x: View) -> View | None:
        primitive, (setting,) = node.primitive, node.params.values()
        if primitive is P.reshape:
            return x.reshape(setting) or self.copy(x).reshape(setting)
        if primitive is P.transpose:
            return x.transpose(setting)
        return x.slice(setting) if primitive is P.slice_ else x.broadcast_to(setting)

    def compute(self, node: Node) -> View | None:
        """The result of a node for which there are steps other than a call."""
        primitive = node.primitive
        if primitive.kernel is check_range:
            return self.check(node)
        if len(node.outputs) != 1 or primitive.kind in ("kernel", "function"):
            return None
        xs, (y,) = list(map(self.operand, node.args)), node.outputs
        if primitive.kind == "elementwise":
            return self.elementwise(primitive.name, y.dtype, *[x.broadcast_to(y.shape) for x in xs])
        if primitive in _REDUCERS:
            return self.reduce(_REDUCERS[primitive], xs[0], y.shape)
        if primitive is P.concatenate:
            return self.concatenate(xs, node.params["axis"], y)
        return self.product(node, *xs) if primitive is P.matmul else None

    def elementwise(self, name: str, dtype: Any, *xs: View) -> View:
        order = _common_order(xs)
        y = View.new(xs[0].shape, dtype, order)
        self.loop(Statement(name, xs, y), order)
        return y

    def reduce(self, name: str, x: View, shape: Shape) -> View:
        order = _common_order([x])
        y = View.new(shape, x.dtype, order)
        self.loop(Statement("copy", (x,), y.broadcast_to(x.shape), name), order)
        return y

    def concatenate(self, xs: list[View], axis: int, result: Value) -> View:
        """Each piece is a copy, which then fuses with the loop that makes the piece."""
        order, start = _common_order(xs), 0
        if all(x.shape[axis] == 1 for x in xs) and order != tuple(sorted(order)):
            order = (axis, *(other for other in order if other != axis))
        y = View.new(result.shape, result.dtype, order)
        for x in xs:
            ranges = list(map(range, y.shape))
            ranges[axis] = range(start, start := start + x.shape[axis])
            self.loop(Statement("copy", (x,), y.slice(ranges)), order)
        return y

    def product(self, node: Node, a: View, b: View) -> View:
        if b.strides[-1] > 1 and self.right_uses[node.args[1]] > 2:  # transpose it once for all
            self.copies[b] = self.copies.get(b) or self.copy(b)
            b = self.copies[b]
        c = View.new(node.outputs[0].shape, a.dtype)
        a, b = (x.broadcast_to(c.shape[:-2] + x.shape[-2:]) for x in (a, b))
        self.steps.append(Product(a, b, c))
        return c

    def check(self, node: Node) -> View | None:
        """A loop looks for a value out of range. Only then is the kernel called, to raise."""
        x, bounds = self.views[node.args[0]], node.args[1:3]
        if not all(isinstance(bound, int | float) for bound in bounds):
            return None
        wide = x if x.dtype.kind == "f" else self.elementwise("astype", np.float64, x)
        low, high = (self.operand(wide.dtype.type(b)).broadcast_to(x.shape) for b in bounds)
        below = self.elementwise("less", bool, wide, low)
        above = self.elementwise("greater", bool, wide, high)
        outside = self.elementwise("bitwise_or", bool, below, above)
        self.call(node, condition=self.reduce("maximum", outside, (1,) * len(x.shape)))
        return x
