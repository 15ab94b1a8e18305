"""Copies of a layer that hold other Parameters, as `grad`, `vmap` and `summary` need them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from types import CellType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from dezero import trees
from dezero.core.operation import Identity
from dezero.core.variable import Parameter, Variable

if TYPE_CHECKING:
    from dezero.layers.layer import Layer


def named_layers(
    layer: Layer, path: str = "", seen: set[int] | None = None
) -> Iterator[tuple[str, Layer]]:
    """`layer`, then each layer below it once, with a path such as `body/l0`."""
    seen = set() if seen is None else seen
    seen.add(id(layer))
    yield path, layer
    for name, member in layer.named_members():
        if not isinstance(member, Parameter) and id(member) not in seen:
            yield from named_layers(member, f"{path}/{name}" if path else name, seen)


def with_params(
    layer: Layer, values: Sequence[Any], copy_rest: Callable[[Any], Any] = lambda x: x
) -> Layer:
    """A copy of `layer` and of the layers in it, with `values` in place of its Parameters.

    What does not lead to a Parameter or a layer is shared. To change that, give `copy_rest`.
    """
    params = zip(layer.params(), values, strict=True)
    copies = {id(old): _as_parameter(x, old) for old, x in params}
    originals = [original for _, original in named_layers(layer)]
    for original in originals:
        copies[id(original)] = object.__new__(type(original))
    for original in originals:
        for name, value in original.__getstate__().items():
            vars(copies[id(original)])[name] = _copy_of(value, copies, copy_rest)
    return copies[id(layer)]


def _as_parameter(x: Any, old: Parameter) -> Any:
    """`x` as a Parameter, so that `params()` finds it in the copy."""
    if isinstance(x, Parameter) or not hasattr(x, "__array_function__"):  # such as None
        return x
    if not isinstance(x, Variable) or x._raw is None:
        return Parameter(x._raw if isinstance(x, Variable) else x, old.name, old.requires_grad)
    param = Identity()(x)  # a Variable of our own, through which gradients reach x
    param.__class__, param.name, param.requires_grad = Parameter, old.name, old.requires_grad
    return param


def _copy_of(value: Any, copies: dict[int, Any], copy_rest: Callable[[Any], Any]) -> Any:
    """`value`, or a copy of it if it refers to one of the objects whose ids are in `copies`.

    Functions count too: a lambda that kept using the original layer would get no gradient.
    """
    if id(value) not in copies:
        parts = _parts(value)
        if parts is None:
            return copy_rest(value)
        copies[id(value)] = value  # it may contain itself
        new = [_copy_of(part, copies, copy_rest) for part in parts]
        changed = any(a is not b for a, b in zip(parts, new, strict=True))
        copies[id(value)] = _with_parts(value, new) if changed else copy_rest(value)
    return copies[id(value)]


def _parts(value: Any) -> Sequence[Any] | None:
    """What a container holds or a function refers to. None for any other object."""
    if isinstance(value, list | tuple | dict):
        return [child for _, child in trees.children(value) or ()]
    if isinstance(value, MethodType):
        return [value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, FunctionType):
        return [value.__defaults__, value.__kwdefaults__, value.__closure__]
    if isinstance(value, CellType) and value != CellType():  # an empty cell has no contents
        return [value.cell_contents]
    return None


def _with_parts(value: Any, parts: list[Any]) -> Any:
    """An object like `value` whose `_parts` are `parts`."""
    if isinstance(value, list | tuple | dict):
        return trees.with_children(value, parts)
    if isinstance(value, MethodType):
        return MethodType(value.__func__, parts[0])
    if isinstance(value, functools.partial):
        function, args, keywords = parts
        return functools.partial(function, *args, **keywords)
    if isinstance(value, CellType):
        return CellType(parts[0])
    defaults, keyword_defaults, closure = parts
    function = FunctionType(value.__code__, value.__globals__, value.__name__, defaults, closure)
    function.__kwdefaults__ = keyword_defaults
    return function
