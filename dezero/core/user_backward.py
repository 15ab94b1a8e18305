"""Runs a `backward` that a user wrote, and makes sure that no derivative is silently wrong.

Such a backward often leaves the graph: it reads `x.data`, or an array that `forward` kept. That
is right for a first derivative and wrong for a second. So when the pass is itself recorded,

- `.data` yields the Variable, on which NumPy calls stay in the graph;
- a kept array that is an input or output becomes that Variable;
- whatever still cannot be followed becomes opaque: its value is right, and differentiating it
  raises an error that names the Function.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from dezero.core import trees
from dezero.core.config import using_state
from dezero.core.dispatch import table
from dezero.core.variable import Variable, as_operand, constant, raw
from dezero.core.versions import Overwritten
from dezero.kernels.reduction import broadcasts_to

if TYPE_CHECKING:
    from dezero.core.function import Function


def run_user_backward(
    f: Function,
    needs: Sequence[bool],
    gys: Sequence[Any],
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    create_graph: bool,
) -> list[Any]:
    """`Function.pull` for a Function that follows the book's protocol."""
    gxs = _gradients(f, gys, inputs, outputs, create_graph)
    # As in the book's losses, a backward may stop before the labels and constants at the end.
    left_out = list(zip(needs, inputs, strict=True))[len(gxs) :]
    if any(need and x.dtype.kind == "f" for need, x in left_out):
        raise ValueError(
            f"{type(f).__name__}.backward returned {len(gxs)} gradients for {len(inputs)} inputs: "
            "return None for an input that gets none"
        )
    return gxs + [None] * len(left_out)


def _gradients(
    f: Function,
    gys: Sequence[Any],
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    create_graph: bool,
) -> list[Any]:
    gys = [
        constant(np.zeros_like(y._data, dtype=np.result_type(y.dtype, np.int8)))
        if gy is None
        else gy
        for gy, y in zip(gys, outputs, strict=True)
    ]
    if not create_graph:
        return _run_on_values(f, gys, inputs, outputs)
    try:
        twin = _with_graph_attributes(f, inputs, outputs)
        with using_state(exposed=True):
            gxs = _run(twin, [gy.copy() for gy in gys], inputs, outputs)
        return [gx if gx is None or isinstance(gx, Variable) else constant(gx) for gx in gxs]
    except Exception:  # A fault of the backward itself is raised again by the plain run.
        gxs = _run_on_values(f, gys, inputs, outputs)
        sources = (*inputs, *gys)
        return [None if gx is None else _opaque(f, gx, sources) for gx in gxs]


def _run_on_values(
    f: Function, gys: Sequence[Any], inputs: Sequence[Variable], outputs: Sequence[Variable]
) -> list[Any]:
    copies = [constant(raw(gy).copy()) for gy in gys]  # the backward may change them in place
    with using_state(enable_backprop=False, record=False, exposed=False):
        return [raw(gx) for gx in _run(f, copies, inputs, outputs)]


def _run(
    f: Function, gys: list[Variable], inputs: Sequence[Variable], outputs: Sequence[Variable]
) -> list[Any]:
    recorded = f.inputs, f.outputs
    shown = tuple(map(weakref.ref, outputs))
    f.inputs, f.outputs = tuple(inputs), shown
    try:
        gxs = f.backward(*gys)
    except TypeError as error:  # such as code that cannot run under vmap
        error.args = (f"{type(f).__name__}.backward: {error}",)
        raise
    finally:
        if f.outputs is shown:  # unless the backward called `f` again
            f.inputs, f.outputs = recorded
    name = f"{type(f).__name__}.backward"
    gxs = gxs if isinstance(gxs, tuple | list) else (gxs,)
    if len(gxs) > len(inputs):
        raise ValueError(f"{name} returned {len(gxs)} gradients for {len(inputs)} inputs")
    return [_checked(name, gx, x, outputs) for gx, x in zip(gxs, inputs, strict=False)]


def _checked(name: str, gx: Any, x: Variable, outputs: Sequence[Variable]) -> Any:
    if gx is None or (type(gx) in (int, float) and gx == 0 and x.shape):
        return None
    try:
        gx = gx if isinstance(gx, Variable) else constant(as_operand(gx, x._data)).values()
    except TypeError as error:
        raise TypeError(f"{name} returned {type(gx).__name__}, not a gradient: {error}") from None
    # The engine undoes broadcasting, so a gradient may also have the shape of an output.
    was_broadcast = broadcasts_to(x.shape, gx.shape) and any(gx.shape == y.shape for y in outputs)
    if gx.shape != x.shape and not was_broadcast:
        raise ValueError(f"{name} returned shape {gx.shape} for an input of shape {x.shape}")
    return gx


def _with_graph_attributes(
    f: Function, inputs: Sequence[Variable], outputs: Sequence[Variable]
) -> Function:
    """A copy of `f` in which the values that `forward` kept are Variables."""
    twin = f.snapshot()
    if f._before is None:
        return twin
    settings = set(map(id, f._before))
    kinds = "f" if any(x.dtype.kind == "f" for x in inputs) else "fiu"  # else integers are indices
    known = {id(v._data): v for v in (*inputs, *outputs)}

    def lift(value: Any) -> Any:
        if id(value) in known:
            return known[id(value)]
        if id(value) in settings or isinstance(value, type | ModuleType):
            return value
        if isinstance(value, float) or (hasattr(value, "dtype") and value.dtype.kind in kinds):
            return _opaque(f, as_operand(raw(value), inputs[0]._data), inputs)
        if not hasattr(value, "dtype") and (hasattr(value, "__dict__") or hasattr(value, "_make")):
            return Overwritten("a closure or an object may hold values of the forward pass", None)
        return value

    vars(twin).update(trees.replace_contents(f.__getstate__(), lift))
    return twin


def _opaque(f: Function, value: Any, sources: Sequence[Variable]) -> Variable:
    return table["opaque"](
        value,
        f"{type(f).__name__} cannot be differentiated in this mode, because its backward uses "
        "values that are outside the graph. Compute them there from self.inputs and "
        "self.outputs with NumPy or dezero.functions, and keep masks as boolean arrays",
        sources,
    )
