"""Turns traces of one function into an ONNX graph.

A trace has fixed shapes. To leave the batch open, the function is traced at three batch sizes, and
the traces are walked side by side. An integer that differs among them is `Open`: the graph computes
it from the batch size. Two traces give that formula, and the third tests it. A fixed batch is
traced twice, which shows up random numbers that would otherwise be frozen.
"""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from dezero.dtypes import is_bool, is_complex
from dezero.export import arithmetic, arranging, networks  # noqa: F401 (they fill RULES)
from dezero.export.builder import RULES, Builder, NoForm, Open, Tensor, as_length
from dezero.ir import CompileError, Program
from dezero.ir.errors import users_line
from dezero.ir.program import Node, Value


class DependsOnBatch(CompileError):
    """The traces differ in more than their lengths."""


class Translation:
    """Holds the Tensor for each row of Values, one from each trace.

    Attributes:
        lines: The user's line that made each Value of the first trace.
        hints: The name of the Parameter for the `id` of a constant.
    """

    def __init__(self, g: Builder, lines: dict[Value, str], hints: dict[int, str]) -> None:
        self.g, self.lines, self.hints = g, lines, hints
        self.tensors: dict[tuple[Value, ...], Tensor] = {}
        self.arrays: dict[Value, Any] = {}
        self.left_out: set[Value] = set()
        self.weights: dict[int, Tensor] = {}

    def convert(self, programs: Sequence[Program], inputs: Sequence[Tensor]) -> list[Tensor]:
        """Add the operators of `programs`, and return their outputs."""
        for program in programs:
            self.arrays |= program.constants
        self.tensors.update(
            zip(zip(*[p.inputs for p in programs], strict=True), inputs, strict=True)
        )
        for nodes in zip(*[program.nodes for program in programs], strict=False):
            line = self.lines.get(nodes[0].outputs[0]) or users_line()
            try:
                self._node(nodes)
            except NoForm as error:
                what = f"{nodes[0].primitive.name} {error}".strip()
                raise CompileError(f"export_onnx: {what} has no ONNX form{line}") from None
            except DependsOnBatch as error:
                raise DependsOnBatch(str(error) + line * ("\n" not in str(error))) from None
        return list(self.merge([program.outputs for program in programs]))

    def _node(self, nodes: Sequence[Node]) -> None:
        g, primitive = self.g, nodes[0].primitive
        if len({(node.primitive.name, len(node.outputs)) for node in nodes}) > 1:
            raise _differs("which operations run")
        rows = list(zip(*[node.outputs for node in nodes], strict=True))
        if any(is_complex(x.dtype) for x in (*nodes[0].inputs, *nodes[0].outputs)):
            raise NoForm("of complex numbers")
        write: Any = RULES.get(primitive.kernel or primitive.name)
        if (write is None and primitive.kind != "loop") or nodes[0].writes:
            raise NoForm
        args, g.y = self.merge([node.args for node in nodes]), described("", rows[0])
        results: Any
        if primitive.kind == "loop":
            results = self._loop([node.params["loop"] for node in nodes], *args)
        else:
            params = self.merge([node.params for node in nodes])
            try:
                inspect.signature(write).bind(g, *args, **params)
            except TypeError:
                raise NoForm("with these arguments") from None
            results = write(g, *args, **params)
        # What a rule leaves out, such as a pooling's winners, only a backward pass reads.
        for row, y in zip(rows, results if type(results) is list else [results], strict=False):
            self.tensors[row] = y if isinstance(y, Tensor) else described(y, row)
        self.left_out.update(x for row in rows if row not in self.tensors for x in row)

    def merge(self, items: Sequence[Any]) -> Any:
        """One argument for a rule, from what each trace has in its place."""
        first = items[0]
        if len({type(x) for x in items}) > 1:
            raise _differs("the kind of an argument")
        if type(first) is Value:
            if tuple(items) in self.tensors:
                return self.tensors[tuple(items)]
            if all(x in self.arrays for x in items):
                return self._constant([self.arrays[x] for x in items])
            if first in self.left_out:
                raise NoForm("of what a kernel keeps for its backward pass")
            raise _differs("which array is used")
        if type(first) in (tuple, list, dict):
            if len({len(x) for x in items}) > 1:
                raise _differs("the number of arguments")
            if type(first) is dict:
                return {key: self.merge([x[key] for x in items]) for key in first}
            return tuple(map(self.merge, zip(*items, strict=True)))
        if type(first) in (slice, range):
            return slice(*self.merge([(x.start, x.stop, x.step) for x in items]))
        if all(x == first or x != x for x in items):
            return first
        if type(first) is int:
            return as_length(items)
        return self._constant(list(map(np.asarray, items)))

    def _constant(self, arrays: Sequence[Any]) -> Tensor:
        g, first = self.g, arrays[0]
        if all(x is first for x in arrays):
            if id(first) not in self.weights:
                self.weights[id(first)] = g.tensor(
                    first, hint=self.hints.get(id(first), "constant")
                )
            return self.weights[id(first)]
        # It was made from the batch size, as by `np.zeros((N, 8))`, `np.arange(N)` or `x / N`.
        shape = self.merge([x.shape for x in arrays])
        row = tuple(slice(1) if isinstance(n, Open) else slice(None) for n in shape)
        if first[row].size and all((x == first[row]).all() for x in arrays):
            return Tensor(g.op("Expand", first[row], shape), shape, first.dtype)
        if not first.ndim and not is_bool(first.dtype) and all(x % 1 == 0 for x in arrays):
            return g.tensor(as_length([int(x) for x in arrays]), first.dtype)
        if all(np.array_equal(x.ravel(), np.arange(x.size)) for x in arrays):
            return g.tensor(arranging.positions(g, shape), first.dtype)
        raise _differs(f"a constant of shape {first.shape}")

    def _loop(self, loops: Sequence[Any], count: Any, *args: Any) -> list[str]:
        g, loop, helper = self.g, loops[0], self.g.onnx.helper
        carry, rows, shared = loop.split([g.tensor(x) for x in args])
        rows_taken = None if loop.stops or isinstance(count, Tensor) else count
        count, outer, g.nodes = g.tensor(count, np.int64), g.nodes, []
        values = list(zip(*[each.body.inputs for each in loops], strict=True))
        step = Tensor(g.new_name("step"), (), np.dtype(np.int64))
        going = Tensor(g.new_name("going"), (), np.dtype(bool))
        t = g.op("Sub", g.op("Sub", count, np.int64(1)), step) if loop.reverse else step
        inner = [described(g.new_name("carry"), row) for row in values[: loop.carries]]
        picked = [Tensor(g.op("Gather", x, t), x.shape[1:], x.dtype) for x in rows]
        ys = self.convert([each.body for each in loops], [*inner, *picked, *shared])
        ys = [ys[0] if loop.stops else going, *ys]
        ys = [Tensor(g.op("Identity", y), y.shape, y.dtype) for y in ys]
        nodes, g.nodes = g.take_needed([y.name for y in ys]), outer
        inputs, outputs = ([declared(g, x) for x in xs] for xs in ([step, going, *inner], ys))
        body = helper.make_graph(nodes, g.new_name("body"), inputs, outputs)
        start = carry[0] if loop.stops else np.True_
        results = g.op("Loop", count, start, *carry, body=body, results=len(ys) - 1)
        results = results if type(results) is list else [results]
        length = self.merge([each.length for each in loops])
        for i in range(loop.carries, len(results)):
            if loop.reverse:
                results[i] = g.op("Slice", results[i], [-1], [-arranging.FAR], [0], [-1])
            if rows_taken != length:
                results[i] = _filled(g, results[i], (length, *ys[1 + i].shape), ys[1 + i].dtype)
        return results


def _filled(g: Builder, stack: str, shape: tuple[Any, ...], dtype: Any) -> str:
    """A loop's stack in its full `shape`, with zeros for the steps that were not taken."""
    flat = g.op("Reshape", stack, [-1])
    missing = g.op("Sub", g.op("ReduceProd", shape), g.op("Shape", flat))
    zeros = g.op("Expand", np.zeros((), dtype), missing)
    return g.op("Reshape", g.op("Concat", flat, zeros, axis=0), shape, allowzero=1)


def _differs(what: str) -> DependsOnBatch:
    return DependsOnBatch(
        f"export_onnx: {what} is random, or depends on the batch size in a way that the graph "
        "cannot follow. Pass random numbers as an input, or give the Spec a size in place of None"
    )


def described(name: str, row: Sequence[Value]) -> Tensor:
    """The Tensor for one Value from each trace."""
    if len({(x.ndim, x.dtype) for x in row}) > 1:
        raise _differs("the number of axes")
    shape = tuple(map(as_length, zip(*[x.shape for x in row], strict=True)))
    return Tensor(name, shape, row[0].dtype)


def declared(g: Builder, x: Tensor) -> Any:
    """ONNX's description of an input or an output."""
    batch = Open(tuple(g.sizes))
    shape = ["batch" if n == batch else None if isinstance(n, Open) else n for n in x.shape]
    return g.onnx.helper.make_tensor_value_info(x.name, g.code(x.dtype), shape)
