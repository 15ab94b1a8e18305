"""vmap: a function of one example, run on a whole batch in one pass."""

import functools
from collections.abc import Callable, Sequence
from types import NoneType
from typing import Any

import numpy as np

from dezero import dtypes, trees
from dezero.autodiff.arguments import Caller, Tree, is_numeric, settled
from dezero.autodiff.arrays import like_arrays, other_argument, traced
from dezero.autodiff.batching import batch, unbatch
from dezero.core.config import Observer, observing
from dezero.core.operators import ArrayLike
from dezero.core.variable import Variable, as_operand, constant, raw
from dezero.ir.batched import Batched, Level, levels
from dezero.kernels import indexing
from dezero.random import Draw


class _Table(np.ndarray[Any, Any]):
    """An array that the examples share, and which each can index with its own integers."""

    def __getitem__(self, index: Any) -> Any:
        items = index if isinstance(index, tuple) else (index,)
        return indexing.gather(self.view(np.ndarray), *map(raw, items))

    def take(self, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
        plain, indices = self.view(np.ndarray), raw(indices)
        if isinstance(indices, Batched) and out is None and mode == "raise":
            return indices.__array_function__(np.take, (), (plain, indices, axis), {})
        return plain.take(indices, axis, out, mode)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array.view(np.ndarray)[()] if return_scalar else array.view(np.ndarray)


class Mapped(Observer):
    """Gives each example its own noise. Under any Observer, compiled functions run eagerly."""

    def __init__(self, level: Level) -> None:
        self.level = level

    def enter(self, function: Any) -> None:
        if isinstance(function, Draw):
            function.levels.append(self.level)


class _Argument:
    """One argument of a mapped call. `fronts` holds its mapped leaves, batch axis first."""

    def __init__(self, tree: Tree, in_axes: Any) -> None:
        self.tree = tree
        self.leaves, self.structure = trees.flatten(tree)
        pairs = zip(self.leaves, _axes(self.structure, in_axes, "in_axes"), strict=True)
        self.fronts = {
            i: _to_front(x, axis)
            for i, (x, axis) in enumerate(pairs)
            if axis is not None and not _is_setting(x)
        }

    def example(self, level: Level, has_index: bool) -> Tree:
        """The argument as one example sees it. A shared Layer stays itself, and keeps its state."""
        new = {i: _example(x, level) for i, x in self.fronts.items()}
        for i, x in enumerate(self.leaves):
            if has_index and i not in new and type(x) is np.ndarray and x.ndim:
                new[i] = x.view(_Table)
            elif i not in new and self.structure is None:
                new[i] = other_argument(x)
        leaves = [new.get(i, x) for i, x in enumerate(self.leaves)]
        return trees.unflatten(self.structure, leaves) if new else self.tree


def _example(x: Any, level: Level) -> Any:
    """What the function gets for a mapped array. It may write into that."""
    if isinstance(x, ArrayLike):
        return like_arrays(batch(x, level), x)
    if dtypes.is_differentiable(x.dtype):
        return traced(constant(batch(x, level)))
    return batch(x.copy(), level)


def vmap(fun: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """The function that applies `fun` to each example of a batch, without a Python loop.

    Arrays in give arrays out, unless the result depends on Parameters: then it keeps its graph.

    >>> vmap(np.dot, in_axes=(0, None))(np.array([[1, 2], [3, 4]]), np.array([10, 1]))
    array([12, 34])

    Args:
        fun: A function of numbers, arrays, or trees of them. It may not branch on their values.
        in_axes: The batch axis of the arguments, or a tuple with one entry for each. An entry is
            an axis, None for what all examples share, or a tree of those. Keyword arguments are
            mapped along axis 0.
        out_axes: Likewise, where the batch axis goes in the result.
    """

    @functools.wraps(fun, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Tree:
        each = in_axes if isinstance(in_axes, tuple | list) else [in_axes] * len(args)
        if len(each) != len(args):
            raise ValueError(
                f"vmap: in_axes has {len(each)} entries for {len(args)} positional arguments"
            )
        pairs = zip((*args, kwargs), (*each, 0), strict=True)
        arguments = [_Argument(tree, axes) for tree, axes in pairs]
        fronts = [x for argument in arguments for x in argument.fronts.values()]
        level = Level(_common_size(fronts))
        has_index = any(dtypes.is_integer(x.dtype) for x in fronts)
        try:
            *positional, keywords = [argument.example(level, has_index) for argument in arguments]
            with observing(Mapped(level)):
                leaves, structure = trees.flatten(settled(fun(*positional, **keywords)))
        finally:
            level.open = False
        axes = _axes(structure, out_axes, "out_axes")
        outputs = [_collected(y, axis, level) for y, axis in zip(leaves, axes, strict=True)]
        # Dropping the graph to a Layer that `fun` holds would silently leave it untrained.
        trainable = any(isinstance(y, Variable) and y.requires_grad for y in leaves)
        return Caller.passing(args, kwargs, variables=trainable).release_all(structure, outputs)

    return mapped


def _axes(structure: trees.Structure | None, axes: Any, name: str) -> list[Any]:
    found = trees.align(structure, axes, f"vmap: {name}", spread=(int, np.integer, NoneType))
    for axis in found:
        if not isinstance(axis, int | np.integer | None) or isinstance(axis, bool):
            raise TypeError(
                f"vmap: {name} must hold an integer or None for each array, not {axis!r}"
            )
    return found


def _is_setting(x: Any) -> bool:
    return isinstance(x, str | bytes | np.dtype) or callable(x)


def _to_front(x: Any, axis: int) -> Any:
    ndim = np.ndim(x) if is_numeric(x) else 0
    if not -ndim <= axis < ndim:
        got = f"an array of shape {x.shape}" if hasattr(x, "shape") else f"a {type(x).__name__}"
        raise ValueError(
            f"vmap: cannot map over axis {axis} of {got}. Lists count as containers, not as "
            "arrays; for what all examples share, put None in in_axes"
        )
    return _moved(x, axis % ndim, 0)


def _moved(x: Any, source: int, destination: int) -> Any:
    return x if source == destination else np.moveaxis(x, source, destination)


def _common_size(fronts: Sequence[Any]) -> int:
    sizes = list(dict.fromkeys(x.shape[0] for x in fronts))
    if not sizes:
        raise ValueError("vmap: in_axes must name an axis of at least one array")
    if len(sizes) > 1:
        raise ValueError(f"vmap: the mapped axes must have one length, but have {sizes}")
    return sizes[0]


def _collected(y: Any, axis: int | None, level: Level) -> Any:
    """One result of all examples, in memory of its own."""
    if type(y) is _Table:
        y = y.view(np.ndarray)
    if not is_numeric(y) or (isinstance(y, Variable) and y._raw is None):
        return y
    if axis is None:
        if level in levels(raw(y)):
            raise ValueError("vmap: out_axes is None for a result that differs between examples")
        return y
    y = unbatch(as_operand(y), level)
    if not -y.ndim <= axis < y.ndim:
        raise ValueError(f"vmap: out_axes is {axis} for a result with {y.ndim} axes in all")
    return _moved(y, 0, axis % y.ndim).copy()
