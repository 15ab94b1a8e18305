"""Batched: a stand-in that looks like one example and holds all of them. `vmap` is made of it."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from dezero import cuda
from dezero.cuda import Array
from dezero.dtypes import PYTHON_NUMBERS
from dezero.ir.program import Primitive
from dezero.ir.standin import StandIn
from dezero.kernels.reduction import Shape
from dezero.trees import contents, replace_contents

rules: dict[Any, Callable[..., Any]] = {}
"""Batch rules, by primitive, by its kind, by NumPy function or by kernel.

`batching.py`, `batching_kernels.py` and, for general functions, `autodiff/batching.py` fill it.
"""

_serial = itertools.count()
_PLAIN = (np.ndarray, np.float32, np.float64)


class BatchingError(TypeError):
    """Code under `vmap` needs the values of a single example."""


class Level:
    """The batch axis of one call of `vmap`.

    Attributes:
        size: The number of examples.
        priority: Greater for later calls, whose stand-ins hold those of earlier ones.
        open: The call is still running.
        composing: The NumPy functions that are being broken into smaller ones right now.
    """

    def __init__(self, size: int) -> None:
        self.size, self.open = size, True
        self.composing: set[Any] = set()
        self.priority = 120 + next(_serial) * 1e-10

    def wrap(self, data: Array) -> Array:
        """An array (size, ...) as a batch of examples (...)."""
        if isinstance(data, Batched) and data.level.priority > self.priority:
            return Batched(self.wrap(data.data.swapaxes(0, 1)), data.level)
        return Batched(data, self)

    def unwrap(self, x: Array) -> Array:
        """The array (size, ...) of all examples. What they share is repeated, as a view."""
        if self.owns(x):
            return x.data
        if isinstance(x, Batched) and x.level.priority > self.priority:
            return Batched(self.unwrap(x.data).swapaxes(0, 1), x.level)
        return np.broadcast_to(x, (self.size, *x.shape))

    def aligned(self, x: Any, ndim: int) -> Any:
        """The examples of `x` with `ndim` axes each, ready to broadcast. A shared `x` as it is."""
        if not self.owns(x):
            return x
        missing = ndim - len(x.shape)
        return x.data.reshape(self.size, *(1,) * missing, *x.shape) if missing else x.data

    def owns(self, x: Any) -> bool:
        """Whether `x` is a stand-in of this level."""
        return isinstance(x, Batched) and x.level is self

    def loop(self, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
        """Call `function` once per example: the batch rule of whatever has no better one."""
        name = getattr(function, "__name__", "an operation")
        if not self.size:
            raise BatchingError(f"vmap: {name} runs once per example, so it needs at least one")

        def call(i: int) -> Any:
            own = replace_contents((args, options), lambda x: x.data[i] if self.owns(x) else x)
            return function(*own[0], **own[1])

        return self._stacked([call(i) for i in range(self.size)], name)

    def _stacked(self, results: Any, name: str) -> Any:
        first = results[0]
        if isinstance(first, tuple | list):
            parts = [self._stacked(part, name) for part in zip(*results, strict=True)]
            return getattr(first, "_make", type(first))(parts)
        if not (hasattr(first, "ndim") or isinstance(first, PYTHON_NUMBERS)):
            return first
        if len(shapes := set(map(np.shape, results))) > 1:
            raise BatchingError(
                f"vmap: {name} gives the examples different shapes, {sorted(shapes)[:2]}. "
                "Select with np.where in place of a boolean index"
            )
        return self.wrap(np.stack(results))


class Batched(StandIn):
    """The examples `data[0]`, `data[1]`... at once. `data` may be a stand-in itself."""

    has_values = True

    def __init__(self, data: Array, level: Level) -> None:
        self.data = data
        self._describe(level, data.shape[1:], data)

    def _describe(self, level: Level, shape: Shape, like: Array) -> None:
        self.level, self.__array_priority__ = level, level.priority
        self.shape, self.dtype, self.array_module = shape, like.dtype, cuda.get_array_module(like)

    def total(self) -> Array:
        """The sum of the examples."""
        return self.data.sum(axis=0)

    def apply(self, primitive: Primitive, args: tuple[Any, ...], params: dict[str, Any]) -> Any:
        rule = rules.get(primitive.run if primitive.kind == "function" else primitive)
        rule = rule or rules[primitive.kind]
        return rule(self, primitive, *args, **params)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        # A short cut for most calls: operands of one shape need no lowering and no aligning.
        if method == "__call__" and not (options or ufunc.signature) and ufunc.nout == 1:
            operands = []
            for x in inputs:
                if isinstance(x, Batched) and x.level is self.level and x.shape == self.shape:
                    operands.append(x.data)
                elif type(x) in PYTHON_NUMBERS or (
                    type(x) in _PLAIN and x.shape in ((), self.shape)
                ):
                    operands.append(x)
                else:
                    break
            else:
                return Batched(ufunc(*operands), self.level)
        return super().__array_ufunc__(ufunc, method, *inputs, **options)

    def __array_kernel__(self, kernel: Any, args: tuple[Any, ...]) -> Any:
        if kernel in rules:
            return rules[kernel](self.level, *args)
        return rules["kernel"](self.level, kernel, args)

    def overwrite(self, new: Any) -> None:
        if not set(levels(new)) <= set(levels(self)):
            self.refuse("a write into an array that the examples share")
        self.data[...] = self.level.unwrap(new)

    def refuse(self, what: str) -> NoReturn:
        raise BatchingError(
            f"vmap: {what} is not possible on an array that differs from example to example. "
            "Choose with np.where, join with np.stack, and index an array from outside with "
            "dezero.functions.get_item. To write it into an array, `import dezero.numpy as np`, "
            "or write total = total + x for total += x"
        )


def _rebinding(update: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda self, other: update(self, other) if self.shape else NotImplemented


# An example without axes is a NumPy scalar, which `x += 1` replaces rather than changes.
for _name in [
    "__iadd__",
    "__isub__",
    "__imul__",
    "__itruediv__",
    "__ifloordiv__",
    "__imod__",
    "__ipow__",
]:
    setattr(Batched, _name, _rebinding(getattr(StandIn, _name)))


class Deferred(Batched):
    """A batch whose `total` costs less than its examples, so those are computed only on demand.

    Such is the gradient of weights that the examples share: a sum of outer products.
    """

    def __init__(
        self,
        level: Level,
        shape: Shape,
        like: Array,
        examples: Callable[[], Array],
        summed: Callable[[], Array],
    ) -> None:
        self._describe(level, shape, like)
        self._examples, self._summed = examples, summed

    @functools.cached_property
    def data(self) -> Array:
        return self._examples()

    def total(self) -> Array:
        return super().total() if "data" in vars(self) else self._summed()


def levels(x: Any) -> list[Level]:
    """The levels at which `x` is batched, latest first."""
    return [x.level, *levels(x.data)] if isinstance(x, Batched) else []


def concrete(x: Array) -> Array:
    """The array at the bottom of `x`, with one leading axis for each level."""
    return concrete(x.data) if isinstance(x, Batched) else x


@contextmanager
def reopened(arrays: Iterable[Any]) -> Iterator[None]:
    """Let code that a backward pass runs on `arrays` see them one example at a time again."""
    closed = {level for x in contents(list(arrays)) for level in levels(x) if not level.open}
    for level in closed:
        level.open = True
    try:
        yield
    finally:
        for level in closed:
            level.open = False
