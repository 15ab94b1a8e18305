"""Checks derivatives against central differences, taken in float64."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from dezero import cuda
from dezero.core.backward import backpropagate
from dezero.core.config import using_config
from dezero.core.variable import Variable, as_operand, raw
from dezero.cuda import Array

_STEP = 1e-4


def numerical_grad(f: Callable[..., Any], x: Any, *args: Any, **kwargs: Any) -> Array:
    """The gradient of `f(x, *args, **kwargs).sum()`, where `f` is given `x` as an array.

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
    with _widened(x) as wide, using_config("enable_backprop", True):
        run = _repeatable(f, wide, *args, **kwargs)
        ys, generator = run(), np.random.default_rng(0)
        weights = [wide.array_module.asarray(generator.uniform(0.5, 1.5, y.shape)) for y in ys]
        seeds: dict[Variable, Array] = {}
        for y, weight in zip(ys, weights, strict=True):
            if isinstance(y, Variable):
                seeds[y] = seeds[y] + weight if y in seeds else weight
        gx = backpropagate(seeds, targets=[wide]).get(wide)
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


@contextmanager
def _widened(x: Any) -> Iterator[Variable]:
    """`x` as a differentiable float64 Variable.

    A Variable is changed and restored, not copied, as `f` may reach it through a model. For the
    same reason a float64 array is used itself.
    """
    if not isinstance(x, Variable):
        x = as_operand(x)
        usable = x.dtype == np.float64 and getattr(x.flags, "writeable", True)
        yield Variable(x if usable else x.astype(np.float64))
        return
    before = x.values(), x.requires_grad
    x._data, x.requires_grad = before[0].astype(np.float64), True
    try:
        yield x
    finally:
        x._data, x.requires_grad = before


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
    for index in np.ndindex(x.shape):
        value, sides = float(x[index]), []
        step = max(_STEP, abs(value) * 1e-9)  # a smaller one would be lost in rounding
        try:
            for moved in value + step, value - step:
                x[index] = moved
                sides.append([raw(y).astype(np.float64) for y in run()])  # y may be a view of x
        finally:
            x[index] = value
        for above, below, weight in zip(*sides, weights or [1] * len(sides[0]), strict=True):
            gx[index] += ((above - below) * weight).sum() / (2 * step)
    return gx
