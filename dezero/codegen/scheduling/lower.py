"""Gives each Value a place in memory, and each node its steps. Views take none."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dezero.codegen.scheduling import decoding
from dezero.codegen.scheduling.memory import Buffer, View, dense_strides, memory_order
from dezero.codegen.scheduling.steps import Call, Indexed, Loop, Product, Schedule, Statement, Step
from dezero.cuda import Array
from dezero.dtypes import accumulator, is_float, is_integer
from dezero.ir import primitives as P
from dezero.ir.program import Node, Program, Value
from dezero.kernels import attention, indexing, int8
from dezero.kernels.checks import check_range
from dezero.kernels.reduction import LONG_SUM, Shape
from dezero.trees import replace_contents

_REDUCERS = {P.sum_: "add", P.max_: "maximum", P.min_: "minimum"}


def lower(
    program: Program,
    emits: Callable[[Node], bool],
    orders: dict[Value, Shape],
    strides: dict[Value, Shape] | None = None,
    loops: Callable[["Lowering", Node], None] | None = None,
) -> Schedule:
    """One step or a few for each node, not yet fused.

    Args:
        emits: Whether the back end has code for a node. The others are called in Python.
        orders: The memory order of inputs and of the results of calls, where it is not C's.
        strides: For inputs that are read where they lie, gaps and all: their strides in bytes.
        loops: Adds the steps for a loop node. Without it, the node is called in Python.
    """
    return Lowering(program, orders, strides or {}).schedule(emits, loops)


def _common_order(views: Sequence[View]) -> Shape:
    """The memory order of most views that are not broadcast. In a tie, that of the first."""
    axes = range(len(views[0].shape))
    orders = [
        tuple(axis for axis in memory_order(x.strides) if x.shape[axis] > 1)
        for x in views
        if all(stride or n == 1 for n, stride in zip(x.shape, x.strides, strict=True))
    ]
    order = max(orders, key=orders.count, default=())
    if list(order) == sorted(order):
        return tuple(axes)
    return (*(axis for axis in axes if axis not in order), *order)


def _terms_in_memory(x: View, shape: Shape, order: Shape) -> int:
    """In a reduction of `x` to `shape`, the terms along axes that lie between two that are kept.

    A loop can neither hold their sum in a register, nor take it in chunks.
    """
    kept = [i for i, axis in enumerate(order) if shape[axis] > 1]
    between = order[kept[0] : kept[-1]] if kept else ()
    return math.prod(x.shape[axis] // shape[axis] for axis in between)


def _on_copies(node: Node) -> Callable[..., tuple[Array, ...]]:
    """An update kernel as a function that returns the new values."""

    def run(*args: Any) -> tuple[Array, ...]:
        copies = {i: np.copy(args[i]) for i in node.writes}
        node.primitive.run(*[copies.get(i, x) for i, x in enumerate(args)])
        return tuple(copies.values())

    return run


class Lowering:
    """The steps so far, and the `views` in which the Values lie."""

    def __init__(
        self, program: Program, orders: dict[Value, Shape], strides: dict[Value, Shape]
    ) -> None:
        self.program, self.orders, self.strides = program, orders, strides
        self.steps: list[Step] = []
        self.constants: dict[View, Array] = {}
        self.scalars: dict[tuple[Any, bytes], View] = {}
        self.cast_numbers: dict[tuple[Buffer, Any], Buffer] = {}
        self.copies: dict[View, View] = {}
        self.right_uses = Counter(n.args[1] for n in program.nodes if n.primitive is P.matmul)
        self.uses = Counter([*program.outputs, *(x for n in program.nodes for x in n.inputs)])
        self.uses.update(program.updates.values())
        self.views = {x: self.external(x) for x in program.inputs}
        for dtype in {x.dtype for x in program.inputs if x.number}:
            self.numbers([x for x in program.inputs if x.number and x.dtype == dtype])
        self.views |= {x: self.constant(array) for x, array in program.constants.items()}

    def schedule(self, emits: Callable[[Node], bool], loops: Any) -> Schedule:
        program = self.program
        for node in program.nodes:
            if node.primitive.kind == "loop":
                (loops or Lowering.call)(self, node)
                continue
            y = None
            if all(x.size for x in (*node.inputs, *node.outputs)):
                if node.primitive.kind == "view" and node.primitive not in (P.real, P.imag):
                    y = self.view(node, self.views[node.args[0]])
                elif emits(node):
                    if self.store_position(node):
                        continue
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
            if self.views[new] == inputs[x]:  # it was written in place
                updates[inputs[x].buffer] = inputs[x].buffer
            elif x.size:
                draft = self.copy(self.views[new], memory_order(inputs[x].strides), commits=True)
                updates[draft.buffer] = inputs[x].buffer
        return Schedule(self.steps, inputs, self.constants, outputs, updates)

    def external(self, x: Value) -> View:
        view = View.new(x.shape, x.dtype, self.orders.get(x))
        view.buffer.external = True
        if x not in self.strides:
            return view
        pairs = zip(x.shape, self.strides[x], strict=True)
        return view._replace(
            strides=tuple([s // x.dtype.itemsize if n > 1 else 0 for n, s in pairs])
        )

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

        args, params = replace_contents((node.args, node.params), place)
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
        if primitive.kernel in (indexing.gather, indexing.scatter):
            return self.indexed(node)
        if primitive.kernel is int8.product:
            return self.int8_product(node)
        if primitive.kernel is attention.attention:
            return self.one_query(node)
        if len(node.outputs) != 1 or primitive.kind in ("kernel", "function"):
            return None
        xs, (y,) = list(map(self.operand, node.args)), node.outputs
        if primitive is P.astype and getattr(node.args[0], "number", False):
            return self.cast_number(xs[0], y.dtype)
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

    def cast(self, x: View, dtype: Any) -> View:
        return x if x.dtype == dtype else self.elementwise("astype", dtype, x)

    def cast_number(self, x: View, dtype: Any) -> View:
        """One loop casts all the numbers that lie side by side."""
        if (key := (x.buffer, dtype)) not in self.cast_numbers:
            shape = (x.buffer.size,)
            numbers = View(x.buffer, shape, dense_strides(shape))
            self.cast_numbers[key] = self.cast(numbers, dtype).buffer
        return x._replace(buffer=self.cast_numbers[key])

    def dense(self, x: View) -> View:
        return x if x.strides == dense_strides(x.shape) else self.copy(x)

    def reduce(self, name: str, x: View, shape: Shape) -> View:
        order, dtype = _common_order([x]), accumulator(x.dtype)
        if name == "add" and is_float(dtype) and _terms_in_memory(x, shape, order) > LONG_SUM:
            dtype = np.dtype(np.float64)
        y = View.new(shape, dtype, order)
        self.loop(Statement("copy", (self.cast(x, dtype),), y.broadcast_to(x.shape), name), order)
        return self.cast(y, x.dtype)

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
        if c.shape[-1] == 1 < c.shape[-2]:  # as one row, the results fill the lanes of vectors
            flip = (*range(len(c.shape) - 2), -1, -2)
            self.steps.append(Product.into(*(x.transpose(flip) for x in (c, b, a))))
        else:
            self.steps.append(Product.into(c, a, b))
        return c

    def int8_product(self, node: Node) -> View:
        a, values, scales = (self.dense(self.views[x]) for x in node.args[:3])
        c, transposed = View.new(node.outputs[0].shape, a.dtype), node.args[3]
        product = Product.into(c, a, values)
        self.steps.append(replace(product, scales=scales, transposed=transposed))
        return c

    def one_query(self, node: Node) -> View | None:
        """Attention from a single position. That is the last, so `causal` hides nothing."""
        q, k, v, mask, _, scale = node.args
        if not isinstance(scale, float):
            return None
        y = View.new(node.outputs[0].shape, node.outputs[0].dtype)
        q, k, v, mask = map(self.operand, (q, k, v, np.True_ if mask is None else mask))
        if step := decoding.attend(q, k, v, mask, scale, y):
            self.steps.append(step)
        return y if step else None

    def store_position(self, node: Node) -> bool:
        """Write into a cache at once, if it is an input whose old contents nothing else reads."""
        if node.primitive.kernel is not attention.store_position:
            return False
        old, (slot, *positions) = node.args[:2], map(self.operand, node.args[2:])
        for x, new, position in zip(old, node.outputs, positions, strict=True):
            alone = self.uses[x] == 1 and self.program.updates.get(x) is new
            if not (alone and decoding.can_store(self.views[x], slot, position)):
                return False
        size = min(x.shape[-2] for x in old)
        self.call_if_outside(node, slot, -size, size - 1)
        for x, new, position in zip(old, node.outputs, positions, strict=True):
            self.steps.append(decoding.store(self.views[x], slot, self.dense(position)))
            self.views[new] = self.views[x]
        return True

    def indexed(self, node: Node) -> View | None:
        """`gather` or `scatter` with one array of integers, which picks rows."""
        adds, y = node.primitive.kernel is indexing.scatter, node.outputs[0]
        x, index = node.args[0], node.args[2 if adds else 1 :]
        if len(index) != 1 or any(type(a) is not Value or a.number for a in (x, *index)):
            return None
        if not is_integer(index[0].dtype) or (adds and not is_float(y.dtype)):
            return None
        x, ids = self.views[x], self.views[index[0]]
        length = (y if adds else x).shape[0]
        if adds and x.shape != ids.shape + y.shape[1:]:
            return None
        self.call_if_outside(node, ids, -length, length - 1)
        ids = self.dense(self.cast(ids, np.int64))
        if not adds:
            rows = View.new(y.shape, y.dtype)
            self.steps.append(Indexed(self.dense(x), rows, ids, adds))
            return rows
        rows = self.dense(self.cast(x, accumulator(x.dtype)))
        table = self.copy(self.operand(rows.dtype.type(0)).broadcast_to(y.shape))
        self.steps.append(Indexed(table, rows, ids, adds))
        return self.cast(table, y.dtype)

    def check(self, node: Node) -> View | None:
        x, bounds = self.views[node.args[0]], node.args[1:3]
        if not all(isinstance(bound, int | float) for bound in bounds):
            return None
        self.call_if_outside(node, x, *bounds)
        return x

    def call_if_outside(self, node: Node, x: View, *bounds: float) -> None:
        """A loop looks for a value out of range. Only then is the node called, to raise."""
        wide = x if is_float(x.dtype) else self.cast(x, np.float64)
        low, high = (self.operand(wide.dtype.type(b)).broadcast_to(x.shape) for b in bounds)
        below = self.elementwise("less", bool, wide, low)
        above = self.elementwise("greater", bool, wide, high)
        outside = self.elementwise("bitwise_or", bool, below, above)
        self.call(node, condition=self.reduce("maximum", outside, (1,) * len(x.shape)))
