"""A layer as text: its `repr`, and the table that `Layer.summary` prints."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np

from dezero import cuda, trees
from dezero.core.variable import Parameter, Variable
from dezero.dtypes import is_supported
from dezero.layers import copies, weights
from dezero.layers.initializers import placeholders
from dezero.utils.text import aligned

if TYPE_CHECKING:
    from dezero.layers.layer import Layer

dry_run: ContextVar[_DryRun | None] = ContextVar("dezero.dry_run", default=None)
"""While `table` runs a model: the run to which `Layer.__call__` hands each call."""


def outline(layer: Layer, prefix: str, shown: dict[int, str]) -> Iterator[str]:
    """A line for `layer`, then indented ones for the layers in it.

    `shown` has the path of each layer that was listed already, by its id.
    """
    members = dict(layer.named_members())
    shapes = [
        f"{name}={weights.format_shape(weights.slot_of(layer, name, x).shape)}"
        for name, x in members.items()
        if isinstance(x, Parameter)
    ]
    yield type(layer).__name__ + (f"({', '.join(shapes)})" if shapes else "") + _counts(layer)
    for name, member in members.items():
        if id(member) in shown:
            yield f"  {name}: same as {shown[id(member)]}"
        elif not isinstance(member, Parameter):
            shown[id(member)] = prefix + name
            first, *rest = outline(member, f"{prefix}{name}/", shown)
            yield from (f"  {line}" for line in (f"{name}: {first}", *rest))


def _counts(layer: Layer) -> str:
    params = list(layer.params())
    sized = [param for param in params if param._raw is not None]
    text = f", {sum(param.size for param in sized):,} parameters" if params else ""
    if fixed := sum(param.size for param in sized if not param.requires_grad):
        text += f" ({fixed:,} not trained)"
    return text + (" so far" if len(sized) < len(params) else "")


def table(model: Layer, specs: Sequence[Any]) -> str:
    """Each layer's output shape and number of parameters, for inputs that `specs` describe."""
    for spec in specs:
        if not (hasattr(spec, "shape") and hasattr(spec, "dtype")):
            raise TypeError(f"summary: describe each input as Spec(shape, dtype), not {spec!r}")
    run = _DryRun(gpu=any(cuda.is_cupy(param._raw) for param in model.params()))
    model = run.call(model, specs)
    layers = list(copies.named_layers(model))[1:]
    rows = [("Layer", "Type", "Output shape", "Parameters")]
    for name, layer in [*layers, ("Total", model)]:
        rows.append((name, type(layer).__name__, run.shapes.get(id(layer), "-"), _size(layer)))
    header, *body, total = aligned(rows, "<<<>")
    rule = "-" * len(header)
    return "\n".join([header, rule, *body, rule, total] if body else [header, rule, total])


def _size(layer: Layer) -> str:
    """With a "+" if some weights would only be created in a later call."""
    params = list(layer.params())
    sizes = [param.size for param in params if param._raw is not None]
    return f"{sum(sizes):,}" + "+" * (len(sizes) < len(params))


class _DryRun:
    """Calls copies of layers on stand-ins, which are arrays with a shape and no values.

    Attributes:
        copy_of: By the id of a layer, the layer and the copy that is called in its place.
        shapes: By the id of a copy, the shapes that it returned.
    """

    def __init__(self, gpu: bool) -> None:
        from dezero.ir import Trace  # not at the top, to keep `import dezero` quick

        self.trace, self.gpu = Trace(keep=lambda kernel, args: False), gpu
        self.copy_of: dict[int, tuple[Layer, Layer]] = {}
        self.shapes: dict[int, str] = {}

    def call(self, model: Layer, specs: Sequence[Any]) -> Layer:
        """Call a copy of `model`, and return that copy."""
        model = self._copy(model)
        random_state = np.random.get_state()  # a program's own lazy layer may draw its weights
        token = dry_run.set(self)
        try:
            with placeholders():
                model(*[Variable(self._stand_in(spec)) for spec in specs])
        finally:
            dry_run.reset(token)
            np.random.set_state(random_state)
        return model

    def forward(self, layer: Layer, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """What `layer.forward` would return. A layer from outside the model is copied too."""
        layer = self._copy(layer)
        outputs = layer.forward(*inputs, **options)
        found = [str(y.shape) for y in trees.leaves(outputs) if hasattr(y, "shape")]
        self.shapes[id(layer)] = ", ".join(found)
        return outputs

    def _copy(self, layer: Layer) -> Layer:
        if id(layer) not in self.copy_of:
            params = [Parameter(self._detached(p._raw), p.name) for p in layer.params()]
            new = copies.with_params(layer, params, copy_rest=self._detached)
            self.copy_of[id(layer)] = (layer, new)
            self.copy_of.update({id(x): (x, x) for _, x in copies.named_layers(new)})
        return self.copy_of[id(layer)][1]

    def _detached(self, x: Any) -> Any:
        """What a copy holds in place of `x`, so that a call cannot change `x`."""
        if (isinstance(x, np.ndarray) or cuda.is_cupy(x)) and is_supported(x.dtype):
            return self._stand_in(x)
        if isinstance(x, Variable):
            return Variable(self._detached(x._raw), x.name)
        if isinstance(x, np.random.Generator | np.random.RandomState):
            return copy.deepcopy(x)
        return copy.copy(x) if isinstance(x, list | dict | set | deque) else x

    def _stand_in(self, like: Any) -> Any:
        return self.trace.input(tuple(like.shape), like.dtype, self.gpu)
