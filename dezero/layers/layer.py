"""Layer: a callable that holds Parameters and other layers."""

from __future__ import annotations

import importlib
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import compress
from types import FunctionType, NoneType
from typing import Any, Self
from weakref import ref

from dezero import cuda
from dezero.core.config import layer_scope
from dezero.core.dispatch import table
from dezero.core.variable import Parameter, Variable
from dezero.cuda import Array
from dezero.layers import weights
from dezero.utils.storage import MAX_BYTES, ArrayFile, File, Layout, save_arrays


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
        usual = len(inputs) == 1 and not options
        token = layer_scope.set((layer_scope.get(), ref(self), type(self).__name__))
        try:
            outputs = self.forward(inputs[0]) if usual else self.forward(*inputs, **options)
        finally:
            layer_scope.reset(token)
        if usual and type(outputs) is Variable and type(inputs[0]).__weakrefoffset__:
            call = _Call(((ref(inputs[0]),), (ref(outputs),)))
        else:
            results = outputs if type(outputs) in (tuple, list) else (outputs,)
            call = _Call((_references(inputs), _references(results)))
        self.__dict__["_last_call"] = call
        return outputs

    def named_members(self) -> Iterator[tuple[str, Parameter | Layer]]:
        """The Parameters and layers held directly, with their names, in definition order."""
        attributes = {id(value): name for name, value in reversed(vars(self).items())}
        for name, value in vars(self).items():
            for path, member in _search(name, value, set()):
                own = path if member is value else attributes.get(id(member))
                yield self._member_name(path, own), member

    def _member_name(self, path: str, attribute: str | None) -> str:
        """The book's models list layers that are attributes too: that name is the key."""
        return attribute or path

    def named_params(self) -> Iterator[tuple[str, Parameter]]:
        """Each Parameter once, in definition order, with a path such as `l0/W`."""
        return self._named_params("", {id(self)})

    def _named_params(self, prefix: str, seen: set[int]) -> Iterator[tuple[str, Parameter]]:
        for name, member in self.named_members():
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

    def freeze(self) -> Self:
        """Compute no gradient for any Parameter, so that optimizers leave them all alone.

        Batch norm still updates its running statistics, unless it runs in `test_mode()`.
        """
        for param in self.params():
            if param.requires_grad:
                vars(param).update(requires_grad=False, _frozen=True)
                param.cleargrad()
        return self

    def unfreeze(self) -> Self:
        """Undo `freeze`. Constants, such as running statistics, stay constant."""
        for param in self.params():
            if vars(param).pop("_frozen", False):
                param.requires_grad = True
        return self

    def to_cpu(self) -> None:
        """Move every Parameter to NumPy."""
        for param in self.params():
            param.to_cpu()

    def to_gpu(self) -> None:
        """Move every Parameter to CuPy."""
        for param in self.params():
            param.to_gpu()

    def lazy_shape(self, name: str) -> tuple[int | None, ...] | None:
        """The shape that the first call will give the Parameter `name`, as far as it is known.

        A lazy layer overrides this, with None for an open length, so that loading can check it.
        """
        return None

    def state_dict(self) -> dict[str, Array | None]:
        """Each Parameter's own array under each of its names; None where it has no data yet."""
        return {name: slot.param._data for name, slot in _slots(self).items()}

    def load_state_dict(self, arrays: Mapping[str, Any], strict: bool = True) -> list[str]:
        """Copy arrays, named as `state_dict` names them, with the checks of `load_weights`."""
        values = {name: cuda.as_numpy(x) for name, x in arrays.items() if x is not None}
        layouts = dict.fromkeys(arrays) | {k: Layout(x.shape, x.dtype) for k, x in values.items()}
        title = f"the arrays do not fit this {type(self).__name__}"
        return weights.load(_slots(self), layouts, lambda k: values[k].copy(), strict, title)

    def save_weights(self, path: File) -> None:
        """Write every Parameter to a `.npz` or `.safetensors` file; other names get `.npz` added.

        If the save fails or is killed, a file that was there before stays whole.
        """
        save_arrays(weights.with_suffix(path), self.state_dict(), compress=True)

    def load_weights(
        self, path: File, strict: bool = True, max_bytes: int = MAX_BYTES
    ) -> list[str]:
        """Read what `save_weights` wrote. Each Parameter keeps its dtype and its device.

        Args:
            path: The file.
            strict: Raise a ValueError that lists every name or shape that does not match, and
                change nothing. False loads those that do match.
            max_bytes: Refuse a file whose arrays are larger than this in all (4 GiB).

        Returns:
            The names that did not match.
        """
        with ArrayFile(weights.with_suffix(path, must_exist=True), max_bytes) as file:
            title = f"{path} does not fit this {type(self).__name__}"
            return weights.load(_slots(self), file.layouts, file.read, strict, title)

    def summary(self, *specs: Any) -> None:
        """Print each layer's output shape and number of parameters, given a `Spec` per input.

        Nothing is computed, and lazy layers stay without weights.
        """
        importlib.import_module("dezero.compiler")  # It loads on demand, and serves this.
        print(table["summary"](self, *specs))

    def __repr__(self) -> str:
        return "\n".join(_outline(self, "", {id(self): "the whole"}))

    def __getstate__(self) -> dict[str, Any]:
        """Copies and pickles leave the references to the last call behind."""
        return {name: v for name, v in vars(self).items() if name != "_last_call"}


def _slot(layer: Layer, name: str, param: Parameter) -> weights.Slot:
    if param._data is None:
        return weights.Slot(param, layer.lazy_shape(name), getattr(layer, "dtype", None))
    return weights.Slot(param, param.shape, param.dtype)


def _slots(layer: Layer, outer: tuple[int, ...] = ()) -> dict[str, weights.Slot]:
    """Each Parameter under every path to it that runs through no layer twice."""
    slots: dict[str, weights.Slot] = {}
    outer = (*outer, id(layer))
    for name, member in layer.named_members():
        if isinstance(member, Parameter):
            found = {name: _slot(layer, name, member)}
        else:
            inner = {} if id(member) in outer else _slots(member, outer)
            found = {f"{name}/{path}": slot for path, slot in inner.items()}
        for path, slot in found.items():
            if slots.setdefault(path, slot).param is not slot.param:
                raise ValueError(f"{type(layer).__name__} has two Parameters named {path}")
    return slots


def _outline(layer: Layer, prefix: str, shown: dict[int, str]) -> Iterator[str]:
    """A line for `layer`, then indented ones for the layers in it."""
    members = dict(layer.named_members())
    shapes = [
        f"{name}={weights.format_shape(_slot(layer, name, x).shape)}"
        for name, x in members.items()
        if isinstance(x, Parameter)
    ]
    yield type(layer).__name__ + (f"({', '.join(shapes)})" if shapes else "") + _counts(layer)
    for name, member in members.items():
        if id(member) in shown:
            yield f"  {name}: same as {shown[id(member)]}"
        elif isinstance(member, Layer):
            shown[id(member)] = prefix + name
            first, *rest = _outline(member, f"{prefix}{name}/", shown)
            yield from (f"  {line}" for line in (f"{name}: {first}", *rest))


def _counts(layer: Layer) -> str:
    params = list(layer.params())
    sized = [param for param in params if param._data is not None]
    text = f", {sum(param.size for param in sized):,} parameters" if params else ""
    if fixed := sum(param.size for param in sized if not param.requires_grad):
        text += f" ({fixed:,} not trained)"
    return text + (" so far" if len(sized) < len(params) else "")


class _Call(tuple[Any, ...]):
    """Weak references to what a call took, and to what it returned."""

    __slots__ = ()


def _references(values: Any) -> list[ref[Any]]:
    return [ref(value) for value in values if type(value).__weakrefoffset__]


class _Roles(dict[type, type | None]):
    """For each type: which of Parameter, Layer, dict, list, tuple or partial it is, or None."""

    def __missing__(self, kind: type) -> type | None:
        bases = (Parameter, Layer, dict, list, tuple, partial)
        self[kind] = role = next((base for base in bases if issubclass(kind, base)), None)
        return role


_INERT: frozenset[type] = frozenset(
    {_Call, int, float, bool, str, type, NoneType, FunctionType, Variable}
)
_roles = _Roles(dict.fromkeys(_INERT))


def _gather(values: Any, seen: set[int], params: list[Parameter]) -> None:
    if len(values) > 32:  # Filter at C speed, so that a long log or a vocabulary stays cheap.
        values = compress(values, map(_roles.__getitem__, map(type, values)))
    for value in values:
        if type(value) not in _INERT and (key := id(value)) not in seen:
            seen.add(key)
            if type(value) is Parameter or (role := _roles[type(value)]) is Parameter:
                params.append(value)
            elif role is Layer:
                _gather(value.__dict__.values(), seen, params)
            elif role is partial:  # such as a checkpointed layer
                _gather(value.args, seen, params)
            elif role is not None:
                _gather(value.values() if role is dict else value, seen, params)


def _search(path: str, value: Any, seen: set[int]) -> Iterator[tuple[str, Parameter | Layer]]:
    role = _roles[type(value)]
    if role is Parameter or role is Layer:
        yield path, value
    elif role is partial:
        for i, item in enumerate(value.args):
            yield from _search(f"{path}/{i}" if i else path, item, seen)
    elif role is not None and id(value) not in seen:
        seen.add(id(value))
        for key, item in value.items() if role is dict else enumerate(value):
            yield from _search(f"{path}/{key}", item, seen)
