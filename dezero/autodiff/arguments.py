"""What every transform does at its edge: trees of values go in, and trees of values come out."""

from collections.abc import Callable, Sequence
from types import NoneType
from typing import Any, NamedTuple
from weakref import ref

import numpy as np

from dezero import cuda, dtypes, trees
from dezero.autodiff.arrays import (
    TracedArray,
    is_plain_array,
    is_true_variable,
    other_argument,
    own_copy,
    traced,
)
from dezero.core.config import current
from dezero.core.operation import Identity
from dezero.core.operators import ArrayLike
from dezero.core.variable import Parameter, Variable, as_input, as_operand, constant, raw
from dezero.cuda import Array
from dezero.functions.arrays.memory import Window
from dezero.ir.batched import concrete
from dezero.ir.standin import StandIn

Tree = Any
"""Numbers, arrays and Variables, alone or nested in any of the containers of `dezero.trees`."""


class Caller(NamedTuple):
    """What the code around a transform expects of the results.

    Attributes:
        variables: They are Variables, not arrays.
        differentiates: They stay connected to what they were computed from.
        arrays: It is NumPy code in another transform, whose Variables stand for arrays.
    """

    variables: bool
    differentiates: bool
    arrays: bool = False

    @classmethod
    def passing(cls, *arguments: Tree, variables: bool = False) -> "Caller":
        """The caller that passes these arguments, differentiated or not, here and now."""
        state, given = current(), list(filter(_is_variable, trees.leaves(arguments)))
        has_variables = any(map(is_true_variable, given))
        in_graph = variables or has_variables or state.transforms > 0
        arrays = (state.transforms > 0 or bool(given)) and not has_variables
        return cls(in_graph or arrays, in_graph and state.enable_backprop, arrays)

    def admit(self, x: Any, name: str) -> Any:
        """An input as a new floating Variable; as it is, if it has no derivative."""
        if is_fixed(x) or (isinstance(x, Variable) and x._raw is None):
            return x
        x = as_value(x, f"{name}: an argument")
        x = dtypes.as_float(x)
        return Identity()(x) if self.differentiates and _is_variable(x) else constant(raw(x))

    def release(self, y: Any) -> Any:
        """A result in the form that the caller expects. What is no Variable stays as it is."""
        if not isinstance(y, Variable):
            return y
        if not self.variables:
            return y._raw
        if self.arrays and y._raw is not None:
            return traced(Identity()(y) if self.differentiates else y.detach())
        y = as_input(y)
        return y if self.differentiates else y.detach()

    def release_all(self, structure: trees.Structure | None, leaves: Sequence[Any]) -> Tree:
        """The tree of `structure` that holds these results."""
        return trees.unflatten(structure, map(self.release, leaves))

    def release_tree(self, tree: Tree) -> Tree:
        """`tree` with each Variable released."""
        leaves, structure = trees.flatten(tree)
        return self.release_all(structure, leaves)


def handed_over(inputs: Sequence[Any], leaves: Sequence[Any]) -> list[Any]:
    """What the function gets for the `inputs` that were admitted for its argument's `leaves`.

    It may write into them, which moves these handles and leaves those in `inputs` where they are.
    """

    def handle(x: Any, leaf: Any) -> Any:
        if x is leaf:
            return x
        y = Variable.new_handle(x._node)
        x._node.handle = ref(y)
        if is_true_variable(leaf):
            return y
        return traced(
            y, leaf._is_array() if isinstance(leaf, TracedArray) else is_plain_array(leaf)
        )

    return list(map(handle, inputs, leaves))


def settled(tree: Tree) -> Tree:
    """A function's result, with each array that it has written to replaced by its present value."""
    leaves, structure = trees.flatten(tree)
    if not any(isinstance(y, Window) for y in leaves):
        return tree
    return trees.unflatten(structure, [own_copy(y) if isinstance(y, Window) else y for y in leaves])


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
    boolean = isinstance(getattr(x, "dtype", None), np.dtype) and dtypes.is_bool(x.dtype)
    return boolean or isinstance(x, str | bytes | bool | np.dtype) or callable(x)


def as_value(x: Any, what: str) -> Variable:
    """A leaf as a Variable; a TypeError about `what` if it is not numeric."""
    if isinstance(x, Variable):
        return as_input(x)
    if isinstance(x, ArrayLike):
        raise TypeError(f"{what} holds a Dual. To nest forward mode, use dezero.jvp")
    if not is_numeric(x):
        raise TypeError(
            f"{what} holds a {type(x).__name__}, which is not a number, an array or a known "
            "container. Make its class a dataclass, or pass it to dezero.register_tree"
        )
    x = as_operand(x)
    return as_input(x) if isinstance(x, Variable) else constant(x)


def zeros_for(x: Any) -> Variable | None:
    """The derivative that belongs to a leaf that does not matter."""
    if not isinstance(x, Variable):
        return None
    return constant(None if x._raw is None else np.zeros_like(x._raw, float_dtype(x)))


def float_dtype(x: Any) -> np.dtype[Any]:
    """The type of the derivatives of `x`."""
    return dtypes.float_dtype(x.dtype)


def derivatives_like(
    values: Sequence[Any],
    structure: trees.Structure | None,
    tree: Tree,
    what: str,
    real_part: bool = False,
) -> list[Any]:
    """The leaves of a tangent or cotangent `tree`, checked against the `values` they belong to.

    Each is an array or a Variable of its value's shape and floating dtype, or None for zero.
    A complex one for a real value is an error, unless its `real_part` is to be taken.
    """
    found = trees.align(structure, tree, what, spread=(NoneType,))
    return [
        None if d is None or not hasattr(x, "shape") else _fitted(d, x, what, real_part)
        for x, d in zip(values, found, strict=True)
    ]


def _fitted(d: Any, x: Any, what: str, real_part: bool) -> Any:
    if not is_numeric(d):
        raise ValueError(f"{what} has a {type(d).__name__} where an array {x.shape} belongs")
    d = as_operand(d, raw(x))
    d = Identity()(d) if isinstance(d, TracedArray) else d
    if d.shape != x.shape:
        raise ValueError(f"{what} has shape {d.shape} where {x.shape} belongs")
    too_complex = dtypes.is_complex(d.dtype) and not (real_part or dtypes.is_complex(x.dtype))
    if too_complex or not dtypes.is_supported(d.dtype):
        raise TypeError(f"{what} has dtype {d.dtype} where {float_dtype(x)} belongs")
    if type(d) is np.ndarray:
        d = cuda.get_array_module(x).asarray(d)
    return dtypes.as_derivative(d, float_dtype(x))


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
        positional = [
            replaced[i] if i in replaced else other_argument(x) for i, x in enumerate(args)
        ]
        return f(*positional, **{name: other_argument(x) for name, x in kwargs.items()})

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
        error = float(dtypes.finfo(float_dtype(y)).eps ** 0.5 * scale)
        return x.shape == y.shape and bool(np.allclose(x, y, 0, error, equal_nan=True))

    return len(again) == len(first) and all(map(close, again, first))
