"""Operation: a Function whose derivative is stated once and serves every mode.

A derivative is written in NumPy calls. In a first-order pass they run on raw arrays; with
`create_graph` and in forward mode the same lines run on Variables, which NumPy dispatches to.
The families below derive forward mode from it.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NoReturn

import numpy as np

from dezero.core.dispatch import implements
from dezero.core.function import Function
from dezero.core.variable import Variable, constant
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
    """

    builtin = True
    plain_rule = False  # `vjp` would do no more than call `gx`
    cache: Any = None
    rules: ClassVar[tuple[Callable[..., Any] | None, ...]] = ()

    def __init_subclass__(cls) -> None:
        names = ("gx",) if hasattr(cls, "gx") else ("gx0", "gx1", "gx2", "gx3")
        cls.rules = tuple(getattr(cls, name, None) for name in names)
        if "backward" in vars(cls):  # a program's variant of a built-in
            cls.builtin = cls.sparse = False
        cls.ordinary = cls.builtin and not (cls.sparse or cls.selects or cls.unbatches)
        cls.plain_rule = hasattr(cls, "gx") and cls.vjp.__module__ == __name__
        if "forward" in vars(cls):
            registry.append(cls)

    def vjp(self, needs: Sequence[bool], gy: Any, y: Any, *xs: Any, **unused: Any) -> Sequence[Any]:
        """One gradient per input; None will do for one that `needs` none."""
        gxs: list[Any] = []
        for need in needs:
            rule = self.rules[len(gxs)] if need else None
            gxs.append(rule and rule(self, gy, y, *xs))
        return gxs

    def jvp(self, tangents: Sequence[Any], y: Any, *xs: Any, **unused: Any) -> Any:
        """The output's tangent from the inputs' (None for zero), on Variables.

        NotImplemented leaves it to be derived from `vjp`, which costs about twice as much.
        """
        return NotImplemented

    def accumulate(self, total: Any, gy: Any) -> Any:
        """If `sparse`: `total` plus the first input's gradient, in the same memory; or None."""
        return None

    def backward(self, *gys: Any, **unused: Any) -> Any:
        """The derivative in the book's protocol, for subclasses and callers that use it."""
        outputs = self.revive_outputs() if len(gys) > 1 else [self.outputs[0]()]
        gxs = self._pull([True] * len(self.inputs), gys, self.inputs, outputs, True)
        return gxs[0] if len(gxs) == 1 else tuple(gxs)

    @property
    def overridden(self) -> bool:
        """Whether a program has replaced `backward`, so that the rules here no longer hold."""
        return type(self).backward is not Operation.backward

    def pull(
        self,
        needs: Sequence[bool],
        gys: Sequence[Any],
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        create_graph: bool,
    ) -> Sequence[Any]:
        if type(self).backward is not Operation.backward:
            return super().pull(needs, gys, inputs, outputs, create_graph)
        return self._pull(needs, gys, inputs, outputs, create_graph)

    def _pull(
        self, needs: Sequence[bool], gys: Any, inputs: Any, outputs: Any, on_variables: bool
    ) -> Sequence[Any]:
        if len(gys) == 1:
            gy, y = gys[0], outputs[0] if on_variables else outputs[0]._data
        else:
            gy = tuple(
                [
                    _zeros(o, on_variables) if g is None else g
                    for g, o in zip(gys, outputs, strict=True)
                ]
            )
            y = tuple(outputs if on_variables else [o._data for o in outputs])
        if on_variables:
            return self.vjp_on_variables(needs, gy, y, inputs)
        return self.vjp(needs, gy, y, *[x._data for x in inputs])

    def vjp_on_variables(self, needs: Sequence[bool], gy: Any, y: Any, inputs: Any) -> Any:
        """`vjp` in a pass that is itself differentiated."""
        return self.without_cache().vjp(needs, gy, y, *map(operand, inputs))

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


def _zeros(y: Variable, as_variable: bool) -> Any:
    zeros = np.zeros_like(y._data)
    return constant(zeros) if as_variable else zeros


class Scalar(Variable):
    """A Python number as a constant. It stays one, so float32 stays float32 on any device."""

    def __init__(self, value: float) -> None:
        self._data, self.requires_grad = value, False

    @property  # type: ignore[misc]
    def data(self) -> Array:
        return self.values()

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values().dtype

    def values(self) -> Array:
        return np.asarray(self._data)


def operand(x: Variable) -> Any:
    """`x` as a derivative on Variables takes it: a Python number stays one."""
    return x._data if type(x) is Scalar else x


class Elementwise(Operation):
    """Each element of the output depends on that element of the broadcast inputs.

    The Jacobian is diagonal and so its own transpose: the rules carry tangents forward too.
    """

    elementwise = True

    def wrap(self, inputs: tuple[Any, ...]) -> tuple[Variable, ...]:
        if not self.builtin:
            return super().wrap(inputs)
        wrapped: list[Any] = []
        for x in inputs:
            if (kind := x.__class__) is float or kind is int:  # or a stand-in for one
                x = Scalar(x)
            elif kind is not Variable and not isinstance(x, Variable):
                x = super().wrap(inputs)[len(wrapped)]
            wrapped.append(x)
        return tuple(wrapped)

    def vjp(self, needs: Sequence[bool], gy: Any, y: Any, *xs: Any, **unused: Any) -> Sequence[Any]:
        gxs: list[Any] = []
        for need in needs:
            rule = self.rules[len(gxs)] if need else None
            if rule and xs[len(gxs)].dtype.kind != "f":
                xs = _widen_integers(xs, y)
                if len(xs) == 1 and y.dtype.char in "ef":  # NumPy's exp of uint8 is float16
                    y = self.forward(*xs)
            gxs.append(rule and rule(self, gy, y, *xs))
        return gxs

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


def _widen_integers(xs: tuple[Any, ...], y: Any) -> tuple[Any, ...]:
    """A derivative such as 1 / (1 + x * x) would wrap around in a small or unsigned integer."""
    dtype = np.float64 if y.dtype.kind == "f" else np.int64
    small = [hasattr(type(x), "astype") and x.dtype.kind != "f" and x.dtype != dtype for x in xs]
    return tuple(x.astype(dtype) if widen else x for x, widen in zip(xs, small, strict=True))


class LinearMap(Operation):
    """Linear in all its inputs together, so a tangent goes through the operation itself."""

    linear_map = True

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

    def jvp(self, tangents: Sequence[Any], y: Any, *xs: Any, **unused: Any) -> Any:
        (t0, t1), (x0, x1) = tangents, xs
        if t0 is None or t1 is None:
            return copy.copy(self)(x0 if t0 is None else t0, x1 if t1 is None else t1)
        return copy.copy(self)(t0, x1) + copy.copy(self)(x0, t1)


class Opaque(Operation):
    """A value that depends on the inputs in an unknown way. Differentiating it raises."""

    def __init__(self, value: Array, message: str) -> None:
        self.value, self.message = value, message

    def forward(self, *sources: Array) -> Array:
        return self.value

    def vjp(self, *args: Any, **unused: Any) -> NoReturn:
        raise RuntimeError(self.message)

    jvp = vjp


@implements("opaque")
def opaque(value: Array, message: str, sources: Sequence[Variable]) -> Variable:
    """`value` as a Variable whose derivative toward `sources` raises `message`."""
    return Opaque(value, message)(*sources)
