"""What every transform does at its edge: trees of values go in, and trees of values come out."""

from collections.abc import Callable, Sequence
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from dezero import cuda
from dezero.core import trees
from dezero.core.config import current
from dezero.core.operation import Identity
from dezero.core.operators import ArrayLike
from dezero.core.variable import Parameter, Variable, as_operand, constant, raw
from dezero.cuda import Array
from dezero.tracing.batched import concrete
from dezero.tracing.standin import StandIn

Tree = Any
"""Numbers, arrays and Variables, alone or nested in any of the containers of `core.trees`."""


class Caller(NamedTuple):
    """What the code around a transform expects of the results.

    Attributes:
        variables: They are Variables, not arrays.
        differentiates: They stay connected to what they were computed from.
    """

    variables: bool
    differentiates: bool

    @classmethod
    def passing(cls, *arguments: Tree, variables: bool = False) -> "Caller":
        """The caller that passes these arguments, differentiated or not, here and now."""
        state = current()
        variables = variables or state.transforms > 0
        variables = variables or any(map(_is_variable, trees.flatten(arguments)[0]))
        return cls(variables, variables and state.enable_backprop)

    def admit(self, x: Any, name: str) -> Any:
        """An input as a new floating Variable; as it is, if it has no derivative."""
        if is_fixed(x) or (isinstance(x, Variable) and x._data is None):
            return x
        x = as_value(x, f"{name}: an argument")
        x = x if x.dtype.kind == "f" else x.astype(np.float64)
        return Identity()(x) if self.differentiates and _is_variable(x) else constant(raw(x))

    def release(self, y: Any) -> Any:
        """A result in the form that the caller expects. What is no Variable stays as it is."""
        if not isinstance(y, Variable) or self.differentiates:
            return y
        return y.detach() if self.variables else y._data

    def release_all(self, structure: trees.Structure | None, leaves: Sequence[Any]) -> Tree:
        """The tree of `structure` that holds these results."""
        return trees.unflatten(structure, map(self.release, leaves))

    def release_tree(self, tree: Tree) -> Tree:
        """`tree` with each Variable released."""
        leaves, structure = trees.flatten(tree)
        return self.release_all(structure, leaves)


def _is_variable(x: Any) -> bool:
    return isinstance(x, Variable)


def is_numeric(x: Any) -> bool:
    """Whether `x` is a number, an array or a Variable."""
    return isinstance(x, int | float | complex | np.number | np.bool_) or hasattr(
        type(x), "__array_function__"
    )


def is_fixed(x: Any) -> bool:
    """Whether `x` is a leaf that transforms pass along: text, a flag, code, a frozen Parameter."""
    if isinstance(x, Variable):
        return isinstance(x, Parameter) and not x.requires_grad
    boolean = getattr(getattr(x, "dtype", None), "kind", None) == "b"
    return boolean or isinstance(x, str | bytes | bool | np.dtype) or callable(x)


def as_value(x: Any, what: str) -> Variable:
    """A leaf as a Variable; a TypeError about `what` if it is not numeric."""
    if isinstance(x, Variable):
        return x
    if isinstance(x, ArrayLike):
        raise TypeError(f"{what} holds a Dual. To nest forward mode, use dezero.jvp")
    if not is_numeric(x):
        raise TypeError(
            f"{what} holds a {type(x).__name__}, which is not a number, an array or a known "
            "container. Make its class a dataclass, or pass it to dezero.register_tree"
        )
    x = as_operand(x)
    return x if isinstance(x, Variable) else constant(x)


def zeros_for(x: Any) -> Variable | None:
    """The derivative that belongs to a leaf that does not matter."""
    if not isinstance(x, Variable):
        return None
    return constant(None if x._data is None else np.zeros_like(x._data, float_dtype(x)))


def float_dtype(x: Any) -> np.dtype[Any]:
    """The type of the derivatives of `x`."""
    return x.dtype if x.dtype.kind == "f" else np.dtype(np.float64)


def derivatives_like(
    values: Sequence[Any], structure: trees.Structure | None, tree: Tree, what: str
) -> list[Any]:
    """The leaves of a tangent or cotangent `tree`, checked against the `values` they belong to.

    Each is an array or a Variable of its value's shape and floating dtype, or None for zero.
    """
    found = trees.align(structure, tree, what, spread=(NoneType,))
    return [
        None if d is None or not hasattr(x, "shape") else _fitted(d, x, what)
        for x, d in zip(values, found, strict=True)
    ]


def _fitted(d: Any, x: Any, what: str) -> Any:
    if not is_numeric(d):
        raise ValueError(f"{what} has a {type(d).__name__} where an array {x.shape} belongs")
    d = as_operand(d, raw(x))
    if d.shape != x.shape:
        raise ValueError(f"{what} has shape {d.shape} where {x.shape} belongs")
    if d.dtype.kind not in "fiub":
        raise TypeError(f"{what} has dtype {d.dtype}: use real numbers")
    if type(d) is np.ndarray:
        d = cuda.get_array_module(x).asarray(d)
    return d if d.dtype == float_dtype(x) else d.astype(float_dtype(x))


def split_aux(result: Any, has_aux: bool, name: str) -> tuple[Tree, Tree]:
    """A function's result as the output and the auxiliary data, which is None without `has_aux`."""
    if not has_aux:
        return result, None
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TypeError(f"{name}: with has_aux=True the function must return a pair (output, aux)")
    return result[0], result[1]


def select(
    f: Callable[..., Any], argnums: Any, args: Sequence[Any], kwargs: dict[str, Any], name: str
) -> tuple[Callable[[Tree], Any], Tree]:
    """`f` as a function of one tree, and that tree: one argument, or a tuple of several."""
    several = isinstance(argnums, Sequence)
    numbers = list(argnums) if several else [argnums]
    if not all(isinstance(i, int | np.integer) for i in numbers):
        raise TypeError(f"{name}: argnums must be an integer or a tuple of them, not {argnums!r}")
    if not all(-len(args) <= i < len(args) for i in numbers):
        raise TypeError(f"{name}: argnums is {argnums}, but {len(args)} positional arguments came")
    positions = [i % len(args) for i in numbers]
    if len(set(positions)) < len(positions):
        raise ValueError(f"{name}: argnums {argnums} names an argument twice")
    for i in positions:
        if is_fixed(args[i]) and not _is_variable(args[i]) and trees.flatten(args[i])[1] is None:
            raise TypeError(
                f"{name}: argument {i} ({args[i]!r:.40}) has no derivative: see argnums"
            )

    def partial(chosen: Tree) -> Any:
        replaced = dict(zip(positions, chosen if several else [chosen], strict=True))
        return f(*[replaced.get(i, arg) for i, arg in enumerate(args)], **kwargs)

    return partial, tuple(args[i] for i in positions) if several else args[positions[0]]


def stop_gradient(x: Tree) -> Tree:
    """`x` with the same values and no derivative, in any mode. `x` may be a tree.

    >>> from dezero import grad
    >>> grad(lambda x: x * stop_gradient(x))(3.0)
    array(3.)
    """
    leaves, structure = trees.flatten(x, whole=(ArrayLike,))
    return trees.unflatten(structure, map(_stopped, leaves))


def _stopped(x: Any) -> Any:
    return x.detach() if isinstance(x, Variable) else raw(x)


def agree(again: Sequence[Any], first: Sequence[Array]) -> bool:
    """Whether a second run gave the results of the first, as far as values can be seen."""

    def close(x: Any, y: Array) -> bool:
        if not is_numeric(x) or np.shape(x) != y.shape:
            return False
        x, y = concrete(as_operand(raw(x), y)), concrete(y)
        if isinstance(x, StandIn) or isinstance(y, StandIn) or not y.size:
            return True
        # Sums on a GPU run in no fixed order, so the last digits may differ.
        scale = np.where(np.isfinite(y), abs(y), 0).max()
        error = float(np.finfo(float_dtype(y)).eps ** 0.5 * scale)
        return x.shape == y.shape and bool(np.allclose(x, y, 0, error, equal_nan=True))

    return len(again) == len(first) and all(map(close, again, first))
