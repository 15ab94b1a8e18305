"""Operation: a Function whose derivative is stated once and serves every mode.

A derivative is written in NumPy calls. In a first-order pass they run on raw arrays; with
`create_graph` and in forward mode the same lines run on Variables, which NumPy dispatches to.
The families below derive forward mode from it.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from dezero import dtypes
from dezero.core.backward import BackwardPass
from dezero.core.function import Function
from dezero.core.node import NUMBERS, Node, Number
from dezero.core.variable import Variable, as_input
from dezero.cuda import Array

registry: list[type[Operation]] = []
"""Every subclass of Operation that has a forward."""


class Operation(Function):
    """The base of the built-in operations.

    Define `gx(gy, y, x)` for one input, or `gx0(gy, y, x0, x1)`, `gx1(...)` and so on for several:
    only those that are needed get called. Where the gradients share work, override `vjp` instead.
    With several outputs, `gy` and `y` are tuples.

    A gradient may keep the broadcast shape, which the engine sums back. It must be `gy`, a view,
    or a new array for that input alone, never an input or something kept: the engine may write
    to it. A rule must not write to `gy`.

    What `forward` keeps for backward goes in `cache`. That is None when the derivative runs on
    Variables, to which it would be a constant.

    Complex inputs are refused unless `takes_complex` is set. The rule of a holomorphic function
    then holds as it is; in general it must satisfy Re(sum(gx dx)) = Re(sum(gy dy)).
    """

    builtin = True
    takes_complex = False
    cache: Any = None
    rules: ClassVar[tuple[Callable[..., Any] | None, ...]] = ()  # `gx`, or `gx0`, `gx1`, ...

    def __init_subclass__(cls) -> None:
        names = ("gx",) if hasattr(cls, "gx") else ("gx0", "gx1", "gx2", "gx3")
        cls.rules = tuple(getattr(cls, name, None) for name in names)
        cls.builtin = cls.backward is Operation.backward
        if "forward" in vars(cls):
            registry.append(cls)

    def vjp(self, needs: Sequence[bool], gy: Any, y: Any, *xs: Any, **unused: Any) -> Sequence[Any]:
        """One gradient per input; None will do for one that `needs` none."""
        arguments = (self, gy, y) + xs  # noqa: RUF005 (a sum is quicker than *xs)
        gxs: list[Any] = [None] * len(needs)
        for i, need in enumerate(needs):
            if need and (rule := self.rules[i]):
                if dtypes.is_narrow(xs[i].dtype):
                    arguments = (self, *self.widened(gy, y, *xs))
                gxs[i] = rule(*arguments)
        return gxs

    def widened(self, gy: Any, y: Any, *xs: Any) -> tuple[Any, ...]:
        """The arguments of a rule, if its input holds integers or half-precision floats."""
        return gy, y, *xs

    def jvp(self, tangents: Sequence[Any], y: Any, *xs: Any, **unused: Any) -> Any:
        """The output's tangent from the inputs' (None for zero), on Variables.

        NotImplemented leaves it to be derived from `vjp`, which costs about twice as much.
        """
        return NotImplemented

    def pull(
        self,
        backward: BackwardPass,
        needs: Sequence[bool],
        gys: Sequence[Any],
        xs: Sequence[Node],
        ys: Sequence[Node],
    ) -> Sequence[Any]:
        """Call `vjp` on the arrays of the Nodes; with `create_graph`, on Variables for them."""
        if type(self).backward is not Operation.backward:  # A program has replaced it.
            return super().pull(backward, needs, gys, xs, ys)
        if backward.create_graph:
            return self._vjp_on_variables(needs, gys, xs, ys)
        if len(ys) == 1:
            gy, y = gys[0], ys[0].data
        else:
            gy, y = _zero_filled(gys, ys), tuple([y.data for y in ys])
        if len(xs) == 1:  # Python makes a call without * much faster.
            return self.vjp(needs, gy, y, xs[0].data)
        if len(xs) == 2:
            return self.vjp(needs, gy, y, xs[0].data, xs[1].data)
        return self.vjp(needs, gy, y, *[x.data for x in xs])

    def _vjp_on_variables(self, needs: Any, gys: Any, xs: Any, ys: Any) -> Sequence[Any]:
        y: Any
        if len(ys) == 1:
            gy, y = gys[0], Variable.new_handle(ys[0])
        else:
            gy, y = tuple(map(as_input, _zero_filled(gys, ys))), tuple(operands(ys))
        return self.without_cache().vjp(needs, gy, y, *operands(xs))

    def backward(self, *gys: Any, **unused: Any) -> Any:
        """The derivative in the book's protocol, for subclasses and callers that use it."""
        needs = [True] * len(self.sources)
        gxs = self._vjp_on_variables(needs, gys, self.sources, self.all_results())
        return gxs[0] if len(gxs) == 1 else tuple(gxs)

    @property
    def overridden(self) -> bool:
        """Whether a program has replaced `backward`, so that the rules here do not hold."""
        return type(self).backward is not Operation.backward

    def without_cache(self) -> Operation:
        """This operation as a derivative on Variables must see it."""
        if self.cache is None:
            return self
        twin = copy.copy(self)
        twin.cache = None
        return twin

    def release(self) -> None:
        super().release()
        self.cache = None


def _zero_filled(gys: Sequence[Any], ys: Sequence[Node]) -> tuple[Any, ...]:
    """The gradients of several outputs, with zeros for those that were not used."""
    return tuple([np.zeros_like(ys[i].data) if gy is None else gy for i, gy in enumerate(gys)])


def operands(nodes: Sequence[Any]) -> list[Any]:
    """Variables for a derivative to run on. A Python number stays one."""
    return [x.data if type(x) is Number else Variable.new_handle(x) for x in nodes]


class Elementwise(Operation):
    """Each element of the output depends on that element of the broadcast inputs.

    The Jacobian is diagonal and so its own transpose: the rules carry tangents forward too.
    """

    def as_node(self, x: Any, inputs: tuple[Any, ...]) -> Any:
        # A Python number stays one, so that float32 stays float32 on any device.
        if x.__class__ in NUMBERS and self.builtin:  # or a stand-in for one
            return Number(x)  # type: ignore[arg-type]
        return super().as_node(x, inputs)

    def widened(self, gy: Any, y: Any, *xs: Any) -> tuple[Any, ...]:
        """A derivative such as 1 / (1 + x * x) overflows in float16, or in a small integer."""
        for_integers = np.float64 if dtypes.is_differentiable(y.dtype) else np.int64

        def widen(x: Any) -> Any:
            if not (hasattr(type(x), "astype") and dtypes.is_narrow(x.dtype)):
                return x
            return x.astype(np.float32 if dtypes.is_half(x.dtype) else for_integers, copy=False)

        xs = tuple(map(widen, xs))
        if dtypes.is_half(gy.dtype):
            gy = gy.astype(np.float32)
        rounded = dtypes.is_half(y.dtype) or (len(xs) == 1 and y.dtype == np.float32)
        if rounded:  # NumPy's exp of uint8 is float16, and that of int16 is float32
            again = copy.copy(self)
            y = again(*xs) if isinstance(y, Variable) else again.forward(*xs)
        return gy, y, *xs

    def jvp(self, tangents: Sequence[Any], y: Any, *xs: Any, **unused: Any) -> Any:
        terms = [
            self.vjp([j == i for j in range(len(xs))], tangent, y, *xs)[i]
            for i, tangent in enumerate(tangents)
            if tangent is not None
        ]
        terms = [term for term in terms if term is not None]
        if not terms:
            return None
        total = sum(terms[1:], terms[0])
        return total if total.shape == y.shape else np.broadcast_to(total, y.shape)


class Holomorphic(Elementwise):
    """An elementwise function with a complex derivative, so that its rules hold as they are."""

    takes_complex = True


class LinearMap(Operation):
    """Linear in all its inputs together, so a tangent goes through the operation itself."""

    takes_complex = True

    def jvp(self, tangents: Sequence[Any], y: Any, *xs: Any, **unused: Any) -> Any:
        pairs = zip(tangents, xs, strict=True)
        return copy.copy(self)(*[np.zeros_like(x) if t is None else t for t, x in pairs])


class Identity(LinearMap):
    """The same array in a new Variable, which tells this use of a value from all others."""

    def forward(self, x: Array) -> Array:
        return x

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return gy


class Bilinear(Operation):
    """Linear in each of two inputs, so tangents follow the product rule."""

    takes_complex = True

    def jvp(self, tangents: Sequence[Any], y: Any, *xs: Any, **unused: Any) -> Any:
        (t0, t1), (x0, x1) = tangents, xs
        if t0 is None or t1 is None:
            return copy.copy(self)(x0 if t0 is None else t0, x1 if t1 is None else t1)
        return copy.copy(self)(t0, x1) + copy.copy(self)(x0, t1)
