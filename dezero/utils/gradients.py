"""Checks derivatives against central differences, taken in double precision."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from dezero import cuda, dtypes
from dezero.core.backward import BackwardPass
from dezero.core.config import using_config
from dezero.core.node import Node
from dezero.core.operands import unit_gradient
from dezero.core.variable import Variable, as_operand, raw
from dezero.cuda import Array

_STEP = 1e-4


def numerical_grad(f: Callable[..., Any], x: Any, *args: Any, **kwargs: Any) -> Array:
    """The gradient of `f(x, *args, **kwargs).sum()`, where `f` is given `x` as an array.

    For a complex `x` it is dL/dRe + i dL/dIm. The result of `f` must be real.

    >>> numerical_grad(lambda x: x**2, np.array([1, 3])).round(6)
    array([2., 6.])
    """
    with _widened(x) as wide:
        return _differences(_repeatable(f, wide.data, *args, **kwargs), wide.data, None)


def gradient_check(
    f: Callable[..., Any],
    x: Any,
    *args: Any,
    rtol: float = 1e-4,
    atol: float = 1e-5,
    **kwargs: Any,
) -> bool:
    """Whether backpropagation through `f(x, *args, **kwargs)` agrees with finite differences.

    The outputs get random weights, which exposes a backward that ignores or shuffles its incoming
    gradient. `x` and every `.grad` are left as they were. A failure prints the worst element.
    """
    if not isinstance(x, Variable):
        x = as_operand(x).copy()  # where `f` also uses the array itself, that is a constant
    with _widened(x) as wide, using_config("enable_backprop", True):
        run = _repeatable(f, wide, *args, **kwargs)
        ys, generator = run(), np.random.default_rng(0)
        weights = [wide.array_module.asarray(_random_weights(y, generator)) for y in ys]
        seeds: dict[Node, Array] = {}
        for y, weight in zip(ys, weights, strict=True):
            if isinstance(y, Variable):
                seeds[y._node] = seeds.get(y._node, 0) + weight
        gx = BackwardPass(ends=[wide._node]).run(seeds).get(wide._node)
        want = cuda.as_numpy(_differences(run, wide.data, weights))
    got = np.zeros_like(want) if gx is None else cuda.as_numpy(gx)
    wrong = ~np.isclose(got, want, rtol, atol)
    if wrong.any():
        worst = np.unravel_index(np.where(wrong, abs(got - want), 0).argmax(), want.shape)
        print(
            f"gradient_check: {wrong.sum()} of {wrong.size} elements differ. At "
            f"{list(map(int, worst))}, backward gives {got[worst]:.6g} and differences give "
            f"{want[worst]:.6g}"
        )
    return not wrong.any()


def _random_weights(y: Any, generator: np.random.Generator) -> Array:
    weights = generator.uniform(0.5, 1.5, y.shape)
    if dtypes.is_complex(y.dtype):
        return weights + 1j * generator.uniform(0.5, 1.5, y.shape)
    return weights


def _double(x: Array) -> Any:
    return np.complex128 if dtypes.is_complex(x.dtype) else np.float64


@contextmanager
def _widened(x: Any) -> Iterator[Variable]:
    """`x` as a differentiable Variable in double precision.

    A Variable is changed and restored, not copied, as `f` may reach it through a model. For the
    same reason such an array is used itself.
    """
    if not isinstance(x, Variable):
        x = as_operand(x)
        usable = x.dtype == _double(x) and getattr(x.flags, "writeable", True)
        yield Variable(x if usable else x.astype(_double(x)))
        return
    before = x.values(), x.requires_grad
    x._raw, x.requires_grad = before[0].astype(_double(x)), True
    try:
        yield x
    finally:
        x._raw, x.requires_grad = before


def _repeatable(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Callable[[], list[Any]]:
    """A call of `f` that lists its outputs, and draws the same numbers from NumPy each time."""
    state = np.random.get_state()

    def run() -> list[Any]:
        np.random.set_state(state)
        y = f(*args, **kwargs)
        return [as_operand(part) for part in (y if isinstance(y, tuple | list) else [y])]

    return run


def _differences(run: Callable[[], list[Any]], x: Array, weights: Sequence[Any] | None) -> Array:
    gx = np.zeros_like(x)
    directions = (1, 1j) if dtypes.is_complex(x.dtype) else (1,)
    for index, direction in itertools.product(np.ndindex(x.shape), directions):
        value, sides = x[index].item(), []
        step = max(_STEP, abs(value) * 1e-9)  # a smaller one would be lost in rounding
        try:
            for moved in value + step * direction, value - step * direction:
                x[index] = moved
                sides.append([raw(y).astype(_double(y)) for y in run()])  # y may be a view of x
        finally:
            x[index] = value
        weights = weights or list(map(unit_gradient, sides[0]))
        for above, below, weight in zip(*sides, weights, strict=True):
            gx[index] += ((above - below) * weight.conj()).sum().real / (2 * step) * direction
    return gx
