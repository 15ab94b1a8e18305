"""Runs a `backward` that a user wrote, and makes sure that no derivative is silently wrong.

Such a backward often leaves the graph: it reads `x.data`, or an array that `forward` kept. That
is right for a first derivative and wrong for a second. So when the pass is itself recorded,

- the backward works on `Followed` Variables, whose `.data` stays in the graph;
- a kept array that is an input or an output becomes that Variable;
- whatever still cannot be followed becomes opaque: its value is right, and differentiating it
  raises an error that names the Function.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any
from weakref import ref

import numpy as np

from dezero import dtypes, trees
from dezero.core.border import dropped_derivative
from dezero.core.config import current, using_state
from dezero.core.node import Node
from dezero.core.operands import as_operand, raw
from dezero.core.variable import Variable, as_input, constant
from dezero.core.versions import Overwritten
from dezero.cuda import Array
from dezero.kernels.reduction import broadcasts_to

if TYPE_CHECKING:
    from dezero.core.function import Function

Nodes = Sequence[Node]


def following() -> bool:
    """Whether a user's code for arrays is running on `Followed` Variables right now."""
    return current().variable_class is Followed


class Followed(Variable):
    """A Variable in the hands of code that was written for arrays. It never leaves the graph.

    Its `.data` is the Variable itself, on which NumPy's functions work too.
    """

    @classmethod
    def of(cls, node: Node) -> Variable:
        return cls.new_handle(node)

    @property
    def data(self) -> Array:
        return self if following() and self._raw is not None else self._raw

    @data.setter
    def data(self, data: Any) -> None:
        if following() and isinstance(data, Variable):  # as in `gy.data *= 2`
            self._node = data._node
        else:
            Variable.new_handle(self._node).data = data

    def _border(self) -> Any:
        if following() and not current().transforms:  # whose border loses no derivative either
            raise dropped_derivative("conversion to a number or an array")
        return super()._border()


def follow(x: Any) -> Any:
    """A `Followed` handle on a Variable; anything else as it is."""
    return Followed.of(x._node) if isinstance(x, Variable) else x


def held_by(f: Function) -> list[Any]:
    """What `f` holds in its own attributes. Before `forward` runs, these are its settings."""
    return trees.contents(f.__getstate__())


def refilled_containers(f: Function) -> dict[str, Any]:
    """Copies of the lists and dicts of `f` into which its last `forward` has put something."""
    before = set(map(id, f._before or ()))
    return {
        name: held.copy()
        for name, held in f.__getstate__().items()
        if type(held) in (list, dict) and not before.issuperset(map(id, trees.contents(held)))
    }


def run(
    f: Function,
    needs: Sequence[bool],
    gys: Sequence[Any],
    xs: Nodes,
    ys: Nodes,
    create_graph: bool,
    opaque: Callable[[Array, str], Function],
) -> list[Any]:
    """`Function.pull` for a Function that follows the book's protocol."""

    def unknown(value: Array, *more_sources: Variable) -> Variable:
        message = (
            f"{type(f).__name__} cannot be differentiated in this mode, because its backward uses "
            "values that are outside the graph. Compute them there from self.inputs and "
            "self.outputs with NumPy or dezero.functions, and keep masks as boolean arrays"
        )
        return opaque(value, message)(*map(Variable.new_handle, xs), *more_sources)

    gys = [_zeros_for(y) if gy is None else gy for gy, y in zip(gys, ys, strict=True)]
    if not create_graph:
        gxs = _run_on_values(f, gys, xs, ys)
    else:
        try:
            gxs = _run_followed(f, gys, xs, ys, unknown)
        except Exception:  # If the backward itself is at fault, this second run raises too.
            gxs = _run_on_values(f, gys, xs, ys)
            gxs = [None if gx is None else unknown(gx, *gys) for gx in gxs]

    # As in the book's losses, a backward may stop before the labels and constants at the end.
    left_out = list(zip(needs, xs, strict=True))[len(gxs) :]
    if any(need and dtypes.is_differentiable(x.data.dtype) for need, x in left_out):
        raise ValueError(
            f"{type(f).__name__}.backward returned {len(gxs)} gradients for {len(xs)} inputs: "
            "return None for an input that gets none"
        )
    return [as_view(gx) for gx in gxs] + [None] * len(left_out)


def as_view(gx: Any) -> Any:
    """A gradient that a user's code may have kept, as a view, which the pass knows to copy."""
    if gx is None or getattr(raw(gx), "base", gx) is not None:
        return gx
    return gx.transpose(tuple(range(gx.ndim)))


def _zeros_for(y: Node) -> Variable:
    return constant(np.zeros_like(y.data, dtype=np.result_type(y.data.dtype, np.int8)))


def _run_on_values(f: Function, gys: Sequence[Any], xs: Nodes, ys: Nodes) -> list[Any]:
    copies = [constant(raw(gy).copy()) for gy in gys]  # the backward may change them in place
    with using_state(enable_backprop=False, record=False, variable_class=None):
        return [raw(gx) for gx in _call_backward(f, copies, xs, ys)]


def _run_followed(
    f: Function, gys: Sequence[Any], xs: Nodes, ys: Nodes, unknown: Callable[..., Variable]
) -> list[Any]:
    with using_state(variable_class=Followed):
        twin = _with_kept_values_in_the_graph(f, xs, ys, unknown)
        gxs = _call_backward(twin, [gy.copy() for gy in gys], xs, ys)
    return [None if gx is None else Variable.new_handle(as_input(gx)._node) for gx in gxs]


def _call_backward(f: Function, gys: list[Variable], xs: Nodes, ys: Nodes) -> list[Any]:
    """Call `f.backward`, with `xs` and `ys` behind its `inputs` and `outputs`, and check it."""
    name = f"{type(f).__name__}.backward"
    recorded = f.sources, f._results
    results = tuple(map(ref, ys))
    f.sources, f._results = tuple(xs), results
    try:
        gxs = f.backward(*gys)
    except TypeError as error:  # such as code that cannot run under vmap
        error.args = (f"{name}: {error}",)
        raise
    finally:
        if f._results is results:  # unless the backward called `f` again
            f.sources, f._results = recorded
    gxs = gxs if isinstance(gxs, tuple | list) else (gxs,)
    if len(gxs) > len(xs):
        raise ValueError(f"{name} returned {len(gxs)} gradients for {len(xs)} inputs")
    return [_checked(name, gx, x.data, ys) for gx, x in zip(gxs, xs, strict=False)]


def _checked(name: str, gx: Any, x: Array, ys: Nodes) -> Any:
    shape = getattr(x, "shape", ())
    if gx is None or (type(gx) in (int, float) and gx == 0 and shape):
        return None
    try:
        gx = gx if isinstance(gx, Variable) else constant(as_operand(gx, as_operand(x))).values()
    except TypeError as error:
        raise TypeError(f"{name} returned {type(gx).__name__}, not a gradient: {error}") from None
    # The engine undoes broadcasting, so a gradient may also have the shape of an output.
    was_broadcast = broadcasts_to(shape, gx.shape) and any(gx.shape == y.data.shape for y in ys)
    if gx.shape != shape and not was_broadcast:
        raise ValueError(f"{name} returned shape {gx.shape} for an input of shape {shape}")
    return gx


def _with_kept_values_in_the_graph(
    f: Function, xs: Nodes, ys: Nodes, unknown: Callable[..., Variable]
) -> Function:
    """A copy of `f` in which the values that `forward` kept are Variables."""
    twin = f.snapshot()
    if f._before is None:
        return twin
    settings = set(map(id, f._before))
    nodes = {id(node.data): node for node in (*xs, *ys) if node.data is not None}
    has_floats = any(dtypes.is_differentiable(getattr(x.data, "dtype", bool)) for x in xs)

    def may_vary(dtype: Any) -> bool:  # Beside floating inputs, integers are indices.
        return dtypes.is_differentiable(dtype) or (dtypes.is_integer(dtype) and not has_floats)

    def lift(value: Any) -> Any:
        if id(value) in nodes:
            return Followed.of(nodes[id(value)])
        if id(value) in settings or isinstance(value, type | ModuleType):
            return follow(value)
        if isinstance(value, float | complex) or may_vary(getattr(value, "dtype", bool)):
            return unknown(as_operand(raw(value), xs[0].data))
        if not hasattr(value, "dtype") and (hasattr(value, "__dict__") or hasattr(value, "_make")):
            return Overwritten("a closure or an object may hold values of the forward pass", None)
        return value

    vars(twin).update(trees.replace_contents(f.__getstate__(), lift))
    return twin
