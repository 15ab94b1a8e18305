"""A Layer as a tree: its leaves are its Parameters, and rebuilding it makes a shallow copy."""

import copy
import functools
from collections.abc import Sequence
from types import CellType, FunctionType, MethodType
from typing import Any

from dezero.core.operation import Identity
from dezero.core.trees import register_tree
from dezero.core.variable import Parameter, Variable
from dezero.layers.layer import Layer


def _split(layer: Layer) -> tuple[list[Parameter], Layer]:
    return list(layer.params()), layer


def _rebuild(layer: Layer, leaves: Sequence[Any]) -> Layer:
    """Copies of `layer` and of the layers in it, which hold `leaves` and share all else."""
    params = list(layer.params())
    new = {id(old): _as_parameter(x, old) for old, x in zip(params, leaves, strict=True)}
    originals, pending = [], [layer]
    while pending:
        if id(original := pending.pop()) not in new:
            new[id(original)] = object.__new__(type(original))
            originals.append(original)
            pending.extend(x for _, x in original.named_members() if isinstance(x, Layer))
    for original in originals:
        attributes = {k: _substitute(v, new) for k, v in original.__getstate__().items()}
        vars(new[id(original)]).update(attributes)
    return new[id(layer)]


def _as_parameter(x: Any, old: Parameter) -> Any:
    """`x` as a Parameter, so that `params()` finds it in the copy."""
    if isinstance(x, Parameter) or not (
        isinstance(x, Variable) or hasattr(x, "__array_function__")
    ):
        return x
    if not isinstance(x, Variable) or x._data is None:
        return Parameter(x._data if isinstance(x, Variable) else x, old.name, old.requires_grad)
    param = Identity()(x)
    param.__class__, param.name, param.requires_grad = Parameter, old.name, old.requires_grad
    return param


def _substitute(value: Any, new: dict[int, Any]) -> Any:
    """`value`, or a copy of it if it refers to one of the objects that `new` replaces.

    Functions count too: a lambda that kept using the original layer would get no gradient.
    """
    if id(value) not in new:
        parts = _parts(value)
        if not parts:
            return value
        new[id(value)] = value  # it may contain itself
        replaced = [_substitute(part, new) for part in parts]
        if any(a is not b for a, b in zip(parts, replaced, strict=True)):
            new[id(value)] = _with_parts(value, replaced)
    return new[id(value)]


def _parts(value: Any) -> Sequence[Any]:
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, dict):
        return list(value.values())
    if isinstance(value, MethodType):
        return [value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, FunctionType):
        return [value.__defaults__, value.__kwdefaults__, value.__closure__]
    if isinstance(value, CellType) and value != CellType():  # an empty cell has no contents
        return [value.cell_contents]
    return ()


def _with_parts(value: Any, parts: list[Any]) -> Any:
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))(parts)
    if isinstance(value, dict):
        twin = copy.copy(value)
        twin.update(zip(value, parts, strict=True))
        return twin
    if isinstance(value, MethodType):
        return MethodType(value.__func__, parts[0])
    if isinstance(value, functools.partial):
        return functools.partial(parts[0], *parts[1], **parts[2])
    if isinstance(value, CellType):
        return CellType(parts[0])
    function = FunctionType(value.__code__, value.__globals__, value.__name__, parts[0], parts[2])
    function.__kwdefaults__ = parts[1]
    return function


register_tree(Layer, _split, _rebuild)
