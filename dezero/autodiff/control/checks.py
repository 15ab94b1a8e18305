"""What `scan`, `cond` and `while_loop` demand of their arguments, compiled or not."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from dezero import trees
from dezero.autodiff.arguments import Tree, is_numeric
from dezero.core.operands import raw

PYTHON_NUMBERS = (bool, int, float, complex)


class Form:
    """The structure of a tree of arrays, which later trees must have too.

    Attributes:
        leaves: Those of the first tree.
        what: Names the tree in errors.
    """

    def __init__(self, tree: Tree, what: str) -> None:
        self.leaves, self.structure = trees.flatten(tree)
        self.what = what
        for x in self.leaves:
            self._check_numeric(x)

    def tree(self, leaves: Sequence[Any]) -> Tree:
        """The tree of this form that holds `leaves`."""
        return trees.unflatten(self.structure, leaves)

    def match(self, tree: Tree) -> list[Any]:
        """The leaves of another tree, if it has the same structure and shapes."""
        if tree is not None and self.structure and self.structure.kind is type(None):
            raise TypeError(f"{self.what} must stay None, not become a {type(tree).__name__}")
        try:
            leaves = trees.align(self.structure, tree, self.what)
        except ValueError as error:
            raise TypeError(str(error)) from None
        if len(trees.leaves(tree)) != len(leaves):
            raise TypeError(f"{self.what} must keep its structure, with None in the same places")
        for x, first in zip(leaves, self.leaves, strict=True):
            self._check_numeric(x)
            if shape_of(x) != shape_of(first):
                raise TypeError(
                    f"{self.what} must keep its shapes, but {shape_of(first)} became {shape_of(x)}"
                )
        return leaves

    def _check_numeric(self, x: Any) -> None:
        if not is_numeric(x):
            raise TypeError(
                f"{self.what} holds a {type(x).__name__} where a number or an array belongs"
            )


def shape_of(x: Any) -> tuple[int, ...]:
    """The shape of an array or a number."""
    return getattr(x, "shape", ())


def promoted_as(x: Any) -> Any:
    """What `x` counts as in `np.result_type`: its dtype, or a Python number, which adapts."""
    return x.__class__() if x.__class__ in PYTHON_NUMBERS else x.dtype


def check_dtypes(before: Sequence[Any], after: Sequence[Any], what: str) -> None:
    """A carry may widen, as 0 becomes 0.5. If it narrowed, no one dtype would serve all steps."""
    for old, new in zip(map(promoted_as, before), map(promoted_as, after), strict=True):
        if old is not new and isinstance(new, np.dtype) and np.result_type(old, new) != new:
            raise TypeError(
                f"{what} must keep its dtypes, but {np.result_type(old)} became {new}. "
                f"Start it as {new}"
            )


def as_count(n: Any, what: str) -> int:
    """A number of steps."""
    try:
        n = operator.index(n)
    except TypeError:
        raise TypeError(f"{what} must be an integer, not {type(n).__name__}") from None
    if n < 0:
        raise ValueError(f"{what} must not be negative, but is {n}")
    return int(n)


def common_length(xs: Sequence[Any], length: Any) -> int:
    """The number of steps of a scan over the leaves `xs`."""
    if not all(map(shape_of, xs)):
        raise ValueError(
            "scan: xs holds a single number, which has no axis to go along. Lists count as "
            "containers, not as arrays: write np.array(xs)"
        )
    lengths = [x.shape[0] for x in xs]
    if length is not None:
        lengths.append(as_count(length, "scan: length"))
    if not lengths:
        raise ValueError("scan: give xs, or else length")
    if len(set(lengths)) > 1:
        given = "xs and length" if length is not None else "xs"
        raise ValueError(f"scan: {given} must agree on the number of steps, but have {lengths}")
    return int(lengths[0])


def as_truth(x: Any, what: str) -> Any:
    """One truth value: a bool, or else a stand-in without axes."""
    if not is_numeric(x):
        raise TypeError(f"{what} must be a truth value, not a {type(x).__name__}")
    x = raw(x)
    if any(n != 1 for n in shape_of(x)):
        raise TypeError(
            f"{what} must be one truth value, not shape {x.shape}. Use .any() or .all(), or "
            "choose element by element with np.where"
        )
    if not hasattr(x, "refuse") or x.number:
        return bool(x)
    return x.reshape(()).astype(bool)
