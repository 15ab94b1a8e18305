"""Compares a function on Variables with the same function on plain arrays, where it is SciPy's."""

import numpy as np
from numpy.testing import assert_allclose

from dezero import grad, jvp
from tests.cases.case import normal


def check(f, *xs, order=2, step=1e-6, rtol=2e-5):
    """The value, and derivatives in both modes against finite differences of the order below."""
    xs = [np.asarray(x) + 0.0 for x in xs]
    vs = [
        normal(*x.shape, seed=i) * (1 + 0.5j if np.iscomplexobj(x) else 1) for i, x in enumerate(xs)
    ]
    expected = np.asarray(f(*xs))
    weights = normal(*expected.shape, seed=9) * (1 - 0.3j if np.iscomplexobj(expected) else 1)
    y = jvp(f, xs, vs)[0]
    assert y.shape == expected.shape
    assert_allclose(y, expected, rtol=1e-12, atol=1e-13)

    def along(g):
        def slope(*xs):
            gradients = grad(g, tuple(range(len(xs))))(*xs)
            return sum(np.sum(a * np.conj(v)).real for a, v in zip(gradients, vs, strict=True))

        return slope

    def g(*xs):
        return np.sum(np.sin(np.real(f(*xs) * weights)))

    for _ in range(order):
        ahead, behind = (
            g(*[x + h * v for x, v in zip(xs, vs, strict=True)]) for h in (step, -step)
        )
        numerical = (ahead - behind) / (2 * step)
        assert_allclose(jvp(g, xs, vs)[1], numerical, rtol=rtol, atol=rtol / 10)
        g = along(g)
        assert_allclose(g(*xs), numerical, rtol=rtol, atol=rtol / 10)
