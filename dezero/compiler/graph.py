"""Graph: define a computation without data, then run it any number of times."""

from collections.abc import Callable
from os import PathLike
from typing import Any

import numpy as np

from dezero import cuda, trees
from dezero.compiler.cache import Cache
from dezero.compiler.compiled import Compiled
from dezero.compiler.spec import Spec, as_specs, dry_run
from dezero.core.backward import BackwardPass
from dezero.core.config import using_state
from dezero.core.node import Node
from dezero.core.variable import (
    Variable,
    as_input,
    as_operand,
    raw,
    store_gradient,
    unit_gradient,
)
from dezero.cuda import Array
from dezero.dtypes import is_differentiable
from dezero.ir.replay import replay
from dezero.utils.dot import get_dot_graph
from dezero.utils.plot import Picture, plot_dot_graph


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
        xs, result, params = dry_run(f, self.inputs)
        leaves, self._structure = trees.flatten(result)
        self._ys = list(map(as_input, leaves))
        if not self._ys:
            raise TypeError("Graph: the function returns nothing")
        for i, x in enumerate(xs):
            x.name = x.name or f"x{i}"
        self.outputs = trees.unflatten(self._structure, as_specs("Graph", tuple(self._ys)))
        self._leaves: set[Variable] = set(params)
        self._last: tuple[list[Variable], list[Variable]] | None = None  # inputs and results
        self._run = Compiled(f, Cache(lambda *_: True, replay))

    def forward(self, *arrays: Any) -> Any:
        """The results as arrays, from one array for each input."""
        if len(arrays) != len(self.inputs):
            raise TypeError(f"Graph.forward takes {len(self.inputs)} inputs, not {len(arrays)}")
        like = next((raw(x) for x in arrays if cuda.is_cupy(raw(x))), None)
        pairs = enumerate(zip(arrays, self.inputs, strict=True))
        xs = [_fitted(x, spec, like, f"Graph.forward: input {i}") for i, (x, spec) in pairs]
        self._last, xs = None, list(map(Variable, xs))
        with using_state(enable_backprop=True, record=True):
            ys = list(map(as_input, trees.leaves(self._run(*xs))))
        self._last = xs, ys
        return trees.unflatten(self._structure, [raw(y).copy() for y in ys])

    def backward(self, seed: Any = None) -> tuple[Array, ...]:
        """The gradient of each input in the last `forward`. Parameters add theirs to `.grad`.

        `seed` is the gradient of the results, in their structure and shapes; by default, ones.
        """
        if self._last is None:
            raise RuntimeError("Graph.backward: call forward first")
        (xs, ys), what = self._last, "Graph.backward: the seed"
        seeds: dict[Node, Array] = {}
        given = trees.align(self._structure, seed, what, spread=(type(None),))
        for y, gy in zip(ys, given, strict=True):
            like = raw(y)
            gy = unit_gradient(like) if gy is None else _fitted(gy, _gradient_spec(y), like, what)
            if y.requires_grad:
                seeds[y._node] = seeds[y._node] + gy if y._node in seeds else gy
        grads = BackwardPass().run(seeds)
        gxs = [grads.pop(x._node, None) for x in xs]
        for leaf, gradient in grads.items():
            store_gradient(leaf, gradient, create_graph=False)
        self._leaves.update(map(Variable.of, grads))
        return tuple(
            np.zeros_like(raw(x), _gradient_spec(x).dtype) if gx is None else raw(Variable(gx))
            for x, gx in zip(xs, gxs, strict=True)
        )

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
    return Spec(y.shape, y.dtype if is_differentiable(y.dtype) else np.int64)


def _fitted(x: Any, spec: Spec, like: Array, what: str) -> Array:
    """A copy of `x` in the dtype of `spec`: the caller may refill `x` before `backward`."""
    x = raw(x) if hasattr(raw(x), "__array_function__") else as_operand(np.asarray(raw(x)).tolist())
    x = x if like is None else cuda.get_array_module(like).asarray(x)
    if x.shape != spec.shape:
        raise ValueError(f"{what} has shape {x.shape}, but the graph was built for {spec.shape}")
    if not np.can_cast(x.dtype, spec.dtype, "same_kind"):
        raise TypeError(f"{what} has dtype {x.dtype}, but the graph was built for {spec.dtype}")
    return x.astype(spec.dtype)
