"""Under any transform, a function must compute what it computes on plain arrays."""

import numpy as np

import dezero
from tests.helpers import close


def slopes(f, x, step=1e-6):
    """The gradient by central differences."""
    units = step * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([f(np.array(x + h)) - f(np.array(x - h)) for h in units], x.shape) / 2 / step


def direction(x):
    return np.cos(np.arange(1.0, x.size + 1)).reshape(x.shape)


def like_numpy(f, x):
    """Reverse and forward mode give the value and the slopes of `f` on arrays. Returns those."""
    x = np.array(x, float)
    before, value, expected = x.copy(), f(x.copy()), slopes(f, x)
    tolerance = {"rtol": 1e-5, "atol": 1e-7 * (1 + abs(value) + np.abs(expected).max())}
    y, gradient = dezero.value_and_grad(f)(x)
    close(y, value, 1e-10)
    close(gradient, expected, **tolerance)
    y, dy = dezero.jvp(f, (x,), (direction(x),))
    close(y, value, 1e-10)
    close(dy, np.sum(gradient * direction(x)), 1e-9)
    assert np.array_equal(x, before)
    return gradient


def in_second_order(f, x):
    """Each pairing of the two modes gives the Hessian's product that differences give."""
    x, g = np.array(x, float), dezero.grad(f)
    v = direction(x)
    product = dezero.hvp(f, x, v)
    expected = (g(x + 1e-6 * v) - g(x - 1e-6 * v)) / 2e-6
    close(product, expected, 1e-4, 1e-6 * (1 + np.abs(expected).max()))
    close(dezero.jvp(g, (x,), (v,))[1], product, 1e-8)

    def along(x):
        return dezero.jvp(f, (x,), (v,))[1]

    close(dezero.grad(along)(x), product, 1e-8)
    close(dezero.jvp(along, (x,), (v,))[1], np.sum(product * v), 1e-8)


def under_vmap(f, x):
    xs = np.stack([x, np.array(x) * 1.01])
    before, gradients = xs.copy(), [dezero.grad(f)(x) for x in xs]
    close(dezero.vmap(f)(xs), [f(x.copy()) for x in xs], 1e-9)
    close(dezero.vmap(dezero.grad(f))(xs), gradients, 1e-9)
    close(dezero.grad(lambda xs: dezero.vmap(f)(xs).sum())(xs), gradients, 1e-9)
    assert np.array_equal(xs, before)


def under_compile(f, x):
    compiled = dezero.compile(dezero.grad(f))
    for scale in (1.0, 1.01, 0.99):
        close(compiled(np.array(x) * scale), dezero.grad(f)(np.array(x) * scale), 1e-8)
