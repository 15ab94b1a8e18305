"""Layer: a callable that holds Parameters and other layers."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from itertools import compress
from typing import Any

from dezero.core.config import layer_scope
from dezero.core.variable import Parameter


class Layer:
    """Subclass this and define `forward`, which may take and return anything.

    Parameters and layers are found in attributes, and in lists, tuples and dicts held there, each
    time they are asked for: adding, replacing or deleting one takes effect at once.

    Attributes:
        inputs: Weak references to the arrays and Variables that the last call took.
        outputs: Weak references to those that it returned.
    """

    inputs: Any = ()
    outputs: Any = ()

    def forward(self, *inputs: Any, **options: Any) -> Any:
        """Compute the layer's result."""
        raise NotImplementedError(f"{type(self).__name__} defines no forward")

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        """Run `forward`."""
        token = layer_scope.set((layer_scope.get(), weakref.ref(self), type(self).__name__))
        try:
            outputs = self.forward(*inputs, **options)
        finally:
            layer_scope.reset(token)
        state = vars(self)
        state["inputs"] = _references(inputs)
        state["outputs"] = _references(outputs if type(outputs) in (tuple, list) else (outputs,))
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
        found: dict[int, Any] = {id(self): self}
        _gather(vars(self).values(), found)  # named_params without the names: it runs every step
        return iter([value for value in found.values() if _roles[type(value)] is Parameter])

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
        return {name: v for name, v in vars(self).items() if type(v) is not _References}


class _References(list[Any]):
    """Weak references to what a call took or returned."""


def _references(values: Any) -> _References:
    references = _References()
    for value in values:
        if type(value).__weakrefoffset__:
            references.append(weakref.ref(value))
    return references


class _Roles(dict[type, type | None]):
    """For each type: which of Parameter, Layer, dict, list or tuple it is, or None."""

    def __missing__(self, kind: type) -> type | None:
        bases = (Parameter, Layer, dict, list, tuple)
        self[kind] = role = next((base for base in bases if issubclass(kind, base)), None)
        return role


_roles = _Roles({_References: None})


def _of_interest(values: Any) -> Iterator[Any]:
    """Filters at C speed, so that a long log or a vocabulary kept on a layer stays cheap."""
    return compress(values, map(_roles.__getitem__, map(type, values)))


def _gather(values: Any, found: dict[int, Any]) -> None:
    for value in _of_interest(values):
        if id(value) not in found:
            found[id(value)] = value
            role = _roles[type(value)]
            if role is Layer:
                _gather(vars(value).values(), found)
            elif role is not Parameter:
                _gather(value.values() if role is dict else value, found)


def _search(path: str, value: Any, seen: set[int]) -> Iterator[tuple[str, Parameter | Layer]]:
    role = _roles[type(value)]
    if role is Parameter or role is Layer:
        yield path, value
    elif role is not None and id(value) not in seen:
        seen.add(id(value))
        for key, item in value.items() if role is dict else enumerate(value):
            yield from _search(f"{path}/{key}", item, seen)
