"""Layer: a callable that holds Parameters and other layers."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import compress
from typing import Any
from weakref import ref

from dezero.core.config import layer_scope
from dezero.core.variable import Parameter, Variable


class _LastCall:
    """Like a property, but it gives way to a layer's own attribute of the same name."""

    def __init__(self, part: int) -> None:
        self.part = part

    def __get__(self, layer: Any, owner: Any = None) -> Any:
        return self if layer is None else list(layer._last_call[self.part])


class Layer:
    """Subclass this and define `forward`, which may take and return anything.

    Parameters and layers are found in attributes, and in lists, tuples and dicts held there, each
    time they are asked for: adding, replacing or deleting one takes effect at once.

    Attributes:
        inputs: Weak references to the arrays and Variables that the last call took.
        outputs: Weak references to those that it returned.
    """

    _last_call: Any = ((), ())
    inputs, outputs = _LastCall(0), _LastCall(1)

    def forward(self, *inputs: Any, **options: Any) -> Any:
        """Compute the layer's result."""
        raise NotImplementedError(f"{type(self).__name__} defines no forward")

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        """Run `forward`."""
        token = layer_scope.set((layer_scope.get(), ref(self), type(self).__name__))
        try:
            outputs = self.forward(*inputs, **options)
        finally:
            layer_scope.reset(token)
        if type(outputs) is Variable and len(inputs) == 1 and type(inputs[0]).__weakrefoffset__:
            call = _Call(((ref(inputs[0]),), (ref(outputs),)))
        else:
            results = outputs if type(outputs) in (tuple, list) else (outputs,)
            call = _Call((_references(inputs), _references(results)))
        self.__dict__["_last_call"] = call
        return outputs

    def members(self) -> Iterator[tuple[str, Parameter | Layer]]:
        """The Parameters and layers held directly, with their names, in definition order."""
        attributes = {id(value): name for name, value in reversed(vars(self).items())}
        for name, value in vars(self).items():
            for path, member in _search(name, value, set()):
                # The book's models list layers that are attributes too: that name is the key.
                yield (path if member is value else attributes.get(id(member), path)), member

    def named_params(self) -> Iterator[tuple[str, Parameter]]:
        """Each Parameter once, in definition order, with a path such as `l0/W`."""
        return self._named_params("", {id(self)})

    def _named_params(self, prefix: str, seen: set[int]) -> Iterator[tuple[str, Parameter]]:
        for name, member in self.members():
            if id(member) not in seen:
                seen.add(id(member))
                if isinstance(member, Parameter):
                    yield prefix + name, member
                else:
                    yield from member._named_params(f"{prefix}{name}/", seen)

    def params(self) -> Iterator[Parameter]:
        """Each Parameter once, in definition order."""
        params: list[Parameter] = []  # named_params without the names, as it runs at every step
        _gather(self.__dict__.values(), {id(self)}, params)
        return iter(params)

    def cleargrads(self) -> None:
        """Forget the gradient of every Parameter."""
        for param in self.params():
            param.cleargrad()

    def to_cpu(self) -> None:
        """Move every Parameter to NumPy."""
        for param in self.params():
            param.to_cpu()

    def to_gpu(self) -> None:
        """Move every Parameter to CuPy."""
        for param in self.params():
            param.to_gpu()

    def __getstate__(self) -> dict[str, Any]:
        """Copies and pickles leave the references to the last call behind."""
        return {name: v for name, v in vars(self).items() if name != "_last_call"}


class _Call(tuple[Any, ...]):
    """Weak references to what a call took, and to what it returned."""

    __slots__ = ()


def _references(values: Any) -> list[ref[Any]]:
    return [ref(value) for value in values if type(value).__weakrefoffset__]


class _Roles(dict[type, type | None]):
    """For each type: which of Parameter, Layer, dict, list or tuple it is, or None."""

    def __missing__(self, kind: type) -> type | None:
        bases = (Parameter, Layer, dict, list, tuple)
        self[kind] = role = next((base for base in bases if issubclass(kind, base)), None)
        return role


_roles = _Roles({_Call: None})


def _gather(values: Any, seen: set[int], params: list[Parameter]) -> None:
    if len(values) > 32:  # Filter at C speed, so that a long log or a vocabulary stays cheap.
        values = compress(values, map(_roles.__getitem__, map(type, values)))
    for value in values:
        role = _roles[type(value)]
        if role is not None and id(value) not in seen:
            seen.add(id(value))
            if role is Parameter:
                params.append(value)
            elif role is Layer:
                _gather(value.__dict__.values(), seen, params)
            else:
                _gather(value.values() if role is dict else value, seen, params)


def _search(path: str, value: Any, seen: set[int]) -> Iterator[tuple[str, Parameter | Layer]]:
    role = _roles[type(value)]
    if role is Parameter or role is Layer:
        yield path, value
    elif role is not None and id(value) not in seen:
        seen.add(id(value))
        for key, item in value.items() if role is dict else enumerate(value):
            yield from _search(f"{path}/{key}", item, seen)
