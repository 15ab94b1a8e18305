"""Graph: define a computation without data, then run it any number of times."""

import functools
from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any

import numpy as np

from dezero import cuda
from dezero.compiler.cache import Cache, Compiled
from dezero.compiler.capture import Staged
from dezero.compiler.spec import Spec, as_specs, dry_run
from dezero.core import trees
from dezero.core.backward import backpropagate
from dezero.core.config import using_state
from dezero.core.variable import Parameter, Variable, as_input, as_operand, raw, unit_gradient
from dezero.cuda import Array
from dezero.tracing import Program, Trace, Tracer
from dezero.tracing.replay import replay
from dezero.utils.dot import get_dot_graph
from dezero.utils.outline import nodes_behind
from dezero.utils.plot import Picture, plot_dot_graph

Gradients = tuple[Sequence[Array], Sequence[Variable]]
"""The gradients of the inputs and then of some leaves, such as Parameters; and those leaves."""


class Graph:
    """The graph of a function or a model for inputs of given shapes and dtypes.

    Building it computes nothing and allocates no array, but checks every shape.

    >>> graph = Graph(lambda x: x * x + x, Spec(()))
    >>> graph.forward(3.0), graph.backward()
    (array(12.), (array(7.),))

    Attributes:
        inputs: The Spec of each input.
        outputs: The Specs of the results, in the structure in which `f` returns them.

    Raises:
        ValueError: For shapes that do not fit, with the operation and the line that calls it.
        CompileError: If `f` needs the values of an array, as an `if` on one does.
    """

    def __init__(self, f: Callable[..., Any], *specs: Spec) -> None:
        if not callable(f):
            raise TypeError(f"Graph takes a function or a model, not {type(f).__name__}")
        self.inputs = as_specs("Graph", specs)
        with dry_run(f, self.inputs) as call:
            xs, result = call()
            leaves, self._structure = trees.flatten(result)
            self._ys = list(map(as_input, leaves))
            if not self._ys:
                raise TypeError("Graph: the function returns nothing")
            self._specs = as_specs("Graph", tuple(self._ys))
        for i, x in enumerate(xs):
            x.name = x.name or f"x{i}"
        self.outputs = trees.unflatten(self._structure, self._specs)
        found = nodes_behind(self._ys)[0]
        self._leaves: set[Variable] = {x for x in found if isinstance(x, Parameter)}
        self._pullback: Callable[..., Gradients] | None = None
        self._run = Compiled(functools.partial(_forward, f), Cache(lambda *_: True, replay))

    def forward(self, *arrays: Any) -> Any:
        """The results as arrays, from one array for each input."""
        if len(arrays) != len(self.inputs):
            raise TypeError(f"Graph.forward takes {len(self.inputs)} inputs, not {len(arrays)}")
        like = next((raw(x) for x in arrays if cuda.is_cupy(raw(x))), None)
        pairs = enumerate(zip(arrays, self.inputs, strict=True))
        xs = [_fitted(x, spec, like, f"Graph.forward: input {i}") for i, (x, spec) in pairs]
        self._pullback = None
        with using_state(enable_backprop=True, record=True):
            self._results, self._pullback = self._run(*xs)
        return trees.unflatten(self._structure, self._results)

    def backward(self, seed: Any = None) -> tuple[Array, ...]:
        """The gradient of each input in the last `forward`. Parameters add theirs to `.grad`.

        `seed` is the gradient of the results, in their structure and shapes; by default, ones.
        """
        if self._pullback is None:
            raise RuntimeError("Graph.backward: call forward first")
        what = "Graph.backward: the seed"
        seeds = trees.align(self._structure, seed, what, spread=(type(None),))
        gys = [
            unit_gradient(y) if gy is None else _fitted(gy, _gradient_spec(y), y, what)
            for gy, y in zip(seeds, self._results, strict=True)
        ]
        gradients, leaves = self._pullback(*gys)
        count = len(self.inputs)
        for leaf, gradient in zip(leaves, gradients[count:], strict=True):
            leaf._store(gradient)
        self._leaves.update(leaves)
        return tuple(gradients[:count])

    def zero_grad(self) -> None:
        """Clear the gradients of the Parameters in the graph."""
        for leaf in self._leaves:
            leaf.cleargrad()

    def to_dot(self, verbose: bool = True) -> str:
        """The graph in Graphviz's DOT language. `verbose` adds shapes and dtypes."""
        return get_dot_graph(self._ys, verbose)

    def plot(self, to_file: str | PathLike[str] = "graph.png", **options: Any) -> Picture:
        """Draw the graph. `options` go to `plot_dot_graph`."""
        return plot_dot_graph(self._ys, to_file=to_file, **options)

    def __repr__(self) -> str:
        return f"Graph({', '.join(map(repr, self.inputs))} -> {self.outputs!r})"


def _gradient_spec(y: Array) -> Spec:
    return Spec(y.shape, y.dtype if y.dtype.kind == "f" else np.int64)


def _fitted(x: Any, spec: Spec, like: Array, what: str) -> Array:
    """A copy of `x` in the dtype of `spec`: the caller may refill `x` before `backward`."""
    x = raw(x) if hasattr(raw(x), "__array_function__") else as_operand(np.asarray(raw(x)).tolist())
    x = x if like is None else cuda.get_array_module(like).asarray(x)
    if x.shape != spec.shape:
        raise ValueError(f"{what} has shape {x.shape}, but the graph was built for {spec.shape}")
    if not np.can_cast(x.dtype, spec.dtype, "same_kind"):
        raise TypeError(f"{what} has dtype {x.dtype}, but the graph was built for {spec.dtype}")
    return x.astype(spec.dtype)


def _forward(f: Callable[..., Any], *arrays: Array) -> tuple[list[Array], "_Pullback"]:
    xs = list(map(Variable, arrays))
    ys = list(map(as_input, trees.flatten(f(*xs))[0]))
    return list(map(raw, ys)), _Pullback(xs, ys)


class _Pullback(Staged):
    """The backward pass of one call. That of a traced call becomes a program of its own."""

    def __init__(self, xs: list[Variable], ys: list[Variable]) -> None:
        self.xs, self.ys = xs, ys

    def __call__(self, *gys: Array) -> Gradients:
        seeds: dict[Variable, Array] = {}
        for y, gy in zip(self.ys, gys, strict=True):
            if y.requires_grad:
                seeds[y] = seeds[y] + gy if y in seeds else gy
        found = {x: raw(Variable(gx)) for x, gx in backpropagate(seeds).items() if gx is not None}
        gxs = [
            found.pop(x) if x in found else np.zeros_like(unit_gradient(raw(x))) for x in self.xs
        ]
        return [*gxs, *found.values()], list(found)

    def stage(self, trace: Trace) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        start = len(trace.nodes)
        specs = [_gradient_spec(y) for y in self.ys]
        gys = [trace.input(spec.shape, spec.dtype, trace.gpu) for spec in specs]
        gradients, leaves = self(*gys)
        seeds, outputs = [gy.value for gy in gys], list(map(trace.value_of, gradients))
        program = Program([], trace.constants, trace.nodes[start:], outputs).pruned()
        del trace.nodes[start:]
        known = {*seeds, *program.constants, *(y for node in program.nodes for y in node.outputs)}
        read = dict.fromkeys([*(x for node in program.nodes for x in node.inputs), *outputs])
        kept = [x for x in read if x not in known]
        program.inputs = [*kept, *seeds]
        values = [trace.inputs[x] if x.number else Tracer(trace, x, trace.gpu) for x in kept]
        return functools.partial(_replayed, replay(program)), (values, leaves)


def _replayed(run: Any, kept: list[Array], leaves: list[Variable]) -> Callable[..., Gradients]:
    return lambda *gys: (run(*kept, *gys), leaves)
