"""Traces a model for export. The model is left as it was."""

import contextvars
import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dezero import cuda, trees
from dezero.core.config import no_grad, test_mode
from dezero.core.variable import Variable, as_input, raw
from dezero.cuda import Array
from dezero.export.builder import RULES
from dezero.ir import Program, Trace
from dezero.ir.errors import users_line
from dezero.ir.program import Layout, Primitive, Value
from dezero.ir.tracer import Tracer, active
from dezero.layers import Layer


def fingerprint(array: Array) -> Any:
    """Equal for arrays that have the same values."""
    values = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return array.shape, array.dtype, hashlib.sha256(values.data).digest()


class Recording(Trace):
    """A Trace that keeps the kernels that have rules, and the user's line of each Value.

    Attributes:
        arrays: One copy of each distinct constant, which several Recordings may share.
        results: Where each output is in what the function returned.
    """

    def __init__(self, arrays: dict[Any, Array]) -> None:
        super().__init__(keep=lambda kernel, args: kernel in RULES)
        self.arrays, self.writes = arrays, []
        self.lines: dict[Value, str] = {}
        self.results: list[trees.Path] = []

    def value_of(self, x: Any) -> Any:
        if cuda.is_cupy(x):
            raise ValueError("export_onnx: the model reads an array on a GPU. Move it to the CPU")
        if type(x) is Tracer or not isinstance(x, np.ndarray):
            return super().value_of(x)
        if (key := fingerprint(x)) not in self.arrays:
            self.arrays[key] = np.array(x, order="C")
        value = Value(x.shape, x.dtype)
        self.constants[value] = self.arrays[key]
        return value

    def record(self, primitive: Primitive, args: tuple[Any, ...], params: dict[str, Any]) -> Any:
        result = super().record(primitive, args, params)
        self.lines.update(dict.fromkeys(self.nodes[-1].outputs, users_line()))
        return result

    def run(
        self, f: Callable[..., Any], call: Callable[..., Any], inputs: Sequence[Layout]
    ) -> Program:
        """Record `call(*arrays)`, which calls `f`, in test mode."""
        xs = [self.input(*layout) for layout in inputs]
        params = [(p, p._node, p._raw) for p in f.params()] if isinstance(f, Layer) else []
        if any(cuda.is_cupy(data) for *_, data in params):
            raise ValueError("export_onnx: the model is on a GPU. Call model.to_cpu() first")

        def traced() -> Any:
            active.set(self)
            with no_grad(), test_mode():
                return call(*xs)

        try:
            found = list(trees.paths(contextvars.copy_context().run(traced)))
            if not found:
                raise ValueError("export_onnx: the model returns no array")
            self.results = [path for path, _ in found]
            return self.program([raw(as_input(y)) for _, y in found])
        finally:
            self.open = False
            self._put_back(params)

    def _put_back(self, params: list[Any]) -> None:
        """State such as an LSTM's `h` now holds stand-ins. Lazy layers keep their new weights."""
        oldest = {
            (id(owner), name): (owner, name, x) for owner, name, x in (self.writes or [])[::-1]
        }
        for owner, name, old in oldest.values():
            if name and any(map(_is_traced, trees.leaves(getattr(owner, name, None), (Layer,)))):
                vars(owner)[name] = old
        for param, node, data in params:
            if _is_traced(param):
                param._node, node.data = node, data


def _is_traced(x: Any) -> bool:
    return type(x._raw if isinstance(x, Variable) else x) is Tracer
