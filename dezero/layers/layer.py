"""Layer: a callable that holds Parameters and other layers."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import Any, Self
from weakref import ref

import numpy as np

from dezero import cuda, trees
from dezero.core.config import layer_scope
from dezero.core.node import Node
from dezero.core.variable import Parameter, Variable, VariableRef
from dezero.cuda import Array
from dezero.dtypes import is_float
from dezero.ir.tracer import active
from dezero.layers import copies, hooks, summary, weights
from dezero.layers.assignments import warn_if_not_trained
from dezero.layers.buffer import Buffer
from dezero.utils.storage import MAX_BYTES, ArrayFile, File, Layout, save_arrays


class _References(tuple["ref[Any]", ...]):
    """Weak references. Unlike a plain tuple, this class is not searched for Parameters."""

    __slots__ = ()


def _refer_to(values: Any) -> Any:
    """Weak references to one value, or to those in a tuple or a list. Numbers cannot have one."""
    if type(values) is Variable:
        return ref(values._node)  # which lives as long as the graph needs it
    if type(values) in (tuple, list):
        return _References([_refer_to(x) for x in values if type(x).__weakrefoffset__])
    return ref(values) if type(values).__weakrefoffset__ else _References()


class _LastCall:
    """`inputs` or `outputs`. Unlike a property, it lets a layer have an attribute of that name."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.attribute = f"_last_{name}"

    def __get__(self, layer: Any, owner: Any = None) -> Any:
        if layer is None:
            return self
        held = vars(layer).get(self.attribute, ())
        held = [held] if type(held) is ref else held
        return [VariableRef(x()) if isinstance(x(), Node) else x for x in held]


LAST_CALL = ("_last_inputs", "_last_outputs")
"""The attributes in which a layer remembers its last call. They are not part of its state."""


class Layer:
    """Subclass this and define `forward`, which may take and return anything.

    Parameters and layers are found in attributes, and in lists, tuples and dicts held there, each
    time they are asked for: adding, replacing or deleting one takes effect at once.

    Attributes:
        inputs: Weak references to the arrays and Variables that the last call took.
        outputs: Weak references to those that it returned.
    """

    inputs = _LastCall()
    outputs = _LastCall()
    _forward_hooks: tuple[hooks.Hook, ...] = ()

    def forward(self, *inputs: Any, **options: Any) -> Any:
        """Compute the layer's result."""
        raise NotImplementedError(f"{type(self).__name__} defines no forward")

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        """Run `forward`."""
        token = layer_scope.set((layer_scope.get(), ref(self), type(self).__name__))
        try:
            if (dry_run := summary.dry_run.get()) is not None:
                outputs = dry_run.forward(self, inputs, options)
            elif self._forward_hooks:
                outputs = hooks.forward_with_hooks(self, inputs, options)
            elif options or len(inputs) != 1:
                outputs = self.forward(*inputs, **options)
            else:
                outputs = self.forward(inputs[0])  # Python makes a call without * much faster
        finally:
            layer_scope.reset(token)
        attributes = self.__dict__
        attributes["_last_inputs"] = _refer_to(inputs[0] if len(inputs) == 1 else inputs)
        attributes["_last_outputs"] = _refer_to(outputs)
        return outputs

    def __setattr__(self, name: str, value: Any) -> None:
        held = self.__dict__.get(name)
        if isinstance(held, Buffer) and not isinstance(value, Parameter | Layer | None):
            return held.replace(value)
        # During a call, layers assign Variables as their state, such as an RNN's `h`.
        if layer_scope.get() is None and isinstance(value, Variable | np.ndarray):
            warn_if_not_trained(self, name, value)
        if (trace := active.get()) and trace.writes is not None and hasattr(self, name):
            trace.writes.append((self, name, getattr(self, name)))  # a compiled loop carries it
        super().__setattr__(name, value)

    def register_forward_hook(self, hook: Callable[..., Any]) -> hooks.HookHandle:
        """Call `hook(layer, inputs, output)` after each `forward`. It may return another output.

        The result has `remove()`, and can be used in a `with` block.

        >>> from dezero.layers import Linear
        >>> layer = Linear(3)
        >>> with layer.register_forward_hook(lambda layer, inputs, y: print(y.shape)):
        ...     y = layer(np.ones((5, 2)))
        (5, 3)
        """
        return hooks.HookHandle(self, hooks.Hook(hook, before=False))

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> hooks.HookHandle:
        """Call `hook(layer, inputs)` before each `forward`. It may return other inputs."""
        return hooks.HookHandle(self, hooks.Hook(hook, before=True))

    def named_layers(self) -> Iterator[tuple[str, Layer]]:
        """This layer under the empty path, then each below it once, with a path like `body/l0`."""
        return copies.named_layers(self)

    def named_members(self) -> Iterator[tuple[str, Parameter | Layer]]:
        """The Parameters and layers held directly, with their names, in definition order."""
        attributes = {id(value): name for name, value in reversed(vars(self).items())}
        for name, value in vars(self).items():
            for path, member in find_members(value, name):
                own = path if member is value else attributes.get(id(member))
                yield self._member_name(path, own), member

    def _member_name(self, path: str, attribute: str | None) -> str:
        """A layer that is in a list and is an attribute too gets the attribute's name."""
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
        params: dict[Parameter, None] = {}  # an ordered set
        _collect_params(self.__dict__.values(), {id(self)}, params)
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
                param.requires_grad, vars(param)["_frozen"] = False, True
                param.cleargrad()
        return self

    def unfreeze(self) -> Self:
        """Undo `freeze`. Constants, such as running statistics, stay constant."""
        for param in self.params():
            if vars(param).pop("_frozen", False):
                param.requires_grad = True
        return self

    def astype(self, dtype: Any) -> Self:
        """Convert every floating Parameter and its gradient, in place. Integers stay as they are.

        A lazy layer will create its weights in `dtype`. Returns the layer itself.
        """
        if dtype is None or not is_float(dtype):
            raise TypeError(f"astype: weights need a floating dtype, not {dtype!r}")
        variables = [x for param in self.params() for x in (param, param._grad) if x is not None]
        floats = [x for x in variables if x._raw is not None and is_float(x.dtype)]
        try:
            with np.errstate(over="raise"):
                converted = [(x, x._raw.astype(dtype)) for x in floats if x.dtype != dtype]
        except FloatingPointError:
            raise ValueError(
                f"astype: some values are too large for {np.dtype(dtype)}, so nothing was converted"
            ) from None
        for x, data in converted:
            x.data = data
        for _, layer in copies.named_layers(self):
            if is_float(vars(layer).get("dtype", int)):  # None counts as float64
                vars(layer)["dtype"] = np.dtype(dtype).type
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
        return {name: slot.param._raw for name, slot in weights.slots_of(self).items()}

    def load_state_dict(self, arrays: Mapping[str, Any], strict: bool = True) -> list[str]:
        """Copy arrays, named as `state_dict` names them, with the checks of `load_weights`."""
        values = {name: cuda.as_numpy(x) for name, x in arrays.items() if x is not None}
        layouts = dict.fromkeys(arrays) | {k: Layout(x.shape, x.dtype) for k, x in values.items()}
        title = f"the arrays do not fit this {type(self).__name__}"
        slots = weights.slots_of(self)
        return weights.load(slots, layouts, lambda name: values[name].copy(), strict, title)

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
            return weights.load(weights.slots_of(self), file.layouts, file.read, strict, title)

    def summary(self, *specs: Any) -> None:
        """Print each layer's output shape and number of parameters, given a `Spec` per input.

        Nothing is computed, and lazy layers stay without weights.
        """
        print(summary.table(self, specs))

    def __repr__(self) -> str:
        return "\n".join(summary.outline(self, "", {id(self): "the whole"}))

    def __getstate__(self) -> dict[str, Any]:
        """Copies and pickles leave the references to the last call behind."""
        return {name: v for name, v in vars(self).items() if name not in LAST_CALL}


# As a tree, a layer's leaves are its Parameters, and rebuilding it makes a copy.
trees.register_tree(
    Layer,
    flatten=lambda layer: (list(layer.params()), layer),
    unflatten=copies.with_params,
    keys=lambda layer: [name for name, _ in layer.named_params()],
)


def find_members(value: Any, name: str = "") -> Iterator[tuple[str, Parameter | Layer]]:
    """The Parameters and layers in the value of the attribute `name`, each with its path."""
    seen = set()

    def look_inside(node: Any) -> trees.Children | None:
        if not issubclass(type(node), list | tuple | dict | partial):
            return None
        if isinstance(node, partial):  # A checkpointed layer keeps the name that it has without.
            return [(i or _NO_KEY, item) for i, item in enumerate(node.args)]
        if id(node) in seen:
            return []
        seen.add(id(node))
        return trees.children(node)

    for keys, leaf in trees.paths(value, look_inside, start=(name,)):
        if issubclass(type(leaf), Parameter | Layer):
            yield "/".join(f"{key}" for key in keys if key is not _NO_KEY), leaf


_NO_KEY = object()

_without_params: set[type] = {_References}
"""The classes that are known to hold no Parameters. It grows as other classes are met."""

_LONG_LIST = 32


def _collect_params(values: Collection[Any], seen: set[int], params: dict[Parameter, None]) -> None:
    """The search of `find_members`, through all layers. It runs at each step: no names are made."""
    if len(values) > _LONG_LIST and _without_params.issuperset(map(type, values)):
        return  # a log of losses or a vocabulary, passed over without a loop in Python
    for value in values:
        cls = type(value)
        if cls in _without_params:
            continue
        if cls is Parameter or issubclass(cls, Parameter):
            params[value] = None
        elif id(value) not in seen:
            seen.add(id(value))
            if issubclass(cls, Layer):
                _collect_params(value.__dict__.values(), seen, params)
            elif issubclass(cls, dict):
                _collect_params(value.values(), seen, params)
            elif issubclass(cls, (list, tuple)):
                _collect_params(value, seen, params)
            elif issubclass(cls, partial):
                _collect_params(value.args, seen, params)
            else:
                _without_params.add(cls)
