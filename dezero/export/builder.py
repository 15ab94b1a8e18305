"""The ONNX graph that is being written, and what the rules write it with."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from dezero import optional
from dezero.cuda import Array

F = TypeVar("F", bound=Callable[..., Any])

OPSET = 20
"""Unless the model needs an operator that is newer."""

RULES: dict[Any, Callable[..., Any]] = {}
"""For a Kernel, or the name of another primitive: `rule(builder, *args, **params)`.

It gets Tensors in place of arrays, and returns a Tensor or a name, or a list for several results.
"""


def rule(*keys: Any) -> Callable[[F], F]:
    """Register the decorated function in `RULES`."""

    def register(function: F) -> F:
        RULES.update(dict.fromkeys(keys, function))
        return function

    return register


class NoForm(Exception):
    """This use of an operation has no ONNX form. The message, if any, says which use."""


@dataclass(frozen=True)
class Open:
    """An integer that depends on the batch size, by its value in each of the traces."""

    values: tuple[int, ...]

    def __mul__(self, other: Any) -> Any:
        others = other.values if isinstance(other, Open) else (other,) * len(self.values)
        return as_length([a * b for a, b in zip(self.values, others, strict=True)])

    __rmul__ = __mul__


def as_length(values: Sequence[int]) -> Any:
    """One integer if it is the same in all traces, and otherwise an Open."""
    return int(values[0]) if len(set(values)) == 1 else Open(tuple(map(int, values)))


@dataclass(eq=False)
class Tensor:
    """A value in the graph.

    Attributes:
        array: Its values, if it is a constant.
        source: What it is a reshaped form of, so that reshapes in a row become one or none.
    """

    name: str
    shape: tuple[Any, ...]
    dtype: np.dtype[Any]
    array: Array = None
    source: Tensor | None = None

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)


class Builder:
    """Collects nodes and constants.

    Attributes:
        sizes: The batch size of each trace.
        batch: The name of the batch size, an int64 of shape (1,).
        y: The shape and the dtype of the first result of the node at hand.
    """

    y: Tensor

    def __init__(self, sizes: Sequence[int]) -> None:
        self.onnx = optional.require("onnx", "onnx")
        self.sizes, self.batch, self.opset = sizes, "", OPSET
        self.nodes: list[Any] = []
        self.constants: dict[str, Array] = {}
        self._small: dict[Any, Tensor] = {}
        self._counter = itertools.count()

    def new_name(self, hint: str) -> str:
        """A name that no input or output can have."""
        return f"{hint}:{next(self._counter)}"

    def op(self, kind: str, *inputs: Any, results: int = 1, **attributes: Any) -> Any:
        """Add a node, and return the name of its result or a list of them.

        An input is a Tensor, a name, None, an array, or a list of integers that may be Open.
        """
        names, outputs = list(map(self.name, inputs)), [self.new_name(kind) for _ in range(results)]
        self.nodes.append(self.onnx.helper.make_node(kind, names, outputs, **attributes))
        return outputs[0] if results == 1 else outputs

    def name(self, x: Any) -> str:
        """The name of anything that `op` takes as an input."""
        if x is None or isinstance(x, str):
            return x or ""
        if isinstance(x, list | tuple):
            if any(isinstance(n, Open) for n in x):
                parts = [self._computed(n) if isinstance(n, Open) else [n] for n in x]
                return str(self.op("Concat", *parts, axis=0))
            x = np.array(x, np.int64)
        return self.tensor(x).name

    def _computed(self, n: Open) -> str:
        slope = (n.values[1] - n.values[0]) // (self.sizes[1] - self.sizes[0] or 1)
        offset = n.values[0] - slope * self.sizes[0]
        if n.values != tuple(slope * size + offset for size in self.sizes):
            raise NoForm("with a length that is no multiple of the open batch size plus a constant")
        name = self.batch if slope == 1 else self.op("Mul", self.batch, [slope])
        return self.op("Add", name, [offset]) if offset else name

    def tensor(self, x: Any, dtype: Any = None, hint: str = "constant") -> Tensor:
        """A Tensor, an array or a number as a Tensor, converted to `dtype` if that is given."""
        if isinstance(x, Open):
            x = Tensor(self.op("Squeeze", [x]), (), np.dtype(np.int64))
        if isinstance(x, Tensor):
            if dtype is None or x.dtype == dtype:
                return x
            if x.array is None:
                return Tensor(self.cast(x, dtype), x.shape, np.dtype(dtype))
            x, hint = x.array, x.name.rpartition(":")[0]
        array = np.asarray(x, dtype)
        key = (array.dtype, array.shape, array.tobytes()) if array.size <= 16 else None
        if key in self._small and hint == "constant":
            return self._small[key]
        made = Tensor(self.new_name(hint), array.shape, array.dtype, array)
        self.constants[made.name] = array
        return self._small.setdefault(key, made) if key and hint == "constant" else made

    def code(self, dtype: Any) -> int:
        """ONNX's number for a dtype."""
        return int(self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def cast(self, x: Any, dtype: Any) -> str:
        """The name of `x` converted to `dtype`."""
        return str(self.op("Cast", x, to=self.code(dtype)))

    def within(self, dtype: Any, kind: str, *inputs: Any, **attributes: Any) -> str:
        """`op` on inputs that are converted to `dtype`, with a result in the dtype of `y`."""
        inputs = tuple(self.tensor(x, dtype) if isinstance(x, Tensor) else x for x in inputs)
        return self.narrowed(self.op(kind, *inputs, **attributes), dtype)

    def single(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """`op` for an operator that runtimes have only in float32."""
        return self.within(np.float32, kind, *inputs, **attributes)

    def narrowed(self, name: str, dtype: Any) -> str:
        """A result that was computed in `dtype`, in the dtype of `y`."""
        return name if self.y.dtype == dtype else self.cast(name, self.y.dtype)

    def reshape(self, x: Tensor, shape: Sequence[Any]) -> Tensor:
        """`x` in a shape whose lengths may be Open."""
        x, shape = x.source or x, tuple(shape)
        if x.shape == shape:
            return x
        is_open = [isinstance(n, Open) for n in shape]
        if x.array is not None:
            return self.tensor(x.array.reshape(shape), hint=x.name.rpartition(":")[0])
        if 0 in shape:
            name = self.op("Reshape", x, shape, allowzero=1)
        else:  # The runtime works out one length, which spares the graph its arithmetic.
            free = is_open.index(True) if any(is_open) else None
            name = self.op("Reshape", x, [-1 if i == free else n for i, n in enumerate(shape)])
        return Tensor(name, shape, x.dtype, source=x)

    def transpose(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        """`x` with its axes in this order."""
        if list(axes) == sorted(axes):
            return x
        shape = tuple(x.shape[i] for i in axes)
        return Tensor(self.op("Transpose", x, perm=list(map(int, axes))), shape, x.dtype)

    def take_needed(self, results: Sequence[str]) -> list[Any]:
        """The nodes so far that `results` depend on, in order."""
        needed, kept = set(results), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.output):
                needed.update(names_read([node]))
                kept.append(node)
        return kept[::-1]


def names_read(nodes: Sequence[Any]) -> set[str]:
    """The inputs of these nodes, and of those in their subgraphs."""
    inner = [names_read(a.g.node) for node in nodes for a in node.attribute if a.HasField("g")]
    return {name for node in nodes for name in node.input}.union(*inner)
